"""Which switches and walls a `LocalForm` has, and how far noise typically moves each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.model.covariance import totals
from feynkac.model.form import MOST_SEPARATE
from feynkac.model.local_form import LocalForm
from feynkac.model.local_rounding import Role
from feynkac.model.outlook import Outlook
from feynkac.model.reflecting import ReflectingWalls
from feynkac.model.rounding import SHARP, CannotRound
from feynkac.model.sights import END, END_AFTER_JUMPS, Sight, Switches, look, sights_to_try, spreads_of, switches_of
from feynkac.model.walls import Gaps, Walls, gaps_and_gradients
from feynkac.precision import precision
from feynkac.problem import curves
from feynkac.problem.equation import Equation
from feynkac.training.probing import over_points

# Each costs the network some features and outputs. The switches of further events it has to learn by itself.
_MOST_SIGHTS, _MOST_ARRAYS = 9, 32
# The floor of a straight switch's spread, and the most that its curvature makes of it.
_FLOORS = 0.02, 0.3


def fit_sights_and_walls(equation: Equation, form: LocalForm, points: np.ndarray, skews: bool) -> LocalForm:
    """`skews` says whether the noise grows with the state, and the outlook can see that."""
    events = [event for event in sights_to_try(equation) if form.reach == "coupled" or event != END_AFTER_JUMPS]
    sights = [sight for event in events if (sight := _outline(equation, form, event))][:_MOST_SIGHTS]

    def probe(point: Array) -> tuple[Any, Any, Any]:
        outlook = form.outlook(equation, point)
        of_walls = _probe_walls(outlook, equation.walls) if "inside" in equation.terms else None
        of_reflecting = _probe_walls(outlook, equation.reflecting.gaps) if equation.reflecting else None
        return [_probe_sight(outlook, sight, form.frame.longest) for sight in sights], of_walls, of_reflecting

    of_sights, of_walls, of_reflecting = over_points(probe, points)
    has_curves = any(t.calls(curves.FUNCTIONS) for key, t in equation.written.items() if key.startswith("diffusion"))
    can_bridge = has_curves and form.reach == "coupled" and not any(event.is_regular for event in equation.events)
    fitted = []
    for sight, found in zip(sights, of_sights, strict=True):
        arrays = tuple(_scaled(array, *each) for array, each in zip(sight.arrays, found, strict=True))
        single = sight.event == END and bool(arrays) and arrays[-1].size == 1
        choice = not sight.at_end and bool(equation.events[sight.event].side)
        fitted.append(Sight(sight.event, arrays, single and can_bridge, single and skews and not has_curves, choice))
    pooled = form.features.pooled
    # Layers at absorbing walls stop growing once the nearest is reached, and those at reflecting ones each on its own.
    walls = of_walls and Walls(*_scales(pooled, of_walls, lambda times: 4 * _quantile(times.min(axis=1), 0.9)))
    reflecting = of_reflecting and ReflectingWalls(*_scales(pooled, of_reflecting, lambda times: _quantile(times, 0.5)))
    return replace(form, sights=tuple(fitted), walls=walls, reflecting=reflecting)


def _heads(size: int, pooled: int) -> int:
    return size if size <= MOST_SEPARATE and not 0 < pooled <= size else 1


def _outline(equation: Equation, form: LocalForm, event: int) -> Sight | None:
    """Its arrays, without their scales. None if it cannot be rounded."""
    arrays = []

    def note(switch: Array, role: Role) -> Any:
        arrays.append(Switches(role, switch.size, _heads(switch.size, form.features.pooled)))
        return SHARP

    def trace(point: Array) -> None:
        seen = look(form.outlook(equation, point), event)
        seen.formulas(seen.moments.mean, note)

    try:
        with precision(True):
            jax.eval_shape(trace, jax.ShapeDtypeStruct((len(equation.columns),), np.float64))
    except CannotRound:
        return None
    return Sight(event, tuple(arrays)) if len(arrays) <= _MOST_ARRAYS else None


def _probe_sight(outlook: Outlook, sight: Sight, longest: float) -> list[tuple[Array, Array, Array]]:
    """Each array of switches, its spread over the largest t, and how far noise then bends it."""
    seen, sharp = look(outlook, sight.event), [SHARP[1]] * len(sight.arrays)
    switches, spreads, *_ = spreads_of(outlook, seen, sight.arrays, sharp)
    mean, deviations = seen.moments.mean, outlook.deviations(seen.moments)
    lower, higher = (switches_of(seen.formulas, sharp, mean + side * deviations)[0] for side in (-1, 1))
    stretch = jnp.sqrt(longest / seen.time)
    return [
        (switch, stretch * spread, stretch * jnp.abs((low + high) / 2 - switch))
        for switch, spread, low, high in zip(switches, spreads, lower, higher, strict=True)
    ]


def _scaled(array: Switches, switches: np.ndarray, spreads: np.ndarray, bends: np.ndarray) -> Switches:
    """Where noise does not move a switch at first order, its scale is its bend, or else a part of its range."""
    size = _typical(switches)
    # A point that lies just on an inner step gives an outer switch a slope that is all but infinite.
    if (spread := _typical(spreads[spreads < 1e9 * (size or np.inf)])) > 1e-5 * size:
        return replace(array, scale=spread, floor=float(np.clip(np.nan_to_num(np.nanmedian(bends)) / spread, *_FLOORS)))
    scales = _typical(bends), _typical(switches - np.nanmedian(switches)) / 2, size
    return replace(array, scale=next((scale for scale in scales if scale > 1e-5 * size), 1.0), floor=1.0)


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def _probe_walls(outlook: Outlook, read: Gaps) -> tuple[Array, Array, Array]:
    """Each wall's gap, its variance for a unit of time, and half its second derivative along the noise to it."""
    start = outlook.start.mean
    gaps, gradients = gaps_and_gradients(outlook, read, start)
    pulls = outlook.noise_on_the_way.times(gradients)
    variances = totals(pulls * gradients)

    def bend(unit: Array, direction: Array) -> Array:
        def slope(state: Array) -> Array:
            return jax.jvp(lambda at: unit @ read(outlook.scope(at, 0.0)), (state,), (direction,))[1]

        return jax.jvp(slope, (start,), (direction,))[1] / 2

    return gaps, variances, jnp.abs(jax.vmap(bend)(jnp.eye(len(gaps)), pulls) / variances)


def _scales(
    pooled: int, probed: tuple[np.ndarray, ...], crossing: Callable[[np.ndarray], float]
) -> tuple[tuple[float, ...], tuple[float, ...], float, int]:
    """The fields of `WallScales`. `crossing` takes the time that noise needs from each point to each wall."""
    gaps, variances, bends = probed
    vols = np.sqrt([_typical(each) for each in variances.T])
    curvatures = np.median(np.nan_to_num(bends, posinf=0), axis=0)
    with np.errstate(all="ignore"):
        times = np.where(vols > 0, gaps**2 / (variances + curvatures * gaps), np.inf)
    times = np.where(np.isnan(times), np.inf, times)
    return tuple(vols.tolist()), tuple(curvatures.tolist()), crossing(times), _heads(len(vols), pooled)


def _quantile(times: np.ndarray, level: float) -> float:
    usable = times[np.isfinite(times) & (times > 0)]
    return float(np.quantile(usable, level)) if usable.size else 0.25

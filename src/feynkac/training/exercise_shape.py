"""What the pay of a choice looks like where paths go, as far as it changes how a model is made."""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.estimation.simulator import simulator_for
from feynkac.problem.caps import Cap, switches
from feynkac.problem.equation import Equation, Point, State
from feynkac.problem.events import Calendar
from feynkac.problem.formula import Coefficient, Formula, evaluate
from feynkac.problem.restarted import Restart, reads_age
from feynkac.problem.sampling import mixed_points
from feynkac.training.probing import over_points

_POINTS, _STATES = 128, 32
_ON_A_LINE = 129
# Of the lines. Fewer may have come near a singularity that paths do not reach.
_FEWEST_RIDGED = 0.02


class Probes:
    """Some states around each of some points, out to about three times as far as paths typically go."""

    def __init__(self, equation: Equation, rng: np.random.Generator):
        self.equation, self._parts = equation, simulator_for(equation, None, True).parts
        self._points = mixed_points(equation.box, _POINTS, rng).astype(float)
        self._normals = rng.standard_normal((_POINTS, _STATES, equation.noises))

    def read(self, function: Callable[[Point, State, State], Any]) -> Any:
        """`function` of a point, a state and one typical move of it, as arrays `[points, states]`."""

        def at(point: Point, normals: Array, reach: Array) -> Any:
            dynamics, longest = self._parts.dynamics(point), self.equation.box.high[0]
            move = longest**0.5 * dynamics.noise(dynamics.start, 0.0, normals)
            return function(point, dynamics.start + reach * move + point[0] * dynamics.drift(dynamics.start, 0.0), move)

        around = jax.vmap(at, (None, 0, 0))
        return over_points(
            lambda given: around(given[0], given[1], jnp.linspace(0, 3, _STATES)), (self._points, self._normals)
        )


def restart_for(probes: Probes) -> Restart:
    return Restart(reads_age(probes.equation), _last_value(probes), _cap(probes))


def _last_value(probes: Probes) -> str | None:
    """See `Restart.initial`. Of `initial` and a pay that can be had at the very end, one is often the better one
    everywhere. Their maximum would then round the same kink twice."""
    equation, document = probes.equation, probes.equation.document
    offers: list[tuple[int, Coefficient, str | None, Calendar | None]] = []
    if "exercise" in equation.terms:
        offers.append((1, equation.terms["exercise"], document.equation.exercise, None))
    for event, entry in zip(equation.events, document.events, strict=True):
        if event in equation.dated_choices and isinstance(event.pay, Formula) and not event.when and not event.draws:
            offers.append((event.side, event.pay, cast(str, entry.pay), equation.calendars[event.calendar or 0]))
    if not offers or equation.stationary or not isinstance(equation.terms["initial"], Formula):
        return None
    side, pay, text, calendar = offers[0]

    def gain(point: Point, state: State, _: State) -> Array:
        scope = equation.scope(point, state, equation.horizon(point))
        found = side * (jnp.reshape(pay(scope), ()) - equation.scalar("initial", scope))
        if calendar is None:
            return found
        waits = calendar.elapsed(calendar.written(point), point[0], 0.0) - point[0]
        return jnp.where((jnp.abs(waits) <= equation.date_tolerance(point.dtype)).any(), found, -jnp.inf)

    gains = probes.read(gain)
    gains = gains[~np.isnan(gains)]
    slack = 1e-9 * np.abs(gains[np.isfinite(gains)]).max(initial=1e-3)
    if np.isinf(gains).any() or (gains <= slack).all():
        return None
    return text if (gains >= -slack).all() else f"{'max' if side > 0 else 'min'}({document.equation.initial}, {text})"


def _cap(probes: Probes) -> Cap | None:
    """A switch beyond which `exercise` is constant, and is the most that a path can get."""
    equation, exercise = probes.equation, probes.equation.terms.get("exercise")
    earns = (
        equation.reacts
        or equation.reflecting
        or {"source", "inside"} & equation.terms.keys()
        or any(e.pay for e in equation.events)
    )
    if (
        not isinstance(exercise, Formula)
        or earns
        or exercise.reads & {"t", "elapsed"}
        or any(e.stop for e in equation.events)
    ):
        return None

    def read(point: Point, state: State, _: State) -> tuple[Any, ...]:
        scope = exercise.define(equation.scope(point, state, point[0] / 2))
        signs = [jnp.ravel(jnp.asarray(evaluate(switch, scope), float)) for _, switch in switches(exercise)]
        return equation.scalar("exercise", scope), equation.final(scope), equation.scalar("killing", scope), signs

    pays, finals, killing, signs = probes.read(read)
    best = np.nanmax(finals, axis=1, keepdims=True)
    is_best = np.isclose(pays, best, rtol=1e-12, atol=0)
    # Where all of a point's states lie on a floor, that floor is the best of them, and says nothing.
    varies = (~is_best).any(axis=1, keepdims=True)
    for number, sign in enumerate(signs):
        for above in (True, False):
            beyond = (sign[..., 0] > 0 if above else sign[..., 0] < 0) & np.isfinite(pays)
            flat = sign.shape[-1] == 1 and ((beyond & varies).sum(axis=1) > 2).any() and is_best[beyond].all()
            if flat and (killing >= 0).all() and (pays[beyond] >= 0).all():
                return Cap(number, above)
    return None


def has_ridges(probes: Probes) -> bool:
    """Whether `exercise` has a jump or a concave kink, where its curvature grows as it is read more closely."""
    equation = probes.equation

    def along_line(point: Point, state: State, move: State) -> Array:
        def pay(step: Array) -> Array:
            return equation.scalar("exercise", equation.scope(point, state + step * move, point[0] / 2))

        return jax.vmap(pay)(jnp.linspace(-1, 1, _ON_A_LINE))

    lines = probes.read(along_line)[:, : _STATES // 3].reshape(-1, _ON_A_LINE)
    lines = lines[np.isfinite(lines).all(axis=1)]
    narrow, wide = (np.diff(lines[:, ::step], 2).min(axis=1, initial=0) / step**2 for step in (1, 8))
    return bool((narrow < 3 * wide - 1e-6 * np.ptp(lines, axis=1)).sum() > _FEWEST_RIDGED * len(lines))

"""The constants of a `LocalForm`, from a pilot of labelled points."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.estimation.simulator import Simulator
from feynkac.model.form import Form
from feynkac.model.local_form import LocalForm
from feynkac.model.outlook import can_follow
from feynkac.model.rounding import SHARP, CannotRound
from feynkac.model.sights import END, END_AFTER_JUMPS, Sight, look, sights_to_try
from feynkac.precision import precision
from feynkac.problem import curves
from feynkac.problem.equation import Equation
from feynkac.problem.hints import Task
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points

# Each costs the network some features and outputs. The switches of further events it has to learn by itself.
_MOST_SIGHTS, _MOST_ARRAYS = 9, 16
_POINTS = 1024


def suits_local_form(task: Task) -> bool:
    """Whether the equation has events or curves, and the file does not give a form of its own."""
    equation = task.equation
    if task.hints.output or task.hints.features:
        return False
    return bool(equation.events) or any(term.calls(curves.FUNCTIONS) for term in equation.written.values())


def fit_local_form(
    task: Task, simulator: Simulator, plain: Form, points: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> LocalForm:
    """`plain` has the labels' mean and deviation, and the walls."""
    equation, points, labels = task.equation, points[:_POINTS], labels[:_POINTS]
    mixed = draw_inside(equation, mixed_points, len(points), rng)
    variances = _typical_variances(simulator, points)
    # Should following the equation give what is not finite, less of it is used.
    for follows, with_sights in [(True, True)] * can_follow(equation) + [(False, True), (False, False)]:
        form = LocalForm("local", plain.mean, plain.deviation, plain.deviation, (), plain.walls, variances, follows)
        form = replace(form, sights=_sights(equation, form, mixed) if with_sights else ())
        features, values = _try(task, form, np.concatenate([points, mixed]))
        if np.isfinite(features).all() and np.isfinite(values).all():
            break
    change = labels - values[: len(labels)]
    if not equation.calendars:
        change /= np.maximum(points[:, 0] / equation.box.high[0], 0.2)
    # A feature that is constant but for rounding must not have that rounding blown up. None has units.
    spreads = np.maximum(features.std(axis=0), 0.01)
    return replace(
        form,
        residual=float(np.clip(math.sqrt(np.mean(change**2)), 1e-3 * form.deviation, 2 * form.deviation)),
        centres=tuple(features.mean(axis=0).tolist()),
        spreads=tuple(spreads.tolist()),
    )


def _over_points(function: Any, points: np.ndarray) -> Any:
    with precision(True):
        return jax.device_get(jax.jit(jax.vmap(function))(points.astype(float)))


def _try(task: Task, form: LocalForm, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features before they are scaled, and u with every output at 0."""

    def at(point: Array) -> tuple[Array, Array]:
        reading = form.survey(task.equation, point)
        return reading.features, form.interior(task, point, reading, jnp.zeros(form.outputs))

    return _over_points(at, points)


def _typical_variances(simulator: Simulator, points: np.ndarray) -> tuple[float, ...]:
    def at_start(point: Array) -> Array:
        dynamics = simulator.parts.dynamics(point)
        return dynamics.variance(dynamics.start, 0.0)

    return tuple(np.nan_to_num(np.median(_over_points(at_start, points[:64]), axis=0)).tolist())


def _sights(equation: Equation, form: LocalForm, points: np.ndarray) -> tuple[Sight, ...]:
    events = [event for event in sights_to_try(equation) if form.follows or event != END_AFTER_JUMPS]
    events = [event for event in events if _can_round(equation, form, event)][:_MOST_SIGHTS]
    found = _over_points(lambda point: [_sharp(equation, form, event, point) for event in events], points)
    sights = []
    for event, arrays in zip(events, found, strict=True):
        sizes = tuple(switches.shape[1] for switches, _ in arrays)
        diffusion = [term for key, term in equation.written.items() if key.startswith("diffusion")]
        bridged = (
            event == END and sizes[-1:] == (1,) and form.follows and not any(e.is_regular for e in equation.events)
        )
        bridged &= any(term.calls(curves.FUNCTIONS) for term in diffusion)
        sights.append(Sight(event, sizes, tuple(_scale(*each) for each in arrays), bridged))
    return tuple(sights)


def _can_round(equation: Equation, form: LocalForm, event: int) -> bool:
    point = jax.ShapeDtypeStruct((len(equation.columns),), np.float64)
    try:
        with precision(True):
            return len(jax.eval_shape(partial(_sharp, equation, form, event), point)) <= _MOST_ARRAYS
    except CannotRound:
        return False


def _sharp(equation: Equation, form: LocalForm, event: int, point: Array) -> list[tuple[Array, Array]]:
    """Each array of a sight's switches, and how far noise would spread them over the largest t."""
    longest = float(equation.box.high[0])
    moments, formulas, time = look(form.outlook(equation, point), event)

    def switches_at(state: Array) -> tuple[list[Array], list[Array]]:
        found = []

        def note(switch: Array) -> Any:
            found.append(jnp.ravel(switch))
            return SHARP

        formulas(state, note)
        return found, found

    if not jax.eval_shape(switches_at, moments.mean)[0]:
        return []
    gradients, switches = (jax.jacfwd if form.follows else jax.jacrev)(switches_at, has_aux=True)(moments.mean)
    return [(s, jnp.sqrt(moments.variances(g) * longest / time)) for s, g in zip(switches, gradients, strict=True)]


def _scale(switches: np.ndarray, spreads: np.ndarray) -> float:
    """The typical spread or, where noise does not move the switch at first order, a part of its range."""
    for sizes in (spreads, (switches - np.nanmedian(switches)) / 2, switches):
        sizes = np.abs(sizes[np.isfinite(sizes)])
        if (sizes > 0).any():
            return float(np.median(sizes[sizes > 0]))
    return 1.0

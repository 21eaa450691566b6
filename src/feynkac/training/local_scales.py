"""The constants of a `LocalForm`, from a pilot of labelled points."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.model.features import Expanded
from feynkac.model.form import Reading, anchor_scope
from feynkac.model.frame import Frame
from feynkac.model.local_form import LocalForm, Standards
from feynkac.model.outlook import Outlook, Reach
from feynkac.model.sights import END
from feynkac.problem import curves
from feynkac.problem.conditions import INEQUALITIES
from feynkac.problem.equation import Equation
from feynkac.problem.formula import is_stored, plainly
from feynkac.problem.hints import Task
from feynkac.problem.operations import Value
from feynkac.problem.syntax import Expression
from feynkac.simulation.structure import Structure, separate, union
from feynkac.training.probing import over_points
from feynkac.training.sight_scales import fit_sights_and_walls

_DYNAMICS = ("drift", "diffusion", "correlation")
# Beyond so many states, matrices of them would cost more than the network. Events gain more from them.
_MOST_COUPLED, _MOST_COUPLED_WITH_EVENTS = 24, 64
# An outlook that alone comes within this share of u's deviation is not compared with a simpler one.
_GOOD_ENOUGH = 0.35
_CLEARLY_CLOSER = 1.3


class Pilot(NamedTuple):
    points: np.ndarray
    labels: np.ndarray

    def residual(self, values: np.ndarray, frame: Frame, grows: bool = True) -> float:
        """The typical size of what these values lack at the largest t, given whether that `grows` with t."""
        change = (self.labels - values) / (np.maximum(self.points[:, 0] / frame.longest, 0.2) if grows else 1)
        return float(np.clip(math.sqrt(np.mean(change**2)), 1e-3 * frame.deviation, 2 * frame.deviation))


class _Trial(NamedTuple):
    form: LocalForm
    miss: float
    """The scaled error with every output at 0. Infinite if anything is not finite."""


def fit_local_form(
    task: Task, structure: Structure, frame: Frame, pilot: Pilot, mixed: np.ndarray, pooled: int
) -> LocalForm:
    """The outlook follows the equation as far as it can, unless a simpler one comes closer to the labels."""
    equation = task.equation
    variances, kinked = _survey_dynamics(equation, mixed, pooled)
    trials: list[_Trial] = []
    for reach in _reaches(equation, structure, kinked):
        if reach == "typical" and any(math.isfinite(trial.miss) for trial in trials):
            break
        form = LocalForm(frame, Expanded(pooled=pooled), reach, variances, frame.deviation)
        skews = reach in ("coupled", "separate") and bool(union(structure.diffusion).states) and not equation.events
        trials.append(_try(task, fit_sights_and_walls(equation, form, mixed, skews), pilot, mixed))
        if trials[-1].miss < (math.inf if equation.events else _GOOD_ENOUGH):
            break
    best = min(trials, key=lambda trial: trial.miss * (_CLEARLY_CLOSER if trial is not trials[0] else 1))
    if math.isfinite(best.miss):
        return best.form
    return _try(task, replace(trials[-1].form, sights=()), pilot, mixed).form


def tends_to(rounded: np.ndarray, initial: np.ndarray) -> bool:
    """Whether a rounded initial function whose widths all but vanish is the initial function."""
    rounded, initial = rounded[np.isfinite(initial)], initial[np.isfinite(initial)]
    differs = np.abs(rounded - initial) > 1e-3 * np.abs(initial).max(initial=0) + 1e-7 * np.abs(rounded).max(initial=0)
    return bool(np.isfinite(rounded).all() and differs.sum() <= 0.005 * len(initial))


def _reaches(equation: Equation, structure: Structure, kinked: bool) -> Iterator[Reach]:
    """From the fullest down. A kink in a coefficient would become one in the model, where u has none."""
    if equation.stationary:
        yield "typical"
        return
    terms = [term for key, term in equation.written.items() if key.startswith(_DYNAMICS)]
    has_curves = any(term.calls(curves.FUNCTIONS) for term in terms)
    # Curves and events gain more from being followed than such kinks cost.
    too_rough = kinked and not equation.events and not has_curves
    if all(map(is_stored, terms)) and not too_rough and not any(term.calls(["floor"]) for term in terms):
        moves = any(row.degrees for row in structure.drift) or bool(equation.events)
        # Where labels read the model, its speed matters more than what matrices add.
        moved = any(event.sets or not equation.reads_solution for event in equation.events)
        if separate(structure.drift) and not moved and not (has_curves and equation.dimension <= 8):
            yield "separate"
        elif equation.dimension <= (_MOST_COUPLED_WITH_EVENTS if equation.events else _MOST_COUPLED):
            yield "coupled"
        else:
            moves = True
        if moves:
            yield "frozen"
    yield "typical"


def _survey_dynamics(equation: Equation, points: np.ndarray, pooled: int) -> tuple[tuple[float, ...], bool]:
    """Each component's typical variance, and whether a coefficient has a kink or a jump among the box's states."""
    moving = {*equation.states}
    moving |= {name for name, definition in equation.definitions.items() if definition.reads & moving}

    def at_start(point: Array) -> tuple[Array, list[Array]]:
        outlook, switches = Outlook(equation, point, (0.0,) * equation.dimension, "frozen"), []

        def noting(expression: Expression, *arguments: Value) -> Value:
            operation, first, result = expression.operation, arguments[0], plainly(expression, *arguments)
            if expression.names & moving and operation in (*INEQUALITIES, "max", "min", "clip", "abs"):
                switches.append(result != 0 if operation in INEQUALITIES else result == first)
            return result

        scope = outlook.scope(outlook.start.mean, point[0] / 2)
        for key in equation.terms.keys() & _DYNAMICS:
            equation.terms[key](scope, noting)
        return outlook.noise_on_the_way.diagonal, switches

    variances, switches = over_points(at_start, points[:256])
    variances = np.nan_to_num(np.median(variances, axis=0))
    for name in (name for name, shape in equation.states.items() if shape == (pooled,)):
        variances[equation.owners == name] = variances[equation.owners == name].mean()
    return tuple(variances.tolist()), any((each != each[0]).any() for each in switches)


def _try(task: Task, form: LocalForm, pilot: Pilot, mixed: np.ndarray) -> _Trial:
    """With the scales of its features and its residual."""
    equation, count = task.equation, len(pilot.points)

    def at(point: Array) -> tuple[Array, ...]:
        survey = form.survey(equation, point)
        reading = Reading(survey.derived, details=survey.details)
        value = form.combine(task, point, reading, jnp.zeros(form.outputs))
        initial = equation.scalar("initial", anchor_scope(equation, point)) if has_end else value
        return survey.derived, survey.by_component, value, initial

    has_end = any(sight.event == END for sight in form.sights)
    at_start = np.column_stack([np.zeros(count // 2), pilot.points[: count // 2, 1:]])
    found = over_points(at, np.concatenate([pilot.points, mixed, at_start]))
    (derived, by_component, values, _), limits = (
        [each[rows] for each in found] for rows in np.s_[: 2 * count, 2 * count :]
    )
    sound = all(np.isfinite(each).all() for each in (derived, by_component, values))
    # Walls may move with t, and so have passed a point by t = 0.
    moving_walls = form.walls and equation.terms["inside"].reads & {"t", "horizon"}
    if not sound or not (moving_walls or equation.stationary or tends_to(*limits[2:])):
        return _Trial(form, math.inf)
    form = replace(
        form,
        residual=pilot.residual(values[:count], form.frame, grows=not equation.calendars),
        derived=_standards(derived),
        by_component=_standards(by_component.reshape(2 * count * form.features.pooled, by_component.shape[-1])),
    )
    return _Trial(form, math.sqrt(np.mean((pilot.labels - values[:count]) ** 2)) / form.frame.deviation)


def _standards(features: np.ndarray) -> Standards:
    if not features.size:
        return Standards()
    # A feature that is constant but for rounding must not have that rounding blown up. None has units.
    return Standards(tuple(features.mean(axis=0).tolist()), tuple(np.maximum(features.std(axis=0), 0.01).tolist()))

"""The form of a model, and the scales that make its network's task the same in any units."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.estimation.simulator import Simulator
from feynkac.estimation.steps import robust_scale
from feynkac.model.box_forms import AnchoredForm, FreeForm, OutputForm
from feynkac.model.features import Expanded, Written, written_features
from feynkac.model.form import MOST_SEPARATE, anchor_scope, knows_initial
from feynkac.model.frame import Frame
from feynkac.model.restarted_form import Inner
from feynkac.model.rounding import SHARP, CannotRound, rounded_initial
from feynkac.problem.box import Box
from feynkac.problem.hints import Task
from feynkac.problem.region import Draw, draw_inside
from feynkac.training.local_scales import Pilot, fit_local_form, tends_to
from feynkac.training.probing import over_points

_POINTS = 1024


def frame_of(box: Box, pilot: Pilot) -> Frame:
    labels = pilot.labels[:_POINTS].astype(float)
    return Frame.of(box, float(labels.mean()), robust_scale(labels) or 1.0)


def fit_form(
    task: Task, simulator: Simulator, frame: Frame, pilot: Pilot, draw: Draw, pooled: int, rng: np.random.Generator
) -> Inner:
    """The local form, unless the file gives features or an output of its own. `draw` gives points like training's."""
    pilot = Pilot(*(part[:_POINTS].astype(float) for part in pilot))
    if not task.hints.gives_form:
        mixed = draw_inside(task.equation, draw, len(pilot.points), rng).astype(float)
        return fit_local_form(task, simulator.parts.structure, frame, pilot, mixed, pooled)
    features = _written_features(task, draw, rng) if task.hints.features else Expanded()
    if task.hints.output:
        return OutputForm(frame, features, task.hints.outputs or 1)
    return _around_features(task, simulator, FreeForm(frame, features, ()), pilot, rng)


def _written_features(task: Task, draw: Draw, rng: np.random.Generator) -> Written:
    points = draw_inside(task.equation, draw, 2048, rng).astype(float)
    return Written(*standard_scales(task, points, over_points(partial(written_features, task), points)))


def standard_scales(task: Task, points: np.ndarray, features: np.ndarray) -> tuple[Any, Any]:
    """The mean and the standard deviation of each feature, from those of these points."""
    if not np.isfinite(features).all():
        row, column = np.argwhere(~np.isfinite(features))[0]
        where = task.equation.box.describe(points[row])
        raise FeynkacError(f"training.features: entry {column} is not finite at {where}")
    # A feature that is constant but for rounding must not have that rounding blown up.
    spreads = np.maximum(features.std(axis=0), 1e-3 * np.abs(features).max(axis=0))
    return tuple(features.mean(axis=0).tolist()), tuple(np.where(spreads > 0, spreads, 1.0).tolist())


def _around_features(
    task: Task, simulator: Simulator, free: FreeForm, pilot: Pilot, rng: np.random.Generator
) -> FreeForm | AnchoredForm:
    equation, frame = task.equation, free.frame

    def read(anchored: bool, point: Array, move: Array) -> dict[str, Array]:
        scope, switches = anchor_scope(equation, point), [jnp.zeros(0)]
        scope = equation.scope(point, equation.stack(scope) + move, 0.0)

        def note(switch: Array) -> tuple[Array, Array]:
            switches.append(jnp.ravel(switch)[: None if switch.size <= MOST_SEPARATE else 1])
            return SHARP

        found = {"walls": equation.walls(scope) if "inside" in equation.terms else jnp.zeros(0)}
        if anchored:
            found |= {"initial": equation.scalar("initial", scope), "rounded": rounded_initial(equation, scope, note)}
        return found | {"switches": jnp.concatenate(switches)}

    def probe(anchored: bool, given: tuple[Array, Array]) -> list[dict[str, Array]]:
        dynamics = simulator.parts.dynamics(given[0])
        move = math.sqrt(frame.longest) * dynamics.noise(dynamics.start, 0.0, given[1])
        return [read(anchored, given[0], size * move) for size in (0, 1)]

    probes = pilot.points, rng.standard_normal((len(pilot.points), equation.noises))
    try:
        # Just before a date at the very end, u is not near the initial function.
        here, shaken = over_points(partial(probe, knows_initial(equation) and not equation.calendars), probes)
    except CannotRound:
        here, shaken = over_points(partial(probe, False), probes)
    gaps, switches = (zip(here[key].T, shaken[key].T, strict=True) for key in ("walls", "switches"))
    walls = tuple(_reach(before, after) if (before != after).any() else 0.0 for before, after in gaps)
    if "initial" not in here or not tends_to(here["rounded"], here["initial"]):
        return replace(free, walls=walls)
    residual = pilot.residual(here["initial"], frame)
    return AnchoredForm(frame, free.features, walls, residual, tuple(_reach(*each) for each in switches))


def _reach(before: np.ndarray, after: np.ndarray) -> float:
    """How far noise moves a switch or, if only the drift moves it, how far it ranges over the box."""
    for spread in (after - before, before - np.median(before), before):
        spread = np.abs(spread[np.isfinite(spread)])
        if spread.size and (typical := 1.5 * float(np.median(spread))) > 0:
            return typical
    return 1.0

"""The form of a model, and the scales that make its network's task the same in any units."""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.estimation.simulator import Simulator
from feynkac.estimation.steps import robust_scale
from feynkac.model.form import MOST_SEPARATE, Form, anchor_scope, knows_initial, own_features
from feynkac.model.local_form import LocalForm
from feynkac.model.rounding import SHARP, CannotRound, rounded_initial
from feynkac.precision import precision
from feynkac.problem.hints import Task
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points
from feynkac.training.local_scales import fit_local_form, suits_local_form


def _feature_scales(task: Task, rng: np.random.Generator) -> tuple[tuple[float, ...], tuple[float, ...]]:
    points = draw_inside(task.equation, mixed_points, 2048, rng)
    with precision(True):
        features = np.asarray(jax.jit(jax.vmap(partial(own_features, task)))(points))
    if not np.isfinite(features).all():
        row, column = np.argwhere(~np.isfinite(features))[0]
        where = task.equation.box.describe(points[row])
        raise FeynkacError(f"training.features: entry {column} is not finite at {where}")
    # A feature that is constant but for rounding must not have that rounding blown up.
    spreads = np.maximum(features.std(axis=0), 1e-3 * np.abs(features).max(axis=0))
    return tuple(features.mean(axis=0).tolist()), tuple(np.where(spreads > 0, spreads, 1.0).tolist())


def _can_anchor(simulator: Simulator, points: np.ndarray) -> bool:
    """Whether the rounded initial function is finite and, as its widths vanish, is the initial function."""
    equation = simulator.equation

    def both(point: Array) -> tuple[Array, Array]:
        scope = anchor_scope(equation, point)
        return equation.scalar("initial", scope), rounded_initial(equation, scope, lambda _: SHARP)

    try:
        with precision(simulator.double):
            plain, rounded = jax.device_get(jax.jit(jax.vmap(both))(points.astype(simulator.dtype)))
    except CannotRound:
        return False
    differs = np.abs(rounded - plain) > 1e-3 * np.abs(plain).max() + 1e-7
    return bool(np.isfinite(rounded).all() and differs.mean() < 0.005)


def fit_form(
    task: Task, simulator: Simulator, points: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Form | LocalForm:
    """From a pilot of labelled points."""
    equation, local = simulator.equation, suits_local_form(task)
    # Just before a date at the very end, u is not near the initial function.
    anchored = not (local or task.hints.output or equation.calendars) and knows_initial(equation)
    anchored = anchored and _can_anchor(simulator, points[:1024])

    def read(point: Array, state: Array | None) -> tuple[Array, Array, Array]:
        scope = anchor_scope(equation, point) if state is None else equation.scope(point, state, 0.0)
        switches = [jnp.zeros(0)]

        def note(switch: Array) -> tuple[Array, Array]:
            switches.append(jnp.ravel(switch)[: None if switch.size <= MOST_SEPARATE else 1])
            return SHARP

        initial = rounded_initial(equation, scope, note) if anchored else jnp.zeros(())
        return (
            initial,
            jnp.concatenate(switches),
            equation.walls(scope) if "inside" in equation.terms else jnp.zeros(0),
        )

    def probe(point: Array, normals: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        dynamics = simulator.parts.dynamics(point)
        shaken = dynamics.start + math.sqrt(equation.box.high[0]) * dynamics.noise(dynamics.start, 0.0, normals)
        return read(point, None), read(point, shaken)

    points, pilot = points[:1024], labels[:1024].astype(float)
    normals = rng.standard_normal((len(points), equation.noises), simulator.dtype)
    with precision(simulator.double):
        here, shaken = jax.device_get(jax.jit(jax.vmap(probe))(points.astype(simulator.dtype), normals))
    switches = tuple(_reach(before, after) for before, after in zip(here[1].T, shaken[1].T, strict=True))
    walls = tuple(
        _reach(before, after) if (before != after).any() else 0.0
        for before, after in zip(here[2].T, shaken[2].T, strict=True)
    )
    deviation = robust_scale(pilot) or 1.0
    form = Form("output" if task.hints.output else "free", float(pilot.mean()), deviation, deviation, (), walls)
    form = replace(form, heads=task.hints.outputs or 1)
    if task.hints.features:
        centres, spreads = _feature_scales(task, rng)
        form = replace(form, centres=centres, spreads=spreads)
    if local:
        return fit_local_form(task, simulator, form, points, pilot, rng)
    if not anchored:
        return replace(form, walls=() if form.kind == "output" else walls)
    change = (pilot - here[0]) / np.maximum(points[:, 0] / equation.box.high[0], 0.2)
    residual = max(math.sqrt(np.mean(change**2)), 1e-3 * deviation)
    return replace(form, kind="anchored", residual=residual, switches=switches)


def _reach(before: np.ndarray, after: np.ndarray) -> float:
    """How far noise moves a switch or, if only the drift moves it, how far it ranges over the box."""
    for spread in (after - before, before - np.median(before), before):
        spread = np.abs(spread[np.isfinite(spread)])
        if spread.size and (typical := 1.5 * float(np.median(spread))) > 0:
            return typical
    return 1.0

"""The defaults: from a problem's structure and a short pilot simulation to everything a run needs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.model.form import MOST_SEPARATE, Form, anchor_scope, knows_initial
from feynkac.model.record import Labels
from feynkac.model.rounding import CannotRound, rounded_initial
from feynkac.networks.multilevel import Network
from feynkac.precision import precision
from feynkac.problem.problem import Problem
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.simulation.checks import check_box
from feynkac.simulation.simulator import Simulator, simulator_for
from feynkac.simulation.steps import Tolerance, choose_steps, robust_scale
from feynkac.training.labels import LabelSource, network_seconds
from feynkac.training.settings import Settings

MAX_WEIGHTS = 100_000_000
_FEWEST_PATHS = 32
# No shift, and a width that is next to nothing.
_SHARP: Any = (0.0, 1e-15)
# float32 has seven digits. An offset this many times the variation would leave too few of them.
_LARGE_OFFSET = 200


@dataclass(frozen=True)
class Plan:
    labels: Labels
    network: Network
    form: Form
    batch: int
    rate: float


def make_plan(problem: Problem, settings: Settings) -> Plan:
    box, rng = problem.box, np.random.default_rng([settings.seed, 0])
    if not box.free.size:
        raise FeynkacError("every input is fixed, so there is nothing to learn; give one a range, or simulate")
    check_box(problem, rng)
    functions = bool(set(problem.functions) - {"exact"})
    if settings.recipe == "paper":
        plan = _paper_plan(problem, settings, functions)
    else:
        size = np.maximum(abs(box.low), abs(box.high))
        narrow = (size > _LARGE_OFFSET * (box.high - box.low))[box.free].any()
        extreme = ((size > 1e9) | ((size > 0) & (size < 1e-9))).any()
        plan = _default_plan(problem, settings, bool(narrow or extreme or functions), rng)
        form = plan.form
        if not plan.labels.double and not max(1e-12, abs(form.mean) / _LARGE_OFFSET) < form.deviation < 1e12:
            plan = _default_plan(problem, settings, True, rng)
    if plan.network.size > MAX_WEIGHTS:
        raise FeynkacError(f"the network would have {plan.network.size:,} weights; the limit is {MAX_WEIGHTS:,}")
    return plan


def _paper_plan(problem: Problem, settings: Settings, double: bool) -> Plan:
    exact = simulator_for(problem, None, double).exact
    simulator = simulator_for(problem, settings.scheme or (None if exact else "euler"), double)
    labels = Labels(simulator.scheme.name, settings.sde_steps or (1 if simulator.exact else 25), 1, double, None)
    inputs = len(problem.box.free)
    network = Network(inputs, (settings.q or 5) * inputs, 4, layout=settings.network, smooth=False)
    return Plan(labels, network, Form("paper"), settings.batch or 1024, settings.rate or 1e-3)


def _default_plan(problem: Problem, settings: Settings, double: bool, rng: np.random.Generator) -> Plan:
    simulator, chosen = simulator_for(problem, settings.scheme, double), problem.document.training
    if settings.sde_steps:
        steps, bias = settings.sde_steps, None
    else:
        found = choose_steps(
            simulator, draw_inside(problem, mixed_points, 128, rng), _tolerance(simulator, settings), rng
        )
        steps, bias = found.count, found.bias

    inputs = len(problem.box.free)
    # A wider network ends better but takes longer. With very many inputs, each level's first matrix is the cost.
    width = chosen.width or (32 if settings.seconds < 100 or inputs <= 5 else 48 if settings.seconds < 1000 else 64)
    network = Network(Form("free").inputs(problem), width, 3 if inputs <= 64 else 2, layout=settings.network)
    # Labels get a little more of the time than the network does. Where the fewest paths already take longer,
    # smaller batches give the optimiser more steps for the same labels.
    balanced = 1.5 * network_seconds(network.size) / (steps * simulator.seconds)
    paths = 2 ** round(math.log2(chosen.paths or np.clip(balanced, _FEWEST_PATHS, 256)))
    labels = Labels(simulator.scheme.name, steps, paths, double, None if settings.scheme else bias)
    batch = settings.batch or chosen.batch or 2 ** round(math.log2(np.clip(256 * balanced / paths, 64, 256)))
    rate = settings.rate or chosen.rate or 3.5e-3 * min(batch / 256, 1) ** 0.4

    source = LabelSource(problem, labels, batch)
    points = draw_inside(problem, uniform_points, source.size, rng)
    form = _fit_form(simulator, points, source.simulate(points, rng).values, rng)
    return Plan(labels, replace(network, outputs=form.outputs), form, batch, rate)


def _tolerance(simulator: Simulator, settings: Settings) -> Tolerance:
    """A bias that stays well under the scaled error that the run can reach."""
    inputs = len(simulator.problem.box.free)
    # Fitting p numbers to n paths leaves an error of noise · √(p / n). This p matches runs with 3 to 53 inputs.
    unknowns = min(20 * inputs**2, 50_000)
    # Without any noise, the network's own error falls about as the root of the time, and grows with the inputs.
    floor = float(np.clip(2.5e-4 * math.sqrt(120 / settings.seconds) * max(1, inputs / 6), 3e-5, 3e-3))

    def tolerance(steps: np.ndarray, noise: float) -> np.ndarray:
        paths = settings.seconds / (steps * simulator.seconds)
        # Where even the fewest paths are dearer than the network, it gets fewer steps and ends further off.
        starved = np.maximum(_FEWEST_PATHS * steps * simulator.seconds / network_seconds(25_000), 1)
        allowed = np.hypot(floor * np.sqrt(starved), noise * np.sqrt(unknowns / paths) / 3)
        return np.minimum(allowed, min(0.01, (settings.target or math.inf) / 4))

    return tolerance


def _can_anchor(simulator: Simulator, points: np.ndarray) -> bool:
    """Whether the rounded initial function is finite and, as its widths vanish, is the initial function."""
    problem = simulator.problem

    def both(point: Array) -> tuple[Array, Array]:
        scope = anchor_scope(problem, point)
        return problem.scalar("initial", scope), rounded_initial(problem, scope, lambda _: _SHARP)

    try:
        with precision(simulator.double):
            plain, rounded = jax.device_get(jax.jit(jax.vmap(both))(points.astype(simulator.dtype)))
    except CannotRound:
        return False
    differs = np.abs(rounded - plain) > 1e-3 * np.abs(plain).max() + 1e-7
    return bool(np.isfinite(rounded).all() and differs.mean() < 0.005)


def _fit_form(simulator: Simulator, points: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Form:
    """Measure the scales that make the network's task the same in any units."""
    problem = simulator.problem
    anchored = "output" not in problem.terms and knows_initial(problem) and _can_anchor(simulator, points[:1024])

    def read(point: Array, state: Array | None) -> tuple[Array, Array, Array]:
        scope = anchor_scope(problem, point) if state is None else problem.scope(point, state, 0.0)
        switches = [jnp.zeros(0)]

        def note(switch: Array) -> tuple[Array, Array]:
            switches.append(jnp.ravel(switch)[: None if switch.size <= MOST_SEPARATE else 1])
            return _SHARP

        initial = rounded_initial(problem, scope, note) if anchored else jnp.zeros(())
        return (initial, jnp.concatenate(switches), problem.walls(scope) if "inside" in problem.terms else jnp.zeros(0))

    def probe(point: Array, normals: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        dynamics = simulator.dynamics(point)
        shaken = dynamics.start + math.sqrt(problem.box.high[0]) * dynamics.noise(dynamics.start, 0.0, normals)
        return read(point, None), read(point, shaken)

    points, pilot = points[:1024], labels[:1024].astype(float)
    normals = rng.standard_normal((len(points), problem.noises), simulator.dtype)
    with precision(simulator.double):
        here, shaken = jax.device_get(jax.jit(jax.vmap(probe))(points.astype(simulator.dtype), normals))
    switches, walls = (
        tuple(_reach(before, after) for before, after in zip(here[k].T, shaken[k].T, strict=True)) for k in (1, 2)
    )
    deviation = robust_scale(pilot) or 1.0
    form = Form("output" if "output" in problem.terms else "free", float(pilot.mean()), deviation, deviation, (), walls)
    if not anchored:
        return replace(form, walls=() if form.kind == "output" else walls)
    change = (pilot - here[0]) / np.maximum(points[:, 0] / problem.box.high[0], 0.2)
    residual = max(math.sqrt(np.mean(change**2)), 1e-3 * deviation)
    return replace(form, kind="anchored", residual=residual, switches=switches)


def _reach(before: np.ndarray, after: np.ndarray) -> float:
    """How far noise moves a switch or, if only the drift moves it, how far it ranges over the box."""
    for spread in (after - before, before - np.median(before), before):
        spread = np.abs(spread[np.isfinite(spread)])
        if spread.size and (typical := 1.5 * float(np.median(spread))) > 0:
            return typical
    return 1.0

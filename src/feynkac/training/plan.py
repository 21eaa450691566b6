"""The defaults: from a problem's structure and a short pilot simulation to everything a run needs."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np

from feynkac import hardware
from feynkac.errors import FeynkacError
from feynkac.model.form import Form
from feynkac.model.record import Labels
from feynkac.networks.multilevel import Network
from feynkac.problem.problem import Problem
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.simulation.checks import check_box
from feynkac.simulation.simulator import Simulator, simulator_for
from feynkac.simulation.steps import Tolerance, choose_steps
from feynkac.training.labels import LabelSource, network_seconds
from feynkac.training.scales import fit_form
from feynkac.training.settings import Settings

MAX_WEIGHTS = 100_000_000
_FEWEST_PATHS = 32
# float32 has seven digits. An offset this many times the variation would leave too few of them.
_LARGE_OFFSET = 200


@dataclass(frozen=True)
class Plan:
    labels: Labels
    network: Network
    form: Form
    batch: int
    """Over all devices."""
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
    return Plan(
        labels,
        network,
        Form("paper"),
        settings.batch or 1024 * hardware.current().batch * jax.device_count(),
        settings.rate or 1e-3,
    )


def _default_plan(problem: Problem, settings: Settings, double: bool, rng: np.random.Generator) -> Plan:
    simulator, chosen = simulator_for(problem, settings.scheme, double), problem.document.training
    if fixed := settings.sde_steps or chosen.sde_steps:
        steps, bias = fixed, None
    else:
        found = choose_steps(
            simulator, draw_inside(problem, mixed_points, 128, rng), _tolerance(simulator, settings), rng
        )
        steps, bias = found.count, found.bias

    inputs, reuse = problem.features, 2 ** round(math.log2(chosen.reuse or 1))
    # A wider network ends better but takes longer. With very many inputs, each level's first matrix is the cost.
    effort = _effort(settings)
    width = chosen.width or (32 if effort < 100 or inputs <= 5 else 48 if effort < 1000 else 64 if effort < 1e4 else 96)
    network = Network(Form("free").inputs(problem), width, 3 if inputs <= 64 else 2, layout=settings.network)
    # Labels get a little more of the time than the network does. Where the fewest paths already take longer,
    # smaller batches give the optimiser more steps for the same labels.
    balanced = 1.5 * reuse * network_seconds(network.size) / (steps * simulator.seconds)
    paths = 2 ** round(math.log2(chosen.paths or np.clip(balanced, _FEWEST_PATHS, 256)))
    each = 2 ** round(math.log2(np.clip(256 * balanced / paths, 64, 256))) * hardware.current().batch
    batch = settings.batch or chosen.batch or each * jax.device_count()
    labels = Labels(simulator.scheme.name, steps, paths, double, None if settings.scheme else bias, reuse)
    rate = settings.rate or chosen.rate or 3.5e-3 * min(batch / 256, 1) ** 0.4

    source = LabelSource(problem, labels, batch, network.size, jax.device_count())
    points = source.draw(uniform_points, source.size, rng)
    form = fit_form(simulator, points, source.simulate(points, rng).values, rng)
    return Plan(labels, replace(network, outputs=form.outputs), form, batch, rate)


def _effort(settings: Settings) -> float:
    """The budget, in seconds of a laptop."""
    device = hardware.current()
    return settings.seconds * (device.batch if settings.steps else device.network_speed) * jax.device_count()


def _tolerance(simulator: Simulator, settings: Settings) -> Tolerance:
    """A bias that stays well under the scaled error that the run can reach."""
    inputs = simulator.problem.features
    # Fitting p numbers to n paths leaves an error of noise · √(p / n). This p matches runs with 3 to 53 inputs.
    unknowns = min(20 * inputs**2, 50_000)
    # Without any noise, the network's own error falls about as the root of the time, and grows with the inputs.
    floor = float(np.clip(2.5e-4 * math.sqrt(120 / _effort(settings)) * max(1, inputs / 6), 3e-5, 3e-3))

    def tolerance(steps: np.ndarray, noise: float) -> np.ndarray:
        paths = settings.seconds * jax.device_count() / (steps * simulator.seconds)
        # Where even the fewest paths are dearer than the network, it gets fewer steps and ends further off.
        starved = np.maximum(_FEWEST_PATHS * steps * simulator.seconds / network_seconds(25_000), 1)
        allowed = np.hypot(floor * np.sqrt(starved), noise * np.sqrt(unknowns / paths) / 3)
        return np.minimum(allowed, min(0.01, (settings.target or math.inf) / 4))

    return tolerance

"""The defaults: from a problem's structure and a short pilot simulation to everything a run needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from feynkac import hardware
from feynkac.errors import FeynkacError
from feynkac.estimation.checks import check_box
from feynkac.estimation.costs import expected_jumps
from feynkac.estimation.failures import check_jumps
from feynkac.estimation.simulator import Simulator, simulator_for
from feynkac.estimation.steps import SHARING, Tolerance, choose_steps, in_groups
from feynkac.estimation.tails import check_labels
from feynkac.model.form import Form
from feynkac.model.local_form import LocalForm
from feynkac.model.record import Labels
from feynkac.networks.multilevel import Network
from feynkac.problem.hints import Task
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.training.labels import LabelSource, network_seconds
from feynkac.training.local_scales import suits_local_form
from feynkac.training.scales import fit_form
from feynkac.training.settings import Settings

MAX_WEIGHTS = 100_000_000
_FEWEST_PATHS = 32
# float32 has seven digits. An offset this many times the variation would leave too few of them.
_LARGE_OFFSET = 200
# On a path in single precision.
_MOST_COUNTED_JUMPS, _MOST_TIMED_JUMPS = 40, 2000


@dataclass(frozen=True)
class Plan:
    labels: Labels
    network: Network
    form: Form | LocalForm
    batch: int
    """Over all devices."""
    rate: float


Planner = Callable[[Task, Settings, np.random.Generator], Plan]


def make_plan(task: Task, settings: Settings, planner: Planner) -> Plan:
    """A recipe's plan, with the checks that all need."""
    rng = np.random.default_rng([settings.seed, 0])
    if not task.equation.box.free.size:
        raise FeynkacError("every input is fixed, so there is nothing to learn; give one a range, or simulate")
    check_box(task.equation, rng)
    plan = planner(task, settings, rng)
    if plan.network.size > MAX_WEIGHTS:
        raise FeynkacError(f"the network would have {plan.network.size:,} weights; the limit is {MAX_WEIGHTS:,}")
    return plan


def paper_plan(task: Task, settings: Settings, rng: np.random.Generator) -> Plan:
    equation, double = task.equation, _needs_double(task)
    unbiased = simulator_for(equation, None, double).unbiased
    simulator = simulator_for(equation, settings.scheme or (None if unbiased else "euler"), double)
    points = draw_inside(equation, mixed_points, 128, rng)
    check_jumps(simulator, points)
    steps = settings.sde_steps or (1 if simulator.unbiased else 25)
    steps = max(steps, int(simulator.timetable.fewest_steps(points).max()))
    labels = Labels(simulator.scheme.name, steps, 1, double, None)
    inputs = len(equation.box.free)
    network = Network(inputs, (settings.q or 5) * inputs, 4, layout=settings.network, smooth=False)
    batch = settings.batch or 1024 * hardware.current().batch * jax.device_count()
    return Plan(labels, network, Form("paper"), batch, settings.rate or 1e-3)


def default_plan(task: Task, settings: Settings, rng: np.random.Generator) -> Plan:
    """In single precision, unless the inputs or the solution would lose too many digits in it."""
    box = task.equation.box
    size = np.maximum(abs(box.low), abs(box.high))
    narrow = (size > _LARGE_OFFSET * (box.high - box.low))[box.free].any()
    extreme = ((size > 1e9) | ((size > 0) & (size < 1e-9))).any()
    plan = _plan_in(task, settings, bool(narrow or extreme or _needs_double(task)), rng)
    if plan.labels.double or max(1e-12, abs(plan.form.mean) / _LARGE_OFFSET) < plan.form.deviation < 1e12:
        return plan
    return _plan_in(task, settings, True, rng)


def _needs_double(task: Task) -> bool:
    """Python functions are only traced in 64 bits, and 32 tell neither the sides of a date nor many jumps apart."""
    equation = task.equation
    on_dates = [term for event in equation.events if not event.rate for term in event.written.values()]
    if equation.functions or any(term.reads & {"t", "elapsed"} for term in on_dates):
        return True
    simulator = simulator_for(equation, None, False)
    most_jumps = _MOST_COUNTED_JUMPS if simulator.parts.jumps_last else _MOST_TIMED_JUMPS
    return simulator.timetable.jumps_in_time or bool(equation.jumps and expected_jumps(equation).max() > most_jumps)


def _plan_in(task: Task, settings: Settings, double: bool, rng: np.random.Generator) -> Plan:
    equation, chosen = task.equation, task.hints
    simulator = simulator_for(equation, settings.scheme, double)
    points = draw_inside(equation, mixed_points, 128, rng)
    check_jumps(simulator, points)
    if fixed := settings.sde_steps or chosen.sde_steps:
        steps, bias = max(fixed, int(simulator.timetable.fewest_steps(points).max())), None
    else:
        found = choose_steps(simulator, points, _tolerance(simulator, task, settings), rng)
        steps, bias = found.count, found.bias

    inputs, reuse = task.features, 2 ** round(math.log2(chosen.reuse or _reuse(task, steps * simulator.seconds)))
    # A wider network ends better but takes longer. With very many inputs, each level's first matrix is the cost.
    effort = _effort(settings)
    width = chosen.width or (32 if effort < 100 or inputs <= 5 else 48 if effort < 1000 else 64 if effort < 1e4 else 96)
    network = Network(Form("free").inputs(task), width, 3 if inputs <= 64 else 2, layout=settings.network)
    # Labels get a little more of the time than the network does. Where the fewest paths already take longer,
    # smaller batches give the optimiser more steps for the same labels.
    balanced = 1.5 * reuse * network_seconds(network.size) / (steps * simulator.seconds)
    paths = 2 ** round(math.log2(chosen.paths or np.clip(balanced, _FEWEST_PATHS, 256)))
    each = 2 ** round(math.log2(np.clip(256 * balanced / paths, 64, 256))) * hardware.current().batch
    batch = settings.batch or chosen.batch or each * jax.device_count()
    labels = Labels(simulator.scheme.name, steps, paths, double, None if settings.scheme else bias, reuse)
    rate = settings.rate or chosen.rate or 3.5e-3 * min(batch / 256, 1) ** 0.4

    source = LabelSource(equation, labels, batch, network.size, jax.device_count())
    pilot = source.draw(uniform_points, source.size, rng)
    form = fit_form(task, simulator, pilot, source.simulate(pilot, rng).values, rng)
    check_labels(simulator, in_groups(points), steps, form.deviation, simulator.layout(256, steps, SHARING))
    return Plan(labels, replace(network, inputs=form.inputs(task), outputs=form.outputs), form, batch, rate)


def _reuse(task: Task, path_seconds: float) -> int:
    """Points that differ only in a strike, or the like, share their paths if those are dear."""
    dear = _FEWEST_PATHS * path_seconds > network_seconds(25_000) / 2
    return 8 if dear and task.equation.payoff_only_columns.size and suits_local_form(task) else 1


def _effort(settings: Settings) -> float:
    """The budget, in seconds of a laptop."""
    device = hardware.current()
    return settings.seconds * (device.batch if settings.steps else device.network_speed) * jax.device_count()


def _tolerance(simulator: Simulator, task: Task, settings: Settings) -> Tolerance:
    """A bias that stays well under the scaled error that the run can reach."""
    # Features that follow the equation do the work of many inputs.
    inputs = min(task.features, 8) if suits_local_form(task) else task.features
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

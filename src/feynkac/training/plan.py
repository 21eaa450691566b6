"""The defaults: from a problem's structure and a short pilot simulation to everything a run needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from feynkac import hardware
from feynkac.errors import FeynkacError
from feynkac.estimation.checks import check_box
from feynkac.estimation.costs import expected_jumps
from feynkac.estimation.failures import check_jumps
from feynkac.estimation.simulator import Simulator, simulator_for
from feynkac.estimation.steps import SHARING, choose_steps, in_groups
from feynkac.estimation.stiffness import scheme_for
from feynkac.estimation.tails import check_labels
from feynkac.model.box_forms import PaperForm
from feynkac.model.features import Raw
from feynkac.model.frame import Frame
from feynkac.model.kinds import AnyForm, AnyNetwork
from feynkac.model.local_form import LocalForm
from feynkac.model.record import Earlier, Labels
from feynkac.model.restarted_form import inner_form, learnt_task, with_inner
from feynkac.model.several_form import SeveralForm
from feynkac.networks.multilevel import Multilevel
from feynkac.networks.pooled import Pooled
from feynkac.problem.equation import Equation
from feynkac.problem.hints import Task
from feynkac.problem.out_of_the_money import out_of_the_money
from feynkac.problem.region import draw_inside, is_cut
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.training.labels import LabelSource
from feynkac.training.local_scales import Pilot
from feynkac.training.maximum_principle import bounds_of_solution
from feynkac.training.scales import fit_form, frame_of
from feynkac.training.settings import Settings
from feynkac.training.sizes import bias_tolerance, sizes, sketch
from feynkac.training.smiles import fit_smile_form
from feynkac.training.symmetry import exchangeable_components

MAX_WEIGHTS = 100_000_000
# On the rate, for trained weights. More loses what they know, and less is slow to learn new ranges.
_RATE_GOING_ON = 0.4
# float32 has seven digits. An offset this many times the variation would leave too few of them.
_LARGE_OFFSET = 200
# On a path in single precision.
_MOST_COUNTED_JUMPS, _MOST_TIMED_JUMPS = 40, 2000


@dataclass(frozen=True)
class Plan:
    labels: Labels
    network: AnyNetwork
    form: AnyForm
    batch: int
    """Over all devices."""
    rate: float
    usual_size: float | tuple[float, ...] | None = None
    """Points where u is further than this from its mean weigh less, so that their error counts relative to u."""
    earlier: Earlier = field(default_factory=Earlier)


@dataclass(frozen=True)
class Start:
    """Of a model that training goes on from. Its form and network mean on new ranges what they did on the old."""

    network: AnyNetwork
    form: AnyForm
    earlier: Earlier


Planner = Callable[[Task, Settings, Start | None, np.random.Generator], Plan]


def make_plan(task: Task, settings: Settings, start: Start | None, planner: Planner) -> Plan:
    """A recipe's plan, with the checks that all need."""
    rng = np.random.default_rng([settings.seed, 0])
    if not task.equation.box.free.size:
        raise FeynkacError("every input is fixed, so there is nothing to learn; give one a range, or simulate")
    check_box(task.equation, rng)
    if task.equation.shape:
        plan = _for_all_outputs(task, settings, start, planner)
    else:
        plan = planner(task, settings, start, rng)
    if start:
        rate = settings.rate or _RATE_GOING_ON * plan.rate
        plan = replace(plan, network=start.network, rate=rate, earlier=start.earlier)
    if plan.network.size > MAX_WEIGHTS:
        raise FeynkacError(f"the network would have {plan.network.size:,} weights; the limit is {MAX_WEIGHTS:,}")
    return plan


def _for_all_outputs(task: Task, settings: Settings, start: Start | None, planner: Planner) -> Plan:
    """Each output has its own form, and the labels are those of the most demanding."""
    plans = []
    for number, own in enumerate(task.outputs):
        earlier = start and replace(start, form=with_inner(start.form, inner_form(start.form).forms[number]))
        plans.append(planner(own, settings, earlier, np.random.default_rng([settings.seed, 0])))
    plan = max(
        plans, key=lambda plan: plan.labels.time_steps / (plan.labels.staging.longest if plan.labels.staging else 1)
    )
    double = any(each.labels.double for each in plans)
    shared = simulator_for(task.equation, plan.labels.scheme, double).parts.sharing.columns.size
    labels = replace(
        plan.labels,
        double=double,
        reuse=plan.labels.reuse if shared else 1,
        biases=tuple(each.labels.bias for each in plans),
    )
    form = with_inner(plan.form, SeveralForm(tuple(inner_form(each.form) for each in plans)))
    sizes: Any = tuple(each.usual_size or 1e30 * each.form.frame.deviation for each in plans)
    return replace(
        plan, labels=labels, network=fitted(plan.network, learnt_task(task, form), form), form=form, usual_size=sizes
    )


def paper_plan(task: Task, settings: Settings, start: Start | None, rng: np.random.Generator) -> Plan:
    if task.equation.reads_solution:
        raise FeynkacError("the paper's recipe is for linear equations, and this one reads its own solution")
    if task.equation.stationary:
        raise FeynkacError("the paper's recipe needs a horizon, and this problem has no [time]")
    equation, double = task.equation, _needs_double(task)
    unbiased = simulator_for(equation, None, double).unbiased
    simulator = simulator_for(equation, settings.scheme or (None if unbiased else "euler"), double)
    points = draw_inside(equation, mixed_points, 128, rng)
    check_jumps(simulator, points)
    steps = settings.sde_steps or (1 if simulator.unbiased else 25)
    steps = max(steps, int(simulator.timetable.fewest_steps(points).max()))
    labels = Labels(simulator.scheme.name, steps, 1, double, None)
    inputs = len(equation.box.free)
    network = Multilevel(inputs, (settings.q or 5) * inputs, 4, layout=settings.network, smooth=False)
    batch = settings.batch or 1024 * hardware.current().batch * jax.device_count()
    form = start.form if start else PaperForm(Frame.of(equation.box), Raw())
    return Plan(labels, network, form, batch, settings.rate or 1e-3)


def default_plan(task: Task, settings: Settings, start: Start | None, rng: np.random.Generator) -> Plan:
    plan = in_enough_digits(task, settings, partial(_plan_in, out_of_the_money(task), settings, start, rng))
    return replace(plan, form=within_bounds(plan.form, task.equation))


def in_enough_digits(task: Task, settings: Settings, plan_in: Callable[[str | None, bool], Plan]) -> Plan:
    """In single precision, unless the inputs or the solution would lose too many digits in it.

    `plan_in` takes the scheme, if it is not the usual one, and whether to use double precision.
    """
    box = task.equation.box
    size = np.maximum(abs(box.low), abs(box.high))
    narrow = (size > _LARGE_OFFSET * (box.high - box.low))[box.free].any()
    extreme = ((size > 1e9) | ((size > 0) & (size < 1e-9))).any()
    double = bool(narrow or extreme or _needs_double(task))
    scheme = scheme_for(
        task.equation, draw_inside(task.equation, mixed_points, 256, np.random.default_rng(0)), settings.scheme, double
    )
    # Beside a fast rate, single precision has no digits left for a slow one.
    plan = plan_in(scheme, double or scheme == "exponential")
    frame = plan.form.frame
    if plan.labels.double or max(1e-12, abs(frame.mean) / _LARGE_OFFSET) < frame.deviation < 1e12:
        return plan
    return plan_in(scheme, True)


def _needs_double(task: Task) -> bool:
    """Python functions are only traced in 64 bits, and 32 tell neither the sides of a date nor many jumps apart."""
    equation = task.equation
    on_dates = [term for event in equation.events if not event.rate for term in event.written.values()]
    if equation.functions or any(term.reads & {"t", "elapsed"} for term in on_dates):
        return True
    simulator = simulator_for(equation, None, False)
    most_jumps = _MOST_COUNTED_JUMPS if simulator.parts.jumps_last else _MOST_TIMED_JUMPS
    return simulator.timetable.jumps_in_time or bool(equation.jumps and expected_jumps(equation).max() > most_jumps)


def _plan_in(
    task: Task, settings: Settings, start: Start | None, rng: np.random.Generator, scheme: str | None, double: bool
) -> Plan:
    equation, simulator = task.equation, simulator_for(task.equation, scheme, double)
    points = draw_inside(equation, mixed_points, 128, rng)
    check_jumps(simulator, points)
    in_all = replace(settings, time=settings.seconds + start.earlier.seconds, steps=None) if start else settings
    pooled = 0 if start or task.hints.gives_form or task.learns_smile else exchangeable_components(equation, rng)
    network = start.network if start else sketch(task, settings, pooled)
    steps, bias = time_steps(task, simulator, in_all, isinstance(network, Pooled), points, rng)
    reuse, paths, batch, rate = sizes(task, in_all, simulator, steps, network)
    labels = Labels(simulator.scheme.name, steps, paths, double, bias, reuse)

    source = LabelSource(equation, labels, batch, network.work, jax.device_count())
    drawn = source.draw(uniform_points, source.size, rng)
    pilot = Pilot(drawn, source.simulate(drawn, rng).values)
    if start:
        form = start.form
    elif task.learns_smile:
        form = fit_smile_form(task, frame_of(equation.box, pilot), source, rng)
    else:
        form = fit_form(task, simulator, frame_of(equation.box, pilot), pilot, mixed_points, pooled, rng)
    check_labels(simulator, in_groups(points), steps, form.frame.deviation, simulator.layout(256, steps, SHARING))
    usual_size = None if task.hints.gives_form else float(np.abs(pilot.labels - form.frame.mean).max()) or None
    return Plan(labels, fitted(network, task, form), form, batch, rate, usual_size)


def time_steps(
    task: Task, simulator: Simulator, settings: Settings, pooled: bool, points: np.ndarray, rng: np.random.Generator
) -> tuple[int, float | None]:
    """Also their bias, unless the user has chosen them or the scheme."""
    if fixed := settings.sde_steps or task.hints.sde_steps:
        return max(fixed, int(simulator.timetable.fewest_steps(points).max())), None
    found = choose_steps(simulator, points, bias_tolerance(simulator, task, settings, pooled), rng)
    return found.count, None if settings.scheme else found.bias


def within_bounds(form: Any, equation: Equation) -> Any:
    least, most = bounds_of_solution(equation)
    return replace(form, frame=replace(form.frame, least=least, most=most, cut=is_cut(equation)))


def fitted(network: AnyNetwork, task: Task, form: AnyForm) -> AnyNetwork:
    """With the form's inputs and outputs."""
    network = replace(network, inputs=form.inputs(task), outputs=form.outputs)
    inner = inner_form(form).forms[0] if isinstance(inner_form(form), SeveralForm) else inner_form(form)
    if isinstance(network, Pooled) and isinstance(inner, LocalForm):
        return replace(network, own=len(inner.by_component.centres))
    return network

"""The defaults for labels that read the model: where u reads itself, and where the horizon is long or absent."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from feynkac.estimation.checks import check_box
from feynkac.estimation.failures import check_jumps
from feynkac.estimation.resolution import resolution
from feynkac.estimation.simulator import Simulator, simulator_for
from feynkac.estimation.stage_kernel import stage_kernel
from feynkac.estimation.stages import Fanning, Stages
from feynkac.estimation.stiffness import scheme_for
from feynkac.model.frame import Frame
from feynkac.model.record import Labels, Staging
from feynkac.model.restarted_form import RestartedForm, reading_seconds
from feynkac.networks.pooled import Pooled
from feynkac.problem.hints import Task
from feynkac.problem.names import CLOCKS
from feynkac.problem.region import draw_inside
from feynkac.problem.restarted import Restarted, restarted
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.training.exercise_shape import Probes, has_ridges, restart_for
from feynkac.training.local_scales import Pilot
from feynkac.training.plan import Plan, Start, fitted, in_enough_digits, time_steps, within_bounds
from feynkac.training.rough_solution import rough_solution
from feynkac.training.scales import fit_form, frame_of
from feynkac.training.settings import Settings
from feynkac.training.sizes import batch_and_rate, sketch
from feynkac.training.staged_labels import path_points
from feynkac.training.stationary_stages import stationary_stages
from feynkac.training.symmetry import exchangeable_components

# With `exercise`, a stage takes at most this share of the largest t. Longer ones are noisier.
_EXERCISE_SHARE = 0.125
# The carry misses what is lost at a ridge of `exercise`, so there it counts only at the ends of stages.
_RIDGED_SHARE = 1 / 256
# A label reads the model after about this share of the longest path. With less, the network's errors add up.
_REACH, _MOST_IN_A_ROW = 0.25, 32
# Over the largest t, for a scheme that has a bias. The linear part that they are chosen on may not show it.
_FEWEST_STEPS = 16
_PILOT = 256
# A horizon is long if it takes this many steps just to be stable. It is cut into so many stages, or these if stiff.
_LONG, _LONG_STAGES, _STIFF_STAGES = 256, 16, (64, 128)
# Without a horizon, a label reads the model after this share of a long path.
_REACH_IN_LIFE = 0.5
# A label's paths. Their noise falls fastest where they have few dimensions, which is also where a model is cheap.
_NODES, _NODES_IF_CHEAP, _CHEAP_SECONDS = 16, 32, 1.5e-6
# For each of those.
_MOST_CHEAP_PATHS = 16


def needs_stages(task: Task, settings: Settings) -> bool:
    equation = task.equation
    return equation.reads_solution or equation.stationary or _has_long_horizon(task.outputs[0], settings)


def _has_long_horizon(task: Task, settings: Settings) -> bool:
    """Whether a linear equation's whole paths are so dear that short ones, which end on the model, teach it more.

    Unless the drift is stiff, that pays only if u along paths needs no more inputs than it has.
    """
    equation, hints, box = task.equation, task.hints, task.equation.box
    if settings.scheme or settings.sde_steps or hints.sde_steps or hints.reuse or hints.gives_form:
        return False
    if equation.events or task.option:
        return False
    check_box(equation, rng := np.random.default_rng(0))
    points, double = draw_inside(equation, mixed_points, 256, rng), bool(equation.functions)
    if scheme_for(equation, points, None, double):
        return True
    if equation.starts or any(term.reads & {*CLOCKS} for term in equation.written.values()):
        return False
    free = all(np.isin(box.positions[name], box.continuous).all() for name in ("t", *equation.states))
    return free and resolution(simulator_for(equation, None, double), points[:128]).steps.max() >= _LONG


def staged_plan(task: Task, settings: Settings, start: Start | None, rng: np.random.Generator) -> Plan:
    return in_enough_digits(task, settings, partial(_plan_in, task, settings, start, rng))


def _plan_in(
    task: Task, settings: Settings, start: Start | None, rng: np.random.Generator, scheme: str | None, double: bool
) -> Plan:
    original, earlier = task.equation, cast(RestartedForm | None, start and start.form)
    probes = Probes(original, rng)
    restart = earlier.restart if earlier else restart_for(probes)
    task = restarted(task, restart)
    equation = cast(Restarted, task.equation)
    # By the scheme's name, as the labels will ask for it, so that it is compiled once.
    kernel = stage_kernel(equation, simulator_for(equation, scheme, double).scheme.name, double)
    simulator, points = kernel.simulator, equation.entered(draw_inside(original, mixed_points, 128, rng))
    check_jumps(simulator, points)
    pooled = 0 if start or task.hints.gives_form else exchangeable_components(equation, rng)
    intricate = not (original.reads_solution or original.stationary or simulator.scheme.stiff)
    network = start.network if start else sketch(task, settings, pooled, intricate)
    ridged = "exercise" in equation.terms and not restart.cap and has_ridges(probes)
    if equation.stationary:
        life, longest, steps, bias = stationary_stages(task, kernel, settings, points, ridged, rng)
        cells = 1
    else:
        life, (longest, cells) = 0.0, _longest_stage(simulator, points, ridged)
        steps, bias = time_steps(task, simulator, settings, isinstance(network, Pooled), points, rng)
        if simulator.scheme.stiff:
            # With one step, all paths of a stage share its dear part. More stages are too many to learn across.
            longest = min(longest, float(equation.box.high[0]) / np.clip(steps, *_STIFF_STAGES).item())
        elif intricate:
            longest /= _LONG_STAGES
        steps = _steps_of_a_stage(simulator, max(steps, _FEWEST_STEPS * (bias is not None)), longest)

    stages = Stages(kernel, None, Fanning(steps, 0, 0, 0, False))
    draw = partial(path_points, stages, longest, mixed_points)
    in_box = equation.entered(draw_inside(original, uniform_points, _PILOT, rng))
    points = np.concatenate([in_box, draw(equation.box, 3 * _PILOT, rng)])
    rough = rough_solution(stages, points, longest, rng)
    pilot, frame = Pilot(points, rough.values), _frame(equation, Pilot(in_box, rough.values[:_PILOT]), points)
    inner = earlier.inner if earlier else fit_form(task, simulator, frame, pilot, draw, pooled, rng)
    form = RestartedForm(within_bounds(inner, original), restart, "exercise" in equation.terms)
    network = fitted(network, task, form)

    nodes, midway, cheap = _paths_of_a_stage(task, reading_seconds(network), steps * simulator.seconds)
    shortest, in_a_row = _stages_of_a_path(equation, longest, cells, rough.reaction_stages)
    if equation.stationary:
        shortest, cheap = 0.0, nodes
        in_a_row = int(np.clip(round(_REACH_IN_LIFE * life / longest), 2, _MOST_IN_A_ROW))
    staging = Staging(float(longest), shortest, in_a_row, midway, cheap, life)
    labels = Labels(simulator.scheme.name, steps, nodes, double, bias, staging=staging)
    usual_size = float(np.abs(rough.values[:_PILOT] - form.frame.mean).max()) * (not task.hints.gives_form) or None
    return Plan(labels, network, form, *batch_and_rate(task, settings, network), usual_size)


def _steps_of_a_stage(simulator: Simulator, over_largest_t: int, longest: float) -> int:
    return 1 if simulator.unbiased else math.ceil(over_largest_t * longest / simulator.equation.box.high[0] - 1e-6)


def _paths_of_a_stage(task: Task, reading: float, path: float) -> tuple[int, int, int]:
    """The nodes, midway and cheap ones of a `Fanning`, from the seconds that a reading and a path take."""
    usual = _NODES_IF_CHEAP if reading < _CHEAP_SECONDS else _NODES
    nodes = 2 ** round(math.log2(max(task.hints.paths or usual, 4)))
    midway = nodes if "exercise" in task.equation.terms else max(nodes // 4, 2) * task.equation.reacts
    # The cheap paths cost about half as much as reading the model does.
    return nodes, midway, nodes * 2 ** int(math.log2(np.clip(reading / (2 * path), 1, _MOST_CHEAP_PATHS)))


def _stages_of_a_path(equation: Restarted, longest: float, cells: int, for_reaction: np.ndarray) -> tuple[float, int]:
    """The least time that a reaction may make of one, and how many a training path makes in a row."""
    largest_t = float(equation.box.high[0])
    depth = max(cells, largest_t / longest) + np.quantile(for_reaction, 0.9)
    in_a_row = int(np.clip(round(_REACH * depth), 1 + equation.has_choices, _MOST_IN_A_ROW))
    return largest_t / float(4 * for_reaction.max() + 16), in_a_row


def _longest_stage(simulator: Simulator, points: np.ndarray, ridged: bool) -> tuple[float, int]:
    """Also the most stretches that dates and switches cut a path into."""
    equation, timetable = simulator.equation, simulator.timetable
    cells, longest = int(timetable.fewest_steps(points).max()), float(equation.box.high[0])
    if timetable.uneven:
        # With room to spare for dates that other points have farther apart.
        longest = min(longest, 1.1 * timetable.longest_cell(points))
    if timetable.probed:
        longest /= cells
    if "exercise" in equation.terms:
        longest = min(longest, (_RIDGED_SHARE if ridged else _EXERCISE_SHARE) * float(equation.box.high[0]))
    return longest, cells


def _frame(equation: Restarted, in_box: Pilot, points: np.ndarray) -> Frame:
    """States are scaled by the range that most paths stay in."""
    box = equation.box
    low, high = box.low.copy(), box.high.copy()
    for name in equation.states:
        part = box.slices[name]
        ends = np.quantile(points[:, part], [0.02, 0.98], axis=0)
        low[part] = np.minimum(ends[0], in_box.points[:, part].min(axis=0))
        high[part] = np.maximum(ends[1], in_box.points[:, part].max(axis=0))
    low = np.where(box.log & (low <= 0), box.low, low)
    return replace(frame_of(box, in_box), low=tuple(low.tolist()), high=tuple(high.tolist()))

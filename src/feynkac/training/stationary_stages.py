"""The stages of labels without a horizon, from how long some paths go on."""

import math
from typing import NamedTuple

import numpy as np

from feynkac.estimation.lifetimes import check_lifetime, infinite_mean
from feynkac.estimation.stage_kernel import StageKernel
from feynkac.estimation.stages import Fanning, Stages
from feynkac.estimation.whole_lives import fewest_steps
from feynkac.problem.hints import Task
from feynkac.training.settings import Settings
from feynkac.training.sizes import effort_of

# In local time scales. Beyond it, errors of the network add up along paths to more than it can learn away.
_LONGEST_LIFE = 4096
_PATHS = 8
# Of the time in which all paths earn, one may have this share.
_ONE_PATH = 0.25
# A long path has about so many stages, each of so many local time scales. Shorter ones are quieter, and more are dear.
_STAGES, _SHORTEST_STAGE, _LONGEST_STAGE = 16, 0.25, 16
# With `exercise`, and where that has a ridge.
_EXERCISE_STAGE, _RIDGED_STAGE = 1 / 4, 1 / 64
# With a budget of two minutes: steps in a local time scale, and on a long path at least.
_STEPS, _STEPS_IN_A_LIFE = 32, 160


class StationaryStages(NamedTuple):
    life: float
    longest: float
    """Both in local time scales."""
    steps: int
    bias: float | None


def stationary_stages(
    task: Task, kernel: StageKernel, settings: Settings, points: np.ndarray, ridged: bool, rng: np.random.Generator
) -> StationaryStages:
    # Their bias falls as the labels' noise does, with the root of the budget.
    fineness = float(np.clip(math.sqrt(effort_of(settings) / 120), 0.25, 4))
    lives = _lives(Stages(kernel, None, Fanning(8, 0, 0, 0, False)), np.repeat(points, _PATHS, axis=0), rng)
    life = float(np.quantile(lives, 0.9))
    longest = 2.0 ** round(math.log2(np.clip(life / _STAGES, _SHORTEST_STAGE, _LONGEST_STAGE)))
    if "exercise" in task.equation.terms:
        longest = _RIDGED_STAGE if ridged else _EXERCISE_STAGE
    chosen = settings.sde_steps or task.hints.sde_steps
    steps = chosen or max(fineness * max(_STEPS, _STEPS_IN_A_LIFE / life), fewest_steps(kernel, points).max())
    steps = 1 if kernel.simulator.unbiased else math.ceil(steps * longest)
    return StationaryStages(life, longest, steps, None if chosen or settings.scheme else 0.0)


def _lives(stages: Stages, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Their numbers of stages. Refuses paths that go on for too long, and earnings whose mean seems infinite."""
    equation, paths, starts = stages.equation, np.arange(len(points)), points
    (lives, earned), scales = np.zeros((2, len(points))), stages.plan(points, 1.0).lengths
    for number in range(_LONGEST_LIFE + 1):
        check_lifetime(equation, points, number, _LONGEST_LIFE)
        stage = stages.plan(points, 1.0)
        end = stages.follow(stage, rng.standard_normal((len(paths), *stages.noise_shape), np.float32))
        points = equation.moved(points, stage.lengths, end.state)
        lives[paths] += 1
        earned[paths] += (end.collected != 0) * (end.weight != 0) * stage.lengths / scales[paths]
        goes_on = (stages.worn_out(end, rng.random(len(paths))).weight != 0) & np.isfinite(points).all(axis=1)
        paths, points = paths[goes_on], points[goes_on]
        if not len(paths):
            break
    if "source" in equation.terms and earned.max() > max(_ONE_PATH * earned.sum(), _LONGEST_LIFE):
        raise infinite_mean(equation, starts[earned.argmax()])
    return lives

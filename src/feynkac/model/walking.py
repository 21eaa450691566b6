"""Whole paths that read a trained model, and how much to spend on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from feynkac import hardware
from feynkac.cores import WORKERS
from feynkac.errors import FeynkacError, NumericalError
from feynkac.estimation.bracket import Bracket, Paths, run_paths
from feynkac.estimation.monte_carlo import Estimate
from feynkac.estimation.stage_kernel import stage_kernel
from feynkac.estimation.stages import Fanning, Stages
from feynkac.model.form import knows_initial
from feynkac.model.model import Model
from feynkac.model.restarted_form import RestartedForm, learnt_task, reading_seconds, standings
from feynkac.problem.restarted import Restarted

FEWEST_PATHS, MAX_PATHS = 16, 2**16

# By default a point gets so many paths, which read the model about so often in all.
_PATHS, _READINGS = 64, 2**17
# By the cost model, a default run has fewer paths than that if they would take longer than this.
_DEFAULT_SECONDS = 20.0
_FEWEST_NODES, _MOST_NODES, _MOST_CHEAP = 16, 256, 2048
_EXERCISE_STAGES, _MOST_EXERCISE_STAGES, _REACTION_STAGES = 128, 2048, 8
_MOST_ROUNDS, _PATHS_AT_ONCE = 6, 2**18


@dataclass(frozen=True)
class Effort:
    """Of one path."""

    stages: int
    """At least. Dates, switches in time and a fast reaction add more."""
    nodes: int


class Walker:
    def __init__(self, model: Model, rng: np.random.Generator, scheme: str | None = None, steps: int | None = None):
        """`steps` are those of the scheme over the largest t or, if there is none, in a local time scale."""
        form, labels = cast(RestartedForm, model.form), model.training.labels
        assert labels.staging
        task = learnt_task(model.problem.task, form)
        self.model, self.rng, self.staging, self.equation = model, rng, labels.staging, cast(Restarted, task.equation)
        self.kernel = stage_kernel(
            self.equation, scheme or (None if labels.chosen_by_user else labels.scheme), labels.double
        )
        self._read = partial(standings(task, form, model.network), model.weights)
        self._whole = self.staging.life if self.equation.stationary else float(self.equation.box.high[0])
        over = 1.0 if self.equation.stationary else self._whole
        self._steps_a_time = steps / over if steps else 2 * labels.time_steps / self.staging.longest

    def effort(self, points: np.ndarray, readings: float, exercise_stages: int = _EXERCISE_STAGES) -> Effort:
        """For about so many readings of the model on each path from these points of the original."""
        stages = exercise_stages if "exercise" in self.equation.terms else _REACTION_STAGES**self.equation.reacts
        nodes = readings / self.legs(points, stages) / (1 + self.equation.reacts / 4)
        return Effort(stages, 2 ** round(math.log2(np.clip(nodes, _FEWEST_NODES, _MOST_NODES))))

    def legs(self, points: np.ndarray, stages: int) -> float:
        """About how many stages a path has."""
        cells = self.kernel.simulator.timetable.fewest_steps(self.equation.entered(points[:256])).mean()
        return float(max(cells + stages - 1, self._whole / self.staging.longest / 2, self.staging.in_a_row))

    def seconds(self, points: np.ndarray, effort: Effort) -> float:
        """For one path, by the cost model."""
        readings = self.legs(points, effort.stages) * effort.nodes * (1 if self.kernel.simulator.unbiased else 1.5)
        each = reading_seconds(self.model.network)
        if self.equation.stationary:
            # Calls stay as large while the last few paths go on, which about makes up for the shorter lives.
            each += 2 * self.stages(effort).fanning.steps * self.kernel.simulator.sample_seconds
        return readings * each / (WORKERS if hardware.current() == hardware.CPU else 1)

    def stages(self, effort: Effort, carries: bool = False, sharing: int = 1) -> Stages:
        labels, longest = self.model.training.labels, min(self.staging.longest, self._whole / effort.stages)
        steps = 1 if self.kernel.simulator.unbiased else 2 * math.ceil(self._steps_a_time * longest / 2)
        cheap = min(effort.nodes * self.staging.cheap // labels.paths, _MOST_CHEAP)
        midway = effort.nodes if carries else effort.nodes // 4 * self.equation.reacts
        return Stages(
            self.kernel,
            self._read,
            Fanning(steps, effort.nodes, cheap, midway, carries, sharing, self.staging.shortest),
        )

    def longest(self, points: np.ndarray, effort: Effort) -> np.ndarray:
        if self.equation.stationary:
            return np.full(len(points), min(self.staging.longest, self._whole / effort.stages))
        return np.clip(points[:, 0] / effort.stages, 100 * self.equation.date_tolerance(float), self.staging.longest)

    def paths(self, points: np.ndarray, count: int, effort: Effort) -> Paths:
        """From points of the original."""
        entered = self.equation.entered(points)
        return run_paths(self.stages(effort), entered, count, self.longest(points, effort), self.rng)

    def bracket(self, paths: Paths) -> Bracket:
        found = Bracket.of(paths, self.kernel.simulator.order)
        if not np.isfinite(found.stderr).all():
            raise NumericalError("corrections to this model grow without bound: the solution blows up")
        frame = self.model.form.frame
        return found.within(
            -np.inf if frame.least is None else frame.least, np.inf if frame.most is None else frame.most
        )

    def estimate(
        self, points: np.ndarray, paths: int | None, tolerance: float | None, place: Callable[[int], str]
    ) -> Estimate:
        if (paths or 0) > MAX_PATHS:
            raise FeynkacError(f"paths that read a model branch at every stage, so the limit is {MAX_PATHS:,}")
        found, rows = np.zeros((6, len(points))), np.arange(len(points))
        if len(points):
            effort = self.effort(points, _READINGS / _PATHS)
            affordable = _DEFAULT_SECONDS / (len(points) * self.seconds(points, effort))
            count = max(int(paths), FEWEST_PATHS) if paths else int(np.clip(affordable, FEWEST_PATHS, _PATHS))
            for _ in range(_MOST_ROUNDS):
                for some in np.array_split(rows, -(-len(rows) * count // _PATHS_AT_ONCE)):
                    found[:, some] = self._columns(points[some], count, effort)
                if tolerance is None or not (rows := np.flatnonzero(1.96 * found[1] > tolerance)).size:
                    break
                count, effort = self._raised(count, effort)
            else:
                raise NumericalError(
                    f"{place(rows[0])}: with this model, u is known only to {1.96 * found[1, rows[0]]:.2g}; "
                    "train it for longer, or allow a larger tolerance"
                )
        limits = found[4:] if self.equation.has_choices else ()
        return Estimate(found[0], found[1], *found[2:4].astype(int), *limits)

    def _raised(self, count: int, effort: Effort) -> tuple[int, Effort]:
        """About four times the work."""
        if "exercise" in self.equation.terms and effort.stages < _MOST_EXERCISE_STAGES:
            return 2 * count, replace(effort, stages=2 * effort.stages)
        return (2 * count, replace(effort, nodes=2 * effort.nodes)) if effort.nodes < 1024 else (4 * count, effort)

    def _columns(self, points: np.ndarray, count: int, effort: Effort) -> np.ndarray:
        """Those of an `Estimate`."""
        bracket = self.bracket(self.paths(points, count, effort))
        steps = self.stages(effort).fanning.steps * self.legs(points, effort.stages)
        found = np.stack(np.broadcast_arrays(bracket.u, bracket.stderr, count, round(steps), *bracket.limits))
        # Single precision leaves this much, even where all paths agree.
        rounding = 4 * np.finfo(self.kernel.simulator.dtype).eps * np.abs(found[0]) * math.sqrt(steps)
        found += np.array([0, 0.5, 0, 0, -1, 1])[:, None] * rounding
        if (ended := points[:, 0] == 0).any() and knows_initial(self.equation):
            found[np.ix_([0, 4, 5], ended)], found[1, ended] = self.model.evaluate(points[ended]), 0
        return found

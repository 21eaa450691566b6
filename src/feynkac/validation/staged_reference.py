"""Values to check a model against, where its equation reads its own solution or has no horizon."""

import math
import time

import numpy as np

from feynkac.arrays import rms
from feynkac.cores import in_parallel
from feynkac.estimation.bracket import Paths
from feynkac.estimation.steps import SHARING
from feynkac.estimation.walks import walk
from feynkac.model.accuracy import Bracketing
from feynkac.model.model import Model
from feynkac.model.walking import Effort, Walker
from feynkac.validation.points import Points
from feynkac.validation.reference import Reference, SimulatedReference, mean_and_variance

# Paths in a round, and about how many rounds the time should allow.
_ROUND, _ROUNDS = 4, 3
_EXERCISE_STAGES = 16, 1024
# For differences, where the carry makes up for exercise between stages.
_COUPLED_STAGES, _COUPLED_NODES, _COUPLED_ROWS = 8, 32, 256


class StagedReference:
    fewest_paths = 1

    def __init__(self, model: Model, seconds: float, rng: np.random.Generator):
        self.model, self.seconds, self.walker = model, seconds, Walker(model, rng)

    def at(self, drawn: Points, deadline: float) -> tuple[Reference, Bracketing | None]:
        """Each value is that end of a bracket which is farther from the model."""
        walker, points = self.walker, drawn.points
        effort = self._effort(points)
        started, paths = time.perf_counter(), walker.paths(points, _ROUND, effort)
        while 2 * (now := time.perf_counter()) - started < deadline and paths.lower.shape[1] < 64 * _ROUND:
            started, paths = now, paths.joined(walker.paths(points, _ROUND, effort))
        if not self.model.problem.equation.reads_solution:
            return self._of_linear(paths, self.model.evaluate(points)), None
        bracket, nothing = walker.bracket(paths), np.zeros(len(points))
        values, bias = self.model.evaluate(points), np.full(len(points), (self.model.training.labels.bias or 0) ** 2)
        if walker.equation.stationary:
            bias = self._squared_bias(paths)
        farther = np.where(values < bracket.u, bracket.high, bracket.low)
        if not walker.equation.has_choices:
            return Reference(
                farther, np.hypot(bracket.noise.max(axis=0), bracket.high - bracket.low), bias, nothing
            ), None
        reference = Reference(farther, bracket.noise.max(axis=0), bias, nothing)
        lower, upper, values = (each[drawn.kinds == "uniform"] for each in (*bracket.limits, values))
        misses = np.maximum(np.maximum(lower - values, values - upper) - 1e-6 * np.abs(values), 0)
        return reference, Bracketing(float(np.mean(upper - lower)), float(np.mean(misses == 0)), rms(misses))

    def _of_linear(self, paths: Paths, modelled: np.ndarray) -> Reference:
        """What the steps leave is too noisy to correct at each point. So its RMS over all is held against the model."""
        values, variance = mean_and_variance(paths.lower.T)
        squares = self._squared_bias(paths)
        values += np.sign(values - modelled) * math.sqrt(max(squares.mean(), 0)) / self._shrink
        return Reference(values, np.sqrt(variance), squares, np.zeros(len(values)))

    def squared_bias(self, points: np.ndarray) -> np.ndarray:
        """Of the labels, at each point. It is noisy, and may be negative."""
        if self.walker.kernel.simulator.unbiased:
            return np.zeros(len(points))
        return self._squared_bias(self.walker.paths(points, _ROUND, self._effort(points)))

    @property
    def _shrink(self) -> float:
        """The factor by which twice the steps lessen the bias."""
        return 2 ** min(self.walker.kernel.simulator.order, 1)

    def _squared_bias(self, paths: Paths) -> np.ndarray:
        """The labels have half the steps of these paths, so their bias follows from what those gain over them."""
        gains, doubt = mean_and_variance(paths.bias.T / (1 - 1 / self._shrink))
        return gains**2 - doubt

    def _effort(self, points: np.ndarray) -> Effort:
        walker = self.walker
        one = walker.seconds(points, Effort(1, 1)) / walker.legs(points, 1)
        readings = self.seconds / (len(points) * _ROUND * _ROUNDS * one)
        return walker.effort(points, readings, int(np.clip(readings / 16, *_EXERCISE_STAGES)))

    def on_common_noise(self, points: np.ndarray, replicates: int, paths: int) -> np.ndarray:
        """As `SimulatedReference` has it, under the model's rule. What that rule loses is of second order."""
        walker = self.walker
        exercises = "exercise" in walker.equation.terms
        effort = Effort(_COUPLED_STAGES if exercises or walker.equation.reacts else 1, _COUPLED_NODES)
        stages, seed = walker.stages(effort, exercises, SHARING), int(walker.rng.integers(2**63))
        starts = np.tile(walker.equation.entered(points), (replicates * paths, 1))

        def run(first: int) -> np.ndarray:
            some, rng = starts[first : first + _COUPLED_ROWS], np.random.default_rng([seed, first])
            return walk(stages, some, walker.longest(some, effort), rng, coupled=True).values()

        values = np.concatenate(in_parallel(run, range(0, len(starts), _COUPLED_ROWS)))
        return values.reshape(replicates, paths, len(points)).mean(axis=1)


AnyReference = SimulatedReference | StagedReference


def reference_for(model: Model, seconds: float, rng: np.random.Generator) -> AnyReference:
    equation = model.problem.equation
    return (StagedReference if equation.reads_solution or equation.stationary else SimulatedReference)(
        model, seconds, rng
    )

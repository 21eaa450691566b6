"""Values to check a model against: the exact solution, or a simulation with noise and steps of its own.

That simulation runs the code that makes the labels, so it cannot see a fault there. The tests' grid solvers can.
"""

import math
import time
from dataclasses import dataclass

import jax
import numpy as np

from feynkac.arrays import rms
from feynkac.errors import FeynkacError
from feynkac.estimation.bias import StepBias
from feynkac.estimation.failures import explain_failure
from feynkac.estimation.resolution import resolution
from feynkac.estimation.simulator import Sample, simulator_for
from feynkac.estimation.steps import choose_steps, in_groups, replicated
from feynkac.estimation.stiffness import scheme_for
from feynkac.estimation.tails import unseen_mass
from feynkac.model.model import Model
from feynkac.precision import precision
from feynkac.problem.problem import Problem
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points

REPLICATES = 4
# The reference's steps are this many times finer than those that its scheme needs.
_FINER = 4
# A correction with more than this share of the paths' own variance costs more than it saves.
_LOOSE = 0.3
# About how many points a validation simulates, those for derivatives included.
_FIRST_PASS = 1000


@dataclass(frozen=True)
class Reference:
    """For each point: the value, its standard error, and the square of the labels' time-step bias."""

    values: np.ndarray
    noise: np.ndarray
    squared_bias: np.ndarray
    unseen: np.ndarray
    """About what paths that were never drawn would add to the value."""

    def pooled_with(self, other: "Reference", share: float) -> "Reference":
        """Of two independent ones at the same points, of which this has that share of the paths."""
        return Reference(
            share * self.values + (1 - share) * other.values,
            np.hypot(share * self.noise, (1 - share) * other.noise),
            share * self.squared_bias + (1 - share) * other.squared_bias,
            share * self.unseen + (1 - share) * other.unseen,
        )


def exact_values(problem: Problem, points: np.ndarray) -> np.ndarray:
    assert problem.known
    with precision(True):
        values = np.asarray(jax.jit(jax.vmap(problem.known))(points))
    # A closed form often divides by zero on a face of the box, where callers pass over it.
    if np.isfinite(values).mean() < 0.85:
        where = problem.box.describe(points[np.isfinite(values).argmin()])
        raise FeynkacError(f"equation.exact is not finite on much of the box, as at {where}")
    return values


class SimulatedReference:
    """Many paths at the steps that the best scheme needs, corrected by coupled paths at finer steps.

    Where coupled paths drift apart, that correction is noisier than what it corrects. All paths then take both grids,
    of which the finer has twice the steps.
    """

    def __init__(self, model: Model, seconds: float, rng: np.random.Generator):
        self.model, self.labels, self.rng, problem = model, model.training.labels, rng, model.problem
        points, labels = draw_inside(problem.equation, mixed_points, 64, rng), self.labels
        scheme = scheme_for(problem.equation, points, None, labels.double) if labels.chosen_by_user else labels.scheme
        self.simulator = simulator_for(problem.equation, scheme, labels.double or scheme == "exponential")
        self.steps = _over_whole_path(model)
        same_scheme = self.simulator.scheme.name == self.labels.scheme
        least = resolution(self.simulator, points)
        self.order = float(least.order.min())
        if self.labels.chosen_by_user or self.steps < least.steps.max() / 2:
            needed = choose_steps(self.simulator, points, lambda steps, noise: 2e-3, rng, until_hidden=True).count
            self.steps = max(needed, self.steps if same_scheme and not self.simulator.unbiased else 1)
        self.as_labels = same_scheme and self.steps == _over_whole_path(model)
        """Whether its correction is the labels' own bias."""
        self.finer_steps = 1 if self.simulator.unbiased else 2 * self.steps
        """For differences, which need one level of steps."""
        first_pass = _FIRST_PASS * REPLICATES * (2 + _FINER) * self.steps * self.simulator.seconds
        self.fewest_paths = 2 ** int(np.clip(math.log2(seconds / first_pass), 1, 8))
        """Fewer than a whole block only where long paths would overrun the time."""
        self.seconds_a_path = 0.0
        """What the last call took, for each path of each point."""
        self._all_fine = False

    def means(self, points: np.ndarray, paths: int, steps: list[int]) -> np.ndarray:
        """`[step counts, replicates, points]`."""
        return self._sample(points, paths, steps).means.reshape(len(steps), REPLICATES, -1)

    def on_common_noise(self, points: np.ndarray, replicates: int, paths: int) -> np.ndarray:
        """Independent means `[replicates, points]`, for differences within each run of `SHARING` points."""
        means = replicated(self.simulator, points, replicates, paths, [self.finer_steps], self.rng)[0]
        if (failed := ~np.isfinite(means).all(axis=0)).any():
            raise explain_failure(self.simulator, points[failed.argmax()], self.finer_steps)
        return means

    def _sample(self, points: np.ndarray, paths: int, steps: list[int]) -> Sample:
        sample = self.simulator.sample(in_groups(points, REPLICATES), paths, steps, self.rng)
        failed = ~np.isfinite(sample.means).reshape(-1, len(points)).all(axis=0)
        if failed.any():
            raise explain_failure(self.simulator, points[failed.argmax()], max(steps))
        return sample

    def _unseen(self, points: np.ndarray, paths: int, sample: Sample, noise: np.ndarray) -> np.ndarray:
        groups, steps = in_groups(points), max(self.steps, int(self.simulator.timetable.fewest_steps(points).max()))
        least, most = (each.reshape(REPLICATES, *groups.shape[:2]) for each in (sample.least, sample.most))
        grids, seen = [steps] if self.simulator.unbiased else [steps, 2 * steps], (least.min(axis=0), most.max(axis=0))
        return unseen_mass(
            self.simulator, groups, grids, paths, sample.layout, seen, noise.reshape(len(groups), -1)
        ).ravel()

    def __call__(self, points: np.ndarray, paths: int) -> Reference:
        started = time.perf_counter()
        ratio = 2 if self._all_fine else _FINER
        grids = [ratio * self.steps, self.steps]
        sample = self._sample(points, paths, grids if self._all_fine else grids[1:])
        means = sample.means.reshape(-1, REPLICATES, len(points))
        values, variance = mean_and_variance(means[0])
        unseen = self._unseen(points, paths, sample, np.sqrt(variance))
        squared_bias = np.zeros_like(values)
        if not self.simulator.unbiased:
            means = means if self._all_fine else self.means(points, max(paths // 8, self.fewest_paths), grids)
            bias = StepBias.of(means, ratio, self.order)
            if not self._all_fine:
                values, variance = values + bias.gaps[0], variance + bias.noise[0] ** 2
            squared_bias = bias.squared_of_second
            # What even the finer steps leave. Its estimate is noisy, so only its mean is kept above 0.
            left = np.maximum(squared_bias, 0)
            variance += left * max(squared_bias.sum(), 0) / (left.sum() or 1.0) / bias.shrink**2
        if not self.as_labels:
            squared_bias = label_bias(
                self.model, points, values, variance, max(paths // 4, self.fewest_paths), self.rng
            )
        self.seconds_a_path = (time.perf_counter() - started) / (len(points) * paths)
        if not (self.simulator.unbiased or self._all_fine) and paths > self.fewest_paths:
            self._all_fine = bool(np.sum(bias.noise[0] ** 2) > _LOOSE * mean_and_variance(means[1])[1].sum())
            self.seconds_a_path *= 2 if self._all_fine else 1
        return Reference(values, np.sqrt(variance), squared_bias, unseen)

    def affordable(self, points: int, seconds: float) -> int:
        """The most paths that fit in this time, as a power of 2."""
        paths = max(seconds / (points * self.seconds_a_path), 1)
        return 2 ** int(math.log2(paths))


def _over_whole_path(model: Model) -> int:
    """The labels' time steps."""
    labels = model.training.labels
    return labels.time_steps * (
        math.ceil(model.problem.box.high[0] / labels.staging.longest - 1e-6) if labels.staging else 1
    )


def label_bias(
    model: Model,
    points: np.ndarray,
    truth: np.ndarray,
    variance: np.ndarray | float,
    paths: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The squared bias of labels whose scheme or steps the user chose."""
    labels = model.training.labels
    simulator = simulator_for(model.problem.equation, labels.scheme, labels.double)
    if simulator.unbiased:
        return np.zeros(len(points))
    values, doubt = mean_and_variance(
        replicated(simulator, points, REPLICATES, paths, [_over_whole_path(model)], rng)[0]
    )
    return np.nan_to_num((values - truth) ** 2 - doubt - variance)


def mean_and_variance(replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, and that mean's variance."""
    return replicates.mean(axis=0), replicates.var(axis=0, ddof=1) / len(replicates)


def masked_by_noise(errors: np.ndarray, noise: np.ndarray) -> bool:
    """Whether noise of these standard errors could account for much of these errors.

    Short of this, it inflates their mean and RMS by less than a quarter.
    """
    return bool(rms(noise) > 0.55 * rms(errors) or 0.8 * noise.mean() > 0.5 * np.abs(errors).mean())

"""Choosing the number of time steps by measuring the bias on coupled paths."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation.bias import StepBias
from feynkac.estimation.failures import check_curable, explain_failure
from feynkac.estimation.resolution import MAX_STEPS, resolution
from feynkac.estimation.simulator import Groups, Simulator

log = logging.getLogger("feynkac")

SHARING = 16
"""How many points share their noise in a measurement over the box."""

_REPLICATES = 4
_SECONDS_A_LEVEL = 1.5
# A bias above this share of the solution's standard deviation is not worth training on.
_HOPELESS = 0.02


Tolerance = Callable[[np.ndarray, float], np.ndarray | float]
"""Step counts and one path's noise → the bias to allow. Noise and bias are shares of the solution's deviation."""


@dataclass(frozen=True)
class Steps:
    count: int
    bias: float
    """The root mean square over the box, in the solution's units."""


def in_groups(points: np.ndarray, replicates: int = 1) -> Groups:
    """For a multiple of `SHARING` points."""
    return np.tile(points.reshape(-1, SHARING, points.shape[-1]), (replicates, 1, 1))


def replicated(
    simulator: Simulator, points: np.ndarray, replicates: int, paths: int, steps: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Independent means `[step counts, replicates, points]`."""
    return simulator.means(in_groups(points, replicates), paths, steps, rng).reshape(
        len(steps), replicates, len(points)
    )


def choose_steps(
    simulator: Simulator, points: np.ndarray, tolerance: Tolerance, rng: np.random.Generator, until_hidden: bool = False
) -> Steps:
    """The fewest steps whose bias on these points is within the tolerance.

    With `until_hidden`, steps whose bias is lost in the noise will do too. That is for a caller that measures the bias
    itself, and would pay for more steps with more noise.
    """
    if simulator.unbiased:
        return Steps(int(simulator.timetable.fewest_steps(points).max()), 0.0)
    needed = resolution(simulator, points)
    count = fewest = max(2, int(needed.steps.max()))
    order, before = float(needed.order.min()), None
    while True:
        trial = _Trial(simulator, points, count, rng)
        if trial.failed.any():
            if count >= MAX_STEPS:
                raise explain_failure(simulator, points[trial.failed.argmax()], 2 * count)
            check_curable(simulator, points[trial.failed.argmax()], count, 2 * MAX_STEPS)
            count = fewest = min(4 * count, MAX_STEPS)
            before = None
            continue
        gap, doubt, order = trial.gap_and_order(before, order)
        counts = np.arange(max(fewest, count // 2 + 1), MAX_STEPS + 1)
        biases = gap / (1 - 2**-order) * (count / counts) ** order
        enough = biases <= trial.scale * tolerance(counts, trial.noise)
        if until_hidden and trial.hides_gap:
            enough |= counts >= count
        best = int(enough.argmax()) if enough.any() else -1
        # Look closer while that can still teach something: the order, or whether a long extrapolation holds.
        extrapolated = counts[best] > (count if before is None else 4 * count)
        unsure = extrapolated and gap > (1 if before is None else 2) * doubt
        hopeless = not enough.any() and biases[best] > _HOPELESS * trial.scale
        if count < MAX_STEPS and (unsure or hopeless):
            count, before = min(2 * count, MAX_STEPS), gap
            continue
        if hopeless:
            raise NumericalError(
                f"the solution still changes by {gap:.2g} between {count} and {2 * count} time steps, most at "
                f"{simulator.equation.box.describe(points[trial.worst])}: the equation explodes or a coefficient is "
                "singular"
            )
        if not enough.any():
            log.warning("Even %d time steps leave a bias of about %.2g.", MAX_STEPS, biases[best])
        return Steps(int(counts[best]), float(biases[best]))


class _Trial:
    """The same paths with some number of steps and with twice as many."""

    def __init__(self, simulator: Simulator, points: np.ndarray, count: int, rng: np.random.Generator):
        affordable = _SECONDS_A_LEVEL / (3 * count * simulator.seconds * len(points) * _REPLICATES)
        # A whole block of paths unless they are very dear, since every smaller number is compiled anew.
        self._paths = 2 ** int(np.clip(np.log2(affordable), 8 if affordable > 128 else 2, 13))
        self._means = replicated(simulator, points, _REPLICATES, self._paths, [2 * count, count], rng)
        self.failed = ~(np.abs(self._means) < 1e100).all(axis=(0, 1))

    @property
    def scale(self) -> float:
        return robust_scale(self._means[0].mean(axis=0))

    @property
    def noise(self) -> float:
        """Of one path, as a share of `scale`."""
        return math.sqrt(self._paths * self._means[0].var(axis=0, ddof=1).mean()) / (self.scale or 1.0)

    @property
    def worst(self) -> int:
        return int(np.abs(self._means[0] - self._means[1]).mean(axis=0).argmax())

    @cached_property
    def _gap_and_doubt(self) -> tuple[float, float]:
        return StepBias.of(self._means, 2, order=1).pooled_gap(SHARING)

    @property
    def hides_gap(self) -> bool:
        gap, doubt = self._gap_and_doubt
        return gap <= doubt

    def gap_and_order(self, before: float | None, order: float) -> tuple[float, float, float]:
        """The RMS gap, the least that would show, and the order that follows from the last trial's gap."""
        gap, doubt = self._gap_and_doubt
        if self.hides_gap:
            # All that is known is a bound, which falls at the order so far.
            return min(math.hypot(gap, doubt), math.inf if before is None else before / 2**order), doubt, order
        return gap, doubt, order if before is None else _order_seen(before, gap, doubt, order)


def _order_seen(before: float, gap: float, doubt: float, expected: float) -> float:
    """Of the orders that two noisy gaps allow, the nearest to what was expected."""
    slack = (doubt / gap) ** 2
    orders = np.log2(before / gap * np.array([1 / (1 + slack), 1 + slack]))
    return float(np.clip(np.clip(expected, *orders), 0.5, 2))


def robust_scale(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The standard deviation, or something small where the values barely vary."""
    variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    return max(math.sqrt(variance), 1e-7 * float(np.abs(values).max()))

"""Choosing the number of time steps by measuring the bias on coupled paths."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation.bias import StepBias
from feynkac.estimation.checks import explain_failure
from feynkac.estimation.simulator import Simulator

log = logging.getLogger("feynkac")

MAX_STEPS = 4096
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


def replicated(
    simulator: Simulator, points: np.ndarray, replicates: int, paths: int, steps: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Independent means `[step counts, replicates, points]`, for a multiple of `SHARING` points."""
    groups = np.tile(points.reshape(-1, SHARING, points.shape[-1]), (replicates, 1, 1))
    return simulator.means(groups, paths, steps, rng).reshape(len(steps), replicates, len(points))


def choose_steps(simulator: Simulator, points: np.ndarray, tolerance: Tolerance, rng: np.random.Generator) -> Steps:
    """The fewest steps whose bias on these points is within the tolerance."""
    if simulator.unbiased:
        return Steps(1, 0.0)
    stable = simulator.fewest_steps(points)
    if stable.max() > MAX_STEPS:
        raise NumericalError(
            f"the drift is too stiff at {simulator.equation.box.describe(points[stable.argmax()])}: "
            f"it needs about {stable.max():,} time steps, and the limit is {MAX_STEPS:,}; shorten the range of t"
        )
    count = fewest = max(2, int(stable.max()))
    order, before = float(simulator.order), None
    while True:
        paths = 2 ** int(
            np.clip(np.log2(_SECONDS_A_LEVEL / (3 * count * simulator.seconds * len(points) * _REPLICATES)), 8, 13)
        )
        coarse, fine = replicated(simulator, points, _REPLICATES, paths, [count, 2 * count], rng)
        failed = ~(np.abs([coarse, fine]) < 1e100).all(axis=(0, 1))
        if failed.any():
            if count >= MAX_STEPS:
                raise explain_failure(simulator, points[failed.argmax()], 2 * count)
            count = fewest = min(4 * count, MAX_STEPS)
            before = None
            continue

        # Where the gap is lost in noise, all that is known is a bound, which falls at the scheme's order.
        gap, doubt = StepBias.of(np.stack([fine, coarse]), 2, order).pooled_gap(SHARING)
        clear, scale = gap > doubt, robust_scale(fine.mean(axis=0))
        if not clear:
            gap = min(math.hypot(gap, doubt), math.inf if before is None else before / 2**order)
        elif before is not None:
            order = float(np.clip(math.log2(before / gap), 0.5, 2))
        noise = math.sqrt(paths * fine.var(axis=0, ddof=1).mean()) / (scale or 1.0)
        counts = np.arange(max(fewest, count // 2 + 1), MAX_STEPS + 1)
        biases = gap / (1 - 2**-order) * (count / counts) ** order
        enough = biases <= scale * tolerance(counts, noise)
        best = int(enough.argmax()) if enough.any() else -1
        # Look closer while that can still teach something: the order, or whether a long extrapolation holds.
        unsure = counts[best] > (count if before is None else 4 * count)
        if count < MAX_STEPS and (
            (unsure and gap > (1 if before is None else 2) * doubt) or biases[best] > _HOPELESS * scale
        ):
            count, before = min(2 * count, MAX_STEPS), gap
        elif biases[best] <= _HOPELESS * scale:
            if not enough.any():
                log.warning("Even %d time steps leave a bias of about %.2g.", MAX_STEPS, biases[best])
            return Steps(int(counts[best]), float(biases[best]))
        else:
            worst = points[np.abs(fine - coarse).mean(axis=0).argmax()]
            raise NumericalError(
                f"the solution still changes by {gap:.2g} between {count} and {2 * count} time steps, most at "
                f"{simulator.equation.box.describe(worst)}: the equation explodes or a coefficient is singular"
            )


def robust_scale(values: np.ndarray) -> float:
    """The standard deviation, or something small where the values barely vary."""
    return max(float(values.std()), 1e-7 * float(np.abs(values).max()))

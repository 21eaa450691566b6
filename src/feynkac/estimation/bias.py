"""The bias from time steps, measured by running the same paths on several grids."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

# A gap of this many standard errors is taken as real.
_CLEAR = 2.5


@dataclass(frozen=True)
class StepBias:
    """The gaps between the means on successive grids, finest first, each `ratio` times as fine as the next."""

    gaps: Float[np.ndarray, " gaps *points"]
    """Finer less coarser."""
    noise: Float[np.ndarray, " gaps *points"]
    """Their standard errors."""
    ratio: int
    order: float

    @classmethod
    def of(cls, means: Float[np.ndarray, "grids replicates *points"], ratio: int, order: float) -> "StepBias":
        """From independent replicates, each of which ran its paths on every grid."""
        with np.errstate(all="ignore"):
            gaps = means[:-1] - means[1:]
            return cls(gaps.mean(axis=1), gaps.std(axis=1, ddof=1) / math.sqrt(gaps.shape[1]), ratio, order)

    @property
    def shrink(self) -> float:
        """The factor by which the bias falls from one grid to the next."""
        return self.ratio**self.order

    @property
    def is_clear(self) -> np.ndarray:
        """For each point, whether any gap stands out from its own noise."""
        return (np.abs(self.gaps) > _CLEAR * self.noise).any(axis=0)

    @property
    def of_finest(self) -> np.ndarray:
        """Its size for each point. One gap can vanish by chance, so the coarser ones are carried down as well."""
        carried = [np.abs(gap) / self.shrink**level for level, gap in enumerate(self.gaps)]
        return np.max(carried, axis=0) / (self.shrink - 1)

    @property
    def squared_of_second(self) -> np.ndarray:
        """For each point, an unbiased estimate of its square on the second finest grid. It may be negative."""
        return (self.gaps[0] ** 2 - self.noise[0] ** 2) / (1 - 1 / self.shrink) ** 2

    def pooled_gap(self, sharing: int) -> tuple[float, float]:
        """The finest gap's RMS over the points, and the least that would show. Each `sharing` of them err together."""
        variance = self.noise[0] ** 2
        square = np.mean(self.gaps[0] ** 2 - variance)
        deviation = math.sqrt(sharing / 2 * np.sum(variance**2)) / len(variance)
        return math.sqrt(max(square, 0.0)), math.sqrt(2 * deviation)

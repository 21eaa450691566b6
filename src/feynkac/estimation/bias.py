"""The bias from time steps, measured by running the same paths on several grids."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

# A gap of this many standard errors is taken as real.
_CLEAR = 2.5
# That of a diffusion that jumps. Gaps that fall more slowly still are far from their limit, and are large.
_LOWEST_ORDER = 0.5


@dataclass(frozen=True)
class StepBias:
    """The gaps between the means on successive grids, finest first, each `ratio` times as fine as the next."""

    gaps: Float[np.ndarray, " gaps *points"]
    """Finer less coarser."""
    noise: Float[np.ndarray, " gaps *points"]
    """Their standard errors."""
    ratio: int
    order: float | np.ndarray
    """The weak order that the parts declare, for all points or for each."""

    @classmethod
    def of(cls, means: Float[np.ndarray, "grids replicates *points"], ratio: int, order: Any) -> "StepBias":
        """From independent replicates, each of which ran its paths on every grid."""
        with np.errstate(all="ignore"):
            gaps = means[:-1] - means[1:]
            return cls(gaps.mean(axis=1), _deviation(gaps) / math.sqrt(gaps.shape[1]), ratio, order)

    @property
    def shrink(self) -> Any:
        """The factor by which the bias falls from one grid to the next: as declared, unless it is seen to be less."""
        declared = self.ratio**self.order
        if len(self.gaps) < 2:
            return declared
        sizes = np.abs(self.gaps)
        with np.errstate(all="ignore"):
            seen = np.where(sizes[0] > _CLEAR * self.noise[0], (sizes[1] + self.noise[1]) / sizes[0], np.inf)
        # A little less is what the next order's term does, which a standard error can bear.
        return np.where(seen < 0.7 * declared, np.maximum(seen, self.ratio**_LOWEST_ORDER), declared)

    @property
    def is_clear(self) -> np.ndarray:
        """For each point, whether any gap stands out from its own noise."""
        return (np.abs(self.gaps) > _CLEAR * self.noise).any(axis=0)

    @property
    def of_finest(self) -> np.ndarray:
        """Its size for each point. One gap can vanish by chance, so the coarser ones are carried down as well."""
        shrink = self.shrink
        return np.max([np.abs(gap) / shrink**level for level, gap in enumerate(self.gaps)], axis=0) / (shrink - 1)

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


def _deviation(gaps: np.ndarray) -> np.ndarray:
    """Over the replicates, and scaled first, since the square of a very rare event's gap would underflow."""
    scale = np.abs(gaps).max(axis=1) + np.finfo(float).tiny
    return scale * (gaps / scale[:, None]).std(axis=1, ddof=1)

"""Quotes that lie far from a fit: bad ones, which their neighbours contradict, and those that the model misses."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from feynkac.errors import abridge
from feynkac.market.lines import robust_line
from feynkac.market.quotes import Quotes

# Far is this many robust standard deviations of the residuals, and no less than this many vol points.
_DEVIATIONS, _LEAST_POINTS = 5.0, 1.0
_NEIGHBOURS, _FEWEST_NEIGHBOURS = 6, 3
_MOST_EXAMINED = 20


@dataclass(frozen=True)
class Outlier:
    quote: str
    residual: float
    """In vol points."""
    dropped: bool
    with_it: dict[str, float]
    without_it: dict[str, float]
    """The parameters. For a quote that was kept, they are a linear estimate."""

    def __str__(self) -> str:
        side = "above" if self.residual > 0 else "below"
        fate = "and far from its neighbours, so it is dropped" if self.dropped else "and is kept"
        moves = abridge(
            f"{name} from {value:.4g} to {self.without_it[name]:.4g}" for name, value in self.with_it.items()
        )
        return (
            f"Far from the fit: {self.quote} is {abs(self.residual):.1f} vol points {side} it, {fate}. "
            f"Leaving it out moves {moves}."
        )


def far_from_fit(residuals: np.ndarray) -> np.ndarray:
    """The positions of those residuals that stand out, the largest first."""
    distance = np.abs(residuals - np.median(residuals))
    far = np.flatnonzero(distance > max(_DEVIATIONS * _deviation(distance), _LEAST_POINTS))
    return far[np.argsort(-distance[far])]


def worst_spike(quotes: Quotes, residuals: np.ndarray) -> int | None:
    """The quote, if any, whose neighbours in strike agree with each other and put it somewhere else.

    Where the model cannot follow a smile, residuals are large too, but they change smoothly.
    """
    distance = np.abs(residuals - np.median(residuals))
    for index in np.argsort(-distance)[:_MOST_EXAMINED]:
        if distance[index] < 2 * _LEAST_POINTS:
            break
        others = np.flatnonzero((quotes.maturity == quotes.maturity[index]) & (np.arange(len(quotes)) != index))
        offsets = np.log(quotes.strike[others] / quotes.strike[index])
        near = np.argsort(np.abs(offsets))[:_NEIGHBOURS]
        offsets, values = offsets[near], residuals[others[near]]
        if len(set(offsets)) < _FEWEST_NEIGHBOURS:
            continue
        slope, expected = robust_line(offsets, values)
        # A smile's bend shows in the neighbours' own misses, and counts for more the further a quote lies beyond them.
        reach = 1 if offsets.min() < 0 < offsets.max() else (2 + 3 * np.abs(offsets).min() / np.ptp(offsets)) ** 2
        doubt = reach * _deviation(np.abs(values - expected - slope * offsets))
        bends = abs(expected - median(values.tolist()))
        if abs(residuals[index] - expected) > max(_DEVIATIONS * doubt + 2 * bends, 2 * _LEAST_POINTS):
            return int(index)
    return None


def _deviation(distances: np.ndarray) -> float:
    """The standard deviation of a normal law with this median distance."""
    return 1.4826 * median(distances.tolist())

"""Quotes that lie far from a fit: bad ones, which their neighbours contradict, and those that the model misses."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from feynkac.errors import abridge
from feynkac.market.forwards import rows_by_maturity
from feynkac.market.lines import robust_line
from feynkac.market.quotes import Quotes

# Far is this many robust standard deviations of the residuals, and no less than this many vol points.
_DEVIATIONS, _LEAST_POINTS = 5.0, 1.0
_NEIGHBOURS, _FEWEST_NEIGHBOURS = 6, 3
_MOST_EXAMINED = 10
# This far out a quote is bad whatever its neighbours say, as they are when a whole stretch is stale.
_GROSS_DEVIATIONS, _GROSS_POINTS = 10.0, 10.0


@dataclass(frozen=True)
class Outlier:
    quote: str
    residual: float
    """In vol points."""
    dropped: bool
    with_it: dict[str, float]
    without_it: dict[str, float]
    """The parameters. For a quote that was kept, they are a linear estimate. One that was dropped may share its
    move with others."""

    def __str__(self) -> str:
        side = "above" if self.residual > 0 else "below"
        fate = "and is dropped" if self.dropped else "and is kept"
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


def bad_quotes(quotes: Quotes, residuals: np.ndarray) -> dict[int, str]:
    """Some that are bad, with the reason for each and the worst first. More may show once the fit is run without
    them."""
    distance = np.abs(residuals - np.median(residuals))
    if distance.max() < 2 * _LEAST_POINTS:
        return {}
    spikes = (
        _worst_spike(quotes, residuals, distance, rows) for rows in rows_by_maturity(quotes.maturity, quotes.strike)
    )
    found = {index: "far from the fit and from its neighbours" for index in spikes if index is not None}
    gross = np.flatnonzero(distance > max(_GROSS_DEVIATIONS * _deviation(distance), _GROSS_POINTS))
    found = dict.fromkeys(gross.tolist(), "very far from the fit") | found
    return {index: found[index] for index in sorted(found, key=lambda index: -distance[index])}


def _worst_spike(quotes: Quotes, residuals: np.ndarray, distance: np.ndarray, rows: np.ndarray) -> int | None:
    """Among one maturity's rows, the quote whose neighbours in strike agree with each other and put it somewhere else.

    Where the model cannot follow a smile, residuals are large too, but they change smoothly.
    """
    for index in rows[np.argsort(-distance[rows])[:_MOST_EXAMINED]]:
        if distance[index] < 2 * _LEAST_POINTS:
            break
        others = rows[rows != index]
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

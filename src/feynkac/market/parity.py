"""Put-call parity, call − put = discount · (forward − strike): what it implies, and whether it holds."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from feynkac.market.lines import robust_line

# Parity is read on strikes within this share of the forward, as spreads widen deep in the money.
_NEAR, _FEWEST_PAIRS, _MOST_PAIRS = 0.15, 4, 200
# No market's rates have been below this, so a discount above it shows early exercise.
_LOWEST_RATE = -0.0125
# How seldom noise may explain a bend. Last prices can be stale by any amount, while a bend beyond bids and asks is
# unusual by itself. One within them must still be this share of them.
_RARE, _UNUSUAL, _OF_A_SPREAD = 1e-5, 0.02, 0.4
_MOST_TRIMMED = 20


@dataclass(frozen=True)
class Pairs:
    """The strikes of one maturity that have both a call and a put."""

    strikes: np.ndarray
    gaps: np.ndarray
    """Call less put, at mid prices."""
    slack: np.ndarray
    """How far a gap could be from that, within the bids and asks."""
    calls: np.ndarray
    puts: np.ndarray
    """Their positions among the quotes."""

    @classmethod
    def of(cls, strike: np.ndarray, right: np.ndarray, mid: np.ndarray, half_spread: np.ndarray) -> "Pairs":
        calls, puts = (np.flatnonzero((right == side) & np.isfinite(mid)) for side in (1, -1))
        strikes, of_call, of_put = np.intersect1d(strike[calls], strike[puts], return_indices=True)
        calls, puts = calls[of_call], puts[of_put]
        return cls(strikes, mid[calls] - mid[puts], half_spread[calls] + half_spread[puts], calls, puts)

    def forward_and_discount(self) -> tuple[float, float]:
        """By medians, against stale quotes. NaN if the pairs do not give them."""
        strikes, gaps = self.strikes, self.gaps
        if len(strikes) < 2:
            return math.nan, math.nan
        distance = np.abs(strikes / np.median(strikes + gaps) - 1)
        for _ in range(2):
            near = np.argsort(distance)[: np.clip((distance < _NEAR).sum(), _FEWEST_PAIRS, _MOST_PAIRS)]
            discount = -robust_line(strikes[near], gaps[near])[0]
            if not 0.01 < discount < 2:
                return math.nan, math.nan
            forward = np.median(strikes[near] + gaps[near] / discount)
            distance = np.abs(strikes / forward - 1)
        return (float(forward), float(discount)) if forward > 0 else (math.nan, math.nan)

    def forward_at(self, discount: float) -> float:
        """By the median of the pairs nearest the money."""
        forwards = self.strikes + self.gaps / discount
        near = np.argsort(np.abs(self.strikes - np.median(forwards)))[: 2 * _FEWEST_PAIRS + 1]
        return float(np.median(forwards[near]))

    def failure(self, maturity: float) -> str | None:
        """How the gaps show early exercise, if they do: they bend, or fall faster than any rate allows.

        Both must be smooth and beyond the spreads. A few bad quotes are neither.
        """
        if len(self.strikes) < 2:
            return None
        # Prices without a spread are still rounded.
        allowed = np.maximum(self.slack, 1e-4 * np.median(self.strikes))
        noise, bend = (0.0, 0.0) if len(self.strikes) < _FEWEST_PAIRS else self._noise_and_bend(allowed)
        if bend:
            return f"call less put bends away from a straight line in the strike by {bend:.2g}"
        if len(self.strikes) < _FEWEST_PAIRS and not self.slack.any():
            return None
        # Every stretch must be too steep, where there are too few to tell which one is off.
        slopes = -np.diff(self.gaps) / np.diff(self.strikes)
        slope = slopes.min() if len(self.strikes) < _FEWEST_PAIRS else self.forward_and_discount()[1]
        if (slope - math.exp(-_LOWEST_RATE * maturity)) * np.ptp(self.strikes) > 2 * np.median(allowed) + 10 * noise:
            return f"they imply a discount factor of {slope:.3f}"
        return None

    def _noise_and_bend(self, allowed: np.ndarray) -> tuple[float, float]:
        """The gaps' scatter about a smooth curve, and how far that leaves a line: 0 unless that is beyond doubt."""
        curve, kept = self._trimmed_curve(min((len(self.strikes) + 2) // 10, _MOST_TRIMMED))
        squares, freedom = np.sum((self.gaps - curve)[kept] ** 2), kept.sum() - self._degree - 1
        bend = np.abs(curve - self._fitted(1, kept))[kept]
        ratio = bend @ bend / (self._degree - 1) / max(squares / freedom, 1e-300)
        chance = scipy.special.fdtrc(self._degree - 1, freedom, ratio)
        beyond_spreads, within_them = ((bend > share * allowed[kept]).sum() >= 2 for share in (1, _OF_A_SPREAD))
        real = (chance < _RARE and within_them) or (chance < _UNUSUAL and beyond_spreads and self.slack.any())
        # The other explanation, with as many unknowns: a straight line and a few more bad quotes.
        if real:
            slope, intercept = robust_line(self.strikes, self.gaps)
            misses = np.sort((self.gaps - intercept - slope * self.strikes) ** 2)
            real = squares < 2 * misses[: kept.sum() - self._degree + 1].sum()
        return math.sqrt(squares / freedom), float(bend.max()) if real else 0.0

    @property
    def _degree(self) -> int:
        """Calls and puts can bend the gaps in opposite ways, which a cubic follows."""
        return 3 if len(self.strikes) > 6 else 2

    def _fitted(self, degree: int, kept: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.polynomial.Polynomial.fit(self.strikes[kept], self.gaps[kept], degree)(self.strikes)

    def _trimmed_curve(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """A smooth curve through the gaps without the worst `count` of them, and which were kept."""
        kept, degree = np.ones(len(self.strikes), bool), self._degree
        for _ in range(count):
            # A bad quote at either end pulls the curve to itself, which its leverage makes up for.
            basis = np.linalg.qr(np.vander(self.strikes[kept] / self.strikes.mean() - 1, degree + 1))[0]
            misses = (self.gaps - self._fitted(degree, kept))[kept] ** 2 / (1 + 1e-9 - (basis**2).sum(axis=1))
            kept[np.flatnonzero(kept)[misses.argmax()]] = False
        return self._fitted(degree, kept), kept

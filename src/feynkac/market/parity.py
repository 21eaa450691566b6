"""Put-call parity, call − put = discount · (forward − strike): what it implies, and whether it holds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import siegelslopes

# Parity is read on strikes within this share of the forward, as spreads widen deep in the money.
_NEAR, _FEWEST_PAIRS, _MOST_PAIRS = 0.15, 4, 200
# No market's rates have been below this, so a discount above it shows early exercise.
_LOWEST_RATE = -0.0125
# How seldom noise may explain a bend. Last prices can be stale by any amount, while a bend beyond bids and asks is
# rare by itself.
_RARE_FOR_PRICES, _RARE_FOR_SPREADS = 1e-5, 0.02


@dataclass(frozen=True)
class Pairs:
    """The strikes of one maturity that have both a call and a put."""

    strikes: np.ndarray
    gaps: np.ndarray
    """Call less put, at mid prices."""
    slack: np.ndarray
    """How far a gap could be from that, within the bids and asks."""

    @classmethod
    def of(cls, strike: np.ndarray, right: np.ndarray, mid: np.ndarray, half_spread: np.ndarray) -> "Pairs":
        calls, puts = (np.flatnonzero((right == side) & np.isfinite(mid)) for side in (1, -1))
        strikes, of_call, of_put = np.intersect1d(strike[calls], strike[puts], return_indices=True)
        calls, puts = calls[of_call], puts[of_put]
        return cls(strikes, mid[calls] - mid[puts], half_spread[calls] + half_spread[puts])

    def forward_and_discount(self) -> tuple[float, float]:
        """By medians, against stale quotes. NaN if the pairs do not give them."""
        strikes, gaps = self.strikes, self.gaps
        if len(strikes) < 2:
            return math.nan, math.nan
        distance = np.abs(strikes / np.median(strikes + gaps) - 1)
        for _ in range(2):
            near = np.argsort(distance)[: np.clip((distance < _NEAR).sum(), _FEWEST_PAIRS, _MOST_PAIRS)]
            discount = -siegelslopes(gaps[near], strikes[near]).slope
            if not 0.01 < discount < 2:
                return math.nan, math.nan
            forward = np.median(strikes[near] + gaps[near] / discount)
            distance = np.abs(strikes / forward - 1)
        return (float(forward), float(discount)) if forward > 0 else (math.nan, math.nan)

    def failure(self, maturity: float) -> str | None:
        """How the gaps show early exercise, if they do: they bend, or fall faster than any rate allows.

        Both must be smooth and beyond the spreads. A few bad quotes are neither.
        """
        if len(self.strikes) < _FEWEST_PAIRS:
            return None
        line, curve, kept = self._fitted(1), *self._trimmed_curve()
        freedom = kept.sum() - self._degree - 1
        noise = math.sqrt(np.sum((self.gaps - curve)[kept] ** 2) / freedom)
        # Prices without a spread are still rounded.
        allowed = np.maximum(self.slack, 1e-4 * np.median(self.strikes))[kept]
        bend = (curve - self._fitted(1, kept))[kept]
        chance = special.fdtrc(self._degree - 1, freedom, bend @ bend / (self._degree - 1) / max(noise**2, 1e-300))
        rare = _RARE_FOR_SPREADS if self.slack.any() else _RARE_FOR_PRICES
        if chance < rare and (np.abs(bend) > allowed).sum() >= 2:
            return f"call less put bends away from a straight line in the strike by {np.abs(bend).max():.2g}"
        span = np.ptp(self.strikes)
        slope = min((line[0] - line[-1]) / span, self.forward_and_discount()[1])
        if (slope - math.exp(-_LOWEST_RATE * maturity)) * span > 2 * np.median(allowed) + 10 * noise:
            return f"they imply a discount factor of {slope:.3f}"
        return None

    @property
    def _degree(self) -> int:
        """Calls and puts can bend the gaps in opposite ways, which a cubic follows."""
        return 3 if len(self.strikes) > 6 else 2

    def _fitted(self, degree: int, kept: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.polynomial.Polynomial.fit(self.strikes[kept], self.gaps[kept], degree)(self.strikes)

    def _trimmed_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """A smooth curve through the gaps without the worst tenth of them, and which were kept."""
        kept = np.ones(len(self.strikes), bool)
        for _ in range(min((len(kept) + 2) // 10, 20)):
            # A bad quote at either end pulls the curve to itself, which its leverage makes up for.
            basis = np.linalg.qr(np.vander(self.strikes[kept] / self.strikes.mean() - 1, self._degree + 1))[0]
            misses = (self.gaps - self._fitted(self._degree, kept))[kept] ** 2 / (1 + 1e-9 - (basis**2).sum(axis=1))
            kept[np.flatnonzero(kept)[misses.argmax()]] = False
        return self._fitted(self._degree, kept), kept

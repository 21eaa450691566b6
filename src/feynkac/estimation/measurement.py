"""One measurement of some queries: independent sets of paths on up to three grids, and what they show."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from feynkac.estimation.bias import StepBias
from feynkac.estimation.simulator import Groups, Layout, Proposal, Simulator, norm

REPLICATES = 32
"""Independent sets of paths, whose scatter gives the standard error."""
STUDENT = 2.04
"""The 97.5% quantile of Student's law for the replicates."""
ROUNDING = 1e-13
"""Less than this share of u is lost in rounding."""

# A standard error can be trusted if this many paths carry the variance, or in a small sample one path in this many.
_CARRYING, _ONE_IN = 14, 128

ByPoint = Float[np.ndarray, "runs length"]


@dataclass(frozen=True)
class Measurement:
    u: ByPoint
    noise: ByPoint
    bias: ByPoint
    bias_is_clear: Bool[np.ndarray, "runs length"]
    least: ByPoint
    most: ByPoint
    """The extremes of the paths' values."""
    carrying: ByPoint
    """How many paths, in effect, carry the variance."""
    largest: ByPoint
    """About what the largest path adds to u."""
    paths: int
    layout: Layout

    @property
    def rests_on_few(self) -> Bool[np.ndarray, "runs length"]:
        few = self.carrying < min(_CARRYING, self.paths / _ONE_IN)
        return few & (self.most > self.least) & (self.largest > ROUNDING * np.abs(self.u))


def measure(
    simulator: Simulator,
    runs: Groups,
    paths: int,
    grids: list[int],
    order: Float[np.ndarray, " runs"],
    rng: np.random.Generator,
    proposal: Proposal | None = None,
) -> Measurement:
    """With this many `paths` in each replicate. Each of the step counts in `grids` is half the one before it."""
    count, length, _ = runs.shape
    sample = simulator.sample(np.repeat(runs, REPLICATES, axis=0), paths, grids, rng, length, proposal)

    def by_replicate(array: np.ndarray) -> np.ndarray:
        return array.reshape(*array.shape[:-2], count, REPLICATES, length).swapaxes(-3, -2)

    means, (second, fourth) = by_replicate(sample.means), by_replicate(sample.moments)
    least, most = by_replicate(sample.least).min(axis=0), by_replicate(sample.most).max(axis=0)
    with np.errstate(all="ignore"):
        u = means[0].mean(axis=0)
        noise = norm(np.abs(means[0] - u), 2, axis=0) / np.sqrt(REPLICATES * (REPLICATES - 1))
        second, fourth = norm(second, 2, axis=0), norm(fourth, 4, axis=0)
        bias = StepBias.of(means, 2, order[:, None]) if len(grids) > 1 else None
        return Measurement(
            # Where all paths agree, only their weights would make noise.
            u=np.where(least == most, least, u),
            noise=np.where(least == most, 0.0, noise),
            bias=bias.of_finest if bias else np.zeros_like(u),
            bias_is_clear=bias.is_clear if bias else np.zeros(u.shape, bool),
            least=least,
            most=most,
            carrying=np.where(fourth > 0, (second / fourth) ** 4, np.inf),
            largest=fourth / (paths * REPLICATES),
            paths=paths * REPLICATES,
            layout=sample.layout,
        )

"""u from whole paths that read a model, with an error that grows as that model gets worse.

With choices to stop, the model's rule gives one end of a bracket, and its martingale the other (Rogers 2002; Andersen
and Broadie 2004). With a reaction, the paths make one step of Newton's method, and what that leaves is measured.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy import special

from feynkac.cores import in_parallel
from feynkac.estimation.stages import Stages
from feynkac.estimation.walks import Walk, walk
from feynkac.simulation.dates import Points

# Each end of a bracket fails as seldom as a normal number exceeds this.
_SURE = 3.0
# The share of stages that also run with half the steps.
_MEASURED = 0.25
# Paths that go on together. Fewer leave calls half empty, and more leave a core without work.
_MOST_TOGETHER, _FEWEST_TOGETHER, _NODES_TOGETHER = 256, 16, 8192


@dataclass(frozen=True)
class Paths:
    """What each path came to, as `[points, paths]`."""

    lower: np.ndarray
    upper: np.ndarray
    gain: np.ndarray
    """What `upper` has over exercise on every second stage only."""
    bias: np.ndarray
    """What the scheme's steps have over half as many."""
    curvature: np.ndarray
    """About the most that a reaction's curvature adds."""

    def joined(self, other: "Paths") -> "Paths":
        return Paths(*(np.hstack([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


class Bracket(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    """Means whose expectations lie below and above u."""
    noise: np.ndarray
    """The standard error of each, `[2, points]`."""
    paths: int

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, paths: Paths, order: float) -> "Bracket":
        """`order` is the scheme's."""
        count = paths.lower.shape[1]
        bias = paths.bias / (2 ** min(order, 1) - 1)
        # Exercise at all times gains over that on a grid at order 1, or ½ where the pay has a kink or a jump.
        between = paths.gain / (2**0.5 - 1)
        towards = np.sign(bias.mean(axis=1, keepdims=True))
        lower = paths.lower + bias * (towards < 0) - paths.curvature
        upper = paths.upper + bias * (towards > 0) + paths.curvature + between
        ends = np.stack([lower, upper])
        low, high = ends.mean(axis=2)
        return cls(low, high, ends.std(axis=2, ddof=1) / count**0.5, count)

    def within(self, least: float, most: float) -> "Bracket":
        """Where u is known to lie, if the paths leave it in doubt beyond that."""
        vague = self.high - self.low > most - least
        low, high = np.where(vague, least, self.low), np.where(vague, most, self.high)
        return Bracket(low, high, np.where(vague, 0.0, self.noise), self.paths)

    @property
    def limits(self) -> np.ndarray:
        """`[2, points]`, with the noise."""
        margin = special.stdtrit(self.paths - 1, special.ndtr(_SURE)) * self.noise
        return np.stack([self.low - margin[0], self.high + margin[1]])

    @property
    def u(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def stderr(self) -> np.ndarray:
        """So that u ± 1.96 of it reaches beyond both means by as many of their errors."""
        inflation = special.stdtrit(self.paths - 1, 0.975) / 1.96
        return (self.high - self.low) / 2 / 1.96 + inflation * self.noise.max(axis=0)


def run_paths(stages: Stages, points: Points, paths: int, longest: np.ndarray, rng: np.random.Generator) -> Paths:
    """`longest` is each point's most time for a stage."""
    starts, lengths = np.repeat(points, paths, axis=0), np.repeat(longest, paths)
    size = int(np.clip(_NODES_TOGETHER // stages.fanning.nodes, _FEWEST_TOGETHER, _MOST_TOGETHER))
    size = min(size * stages.simulator.hardware.batch, max(len(starts) // 2, _FEWEST_TOGETHER))
    seed, measured = int(rng.integers(2**63)), 0.0 if stages.simulator.unbiased else _MEASURED

    def run(first: int) -> np.ndarray:
        rows, own = slice(first, first + size), np.random.default_rng([seed, first])
        return _outcomes(walk(stages, starts[rows], lengths[rows], own, measured=measured))

    found = np.concatenate(in_parallel(run, range(0, len(starts), size)), axis=1)
    return Paths(*found.reshape(len(found), len(points), paths))


@np.errstate(all="ignore")
def _outcomes(done: Walk) -> np.ndarray:
    equation, nothing = done.stages.equation, np.zeros(done.count)
    lower, upper = done.values(-1), done.values(1)
    gain = upper - done.values(1, every=2) if "exercise" in equation.terms else nothing
    if done.stages.simulator.unbiased and not equation.reacts:
        return np.stack([lower, upper, gain, nothing, nothing])
    ruled = done.values()
    bias = done.values(extra=[leg.biases for leg in done.legs]) - ruled
    curvature = done.values(extra=done.curvatures()) - ruled if equation.reacts else nothing
    return np.stack([lower, upper, gain, bias, curvature])

"""Importance sampling: noise from a mixture of pushes towards the paths that carry a mean.

The pushes start at the most telling probes, and are fitted to weighted samples by the cross-entropy method (Rubinstein
1997), with a mixture as in Cappé and others (2008). Whatever they come to, the weights keep the mean unbiased.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr, logsumexp, softmax

from feynkac.errors import NumericalError
from feynkac.estimation import tails
from feynkac.estimation.simulator import Layout, Simulator
from feynkac.simulation.noise import Increments

# The share of paths that are not pushed. They serve the ordinary part of the mean, and bound every weight.
UNPUSHED = 0.2
_MOST_PUSHES = 12
_MOST_ROUNDS = 12
_PATHS_A_ROUND = 4096
# A round's weights are flattened until this many paths count, so that pushes move in steps that the sample supports.
_FEWEST_COUNTING = 64
# Fitting ends once this share of a round's paths counts, or once it stops improving.
_GOOD_SHARE = 0.1
# So many give the tail index to a tenth.
_PATHS_FOR_TAIL, _IN_TAIL = 2**15, 100


@dataclass(frozen=True)
class Mixture:
    pushes: Float[np.ndarray, "pushes blocks width"]
    """The first is 0."""
    shares: Float[np.ndarray, " pushes"]
    centre: float

    def move(self, increments: Increments, rng: np.random.Generator) -> tuple[Increments, np.ndarray]:
        moved, _, odds = self.push(increments, rng)
        return moved, np.exp(-_log_total(odds))

    def push(self, increments: Increments, rng: np.random.Generator) -> tuple[Increments, np.ndarray, np.ndarray]:
        """The pushed increments, the same in blocks, and the log of each push's density over the standard one."""
        sets, intervals, _, paths = increments.shape
        basis = tails.blocks_of(intervals, self.pushes.shape[1])
        # Each push gets a run of consecutive Sobol points, which are even among themselves.
        places = (np.arange(paths) % max(paths // 2, 1) + rng.random((sets, 1))) / max(paths // 2, 1)
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], places, side="right")
        moved = increments + np.einsum("bi,kbw->iwk", basis, self.pushes)[..., chosen].transpose(2, 0, 1, 3)
        blocks = (basis @ moved.reshape(sets, intervals, -1)).reshape(sets, -1, paths).swapaxes(1, 2)
        flat = self.pushes.reshape(len(self.pushes), -1)
        return (
            moved.astype(increments.dtype),
            blocks,
            blocks @ flat.T - (flat * flat).sum(axis=1) / 2 + np.log(self.shares),
        )


def fit_mixture(
    simulator: Simulator, point: np.ndarray, steps: int, paths: int, layout: Layout, rng: np.random.Generator
) -> Mixture:
    """For paths with this many steps, or a multiple. The `layout` is of a sample of `paths` paths."""
    group, draw = point[None, None], partial(_draw, simulator, point, steps, layout, rng)
    directions = tails.rays_for(steps * simulator.noise.parts, simulator.noise.width, paths).directions
    centre = float(np.nanmedian(draw(Mixture(np.zeros_like(directions[:1]), np.ones(1), 0.0), 128)[0]))
    departures = np.abs(tails.probe(simulator, group, steps, paths, layout)[0, 0] - centre)
    mixture = best = _from_probes(directions, departures, centre, simulator.equation.box.describe(point))
    best_share, stalled = 0.0, 0
    for _ in range(_MOST_ROUNDS):
        values, blocks, odds = draw(mixture, _PATHS_A_ROUND)
        with np.errstate(all="ignore"):
            logs = np.log(np.abs(values - centre)) - _log_total(odds)
        if not (telling := np.isfinite(logs)).any():
            break
        share = _counting(logs[telling]) / len(logs)
        stalled = 0 if share > 1.2 * best_share or share * len(logs) < _FEWEST_COUNTING else stalled + 1
        if share > best_share:
            best, best_share = mixture, share
        if share > _GOOD_SHARE or stalled == 2:
            break
        mixture = _refitted(mixture, blocks[telling], odds[telling], logs[telling])
    return best


def tail_index(
    simulator: Simulator, point: np.ndarray, steps: int, layout: Layout, mixture: Mixture, rng: np.random.Generator
) -> float:
    """Hill's (1975) estimate of α, if weighted paths exceed x with a chance like x^−α. Up to 1 they have no mean."""
    values, _, odds = _draw(simulator, point, steps, layout, rng, mixture, _PATHS_FOR_TAIL)
    with np.errstate(all="ignore"):
        logs = np.log(np.abs(values - mixture.centre)) - _log_total(odds)
    largest = np.sort(logs[np.isfinite(logs)])[-_IN_TAIL:]
    return 1 / float(np.mean(largest[1:] - largest[0])) if len(largest) == _IN_TAIL else np.inf


def _draw(
    simulator: Simulator,
    point: np.ndarray,
    steps: int,
    layout: Layout,
    rng: np.random.Generator,
    mixture: Mixture,
    count: int,
) -> list[np.ndarray]:
    """For this many paths or a few more: each one's value, and its noise in blocks and odds as from `Mixture.push`."""
    group, shape = (
        np.tile(point, (layout.sets, 1, 1)),
        (steps * simulator.noise.parts, simulator.noise.width, layout.block),
    )
    times, found, sets = simulator.times(group, steps), [], -(-count // layout.block)
    for first in range(0, sets, layout.sets):
        used = min(layout.sets, sets - first)
        moved, blocks, odds = mixture.push(rng.standard_normal((used, *shape)), rng)
        found.append((simulator.values(group[:used], moved, times[:used], layout)[1][:, 0], blocks, odds))
    return [np.concatenate(parts).reshape(-1, *parts[0].shape[2:]) for parts in zip(*found, strict=True)]


def _from_probes(directions: np.ndarray, departures: np.ndarray, centre: float, where: str) -> Mixture:
    """A push to the probe that adds most on each of the rays that add most."""
    with np.errstate(divide="ignore"):
        logs = np.log(np.where(np.isfinite(departures), departures, 0.0)) + log_ndtr(-tails.RADII)
    best, peaks = logs.argmax(axis=1), logs.max(axis=1)
    order = np.argsort(-peaks)[:_MOST_PUSHES]
    order = order[np.isfinite(peaks[order])]
    if order.size:
        ray = order[0]
        rising = best[ray] > 0 and np.isfinite(logs[ray, best[ray] - 1])
        if rising and not np.isfinite(departures[ray, best[ray] + 1 :][:1]).any():
            raise NumericalError(
                f"the mean is infinite or out of reach at {where}: ever rarer paths add ever more to it, as far as "
                f"{tails.RADII[best[ray]]:g} standard deviations; check how fast initial and the coefficients grow"
            )
    pushes = directions[order] * tails.RADII[best[order], None, None]
    if not order.size:
        # No ray meets what matters, so the fit must start from the few ordinary paths that do.
        pushes = np.zeros_like(directions[:1])
    return Mixture(np.concatenate([0 * directions[:1], pushes]), _shares(np.ones(len(pushes))), centre)


def _refitted(mixture: Mixture, blocks: np.ndarray, odds: np.ndarray, logs: np.ndarray) -> Mixture:
    """One step of expectation and maximisation. `logs` are those of the paths' weighted departures."""
    pushes, membership = mixture.pushes.reshape(len(mixture.pushes), -1).copy(), odds - _log_total(odds)[:, None]
    totals = []
    for number in range(1, len(pushes)):
        own = membership[:, number] > -8
        totals.append(logsumexp(logs + membership[:, number]))
        if not own.any():
            continue
        powers = (
            power
            for power in 0.7 ** np.arange(20)
            if _counting(power * logs[own] + membership[own, number]) > _FEWEST_COUNTING
        )
        weights = softmax(next(powers, 0.0) * logs[own] + membership[own, number])
        change = weights @ blocks[own] - pushes[number]
        # James and Stein's shrinkage, since in many dimensions most of a sample's mean is noise.
        noise = (len(change) - 2) * (weights @ weights)
        pushes[number] += change * np.clip(1 - noise / (change @ change), 0.1, 1)
    return replace(mixture, pushes=pushes.reshape(mixture.pushes.shape), shares=_shares(softmax(totals)))


def _shares(masses: np.ndarray) -> np.ndarray:
    """Mostly by mass, but no push is given up."""
    return np.append(UNPUSHED, (1 - UNPUSHED) * (0.7 * masses / masses.sum() + 0.3 / len(masses)))


def _counting(logs: np.ndarray) -> float:
    """The effective number of paths with weights of these logarithms."""
    weights = np.exp(logs - logs.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def _log_total(logs: np.ndarray) -> np.ndarray:
    """Over the last axis. SciPy's `logsumexp` takes ten times as long on so short a one."""
    by_push = np.ascontiguousarray(np.moveaxis(logs, -1, 0))
    largest = by_push.max(axis=0)
    return largest + np.log(np.exp(by_push - largest).sum(axis=0))

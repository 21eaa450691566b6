"""Noticing a mean that rests on paths that are seldom or never drawn.

A `Measurement` shows when a few paths carry it. What was never drawn is looked for with *probes*: paths whose
noise is pushed along a ray, by up to 37 standard deviations.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from feynkac.cores import in_parallel
from feynkac.errors import NumericalError
from feynkac.estimation.simulator import Groups, Layout, Simulator

RADII = np.array([3.5, 4.2, 5, 6, 7, 8.5, 10.5, 13, 16, 20, 27, 37])
# A probe stands for all noise beyond the one before it.
_CHANCES = ndtr(-np.append(3.0, RADII[:-1]))
# Labels seldom have a path this far out. Training is refused if such paths add this share of the solution's deviation.
_BEYOND_LABELS, _HOPELESS = 7, 0.05
_MOST_BLOCKS = 32
_FEWEST_RAYS, _USUAL_RAYS, _MOST_RAYS = 4, 42, 170
# Stretches of a path, as shares of its steps. A push that is spread thin moves a state that forgets it too little.
_WINDOWS = [
    (0, 1),
    (0.5, 1),
    (0, 0.5),
    (0.75, 1),
    (0, 0.25),
    (0.25, 0.5),
    (0.5, 0.75),
    (0.875, 1),
    (0, 0.125),
    (0.97, 1),
]


def blocks_of(intervals: int, blocks: int) -> Float[np.ndarray, "blocks intervals"]:
    """Orthonormal pushes on the increments, each constant over one stretch of the path."""
    member = np.arange(intervals) * blocks // intervals == np.arange(blocks)[:, None]
    return member / np.sqrt(member.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Rays:
    directions: Float[np.ndarray, "rays blocks width"]
    """Unit vectors."""

    def increments(self, intervals: int, probes: np.ndarray) -> Float[np.ndarray, "intervals width probes"]:
        """Across its ray a probe has ordinary noise. In many dimensions, a path without any is far from typical."""
        rays, radii = np.divmod(probes, len(RADII))
        distinct, of_probe = np.unique(rays, return_inverse=True)
        along = np.einsum("bi,rbw->riw", blocks_of(intervals, self.directions.shape[1]), self.directions[distinct])
        shape = (intervals, self.directions.shape[2])
        across = np.stack([np.random.default_rng([ray, 6]).standard_normal(shape) for ray in distinct.tolist()])
        across -= (across * along).sum(axis=(1, 2), keepdims=True) * along
        return (across[of_probe] + RADII[radii, None, None] * along[of_probe]).transpose(1, 2, 0)


@lru_cache(maxsize=32)
def rays_for(intervals: int, width: int, paths: int) -> Rays:
    """Each noise alone and all together, over the whole path and then over parts of it, as many as `paths` merit."""
    blocks = min(intervals, _MOST_BLOCKS)
    windows = dict.fromkeys((min(int(low * blocks), blocks - 1), int(np.ceil(high * blocks))) for low, high in _WINDOWS)
    # The first noise is turned to matter most. Where there are many, it alone is pushed over parts of the path.
    noises = [0, None, *range(1, width)] if width > 1 else [0]
    whole, *parts = windows
    choices = [*product([whole], noises[:2]), *product(parts[:4], noises[:1]), *product([whole, *parts], noises)]
    count = int(np.clip(paths // (8 * len(RADII)), _FEWEST_RAYS, _MOST_RAYS)) if width > 8 else _USUAL_RAYS
    directions = []
    for (first, last), noise in islice(dict.fromkeys(choices), count // 2):
        push = np.zeros((blocks, width))
        push[first:last, slice(None) if noise is None else noise] = 1
        directions += [push / np.linalg.norm(push), -push / np.linalg.norm(push)]
    return Rays(np.array(directions))


@lru_cache(maxsize=4)
def _probe_sets(intervals: int, width: int, paths: int, block: int, dtype: type) -> list[np.ndarray] | None:
    """All probes' increments in blocks, if they are few enough to keep."""
    rays = rays_for(intervals, width, paths)
    count = len(rays.directions) * len(RADII)
    if count * intervals * width > 2**22:
        return None
    return [_probe_set(rays, intervals, first, block, dtype) for first in range(0, count, block)]


def _probe_set(rays: Rays, intervals: int, first: int, block: int, dtype: type) -> np.ndarray:
    count = len(rays.directions) * len(RADII)
    return np.ascontiguousarray(rays.increments(intervals, np.arange(first, first + block) % count), dtype)


def probe(
    simulator: Simulator, points: Groups, steps: int, paths: int, layout: Layout, reuse: int = 1
) -> Float[np.ndarray, "groups points rays radii"]:
    """The probes' values. With the `layout` of a sample of that many `paths`, nothing new is compiled."""
    intervals, width, block = steps * simulator.noise.parts, simulator.noise.width, layout.block
    layout = layout._replace(rows=max(layout.rows, intervals))
    rays, kept = rays_for(intervals, width, paths), _probe_sets(intervals, width, paths, block, simulator.dtype)
    count, times = len(rays.directions) * len(RADII), simulator.times(points, steps)
    blocks = -(-count // block)

    def run(first: int) -> np.ndarray:
        group, number = np.divmod(np.arange(first, min(first + layout.sets, len(points) * blocks)), blocks)
        sets = {
            n: kept[n] if kept else _probe_set(rays, intervals, n * block, block, simulator.dtype) for n in {*number}
        }
        return simulator.values(points[group], np.stack([sets[n] for n in number]), times[group], layout, reuse)[1]

    values = np.concatenate(in_parallel(run, range(0, len(points) * blocks, layout.sets)))
    values = values.reshape(len(points), blocks, -1, block).swapaxes(1, 2).reshape(*points.shape[:2], -1)
    return values[..., :count].reshape(*points.shape[:2], -1, len(RADII)).astype(float)


def masses(departures: np.ndarray) -> np.ndarray:
    """Generously, what the noise around each probe adds to the mean. A probe that is not finite says nothing."""
    return np.where(np.isfinite(departures), departures, 0.0) * _CHANCES


def unseen_mass(
    simulator: Simulator,
    points: Groups,
    steps: list[int],
    paths: int,
    layout: Layout,
    seen: tuple[np.ndarray, np.ndarray],
    negligible: np.ndarray | float,
    reuse: int = 1,
) -> Float[np.ndarray, "groups points"]:
    """About what paths far beyond the `seen` least and most values add to each mean.

    A hard push can blow up a coarse path that a finer one bears. So where the first of the two `steps` shows more than
    is `negligible`, the second must show it too.
    """
    least, most = (each[..., None, None] for each in seen)

    def beyond(rows: np.ndarray | slice, count: int) -> np.ndarray:
        values = probe(simulator, points[rows], count, paths, layout, reuse)
        with np.errstate(all="ignore"):
            excess = np.maximum(values - most[rows], least[rows] - values) - (most - least)[rows]
            # Less is rounding.
            return masses(np.where(excess > 64 * np.finfo(simulator.dtype).eps * np.abs(values), excess, 0.0))

    coarse = beyond(slice(None), steps[0])
    found = coarse.max(axis=(-2, -1))
    suspects = np.flatnonzero((found > negligible).any(axis=1))
    if suspects.size and steps[-1] != steps[0]:
        found[suspects] = np.minimum(found[suspects], beyond(suspects, steps[-1]).max(axis=(-2, -1)))
    return found


def check_labels(simulator: Simulator, points: Groups, steps: int, deviation: float, layout: Layout) -> None:
    """Refuse to train where so much of the mean lies beyond all labels' paths that no model could be right."""
    far = RADII >= _BEYOND_LABELS
    # A probe stands for half a standard deviation here, since a refusal needs more than a generous bound.
    density = np.exp(-(RADII[far] ** 2) / 2) / np.sqrt(2 * np.pi) / 2

    def missed(count: int) -> np.ndarray:
        values = probe(simulator, points, count, 0, layout)
        with np.errstate(all="ignore"):
            departures = np.abs(values[..., far] - values[..., :1])
        return (np.where(np.isfinite(departures), departures, 0.0) * density).max(axis=(-2, -1))

    def matters(masses: np.ndarray) -> bool:
        return bool(np.mean(np.minimum(masses / deviation, 1e6) ** 2) > _HOPELESS**2)

    found = missed(steps)
    if matters(found) and matters(found := found if simulator.unbiased else np.minimum(found, missed(4 * steps))):
        where = simulator.equation.box.describe(points.reshape(found.size, -1)[found.argmax()])
        raise NumericalError(
            f"at {where} the mean rests on paths beyond {_BEYOND_LABELS} standard deviations, which training would "
            "never draw; narrow the ranges, or train on a bounded payoff such as the put. simulate answers such points"
        )

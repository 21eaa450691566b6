"""Brownian increments from shifted Sobol points, mirrored and built up as a bridge."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

MAX_PATHS = 2**16
"""The most paths that one shift of the Sobol points serves."""

_BITS = 30
_SOBOL_DIMENSIONS = 256


@lru_cache(maxsize=8)
def _sobol(dimensions: int, count: int) -> np.ndarray:
    from scipy.stats import qmc  # Its import takes a second, which only simulation should pay.

    points = qmc.Sobol(dimensions, scramble=False, bits=_BITS).random(count)
    return np.ascontiguousarray((points * 2**_BITS).astype(np.int32).T)


class Shifts(NamedTuple):
    """What makes sets of the same Sobol points independent of each other."""

    bits: np.ndarray
    widths: np.ndarray
    """How much too wide each set draws its first coordinate."""


def draw_shifts(count: int, dimensions: int, rng: np.random.Generator) -> Shifts:
    # The first coordinate matters most, and its tails hold most of a quasi-random mean's error, so it is
    # drawn too wide and weighted back. Where other coordinates add noise, the weights amplify that, so
    # less is better. A random width keeps independent means of a jump from agreeing by chance.
    widths = (1.4 if dimensions == 1 else 1.0) + 0.4 * rng.random((count, 1))
    return Shifts(rng.integers(2**_BITS, size=(count, min(dimensions, _SOBOL_DIMENSIONS), 1), dtype=np.int32), widths)


def quasi_random(
    shifts: Shifts, blocks: np.ndarray, shape: tuple[int, int, int], total: int, rng: np.random.Generator, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Standardised increments `[sets, *shape]`, where `shape` is intervals, noises and paths, and the paths' weights.

    Set i is block `blocks[i]` of `total` points under shift i. The weighted mean over any one block is unbiased.
    `rng` supplies the finest detail of long paths, beyond the Sobol points' dimensions.
    """
    (intervals, noises, paths), (sets, leading, _) = shape, shifts.bits.shape
    dimensions, half = intervals * noises, paths // 2
    points = _sobol(leading, total // 2).reshape(leading, -1, half)[:, blocks].transpose(1, 0, 2)
    normals: np.ndarray = np.empty((sets, dimensions, half), dtype)
    normals[:, :leading] = ndtri(((points ^ shifts.bits) + 0.5) / 2**_BITS)
    normals[:, leading:] = rng.standard_normal((sets, dimensions - leading, half))
    weights = shifts.widths * np.exp(normals[:, 0] ** 2 * (1 - shifts.widths**2) / 2)
    normals[:, 0] *= shifts.widths
    increments = _bridge(normals.reshape(sets, intervals, noises, half))
    return np.concatenate([increments, -increments], axis=-1), np.tile(weights, 2).astype(dtype)


def _bridge(normals: np.ndarray) -> np.ndarray:
    """Increments of a path whose end comes from the first normal, its middle from the second, and so on."""
    intervals = normals.shape[1]
    if intervals == 1:
        return normals
    path = np.zeros_like(normals, shape=(len(normals), intervals + 1, *normals.shape[2:]))
    path[:, -1] = normals[:, 0] * intervals**0.5
    known, used = np.array([0, intervals]), 1
    while used < intervals:
        wide = np.diff(known) > 1
        left, right = known[:-1][wide], known[1:][wide]
        middle = (left + right) // 2
        share = ((middle - left) / (right - left)).astype(path.dtype)[:, None, None]
        spread = np.sqrt(share * (right - middle).astype(path.dtype)[:, None, None])
        fresh = normals[:, used : (used := used + len(middle))]
        path[:, middle] = (1 - share) * path[:, left] + share * path[:, right] + spread * fresh
        known = np.union1d(known, middle)
    return np.diff(path, axis=1)


def coarsen(increments: np.ndarray, factor: int) -> np.ndarray:
    """The same paths on intervals that are `factor` times as long."""
    if factor == 1:
        return increments
    sets, _, *rest = increments.shape
    return increments.reshape(sets, -1, factor, *rest).sum(axis=2) / factor**0.5

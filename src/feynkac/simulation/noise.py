"""Brownian increments from shifted Sobol points, mirrored and built up as a bridge."""

from functools import lru_cache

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


def quasi_random(
    seeds: np.ndarray, blocks: np.ndarray, intervals: int, noises: int, paths: int, total: int, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Standardised increments `[sets, intervals, noises, paths]`, and the paths' weights `[sets, paths]`.

    Set i is block `blocks[i]` of the `total` paths that `seeds[i]` stands for. The weighted mean over any
    one block is unbiased, and different seeds are independent.
    """
    dimensions, half = intervals * noises, paths // 2
    leading = min(dimensions, _SOBOL_DIMENSIONS)
    generators = [np.random.default_rng(seed) for seed in seeds]
    shifts = np.stack([rng.integers(2**_BITS, size=(leading, 1), dtype=np.int32) for rng in generators])
    points = _sobol(leading, total // 2).reshape(leading, -1, half)[:, blocks].transpose(1, 0, 2)
    normals: np.ndarray = np.empty((len(seeds), dimensions, half), dtype)
    normals[:, :leading] = ndtri(((points ^ shifts) + 0.5) / 2**_BITS)
    if dimensions > leading:
        for rest, seed, block in zip(normals[:, leading:], seeds, blocks, strict=True):
            np.random.default_rng([seed, 1 + block]).standard_normal(dtype=dtype, out=rest)

    # The first coordinate matters most, and its tails hold most of a quasi-random mean's error, so it is
    # drawn too wide and weighted back. Where other coordinates add noise, the weights amplify that, so
    # less is better. A random width keeps independent means of a jump from agreeing by chance.
    least = 1.4 if dimensions == 1 else 1.0
    width = np.array([[least + 0.4 * rng.random()] for rng in generators])
    weights = width * np.exp(normals[:, 0] ** 2 * (1 - width**2) / 2)
    normals[:, 0] *= width
    increments = _bridge(normals.reshape(len(seeds), intervals, noises, half))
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

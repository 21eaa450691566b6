"""Brownian increments from shifted Sobol points, mirrored and built up from coarse to fine."""

import math
from functools import cache, lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from feynkac import hardware

MAX_PATHS = 2**16
"""The most paths that one shift of the Sobol points serves."""

_BITS = 30
_OFFSET = 4.0
_ALIGNMENT = 64
_SOBOL_DIMENSIONS = 256
# Up to this many intervals, the bridge is quickest as one matrix product.
_LONGEST_MATRIX = 128


@lru_cache(maxsize=8)
def _sobol(dimensions: int, count: int) -> np.ndarray:
    from scipy.stats import qmc  # Its import takes a second, which only simulation should pay.

    points = qmc.Sobol(dimensions, scramble=False, bits=_BITS).random(count)
    return np.ascontiguousarray((points * 2**_BITS).astype(np.int32).T)


class Shifts(NamedTuple):
    """What makes sets of the same Sobol points independent of each other."""

    bits: np.ndarray
    widths: np.ndarray
    """How much too wide each set draws its first coordinates: `[sets, 1 or 2]`."""


def draw_shifts(count: int, dimensions: int, rng: np.random.Generator, tails_of: int = 0) -> Shifts:
    """`tails_of` is the number of Brownian motions, if the paths' tails are as much at stake as their centre."""
    # The first coordinate matters most, and its tails hold most of a quasi-random mean's error, so it is
    # drawn too wide and weighted back. Where other coordinates add noise, the weights amplify that, so
    # less is better. A random width keeps independent means of a jump from agreeing by chance.
    if tails_of > 1:
        # The second coordinate is then the end of another motion, such as a vol's, which has its own part in the tails.
        widths = np.array([1.3, 1.1]) + np.array([0.3, 0.2]) * rng.random((count, 2))
    else:
        widths = (1.4 if dimensions == 1 else 1.0) + 0.5 * tails_of + 0.4 * rng.random((count, 1))
    return Shifts(rng.integers(2**_BITS, size=(count, min(dimensions, _SOBOL_DIMENSIONS), 1), dtype=np.int32), widths)


def quasi_random(
    shifts: Shifts,
    blocks: np.ndarray,
    shape: tuple[int, int, int],
    total: int,
    rng: np.random.Generator,
    dtype: type,
    on_device: bool = False,
    matrix: np.ndarray | None = None,
) -> tuple[Any, Any]:
    """Standardised increments `[sets, *shape]`, where `shape` is intervals, noises and paths, and the paths' weights.

    Set i is block `blocks[i]` of `total` points under shift i. The weighted mean over any one block is unbiased.
    `rng` supplies the finest detail of long paths, beyond the Sobol points' dimensions. On the device this is
    several times faster, but each new shape is compiled. A `matrix` from `construction` replaces the bridge.
    """
    (intervals, noises, paths), (sets, leading, _) = shape, shifts.bits.shape
    points = _sobol(leading, total // 2).reshape(leading, -1, paths // 2)
    points = points.transpose(1, 0, 2) if total == paths else points[:, blocks].transpose(1, 0, 2)
    widths: np.ndarray = shifts.widths.astype(dtype)
    if on_device:
        return _compiled()(points, shifts.bits, widths, seed_words(rng), matrix, intervals, noises)
    detail = rng.standard_normal((sets, intervals * noises - leading, paths // 2))
    normals: np.ndarray = np.concatenate(
        [ndtri(((points ^ shifts.bits) + 0.5) / 2**_BITS), detail], axis=1, dtype=dtype
    )
    return _increments(np, normals, widths, intervals, matrix)


def seed_words(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=2, dtype=np.uint32)


@partial(jax.jit, static_argnums=(1, 2))
def pseudo_random(words: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    return jax.random.normal(jax.random.wrap_key_data(words, impl="threefry2x32"), shape, dtype)


@cache
def _compiled() -> Any:
    return jax.jit(_on_device, static_argnums=(5, 6), compiler_options=hardware.compiler_options(side_by_side=True))


def _on_device(
    points: Array, bits: Array, widths: Array, words: Array, matrix: Array | None, intervals: int, noises: int
) -> tuple[Any, Any]:
    shifted = points ^ bits
    if widths.dtype == np.float64:
        normals = normal_quantiles((shifted + 0.5) / 2 ** (_BITS - 1) - 1)
    else:
        # Single precision cannot tell the largest points from 1, so the upper half is mirrored onto the lower.
        lower = jnp.minimum(shifted, 2**_BITS - 1 - shifted)
        signs = jnp.where(lower < shifted, -1, 1)
        # As a quotient, which XLA stores instead of computing it again for every reader.
        normals = jax.scipy.special.ndtri((lower.astype(widths.dtype) + 0.5) / 2**_BITS) / signs
    sets, leading, half = normals.shape
    if leading < intervals * noises:
        detail = pseudo_random(words, (sets, intervals * noises - leading, half), widths.dtype)
        normals = jnp.concatenate([normals, detail], axis=1)
    return _increments(jnp, normals, widths, intervals, matrix)


def normal_quantiles(centred: Array) -> Array:
    """At (1 + centred) / 2, to 12 digits as far out as Sobol points reach.

    XLA's `erf_inv` takes several times as long in double precision, since its logarithm is not vectorised.
    """
    inside = (1 - centred) * (1 + centred)
    rough = jnp.log(inside.astype(jnp.float32)).astype(float)
    miss = inside * jnp.exp(-rough) - 1
    fit = _quantile_polynomial()
    offset, scale = fit.mapparms()
    argument = offset + scale * jnp.sqrt(_OFFSET - rough - miss * (1 - miss / 2))
    # As a quotient, which XLA stores instead of computing it again for every reader.
    return centred / reduce(lambda total, term: total * argument + term, fit.coef[::-1].tolist())


@cache
def _quantile_polynomial() -> np.polynomial.Polynomial:
    """centred / quantile, which is smooth in the root of `_OFFSET` − log(1 − centred²)."""

    def ratio(root: np.ndarray) -> np.ndarray:
        inside = np.exp(_OFFSET - root**2)
        centred = np.sqrt(1 - inside)
        return centred / -ndtri(inside / (2 + 2 * centred))

    ends = np.sqrt([_OFFSET, _OFFSET + _BITS * math.log(2)])
    return np.polynomial.Chebyshev.interpolate(ratio, 26, ends).convert(ends, np.polynomial.Polynomial)


def _increments(xp: Any, normals: Any, widths: Any, intervals: int, matrix: Any) -> tuple[Any, Any]:
    """With `xp` either NumPy or JAX's."""
    sets, dimensions, half = normals.shape
    wide, widths = widths.shape[1], widths[..., None]
    weights = (widths * xp.exp(normals[:, :wide] ** 2 * (1 - widths**2) / 2)).prod(axis=1)
    normals = normals * xp.pad(widths, [(0, 0), (0, dimensions - wide), (0, 0)], constant_values=1)
    if matrix is None:
        increments = _bridge(xp, normals.reshape(sets, intervals, -1, half))
    else:
        increments = (matrix @ normals.reshape(sets, intervals, -1)).reshape(sets, intervals, -1, half)
    return xp.concatenate([increments, -increments], axis=-1), xp.concatenate([weights, weights], axis=-1)


@lru_cache(maxsize=64)
def construction(intervals: int, rows: int, mean_first: bool, dtype: type) -> np.ndarray:
    """The matrix from normals to increments, padded with zeros to `rows`. By default it is the bridge.

    With `mean_first`, the first normal decides the path's mean over time and the others its principal components,
    which leaves a tenth of the bridge's error on an average.
    """
    matrix = _bridge(np, np.eye(intervals)[None, :, None])[0, :, 0]
    if mean_first:
        waves = np.cos(
            np.outer(np.arange(intervals) + 0.5, 2 * np.arange(1, intervals) + 1) * np.pi / (2 * intervals + 1)
        )
        matrix = np.linalg.qr(np.column_stack([np.arange(intervals, 0, -1), waves]))[0]
    return np.pad(matrix, (0, rows - intervals)).astype(dtype)


def _bridge(xp: Any, normals: Any) -> Any:
    """Increments of a path whose end comes from the first normal, its middle from the second, and so on."""
    sets, intervals, *rest = normals.shape
    if intervals == 1:
        return normals
    if xp is np and intervals & (intervals - 1) == 0:
        return _dyadic_bridge(normals)
    if xp is jnp and intervals <= _LONGEST_MATRIX:
        matrix = _bridge(np, np.eye(intervals, dtype=normals.dtype)[None, :, None])[0, :, 0]
        return (matrix @ normals.reshape(sets, intervals, -1)).reshape(normals.shape)
    path = xp.concatenate([xp.zeros((sets, 1, *rest), normals.dtype), normals[:, :1] * intervals**0.5], axis=1)
    times = np.array([0, intervals])
    while (known := len(times)) <= intervals:
        order = np.argsort(times)
        wide = np.diff(times[order]) > 1
        left, right = order[:-1][wide], order[1:][wide]
        middle = (times[left] + times[right]) // 2
        share = ((middle - times[left]) / (times[right] - times[left])).astype(path.dtype)[:, None, None]
        spread = np.sqrt(share * (times[right] - middle).astype(path.dtype)[:, None, None])
        fresh = (
            (1 - share) * path[:, left] + share * path[:, right] + spread * normals[:, known - 1 :][:, : len(middle)]
        )
        path, times = xp.concatenate([path, fresh], axis=1), np.concatenate([times, middle])
    return xp.diff(path[:, np.argsort(times)], axis=1)


def _dyadic_bridge(normals: np.ndarray) -> np.ndarray:
    """The same for a power of 2 of intervals, each of which one more normal cuts in halves. Several times faster."""
    increments = normals[:, :1]
    while (count := increments.shape[1]) < normals.shape[1]:
        halves = np.empty((len(normals), count, 2, *normals.shape[2:]), normals.dtype)
        np.add(increments, normals[:, count : 2 * count], out=halves[:, :, 0])
        np.subtract(increments, normals[:, count : 2 * count], out=halves[:, :, 1])
        halves *= 0.5**0.5
        increments = halves.reshape(len(normals), 2 * count, *normals.shape[2:])
    return increments


def with_zeros(increments: Any, sets: int, rows: int) -> Any:
    """Padded to this many sets and intervals."""
    if increments.shape[:2] == (sets, rows):
        return increments
    if isinstance(increments, Array):
        return jnp.pad(increments, [(0, sets - len(increments)), (0, rows - increments.shape[1]), (0, 0), (0, 0)])
    # The memory that is never read is never touched either, provided that it is aligned so that JAX need not copy it.
    shape = (sets, rows, *increments.shape[2:])
    memory = np.zeros(math.prod(shape) * increments.itemsize + _ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % _ALIGNMENT
    longer = memory[first : first + len(memory) - _ALIGNMENT].view(increments.dtype).reshape(shape)
    longer[: len(increments), : increments.shape[1]] = increments
    return longer

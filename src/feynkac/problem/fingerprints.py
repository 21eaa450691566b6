"""Telling Python functions apart by what they compute, since a file cannot hold them.

A fingerprint is a few weighted sums of a function's values at fixed probes. The probes and weights are part of the
model format, so they use no generator that a library could change.
"""

import math
from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.precision import precision

if TYPE_CHECKING:
    from feynkac.problem.equation import Equation

Fingerprints = dict[str, list[float]]

_MOST_PROBES, _FEWEST_PROBES, _MOST_NUMBERS = 1024, 4, 2**22
_SUMS = 4
# As a share of the sum of the values' sizes. Other machines, and other ways to write one formula, round otherwise.
_ROUNDING = 1e-10


def take_fingerprints(equation: "Equation", keys: list[str]) -> Fingerprints:
    columns, states = len(equation.columns), equation.dimension
    count = int(np.clip(_MOST_NUMBERS // (columns + states * equation.noises), _FEWEST_PROBES, _MOST_PROBES))
    unit = _scattered(count, columns + states + 1)
    points, shares = equation.box.from_unit(unit[:, :columns].copy()), unit[:, -1]
    # Paths leave the box, so states are moved by up to ten times their size, and by as little as a thousandth of it.
    moves = (2 * unit[:, columns:-1] - 1) * np.geomspace(1e-3, 10, count)[:, None]

    def probe(key: str, point: Any, move: Any, share: Any) -> Array:
        start = equation.start(point)
        state = start + move * jnp.where(start == 0, 1.0, jnp.abs(start))
        scope = dict(equation.scope(point, state, share * point[0]))
        scope["u"] = 10 * move[0] + share
        if key.startswith("events."):
            event = equation.events[int(key.split(".")[1])]
            scope |= event.drawn(3 * jnp.sin(97 * share * np.arange(1, event.width + 1)))
        return jnp.ravel(equation.written[key](scope))

    # Not compiled, since compiled code would keep the old value of whatever a function closes over.
    with precision(True):
        return {key: _sums(np.asarray(jax.vmap(partial(probe, key))(points, moves, shares))) for key in keys}


def differing(old: Mapping[str, list[float]], new: Mapping[str, list[float]]) -> list[str]:
    """The keys whose functions compute something else."""
    return [
        key
        for key in sorted(old.keys() & new.keys())
        if len(old[key]) != len(new[key]) or np.abs(np.subtract(old[key], new[key])).max() > _ROUNDING * old[key][0]
    ]


def _sums(values: np.ndarray) -> list[float]:
    finite = values[np.isfinite(values) & (values != 0)]
    # Sizes are evened out, so that huge values far from the box do not hide a change within it.
    scale = float(np.median(np.abs(finite))) if finite.size else 1.0
    even = scale * np.arcsinh(np.nan_to_num(values.ravel(), nan=math.pi * scale, posinf=0, neginf=0) / scale)
    weights = np.cos(np.arange(1, _SUMS + 1)[:, None] * np.arange(even.size))
    return [float(np.abs(even).sum()), *(weights @ even).tolist()]


@cache
def _scattered(count: int, dimensions: int) -> np.ndarray:
    """Points in the unit cube: multiples of irrational numbers, modulo 1."""
    return np.arange(1, count + 1)[:, None] * np.cbrt(np.arange(dimensions) + math.pi) % 1

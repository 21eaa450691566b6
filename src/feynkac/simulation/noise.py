"""The random numbers of a path: named channels of standard normals, which lie side by side in one array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Normals = Float[Array, "parts width"]
"""One step's normals."""
Increments = Float[np.ndarray, "sets intervals width paths"]
"""Those of many whole paths, with `parts` intervals for each step."""


@dataclass(frozen=True)
class Channel:
    """Standardised increments of Brownian motions. A subclass with another `coarsen` may stand for other draws."""

    name: str
    width: int = 1

    def coarsen(self, increments: Increments, factor: int) -> Increments:
        """The same paths on intervals that are `factor` times as long. The closer they stay, the better bias shows."""
        sets, _, *rest = increments.shape
        return increments.reshape(sets, -1, factor, *rest).sum(axis=2) / factor**0.5

    def of_step(self, normals: Normals) -> Float[Array, " width"]:
        """From those of the step's parts."""
        return normals.sum(axis=0) / math.sqrt(len(normals))


class AtEnd(Channel):
    """Numbers that are read at the end of a step, as on a date. A longer step keeps those of its last part."""

    def coarsen(self, increments: Increments, factor: int) -> Increments:
        return increments[:, factor - 1 :: factor]

    def of_step(self, normals: Normals) -> Float[Array, " width"]:
        return normals[-1]


class Seed(Channel):
    """Numbers whose bits seed `hashed_normals`. Those of a path's first step are the very same on every grid."""

    def coarsen(self, increments: Increments, factor: int) -> Increments:
        return increments[:, ::factor]

    def of_step(self, normals: Normals) -> Float[Array, " width"]:
        return normals[0]


def hashed_normals(seed: Sequence[Array], counters: Array) -> Array:
    """A standard normal for each counter, in the precision of the seed's two numbers.

    A path can so draw as many as it turns out to need. JAX's own generator costs ten times as much within a loop.
    """
    first, second = (jax.lax.bitcast_convert_type(number.astype(jnp.float32), jnp.uint32) for number in seed)
    bits = _mixed(_mixed(counters * np.uint32(0x9E3779B9) + _mixed(first)) ^ second)
    digits = min(jnp.finfo(seed[0].dtype).nmant, 31)
    uniform = ((bits >> (32 - digits)).astype(jnp.int32).astype(seed[0].dtype) + 0.5) / 2 ** (digits - 1) - 1
    # As a quotient, which XLA stores instead of computing it again for every reader.
    return jax.lax.erf_inv(uniform) / np.sqrt(0.5).item()


def _mixed(bits: Array) -> Array:
    """The finaliser of Appleby's MurmurHash3, in which each bit of the result depends on all of the argument."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Noise:
    """The scheme's channel, and then those of effects and events."""

    def __init__(self, parts: int, channels: Sequence[Channel]):
        self.parts, self.channels = parts, tuple(channels)
        """`parts` is the number of intervals that the scheme cuts a step into."""
        ends = list(accumulate(channel.width for channel in channels))
        self.width = ends[-1]
        self._columns = [slice(end - channel.width, end) for channel, end in zip(channels, ends, strict=True)]

    def first_column(self, name: str) -> int:
        return int(self._columns[[channel.name for channel in self.channels].index(name)].start)

    def coarsen(self, increments: Increments, factor: int) -> Increments:
        if factor == 1:
            return increments
        pairs = zip(self.channels, self._columns, strict=True)
        parts = [channel.coarsen(increments[:, :, columns], factor) for channel, columns in pairs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def split(self, normals: Normals) -> tuple[Normals, dict[str, Any]]:
        """The scheme's normals, and by name each other channel's increments over the whole step."""
        others = zip(self.channels[1:], self._columns[1:], strict=True)
        whole = {channel.name: channel.of_step(normals[:, columns]) for channel, columns in others}
        return normals[:, self._columns[0]], whole

"""The random numbers of a path: named channels of standard normals, which lie side by side in one array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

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


class Noise:
    """The scheme's channel, and then the effects'."""

    def __init__(self, parts: int, channels: Sequence[Channel]):
        self.parts, self.channels = parts, tuple(channels)
        """`parts` is the number of intervals that the scheme cuts a step into."""
        ends = list(accumulate(channel.width for channel in channels))
        self.width = ends[-1]
        self._columns = [slice(end - channel.width, end) for channel, end in zip(channels, ends, strict=True)]

    def coarsen(self, increments: Increments, factor: int) -> Increments:
        if factor == 1:
            return increments
        pairs = zip(self.channels, self._columns, strict=True)
        parts = [channel.coarsen(increments[:, :, columns], factor) for channel, columns in pairs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def split(self, normals: Normals) -> tuple[Normals, dict[str, Any]]:
        """The scheme's normals, and by name each other channel's increments over the whole step."""
        others = zip(self.channels[1:], self._columns[1:], strict=True)
        whole = {channel.name: normals[:, columns].sum(axis=0) / math.sqrt(self.parts) for channel, columns in others}
        return normals[:, self._columns[0]], whole

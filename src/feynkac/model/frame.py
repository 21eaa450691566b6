"""The units in which a form works."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from feynkac.problem.box import Box
from feynkac.problem.equation import Point, Scalar

TINY = 1e-16
"""Keeps widths and roots of a share of time above 0, and is far below any t that can be told from 0."""


@dataclass(frozen=True)
class Frame:
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The ranges by which columns are scaled. They stay when training goes on over other ranges."""
    mean: float = 0.0
    deviation: float = 1.0
    """Of u."""
    least: float | None = None
    most: float | None = None
    """What the maximum principle shows of u."""
    cut: bool = False
    """Whether a part of the box lies beyond a reflecting wall."""

    @classmethod
    def of(cls, box: Box, mean: float = 0.0, deviation: float = 1.0) -> "Frame":
        return cls(tuple(box.low.tolist()), tuple(box.high.tolist()), mean, deviation)

    @property
    def longest(self) -> float:
        return self.high[0]

    def share(self, point: Point) -> Scalar:
        """Of the largest t."""
        return point[0] / self.longest + TINY

    def scaled(self, box: Box, point: Point, columns: np.ndarray, alike: bool = False) -> Array:
        """These columns, each with mean 0 and variance 1. If `alike`, all are scaled as one."""
        log, values = box.log[columns], point if len(columns) == len(point) else point[_picker(columns)]
        ends = np.array([self.low, self.high])[:, columns]
        low, high = np.log(ends, out=ends, where=log)
        if log.any():
            values = jnp.where(log, jnp.log(jnp.where(log & (values > 0), values, 1.0)), values)
        if alike:
            low, high = low.min(), high.max()
        return ((values - low) / np.where(high > low, high - low, 1.0) - 0.5) * 12**0.5

    def above_least(self, value: Scalar, scale: Scalar) -> Scalar | float:
        """0 where a value is no more than u is anyway, and 1 from a few `scale` above that."""
        return 1.0 if self.least is None else jnp.tanh(jnp.maximum(value - self.least, 0.0) / scale)

    def bounded(self, value: Scalar) -> Scalar:
        """This can only lessen an error."""
        value = value if self.least is None else jnp.where(value < self.least, self.least, value)
        return value if self.most is None else jnp.where(value > self.most, self.most, value)


def _picker(columns: np.ndarray) -> slice | np.ndarray:
    """A slice is quicker than a list of positions."""
    in_a_row = len(columns) and columns[-1] - columns[0] == len(columns) - 1
    return slice(int(columns[0]), int(columns[-1]) + 1) if in_a_row else columns.copy()

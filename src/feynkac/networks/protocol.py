"""What every network offers."""

from typing import Protocol

import numpy as np
from jax import Array

Weights = dict[str, Array]
"""Matrices are inputs × outputs."""

MATRICES = ("first", "hidden", "last", "each", "mixing")
"""The weights that multiply a layer's inputs. The optimiser preconditions both their sides."""


class Network(Protocol):
    @property
    def kind(self) -> str:
        """Its tag in a file."""

    @property
    def size(self) -> int: ...

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every trained array."""

    def statistics_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the arrays that are stored but not trained."""

    def initialise(self, rng: np.random.Generator) -> dict[str, np.ndarray]: ...

    def forward(self, weights: Weights, features: Array, training: bool) -> tuple[Array, Weights]:
        """The outputs and, in training, the new statistics."""

    def __call__(self, weights: Weights, features: Array) -> Array:
        """`[..., inputs]` → `[..., outputs]`."""

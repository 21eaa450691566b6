"""Covariances of the state, in full or as a factor that costs no more than the diffusion itself."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.problem.equation import Equation

Gradients = Float[Array, "functions states"]

_FEW = 8


class Full(NamedTuple):
    matrix: Float[Array, "states states"]

    def times(self, gradients: Gradients) -> Gradients:
        return product(gradients, self.matrix)

    @property
    def diagonal(self) -> Float[Array, " states"]:
        return jnp.maximum(totals(self.matrix * np.eye(len(self.matrix))), 0.0)


class Factored(NamedTuple):
    """F R Fᵀ."""

    factor: Float[Array, " states"] | Float[Array, "states noises"]
    """A vector stands for a diagonal."""
    correlation: Array | None = None
    """A matrix, or one number for every pair."""

    @classmethod
    def of(cls, equation: Equation, diffusion: Array, correlation: Array | None) -> "Factored":
        """From the values of these two coefficients, in any of the shapes that an equation allows."""
        factor = diffusion if diffusion.ndim == 2 else jnp.broadcast_to(diffusion, (equation.dimension,))
        if correlation is not None and correlation.ndim and 0 < len(equation.noisy) < equation.dimension:
            factor = factor[:, None] * np.eye(equation.dimension)[:, equation.noisy]
        return cls(factor, correlation)

    def scaled(self, factors: Any) -> "Factored":
        """Of the state times one number, or times one for each component."""
        by_row = self.factor.ndim == 2 and jnp.ndim(factors) == 1
        return self._replace(factor=self.factor * (factors[:, None] if by_row else factors))

    def times(self, gradients: Gradients) -> Gradients:
        if self.factor.ndim == 1:
            return self._correlated(gradients * self.factor) * self.factor
        return product(self._correlated(product(gradients, self.factor)), self.factor.T)

    @property
    def diagonal(self) -> Float[Array, " states"]:
        if self.factor.ndim == 1:
            return self.factor**2
        return jnp.maximum(totals(self._correlated(self.factor) * self.factor), 0.0)

    @property
    def matrix(self) -> Float[Array, "states states"]:
        factor = self.factor if self.factor.ndim == 2 else self.factor * np.eye(len(self.factor))
        return product(self._correlated(factor), factor.T)

    def _correlated(self, rows: Array) -> Array:
        if self.correlation is None:
            return rows
        if self.correlation.ndim:
            return product(rows, self.correlation)
        return rows + self.correlation * (totals(rows)[:, None] - rows)


def variances(covariance: Full | Factored, gradients: Gradients) -> Float[Array, " functions"]:
    """Of functions of the state with these gradients, to first order."""
    # Rounding can take that of a difference of equal states below 0.
    return jnp.maximum(totals(covariance.times(gradients) * gradients), 0.0)


def product(left: Any, right: Any) -> Array:
    """Of two small matrices. Mapped over points, a sum of products is several times faster than `@`."""
    return sum(left[:, k, None] * right[k] for k in range(len(right))) if len(right) <= _FEW else left @ right  # type: ignore[return-value]


def totals(array: Array) -> Array:
    """Along the last axis. XLA's code for a long sum is slower than that for a product with ones."""
    return array.sum(axis=-1) if array.shape[-1] <= _FEW else array @ np.ones(array.shape[-1])

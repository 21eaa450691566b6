"""Small pieces of linear algebra that stay finite on singular matrices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def root(square: Array) -> Array:
    """A square root that is 0, with a finite derivative, at and below 0."""
    return jnp.where(square <= 0, 0.0, jnp.sqrt(jnp.where(square <= 0, 1.0, square)))


def ratio(top: Array, bottom: Array) -> Array:
    """A quotient that is 0 where the divisor is."""
    return jnp.where(bottom == 0, 0.0, top / jnp.where(bottom == 0, 1.0, bottom))


def cholesky(matrix: Array) -> Array:
    """A lower factor of a positive semi-definite matrix, with a zero column for each dependent row."""
    size = len(matrix)
    negligible = 4 * size * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix)

    def eliminate(rest: Array, j: Array | int) -> tuple[Array, Array]:
        pivot = root(jnp.where(rest[j, j] > negligible[j], rest[j, j], 0.0))
        column = jnp.where(np.arange(size) >= j, ratio(rest[:, j], pivot), 0.0)
        return rest - column[:, None] * column, column

    if size > 4:
        return jax.lax.scan(eliminate, matrix, jnp.arange(size))[1].T
    columns = []
    for j in range(size):
        matrix, column = eliminate(matrix, j)
        columns.append(column)
    return jnp.stack(columns, axis=1)

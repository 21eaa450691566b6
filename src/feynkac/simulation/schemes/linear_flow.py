"""The law of a step of dX = (A X + b) dt + D dW, however stiff A is."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from feynkac.problem.equation import Scalar
from feynkac.simulation.linear import cholesky
from feynkac.simulation.loops import loop

MOST_STATES = 24
"""It takes products of matrices, for each point or even each path."""
DOUBLINGS = 20


class Flow(NamedTuple):
    change: Array
    """exp(A h) − I, since a sum with I would round it away."""
    duration: Array
    """The integral of exp(A s): the matrix on the drift."""
    factor: Array
    """The matrix on independent normals."""


def linear_flow(slopes: Array, noise: Array, length: Scalar) -> Flow:
    """From that of a tiny step, doubled again and again."""
    tiny, identity = length / 2**DOUBLINGS, jnp.eye(len(slopes))
    half = identity + tiny * slopes / 2

    def double(parts: tuple[Array, Array, Array], _: None) -> tuple[Array, Array, Array]:
        change, duration, covariance = parts
        flow = identity + change
        return change + flow @ change, duration + flow @ duration, covariance + flow @ covariance @ flow.T

    first = (tiny * slopes @ half, tiny * half, tiny * (half @ noise) @ (half @ noise).T)
    change, duration, covariance = loop(DOUBLINGS, double, first, lambda _: None)
    return Flow(change, duration, cholesky(covariance))

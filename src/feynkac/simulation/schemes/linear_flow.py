"""The law of a step of dX = (A X + b) dt + D dW, however stiff A is."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.problem.equation import Scalar
from feynkac.simulation.linear import cholesky
from feynkac.simulation.loops import repeat

MOST_STATES = 24
"""It takes products of matrices, for each point or even each path."""
# The first step, as a share of the fastest time scale. The relative error of variances is about its square.
_TINY, _MOST_DOUBLINGS = 2.0**-7, 64


class Flow(NamedTuple):
    change: Array
    """exp(A h) − I, since a sum with I would round it away."""
    duration: Array
    """The integral of exp(A s): the matrix on the drift."""
    factor: Array
    """The matrix on independent normals."""


def linear_flow(slopes: Array, noise: Array, length: Scalar, fewest: int = 0) -> Flow:
    """From that of a tiny step, doubled again and again: the `fewest` times, or as often as the stiffness takes."""
    stiffness = jnp.nan_to_num(jnp.abs(slopes).sum(axis=1).max() * length)
    doublings = jnp.clip(jnp.ceil(jnp.log2(stiffness / _TINY)), fewest, _MOST_DOUBLINGS)
    tiny, identity = length / 2**doublings, jnp.eye(len(slopes))
    half = identity + tiny * slopes / 2

    def double(now: tuple[Any, Scalar], _: None) -> tuple[Any, Scalar]:
        (change, duration, covariance), left = now
        flow = identity + change
        doubled = change + flow @ change, duration + flow @ duration, covariance + flow @ covariance @ flow.T
        return jax.tree.map(partial(jnp.where, left > 0), doubled, now[0]), left - 1

    first = (tiny * slopes @ half, tiny * half, tiny * (half @ noise) @ (half @ noise).T)
    change, duration, covariance = repeat(double, (first, doublings), lambda _: None, lambda now: now[1] > 0)[0]
    return Flow(change, duration, cholesky(covariance))

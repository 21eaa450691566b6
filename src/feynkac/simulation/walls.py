"""Crossings of an absorbing edge, including those between the ends of a step."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.simulation.dynamics import Dynamics, Time
from feynkac.simulation.linear import ratio, root

# In standard deviations of a step: as good as infinite, and safe to square.
_FAR = 1e4


class Edge(NamedTuple):
    """How a state lies to each wall."""

    gap: Array
    """The wall's own formula, positive inside."""
    distance: Array
    """In standard deviations of one step."""
    foot: Array
    """The state where noise would most likely hit the wall: walls × states."""


def measure(dynamics: Dynamics, state: Array, elapsed: Time, length: Array) -> Edge:
    def gaps(x: Array) -> Array:
        return dynamics.problem.walls(dynamics.problem.scope(dynamics.point, x, elapsed))

    def one(unit: Array, gap: Array) -> tuple[Array, Array]:
        def loading(x: Array) -> Array:
            return dynamics.loading(x, elapsed, jax.grad(lambda x: unit @ gaps(x))(x))

        here = loading(state)
        variance = here @ here
        foot = state - ratio(gap, variance) * dynamics.noise(state, elapsed, here)
        # Noise that varies on the way to the wall is best read halfway there.
        halfway = (loading((state + foot) / 2) ** 2).sum()
        variance = jnp.where((halfway > variance / 4) & (halfway < 4 * variance), halfway, variance)
        spread = root(variance * length)
        return jnp.where(jnp.abs(gap) < _FAR * spread, ratio(gap, spread), _FAR * jnp.sign(gap)), foot

    gap = gaps(state)
    return Edge(gap, *jax.vmap(one)(jnp.eye(len(gap)), gap))


def crossing(before: Edge, after: Edge) -> tuple[Array, Array, Array]:
    """For each wall: the chance that the bridge between two states hit it, how far into the step, and where."""
    chance = jnp.where(after.gap > 0, jnp.exp(-2 * jnp.maximum(before.distance * after.distance, 0.0)), 1.0)
    # A bridge that hits does so, on average, after a·Mills(a + b) of the step; this is Boyd's bound on Mills.
    both = before.distance + jnp.abs(after.distance)
    mills = math.pi / ((math.pi - 1) * both + jnp.sqrt(both * both + 2 * math.pi))
    share = ratio(before.gap, before.gap + jnp.abs(after.gap)) * both * mills
    return chance, share, before.foot + share[:, None] * (after.foot - before.foot)

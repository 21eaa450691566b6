"""Without a horizon, the time that a path's next stage takes: about the shortest in which something changes.

It may depend on the state, as u does not depend on time. So stages are short where the drift is stiff or the region is
narrow, and grow as a path wanders far from the box.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.jumps import rates_at
from feynkac.simulation.linear import ratio

# In a stage, noise or drift moves a component by this share of its range at most.
_MOVE = 0.25
# In the tip of a corner, stages are at most this many times shorter than the ranges alone would make them.
_SHARPEST = 1e4
_LONGEST = 1e30


def pace(dynamics: Dynamics) -> Scalar:
    """At the path's start. The equation's inputs after t must begin with all of its states."""
    equation, state = dynamics.equation, dynamics.start
    low, high = (ends[1 : 1 + len(state)] for ends in (equation.box.low, equation.box.high))
    sizes = _MOVE * (np.where(high > low, high - low, 1.0) + jnp.maximum(jnp.maximum(low - state, state - high), 0.0))
    moving = jnp.maximum(dynamics.variance(state, 0.0) / sizes**2, jnp.abs(dynamics.drift(state, 0.0)) / sizes).max()
    rates = [moving, stiffness(dynamics, state, 0.0), jnp.abs(dynamics.scalar("killing", state, 0.0))]
    if equation.jumps:
        rates.append(rates_at(equation, equation.scope(dynamics.point, state, 0.0)).sum())
    if "inside" in equation.terms or equation.reflecting:
        rates.append(jnp.minimum(_rate_of_walls(dynamics), _SHARPEST * moving))
    return 1 / jnp.maximum(jnp.nan_to_num(jnp.stack(rates), posinf=0.0).max(), 1 / _LONGEST)


def stiffness(dynamics: Dynamics, state: State, elapsed: Scalar | float) -> Scalar:
    """The size of the drift's largest eigenvalue, by power iteration."""

    def power(vector: Array, _: None) -> tuple[Array, Array]:
        image = jax.jvp(lambda x: dynamics.drift(x, elapsed), (state,), (vector,))[1]
        size = jnp.abs(image).max()
        return ratio(image, size), size

    sizes = jax.lax.scan(power, jnp.cos(jnp.arange(len(state), dtype=float)), length=12)[1]
    return jnp.exp(jnp.log(sizes[4:]).mean())


def _rate_of_walls(dynamics: Dynamics) -> Scalar:
    """At which noise reaches even the farthest of several walls, or feels that one is curved."""
    equation, state = dynamics.equation, dynamics.start

    def gaps(state: State) -> Array:
        scope = equation.scope(dynamics.point, state, 0.0)
        absorbing = [equation.walls(scope)] if "inside" in equation.terms else []
        return jnp.concatenate(absorbing + ([equation.reflecting.gaps(scope)] if equation.reflecting else []))

    def along(direction: State) -> tuple[Array, Array]:
        return jax.jvp(lambda at: jax.jvp(gaps, (at,), (direction,))[1], (state,), (direction,))

    here, (slopes, bends) = jnp.abs(gaps(state)), jax.vmap(along, 1)(dynamics.matrix(state, 0.0))
    variances, bend = (slopes * slopes).sum(axis=0), jnp.abs(bends).sum(axis=0) / 2
    variances += 2 * bend * here
    curving = ratio(bend * bend, variances).max()
    if len(here) == 1:
        return 2 * curving
    return jnp.maximum(2 * curving, ratio(jnp.ones(()), ratio(here * here, variances).max()) / (2 * _MOVE) ** 2)

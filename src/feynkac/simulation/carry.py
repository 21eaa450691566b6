"""What it costs to wait where one should exercise.

There u is `exercise`, and falls short of solving the linear equation by a rate: for a put, the interest on the strike.
So u is the linear functional plus that rate, earned for as long as a path lies where one exercises.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from feynkac.problem.equation import Scalar, State
from feynkac.simulation.dynamics import Dynamics


class Carry(NamedTuple):
    """The rate is `local` − Σ `chances` · u at the `landings`."""

    local: Scalar
    chances: Float[Array, " jumps"]
    """The rate of each jump that the path survives."""
    landings: Float[Array, "jumps states"]


def carry(dynamics: Dynamics, normals: Float[Array, " draws"]) -> Carry:
    """At the path's start. The normals make the events' draws."""
    equation, state, now = dynamics.equation, dynamics.start, jnp.zeros_like(dynamics.horizon)
    scope = equation.scope(dynamics.point, state, 0.0)

    def exercise(state: State, elapsed: Scalar = now) -> Scalar:
        return dynamics.scalar("exercise", state, elapsed)

    def curvature(direction: State) -> Scalar:
        return jax.jvp(lambda at: jax.jvp(exercise, (at,), (direction,))[1], (state,), (direction,))[1]

    pay, trend = jax.jvp(exercise, (state, now), (dynamics.drift(state, 0.0), jnp.ones_like(now)))
    gain = trend + jax.vmap(curvature, 1)(dynamics.matrix(state, 0.0)).sum() / 2
    gain += equation.scalar("source", scope) - equation.scalar("killing", scope) * pay
    gain += equation.growth(scope, pay, normals)
    chances, landings = [], []
    for event in equation.jumps:
        own = {**scope, **event.drawn(normals)}
        rate = jnp.where(event.holds(own), event.intensity(scope), 0.0)
        gain += rate * (event.payment(own) - pay)
        if not event.stop:
            chances.append(rate)
            landings.append(event.state_after(own))
    return Carry(-gain, jnp.array(chances), jnp.array(landings).reshape(len(landings), len(state)))

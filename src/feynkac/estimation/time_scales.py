"""How many steps it takes to see an equation's fastest change."""

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.linear import ratio

_LEVELS = 10
# Steps see a coefficient once they get its integral right to this share. Measuring the bias does the rest.
_SEEN = 0.1


def stiffness(dynamics: Dynamics) -> Array:
    """The horizon over the drift's shortest time scale at the start, by power iteration."""

    def power(vector: Array, _: None) -> tuple[Array, Array]:
        image = jax.jvp(lambda x: dynamics.drift(x, 0.0), (dynamics.start,), (vector,))[1]
        size = jnp.abs(image).max()
        return ratio(image, size), size

    sizes = jax.lax.scan(power, jnp.cos(jnp.arange(len(dynamics.start), dtype=float)), length=12)[1]
    return dynamics.horizon * jnp.exp(jnp.log(sizes[4:]).mean())


def variation_in_time(dynamics: Dynamics) -> Array:
    """The steps from which on no oscillation or pulse in a coefficient slips between the grid's times."""
    equation = dynamics.equation
    timed = [key for key, term in equation.terms.items() if term.reads & {"t", "elapsed"}]
    if not timed:
        return jnp.ones(())

    def summary(elapsed: Array) -> Array:
        # A little off the start, where a coefficient such as x·cos(t) may vanish.
        scope = equation.scope(dynamics.point, dynamics.start * 1.01 + 1e-6, elapsed)
        values = [jnp.ravel(equation.walls(scope) if key == "inside" else equation.terms[key](scope)) for key in timed]
        return jnp.concatenate([jnp.stack([value.sum(), value @ value]) for value in values])

    values = jax.vmap(summary)(jnp.linspace(0, dynamics.horizon, 2**_LEVELS + 1))
    means = jnp.stack([jnp.trapezoid(values[:: 2 ** (_LEVELS - k)], axis=0) / 2**k for k in range(_LEVELS + 1)])
    missed = (jnp.abs(means - means[-1]) > _SEEN * jnp.abs(values).mean(axis=0)).any(axis=1)
    return jnp.where(missed, 2.0 ** jnp.arange(1, _LEVELS + 2), 1.0).max()

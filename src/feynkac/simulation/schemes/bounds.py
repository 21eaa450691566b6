"""Steps near a bound of the state, where noise vanishes like a root."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import Span
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.structure import pattern

# Variance over squared distance to the bound. Below it, a Gaussian step would need six deviations to cross.
_NEAR = 0.1
# Andersen's switch between his two laws.
_SWITCH = 1.5


@dataclass(frozen=True)
class Bounds:
    bounded: np.ndarray
    """Which components have a bound."""
    lower: Array
    upper: Array

    @classmethod
    def of(cls, dynamics: Dynamics) -> "Bounds":
        bounded = np.isin(np.arange(dynamics.equation.dimension), dynamics.structure.rooted)
        return cls(bounded, dynamics.lower, dynamics.upper)

    def _margin(self, bound: Array) -> Array:
        """Enough to keep rounding from making a radicand negative, or a root's derivative infinite."""
        return jnp.where(jnp.isinf(bound), 0.0, 2 * jnp.finfo(bound.dtype).eps * jnp.abs(bound) + 1e-25)

    def clip(self, state: Array) -> Array:
        if not self.bounded.any():
            return state
        inner = jnp.maximum(state, self.lower + self._margin(self.lower))
        return jnp.where(self.bounded, jnp.minimum(inner, self.upper - self._margin(self.upper)), state)

    def holding(self, mean: Array) -> "Bounds":
        """Without those bounds that the drift itself carries the state across."""
        lower = jnp.where(mean >= self.lower - 2 * self._margin(self.lower), self.lower, -jnp.inf)
        upper = jnp.where(mean <= self.upper + 2 * self._margin(self.upper), self.upper, jnp.inf)
        return Bounds(self.bounded, lower, upper)

    def distance(self, state: Array) -> Array:
        return jnp.where(self.bounded, jnp.minimum(state - self.lower, self.upper - state), jnp.inf)


def step_near_bounds(
    dynamics: Dynamics, bounds: Bounds, state: Array, span: Span, normals: Array, signs: Array
) -> tuple[Array, Array]:
    """A step that has the right mean and variance to second order, and which components need it.

    Higher moments are of third order near a bound, so two suffice there (Alfonsi 2010). The law is the
    quadratic-exponential one of Andersen (2008), anchored at the nearest bound.
    """
    (elapsed, later, h), at = span, bounds.clip(state)
    drift = dynamics.drift(at, elapsed)
    centre = bounds.clip(state + h * drift)
    # Two points on either side of the Euler mean stand for the law of the step's end.
    offset = jnp.sqrt(h) * dynamics.noise(at, elapsed, signs)
    room = bounds.distance(centre)
    reach = jnp.where(bounds.bounded, jnp.clip(offset, -room, room), offset)
    ends = [bounds.clip(centre + reach), bounds.clip(centre - reach)]
    mean = bounds.clip(state + h / 4 * (2 * drift + sum(dynamics.drift(end, later) for end in ends)))
    pull = jax.jvp(lambda x: dynamics.drift(x, later), (centre,), (offset,))[1]
    variance = h / 4 * (2 * dynamics.variance(at, elapsed) + sum(dynamics.variance(end, later) for end in ends))
    variance = jnp.maximum(variance + h * offset * pull, 0.0)
    normal = ratio(dynamics.noise(centre, later, normals), root(dynamics.variance(centre, later)))

    distance = bounds.distance(mean)
    side = jnp.where(mean - bounds.lower <= bounds.upper - mean, 1.0, -1.0)
    spread = jnp.clip(ratio(root(variance), distance), 1e-6, 1e15) ** 2
    anchored = mean + side * distance * relative_change(spread, side * normal)
    drawn = jnp.where(bounds.bounded, jnp.where(jnp.isinf(distance), mean, anchored), mean)
    drawn += jnp.where(jnp.isinf(distance), root(variance) * normal, 0.0)
    near = jnp.where(bounds.bounded, (spread > _NEAR) | (distance <= 0), 0.0)
    affected = pattern(dynamics.structure.diffusion) | np.diag(bounds.bounded)
    return drawn, affected.astype(near.dtype) @ near > 0


def relative_change(variance: Array, normal: Array) -> Array:
    """A number of at least −1 with mean 0 and this variance, which grows with `normal`."""
    half = jnp.minimum(variance, _SWITCH) / 2
    rest = jnp.sqrt(1 - half)
    scale = half / (1 + rest)
    quadratic = jnp.maximum(2 * jnp.sqrt(scale * rest) * normal + scale * (normal * normal - 1), -1)
    positive = 2 / (variance + 1)
    above = jnp.maximum(jax.scipy.special.erfc(normal * 0.5**0.5) / 2, 1e-30)
    exponential = jnp.maximum(jnp.log(positive / above), 0.0) - positive
    # One quotient, which XLA stores instead of fusing all of this into each of its readers.
    return jnp.where(variance <= _SWITCH, quadratic, exponential) / jnp.where(variance <= _SWITCH, 1, positive)

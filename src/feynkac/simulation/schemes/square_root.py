"""One square-root variance that drives all other states, as in Heston's model: Itô, weak order 2.

A step draws the variance's end from Andersen's (2008) quadratic-exponential law and, given that, its integral
from an inverse Gaussian law. The pair has its exact means and covariance, however long the step. The variance's
own equation then gives its noise, and the other states, or their logarithms, are normal.
Where Feller's condition fails by far, the order shows only on short steps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Equation, Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import Span
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import relative_change
from feynkac.simulation.structure import Structure

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_TINY = 1e-30


class Memory(NamedTuple):
    """Sums over the steps so far."""

    steps: Scalar
    integral: Scalar
    normals: Array
    noise: Array


class SquareRoot(Scheme):
    name = "square-root"
    best_order = 2
    rotation_invariant = False
    stride = 8

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        return structure.variance is not None and equation.dimension > 1 and structure.correlation.constant

    @staticmethod
    def draws(equation: Equation, structure: Structure) -> tuple[int, int]:
        return 1, 2 + equation.noises

    @staticmethod
    def work(equation: Equation, structure: Structure) -> int:
        return 100 + 2 * equation.dimension * (equation.noises + 3)

    def __init__(self, dynamics: Dynamics):
        super().__init__(dynamics)
        index = self.index = dynamics.structure.variance or 0
        # Under a root of −x, the variance is −x.
        side = self.side = jnp.where(jnp.isinf(dynamics.lower[index]) & jnp.isfinite(dynamics.upper[index]), -1, 1)
        unit = side * np.eye(len(dynamics.start))[index]
        self.in_logs = np.isin(np.arange(len(unit)), dynamics.structure.logarithmic)
        self.offset, self.slope = jax.jvp(lambda x: dynamics.drift(x + self.in_logs, 0.0), (0 * unit,), (unit,))
        matrix = dynamics.matrix(unit + self.in_logs, 0.0)
        self.slope -= self.in_logs * (matrix * matrix).sum(axis=1) / 2
        self.vol = root(matrix[index] @ matrix[index])
        direction = ratio(side * matrix[index], self.vol)
        # A variance that has no noise leaves every direction as good as another.
        direction = jnp.where(self.vol > 0, direction, np.eye(len(direction))[0])
        if matrix.shape[1] == 1:
            direction = jnp.where(side * matrix[index] < 0, -1.0, 1.0)
            # With one noise there is no other to fall back on, so the variance keeps a trace of it.
            self.vol = jnp.maximum(self.vol, 1e-9)
        self.along = ratio(matrix @ direction, self.vol)
        # A reflection turns the first noise into the variance's own, and leaves the others across it.
        mirror = direction + np.eye(len(direction))[0] * jnp.where(direction[0] < 0, -1.0, 1.0)
        self.across = (matrix - 2 * (matrix @ mirror)[:, None] * mirror / (mirror @ mirror))[:, 1:]
        self.growth = side * self.slope[index]

    def prepare(self, length: Scalar) -> list[Array]:
        """For the end and the integral: two means and three covariances, each as `[factor of the start, constant]`."""
        inflow = self.side * self.offset[self.index]

        def lasting(time: Array) -> Array:
            rate = self.growth * time
            return time * jnp.where(rate == 0, 1.0, ratio(jnp.expm1(rate), rate))

        def mean(time: Array) -> Array:
            return jnp.stack([jnp.exp(self.growth * time), inflow * lasting(time)])

        times = length * (_NODES + 1) / 2
        weighted = mean(times) * length * (_WEIGHTS / 2)
        # What a shock at each time leaves at the end, and adds to the integral.
        left, added = self.vol * jnp.exp(self.growth * (length - times)), self.vol * lasting(length - times)
        covariances = [weighted @ product for product in (left * left, left * added, added * added)]
        return [mean(length), weighted @ np.ones(len(_NODES)), *covariances]

    def step(self, state: State, span: Span, normals: Normals, prepared: list[Array]) -> State:
        return self._step(state, span, normals[0], prepared, lambda integral: root(integral) * normals[0, 1:-2])[0]

    def first_memory(self) -> Memory | None:
        zero = jnp.zeros_like(self.dynamics.horizon)
        return Memory(zero, zero, *jnp.zeros((2, self.across.shape[1]), zero.dtype)) if self.across.size else None

    def step_to_end(
        self, state: State, memory: Memory, span: Span, normals: Normals, prepared: list[Array]
    ) -> tuple[State, Memory]:
        """Given the variance's path, the noise across it adds up to one normal number. That is made the sum of the
        steps' own, in which Sobol points are even. It halves the noise of a mean."""
        steps, total = memory.steps + 1, memory.normals + normals[0, 1:-2]

        def so_far(integral: Scalar) -> Array:
            return root((memory.integral + integral) / steps) * total

        state, integral = self._step(state, span, normals[0], prepared, lambda each: so_far(each) - memory.noise)
        return state, Memory(steps, memory.integral + integral, total, so_far(integral))

    def _step(
        self, state: State, span: Span, normals: Array, prepared: list[Array], across: Callable[[Scalar], Array]
    ) -> tuple[State, Scalar]:
        """Also the variance's integral, from which `across` makes the noise that is not the variance's own."""
        variance = self.side * state[self.index]
        end, integral, of_end, between, of_integral = (factor * variance + constant for factor, constant in prepared)
        size = jnp.maximum(end, 1e-18)
        rise = jnp.maximum(end, 0) * relative_change(jnp.clip(of_end / (size * size), _TINY, 1 / _TINY), normals[0])
        regression = jnp.where(of_end > 0, between / jnp.maximum(of_end, _TINY), 0.0)
        likely = jnp.maximum(integral + regression * rise, 1e-18)
        # What the end leaves unexplained is shared out in proportion to the integral, as for a branching process.
        spread = jnp.maximum(of_integral - regression * between, 0) / jnp.maximum(integral * likely, _TINY)
        excess = regression * rise + likely * _inverse_gaussian_change(spread, normals[-2], normals[-1])
        integral += excess
        change = span.length * self.offset + self.slope * integral + self.along * (rise - self.growth * excess)
        if len(normals) > 3:
            change += self.across @ across(integral)
        moved = jnp.where(self.in_logs, state * jnp.exp(change), state + change)
        return jnp.where(np.arange(len(state)) == self.index, self.side * (end + rise), moved), integral


def _inverse_gaussian_change(variance: Array, normal: Array, other: Array) -> Array:
    """An inverse Gaussian number of mean 1 and this variance, less 1.

    These are the two roots of Michael, Schucany and Haas (1976). The normal's sign picks between them as often as
    it can, which keeps the draw nearly smooth in it.
    """
    half = jnp.minimum(variance, 1e12) * normal * normal / 2
    above = half + jnp.sqrt(half * (half + 2))
    larger = (normal > 0) & ((1 + jax.lax.erf(other * math.sqrt(0.5))) * (2 + above) < 4)
    # XLA stores a quotient instead of fusing it into each of its readers, whose code would not vectorise.
    return above / jnp.where(larger, 1, -1 - above)

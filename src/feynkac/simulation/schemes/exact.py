"""Exact sampling, for the coefficients whose transition law is normal or log-normal."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Equation, Scalar, State
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.linear_flow import MOST_STATES, linear_flow
from feynkac.simulation.structure import UNBIASED, Structure, separate, union

# Of `Linear`'s first step at least, which makes its error that of rounding.
_DOUBLINGS = 20


def _additive(structure: Structure) -> bool:
    return union(structure.drift).affine and union([*structure.diffusion, structure.correlation]).constant


def _growth(rate: Array) -> Array:
    """(exp(rate) − 1) / rate."""
    return jnp.where(rate == 0, 1.0, jnp.expm1(rate) / jnp.where(rate == 0, 1.0, rate))


class Straight(Scheme):
    """Each component's end rises or falls with its `response` to the normals, which is linear in them."""

    name = "exact"
    best_order = UNBIASED
    light = True

    @property
    def unit(self) -> State:
        """The state at which the diffusion is read."""
        return jnp.ones_like(self.dynamics.start)

    def response(self, normals: Array) -> State:
        return self.dynamics.noise(self.unit, 0.0, normals)

    @abstractmethod
    def noise_to_reach(
        self, state: State, components: np.ndarray, levels: Array, span: Span, prepared: Any
    ) -> tuple[Array, Array | int]:
        """The responses that take these components to these levels, and the sign of how they move with a larger one."""


class Normal(Straight):
    """Constant noise, with a constant drift or with independent Ornstein-Uhlenbeck components."""

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        independent = equation.dimension == 1 or (structure.diagonal and "correlation" not in equation.terms)
        alone = separate(structure.drift) and independent
        return _additive(structure) and (alone or not union(structure.drift).states)

    def prepare(self, length: Scalar) -> tuple[Array, Array]:
        """The factors on the drift and on the noise."""
        dynamics, rate = self.dynamics, jnp.zeros(())
        if union(dynamics.structure.drift).states:
            rate = jax.jvp(lambda x: dynamics.drift(x, 0.0), (dynamics.start,), (jnp.ones_like(dynamics.start),))[1]
        return length * _growth(rate * length), jnp.sqrt(length * _growth(2 * rate * length))

    def step(self, state: State, span: Span, normals: Normals, prepared: tuple[Array, Array]) -> State:
        duration, spread = prepared
        return state + duration * self.dynamics.drift(state, 0.0) + spread * self.response(normals[0])

    def noise_to_reach(
        self, state: State, components: np.ndarray, levels: Array, span: Span, prepared: tuple[Array, Array]
    ) -> tuple[Array, int]:
        duration, spread = prepared
        mean = state + duration * self.dynamics.drift(state, 0.0)
        return (levels - mean[components]) / jnp.broadcast_to(spread, state.shape)[components], 1


class Geometric(Straight):
    """Each component's drift and noise are proportional to it."""

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        whole = union([*structure.drift, *structure.diffusion])
        linear = whole.degrees in (0, 0b10) and not whole.clock and structure.correlation.constant
        return linear and separate(structure.drift) and separate(structure.diffusion)

    def prepare(self, length: Scalar) -> State:
        """The mean change of the logarithm."""
        return length * (self.dynamics.drift(self.unit, 0.0) - self.dynamics.variance(self.unit, 0.0) / 2)

    def step(self, state: State, span: Span, normals: Normals, prepared: State) -> State:
        moved = state * jnp.exp(prepared + jnp.sqrt(span.length) * self.response(normals[0]))
        return jnp.where(self.dynamics.structure.still, state, moved)

    def noise_to_reach(
        self, state: State, components: np.ndarray, levels: Array, span: Span, prepared: State
    ) -> tuple[Array, Array]:
        growth = jnp.log(jnp.maximum(levels / state[components], 0.0))
        return (growth - prepared[components]) / jnp.sqrt(span.length), jnp.sign(state[components])


class Linear(Scheme):
    """Constant noise and any affine drift A x + b, however stiff."""

    name = "exact"
    best_order = UNBIASED
    light = True

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        return _additive(structure) and equation.dimension <= MOST_STATES

    @staticmethod
    def draws(equation: Equation, structure: Structure) -> tuple[int, int]:
        return 1, equation.dimension

    def prepare(self, length: Scalar) -> tuple[Array, Array]:
        """The matrices on the drift and on the normals."""
        dynamics, start = self.dynamics, self.dynamics.start
        return linear_flow(jax.jacfwd(dynamics.drift)(start, 0.0), dynamics.matrix(start, 0.0), length, _DOUBLINGS)[1:]

    def step(self, state: State, span: Span, normals: Normals, prepared: tuple[Array, Array]) -> State:
        duration, factor = prepared
        return state + duration @ self.dynamics.drift(state, 0.0) + factor @ normals[0]

    def loading(self, gradient: State, prepared: tuple[Array, Array]) -> Array:
        return gradient @ prepared[1]

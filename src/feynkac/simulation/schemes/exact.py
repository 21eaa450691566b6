"""Exact sampling, for the coefficients whose transition law is normal or log-normal."""

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.problem.problem import Problem
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.linear import cholesky
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.structure import Structure, separate, union


def _additive(structure: Structure) -> bool:
    return union(structure.drift).affine and union([*structure.diffusion, structure.correlation]).constant


def _growth(rate: Array) -> Array:
    """(exp(rate) − 1) / rate."""
    return jnp.where(rate == 0, 1.0, jnp.expm1(rate) / jnp.where(rate == 0, 1.0, rate))


class Normal(Scheme):
    """Constant noise, with a constant drift or with independent Ornstein-Uhlenbeck components."""

    name = "exact"
    order = None

    @staticmethod
    def applies(problem: Problem, structure: Structure) -> bool:
        independent = problem.dimension == 1 or (structure.diagonal and "correlation" not in problem.terms)
        alone = separate(structure.drift) and independent
        return _additive(structure) and (alone or not union(structure.drift).states)

    def __init__(self, dynamics: Dynamics, length: Array):
        super().__init__(dynamics, length)
        rate = jnp.zeros(())
        if union(dynamics.structure.drift).states:
            rate = jax.jvp(lambda x: dynamics.drift(x, 0.0), (dynamics.start,), (jnp.ones_like(dynamics.start),))[1]
        self.duration = length * _growth(rate * length)
        self.spread = jnp.sqrt(length * _growth(2 * rate * length))

    def step(self, state: Array, elapsed: Array, normals: Array) -> Array:
        noise = self.dynamics.noise(self.dynamics.start, 0.0, normals[0])
        return state + self.duration * self.dynamics.drift(state, 0.0) + self.spread * noise


class Geometric(Scheme):
    """Each component's drift and noise are proportional to it."""

    name = "exact"
    order = None

    @staticmethod
    def applies(problem: Problem, structure: Structure) -> bool:
        whole = union([*structure.drift, *structure.diffusion])
        linear = whole.degrees in (0, 0b10) and not whole.clock and structure.correlation.constant
        return linear and separate(structure.drift) and separate(structure.diffusion)

    def __init__(self, dynamics: Dynamics, length: Array):
        super().__init__(dynamics, length)
        ones = jnp.ones_like(dynamics.start)
        self.trend = length * (dynamics.drift(ones, 0.0) - dynamics.variance(ones, 0.0) / 2)

    def step(self, state: Array, elapsed: Array, normals: Array) -> Array:
        noise = self.dynamics.noise(jnp.ones_like(state), 0.0, normals[0])
        return state * jnp.exp(self.trend + jnp.sqrt(self.length) * noise)


class Linear(Scheme):
    """Constant noise and any affine drift A x + b, however stiff.

    The step's mean and covariance come from those of a tiny step, doubled again and again. That takes
    matrix products for each point, so it is kept to small states.
    """

    name = "exact"
    order = None
    _DOUBLINGS = 20

    @staticmethod
    def applies(problem: Problem, structure: Structure) -> bool:
        return _additive(structure) and problem.dimension <= 24

    @staticmethod
    def draws(problem: Problem, structure: Structure) -> tuple[int, int]:
        return 1, problem.dimension

    def __init__(self, dynamics: Dynamics, length: Array):
        super().__init__(dynamics, length)
        tiny = length / 2**self._DOUBLINGS
        slope = tiny * jax.jacfwd(dynamics.drift)(dynamics.start, 0.0)
        noise, identity = dynamics.matrix(dynamics.start, 0.0), jnp.eye(len(slope))
        half = identity + slope / 2

        # `change` is exp(A h) − I, since a sum with I would round it away.
        def double(_: Array, parts: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            change, duration, covariance = parts
            flow = identity + change
            return change + flow @ change, duration + flow @ duration, covariance + flow @ covariance @ flow.T

        first = (slope @ half, tiny * half, tiny * (half @ noise) @ (half @ noise).T)
        _, self.duration, covariance = jax.lax.fori_loop(0, self._DOUBLINGS, double, first)
        self.factor = cholesky(covariance)

    def step(self, state: Array, elapsed: Array, normals: Array) -> Array:
        return state + self.duration @ self.dynamics.drift(state, 0.0) + self.factor @ normals[0]

    def loading(self, gradient: Array) -> Array:
        return gradient @ self.factor

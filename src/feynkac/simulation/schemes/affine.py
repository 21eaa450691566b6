"""Affine coefficients: Stratonovich form, weak order 2.

The noise is taken as linear on each half of a step, so the state follows an affine ODE there, whose flow is
summed as a series. Such a path misses half the variance of the step's Lévy areas. Widening the midpoint's
departure from the chord by √2 restores it, and with it all terms of second order.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.problem import Problem
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.loops import loop
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.structure import Structure, pattern, union

# With fewer terms, strong noise needs more steps for the series' sake than for the scheme's.
_TERMS = 14


class Affine(Scheme):
    name = "affine"
    order = 2

    @staticmethod
    def applies(problem: Problem, structure: Structure) -> bool:
        affine = union([*structure.drift, *structure.diffusion]).affine and structure.correlation.constant
        return affine and problem.dimension**2 * problem.noises <= 24**3

    @staticmethod
    def draws(problem: Problem, structure: Structure) -> tuple[int, int]:
        return 2, problem.noises

    @staticmethod
    def work(problem: Problem, structure: Structure) -> int:
        return 8 * problem.dimension * (problem.dimension + 1) * (problem.noises + _TERMS)

    def __init__(self, dynamics: Dynamics, length: Array):
        super().__init__(dynamics, length)
        zero, structure = jnp.zeros_like(dynamics.start), dynamics.structure
        # Fields are [slope | offset], of shape n × (n + 1), with the noises on a last axis.
        drift = jnp.column_stack([jax.jacfwd(dynamics.drift)(zero, 0.0), dynamics.drift(zero, 0.0)])
        slopes = jax.jacfwd(dynamics.matrix)(zero, 0.0).transpose(0, 2, 1)
        noise = jnp.concatenate([slopes, dynamics.matrix(zero, 0.0)[:, None]], axis=1)
        self.trend = length / 2 * (drift - jnp.einsum("ijk,jlk->il", slopes, noise) / 2)
        self.noise = jnp.sqrt(length / 2) * noise
        coupled = pattern(structure.diffusion)
        slope_pattern = pattern(structure.drift) | coupled | coupled @ coupled
        self.pattern = np.column_stack([slope_pattern, np.ones(len(zero), bool)])

    def step(self, state: Array, elapsed: Array, normals: Array) -> Array:
        chord, bend = (normals[0] + normals[1]) / 2, (normals[0] - normals[1]) * math.sqrt(0.5)
        return self._flow(self._flow(state, chord + bend), chord - bend)

    def _flow(self, state: Array, normals: Array) -> Array:
        field = self.trend + self.noise @ normals

        def horner(sum: Array, factor: Array) -> Array:
            sparse = jnp.where(self.pattern, field, 0.0)
            return state + factor * (sparse[:, :-1] @ sum + sparse[:, -1])

        return loop(_TERMS, horner, state, lambda i: 1 / (_TERMS - i).astype(state.dtype))

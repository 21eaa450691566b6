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

from feynkac.problem.equation import Equation, Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import Span
from feynkac.simulation.loops import loop
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.structure import Structure, pattern, union

# With fewer terms, strong noise needs more steps for the series' sake than for the scheme's.
_TERMS = 14


class Affine(Scheme):
    name = "affine"
    best_order = 2

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        affine = union([*structure.drift, *structure.diffusion]).affine and structure.correlation.constant
        return affine and equation.dimension**2 * equation.noises <= 24**3

    @staticmethod
    def draws(equation: Equation, structure: Structure) -> tuple[int, int]:
        return 2, equation.noises

    @staticmethod
    def work(equation: Equation, structure: Structure) -> int:
        return 4 * equation.dimension * (equation.dimension + 1) * (equation.noises + _TERMS)

    def __init__(self, dynamics: Dynamics):
        super().__init__(dynamics)
        zero, structure = jnp.zeros_like(dynamics.start), dynamics.structure
        # Fields are [slope | offset], of shape n × (n + 1), with the noises on a last axis.
        drift = jnp.column_stack([jax.jacfwd(dynamics.drift)(zero, 0.0), dynamics.drift(zero, 0.0)])
        slopes = jax.jacfwd(dynamics.matrix)(zero, 0.0).transpose(0, 2, 1)
        noise = jnp.concatenate([slopes, dynamics.matrix(zero, 0.0)[:, None]], axis=1)
        self.trend, self.noise = drift - jnp.einsum("ijk,jlk->il", slopes, noise) / 2, noise
        coupled = pattern(structure.diffusion)
        slope_pattern = pattern(structure.drift) | coupled | coupled @ coupled
        self.pattern = np.column_stack([slope_pattern, np.ones(len(zero), bool)])

    def prepare(self, length: Scalar) -> tuple[Array, Array]:
        """The fields over half a step."""
        return length / 2 * self.trend, jnp.sqrt(length / 2) * self.noise

    def step(self, state: State, span: Span, normals: Normals, prepared: tuple[Array, Array]) -> State:
        chord, bend = (normals[0] + normals[1]) / 2, (normals[0] - normals[1]) * math.sqrt(0.5)
        trend, noise = prepared
        return self._flow(self._flow(state, trend + noise @ (chord + bend)), trend + noise @ (chord - bend))

    def _flow(self, state: State, field: Array) -> State:
        def horner(sum: Array, factor: Array) -> Array:
            sparse = jnp.where(self.pattern, field, 0.0)
            return state + factor * (sparse[:, :-1] @ sum + sparse[:, -1])

        return loop(_TERMS, horner, state, lambda i: 1 / (_TERMS - i).astype(state.dtype))

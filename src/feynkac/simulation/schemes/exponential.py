"""Stiff drift: Itô, weak order 1, with steps that may be far longer than the drift's fastest time scale.

The drift is linearised at the step's start, and that linear SDE is sampled exactly over each half of the step (Shoji
and Ozaki 1998). So a fast component relaxes fully and keeps its true variance, where an implicit step would damp it.
What the linearisation leaves out is read at the midpoint, and carried to the end by the same linear flow.
"""

import jax
import jax.numpy as jnp

from feynkac.problem.equation import Equation, State
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import Bounds
from feynkac.simulation.schemes.linear_flow import MOST_STATES, linear_flow
from feynkac.simulation.structure import Structure

_USUAL_DOUBLINGS = 16


class Exponential(Scheme):
    name = "exponential"
    best_order = 1
    rotation_invariant = False
    general = True
    stiff = True

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        return equation.dimension <= MOST_STATES

    @staticmethod
    def draws(equation: Equation, structure: Structure) -> tuple[int, int]:
        return 2, equation.dimension

    @staticmethod
    def work(equation: Equation, structure: Structure) -> int:
        return (2 + equation.dimension) * Scheme.work(
            equation, structure
        ) + 4 * _USUAL_DOUBLINGS * equation.dimension**3

    @staticmethod
    def numbers(equation: Equation, structure: Structure) -> int:
        return 4 * equation.dimension * max(equation.dimension, equation.noises)

    def step(self, state: State, span: Span, normals: Normals, prepared: None) -> State:
        dynamics, bounds, middle = self.dynamics, Bounds.of(self.dynamics), span.at(0.5)
        state = bounds.clip(state)
        drift, slopes = dynamics.drift(state, middle), jax.jacfwd(dynamics.drift)(state, middle)
        # A root of the state has no slope at 0.
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
        half = linear_flow(slopes, dynamics.matrix(state, middle), span.length / 2)
        first = half.duration @ drift + half.factor @ normals[0]
        second = first + half.change @ first + half.duration @ drift + half.factor @ normals[1]
        rest = half.duration @ (dynamics.drift(bounds.clip(state + first), middle) - drift - slopes @ first)
        return bounds.clip(state + second + 2 * rest + half.change @ rest)

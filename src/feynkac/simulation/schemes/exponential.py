"""Stiff drift: Itô, weak order 1, with steps that may be far longer than the drift's fastest time scale.

The drift is linearised where it would take the state, and that SDE is sampled exactly over each half step (Shoji
and Ozaki 1998). So a fast component relaxes fully and keeps its true variance, where an implicit step would damp it.
What the linearisation leaves out is read at the midpoint, and carried to the end by the same linear flow.
"""

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.problem.equation import Equation, Scalar, State, Time
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import Bounds
from feynkac.simulation.schemes.linear_flow import MOST_STATES, Flow, linear_flow
from feynkac.simulation.structure import Structure

# In a step's two flows.
_USUAL_DOUBLINGS = 24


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
        noise = dynamics.matrix(state, middle)
        # About the start itself, slopes would move with the fast noise. That bias grows as steps shrink.
        centre = bounds.clip(relaxed(dynamics, state, middle, span.length)[0])
        drift, slopes = linearised(dynamics, centre, middle)
        half, at_start = linear_flow(slopes, noise, span.length / 2), drift + slopes @ (state - centre)
        first = half.duration @ at_start + half.factor @ normals[0]
        second = first + half.change @ first + half.duration @ at_start + half.factor @ normals[1]
        rest = half.duration @ (dynamics.drift(bounds.clip(state + first), middle) - at_start - slopes @ first)
        return bounds.clip(state + second + 2 * rest + half.change @ rest)


def linearised(dynamics: Dynamics, state: State, elapsed: Time) -> tuple[State, Array]:
    """The drift and its Jacobian."""
    slopes = jax.jacfwd(dynamics.drift)(state, elapsed)
    # A root of the state has no slope at 0.
    return dynamics.drift(state, elapsed), jnp.where(jnp.isfinite(slopes), slopes, 0.0)


def relaxed(dynamics: Dynamics, state: State, elapsed: Time, length: Scalar) -> tuple[State, Flow]:
    """Where the linearised drift takes a state in this time, and that flow."""
    drift, slopes = linearised(dynamics, state, elapsed)
    flow = linear_flow(slopes, dynamics.matrix(state, elapsed), length)
    return state + flow.duration @ drift, flow

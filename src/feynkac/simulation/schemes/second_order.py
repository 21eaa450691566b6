"""Any coefficients: Itô, weak order 2.

The simplified Itô-Taylor step of order 2 (Kloeden and Platen 1992, sections 14.2 and 15.1), with differences
in place of derivatives. The Brownian midpoint of the step supplies the stand-in for Lévy areas.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.problem.equation import Equation, State
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import Bounds, step_near_bounds
from feynkac.simulation.structure import Structure, separate, union


def _additive(structure: Structure) -> bool:
    return not union([*structure.diffusion, structure.correlation]).states


def _own_noise(structure: Structure) -> bool:
    """Whether each component's noise is one Brownian motion times a function of that component."""
    return structure.diagonal and separate(structure.diffusion) and structure.correlation.constant


class SecondOrder(Scheme):
    name = "second-order"
    best_order = 2
    general = True

    @staticmethod
    def draws(equation: Equation, structure: Structure) -> tuple[int, int]:
        commuting = _additive(structure) or (_own_noise(structure) and not structure.rooted)
        return (1 if commuting or equation.noises == 1 else 2), equation.noises

    @staticmethod
    def work(equation: Equation, structure: Structure) -> int:
        evaluations = 2 if _additive(structure) else 4 if _own_noise(structure) else 2 + 2 * equation.noises
        return (evaluations + 4 * bool(structure.rooted)) * Scheme.work(equation, structure) + 200 * len(
            structure.rooted
        )

    def step(self, state: State, span: Span, normals: Normals, prepared: None) -> State:
        dynamics, h = self.dynamics, span.length
        chord = normals.sum(axis=0) / math.sqrt(len(normals))
        bend = (normals[0] - normals[-1]) / 2
        bounds = Bounds.of(dynamics)
        bounds = bounds.holding(state)
        drift = dynamics.drift(bounds.clip(state), span.start)
        bounds = bounds.holding(state + h * drift)
        noise = self._noise(bounds, state, span, drift, chord, bend)
        ahead = dynamics.drift(bounds.clip(state + h * drift + noise), span.end)
        moved = state + h / 2 * (drift + ahead) + noise
        if dynamics.structure.rooted:
            signs = jnp.where(bend < 0, -1.0, 1.0)
            drawn, needed = step_near_bounds(dynamics, bounds, state, span, chord, signs)
            moved = jnp.where(needed, drawn, moved)
        return bounds.clip(moved)

    def _noise(self, bounds: Bounds, state: State, span: Span, drift: Array, chord: Array, bend: Array) -> Array:
        dynamics, elapsed, h, root_h = self.dynamics, span.start, span.length, jnp.sqrt(span.length)
        state = bounds.clip(state)
        if _additive(dynamics.structure):
            return root_h * dynamics.noise(state, span.at(0.5), chord)
        if _own_noise(dynamics.structure):
            here, normal = dynamics.diffusion(state, elapsed), dynamics.correlate(state, elapsed, chord)
            up, down = (
                dynamics.diffusion(bounds.clip(state + h * drift + side * root_h * here), span.end) for side in (1, -1)
            )
            return root_h / 4 * ((up + down + 2 * here) * normal + (up - down) * (normal * normal - 1))

        count = len(chord)

        def along(unit: Array, own_chord: Array, own_bend: Array) -> Array:
            column = root_h * dynamics.noise(state, elapsed, unit)
            iterated = own_chord * (chord + bend) - own_bend * chord - unit
            centre, later = state + h / count * drift, span.at(1 / count)
            up = dynamics.noise(bounds.clip(centre + column), later, chord + iterated)
            return up + dynamics.noise(bounds.clip(centre - column), later, chord - iterated)

        corrections = jax.vmap(along)(jnp.eye(count), chord, bend).sum(axis=0)
        return root_h * (corrections / 4 + (1 - count / 2) * dynamics.noise(state, elapsed, chord))

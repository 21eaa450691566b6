"""Euler-Maruyama: Itô, weak order 1."""

import jax.numpy as jnp

from feynkac.problem.equation import State
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import Bounds


class Euler(Scheme):
    """Under square-root noise, coefficients are read at the nearest allowed state (full truncation)."""

    name = "euler"
    best_order = 1
    general = True

    def step(self, state: State, span: Span, normals: Normals, prepared: None) -> State:
        dynamics = self.dynamics
        at = Bounds.of(dynamics).clip(state)
        noise = dynamics.noise(at, span.start, normals[0])
        return state + span.length * dynamics.drift(at, span.start) + jnp.sqrt(span.length) * noise

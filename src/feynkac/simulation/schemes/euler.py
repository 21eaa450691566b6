"""Euler-Maruyama: Itô, weak order 1."""

import jax.numpy as jnp
from jax import Array

from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import Bounds


class Euler(Scheme):
    """Under square-root noise, coefficients are read at the nearest allowed state (full truncation)."""

    name = "euler"
    order = 1

    def step(self, state: Array, elapsed: Array, normals: Array) -> Array:
        dynamics = self.dynamics
        at = Bounds.of(dynamics).clip(state)
        noise = dynamics.noise(at, elapsed, normals[0])
        return state + self.length * dynamics.drift(at, elapsed) + jnp.sqrt(self.length) * noise

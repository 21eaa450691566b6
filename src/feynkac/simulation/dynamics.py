"""The SDE that belongs to one point of a problem."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Equation, Point, Scalar, State, Time
from feynkac.simulation.linear import cholesky, ratio, root
from feynkac.simulation.structure import Structure


class Dynamics:
    """Coefficients as functions of the state and the elapsed time. Made while tracing, for one point."""

    def __init__(self, equation: Equation, structure: Structure, point: Point):
        self.equation, self.structure, self.point = equation, structure, point
        self.horizon, self.spent = equation.horizon(point), equation.spent(point)
        self.start = equation.start(point)
        self.correlated = "correlation" in equation.terms and equation.noises > 1
        self._factor = None
        if self.correlated and structure.correlation.constant:
            self._factor = self._factorise(self.start, 0.0)
        self.lower, self.upper = self._bounds()
        """For each component, where its noise vanishes under a root; infinite if it never does."""

    def scalar(self, key: str, state: State, elapsed: Time) -> Scalar:
        return self.equation.scalar(key, self.equation.scope(self.point, state, elapsed))

    def drift(self, state: State, elapsed: Time) -> State:
        return self.equation.drift(self.equation.scope(self.point, state, elapsed))

    def diffusion(self, state: State, elapsed: Time) -> Array:
        """A vector if the diffusion is diagonal, else the matrix."""
        diffusion = self._term("diffusion", state, elapsed)
        if diffusion.ndim < 2:
            return jnp.broadcast_to(diffusion, state.shape)
        return (diffusion * np.eye(len(state))).sum(axis=1) if self.structure.diagonal else diffusion

    def correlate(self, state: State, elapsed: Time, normals: Array) -> Array:
        """Independent normals → normals with the problem's correlation, one for each column of the diffusion."""
        normals, noisy = self._correlated(state, elapsed, normals), self.equation.noisy
        if len(noisy) in (0, len(state)):
            return normals
        driven = np.isin(np.arange(len(state)), noisy)
        return jnp.where(driven, normals[np.maximum(np.cumsum(driven) - 1, 0)], 0.0)

    def _correlated(self, state: State, elapsed: Time, normals: Array) -> Array:
        if not self.correlated:
            return normals
        factor = self._factorise(state, elapsed) if self._factor is None else self._factor
        if factor.ndim == 1:
            return factor[0] * normals + factor[1] * normals.mean()
        return jnp.where(np.tri(len(factor), dtype=bool), factor, 0.0) @ normals

    def noise(self, state: State, elapsed: Time, normals: Array) -> Array:
        """The state's response to independent noise."""
        diffusion, normals = self.diffusion(state, elapsed), self.correlate(state, elapsed, normals)
        return diffusion * normals if diffusion.ndim == 1 else diffusion @ normals

    def loading(self, state: State, elapsed: Time, gradient: State) -> Array:
        """The transpose of `noise`: how each independent noise moves a function with this gradient."""
        zero = jnp.zeros(self.equation.noises)
        return jax.vjp(lambda normals: self.noise(state, elapsed, normals), zero)[1](gradient)[0]

    def matrix(self, state: State, elapsed: Time) -> Array:
        """`noise` as a matrix of states × noises."""
        unit = jnp.eye(self.equation.noises)
        return jax.vmap(lambda normals: self.noise(state, elapsed, normals), out_axes=1)(unit)

    def variance(self, state: State, elapsed: Time) -> Array:
        """Each component's variance for a unit of time."""
        if self.structure.diagonal:
            return self.diffusion(state, elapsed) ** 2
        return (self.matrix(state, elapsed) ** 2).sum(axis=1)

    def has_valid_correlation(self, state: State, elapsed: Time) -> Array:
        """Whether its factor gives it back, as it does only for a symmetric, positive semi-definite one."""
        if not self.correlated:
            return jnp.array(True)
        correlation = self._term("correlation", state, elapsed)
        slack = 10 * jnp.sqrt(jnp.finfo(correlation.dtype).eps)
        if correlation.ndim == 0:
            return (correlation <= 1 + slack) & (correlation >= -1 / (self.equation.noises - 1) - slack)
        factor = cholesky(correlation)
        misses = jnp.maximum(
            jnp.abs(factor @ factor.T - correlation).max(), jnp.abs(jnp.diagonal(correlation) - 1).max()
        )
        return misses <= slack

    def _term(self, key: str, state: State, elapsed: Time) -> Array:
        return jnp.asarray(self.equation.terms[key](self.equation.scope(self.point, state, elapsed)), float)

    def _factorise(self, state: State, elapsed: Time) -> Array:
        correlation = self._term("correlation", state, elapsed)
        if correlation.ndim:
            return cholesky(correlation)
        # One number for every pair: the symmetric root is a·I + b·(mean), which applies in linear time.
        own = root(1 - correlation)
        return jnp.stack([own, root(1 + (self.equation.noises - 1) * correlation) - own])

    def _bounds(self) -> tuple[Array, Array]:
        lower, upper = jnp.full_like(self.start, -jnp.inf), jnp.full_like(self.start, jnp.inf)
        radicands, components = self.structure.radicands, np.array(self.structure.rooted)
        if radicands is None:
            return lower, upper

        def with_slope(x: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda x: radicands(self.point, x), (x,), (jnp.ones(()),))

        # Each radicand is c + b x + a x², and its component lives where that is positive.
        (c, b), (_, twice_a) = jax.jvp(with_slope, (jnp.zeros(()),), (jnp.ones(()),))
        a, discriminant = twice_a / 2, b * b - 2 * twice_a * c
        q = -(b + jnp.where(b < 0, -1, 1) * root(discriminant)) / 2
        near, far = ratio(c, q), jnp.where(a == 0, jnp.where(b < 0, -jnp.inf, jnp.inf), ratio(q, a))
        first, second = jnp.minimum(near, far), jnp.maximum(near, far)
        right = self.start[components] > (first + second) / 2
        real = discriminant > 0
        low = jnp.where(a <= 0, first, jnp.where(right, second, -jnp.inf))
        high = jnp.where(a <= 0, second, jnp.where(right, jnp.inf, first))
        return (
            lower.at[components].max(jnp.where(real, low, -jnp.inf)),
            upper.at[components].min(jnp.where(real, high, jnp.inf)),
        )

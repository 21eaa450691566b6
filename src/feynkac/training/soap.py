"""SOAP (Vyas and others, 2024): Adam in the eigenbasis of the gradients' row and column covariances."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from feynkac.networks.protocol import MATRICES, Weights

_MOMENTUM = 0.95
_MEMORY = 0.99
_COVARIANCE_MEMORY = 0.97
# A longer side is not rotated, as its products would cost more than the network's own.
_LONGEST_SIDE = 320
# Covariances change slowly, and updating them costs half as much as a gradient.
_OBSERVE_EVERY = 4


class Moments(NamedTuple):
    """The state for one array. Sides are its last two axes, and None where they are not rotated."""

    mean: Array
    square: Array
    """In the rotated basis."""
    covariances: tuple[Array | None, Array | None]
    bases: tuple[Array | None, Array | None]


State = dict[str, Moments]


def scale_by_soap(refresh_every: int) -> optax.GradientTransformationExtraArgs:
    """Its update takes the `step`, counted from 0. The bases turn at the end of each `refresh_every` steps."""

    def update(
        gradients: Weights, state: State, params: Weights | None = None, *, step: Array
    ) -> tuple[Weights, State]:
        directions, state = _directions(gradients, state, step)
        phase = step % refresh_every
        state = jax.lax.cond(phase % _OBSERVE_EVERY == 0, _observe, lambda _, same: same, gradients, state)
        return directions, jax.lax.cond(phase == refresh_every - 1, _refresh, lambda same: same, state)

    return optax.GradientTransformationExtraArgs(_initialise, update)


def _initialise(weights: Weights) -> State:
    def moments(name: str, array: Array) -> Moments:
        matrix = name in MATRICES
        rows, columns = (
            jnp.broadcast_to(jnp.eye(size, dtype=array.dtype), (*array.shape[:-2], size, size))
            if matrix and size <= _LONGEST_SIDE
            else None
            for size in array.shape[-2:]
        )
        empty = jax.tree.map(jnp.zeros_like, (rows, columns))
        return Moments(jnp.zeros_like(array), jnp.zeros_like(array), empty, (rows, columns))

    return {name: moments(name, array) for name, array in weights.items()}


def _rotate(array: Array, rows: Array | None, columns: Array | None) -> Array:
    array = array if rows is None else rows.mT @ array
    return array if columns is None else array @ columns


def _directions(gradients: Weights, state: State, step: Array) -> tuple[Weights, State]:
    """The directions to descend along at a step counted from 0, each entry of size about 1."""
    found, new = {}, {}
    count = step.astype(jnp.float32) + 1
    for name, gradient in gradients.items():
        moments = state[name]
        rotated = _rotate(gradient, *moments.bases)
        mean = moments.mean + (1 - _MOMENTUM) * (rotated - moments.mean)
        square = moments.square + (1 - _MEMORY) * (rotated * rotated - moments.square)
        scaled = mean / (1 - _MOMENTUM**count) / (jnp.sqrt(square / (1 - _MEMORY**count)) + 1e-14)
        found[name] = _rotate(scaled, *jax.tree.map(lambda basis: basis.mT, moments.bases))
        new[name] = moments._replace(mean=mean, square=square)
    return found, new


def _observe(gradients: Weights, state: State) -> State:
    """Take a gradient into the covariances."""

    def update(gradient: Array, moments: Moments) -> Moments:
        rows, columns = (
            None if old is None else old + (1 - _COVARIANCE_MEMORY) * (side @ side.mT - old)
            for old, side in zip(moments.covariances, (gradient, gradient.mT), strict=True)
        )
        return moments._replace(covariances=(rows, columns))

    return {name: update(gradient, state[name]) for name, gradient in gradients.items()}


def _refresh(state: State) -> State:
    """Turn the bases towards the covariances' eigenvectors, by one step of orthogonal iteration."""

    def update(moments: Moments) -> Moments:
        bases: list[Array | None] = []
        turns: list[Array | None] = []
        for covariance, basis in zip(moments.covariances, moments.bases, strict=True):
            if covariance is None or basis is None:
                bases.append(None)
                turns.append(None)
                continue
            image = covariance @ basis
            image = image / (jnp.abs(image).max(axis=(-2, -1), keepdims=True) + 1e-30) + 1e-7 * basis
            order = jnp.argsort(-(basis * image).sum(axis=-2, keepdims=True), axis=-1)
            bases.append(turned := _orthonormal(jnp.take_along_axis(image, order, axis=-1)))
            turns.append(basis.mT @ turned)
        square = _rotate(moments.square, *jax.tree.map(jnp.square, turns))
        return Moments(_rotate(moments.mean, *turns), square, moments.covariances, (bases[0], bases[1]))

    return {name: update(moments) for name, moments in state.items()}


def _orthonormal(matrices: Array) -> Array:
    """One matrix at a time. A batch waits for XLA's threads while it holds one, which can deadlock on a single core."""
    return jax.lax.map(_orthonormal, matrices) if matrices.ndim > 2 else jnp.linalg.qr(matrices)[0]

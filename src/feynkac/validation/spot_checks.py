"""Reference values and derivatives at chosen points, to draw beside a model's."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jax import Array

from feynkac.batches import padded
from feynkac.errors import FeynkacError
from feynkac.estimation.steps import SHARING
from feynkac.model.model import Model
from feynkac.model.simulating import few_paths, simulate_model
from feynkac.precision import precision
from feynkac.validation.reference import SimulatedReference, mean_and_variance
from feynkac.validation.staged_reference import reference_for

_BUMP = 0.01
_REPLICATES, _PATHS = 16, 1024


def exact_at(model: Model, points: np.ndarray, positions: Sequence[int]) -> np.ndarray:
    """The exact solution, differentiated in these columns."""
    if not model.problem.known:
        raise FeynkacError("this problem has no exact solution; compare with simulation instead")

    def differentiate(function: Callable[[Array], Array], position: int, point: Array) -> Array:
        return jax.jvp(function, (point,), (np.eye(1, len(point), position)[0],))[1]

    function: Callable[[Array], Array] = model.problem.known
    for position in positions:
        function = partial(differentiate, function, position)
    with precision(True):
        return np.asarray(jax.jit(jax.vmap(function))(points))


def error_near(model: Model, points: np.ndarray) -> float:
    """The model's RMS error over the box or, where that is clearly larger, on these points."""
    problem, square = model.problem, 0.0
    if problem.known:
        misses = model.evaluate(points) - exact_at(model, points, [])
        square = float(np.mean(np.where(np.isfinite(misses), misses, 0.0) ** 2))
    elif problem.can_simulate:
        estimate = simulate_model(model, points, few_paths(model, 4096))
        square = float(np.mean((model.evaluate(points) - estimate.u) ** 2 - 2 * estimate.stderr**2))
    return max(model.measured().typical_error, max(square, 0.0) ** 0.5)


def simulated_at(model: Model, points: np.ndarray, positions: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The points, Monte Carlo values there and their standard errors.

    Derivatives are central differences on common noise, so a point on a face of the box moves a little inwards.
    """
    if not positions:
        estimate = simulate_model(model, points)
        return points, estimate.u, estimate.stderr
    box, rng = model.problem.box, np.random.default_rng(0)
    signs = np.array(list(itertools.product([1, -1], repeat=len(positions))))
    stencil, volume = np.repeat(points[:, None], len(signs), axis=1), np.ones(len(points))
    for sign, position in zip(signs.T, positions, strict=True):
        step = _BUMP * box.stretch(points[:, position], np.array(position))
        stencil[..., position] += step[:, None] * sign
        volume *= 2 * step
    stencil += (
        np.maximum(box.low - stencil.min(axis=1), 0)[:, None] - np.maximum(stencil.max(axis=1) - box.high, 0)[:, None]
    )
    reference, count = reference_for(model, 15, rng), stencil.size // points.shape[1]
    rows = padded(stencil.reshape(count, -1), count + -count % SHARING)
    means = reference.on_common_noise(
        rows, _REPLICATES, _PATHS if isinstance(reference, SimulatedReference) else reference.fewest_paths
    )[:, :count]
    values, variance = mean_and_variance(means.reshape(_REPLICATES, len(points), -1) @ signs.prod(axis=1) / volume)
    return stencil.mean(axis=1), values, np.sqrt(variance)

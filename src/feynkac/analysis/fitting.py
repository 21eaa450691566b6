"""Weighted least squares through a model, in float64, with the unknowns scaled to the unit cube."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.optimize import least_squares
from scipy.stats import qmc

from feynkac.model.model import Model
from feynkac.precision import precision

# Candidates for each start, and the most rows that rank them.
_CANDIDATES, _RANKING_ROWS = 8, 64
_MOST_ROWS_AT_ONCE = 4096
# As a share of each range. Most of a descent's steps polish its last digits, which once for each optimum is enough.
_SAME_OPTIMUM = 5e-3


class _KnownOptimum(Exception):
    """A descent has come to where an earlier one ended."""


@lru_cache(maxsize=4)
def in_float64(model: Model) -> tuple[Callable[[Array], Array], Callable[[np.ndarray], tuple[Array, Array]]]:
    """u at one point, and values with gradients at many, with the network itself in float64."""
    weights: Any = {name: np.asarray(array, np.float64) for name, array in model.weights.items()}

    def value(point: Array) -> Array:
        return model.at_point(weights, point)

    return value, jax.jit(jax.vmap(jax.value_and_grad(value)))


@dataclass(frozen=True)
class Fit:
    """One data set, and the columns of its points that are unknown."""

    model: Model
    points: np.ndarray
    observed: np.ndarray
    sd: np.ndarray | None
    positions: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """Relative weights of the residuals, with a mean square of 1."""
        if self.sd is None:
            return np.ones(len(self.observed))
        inverse = 1 / np.hypot(self.sd, self.model.measured().typical_error)
        return inverse / np.sqrt(np.mean(inverse**2))

    def values(self, unit: np.ndarray) -> np.ndarray:
        return self.model.problem.box.from_unit(unit, self.positions)

    def stretch(self, unit: np.ndarray) -> np.ndarray:
        """The derivative of each unknown in its unit coordinate."""
        return self.model.problem.box.stretch(self.values(unit), self.positions)

    def at(self, unit: np.ndarray) -> np.ndarray:
        points = self.points.copy()
        points[:, self.positions] = self.values(unit)
        return points

    def linearise(self, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's values and their exact Jacobian in the unit coordinates."""
        points, count = self.at(unit), len(self.points)
        size = min(max(32, 1 << (count - 1).bit_length()), _MOST_ROWS_AT_ONCE)
        padded = np.resize(points, (-(-count // size), size, points.shape[1]))
        with precision(True):
            values, gradients = zip(*map(in_float64(self.model)[1], padded), strict=True)
        jacobian = np.concatenate([np.asarray(gradient)[:, self.positions] for gradient in gradients])
        return np.concatenate(values)[:count], jacobian[:count] * self.stretch(unit)

    def solve(self, starts: int, seed: int) -> list[np.ndarray]:
        """As `descend`, from the best points of a Sobol sample."""
        candidates = _candidates(len(self.positions), _CANDIDATES * starts, seed)
        rows = np.unique(np.linspace(0, len(self.points) - 1, _RANKING_ROWS).astype(int))
        trial = np.tile(self.points[rows], (len(candidates), 1, 1))
        trial[..., self.positions] = self.values(candidates)[:, None]
        misses = self.model.evaluate(trial.reshape(-1, trial.shape[-1])).reshape(len(trial), -1) - self.observed[rows]
        ranking = np.argsort(((misses * self.weights[rows]) ** 2).sum(axis=1))

        return self.descend(candidates[ranking[:starts]])

    def descend(self, starts: np.ndarray) -> list[np.ndarray]:
        """The distinct optima that these starts lead to, best first."""
        weights = self.weights / self.model.measured().deviation

        @lru_cache(maxsize=1)
        def both(unit: bytes) -> tuple[np.ndarray, np.ndarray]:
            values, jacobian = self.linearise(np.frombuffer(unit))
            return weights * (values - self.observed), weights[:, None] * jacobian

        def residuals(unit: np.ndarray) -> np.ndarray:
            if any(np.abs(unit - result.x).max() < _SAME_OPTIMUM for result in results if result.success):
                raise _KnownOptimum
            return both(unit.tobytes())[0]

        results: list[Any] = []
        for start in starts:
            with suppress(_KnownOptimum):
                results.append(
                    least_squares(residuals, start, lambda u: both(u.tobytes())[1], (0, 1), gtol=1e-13, max_nfev=200)
                )
        return [result.x for result in sorted(results, key=lambda result: result.cost)]


@lru_cache(maxsize=4)
def _candidates(unknowns: int, count: int, seed: int) -> np.ndarray:
    return qmc.Sobol(unknowns, rng=seed).random_base2((count - 1).bit_length())

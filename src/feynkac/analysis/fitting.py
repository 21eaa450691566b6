"""Weighted least squares through a model, in float64, with the unknowns scaled to the unit cube."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.analysis.least_squares import Optimum, least_squares
from feynkac.model.model import Model
from feynkac.networks.protocol import Weights
from feynkac.problem.box import Box
from feynkac.programs import Program

# Candidates for each start, and the most rows that rank them.
_CANDIDATES, _RANKING_ROWS = 8, 64
_BATCHES = [2**power for power in range(5, 13)]
_CHECK_PATHS = 8192
# As a share of each range. Most of a descent's steps polish its last digits, which once for each optimum is enough.
_SAME_OPTIMUM = 5e-3


class Surface(Protocol):
    """What is fitted: a function of points, with a known error."""

    box: Box
    error: float
    """Its typical distance from the truth."""
    deviation: float
    """About how much it varies over the box."""
    misfit: str
    """How to say that it does not explain the data."""
    can_simulate: bool
    with_gradients: Program
    """Many points → rows of the value and its gradient."""

    def value(self, point: Array) -> Array:
        """At one point, in JAX."""

    def evaluate(self, points: np.ndarray) -> np.ndarray: ...

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The truth by Monte Carlo, and its standard errors."""


def with_gradients(value: Callable[[Weights, Array], Array]) -> Callable[[Weights, Array], Array]:
    return jax.vmap(lambda weights, point: jnp.hstack(jax.value_and_grad(value, 1)(weights, point)), (None, 0))


class Solution:
    """A model's u as a surface, with the network itself in float64."""

    misfit = "No parameters in the trained box fit these data"

    def __init__(self, model: Model):
        self.model, self.box, self.can_simulate = model, model.problem.box, model.problem.can_simulate
        self.error, self.deviation = model.measured().typical_error, model.measured().deviation
        self._weights: Any = {name: np.asarray(array, np.float64) for name, array in model.weights.items()}
        self.with_gradients = model.program("fit", with_gradients(model.at_point), self._weights)

    def value(self, point: Array) -> Array:
        return self.model.at_point(self._weights, point)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.model.evaluate(points)

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return simulated(self.model, points, rng)


def simulated(model: Model, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    from feynkac.model.simulating import few_paths, simulate_model

    estimate = simulate_model(model, points, few_paths(model, _CHECK_PATHS), rng=rng)
    return estimate.u, estimate.stderr


@lru_cache(maxsize=4)
def solution_for(model: Model, error: float) -> Solution:
    """Shared, so that what it has compiled is too, until the model's `error` is measured anew."""
    return Solution(model)


@dataclass(frozen=True)
class Fit:
    """One data set, and the columns of its points that are unknown."""

    surface: Surface
    points: np.ndarray
    observed: np.ndarray
    sd: np.ndarray | None
    positions: np.ndarray
    _latest: dict[bytes, Any] = field(default_factory=dict, init=False)

    @property
    def weights(self) -> np.ndarray:
        """Relative weights of the residuals, with a mean square of 1."""
        if self.sd is None:
            return np.ones(len(self.observed))
        inverse = 1 / np.hypot(self.sd, self.surface.error)
        return inverse / np.sqrt(np.mean(inverse**2))

    def values(self, unit: np.ndarray) -> np.ndarray:
        return self.surface.box.from_unit(unit, self.positions)

    def units(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`."""
        return self.surface.box.shares(values, self.positions)

    def stretch(self, unit: np.ndarray) -> np.ndarray:
        """The derivative of each unknown in its unit coordinate."""
        return self.surface.box.stretch(self.values(unit), self.positions)

    def at(self, unit: np.ndarray) -> np.ndarray:
        points = self.points.copy()
        points[:, self.positions] = self.values(unit)
        return points

    def linearise(self, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's values and their exact Jacobian in the unit coordinates."""
        if (key := unit.tobytes()) not in self._latest:
            points = self.at(unit)
            found = self.surface.with_gradients.over(points, _BATCHES)
            stretch = self.surface.box.stretch(points[0, self.positions], self.positions)
            self._latest.clear()
            self._latest[key] = found[:, 0], found[:, 1 + self.positions] * stretch
        return self._latest[key]

    def solve(self, starts: int, seed: int) -> list[np.ndarray]:
        """As `descend`, from the best points of a Latin hypercube."""
        candidates = _candidates(len(self.positions), _CANDIDATES * starts, seed)
        rows = np.unique(np.linspace(0, len(self.points) - 1, _RANKING_ROWS).astype(int))
        trial = np.tile(self.points[rows], (len(candidates), 1, 1))
        trial[..., self.positions] = self.values(candidates)[:, None]
        misses = self.surface.evaluate(trial.reshape(-1, trial.shape[-1])).reshape(len(trial), -1) - self.observed[rows]
        ranking = np.argsort(((misses * self.weights[rows]) ** 2).sum(axis=1))

        return self.descend(candidates[ranking[:starts]])

    def descend(self, starts: np.ndarray) -> list[np.ndarray]:
        """The distinct optima that these starts lead to, best first."""
        weights = self.weights / self.surface.deviation

        def linearised(unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, jacobian = self.linearise(unit)
            return weights * (values - self.observed), weights[:, None] * jacobian

        def known(unit: np.ndarray) -> bool:
            return any(np.abs(unit - each.point).max() < _SAME_OPTIMUM for each in optima if each.settled)

        optima: list[Optimum] = []
        for start in starts:
            if found := least_squares(linearised, start, known):
                optima.append(found)
        return [each.point for each in sorted(optima, key=lambda each: each.squares)]


def _candidates(unknowns: int, count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    strata = rng.permuted(np.tile(np.arange(count), (unknowns, 1)), axis=1).T
    return (strata + rng.random(strata.shape)) / count

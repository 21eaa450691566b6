"""Fitting observations of several outputs at once. Each counts by its own noise, whatever its units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.analysis.fitting import Fit, simulated, with_gradients
from feynkac.arrays import rms
from feynkac.model.model import Model

# Rounds of fitting and measuring each output's residuals, if the data have no sd.
_ROUNDS = 2
# With fewer observations than this beyond the unknowns, an output's residuals say too little of its noise.
_SPARE = 4


@dataclass(frozen=True)
class OutputFit:
    observations: int
    rmse: float
    scale: float
    """What its residuals were divided by: about its noise and the network's error together."""


class Outputs:
    """A `Surface` with one more column for the output's number, and a last one for the scale to divide it by."""

    misfit = "No parameters in the trained box fit these data (figures are in units of each output's scale)"

    def __init__(self, model: Model, scales: np.ndarray, observed: np.ndarray):
        """`observed` says which outputs are."""
        self.model, self.box, self.can_simulate = model, model.problem.box, model.problem.can_simulate
        errors, deviations = _errors_and_deviations(model)
        self.error, self.deviation = (float((each / scales)[observed].max()) for each in (errors, deviations))
        self._weights: Any = {name: np.asarray(array, np.float64) for name, array in model.weights.items()}
        self.with_gradients = model.program("fit", with_gradients(self._at), self._weights)

    def _at(self, weights: Any, point: Array) -> Array:
        own = jnp.arange(self.model.shape[0]) == point[-2]
        return jnp.where(own, self.model.at_point(weights, point[:-2]), 0.0).sum() / point[-1]

    def value(self, point: Array) -> Array:
        return self._at(self._weights, point)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.model.evaluate(points[:, :-2])[np.arange(len(points)), points[:, -2].astype(int)] / points[:, -1]

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        found = np.zeros((2, len(points)))
        for number in np.unique(points[:, -2]):
            rows = points[:, -2] == number
            found[:, rows] = simulated(self.model.output(int(number)), points[rows, :-2], rng)
        return found[0] / points[:, -1], found[1] / points[:, -1]


def balanced_fit(
    model: Model,
    points: np.ndarray,
    observed: np.ndarray,
    sd: np.ndarray | None,
    positions: np.ndarray,
    solve: Callable[[Fit], list[np.ndarray]],
) -> tuple[Fit, list[np.ndarray], np.ndarray]:
    """Of the entries of `observed[rows, outputs]` that are not NaN. Also its optima, and each output's scale."""
    rows, numbers = np.nonzero(np.isfinite(observed))
    counts = np.bincount(numbers, minlength=model.shape[0])
    errors, deviations = _errors_and_deviations(model)

    def sizes(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(numbers, values**2, len(counts)) / np.maximum(counts, 1))

    def fit_with(scales: np.ndarray) -> Fit:
        own, surface = scales[numbers], Outputs(model, scales, counts > 0)
        given = None if sd is None else sd[rows, numbers] / own
        return Fit(
            surface, np.column_stack([points[rows], numbers, own]), observed[rows, numbers] / own, given, positions
        )

    scales = deviations if sd is None else np.hypot(sizes(sd[rows, numbers]), errors)
    optima = solve(fit := fit_with(scales))
    for _ in range(_ROUNDS * (sd is None)):
        residuals = (fit.observed - fit.linearise(optima[0])[0]) * scales[numbers]
        in_proportion = deviations * rms(residuals / deviations[numbers])
        scales = np.hypot(np.where(counts >= len(positions) + _SPARE, sizes(residuals), in_proportion), errors)
        fit = fit_with(scales)
        optima = fit.descend(np.clip(optima, 1e-6, 1 - 1e-6))
    return fit, optima, scales


def _errors_and_deviations(model: Model) -> tuple[np.ndarray, np.ndarray]:
    errors, deviations = np.array([(part.typical_error, part.deviation) for part in model.measured().outputs]).T
    return np.maximum(errors, 1e-12 * deviations), deviations

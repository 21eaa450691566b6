"""What a least-squares optimum is worth: standard errors, blind directions and lack of fit."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from feynkac.analysis.fitting import Fit

# A false alarm in one of this many fits.
_RARE = 1e-4
# The standard deviation of a parameter that could be anywhere in its range, in units of that range.
_IGNORANCE = 12**-0.5


@dataclass(frozen=True)
class Diagnosis:
    """All in the unit coordinates of the unknowns."""

    noise: float
    """The standard deviation of a weighted observation."""
    statistical: np.ndarray
    """The standard errors from that noise."""
    systematic: np.ndarray
    """How far the network's error could move each unknown."""
    response: np.ndarray
    """How the optimum moves with the observations: unknowns × rows."""
    blind: np.ndarray
    """Orthonormal directions that the data cannot fix, as rows."""


def diagnose(fit: Fit, residuals: np.ndarray, jacobian: np.ndarray) -> Diagnosis:
    (count, unknowns), weights, error = jacobian.shape, fit.weights, fit.surface.error
    left, sizes, right = np.linalg.svd(weights[:, None] * jacobian, full_matrices=count < unknowns)
    sizes = np.pad(sizes, (0, unknowns - len(sizes)))
    if fit.sd is not None:
        noise = math.sqrt(np.mean((weights * fit.sd) ** 2))
    else:
        noise = math.sqrt(residuals @ residuals / (count - unknowns)) if count > unknowns else 0.0
    # The network's error is smooth, so it does not average out: at worst all of it lies along one direction.
    # Its slope across the box is several times its size, and can pass for a sensitivity that u does not have.
    seen = sizes > max(noise / _IGNORANCE, 10 * error * math.sqrt(count))
    inverse = right[seen].T / sizes[seen]
    gain = np.sqrt((inverse**2).sum(axis=1))
    response = inverse @ left[:, : seen.sum()].T * weights
    return Diagnosis(noise, noise * gain, error * math.sqrt(count) * gain, response, right[~seen])


def lack_of_fit(fit: Fit, residuals: np.ndarray, at_bound: bool) -> str | None:
    """Why no parameters in the box explain the data, if they do not."""
    surface, (count, unknowns) = fit.surface, (len(residuals), len(fit.positions))
    error, rmse = 3 * surface.error, math.sqrt(np.mean(residuals**2))
    if fit.sd is not None:
        chi_square, freedom = np.sum((residuals / np.hypot(fit.sd, error)) ** 2), max(count - unknowns, 1)
        if special.chdtrc(freedom, chi_square) < _RARE:
            return f"the residuals are {math.sqrt(chi_square / freedom):.3g} times as large as sd allows"
        return None
    if rmse < 2 * error:
        return None
    if rmse > surface.deviation:
        return f"the residuals ({rmse:.3g}) are larger than all variation of u in the box ({surface.deviation:.3g})"

    # With no sd, only a pattern tells a misfit from noise: regress the residuals on the known inputs.
    known = np.delete(np.column_stack([fit.points, fit.observed - residuals]), fit.positions, axis=1)
    known = known[:, np.ptp(known, axis=0) > 0][:, ::-1]
    known = (known - known.mean(axis=0)) / known.std(axis=0)
    terms = np.column_stack([np.ones(count), known, known**2])[:, : max(1, min(40, (count - unknowns) // 3))]
    freedom = count - unknowns - terms.shape[1]
    trend = terms @ np.linalg.lstsq(terms, residuals)[0]
    explained, rest = trend @ trend, np.sum((residuals - trend) ** 2)
    if freedom < 3:
        pinned = count <= unknowns or (at_bound and explained > rest)
        return f"the best fit still misses by {rmse:.3g}" if pinned else None
    chance = special.fdtrc(terms.shape[1], freedom, explained * freedom / (terms.shape[1] * max(rest, 1e-300)))
    if chance < _RARE and explained > count * error**2:
        return f"the residuals follow a pattern in the inputs, of size {math.sqrt(explained / count):.3g}"
    return None

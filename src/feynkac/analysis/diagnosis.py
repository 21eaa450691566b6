"""What a least-squares optimum is worth: standard errors, blind directions and lack of fit."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from feynkac.analysis.fitting import Fit

# A false alarm in one of this many fits.
_RARE = 1e-4
# The standard deviation of a parameter that could be anywhere in its range, in units of that range.
IGNORANCE = 12**-0.5
# The network's error has a slope, which can pass for a sensitivity that u does not have. Sensitivities between these
# many times the error, for a whole range, are therefore put to the test: is the fit worse this far along?
_FAINT, _CLEAR, _FAR = 2, 10, 0.35
_AS_GOOD = 1.5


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


def diagnose(fit: Fit, best: np.ndarray, residuals: np.ndarray, jacobian: np.ndarray) -> Diagnosis:
    (count, unknowns), weights, error = jacobian.shape, fit.weights, fit.surface.error
    left, sizes, right = np.linalg.svd(weights[:, None] * jacobian, full_matrices=count < unknowns)
    sizes = np.pad(sizes, (0, unknowns - len(sizes)))
    if fit.sd is not None:
        noise = math.sqrt(np.mean((weights * fit.sd) ** 2))
    else:
        noise = math.sqrt(residuals @ residuals / (count - unknowns)) if count > unknowns else 0.0
    # The network's error is smooth, so it does not average out: at worst all of it lies along one direction.
    seen = sizes > max(noise / IGNORANCE, _FAINT * error * math.sqrt(count))
    for index in np.flatnonzero(seen & (sizes < _CLEAR * error * math.sqrt(count))):
        slack = 4 * noise**2 + count * (_AS_GOOD * error) ** 2
        seen[index] = _worsens_along(fit, best, right[index], np.sum((weights * residuals) ** 2) + slack)
    inverse = right[seen].T / sizes[seen]
    gain = np.sqrt((inverse**2).sum(axis=1))
    response = inverse @ left[:, : seen.sum()].T * weights
    return Diagnosis(noise, noise * gain, error * math.sqrt(count) * gain, response, right[~seen])


def _worsens_along(fit: Fit, best: np.ndarray, direction: np.ndarray, squares: float) -> bool:
    """Whether the fit exceeds these squares on either side, with the direction's main unknown held far off."""
    main = int(np.abs(direction).argmax())
    others = np.arange(len(best)) != main
    for distance in (_FAR, -_FAR, _FAR / 2, -_FAR / 2):
        far = np.clip(best + distance * direction / abs(direction[main]), 0, 1)
        if others.any():
            held = replace(fit, points=fit.at(far), positions=fit.positions[others])
            far[others] = held.descend(np.clip(far[others], 0.001, 0.999)[None])[0]
        # A valley that leaves the box ends there, which says nothing about the data.
        left_the_box = (np.minimum(far, 1 - far)[others] < 1e-5).any()
        if not left_the_box and np.sum((fit.weights * (fit.observed - fit.linearise(far)[0])) ** 2) > squares:
            return True
    return False


def lack_of_fit(fit: Fit, residuals: np.ndarray, at_bound: bool) -> str | None:
    """Why no parameters in the box explain the data, if they do not."""
    surface, (count, unknowns) = fit.surface, (len(residuals), len(fit.positions))
    error, rmse = 3 * surface.error, math.sqrt(np.mean(residuals**2))
    if fit.sd is not None:
        chi_square, freedom = np.sum((residuals / np.hypot(fit.sd, error)) ** 2), max(count - unknowns, 1)
        if scipy.special.chdtrc(freedom, chi_square) < _RARE:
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
    chance = scipy.special.fdtrc(terms.shape[1], freedom, explained * freedom / (terms.shape[1] * max(rest, 1e-300)))
    if chance < _RARE and explained > count * error**2:
        return f"the residuals follow a pattern in the inputs, of size {math.sqrt(explained / count):.3g}"
    return None

"""Levenberg-Marquardt steps within the unit cube.

SciPy's bounded solver spends longer on each step's bookkeeping than a network needs for the whole Jacobian.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Linearised = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A point → the residuals and their Jacobian."""

_MOST_STEPS = 200
# It stops at a step that gains this share of one residual's mean square, which is 3% of a standard error.
_LEAST_GAIN, _LEAST_STEP = 1e-3, 1e-9
# As a share of the largest curvature.
_LEAST_DAMPING = 1e-12
# A last step that is shorter than this is taken without a trial.
_UNTRIED = 1e-3
# A model is often flat on a face of its box, so a step lands on one only from this near.
_NEAR_FACE = 0.03


class Optimum(NamedTuple):
    point: np.ndarray
    squares: float
    settled: bool


def least_squares(linearised: Linearised, start: np.ndarray, known: Callable[[np.ndarray], bool]) -> Optimum | None:
    """The optimum that `start` leads to. None once it comes to a point that is `known`."""
    point, (residuals, jacobian) = start, linearised(start)
    squares, damping, failed = float(residuals @ residuals), 1e-3, False
    for _ in range(_MOST_STEPS):
        if known(point):
            return None
        gradient, curvature = jacobian.T @ residuals, jacobian.T @ jacobian
        if not (largest := curvature.diagonal().max()) > 0:
            return Optimum(point, squares, True)
        step = _step(point, gradient, curvature + damping * largest * np.eye(len(point)))
        trial, promised = np.clip(point + step, 0, 1), -step @ (2 * gradient + curvature @ step)
        if np.abs(step).max() < _LEAST_STEP or 0 <= promised < _LEAST_GAIN * squares / len(residuals):
            if failed or damping == _LEAST_DAMPING:
                return Optimum(trial if np.abs(step).max() < _UNTRIED else point, squares, True)
            # It may be the damping alone that keeps a step along a flat valley so short.
            damping = max(damping / 1000, _LEAST_DAMPING)
            continue
        found = linearised(trial)
        gain = squares - float(found[0] @ found[0])
        if failed := not (gain > 0 and promised > 0 and np.isfinite(found[1]).all()):
            # At least enough to shorten this step, however little damping it had.
            damping = max(4 * damping, abs(promised) / (largest * step @ step))
        else:
            point, (residuals, jacobian), squares = trial, found, squares - gain
            damping = max(damping * max(0.1, 1 - (2 * min(gain / promised, 1) - 1) ** 3), _LEAST_DAMPING)
    return Optimum(point, squares, False)


def _step(point: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Towards the least of the quadratic. An unknown that would go too far stops, and the others are solved again."""
    least = -point * np.where(point < _NEAR_FACE, 1, 0.9)
    most = (1 - point) * np.where(point > 1 - _NEAR_FACE, 1, 0.9)
    step = np.linalg.solve(curvature, -gradient)
    if ((step > least) & (step < most)).all():
        return step
    free = ~(((point <= 0) & (gradient > 0)) | ((point >= 1) & (gradient < 0)))
    step = np.zeros(len(point))
    while free.any():
        step[free] = 0
        step[free] = np.linalg.solve(curvature[free][:, free], -(gradient + curvature @ step)[free])
        beyond = (step < least) | (step > most)
        if not beyond.any():
            break
        step, free = np.clip(step, least, most), free & ~beyond
    return step

"""Levenberg-Marquardt steps within the unit cube.

SciPy's bounded solver spends longer on each step's bookkeeping than a network needs for the whole Jacobian.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Linearised = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A point → the residuals and their Jacobian."""

_MOST_STEPS = 200
# Of the sum of squares as a share of it, and of a step.
_LEAST_GAIN, _LEAST_STEP = 1e-8, 1e-9
# A model is often flat on a face of its box, so a step lands on one only from this near.
_NEAR_FACE = 0.03


class Optimum(NamedTuple):
    point: np.ndarray
    squares: float
    settled: bool


def least_squares(linearised: Linearised, start: np.ndarray, known: Callable[[np.ndarray], bool]) -> Optimum | None:
    """The optimum that `start` leads to. None once it comes to a point that is `known`."""
    point, (residuals, jacobian) = start, linearised(start)
    squares, damping = float(residuals @ residuals), None
    for _ in range(_MOST_STEPS):
        if known(point):
            return None
        gradient, curvature = jacobian.T @ residuals, jacobian.T @ jacobian
        largest = curvature.diagonal().max()
        if not largest > 0:
            break
        damping = max(1e-3 * largest if damping is None else damping, 1e-14 * largest)
        step = _step(point, gradient, curvature + damping * np.eye(len(point)))
        promised = -step @ (2 * gradient + curvature @ step)
        if np.abs(step).max() < _LEAST_STEP or 0 <= promised + damping * (step @ step) < _LEAST_GAIN * squares:
            break
        trial = np.clip(point + step, 0, 1)
        found = linearised(trial)
        gain = squares - float(found[0] @ found[0])
        if gain > 0 and promised > 0 and np.isfinite(found[1]).all():
            point, (residuals, jacobian), squares = trial, found, squares - gain
            damping *= max(0.1, 1 - (2 * min(gain / promised, 1) - 1) ** 3)
        else:
            # At least enough to shorten this step, however little damping it had.
            damping = max(4 * damping, abs(promised) / (step @ step))
    else:
        return Optimum(point, squares, False)
    return Optimum(point, squares, True)


def _step(point: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Towards the least of the quadratic. An unknown that would go too far stops, and the others are solved again."""
    least = -point * np.where(point < _NEAR_FACE, 1, 0.9)
    most = (1 - point) * np.where(point > 1 - _NEAR_FACE, 1, 0.9)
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

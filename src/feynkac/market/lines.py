"""A straight line through points of which some may be wild."""

from statistics import median

import numpy as np


def robust_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Its slope and intercept, by Siegel's repeated medians. SciPy has them, but takes longer to load than a fit."""
    points = list(zip(x.tolist(), y.tolist(), strict=True))
    slope = median(median((v - y0) / (u - x0) for u, v in points if u != x0) for x0, y0 in points)
    return slope, median(v - slope * u for u, v in points)

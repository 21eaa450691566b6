"""A straight line through points of which some may be wild."""

import numpy as np


def robust_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Its slope and intercept, by Siegel's repeated medians. SciPy has them, but takes longer to load than a fit."""
    slopes = [np.median((y - level)[x != at] / (x - at)[x != at]) for at, level in zip(x, y, strict=True)]
    slope = float(np.median(slopes))
    return slope, float(np.median(y - slope * x))

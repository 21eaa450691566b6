"""Refusing paths without a horizon that do not stop."""

import numpy as np

from feynkac.errors import NumericalError
from feynkac.problem.restarted import Restarted
from feynkac.simulation.dates import Points

# As a multiple of the box's size. A path that comes back for certain gets that far about once in as many.
_ESCAPED = 1e9


def check_lifetime(equation: Restarted, points: Points, stages: int, most: float) -> None:
    """These paths are still under way after so many stages, of which they may have the `most`."""
    box, part = equation.box, equation.state_columns
    distances = np.abs(points[:, part]) / np.maximum(np.abs(box.low), np.abs(box.high))[part]
    if (escaped := (distances > _ESCAPED).any(axis=1)).any():
        raise NumericalError(
            f"some paths never stop: they run off to infinity, as through {box.describe(points[escaped.argmax()])}; "
            "close the region with a wall far out, or give killing or [time]"
        )
    if stages >= most and len(points):
        raise NumericalError(
            f"paths are still under way after {most:,.0f} of their own time scales, as at {box.describe(points[0])}: "
            "they never reach what stops them, or are held in a metastable state for too long; narrow the ranges, or "
            "give [time]"
        )


def infinite_mean(equation: Restarted, point: np.ndarray) -> NumericalError:
    return NumericalError(
        f"the mean at {equation.box.describe(point)} rests on a few very long paths, and may be infinite; close the "
        "region with a wall far out, or give killing or [time]"
    )

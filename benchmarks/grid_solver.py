"""A reference that shares no code with feynkac: finite differences in one dimension."""

from itertools import pairwise

import numpy as np
from scipy.linalg import solve_banded


def solve(x, times, initial, diffusion, drift=None, killing=None, source=None, boundary=None):
    """u on the even grid `x` at the last of `times`, by Crank-Nicolson after a few implicit steps.

    Coefficients are functions of x and of the time left to run. `boundary` holds at both ends of the grid; without it
    the ends keep their initial values, and should be far away.
    """
    u, dx, inner = np.array(initial(x), float), x[1] - x[0], x[1:-1]

    def read(coefficient, time):
        return (coefficient(inner, time) if coefficient else 0.0) + 0 * inner

    for number, (before, after) in enumerate(pairwise(times)):
        middle, implicit = (before + after) / 2, (after - before) * (1.0 if number < 4 else 0.5)
        spread, push = read(diffusion, middle) ** 2 / (2 * dx * dx), read(drift, middle) / (2 * dx)
        below, centre, above = spread - push, -2 * spread - read(killing, middle), spread + push
        known = u.copy()
        known[1:-1] += (after - before - implicit) * (below * u[:-2] + centre * u[1:-1] + above * u[2:])
        known[1:-1] += (after - before) * read(source, middle)
        if boundary:
            known[[0, -1]] = boundary(x[[0, -1]], after)
        bands = [np.r_[0, 0, -implicit * above], np.r_[1, 1 - implicit * centre, 1], np.r_[-implicit * below, 0, 0]]
        u = solve_banded((1, 1), np.array(bands), known)
    return u


def graded(horizon, steps):
    """Times that are closer near 0, where the initial function may have a jump."""
    return horizon * np.linspace(0, 1, steps + 1) ** 2

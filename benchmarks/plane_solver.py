"""A reference that shares no code with feynkac: finite differences in two dimensions, on uneven grids."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


def stretched(low, centre, high, width, nodes):
    """From low to high, and densest within `width` of the centre."""
    ends = np.arcsinh((np.array([low, high]) - centre) / width)
    return centre + width * np.sinh(np.linspace(*ends, nodes + 1))


def _differences(x):
    """First and second derivatives. At an end, the first is one-sided and the second is 0."""
    left, right = np.diff(x)[:-1], np.diff(x)[1:]
    both = left + right
    first = [-right / (left * both), (right - left) / (left * right), left / (right * both)]
    second = [2 / (left * both), -2 / (left * right), 2 / (right * both)]
    ends = np.gradient(np.eye(len(x)), x, axis=0, edge_order=2)[[0, -1]]

    def matrix(bands, ends):
        inner = sparse.diags_array(bands, offsets=[0, 1, 2], shape=(len(x) - 2, len(x)))
        return sparse.vstack([sparse.csr_array(ends[:1]), inner, sparse.csr_array(ends[1:])])

    return matrix(first, ends), matrix(second, 0 * ends)


def generator(x, y, vols, correlation, drifts, killing=0.0):
    """Coefficients are arrays on the grid `[x, y]`. u keeps its initial values at both ends of x."""
    (dx, dxx), (dy, dyy), (same_x, same_y) = _differences(x), _differences(y), map(sparse.eye_array, (len(x), len(y)))
    terms = [
        (vols[0] ** 2 / 2, dxx, same_y),
        (vols[1] ** 2 / 2, same_x, dyy),
        (correlation * vols[0] * vols[1], dx, dy),
        (drifts[0], dx, same_y),
        (drifts[1], same_x, dy),
        (-killing, same_x, same_y),
    ]
    free = np.outer((x > x[0]) & (x < x[-1]), np.ones(len(y)))
    return sum(sparse.diags_array((free * factor).ravel()) @ sparse.kron(a, b) for factor, a, b in terms)


def advance(matrix, values, horizon, steps):
    """Crank-Nicolson, whose first two steps are each two implicit half steps."""
    half = splu((sparse.eye_array(values.size) - horizon / steps / 2 * matrix).tocsc(), "MMD_AT_PLUS_A", 0.01)
    u = values.ravel()
    for step in range(steps):
        u = half.solve(half.solve(u)) if step < 2 else 2 * half.solve(u) - u
    return u.reshape(values.shape)


def ramp(x, strike):
    """max(x − strike, 0) on the grid, averaged around the node nearest the kink so that errors fall evenly."""
    half = np.gradient(x) / 2
    gap = x - strike
    return np.where(np.abs(gap) < half, (gap + half) ** 2 / (4 * half), np.maximum(gap, 0))

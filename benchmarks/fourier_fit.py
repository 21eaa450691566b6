"""A peer: Heston's model fitted to implied vols by Lewis's integral in NumPy, tuned for speed."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import ndtr

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


def fit(maturity, moneyness, vols, start):
    """`moneyness` is the strike over the forward. Returns v0, kappa, theta, xi and rho, and the squared vol points."""
    times, of_quote = np.unique(maturity, return_inverse=True)
    t, k, root_t = times[:, None], np.log(moneyness), np.sqrt(maturity)
    # Each maturity's integral is mapped onto (0, 1) at its own scale.
    share, scale = (_NODES + 1) / 2, 3 / (np.median(vols) * np.sqrt(t))
    u, du = scale * share / (1 - share), scale * _WEIGHTS / 2 / (1 - share) ** 2
    squares = u * u + 0.25
    waves = np.exp(-1j * u[of_quote] * k[:, None]) * (du / squares)[of_quote] * np.sqrt(moneyness)[:, None] / np.pi

    def misses(parameters):
        v0, kappa, theta, xi, rho = parameters
        b = kappa - rho * xi * (1j * u + 0.5)
        d = np.sqrt(b * b + xi * xi * squares)
        g, decay = (b - d) / (b + d), np.exp(-d * t)
        level = kappa * theta * ((b - d) * t - 2 * np.log((1 - g * decay) / (1 - g)))
        transform = np.exp((level + v0 * (b - d) * (1 - decay) / (1 - g * decay)) / xi**2)
        value = np.maximum(np.minimum(moneyness, 1) - np.einsum("qn,qn->q", waves, transform[of_quote]).real, 1e-12)
        # Newton's steps on the logarithm of the price, from the quoted vol.
        spread, side = vols * root_t, np.where(k < 0, -1, 1)
        for _ in range(3):
            up = spread / 2 - k / spread
            black = side * (ndtr(side * up) - moneyness * ndtr(side * (up - spread)))
            vega = np.exp(-up * up / 2) / np.sqrt(2 * np.pi)
            spread = np.clip(spread + np.log(value / black) * black / vega, spread / 2, 2 * spread)
        return 100 * (spread / root_t - vols)

    ends = [1e-4, 0.01, 1e-4, 0.01, -0.999], [2, 50, 2, 10, 0.999]
    found = least_squares(misses, start, bounds=ends, x_scale="jac", ftol=1e-6)
    return found.x, 2 * found.cost

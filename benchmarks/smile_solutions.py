"""Undiscounted prices of options out of the money on a forward of 1, by methods that share no code with feynkac.

Each takes a maturity, an array of strikes and the model's parameters.
"""

from functools import cache

import numpy as np
import plane_solver
from scipy import special, stats


def black(strikes, spread, forward=1.0):
    """The side is that of a forward of 1, whatever this one is."""
    side, up = np.where(strikes < 1, -1, 1), np.log(forward / strikes) / spread + spread / 2
    return side * (forward * special.ndtr(side * up) - strikes * special.ndtr(side * (up - spread)))


def implied_vols(values, strikes, t):
    """By bisection on the logarithm of vol · √t."""
    low, high = np.full((2, *np.shape(values)), np.log([1e-5, 20]).reshape(2, *[1] * np.ndim(values)))
    for _ in range(48):
        middle = (low + high) / 2
        above = black(strikes, np.exp(middle)) > values
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.exp(low) / np.sqrt(t)


def cev(t, strikes, sigma, beta):
    """With absorption at 0 (Schroder 1989)."""
    scale, degrees = ((1 - beta) * sigma) ** 2 * t, 1 / (1 - beta)
    a, c = strikes ** (2 - 2 * beta) / scale, 1 / scale
    call = stats.ncx2.sf(a, degrees + 2, c) - strikes * stats.ncx2.cdf(c, degrees, a)
    return np.where(strikes < 1, strikes * stats.ncx2.sf(c, degrees, a) - stats.ncx2.cdf(a, degrees + 2, c), call)


def displaced(t, strikes, vol, shift):
    """The shift is in hundredths of the forward."""
    level = 1 + shift / 100
    return level * black((strikes + level - 1) / level, vol * np.sqrt(t))


def jumps(t, strikes, vol, intensity, m, s=0.15):
    """Merton's series."""
    counts = np.arange(40)[:, None]
    forwards = np.exp(counts * (m + s * s / 2) - intensity * t * np.expm1(m + s * s / 2))
    return (
        stats.poisson.pmf(counts, intensity * t) * black(strikes, np.sqrt(vol**2 * t + counts * s * s), forwards)
    ).sum(0)


def log_transform(u, t, v0, kappa, theta, xi, rho, intensity=0.0, log_jump_mean=0.0, log_jump_sd=0.0):
    """Of the log price under Bates's model, at u − i / 2."""
    power = 1j * u + 0.5
    b = kappa - rho * xi * power
    d = np.sqrt(b * b + xi * xi * (u * u + 0.25))
    g, decay = (b - d) / (b + d), np.exp(-d * t)
    level = kappa * theta * ((b - d) * t - 2 * np.log((1 - g * decay) / (1 - g)))
    jump = np.expm1(power * log_jump_mean + (power * log_jump_sd) ** 2 / 2) - power * np.expm1(
        log_jump_mean + log_jump_sd**2 / 2
    )
    return (level + v0 * (b - d) * (1 - decay) / (1 - g * decay)) / xi**2 + intensity * t * jump


def bates(t, strikes, **parameters):
    """Lewis's integral, by the trapezoid rule out to where the transform has died. Without jumps it is Heston's.

    The rule's error is that of poles at ±i / 2, which a Black price of the same variance shares, so that is taken out.
    """
    reach = np.geomspace(1, 1e6, 200)
    last = reach[np.argmax(log_transform(reach, t, **parameters).real - np.log(reach) < -23)]
    variance = -8 * log_transform(0.0, t, **parameters).real
    step = 2 * np.pi / (np.abs(np.log(strikes)).max() + 40 * min(np.sqrt(t), 1))
    u = np.arange(step / 2, max(last, 8 / np.sqrt(variance)), step)
    gaps = (np.exp(-variance * (u * u + 0.25) / 2) - np.exp(log_transform(u, t, **parameters))) / (u * u + 0.25)
    integrals = np.array([(np.exp(-1j * u * k) @ gaps).real for k in np.log(strikes)]) * step
    return black(strikes, np.sqrt(variance)) + np.sqrt(strikes) * integrals / np.pi


def sabr(t, strikes, alpha, nu, rho, beta=0.5, fineness=1):
    """Finite differences with absorption at 0, on two grids with Richardson's extrapolation."""

    def puts(fineness):
        F, masses = _sabr_masses(t, alpha, beta, nu, rho, fineness)
        return np.array([masses @ (plane_solver.ramp(F, strike) - (F - strike)) for strike in strikes])

    return (4 * puts(2 * fineness) - puts(fineness)) / 3 - np.maximum(strikes - 1, 0)


@cache
def _sabr_masses(t, alpha, beta, nu, rho, fineness):
    """A grid of F, and the chance of ending on each of its nodes, from the transposed scheme."""
    spread, wander = alpha * np.sqrt(t), nu * np.sqrt(t)
    reach = min(12 * spread * np.exp(2 * wander), 12)
    logs = plane_solver.stretched(-reach, 0, reach, spread / 2, 110 * fineness)
    F = np.append(0 if reach == 12 else [], np.exp(logs))
    a = plane_solver.stretched(-4.5 * wander - wander**2 / 2, 0, min(4.5 * wander, 7), wander, 36 * fineness)
    matrix = plane_solver.generator(F, a, (alpha * np.outer(F**beta, np.exp(a)), nu), rho, (0, -(nu**2) / 2))
    return F, plane_solver.advance(matrix.T, np.outer(_reading(F, 1), _reading(a, 0)), t, 24 * fineness).sum(axis=1)


def _reading(grid, place):
    """The weights of cubic interpolation."""
    near = np.sort(np.argsort(np.abs(grid - place))[:4])
    weights = np.zeros(len(grid))
    weights[near] = np.linalg.inv(np.vander(grid[near] - place))[-1]
    return weights


def hagan(t, strikes, alpha, beta, nu, rho):
    """The implied vols of Hagan, Kumar, Lesniewski and Woodward (2002)."""
    log, level = -np.log(strikes) + 1e-12, strikes ** ((1 - beta) / 2)
    z, bend = nu / alpha * level * log, ((1 - beta) * log) ** 2
    x = np.log1p((z + (z * z - 2 * rho * z) / (np.sqrt(1 - 2 * rho * z + z * z) + 1)) / (1 - rho))
    growth = (
        ((1 - beta) * alpha / level) ** 2 / 24 + rho * beta * nu * alpha / (4 * level) + (2 - 3 * rho**2) * nu**2 / 24
    )
    return alpha / (level * (1 + bend / 24 + bend**2 / 1920)) * z / x * (1 + growth * t)

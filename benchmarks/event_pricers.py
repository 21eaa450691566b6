"""References for products with dates, jumps and curves. They share no code with feynkac."""

import grid_solver
import numpy as np
from scipy.interpolate import CubicSpline, RegularGridInterpolator
from scipy.special import ndtr, ndtri
from scipy.stats import norm, poisson, qmc


def black(forward, strike, spread, floor=None):
    """The undiscounted call. With a `floor` above the strike, it pays only beyond that."""
    level = strike if floor is None else np.maximum(strike, floor)
    score = np.log(forward / level) / spread - spread / 2
    return forward * ndtr(score + spread) - strike * ndtr(score)


def merton_call(t, x, vol, intensity, m, s, rate, strike=1.0):
    """Merton's (1976) series."""
    n, growth = np.arange(80).reshape(-1, *[1] * np.ndim(t)), m + s**2 / 2
    forwards = x * np.exp((rate - intensity * np.expm1(growth)) * t + n * growth)
    calls = black(forwards, strike, np.sqrt(vol**2 * t + n * s**2))
    return np.exp(-rate * t) * (poisson.pmf(n, intensity * t) * calls).sum(axis=0)


def watched_call(dates, x, strike, barrier, vol, rate):
    """A down-and-out call that is watched after these times, the last of which is its expiry. By Gauss's rule."""
    waits, trend = np.diff(dates, prepend=0), rate - vol**2 / 2
    if len(waits) == 1:
        return np.exp(-rate * dates[-1]) * black(x * np.exp(rate * waits[0]), strike, vol * waits[0] ** 0.5, barrier)
    top = np.log(max(x, strike)) + 9 * vol * np.sqrt(dates[-1])
    nodes, weights = np.polynomial.legendre.leggauss(600)

    def rule(low, high):
        return low + (high - low) * (nodes + 1) / 2, (high - low) * weights / 2

    def back(wait, starts, ends, weighted):
        return norm.pdf(ends - starts[:, None], trend * wait, vol * np.sqrt(wait)) @ weighted

    # The first wait may be very short, so it gets nodes of its own around the start.
    reach = 9 * vol * np.sqrt(waits[0])
    low = max(np.log(barrier), np.log(x) - reach)
    rules = [rule(low, max(low, np.log(x) + reach)), *[rule(np.log(barrier), top)] * (len(waits) - 2)]
    value = black(np.exp(rules[-1][0] + rate * waits[-1]), strike, vol * np.sqrt(waits[-1]), barrier)
    starts = [np.log([x]), *(logs for logs, _ in rules[:-1])]
    for wait, start, (logs, masses) in reversed(list(zip(waits, starts, rules, strict=False))):
        value = back(wait, start, logs, masses * value)
    return np.exp(-rate * dates[-1]) * value.item()


def asian_call(dates, x, strike, share, vol, rate):
    """A call on `share` times the sum of the fixings after these times, by Carverhill and Clewlow's (1990) recursion.

    The sum is x R₁ (1 + R₂ (1 + ...)) for independent returns R, so its law follows from the last bracket outwards.
    """
    waits, logs, masses = np.diff(dates, prepend=0), np.zeros(1), np.ones(1)
    grid = np.linspace(-8 * vol * np.sqrt(dates[-1]), np.log(len(dates)) + 8 * vol * np.sqrt(dates[-1]), 1500)
    for wait in waits[:0:-1]:
        density = norm.pdf(grid[:, None] - logs, (rate - vol**2 / 2) * wait, vol * np.sqrt(wait)) @ masses
        logs, masses = np.logaddexp(0, grid), density * (grid[1] - grid[0])
    forwards = share * x * np.exp(rate * waits[0] + logs)
    calls = black(forwards, strike, vol * np.sqrt(waits[0])) if strike > 0 else forwards - strike
    return np.exp(-rate * dates[-1]) * masses @ calls


class Autocallable:
    """The built-in note, by Sobol paths on which every call runs."""

    def __init__(self, paths, seed=0):
        self.normals = ndtri(qmc.Sobol(36, rng=seed).random(paths)).astype(np.float32).T.reshape(12, 3, paths).copy()

    def __call__(self, t, x, knocked, vol, rho, rate, coupon):
        left = np.arange(11, -1, -1) / 4
        left = left[left < t - 1e-9]
        factor = (vol[:, None] * np.linalg.cholesky(rho + (1 - rho) * np.eye(3))).astype(np.float32)
        logs, value, alive = np.log(x).astype(np.float32)[:, None], 0.0, True
        for date, wait, normals in zip(left, -np.diff(left, prepend=t), self.normals, strict=False):
            trend = ((rate - vol**2 / 2) * wait).astype(np.float32)[:, None]
            logs = logs + trend + float(np.sqrt(wait)) * factor @ normals
            worst, discount = logs.min(axis=0), np.exp(-rate * (t - date))
            knocked = (worst < np.log(0.6)) | (knocked > 0.5)
            called = alive & (worst >= 0) & (date > 0)
            value += discount * (coupon * np.mean(alive & (worst >= np.log(0.7))) + np.mean(called))
            alive = alive & ~called
        return value + discount * np.mean(alive * np.where(knocked, np.exp(np.minimum(worst, 0)), 1.0), dtype=float)


def local_vol_calls(t, strikes, times, levels, vols):
    """On a driftless asset that starts at 1, by Dupire's equation in the strike."""
    surface = RegularGridInterpolator((times, levels), vols)

    def diffusion(strike, time):
        return strike * surface((np.clip(time, times[0], times[-1]), np.clip(strike, levels[0], levels[-1])))

    reach = 7 * vols.max() * np.sqrt(t)
    logs = np.linspace(-reach, reach, 1401)

    def in_logs(log, time):
        return diffusion(np.exp(log), time) / np.exp(log)

    values = grid_solver.solve(
        logs,
        grid_solver.graded(t, 150),
        lambda log: np.maximum(1 - np.exp(log), 0),
        in_logs,
        drift=lambda log, time: -(in_logs(log, time) ** 2) / 2,
    )
    return CubicSpline(logs, values)(np.log(strikes))

"""The solutions of the files in `plain`, by methods that share no code with feynkac. Names are those of the files."""

from functools import cache

import numpy as np
import plane_solver
import pricers
import smile_solutions
from scipy import integrate, special
from scipy.interpolate import RectBivariateSpline


def heston(t, s, v, kappa, theta, xi, rho):
    return pricers.heston("put", s, 1, t, 0, 0, v, kappa, theta, xi, rho)


def heston_conditional(y, **others):
    return heston(s=np.exp(y), **others)


def barrier(t, s, barrier, vol, rate, dividend):
    return pricers.barrier("up_out", barrier, 0, "call", s, 1, t, rate, dividend, vol)


def asian(t, s, vol, rate, dividend):
    return pricers.asian("call", s, 1, t, rate, dividend, vol)


def _common_factor(nodes):
    z = np.linspace(-6, 6, nodes)
    return z, special.softmax(-z * z / 2)


def basket(t, x, weight, vol, correlation, strike):
    """Given the common factor the assets are independent, so the sum's density is a cosine series."""
    (z, chances), (own, odds) = _common_factor(81), np.polynomial.hermite_e.hermegauss(20)
    common, apart = vol * np.sqrt(correlation * t), vol * np.sqrt((1 - correlation) * t)
    means = weight * x / weight.sum() * np.exp(np.outer(z, common) - common**2 / 2)
    deviation = np.sqrt(means**2 @ np.expm1(apart**2))
    low, length = means.sum(axis=1) - 7 * deviation, 20 * deviation
    values = means[..., None] * np.exp(np.outer(apart, own) - apart[:, None] ** 2 / 2)
    turn, wave = np.exp(1j * np.pi * values / length[:, None, None]), 1
    reach = np.clip(strike - low, 0, length)
    price = reach**2 / (2 * length)
    for k in range(1, 40):
        wave, frequency = wave * turn, k * np.pi / length
        transform = (wave.reshape(-1, len(own)) @ (odds / odds.sum())).reshape(means.shape).prod(axis=1)
        coefficient = 2 / length * (transform * np.exp(-1j * frequency * low)).real
        price += coefficient * (1 - np.cos(frequency * reach)) / frequency**2
    return chances @ (price + np.maximum(strike - low - length, 0))


def worst_of(t, x, vol, correlation, strike, deltas=False):
    """The integral up to the strike of the chance that some asset ends lower, given the common factor."""
    (z, chances), (nodes, weights) = _common_factor(41), np.polynomial.legendre.leggauss(96)
    spread = vol * np.sqrt(t)
    medians = np.log(x) - spread**2 / 2
    low, high = (medians - 7 * spread).min(), min((medians + 7 * spread).min(), np.log(strike))
    if high <= low:
        return 0 * x if deltas else 0.0
    levels = low + (high - low) * (nodes + 1) / 2
    scores = ((medians - levels[:, None]) / spread + np.sqrt(correlation) * z[:, None, None]) / np.sqrt(1 - correlation)
    above = special.ndtr(scores)
    if deltas:
        slopes = above.prod(axis=-1, keepdims=True) * np.exp(-(scores**2) / 2) / np.maximum(above, 1e-300)
        slopes = np.tensordot(chances, slopes, 1) / (x * spread * np.sqrt(2 * np.pi * (1 - correlation)))
        return (low - high) / 2 * (weights * np.exp(levels)) @ slopes
    lower = 1 - chances @ above.prod(axis=-1)
    return (high - low) / 2 * weights @ (lower * np.exp(levels)) + strike - np.exp(high)


def _extrapolated(on_grid):
    return (4 * on_grid(2) - on_grid(1)) / 3


@cache
def _heston_barrier(t, xi, rho, fineness):
    S = plane_solver.stretched(10, 125, 130, 8 + 25 * np.sqrt(t), 90 * fineness)
    v = plane_solver.stretched(0, 0, 2.5, 0.01, 36 * fineness)
    vols, drifts = (S[:, None] * np.sqrt(v), xi * np.sqrt(v)), (0.03 * S[:, None], 2 * (0.04 - v))
    payoff = np.outer(np.append(plane_solver.ramp(S, 100)[:-1], 0), np.ones(len(v)))
    matrix = plane_solver.generator(S, v, vols, rho, drifts, 0.03)
    return RectBivariateSpline(S, v, plane_solver.advance(matrix, payoff, t, 24 * fineness))


def heston_barrier(t, S, v, xi, rho):
    return _extrapolated(lambda fineness: _heston_barrier(t, xi, rho, fineness).ev(S, v))


def sabr(t, alpha, nu, rho, K):
    return smile_solutions.sabr(t, np.array([K]), alpha, nu, rho, fineness=2)[0] + max(K - 1, 0)


def committor(t, x, T):
    """By t = 10 all paths have left, so this is the steady state."""

    def scale(end):
        return integrate.quad(lambda y: np.exp(((y * y - 1) ** 2 - 1) / T), -0.9, end)[0]

    return scale(x) / scale(0.9)


@cache
def _bessel_zeros(order):
    return special.jn_zeros(order, 1500)


def ball(t, x):
    order, radius = len(x) // 2 - 1, max(np.linalg.norm(x), 1e-3)
    zeros = _bessel_zeros(order)
    modes = 2 * special.jv(order, zeros * radius) / (radius**order * zeros * special.jv(order + 1, zeros))
    return modes @ np.exp(-(zeros**2) * t / 2)


def ddm(t, z, v, a, density=False):
    """The chance of having hit the upper bound, or its rate, as a sine series."""
    k = np.arange(1, 2000)
    rates = (v * v + (k * np.pi / a) ** 2) / 2
    terms = np.pi / a**2 * np.exp(v * a * (1 - z)) * k * np.sin(k * np.pi * (1 - z)) * np.exp(-rates * t)
    return terms.sum() if density else np.expm1(-2 * v * a * z) / np.expm1(-2 * v * a) - (terms / rates).sum()


def hjb(t, x):
    """1 / (1 + q) is an integral of exp(−s (1 + q)), whose mean is known."""

    def transform(s):
        return 2 * np.exp(-s - s * (x @ x) / (1 + 4 * t * s)) * (1 + 4 * t * s) ** (-len(x) / 2)

    return integrate.quad(transform, 0, 40, points=[0.01, 0.1, 1], epsabs=1e-12)[0]

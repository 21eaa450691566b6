"""Reference prices that owe nothing to feynkac: QuantLib's closed forms and Fourier integral, and a PDE for Asians.

Each takes one trade in the desk's terms. Maturities are years of 365 days, and need not be whole days.
"""

import math

import numpy as np
import QuantLib as ql
from scipy.interpolate import CubicSpline
from scipy.linalg import solve_banded

TODAY = ql.Settings.instance().evaluationDate
DAYS = ql.Actual365Fixed()
BARRIERS = {
    "down_out": ql.Barrier.DownOut,
    "down_in": ql.Barrier.DownIn,
    "up_out": ql.Barrier.UpOut,
    "up_in": ql.Barrier.UpIn,
}
# Time is rescaled so that every option runs for one year.
_EXPIRY = ql.EuropeanExercise(TODAY + 365)


def curve(rate):
    return ql.YieldTermStructureHandle(ql.FlatForward(TODAY, float(rate), DAYS))


def quote(value):
    return ql.QuoteHandle(ql.SimpleQuote(float(value)))


def payoff(right, strike):
    return ql.PlainVanillaPayoff(ql.Option.Call if right == "call" else ql.Option.Put, float(strike))


def process(spot, maturity, rate, dividend, vol):
    surface = ql.BlackConstantVol(TODAY, ql.NullCalendar(), float(vol * math.sqrt(maturity)), DAYS)
    curves = curve(dividend * maturity), curve(rate * maturity)
    return ql.BlackScholesMertonProcess(quote(spot), *curves, ql.BlackVolTermStructureHandle(surface))


def european(right, spot, strike, maturity, rate, dividend, vol):
    option = ql.VanillaOption(payoff(right, strike), _EXPIRY)
    option.setPricingEngine(ql.AnalyticEuropeanEngine(process(spot, maturity, rate, dividend, vol)))
    return option.NPV()


def barrier(barrier_type, barrier, rebate, right, spot, strike, maturity, rate, dividend, vol):
    option = ql.BarrierOption(BARRIERS[barrier_type], float(barrier), float(rebate), payoff(right, strike), _EXPIRY)
    option.setPricingEngine(ql.AnalyticBarrierEngine(process(spot, maturity, rate, dividend, vol)))
    return option.NPV()


def heston(right, spot, strike, maturity, rate, dividend, v0, kappa, theta, xi, rho):
    scaled = [float(value * maturity) for value in (v0, kappa, theta, xi)]
    dynamics = ql.HestonProcess(curve(rate * maturity), curve(dividend * maturity), quote(spot), *scaled, float(rho))
    option = ql.VanillaOption(payoff(right, strike), _EXPIRY)
    option.setPricingEngine(ql.AnalyticHestonEngine(ql.HestonModel(dynamics), 1e-10, 1_000_000))
    return option.NPV()


def implied_vol(right, price, forward, strike, maturity):
    """From an undiscounted price."""
    kind = ql.Option.Call if right == "call" else ql.Option.Put
    deviation = ql.blackFormulaImpliedStdDev(kind, strike, forward, price, 1.0, 0.0, 0.3, 1e-12, 1000)
    return deviation / math.sqrt(maturity)


def asian(right, spot, strike, maturity, rate, dividend, vol):
    """By the one-dimensional PDE of Večeř (2001), on two grids with Richardson's extrapolation."""
    carry, spread = (rate - dividend) * maturity or 1e-12, vol * math.sqrt(maturity)
    mean, growth = math.expm1(carry) / carry, math.exp(carry)
    start = (mean - strike / spot) / growth
    coarse, fine = (_vecer(start, carry, spread, nodes) for nodes in (150, 300))
    call = spot * growth * (4 * fine - coarse) / 3
    return math.exp(-rate * maturity) * (call if right == "call" else call - spot * mean + strike)


def _vecer(start, carry, spread, nodes):
    """E max(Z₁, 0), where dZ = spread · (the share of the average still to come − Z) dW."""
    width = spread / 8
    z = width * np.sinh(np.linspace(-1, 1, 2 * nodes + 1) * np.arcsinh(3 * math.exp(3 * spread) / width))
    left, right = np.diff(z)[:-1], np.diff(z)[1:]
    stencil = np.array([1 / (left * (left + right)), -1 / (left * right), 1 / (right * (left + right))])
    values, times = np.maximum(z, 0), np.linspace(0, 1, nodes // 3 + 1)
    for time, step in zip((times[1:] + times[:-1]) / 2, np.diff(times), strict=True):
        below, centre, above = stencil * step / 2 * (spread * (-math.expm1(-carry * time) / carry - z[1:-1])) ** 2
        known = values.copy()
        known[1:-1] += below * values[:-2] + centre * values[1:-1] + above * values[2:]
        bands = [np.r_[0, 0, -above], np.r_[1, 1 - centre, 1], np.r_[-below, 0, 0]]
        values = solve_banded((1, 1), np.array(bands), known)
    return float(CubicSpline(z, values)(start))

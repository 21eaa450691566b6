"""Reference prices that owe nothing to feynkac: QuantLib's closed forms and Fourier integral, and a PDE for Asians.

Each takes one trade in the desk's terms. Maturities are years of 365 days, and need not be whole days.
"""

import math

import numpy as np
import QuantLib as ql
from scipy.interpolate import CubicSpline
from scipy.linalg import solve_banded
from scipy.special import ndtr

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


def american(right, spot, strike, maturity, rate, dividend, vol):
    option = ql.VanillaOption(payoff(right, strike), ql.AmericanExercise(TODAY, TODAY + 365))
    option.setPricingEngine(ql.QdFpAmericanEngine(process(spot, maturity, rate, dividend, vol)))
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


def _basket_option(combined, spot, maturity, rate, dividend, vol):
    processes = [process(s, maturity, rate, q, v) for s, q, v in zip(spot, dividend, vol, strict=True)]
    return ql.BasketOption(combined, _EXPIRY), processes


def correlations(correlation, count):
    matrix = np.broadcast_to(correlation, (count, count)).copy()
    np.fill_diagonal(matrix, 1)
    return ql.Matrix(matrix.tolist())


def basket(right, spot, weight, strike, maturity, rate, dividend, vol, correlation):
    combined = ql.AverageBasketPayoff(payoff(right, strike), ql.Array([float(each) for each in weight]))
    option, processes = _basket_option(combined, spot, maturity, rate, dividend, vol)
    option.setPricingEngine(ql.ChoiBasketEngine(processes, correlations(correlation, len(spot)), 20))
    return option.NPV()


def worst_of_two(right, spot, strike, maturity, rate, dividend, vol, correlation):
    # The engine leaves dividends out, so they go into the spots.
    spot = np.multiply(spot, np.exp(-np.multiply(dividend, maturity)))
    option, processes = _basket_option(ql.MinBasketPayoff(payoff(right, strike)), spot, maturity, rate, [0, 0], vol)
    option.setPricingEngine(ql.StulzEngine(*processes, correlation))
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


def each(pricer, trades):
    """The pricer on every row of a table."""
    return np.array([pricer(**dict(zip(trades, row, strict=True))) for row in zip(*trades.values(), strict=True)])


def random_trades(name, count, rng):
    """Trades for black-scholes, asian or barrier, uniform over what the shipped models promise."""
    spot = 10 ** rng.uniform(0, 4, count)
    trades = {"right": rng.choice(["call", "put"], count), "spot": spot, "strike": spot * rng.uniform(0.7, 1.3, count)}
    ranges = {"maturity": (0, 2), "rate": (-0.02, 0.2), "dividend": (0, 0.1), "vol": (0.08, 0.6)}
    trades |= {term: rng.uniform(*ends, count) for term, ends in ranges.items()}
    if name == "barrier":
        level = rng.uniform(0.7, 1.3, count)
        kind = np.char.add(np.where(level < 1, "down", "up"), rng.choice(["_in", "_out"], count))
        trades |= {"barrier_type": kind, "barrier": spot * level, "rebate": spot * rng.uniform(0, 0.05, count)}
    return trades


CENTRAL_HESTON = {
    **{"maturity": (0.02, 2.5), "v0": (0.01, 0.4), "kappa": (0.2, 20), "theta": (0.01, 0.3), "xi": (0.1, 4)},
    **{"rho": (-0.95, 0.2), "z": (-2.5, 1.5)},
}


def heston_sample(count, rng, ranges=CENTRAL_HESTON, least=1e-4):
    """Out-of-the-money trades at z standard deviations, worth over `least` of spot; their prices; implied vols."""
    trades = {term: rng.uniform(*ends, count) for term, ends in ranges.items()}
    t, v0, kappa, theta = (trades[term] for term in ("maturity", "v0", "kappa", "theta"))
    spread, z = np.sqrt(theta * t - (v0 - theta) * np.expm1(-kappa * t) / kappa), trades.pop("z")
    strike, ones = np.exp(spread * z), np.ones(count)
    right = np.where(strike < 1, "put", "call")
    trades |= {"right": right, "spot": ones, "strike": strike, "rate": 0 * ones, "dividend": 0 * ones}
    prices = each(heston, trades)
    kept = prices > least
    vols = list(map(implied_vol, right[kept], prices[kept], ones[kept], strike[kept], t[kept]))
    return {term: column[kept] for term, column in (trades | {"z": z}).items()}, prices[kept], np.array(vols)


def american_trades(count, rng):
    """Uniform over the shipped model's box, on a strike of 1."""
    ranges = {"spot": (0.5, 2), "maturity": (0, 2), "rate": (-0.02, 0.12), "dividend": (0, 0.12), "vol": (0.08, 0.8)}
    trades = {"right": rng.choice(["call", "put"], count), "strike": np.ones(count)}
    return trades | {term: rng.uniform(*ends, count) for term, ends in ranges.items()}


def asian_with_fixings(right, spot, strike, maturity, rate, dividend, vol, fixings, first_fixing):
    """By quadrature from the last fixing to the first. There must be two or more."""
    carry, step = rate - dividend, (maturity - first_fixing) / (fixings - 1)
    normal = np.linspace(-7, 7, 57)
    chances = np.exp(-(normal**2) / 2) / np.exp(-(normal**2) / 2).sum()
    # The put on the sum of the fixings still to come, over the last one, as a function of the log of its strike.
    logs = np.linspace(-9, math.log(fixings * strike / spot) + 8 * vol * math.sqrt(maturity) + 1, 2000)
    put = None
    for length in [step] * (fixings - 1) + [first_fixing]:
        growths = np.exp((carry - vol * vol / 2) * length + vol * math.sqrt(length) * normal)
        if put is None:
            spread, forward = vol * math.sqrt(length), math.exp(carry * length)
            up = (math.log(forward) - logs) / spread + spread / 2
            put = np.exp(logs) * ndtr(spread - up) - forward * ndtr(-up)
            continue
        left = np.exp(logs)[:, None] / growths - 1
        spline, top = CubicSpline(logs, put), math.exp(logs[-1])
        inner = spline(np.log(np.clip(left, math.exp(logs[0]), top))) + np.maximum(left - top, 0)
        put = np.where(left > math.exp(logs[0]), inner, 0) @ (chances * growths)
    value = spot / fixings * CubicSpline(logs, put)(math.log(fixings * strike / spot))
    mean = spot * np.mean(np.exp(carry * np.linspace(first_fixing, maturity, fixings)))
    return math.exp(-rate * maturity) * (value + (mean - strike) * (right == "call"))


def greeks(pricer, trades, step=1e-4):
    """By central differences. The spot moves by that share of itself."""

    def moved(term, by):
        return each(pricer, trades | {term: trades[term] + by})

    def slope(term, by):
        return (moved(term, by) - moved(term, -by)) / (2 * by)

    by = step * trades["spot"]
    gamma = (moved("spot", by) - 2 * each(pricer, trades) + moved("spot", -by)) / by**2
    others = {
        "vega": slope("vol", step),
        "time_decay": -slope("maturity", step),
        "rate_sensitivity": slope("rate", step),
    }
    return {"delta": slope("spot", by), "gamma": gamma, **others}

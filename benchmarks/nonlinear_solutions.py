"""References for equations that read their own solution. They share no code with feynkac."""

import numpy as np
import QuantLib as ql
from scipy.interpolate import CubicSpline
from scipy.signal import fftconvolve
from scipy.special import expit

TODAY, YEAR = ql.Date(1, 1, 2020), 365


def process(spot, rate, dividend, vol):
    ql.Settings.instance().evaluationDate = TODAY
    curves = (
        ql.YieldTermStructureHandle(ql.FlatForward(TODAY, each, ql.Actual365Fixed())) for each in (dividend, rate)
    )
    vols = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(TODAY, ql.NullCalendar(), vol, ql.Actual365Fixed()))
    return ql.BlackScholesMertonProcess(ql.QuoteHandle(ql.SimpleQuote(spot)), *curves, vols)


def american(t, x, vol, rate, dividend=0.0, call=0):
    """With a strike of 1, by QuantLib's fixed-point engine. Time is scaled to a year, to allow any t."""
    payoff = ql.PlainVanillaPayoff(ql.Option.Call if call else ql.Option.Put, 1.0)
    option = ql.VanillaOption(payoff, ql.AmericanExercise(TODAY, TODAY + YEAR))
    scaled = process(float(x), float(rate * t), float(dividend * t), float(vol * t**0.5))
    option.setPricingEngine(ql.QdFpAmericanEngine(scaled, ql.QdFpAmericanEngine.accurateScheme()))
    return option.NPV()


def on_dates(x, waits, vol, growth, rate, initial, on_date, reach=0.0, count=4001):
    """For one geometric motion, by convolution on a grid of its logarithm.

    `waits` run from now to each date and last to the end. `on_date(number, x, u)` gives u just before that date.
    """
    logs = np.log(x) + np.linspace(-1, 1, count) * (8 * vol * np.sqrt(sum(waits)) + abs(growth) * sum(waits) + reach)
    step, values = logs[1] - logs[0], initial(np.exp(logs))
    for number, wait in reversed(list(enumerate(waits))):
        if wait > 1e-9:
            mean, spread = (growth - vol**2 / 2) * wait, vol * np.sqrt(wait)
            half = int((abs(mean) + 7 * spread) / step) + 1
            density = np.exp(-((np.arange(half, -half - 1, -1) * step - mean) ** 2) / (2 * spread**2))
            values = np.exp(-rate * wait) * fftconvolve(np.pad(values, half, "edge"), density / density.sum(), "valid")
        if number:
            values = on_date(number - 1, np.exp(logs), values)
    return float(CubicSpline(logs, values)(np.log(x)))


def waits_for(t, dates):
    """From dates as time left to run."""
    return -np.diff([t, *sorted((date for date in dates if date < t - 1e-9), reverse=True), 0.0])


def bermudan_put(t, x, vol, rate, dates, strike=1.0, dividend=0.0):
    def pay(x):
        return np.maximum(strike - x, 0)

    return on_dates(x, waits_for(t, dates), vol, rate - dividend, rate, pay, lambda _, x, u: np.maximum(u, pay(x)))


def geometric_put(t, x, vol, rho, rate):
    """The geometric mean is itself a geometric motion, with less vol and a dividend."""
    variance = vol**2 * (rho + (1 - rho) / len(x))
    mean = np.exp(np.log(x).mean())
    return bermudan_put(t, mean, variance**0.5, rate, np.arange(12) / 12, dividend=(vol**2 - variance) / 2)


def nagumo(t, x, a, k):
    return expit(np.sqrt(k / x.shape[-1]) * x.sum(axis=-1) + k * (0.5 - a) * t)

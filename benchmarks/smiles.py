"""Smile models in vol points: the shipped ones against independent prices, and own ones fitted to their exact
quotes."""

from functools import cache, partial
from pathlib import Path

import harness
import numpy as np
import smile_solutions as solutions
from harness import show
from markets import read, some
from scipy.optimize import least_squares

import feynkac
from feynkac import market

FILES = Path(__file__).with_name("own-models")
OWN = ("cev", "displaced", "jumps", "plain-sabr")
_STRIKES = 10
shipped = cache(feynkac.load_model)


def vols_of(model, t, strikes, parameters):
    trades = {"right": "call", "spot": 1, "strike": strikes, "maturity": t, "rate": 0} | parameters
    return market.price(model, trades, greeks=False)["implied_vol"]


def show_errors(name, errors, **more):
    errors = 100 * np.abs(errors)
    figures = {"mean": errors.mean(), "median": np.median(errors), "p99": np.quantile(errors, 0.99)}
    show(name, rows=len(errors), **figures, largest=errors.max(), **more)


def draw(model, names, rng, in_logarithm=False):
    """Evenly over each range or, where its scale is so, in its logarithm."""
    inputs = [model.problem.box.inputs[name] for name in names]
    ends = {each.name: (float(each.low), float(each.high), each.log and in_logarithm) for each in inputs}
    return {
        name: low * (high / low) ** rng.random() if log else rng.uniform(low, high)
        for name, (low, high, log) in ends.items()
    }


def fourier_errors(name, count, rng, short=False):
    """Over the whole box and ±5 standard deviations, where the time value exceeds 1e-5. `short` ones have a desk's
    vols."""
    model, errors = shipped(name), []
    for _ in range(count):
        own = draw(model, model.problem.columns[1:-1], rng, short)
        t = (30 ** rng.random() if short else rng.uniform(1, 912)) / 365
        variance = own["theta"] * t - (own["v0"] - own["theta"]) * np.expm1(-own["kappa"] * t) / own["kappa"]
        variance += t * own.get("intensity", 0) * np.hypot(own.get("log_jump_mean", 0), own.get("log_jump_sd", 0)) ** 2
        strikes = np.exp(rng.uniform(-5, 5, _STRIKES) * np.sqrt(variance))
        values = solutions.bates(t, strikes, **own)
        errors.append((vols_of(model, t, strikes, own) - solutions.implied_vols(values, strikes, t))[values > 1e-5])
    return np.concatenate(errors)


def by_fourier(name, options):
    rng = np.random.default_rng(11)
    show_errors(name, fourier_errors(name, some(1000, options), rng))
    show_errors(f"{name}, 1 to 30 days", fourier_errors(name, some(500, options), rng, short=True))


def sabr_errors(count, rng):
    """The model's and Hagan's, within three standard deviations, where the time value exceeds 1e-4."""
    model, errors = shipped("sabr"), []
    for _ in range(count):
        t, own = rng.uniform(0.02, 10), draw(model, ("beta", "rho"), rng)
        own |= {"alpha": rng.uniform(0.1, 0.47), "nu": rng.uniform(0.01, 1.5) / np.sqrt(t)}
        strikes = np.exp(rng.uniform(-3, 3, _STRIKES) * own["alpha"] * np.sqrt(t))
        values = solutions.sabr(t, strikes, **own)
        vols = [vols_of(model, t, strikes, own), solutions.hagan(t, strikes, **own)]
        errors.append((vols - solutions.implied_vols(values, strikes, t))[:, values > 1e-4])
    return np.concatenate(errors, axis=1)


def sabr(options):
    own, hagan = sabr_errors(some(200, options) // (1 if options.scale >= 0.05 else 10), np.random.default_rng(11))
    show_errors("sabr", own)
    show_errors("sabr, Hagan's formula", hagan)


def published_sabr(options):
    table = read(options.data / "published" / "sabr.csv")
    sets = np.column_stack([table[name] for name in ("maturity", "alpha", "beta", "nu", "rho")])
    found = np.zeros((3, len(sets)))
    for t, *values in np.unique(sets, axis=0):
        rows, own = (sets == [t, *values]).all(axis=1), dict(zip(("alpha", "beta", "nu", "rho"), values, strict=True))
        strikes = table["strike"][rows]
        by_grid = solutions.implied_vols(solutions.sabr(t, strikes, **own), strikes, t)
        found[:, rows] = vols_of(shipped("sabr"), t, strikes, own), solutions.hagan(t, strikes, **own), by_grid
    for name, vols in zip(("model", "Hagan's formula", "finite differences"), found, strict=True):
        show_errors(f"sabr.csv, {name}", vols - table["reference"])
    show_errors("sabr.csv, model against finite differences", found[0] - found[2])


def spx_bates(options):
    """The model's fit, repriced by Fourier, against a Fourier fit to the same quotes within wider bounds."""
    chains = feynkac.read_quotes(*sorted(options.data.glob("cboe-*/*.csv")))
    for within in (None, 0.3):
        result = market.fit(shipped("bates"), chains, within=within, check=False)
        quotes, names = result.quotes, list(result.parameters)

        def misses(values, quotes=quotes, names=names, result=result):
            found = np.zeros(len(quotes))
            for rows in result.rows_by_maturity():
                t, strikes = quotes.maturity[rows[0]], quotes.strike[rows] / quotes.forward[rows]
                prices = solutions.bates(t, strikes, **dict(zip(names, values, strict=True)))
                found[rows] = solutions.implied_vols(prices, strikes, t)
            return 100 * (found - quotes.implied_vol)

        fitted = [each.value for each in result.parameters.values()]
        ends = [1e-3, 0.05, 1e-3, 0.05, -0.99, 0, -3, 1e-3], [1, 30, 1, 5, 0.5, 10, 1, 2]
        starts = fitted, [0.03, 2, 0.05, 0.9, -0.75, 0.1, -0.3, 0.2], [0.03, 2, 0.05, 0.9, -0.75, 1, -0.05, 0.05]
        best = min(harness.rms(least_squares(misses, x, bounds=ends, x_scale="jac", ftol=1e-4).fun) for x in starts)
        figures = {"own_rmse": result.rmse, "rmse": harness.rms(misses(fitted)), "best_rmse": best}
        show(f"spx bates, within {within}", quotes=len(quotes), **{key: f"{each:.4f}" for key, each in figures.items()})


def refits(model, solution, count, rng):
    """For some true parameters, each fit's largest and RMS miss of 45 exact quotes within two standard deviations."""
    box, strike, misses = model.problem.box, model.problem.document.market.strike, []
    names = [name for name, each in box.inputs.items() if name not in ("t", strike) and not each.fixed]
    unit = float(model.problem.document.market.forward)
    for _ in range(count):
        truth, parts = draw(model, names, rng), []
        for t in box.high[0] * np.array([0.04, 0.125, 0.25, 0.5, 1]):
            spread = solutions.implied_vols(solution(t, np.ones(1), **truth), 1.0, 1.0)
            ends = np.clip(
                np.log([box.inputs[strike].low / unit, box.inputs[strike].high / unit]), -2 * spread, 2 * spread
            )
            strikes = np.exp(np.linspace(*ends, 9))
            parts.append([np.full(9, t), strikes, solutions.implied_vols(solution(t, strikes, **truth), strikes, t)])
        table = dict(zip(("maturity", "strike", "implied_vol"), np.concatenate(parts, axis=1), strict=True))
        result = market.fit(model, table | {"forward": 1.0}, check=False)
        assert not result.dropped, result
        misses.append([np.abs(result.residuals).max(), result.rmse])
    return np.array(misses)


def own(name, options):
    model = harness.trained(FILES / f"{name}.toml", f"smile-{name}", 120, options)
    count = 20 if options.scale >= 0.05 else 1
    largest, rmse = refits(model, getattr(solutions, name.removeprefix("plain-")), count, np.random.default_rng(11)).T
    show(name, mean_rmse=rmse.mean(), worst_rmse=rmse.max(), median_largest=np.median(largest), largest=largest.max())


if __name__ == "__main__":
    options = harness.parser(__doc__)
    options.add_argument("--data", type=Path, help="a folder with published/ and cboe-*/")
    options.add_argument("--reuse-models", action="store_true", help="take those of the last run")
    arguments = options.parse_args()
    parts = {name: partial(by_fourier, name) for name in ("heston", "bates")} | {"sabr": sabr}
    parts |= {"published-sabr": published_sabr, "spx-bates": spx_bates} if arguments.data else {}
    parts |= {name: partial(own, name) for name in OWN}
    for name in arguments.names or parts:
        parts[name](arguments)

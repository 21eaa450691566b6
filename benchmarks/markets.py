"""The market families: errors against independent prices, fits to real quotes, and when training pays."""

import csv
import math
from functools import cache
from pathlib import Path

import fourier_fit
import numpy as np
import pricers
import QuantLib as ql
from harness import WORK, fastest, parser, rms, show, train
from scipy.optimize import least_squares

import feynkac
from feynkac import market
from feynkac.estimation.simulator import Simulator
from feynkac.estimation.steps import replicated
from feynkac.model.model import shipped_models
from feynkac.problem.sampling import structured_points, uniform_points

PRICERS = {"black-scholes": pricers.european, "asian": pricers.asian, "barrier": pricers.barrier}
shipped = cache(feynkac.load_model)


def read(path, keep=lambda row: True):
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if keep(row)]

    def column(name):
        try:
            return np.array([float(row[name]) for row in rows])
        except ValueError:
            return np.array([row[name] for row in rows])

    return {name: column(name) for name in rows[0]}


def some(count, options):
    return max(20, round(count * options.scale))


def prices(options):
    for name, pricer in PRICERS.items():
        trades = pricers.random_trades(name, some(300 if name == "asian" else 5000, options), np.random.default_rng(1))
        errors = np.abs(market.price(shipped(name), trades)["price"] - pricers.each(pricer, trades)) / trades["spot"]
        show(name, mean_over_spot=errors.mean(), largest=errors.max())
    _american(some(5000, options))
    _asian_with_fixings(some(200, options))
    _barrier_greeks(some(2000, options))
    for name in shipped_models():
        found = market.check(shipped(name), ladders=some(1000, options))
        kinds = {"monotonicity": found.monotonicity, "convexity": found.convexity}
        show(f"{name} check", **{kind: f"{v.violations}/{v.tested}, worst {v.worst:.1e}" for kind, v in kinds.items()})


def _american(count):
    trades = pricers.american_trades(count, np.random.default_rng(1))
    errors = np.abs(
        market.price(shipped("american"), trades, greeks=False)["price"] - pricers.each(pricers.american, trades)
    )
    show("american", mean_over_strike=errors.mean(), rms=rms(errors), largest=errors.max())


def _asian_with_fixings(count):
    rng = np.random.default_rng(1)
    trades = pricers.random_trades("asian", count, rng) | {"fixings": rng.choice([2, 4, 6, 12, 24, 52], count)}
    trades["first_fixing"] = trades["maturity"] * rng.random(count) ** 3
    found = market.price(shipped("asian"), trades, greeks=False)["price"]
    errors = np.abs(found - pricers.each(pricers.asian_with_fixings, trades)) / trades["spot"]
    show("asian with fixings", mean_over_spot=errors.mean(), largest=errors.max())


def unit_barriers(count):
    """Random trades on a spot of 1, with room for differences."""
    trades = pricers.random_trades("barrier", count, np.random.default_rng(2))
    trades |= {name: trades[name] / trades["spot"] for name in ("spot", "strike", "barrier", "rebate")}
    rows = (abs(trades["barrier"] - 1) > 2e-4) & (trades["maturity"] > 1e-3)
    return {name: column[rows] for name, column in trades.items()}


def _barrier_greeks(count):
    """Each against a difference of the closed form. A sign counts where the Greek exceeds 1e-4."""
    trades = unit_barriers(count)
    found, truth = market.price(shipped("barrier"), trades), pricers.greeks(pricers.barrier, trades)
    for name, right in truth.items():
        wrong = (found[name] * right < 0) & (np.abs(right) > 1e-4)
        figures = {"wrong_signs": int(wrong.sum()), "largest_of_them": np.abs(right[wrong]).max(initial=0)}
        show(f"barrier {name}", rows=len(right), error=rms(found[name] - right) / rms(right), **figures)


def _vol_errors(name, trades, vols):
    errors = 100 * np.abs(market.price(shipped("heston"), trades)["implied_vol"] - vols)
    figures = {"mean_vol_points": np.nanmean(errors), "p99": np.nanquantile(errors, 0.99), "largest": np.nanmax(errors)}
    show(name, rows=len(vols), without_a_vol=int(np.isnan(errors).sum()), **figures)


def published(options):
    table = read(options.data / "heston.csv")
    _vol_errors("heston.csv", table, table["reference_implied_vol"])
    folder = options.data / "published"
    tables = {
        "black-scholes": read(folder / "european.csv"),
        "asian": read(
            folder / "asian.csv", lambda row: (row["average"], row["fixings"]) == ("arithmetic", "continuous")
        ),
        "barrier": read(folder / "barrier.csv"),
    }
    for name, table in tables.items():
        errors = np.abs(market.price(shipped(name), table)["price"] - table["reference"]) / table["spot"]
        show(f"published {name}", rows=len(errors), mean_over_spot=errors.mean(), largest=errors.max())

    table = read(folder / "heston.csv")
    found = market.simulate(shipped("heston").problem, table)
    _in_standard_errors("published heston", found["price"], found["stderr"], table["reference"])
    with (folder / "basket.csv").open() as file:
        rows = list(csv.DictReader(file))
    estimates = [_published_basket(row) for row in rows]
    _in_standard_errors("published basket", *np.array(estimates).T, [float(row["reference"]) for row in rows])


@cache
def _general_basket(count):
    """A basket with any weights and any correlation matrix."""
    vector = {"range": [0, 1], "shape": [count]}
    numbers = dict.fromkeys(("strike", "rate", "side"), (0, 1))
    return feynkac.Problem(
        time=[0, 1],
        state={"x": vector},
        parameters={"w": vector, "vol": vector, "q": vector, "R": {**vector, "shape": [count] * 2}, **numbers},
        drift="(rate - q) * x",
        diffusion="vol * x",
        correlation="R",
        killing="rate",
        initial="max(side * (w @ x - strike), 0)",
    )


def _published_basket(row):
    columns = {"x": "spots", "w": "weights", "vol": "vols", "q": "dividends", "R": "correlation"}
    inputs, count = {name: np.array(row[label].split(), float) for name, label in columns.items()}, int(row["n_assets"])
    inputs["R"] = np.where(np.eye(count), 1, np.resize(inputs["R"], (count, count)))
    inputs |= {"t": float(row["maturity"]), "strike": float(row["strike"]), "rate": float(row["rate"])}
    estimate = feynkac.simulate(_general_basket(count), inputs, side=1 if row["right"] == "call" else -1)
    return estimate.u, estimate.stderr


def _in_standard_errors(name, values, stderr, references):
    gaps = np.abs(values - references) / stderr
    relative = np.median(stderr / references)
    show(name, rows=len(gaps), within_two=int((gaps < 2).sum()), largest=gaps.max(), median_relative_stderr=relative)


def _fourier_vols(quotes, parameters):
    def vol(strike, forward, maturity):
        right = "put" if strike < forward else "call"
        value = pricers.heston(right, forward, strike, maturity, 0, 0, *parameters)
        return pricers.implied_vol(right, max(value, 1e-12), forward, strike, maturity)

    return 100 * np.array(list(map(vol, quotes.strike, quotes.forward, quotes.maturity)))


def _against_fourier(name, result):
    def misses(parameters):
        return _fourier_vols(result.quotes, parameters) - 100 * result.quotes.implied_vol

    fitted = [parameter.value for parameter in result.parameters.values()]
    ends = [1e-4, 0.01, 1e-4, 0.01, -0.999], [2, 50, 2, 10, 0.999]
    repriced, best = (
        misses(fitted),
        least_squares(misses, fitted, bounds=ends, x_scale="jac", diff_step=1e-5, ftol=1e-5),
    )
    show(
        name,
        quotes=len(repriced),
        squares=f"{repriced @ repriced:.2f}",
        best_squares=f"{2 * best.cost:.2f}",
        rmse=f"{math.sqrt(np.mean(repriced**2)):.4f}",
        best_rmse=f"{math.sqrt(np.mean(best.fun**2)):.4f}",
        own_rmse=f"{result.rmse:.4f}",
        forwards={each.expiry: f"{each.forward:.1f}" for each in result.expiries if each.expiry},
    )


def spx(options):
    quotes = feynkac.read_quotes(*sorted(options.data.glob("cboe-*/*.csv")))
    for within in (None, 0.3):
        _against_fourier(f"spx, within {within}", market.fit(shipped("heston"), quotes, within=within, check=False))


def dax(options):
    table = read(options.data / "published" / "dax-2002-07-05.csv")
    _against_fourier("dax", market.fit(shipped("heston"), table, check=False))
    _race("dax speed", table)


def fit_speed(options):
    """The same race on a made-up surface, which needs no data."""
    truth = {"v0": 0.05, "kappa": 3.0, "theta": 0.08, "xi": 1.2, "rho": -0.6}
    maturity = np.repeat(np.array([30, 91, 182, 365, 730]) / 365, 11)
    strike = np.exp(np.tile(np.linspace(-0.4, 0.25, 11), 5) * np.sqrt(maturity))
    table = {"maturity": maturity, "strike": strike, "spot": 1 + 0 * strike, "rate": 0 * strike}
    quotes = market.Quotes.from_table(table | {"implied_vol": 0.2})
    noise = np.random.default_rng(1).normal(0, 0.3, len(strike))
    _race("made-up speed", table | {"implied_vol": (_fourier_vols(quotes, truth.values()) + noise) / 100})


def _race(name, table):
    """One warm fit from one start, without its check, against two peers that are tuned and reach the same optimum."""
    start = {"v0": 0.1, "kappa": 1.0, "theta": 0.1, "xi": 0.5, "rho": -0.5}
    days = np.round(table["maturity"] * 365).astype(int).tolist()
    rates = dict(sorted(zip(days, table["rate"].tolist(), strict=True)))
    dates = [pricers.TODAY + day for day in (0, *rates)]
    curve = ql.YieldTermStructureHandle(ql.ZeroCurve(dates, [rates[min(rates)], *rates.values()], pricers.DAYS))
    spot, flat = table["spot"][0], pricers.curve(0)

    def by_quantlib():
        model = ql.HestonModel(ql.HestonProcess(curve, flat, pricers.quote(spot), *start.values()))
        engine, helpers = ql.AnalyticHestonEngine(model, 32), []
        for day, strike, vol in zip(days, table["strike"], table["implied_vol"], strict=True):
            period, kind = ql.Period(day, ql.Days), ql.BlackCalibrationHelper.ImpliedVolError
            helpers.append(
                ql.HestonModelHelper(period, ql.NullCalendar(), spot, strike, pricers.quote(vol), curve, flat, kind)
            )
            helpers[-1].setPricingEngine(engine)
        model.calibrate(helpers, ql.LevenbergMarquardt(1e-8, 1e-6, 1e-6), ql.EndCriteria(400, 40, 1e-6, 1e-6, 1e-6))
        return sum((100 * helper.calibrationError()) ** 2 for helper in helpers)

    def by_model():
        return len(days) * market.fit(shipped("heston"), table, start=start, check=False).rmse ** 2

    def by_numpy():
        moneyness = table["strike"] / table["spot"] * np.exp(-table["rate"] * table["maturity"])
        return fourier_fit.fit(table["maturity"], moneyness, table["implied_vol"], list(start.values()))[1]

    fits = {"feynkac": by_model, "quantlib": by_quantlib, "numpy": by_numpy}
    rounds = [{key: fastest(fit, 3) for key, fit in fits.items()} for _ in range(9)]
    seconds = {key: min(each[key] for each in rounds) for key in fits}
    ratios = {f"{key}_ratio": seconds[key] / seconds["feynkac"] for key in ("quantlib", "numpy")}
    show(name, seconds=seconds, **ratios, squares={key: f"{fit():.2f}" for key, fit in fits.items()})


def baskets(options):
    for name in ("basket", "worst-of"):
        model, run = train(name, name, "--set", "d=50", "--time", 600 * options.scale)
        box, rng, figures = model.problem.box, np.random.default_rng(1), {}
        count = 16 * some(32, options)
        sets = {"uniform": uniform_points(box, count, rng), "alike": structured_points(box, count, rng, "equal")}
        if name == "basket":
            sets["equal_weights"] = sets["uniform"].copy()
            sets["equal_weights"][:, box.slices["weight"]] = 1
        for kind, points in sets.items():
            paths = 2 ** int(np.log2(some(2**16, options) + 256))
            first, second = replicated(Simulator(model.problem.equation, None, False), points, 2, paths, [1], rng)[0]
            truth = (first + second) / 2
            figures[kind] = np.abs(model.evaluate(points) - truth).mean() / truth.mean()
            figures[f"{kind}_noise"] = np.abs(first - truth).mean() / truth.mean()
        show(f"{name}, d = 50", **figures, seconds=run.seconds, megabytes=run.megabytes)


def payback(options):
    """Against one `simulate` for each price, with the fewest paths whose RMS error is the model's."""
    trained = {name: WORK / f"{name}.safetensors" for name in ("basket", "worst-of")}
    for name, source in ({name: name for name in (*PRICERS, "heston", "bates")} | trained).items():
        if isinstance(source, Path) and not source.exists():
            continue
        model = shipped(source)
        points = uniform_points(model.problem.box, 2048, np.random.default_rng(1))
        few = dict(zip(model.problem.columns, points[:16].T, strict=True))

        def simulate(paths, model=model, few=few):
            return feynkac.simulate(model.problem, few, paths=paths)

        paths, error = 64, model.accuracy.rms_error
        while (noise := math.sqrt(np.mean(simulate(paths).stderr ** 2))) > error and paths < some(2**16, options):
            paths *= 2
        # Where that many paths are not enough, the cost is carried on at the Monte Carlo rate.
        simulated = fastest(lambda paths=paths: simulate(paths), 1) / 16 * max(noise / error, 1) ** 2
        evaluated = fastest(lambda model=model, points=points: model.evaluate(points)) / len(points)
        figures = {"rms_error": error, "paths": paths, "noise": noise, "simulate_seconds": simulated}
        seconds = model.training.seconds
        show(f"{name} payback", **figures, model_seconds=evaluated, training=seconds, prices=seconds / simulated)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--data", type=Path, help="a folder with heston.csv, published/ and cboe-*/")
    arguments = options.parse_args()
    with_data = (published, dax, spx) if arguments.data else ()
    parts = {part.__name__: part for part in (prices, fit_speed, *with_data, baskets, payback)}
    for name in arguments.names or parts:
        parts[name](arguments)

"""Early exercise and semilinear equations: default models against references, and brackets against QuantLib."""

import csv
import time
from functools import partial
from pathlib import Path

import harness
import nonlinear_solutions as solutions
import numpy as np
import QuantLib as ql
from events import count, drawn
from harness import by_row, rms, trained
from scipy.optimize import brentq

import feynkac

FILES = Path(__file__).with_name("nonlinear")


def published(options, name):
    """The rows of a table in the folder of published figures, with numbers as numbers."""

    def read(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    if options.data is None:
        return []
    with (options.data / "published" / f"{name}.csv").open() as file:
        return [{key: read(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def show_family(name, model, inputs, truth, options, **more):
    """The model's errors, and how brackets on some of the points lie to the truth."""
    errors = model(**inputs) - truth
    figures = {"scaled_error": rms(errors) / truth.std(), "rms_error": rms(errors), "largest": np.abs(errors).max()}
    some = slice(count(100, options))
    found = feynkac.simulate(model, **{key: values[some] for key, values in inputs.items()})
    figures["coverage"] = np.mean(np.abs(found.u - truth[some]) <= 1.96 * found.stderr + 1e-6 * truth.std())
    if found.lower is not None:
        figures["width_over_mean"] = np.mean(found.upper - found.lower) / truth.mean()
        # The references are good to about this.
        slack = 1e-5 * truth.std()
        figures["bracketed"] = np.mean((found.lower - slack <= truth[some]) & (truth[some] <= found.upper + slack))
    harness.show(name, **figures, reported=model.accuracy.scaled_error, steps=model.training.steps, **more)


def show_rows(name, model, inputs, truth, strike):
    """On published prices."""
    inputs = {key: np.array(values) for key, values in inputs.items()}
    found, misses = feynkac.simulate(model, **inputs), (model(**inputs) - truth) / strike
    beyond = np.maximum(np.maximum(found.lower - truth, truth - found.upper), 0) / strike
    harness.show(
        name,
        rows=len(truth),
        largest_over_strike=np.abs(misses).max(),
        bracketed=int((beyond == 0).sum()),
        farthest_beyond=beyond.max(),
        widest_over_strike=((found.upper - found.lower) / strike).max(),
        reported=model.accuracy.scaled_error,
    )


def boundary_figures(model, inputs):
    """Greeks 3% to either side of the put's true exercise boundary, and how far the model's own is off."""

    def time_value(x, at, less):
        return solutions.american(x=x, **at) - (1 - x) - less

    found = {"boundary": [], "delta": [], "gamma": [], "gamma_inside": []}
    for t, vol, rate, dividend in zip(*(inputs[key] for key in ("t", "vol", "rate", "dividend")), strict=True):
        at = {"t": t, "vol": vol, "rate": rate, "dividend": dividend, "call": 0}
        price, spots = partial(solutions.american, **at), np.linspace(0.7, 1, 601)
        if t < 0.1 or price(x=0.725) > 0.275 + 1e-7:
            continue
        # The time value rises as a square from the boundary, where QuantLib's own noise would hide it.
        near, far = (brentq(time_value, 0.7, 1.1, (at, level)) for level in (2e-5, 8e-5))
        edge = 2 * near - far
        down, here, up = (price(x=1.03 * edge + bump) for bump in (-1e-3, 0, 1e-3))
        found["boundary"].append(spots[np.argmin(model.exercises(x=spots, **at))] - edge)
        found["delta"].append(model.derivative("x")(x=1.03 * edge, **at) - (up - down) / 2e-3)
        found["gamma"].append(model.derivative("x", "x")(x=1.03 * edge, **at) * 1e-6 / (up - 2 * here + down) - 1)
        found["gamma_inside"].append(model.derivative("x", "x")(x=0.97 * edge, **at))
    return {f"{name}_rms": rms(errors) for name, errors in found.items() if errors}


def american(options):
    model = trained(FILES / "american.toml", "american", 300, options)
    inputs = drawn(model, count(4096, options))
    beside = boundary_figures(model, drawn(model, count(400, options), seed=2))
    show_family("american", model, inputs, by_row(solutions.american, inputs), options, **beside)
    box = model.problem.box
    rows = [row for row in published(options, "american-put") if "year" not in row["exercise"]]
    table = {"t": "maturity", "vol": "vol", "rate": "rate", "dividend": "dividend"}
    inputs = {key: np.array([row[column] for row in rows]) for key, column in table.items()}
    inputs |= {"x": np.array([row["spot"] / row["strike"] for row in rows]), "call": np.zeros(len(rows))}
    if (inside := ~box.outside(box.gather(inputs)).any(axis=-1)).any():
        truth = np.array([row["reference"] / row["strike"] for row in rows])
        inputs = {key: values[inside] for key, values in inputs.items()}
        show_rows(f"american, published, of {len(rows)}", model, inputs, truth[inside], 1.0)


def bermudan_put(options):
    model = trained(FILES / "bermudan-put.toml", "bermudan-put", 60, options)
    inputs, price = (
        drawn(model, count(256, options)),
        partial(solutions.bermudan_put, dates=np.arange(100) / 50, strike=40),
    )
    show_family("bermudan-put", model, inputs, by_row(price, inputs), options)
    if rows := [row for row in published(options, "american-put") if "year" in row["exercise"]]:
        t, x, vol, rate, truth = (
            [row[key] for row in rows] for key in ("maturity", "spot", "vol", "rate", "reference")
        )
        show_rows("bermudan-put, published", model, {"t": t, "x": x, "vol": vol, "rate": rate}, truth, 40)


def geometric_put(options):
    model = trained(FILES / "geometric-put.toml", "geometric-put", 300, options)
    inputs = drawn(model, count(1024, options))
    show_family("geometric-put", model, inputs, by_row(solutions.geometric_put, inputs), options)


def heston_put(options):
    model = trained(FILES / "heston-put.toml", "heston-put", 60, options)
    if rows := published(options, "american-heston-put"):
        table = {"t": "maturity", "x": "spot", "v": "v0", "xi": "xi", "rho": "rho", "rate": "rate"}
        inputs = {key: [row[column] for row in rows] for key, column in table.items()}
        show_rows("heston-put", model, inputs, [row["reference"] for row in rows], 10)


def merton_put(options):
    model = trained(FILES / "merton-put.toml", "merton-put", 60, options)
    if rows := [row for row in published(options, "merton") if row["exercise"] == "american"]:
        table = {"t": "maturity", "x": "spot", "m": "log_jump_mean"} | {
            key: key for key in ("strike", "vol", "intensity")
        }
        inputs = {key: [row[column] for row in rows] for key, column in table.items()}
        show_rows("merton-put", model, inputs, [row["reference"] for row in rows], np.array(inputs["strike"]))


def max_call_model(d, options):
    return trained("max-call", f"max-call-{d}", 300, options, "--set", f"d={d}")


def max_call(d, options):
    model, at = max_call_model(d, options), {"t": 3, "vol": 0.2, "dividend": 0.1, "rho": 0}
    for row in (row for row in published(options, "bermudan-max-call") if row["d"] == d):
        value, found = model(x=row["spot"], **at), feynkac.simulate(model, x=row["spot"], **at)
        low, high = row["ci95_low"], row["ci95_high"]
        harness.show(
            f"max-call, d = {d}, spot {row['spot']:g}",
            model=f"{value:.3f}",
            bracket=f"{found.lower:.3f} to {found.upper:.3f}",
            published=f"{low} to {high}",
            beyond_published=max(low - value, value - high, 0) / low,
            overlaps=bool(found.lower <= high and low <= found.upper),
            reported=model.accuracy.scaled_error,
            steps=model.training.steps,
        )


def at_published_point(name, problem, inputs, truth, options):
    model = trained(problem, name, 120, options)
    value, found = model(**inputs), feynkac.simulate(model, **inputs)
    figures = {"model": f"{value:.6g}", "simulated": f"{found.u:.6g} +- {found.stderr:.2g}"}
    harness.show(
        name, **figures, off_by=abs(value / truth - 1), reported=model.accuracy.scaled_error, steps=model.training.steps
    )


def nagumo(options):
    model = trained(FILES / "nagumo.toml", "nagumo", 120, options)
    inputs = drawn(model, count(4096, options))
    show_family("nagumo", model, inputs, solutions.nagumo(**inputs), options)


def longstaff_schwartz(paths, order, seed):
    """QuantLib's price of the published max-call at d = 5, with a quarter as many paths again to fit its rule."""
    processes = [solutions.process(100.0, 0.05, 0.1, 0.2) for _ in range(5)]
    exercise = ql.AmericanExercise(solutions.TODAY, solutions.TODAY + 3 * solutions.YEAR)
    option = ql.BasketOption(ql.MaxBasketPayoff(ql.PlainVanillaPayoff(ql.Option.Call, 100.0)), exercise)
    settings = {"timeSteps": 9, "antitheticVariate": True, "requiredSamples": paths, "seed": seed}
    settings |= {"nCalibrationSamples": paths // 4, "polynomOrder": order}
    assets = ql.StochasticProcessArray(processes, ql.Matrix(np.eye(5).tolist()))
    option.setPricingEngine(ql.MCAmericanBasketEngine(assets, "pseudorandom", **settings))
    return option.NPV()


def against_quantlib(options):
    """RMS errors over seeds, from the middle of the interval of Becker, Cheridito and Jentzen (2019)."""
    model, at, truth = max_call_model(5, options), {"t": 3, "x": 100, "vol": 0.2, "dividend": 0.1, "rho": 0}, 26.156

    def race(name, price, seeds):
        started, found = time.perf_counter(), np.array([price(seed) for seed in range(1, seeds + 1)])
        harness.show(name, seconds=(time.perf_counter() - started) / seeds, rms_error=rms(found - truth))

    def farther_end(paths, seed):
        found = feynkac.simulate(model, paths=paths, seed=seed, **at)
        return max(found.lower, found.upper, key=lambda end: abs(end - truth))

    farther_end(16, 0)
    for paths in (16, 64):
        race(f"bracket's farther end, {paths} paths", partial(farther_end, paths), count(20, options))
    for paths, order in ((2**11, 2), (2**13, 2), (2**15, 2), (2**15, 3))[: 4 if options.scale >= 1 else 1]:
        race(f"quantlib, {paths} paths, order {order}", partial(longstaff_schwartz, paths, order), 4)


PARTS = {
    "american": american,
    "bermudan-put": bermudan_put,
    "geometric-put": geometric_put,
    "heston-put": heston_put,
    "merton-put": merton_put,
    **{f"max-call-{d}": partial(max_call, d) for d in (2, 5, 20, 50)},
    "against-quantlib": against_quantlib,
    # Han, Jentzen and E (2018). Allen-Cahn's value is recomputed from the radial equation.
    "allen-cahn": partial(at_published_point, "allen-cahn", "allen-cahn", {"t": 0.3, "x": 0, "a": 1}, 0.0527814),
    "default-risk": partial(
        at_published_point, "default-risk", FILES / "default-risk.toml", {"t": 1, "x": 100, "recovery": 2 / 3}, 57.3
    ),
    "nagumo": nagumo,
}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--data", type=Path, help="a folder whose published/ holds tables of published prices")
    parser.add_argument("--reuse-models", action="store_true", help="measure the models of the last run again")
    options = parser.parse_args()
    for name in options.names or PARTS:
        PARTS[name](options)

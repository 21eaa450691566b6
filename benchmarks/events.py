"""Products with dates, jumps and curves: default models against references, and `simulate` against QuantLib."""

import time

import event_pricers
import harness
import numpy as np
import QuantLib as ql
from harness import by_row, rms
from scipy.optimize import brentq
from scipy.stats import norm

import feynkac
from feynkac.problem.sampling import uniform_points

DAY = 1 / 365


def drawn(model, count, seed=1):
    """Uniform points, by input."""
    box = model.problem.box
    points = uniform_points(box, count, np.random.default_rng(seed))
    return {name: points[:, part].reshape(count, *box.inputs[name].shape) for name, part in box.slices.items()}


def trained(problem, name, seconds, options):
    path = harness.WORK / f"{name}.safetensors"
    if options.reuse_models and path.exists():
        return feynkac.load_model(path)
    return harness.train(problem, name, "--time", seconds * options.scale)[0]


def count(full, options):
    return max(4, int(full * min(1, 20 * options.scale)))


def show_errors(name, model, inputs, truth, **more):
    errors = model(**inputs) - truth
    figures = {"scaled_error": rms(errors) / truth.std(), "mean_error": np.abs(errors).mean()}
    harness.show(name, **figures, largest=np.abs(errors).max(), reported=model.accuracy.scaled_error, **more)


def greeks_before_a_date(model, price, inputs, bump):
    """The RMS errors of delta and gamma over their RMS, a day before each month's end."""
    inputs = {**inputs, "t": np.floor(12 * inputs["t"]) / 12 + DAY}
    down, here, up = (by_row(price, {**inputs, "x": inputs["x"] + side * bump}) for side in (-1, 0, 1))
    truths = {"delta": (up - down) / (2 * bump), "gamma": (up - 2 * here + down) / bump**2}
    found = {"delta": model.derivative("x")(**inputs), "gamma": model.derivative("x", "x")(**inputs)}
    return {f"{name}_a_day_before": rms(found[name] - truth) / rms(truth) for name, truth in truths.items()}


def monthly_dates(t):
    left = np.arange(11, -1, -1) / 12
    return t - left[left < t]


def merton(options):
    model = trained("merton", "merton", 120, options)
    inputs = drawn(model, 4096)
    show_errors("merton", model, inputs, event_pricers.merton_call(**inputs))


def watched_barrier(options):
    def price(t, x, vol, rate):
        return event_pricers.watched_call(monthly_dates(t), x, 1, 0.9, vol, rate)

    model = trained(harness.PROBLEMS / "watched-barrier.toml", "watched-barrier", 120, options)
    inputs = drawn(model, count(1024, options))
    greeks = greeks_before_a_date(model, price, drawn(model, count(256, options), seed=2), 1e-4)
    show_errors("watched-barrier", model, inputs, by_row(price, inputs), **greeks)


def discrete_asian(options):
    def price(t, x, accrued, vol, rate):
        return event_pricers.asian_call(monthly_dates(t), x, 1 - accrued, 1 / 12, vol, rate)

    model = trained("discrete-asian", "discrete-asian", 120, options)
    inputs = drawn(model, count(128, options))
    show_errors("discrete-asian", model, inputs, by_row(price, inputs))


def autocallable(options):
    model = trained("autocallable", "autocallable", 600, options)
    price = event_pricers.Autocallable(2**18 if options.scale >= 0.05 else 2**10)
    inputs, figures = drawn(model, count(512, options)), {}
    anytime = drawn(model, count(128, options), seed=2)
    soon = {**anytime, "t": np.floor(4 * anytime["t"]) / 4 + DAY}
    for name, column, at, bump in [
        ("delta", "x", anytime, 0.004),
        ("vega", "vol", anytime, 0.01),
        ("delta_a_day_before", "x", soon, 0.002),
    ]:
        down, up = (by_row(price, {**at, column: at[column] + [side * bump, 0, 0]}) for side in (-1, 1))
        truth = (up - down) / (2 * bump)
        figures[name] = rms(model.derivative(f"{column}_0")(**at) - truth) / rms(truth)
    show_errors("autocallable", model, inputs, by_row(price, inputs), **figures)


def local_vol(options):
    model = trained("local-vol", "local-vol", 600, options)
    constants, rng = model.problem.equation.constants, np.random.default_rng(3)

    def prices(t, strikes, vols):
        return event_pricers.local_vol_calls(t, strikes, constants["times"], constants["levels"], vols)

    def implied(price, t, strike):
        def miss(vol):
            return event_pricers.black(1, strike, vol * np.sqrt(t)) - price

        return brentq(miss, 1e-4, 5) if miss(1e-4) < 0 else 0.0

    surfaces, errors = drawn(model, count(256, options)), []
    for t, vols in zip(surfaces["t"], surfaces["vols"], strict=True):
        strikes = np.exp(rng.uniform(-2, 2, 8) * implied(prices(t, 1.0, vols), t, 1) * np.sqrt(t))
        strikes = strikes[(strikes > 0.5) & (strikes < 1.8)]
        pairs = zip(model(t=t, K=strikes, vols=vols), prices(t, strikes, vols), strikes, strict=True)
        errors += [100 * abs(implied(found, t, K) - implied(truth, t, K)) for found, truth, K in pairs]
    harness.show("local-vol", mean_vol_points=np.mean(errors), p99_vol_points=np.quantile(errors, 0.99))

    # A skew that flattens with time, quoted at 8 maturities and 15 strikes each.
    skew = np.outer([1, 0.9, 0.8, 0.65, 0.5], [0.14, 0.07, 0, -0.04, -0.02])
    vols, maturities = 0.22 + skew + 0.01 * constants["times"][:, None], [0.1, 0.25, 0.4, 0.5, 0.75, 1, 1.5, 2]
    strikes = [np.clip(np.exp(np.linspace(-2.5, 2, 15) * 0.24 * np.sqrt(t)), 0.5, 1.8) for t in maturities]
    table = {"t": np.repeat(maturities, 15), "K": np.ravel(strikes)}
    table["u"] = np.ravel([prices(t, row, vols) for t, row in zip(maturities, strikes, strict=True)])
    started = time.perf_counter()
    fit = feynkac.calibrate(model, table, check=False)
    seconds = time.perf_counter() - started
    found, stderr = np.array([(each.value, each.stderr) for each in fit.parameters.values()]).T
    again = np.ravel([prices(t, row, found.reshape(5, 5)) for t, row in zip(maturities, strikes, strict=True)])
    spreads = 0.24 * np.sqrt(table["t"])
    vegas = norm.pdf(np.log(table["K"]) / spreads - spreads / 2) * np.sqrt(table["t"])
    misses, told = 100 * np.abs(found - vols.ravel()), np.isfinite(stderr)
    harness.show(
        "local-vol, calibrated",
        seconds=seconds,
        repriced_vol_points=100 * np.mean(np.abs(again - table["u"]) / vegas),
        median_node_vol_points=np.median(misses),
        nodes_identified=int(told.sum()),
        their_median_stderr=100 * np.median(stderr[told]) if told.any() else None,
        their_largest_miss=misses[told].max(initial=0),
        nodes_beyond_two_stderr=int((misses > 200 * stderr).sum()),
    )


def against_quantlib(options):
    """Monthly fixings or watches for a year. Each side's error is its true RMS error over the same contracts."""
    today, dates, rng = ql.Date(1, 1, 2027), np.arange(1, 13) / 12, np.random.default_rng(0)
    ql.Settings.instance().evaluationDate = today
    contracts = rng.uniform([85, 0.15], [115, 0.45], (count(24, options), 2))

    def process(vol):
        rate = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.04, ql.Actual360()))
        vols = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), vol, ql.Actual360()))
        return ql.BlackScholesProcess(ql.QuoteHandle(ql.SimpleQuote(100)), rate, vols)

    def call(strike):
        return ql.PlainVanillaPayoff(ql.Option.Call, strike), ql.EuropeanExercise(today + 360)

    # Of QuantLib's options, Sobol points with a bridge are the best for both, and a control variate for the Asian.
    def asian(strike, vol, paths):
        fixings = [today + 30 * month for month in range(1, 13)]
        option = ql.DiscreteAveragingAsianOption(ql.Average.Arithmetic, 0.0, 0, fixings, *call(strike))
        settings = {"brownianBridge": True, "controlVariate": True, "requiredSamples": paths - 1}
        option.setPricingEngine(ql.MCDiscreteArithmeticAPEngine(process(vol), "lowdiscrepancy", **settings))
        return option.NPV()

    def barrier(strike, vol, paths):
        option = ql.BarrierOption(ql.Barrier.DownOut, 90, 0, *call(strike))
        settings = {"timeSteps": 12, "brownianBridge": True, "isBiased": True, "requiredSamples": paths - 1}
        option.setPricingEngine(ql.MCBarrierEngine(process(vol), "lowdiscrepancy", **settings))
        return option.NPV()

    def ours(state, initial, **event):
        problem = feynkac.Problem(
            time=1,
            state=state,
            parameters={"K": (80, 120), "vol": (0.1, 0.5)},
            drift={"x": "0.04 * x"},
            diffusion={"x": "vol * x"},
            killing=0.04,
            initial=initial,
            events=[{"t": "arange(12) / 12", **event}],
        )
        return lambda K, vol, paths: feynkac.simulate(problem, K=K, vol=vol, paths=paths, seed=int(1e4 * K)).u

    def measured(price, truth, paths):
        price(*contracts[0], paths)
        started = time.perf_counter()
        errors = [price(*contract, paths) for contract in contracts] - truth
        return rms(errors), (time.perf_counter() - started) / len(contracts)

    races = {
        "asian": (
            asian,
            ours({"x": 100, "total": 0}, "max(total / 12 - K, 0)", set={"total": "total + x"}),
            [event_pricers.asian_call(dates, 100, K, 1 / 12, vol, 0.04) for K, vol in contracts],
        ),
        "barrier": (
            barrier,
            ours({"x": 100}, "max(x - K, 0)", when="x <= 90", stop=True),
            [event_pricers.watched_call(dates, 100, K, 90, vol, 0.04) for K, vol in contracts],
        ),
    }
    most = 20 if options.scale >= 0.05 else 14
    for name, (peer, own, truth) in races.items():
        errors, seconds = np.log([measured(own, np.array(truth), 2**power) for power in range(10, most)]).T
        for power in range(14, most + 1, 3):
            error, taken = measured(peer, np.array(truth), 2**power)
            # The time at which our error, as the least so far, has fallen to theirs.
            needed = np.exp(np.interp(-np.log(error), -np.minimum.accumulate(errors), seconds))
            harness.show(f"{name}, 2^{power} paths", error=error, quantlib=taken, feynkac=needed, ratio=taken / needed)


PARTS = [merton, watched_barrier, discrete_asian, autocallable, local_vol, against_quantlib]

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--reuse-models", action="store_true", help="measure the models of an earlier run")
    options = parser.parse_args()
    for part in PARTS:
        if not options.names or part.__name__.replace("_", "-") in options.names:
            part(options)

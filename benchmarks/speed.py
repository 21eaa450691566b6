"""Where a training step's time goes, and the speed of evaluation and simulation, each as a ratio within this run."""

import math
from functools import cache, partial

import jax
import numpy as np
import pricers
import QuantLib as ql
from harness import WORK, fastest, parser, show, train
from scipy.special import expit
from threadpoolctl import threadpool_limits

import feynkac
from feynkac.cores import in_parallel
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.training.descent import Descent
from feynkac.training.labels import LabelSource
from feynkac.training.recipes import recipe_for
from feynkac.training.settings import Settings
from feynkac.training.team import Team

FAMILIES = ("black-scholes-put", "affine-basket-put", "heat-paraboloid", "heat-gaussian")


@cache
def product_rate():
    """Operations a second in a large single-precision matrix product, on all cores."""
    matrix = np.ones((2048, 2048), np.float32)
    on_device = jax.device_put(matrix)
    seconds = min(fastest(lambda: matrix @ matrix), fastest(lambda: (on_device @ on_device).block_until_ready()))
    show("matrix product", gflops=2 * 2048**3 / seconds / 1e9)
    return 2 * 2048**3 / seconds


def step(scale):
    for name in FAMILIES if scale >= 1 else FAMILIES[:1]:
        with threadpool_limits(1):
            figures = _account(feynkac.load_problem(name), Settings(time=120 if name == FAMILIES[0] else 600))
        products = figures.pop("flops") / product_rate() * 1e3
        show(f"{name}, milliseconds a step", **figures, products_alone=products)


def _account(problem, settings):
    plans, rng = [], np.random.default_rng(0)
    planning = fastest(lambda: plans.append(recipe_for(settings).plan(problem.task)), 1)
    plan = plans[0]
    source = LabelSource(problem.equation, plan.labels, plan.batch, plan.network.work)
    descent = Descent(problem.task, plan, recipe_for(settings), Team(), source.steps)
    chunk, state, rates = source.chunk(0, 0), descent.initial_state(), np.full(source.steps, 1e-4)
    points, chunk = chunk.points.reshape(source.size, -1), chunk._replace(readings=descent.read(chunk.points))

    def advance():
        descent.advance(state, chunk, rates, 0, source.steps)

    def gradients(weights):
        return jax.lax.map(lambda batch: jax.grad(descent.loss, has_aux=True)(weights, {}, None, batch)[0], chunk)

    compiling, gradients = fastest(advance, 1), jax.jit(gradients)
    network = fastest(lambda: jax.block_until_ready(gradients(state.weights)))
    seconds = {
        "points": fastest(lambda: source.draw(mixed_points, source.size, rng)),
        "noise_and_paths": fastest(lambda: source.simulate(points, rng)),
        "features": fastest(lambda: descent.read(chunk.points)),
        "network": network,
        "optimiser": fastest(advance) - network,
    }
    figures = {part: 1e3 * each / source.steps for part, each in seconds.items()}
    sizes = {"batch": plan.batch, "paths": plan.labels.paths, "time_steps": plan.labels.time_steps}
    return figures | sizes | {"preparing_seconds": planning + compiling, "flops": 6 * plan.network.size * plan.batch}


def _bare(network, weights, features):
    """The network alone, in NumPy."""
    matrices, shifts, ends, deeper = iter(weights["hidden"]), iter(weights["shift"]), [], []
    for hidden, depth in zip(
        np.split(features @ weights["first"], network.levels)[::-1], network.depths[::-1], strict=True
    ):
        chain = []
        for i in range(1, depth):
            hidden = hidden + next(shifts)
            hidden = (hidden * expit(hidden)) @ next(matrices) + (deeper[2 * i - 1] if deeper else 0)
            chain.append(hidden)
        hidden, deeper = hidden + next(shifts), chain
        ends.append(hidden * expit(hidden))
    return np.concatenate(ends) @ weights["last"] + features @ weights["direct"]


def evaluation(scale):
    """On the basket that families.py trained, or else on a short training's."""
    path = WORK / "affine-basket-put-0.safetensors"
    model = feynkac.load_model(path) if path.exists() else train(FAMILIES[1], "speed", "--time", 120 * scale)[0]
    box, count = model.problem.box, max(4096, round(2**18 * min(scale, 1)))
    points = uniform_points(box, count, np.random.default_rng(1))
    named = {name: points[:, box.positions[name]].copy() for name in box.inputs}
    each = fastest(lambda: model(**named), 5) / count
    network, features = jax.jit(model.network), jax.device_put(np.ones((2048, model.network.inputs), np.float32))

    def network_alone():
        in_parallel(lambda _: np.asarray(network(model.weights, features)), range(0, count, 2048))

    parts = {"unchecked": fastest(lambda: model.evaluate(points), 5), "network_alone": fastest(network_alone, 5)}
    times = {"call": each} | {part: seconds / count for part, seconds in parts.items()}
    shares = {part: 2 * model.network.size / seconds / product_rate() for part, seconds in times.items()}
    show("large batches", microseconds=1e6 * each, share_of_product_rate=shares)

    few, paths = {name: values[:8] for name, values in named.items()}, 64
    error = math.sqrt(max(model.accuracy.rms_error**2 - model.accuracy.reference_noise**2, 1e-12))
    while math.sqrt(np.mean(feynkac.simulate(model.problem, few, paths=paths).stderr ** 2)) > error and paths < 2**17:
        paths *= 2
    simulated = fastest(lambda: feynkac.simulate(model.problem, few, paths=paths), 1) / 8
    show("against simulate", rms_error=error, paths=paths, simulate_seconds=simulated, ratio=simulated / each)

    one, weights = {name: values[0] for name, values in named.items()}, jax.device_get(model.weights)
    features = np.ones(model.network.inputs, np.float32)
    call, bare = fastest(lambda: model(**one), 500), fastest(lambda: _bare(model.network, weights, features), 500)
    show("one call", microseconds=1e6 * call, numpy_microseconds=1e6 * bare, ratio=call / bare)


def monte_carlo(scale):
    """Basket puts near the money. Each side's time for an RMS error of 1e-5 is read off a line through its runs."""
    for count in (3, 5, 50) if scale >= 1 else (3,):
        _against_quantlib(count, 2 ** np.arange(12, 18) if scale >= 1 else 2 ** np.arange(8, 10))


def _against_quantlib(count, path_counts):
    spots, vols, strikes = np.linspace(0.9, 1.1, count), np.linspace(0.15, 0.45, count), np.linspace(0.9, 1.1, 8)
    problem = feynkac.load_problem("basket", {"d": count})
    processes = [pricers.process(spot, 1, 0, 0, vol) for spot, vol in zip(spots, vols, strict=True)]
    array = ql.StochasticProcessArray(processes, pricers.correlations(0.4, count))

    def ours(paths, seed=0):
        inputs = {"t": 1, "x": spots, "vol": vols, "weight": 1, "correlation": 0.4, "strike": strikes}
        return feynkac.simulate(problem, inputs, paths=paths, seed=seed).u

    def one_of_theirs(strike, paths):
        payoff = ql.AverageBasketPayoff(pricers.payoff("put", strike), count)
        option = ql.BasketOption(payoff, ql.EuropeanExercise(pricers.TODAY + 365))
        option.setPricingEngine(ql.MCEuropeanBasketEngine(array, "ld", timeSteps=1, requiredSamples=paths - 1, seed=1))
        return option.NPV()

    def theirs(paths):
        return np.array([one_of_theirs(strike, paths) for strike in strikes])

    def cost(prices, counts, repeats):
        errors = [np.sqrt(np.mean((prices(paths) - truth) ** 2)) for paths in counts.tolist()]
        seconds = [fastest(partial(prices, paths), repeats) / len(strikes) for paths in counts.tolist()]
        needed = np.polyval(np.polyfit(np.log(errors), np.log(counts), 1), math.log(1e-5))
        return math.exp(needed), math.exp(np.interp(needed, np.log(counts), np.log(seconds)))

    truth = ours(16 * path_counts[-1], seed=99)
    (paths, fast), (their_paths, slow) = cost(ours, path_counts, 3), cost(theirs, path_counts // 2, 1)
    figures = {"paths": paths, "quantlib_paths": their_paths, "seconds": fast, "quantlib_seconds": slow}
    show(f"simulate, {count} assets", **figures, ratio=slow / fast)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    parts = {part.__name__: part for part in (step, evaluation, monte_carlo)}
    for name in arguments.names or parts:
        parts[name](arguments.scale)

"""Derivatives, calibration, Sobol indices and large tables."""

from functools import cache

import numpy as np
from harness import PROBLEMS, exact, fastest, parser, show, train
from scipy.optimize import least_squares
from scipy.stats import norm

import feynkac
from feynkac.problem.sampling import uniform_points


@cache
def put(scale):
    return train("black-scholes-put", "put", "--time", 60 * scale)[0]


def greeks(scale):
    t, x, sigma, strike = np.random.default_rng(1).uniform([0.05, 9, 0.1, 10], [1, 10, 0.6, 12], (10_000, 4)).T
    width = sigma * np.sqrt(t)
    d = np.log(x / strike) / width + width / 2

    def miss(truth, *names):
        return np.abs(put(scale).derivative(*names)(t=t, x=x, sigma=sigma, K=strike) - truth).mean()

    delta, vega, gamma = -norm.cdf(-d), x * norm.pdf(d) * np.sqrt(t), norm.pdf(d) / (x * width)
    show("greeks", delta=miss(delta, "x"), vega=miss(vega, "sigma"), gamma=miss(gamma, "x", "x"))


def gamma_at_strike(scale):
    model, _ = train(PROBLEMS / "call.toml", "call", "--time", 60 * scale)
    t, sigma, rate, strike = np.random.default_rng(1).uniform([0.1, 0.1, 0, 90], [1, 0.6, 0.1, 110], (10_000, 4)).T
    width = sigma * np.sqrt(t)
    truth = norm.pdf(rate * t / width + width / 2) / (strike * width)
    errors = np.abs(model.derivative("x", "x")(t=t, x=strike, sigma=sigma, r=rate, K=strike) / truth - 1)
    show("gamma-at-strike", mean_relative=errors.mean(), largest_relative=errors.max())


def observations(problem, noise, rng):
    """100 prices that share one sigma and one strike, and those two."""
    points = uniform_points(problem.box, 100, rng)
    points[:, 2:] = truth = rng.uniform([0.15, 10.2], [0.55, 11.8])
    return {"t": points[:, 0], "x": points[:, 1], "u": exact(problem, points) + noise * rng.normal(size=100)}, truth


def calibration(scale):
    model, rng = put(scale), np.random.default_rng(1)
    for noise in (0.01, 0.001):
        covered = []
        for _ in range(max(round(200 * scale), 5)):
            table, truth = observations(model.problem, noise, rng)
            found = feynkac.calibrate(model, table | {"sd": np.full(100, noise)}, check=False).parameters.values()
            covered.append([abs(p.value - true) <= 1.96 * p.stderr for p, true in zip(found, truth, strict=True)])
        show(f"coverage, noise {noise}", **dict(zip(("sigma", "K"), np.mean(covered, axis=0), strict=True)))

    def by_model():
        return [p.value for p in feynkac.calibrate(model, table, check=False).parameters.values()]

    # One start and common noise, with the fewest paths that match the model's RMS error.
    def by_simulation():
        def residuals(values):
            inputs = {"t": table["t"], "x": table["x"], "sigma": values[0], "K": values[1]}
            return feynkac.simulate(model.problem, inputs, paths=paths).u - table["u"]

        return least_squares(residuals, [0.35, 11], bounds=([0.1, 10], [0.6, 12])).x

    paths, inputs = 64, {"t": table["t"], "x": table["x"], "sigma": truth[0], "K": truth[1]}
    while np.sqrt(np.mean(feynkac.simulate(model.problem, inputs, paths=paths).stderr ** 2)) > model.accuracy.rms_error:
        paths *= 2
    fast, slow = fastest(by_model), fastest(by_simulation)
    apart = np.abs(by_model() - by_simulation()).max()
    show("calibration speed", model_seconds=fast, simulate_seconds=slow, ratio=slow / fast, paths=paths, apart=apart)


def sobol(scale):
    parameters = {"a": [0, 1], "b": [0, 1]}
    problem = feynkac.Problem(
        time=[0, 1], state={"x": 0}, parameters=parameters, diffusion=1, initial="1e4 + a + 2 * b + x"
    )
    result = feynkac.sensitivity(feynkac.train(problem, steps=max(round(1000 * scale), 100)))
    show("sobol", **{name: str(index) for name, index in result.first_order.items()}, below=result.below_model_error)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    parts = {part.__name__: part for part in (greeks, gamma_at_strike, calibration, sobol)}
    for name in arguments.names or parts:
        parts[name](arguments.scale)

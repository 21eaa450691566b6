"""How often the 95% interval of `simulate` holds the truth, on problems that are built to fool it.

Each has a closed form or a grid solution, and is simulated with default settings at random points of its box.
"""

import logging
import time
from functools import cache

import grid_solver
import numpy as np
from harness import exact, parser, show

import feynkac
from feynkac.problem.sampling import uniform_points

PAIR = {"range": [-0.5, 0.5], "shape": [2]}
PRICE = {"x": [80, 120]}
BLACK = "x * normal_cdf(log(x / 100) / w + w / 2) - 100 * normal_cdf(log(x / 100) / w - w / 2)"
# On the half line, from x to 0 by t.
HIT = "2 * normal_cdf(-x / sqrt(t))"


def case(truth, state=None, t=1, parameters=None, definitions=None, **equation):
    """`truth` is a formula, or a function from the points to the values."""
    known = {"exact": truth} if isinstance(truth, str) else {}
    state, equation = state or {"x": [0, 1]}, {"diffusion": 1, "initial": "x"} | equation
    problem = feynkac.Problem(time=t, state=state, parameters=parameters, definitions=definitions, **equation, **known)
    return problem, (lambda points: exact(problem, points)) if known else truth


def on_grid(ends, horizon, initial, diffusion, **coefficients):
    @cache
    def solution():
        # An even number of nodes, so that a jump at the middle lies between two.
        x = np.linspace(*ends, 8000)
        return x, grid_solver.solve(x, grid_solver.graded(horizon, 1500), initial, diffusion, **coefficients)

    return lambda points: np.interp(points[:, 1], *solution())


def constant(value):
    return lambda x, t: value + 0 * x


def in_time():
    call = {"state": PRICE, "initial": "max(x - 100, 0)"}
    date = {"c": [0.1, 0.9]}
    return {
        "a burst of volatility": case(
            BLACK,
            parameters=date,
            definitions={"w": "sqrt(0.0625 * 0.996 + 0.004)"},
            diffusion="x * where(elapsed > c and elapsed < c + 0.004, 1, 0.25)",
            **call,
        ),
        "a coupon": case(
            f"1 + {BLACK}",
            parameters=date,
            definitions={"w": "0.2"},
            diffusion="0.2 * x",
            source="365 * (elapsed > c - 1 / 365) * (elapsed <= c)",
            **call,
        ),
        "a dose": case(
            "(x * exp(-3) + 1000 * (exp(0.001) - 1) * exp(-0.1 * (30 - 30 * c)))^2 + 0.05 * (1 - exp(-6))",
            t=30,
            parameters=date,
            drift="-0.1 * x + 100 * (elapsed > 30 * c and elapsed < 30 * c + 0.01)",
            diffusion=0.1,
            initial="x^2",
        ),
        "a window by abs": case(
            "cos(x + 1) * exp(-1 / 2)", parameters=date, drift="5e4 * (abs(t - c) < 1e-5)", initial="cos(x)"
        ),
        "a triangle": case(
            "exp(-1) * x^2 + exp(-1)", parameters=date, killing="1e3 * max(1 - abs(t - c) * 1e3, 0)", initial="x^2"
        ),
        "a smooth pulse": case(
            "cos(x + sqrt(pi)) * exp(-1 / 2)",
            parameters=date,
            drift="1e4 * exp(-((elapsed - c) * 1e4)^2)",
            initial="cos(x)",
        ),
        "a pulse between two tanh": case(
            "cos(x) * exp(-1)",
            parameters=date,
            diffusion="sqrt(1 + 500 * (tanh((t - c) * 1e4) - tanh((t - c - 0.001) * 1e4)))",
            initial="cos(x)",
        ),
        "a square wave": case("cos(x + 1 / 3) * exp(-1 / 2)", drift="sin(16 * pi * elapsed) > 0.5", initial="cos(x)"),
        "a fast wave": case("cos(x) * exp(-1 / 4)", diffusion="cos(64 * pi * elapsed)", initial="cos(x)"),
        "a wall that appears": case(
            "normal_cdf(x / sqrt(c))",
            parameters=date,
            inside="x > where(abs(elapsed - c) < 1e-10, 0, -50)",
            initial=1,
        ),
    }


def in_state():
    def conductivity(x):
        return 2.5 + 1.5 * np.tanh(x / 0.04)

    near = {"x": [-0.3, 0.3]}
    return {
        "a layer between two materials": case(
            on_grid(
                (-4, 4),
                0.1,
                lambda x: x > 0,
                lambda x, t: np.sqrt(2 * conductivity(x)),
                drift=lambda x, t: 37.5 / np.cosh(x / 0.04) ** 2,
            ),
            near,
            0.1,
            drift="37.5 * (1 - tanh(x / 0.04)^2)",
            diffusion="sqrt(2 * (2.5 + 1.5 * tanh(x / 0.04)))",
            initial="x > 0",
        ),
        "a thin absorbing layer": case(
            on_grid((-6, 6), 1, np.ones_like, constant(1), killing=lambda x, t: 40 * np.exp(-((x / 0.02) ** 2))),
            near,
            killing="40 * exp(-(x / 0.02)^2)",
            initial=1,
        ),
        "a diffusion that jumps": case(
            on_grid((-8, 8), 1, np.tanh, lambda x, t: np.where(x > 0, 1.5, 0.7)),
            near,
            diffusion="where(x > 0, 1.5, 0.7)",
            initial="tanh(x)",
        ),
        "a drift that jumps": case(
            on_grid((-6, 6), 1, np.cos, constant(1), drift=lambda x, t: -3 * np.sign(x)),
            near,
            drift="where(x > 0, -3, 3)",
            initial="cos(x)",
        ),
        "stiff only away from the start": case(
            on_grid((-4, 4), 1, np.sin, constant(0.5), drift=lambda x, t: 2 - 8 * np.tanh(20 * np.maximum(x - 1, 0))),
            near,
            drift="2 - 8 * tanh(20 * max(x - 1, 0))",
            diffusion=0.5,
            initial="sin(x)",
        ),
        "stiff and bounded": case(
            "exp(-1 / 60) * cos(x * exp(-60))", drift="-60 * min(x, 1000)", diffusion=2, initial="cos(x)"
        ),
        "time spent on one side": case(
            "(1 + x^2) * normal_cdf(x) + x * exp(-x^2 / 2) / sqrt(2 * pi) - x^2", source="x > 0", initial=0
        ),
        "a root against Feller's condition": case(
            "(2 * h * exp((1.5 + h) / 2) / n)^(0.3 / 1.44) * exp(-2 * E * x / n)",
            {"x": [0, 0.3]},
            definitions={"h": "sqrt(2.25 + 2.88)", "E": "exp(h) - 1", "n": "2 * h + (1.5 + h) * E"},
            drift="1.5 * (0.1 - x)",
            diffusion="1.2 * sqrt(x)",
            killing="x",
            initial=1,
        ),
    }


def heavy():
    spread = {"parameters": {"s": [2, 12]}, "definitions": {"w": "s"}}
    return {
        "a heavy call": case(BLACK, PRICE, diffusion="s * x", initial="max(x - 100, 0)", **spread),
        "a heavy call with a clock": case(
            BLACK,
            PRICE,
            parameters={"w": [2, 5]},
            diffusion="w * x * sqrt(0.5 + elapsed)",
            initial="max(x - 100, 0)",
        ),
        "a tail behind a wave": case(
            "cos(x) * exp(-1 / 2) + 1", {"x": 0}, initial="cos(x) + exp(s * x - s^2 / 2)", **spread
        ),
        "two heavy tails": case("1", {"x": 0}, initial="cosh(s * x) * exp(-s^2 / 2)", **spread),
        "one heavy asset of five": case(
            "sum(x)",
            {"x": {"range": [1, 2], "shape": [5]}},
            diffusion="[0.2, 0.2, 0.2, s, 0.2] * x",
            initial="sum(x)",
            **spread,
        ),
        "a growing weight": case("exp(-s * x + s^2 / 6)", parameters={"s": [3, 10]}, killing="s * x", initial=1),
        "a high moment": case("13749310575", {"x": 0}, parameters={"s": [0, 1]}, initial="x^22"),
    }


def rare():
    def well(x, t):
        return -4 * x * (x * x - 1)

    far = {"x": [3.5, 7]}
    return {
        "ruin": case(HIT, far, inside="x > 0", boundary=1, initial=0),
        "survival": case(f"1 - {HIT}", {"x": [3.5, 6]}, inside="x > 0", initial=1),
        "two far walls": case(
            "2 * normal_cdf(x - 5) + 2 * normal_cdf(-x - 5)",
            {"x": [-0.3, 0.3]},
            inside="x > -5 and x < 5",
            boundary=1,
            initial=0,
        ),
        "a far digital": case("normal_cdf(-x)", {"x": [3, 20]}, initial="x < 0"),
        "a far corner": case("prod(normal_cdf(x - 3.5))", {"x": PAIR}, initial="x[0] > 3.5 and x[1] > 3.5"),
        "a far mean of ten": case(
            "normal_cdf((sum(x) - 17) / sqrt(10))", {"x": {**PAIR, "shape": [10]}}, initial="sum(x) > 17"
        ),
        "a jackpot beside a wave": case(
            "cos(x) * exp(-1 / 2) + 1e6 * normal_cdf(x - 5)", initial="cos(x) + 1e6 * (x > 5)"
        ),
        "a crossing between wells": case(
            on_grid((-2.5, 0.5), 2, lambda x: x > 0.4999, constant(0.45), drift=well),
            {"x": [-1.2, -0.8]},
            2,
            drift="-4 * x * (x^2 - 1)",
            diffusion=0.45,
            inside="x < 0.5",
            boundary=1,
            initial=0,
        ),
        "a narrow window": case(
            "normal_cdf(w - x) - normal_cdf(-w - x)",
            parameters={"w": {"range": [1e-7, 1e-3], "scale": "log"}},
            initial="abs(x) < w",
        ),
    }


def ordinary():
    return {
        "a digital": case("normal_cdf(x / sqrt(t))", t=[0.1, 1], initial="x > 0"),
        "a wall": case(f"1 - {HIT}", t=[0.1, 1], inside="x > 0", initial=1),
        "a nonlinear drift": case(
            "exp(-1 / 2) * (cos(x) * cos(1) - tanh(x) * sin(x) * sin(1))", drift="tanh(x)", initial="cos(x)"
        ),
        "a correlation that reads the time": case(
            "prod(x) + 1 / 2", {"x": PAIR}, correlation="elapsed", initial="prod(x)"
        ),
    }


@cache
def cases():
    return in_time() | in_state() | heavy() | rare() | ordinary()


def scores(name, count, seed=0):
    """Errors at random points, in stated standard errors. Also those as a share of the values."""
    problem, truth = cases()[name]
    points = uniform_points(problem.box, count, np.random.default_rng(seed))
    found = feynkac.simulate(problem, dict(zip(problem.columns, points.T, strict=True)), seed=seed)
    return (found.u - truth(points)) / found.stderr, found.stderr / np.abs(truth(points))


if __name__ == "__main__":
    logging.getLogger("feynkac").setLevel(logging.ERROR)
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=1)
    arguments, found = options.parse_args(), []
    for name in arguments.names or cases():
        started = time.perf_counter()
        errors, shares = scores(name, max(round(50 * arguments.scale), 1), arguments.seed)
        found.append(np.abs(errors))
        figures = {
            "median_relative_stderr": np.median(shares),
            "seconds": (time.perf_counter() - started) / len(errors),
        }
        show(name, coverage=np.mean(found[-1] < 1.96), largest=found[-1].max(), **figures)
    whole = np.concatenate(found)
    show(
        "all",
        problems=len(found),
        points=len(whole),
        coverage=np.mean(whole < 1.96),
        beyond_four=int((whole > 4).sum()),
    )

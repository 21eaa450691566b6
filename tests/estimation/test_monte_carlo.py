import jax
import numpy as np
import pytest

from feynkac import FeynkacError, NumericalError, Problem, load_problem, simulate
from feynkac.estimation import sobol_noise as noise
from feynkac.estimation.simulator import Simulator
from feynkac.estimation.steps import choose_steps
from feynkac.precision import precision
from feynkac.problem.sampling import uniform_points


def case(state, exact, parameters=None, **equation):
    return Problem(time=[0, 1], state=state, parameters=parameters, exact=exact, **equation)


PAIR = {"x": {"range": [1, 2], "shape": [2]}}
CASES = {
    "square root, Feller violated": case(
        {"x": [0, 0.3]},
        "(2 * h * exp((k + h) * t / 2) / n)^(2 * k * m / s^2) * exp(-2 * E * x / n)",
        {"k": 1.5, "m": 0.1, "s": 1.2},
        definitions={"h": "sqrt(k^2 + 2 * s^2)", "E": "exp(h * t) - 1", "n": "2 * h + (k + h) * E"},
        drift="k * (m - x)",
        diffusion="s * sqrt(x)",
        killing="x",
        initial=1,
    ),
    "two bounds": case(
        {"x": [2, 3]}, "(x - 2) * (3 - x) * exp(-t)", diffusion="sqrt((x - 2) * (3 - x))", initial="(x - 2) * (3 - x)"
    ),
    "stochastic variance": case(
        {"x": [0, 1], "v": [0, 0.2]},
        "x^2 + 0.1 * t + (v - 0.1) * (1 - exp(-2 * t)) / 2",
        drift="[0, 2 * (0.1 - v)]",
        diffusion="sqrt(v) * [1, 0.8]",
        correlation=-0.7,
        initial="x^2",
    ),
    "wall": case(
        {"x": [-0.2, 1]},
        "normal_cdf((x + t / 2) / sqrt(t)) - exp(-x) * normal_cdf((t / 2 - x) / sqrt(t))",
        drift=0.5,
        diffusion=1,
        inside="x > 0",
        initial=1,
    ),
    "curved wall, source and boundary": case(
        {"x": {"range": [-0.7, 0.7], "shape": [2]}},
        "1 - sum(x^2) + x[0] + t",
        diffusion=1,
        source=3,
        inside="sum(x^2) < 1",
        boundary="x[0] + t",
        initial="1 - sum(x^2) + x[0]",
    ),
    "clocks": case(
        {"x": [0, 1]},
        "x + t^3 / 6 + t^2 + t",
        drift="t * elapsed",
        source="horizon",
        diffusion="t",
        initial="x + horizon",
    ),
    "running average": case(
        {"x": [1, 2], "A": {"start": "0"}},
        "x * (exp(t) - 1) / t",
        drift="[x, x]",
        diffusion="[[0.3 * x], [0]]",
        initial="A / horizon",
    ),
    "correlation 1": case(
        PAIR, "abs(x[0] - x[1])", diffusion="x / 2", correlation="ones([2, 2])", initial="abs(x[0] - x[1])"
    ),
    "correlation as one number": case(
        PAIR, "prod(x) * exp(r * t / 4)", {"r": [-1, 1]}, diffusion="x / 2", correlation="r", initial="prod(x)"
    ),
    "a root that is no bound": case(
        {"x": [0, 0.3]}, "normal_cdf(-x / sqrt(t))", diffusion="sqrt(max(x / 100, 1))", initial="x < 0"
    ),
    "a pulse in time": case(
        {"x": [0, 1]}, "x + t", diffusion=1, initial="x", drift="2 * cos(8 * pi * elapsed / horizon)^2"
    ),
    "stiff and bounded": case(
        {"x": [-1, 1]},
        "exp(-(1 - exp(-120 * t)) / 60) * cos(x * exp(-60 * t))",
        drift="-60 * min(x, 1000)",
        diffusion=2,
        initial="cos(x)",
    ),
}


def sample(problem, count):
    points = uniform_points(problem.box, count, np.random.default_rng(0))
    with precision(True):
        return dict(zip(problem.columns, points.T, strict=True)), np.asarray(jax.jit(jax.vmap(problem.known))(points))


@pytest.mark.parametrize("name", CASES)
def test_against_exact_solutions(name):
    table, exact = sample(CASES[name], 8)
    estimate = simulate(CASES[name], table, paths=8192)
    assert np.all(np.abs(estimate.u - exact) <= 5 * estimate.stderr + 1e-7)
    assert estimate.stderr.max() < 0.01 * np.abs(exact).max()


def test_intervals_cover_a_jump():
    problem = case({"x": [-0.5, 0.5]}, "normal_cdf(x / sqrt(t))", diffusion=1, initial="x > 0")
    table, exact = sample(problem, 1000)
    estimate = simulate(problem, table)
    assert 0.9 < np.mean(np.abs(estimate.u - exact) <= 1.96 * estimate.stderr + 1e-12) < 0.99


def test_a_tolerance_covers_noise_and_bias():
    problem = CASES["square root, Feller violated"]
    table, exact = sample(problem, 8)
    estimate = simulate(problem, table, tolerance=1e-4)
    assert np.abs(estimate.u - exact).max() < 2e-4
    assert estimate.stderr.max() < 1e-4
    assert estimate.time_steps.max() > 8


def test_queries_broadcast_repeat_and_need_no_box():
    problem = load_problem("black-scholes-put")
    estimate = simulate(problem, t=[[0], [2]], x=[5, 100], sigma=0.2, K=100)
    np.testing.assert_allclose(estimate.u, [[95, 0], [95, 11.24629]], atol=2e-3)
    assert np.array_equal(estimate.u, simulate(problem, t=[[0], [2]], x=[5, 100], sigma=0.2, K=100).u)
    with pytest.raises(FeynkacError, match="t = -1 is negative"):
        simulate(problem, t=-1, x=5, sigma=0.2, K=100)
    with pytest.raises(NumericalError, match="allow a larger one"):
        simulate(problem, t=1, x=100, sigma=0.2, K=100, tolerance=1e-14)


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ({"drift": "x^2", "initial": "x"}, "explodes"),
        ({"initial": "log(x)"}, r"equation\.initial is not finite at the state \[-"),
        ({"killing": "sqrt(x)", "initial": 1}, r"equation\.killing is not finite at the state \[-"),
        ({"drift": "log(x - 2)", "initial": 1}, r"equation\.drift is not finite at t = 2, x = 1"),
    ],
)
def test_failures_name_their_cause(equation, cause):
    with pytest.raises(FeynkacError, match=cause):
        simulate(Problem(time=[0, 2], state={"x": [0, 1]}, diffusion=1, **equation), t=2, x=1, paths=512)


def test_the_chosen_steps_meet_the_tolerance_without_waste():
    problem = case({"x": [0, 1]}, "exp(-x * t + t^3 / 6)", diffusion=1, killing="x", initial=1)
    (table, exact), simulator, rng = (
        sample(problem, 64),
        Simulator(problem.equation, None, False),
        np.random.default_rng(0),
    )
    points = problem.box.gather(table)
    steps = choose_steps(simulator, points, lambda steps, noise: 5e-4, rng).count
    # The trapezoid rule misses the variance t³ / (12 n²) of the integral of x.
    bias = np.sqrt(np.mean((exact * points[:, 0] ** 3 / (24 * steps**2)) ** 2)) / exact.std()
    assert 5e-4 / 8 < bias < 5e-4 * 1.5


@pytest.mark.parametrize("tails_of", [0, 1, 2])
def test_noise_is_standard_for_any_number_of_intervals(tails_of):
    rng = np.random.default_rng(0)
    shifts = noise.draw_shifts(64, 10, rng, tails_of)
    increments, weights = noise.quasi_random(shifts, np.zeros(64, int), (5, 2, 1024), 1024, rng, np.float64)
    flat = increments.reshape(64, 10, -1)
    covariances = np.einsum("sip,sjp,sp->sij", flat, flat, weights) / 1024
    assert np.all(np.abs(covariances.mean(axis=0) - np.eye(10)) < 6 * covariances.std(axis=0) / 8)

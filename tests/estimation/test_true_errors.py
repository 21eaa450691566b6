"""Inputs on which a plain Monte Carlo is wrong by many of its own standard errors."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

from feynkac import Model, NumericalError, Problem, load_problem, simulate, train, validate

CALL = {"initial": "max(x - 100, 0)"}
DOSE = {"drift": "-0.1 * x + 100 * (elapsed > 12 and elapsed < 12.01)", "diffusion": 0.1}
WELL = {"drift": "-4 * x * (x^2 - 1)", "diffusion": "sqrt(0.15)", "inside": "x < 0.5", "boundary": 1, "initial": 0}
RUIN = {"inside": "x > 0", "boundary": 1, "initial": 0}


def family(t=1, x=(0, 1), **equation):
    return Problem(time=[0, t], state={"x": x}, **{"diffusion": 1, "initial": "x"} | equation)


def layer(w):
    return {
        "drift": f"1.5 / {w} * (1 - tanh(x / {w})^2)",
        "diffusion": f"sqrt(5 + 3 * tanh(x / {w}))",
        "initial": "x > 0",
    }


def black(spread):
    return 100 * (2 * norm.cdf(spread / 2) - 1)


def dosed(t, x):
    return x * np.exp(-0.1 * t) + 1000 * (
        np.exp(-0.1 * np.maximum(t - 12.01, 0)) - np.exp(-0.1 * np.maximum(t - 12, 0))
    )


@pytest.mark.parametrize(
    ("equation", "query", "truth"),
    [
        (CALL | {"diffusion": "x * where(0.3 < elapsed < 0.304, 1, 0.25)"}, {"t": 1, "x": 100}, black(0.06625**0.5)),
        (DOSE, {"t": 30, "x": 0}, dosed(30, 0)),
        ({"drift": "-x + cos(2048 * pi * elapsed)", "diffusion": 0.01}, {"t": 1, "x": 0, "paths": 512}, 1.527e-8),
        # By finite volumes.
        (layer(0.01), {"t": 0.1, "x": -0.2, "paths": 2048}, 0.4402),
        (CALL | {"diffusion": "2 * x"}, {"t": 30, "x": 100}, black(2 * 30**0.5)),
        (RUIN, {"t": 1, "x": 6, "tolerance": 1e-10}, 2 * norm.cdf(-6)),
        # By Crank-Nicolson.
        (WELL, {"t": 2, "x": -1, "tolerance": 2e-7}, 1.21e-6),
        ({"initial": "x + 1 / 1e-7 * (abs(x) < 1e-7)"}, {"t": 1, "x": 0}, 2 * norm.pdf(0)),
        (
            {"drift": lambda elapsed: jnp.interp(elapsed, np.r_[0.3, 0.301, 0.302], np.r_[0, 1e3, 0])},
            {"t": 1, "x": 0},
            1,
        ),
        ({"drift": lambda elapsed: 100.0 * (elapsed % 0.25 < 0.001)}, {"t": 1, "x": 0}, 0.4),
    ],
)
def test_the_value_is_within_four_errors(equation, query, truth):
    found = simulate(family(**equation), **query)
    assert abs(found.u - truth) < 4 * found.stderr + 1e-12
    assert found.stderr < 0.1 * truth or "abs(x)" in equation.get("initial", "")


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        (layer(0.0001), "too thin a layer"),
        ({"drift": "cos(1e6 * elapsed)"}, "drift changes too often in time"),
        ({"drift": "sin(1e6 * t) > 0"}, "drift changes too often in time"),
        ({"drift": "2 - x", "diffusion": "[[2, -sqrt(x)]]"}, "diffusion is not finite"),
        ({"initial": "exp(x^2)"}, "infinite or out of reach"),
        ({"initial": "1 / x^2"}, "rests on a handful"),
        (
            {"x": {"range": [0, 1], "shape": [2]}, "correlation": "[[1, x[0]], [x[0], 1]]", "initial": "x[1]^2"},
            "correlation is not a valid correlation at the state",
        ),
    ],
)
def test_what_cannot_be_resolved_is_refused_with_its_cause(equation, cause):
    with pytest.raises(NumericalError, match=cause):
        simulate(family(**equation), t=1, x=0.1)


CLOCK = {"state": {"x": 0, "s": {"start": "0"}}, "drift": "[0, 1]", "diffusion": "[1, 0]"}
PLANE = {"state": {"x": {"value": [1, 0]}}}


def table_of_rates(elapsed):
    return jnp.array([0, 1e6, 0])[jnp.searchsorted(jnp.array([0.3, 0.3 + 1e-6]), elapsed)]


@pytest.mark.parametrize(
    ("equation", "truth", "largest_error"),
    [
        ({"source": "1000 * (x > 0) * (elapsed > 0.37) * (elapsed < 0.371)", "initial": 0}, 0.5, 0.01),
        (CLOCK | {"source": "52 * (s > 0.37 and s < 0.37 + 1 / 52)"}, 1, 0.01),
        ({"drift": table_of_rates}, 1, 0.01),
        (
            PLANE | {"drift": "[1, 0]", "diffusion": 0.001, "inside": "norm(x - [1.39, 0]) > 0.01", "initial": 1},
            0,
            0.01,
        ),
        # A pole that paths never reach.
        ({"drift": "-tan(x)", "initial": "sin(x)^2"}, (1 - np.exp(-4)) / 4, 0.01),
        # These get a bound.
        (PLANE | {"initial": "cos(x[0]) + 1e4 * (norm(x) < 0.005)"}, np.exp(-0.5) * (np.cos(1) + 0.125), 1),
        ({"diffusion": 12**0.5, "inside": "-1 < x < 1", "initial": 1}, 4 / np.pi * np.exp(-1.5 * np.pi**2), 1e-3),
        ({"diffusion": 15**0.5, "inside": "-1 < x < 1", "initial": 1}, 4 / np.pi * np.exp(-1.875 * np.pi**2), 1e-3),
    ],
)
def test_features_that_hide_in_the_state(equation, truth, largest_error):
    found = simulate(Problem(time=1, **{"state": {"x": 0}, "diffusion": 1, "initial": "x"} | equation))
    assert abs(found.u - truth) < 4 * found.stderr + 1e-9 < 4 * largest_error


def test_a_hopeless_option_in_a_table_is_not_refused():
    found = simulate(load_problem("asian"), t=0.56, strike=[0.54, 1], vol=0.05, carry=0, tolerance=1e-4)
    assert 0 < found.stderr[0] < 1e-20 < found.u[1]


def test_only_what_is_not_random_has_no_error(caplog):
    found = simulate(family(initial="abs(x) < 1e-9"), t=[1, 1e-6, 0], x=0.5)
    assert found.u.tolist() == [0, 0, 0]
    assert found.stderr[0] > 1e-9 > found.stderr[1] > found.stderr[2] == 0
    assert "is a bound" in caplog.text
    assert simulate(family(**RUIN), t=1, x=-1).stderr == 0


def test_steps_that_the_user_fixes_still_meet_every_date():
    assert simulate(family(drift="100 * (0.5 < t < 0.51)"), t=1, x=0, sde_steps=1).u == pytest.approx(1, abs=1e-3)


def test_a_model_of_a_dose_reports_its_true_error():
    model = train(family(30, **DOSE), steps=1500)
    t, x = np.random.default_rng(0).uniform(0, [30, 1], (100_000, 2)).T
    errors = model(t=t, x=x) - dosed(t, x)
    assert errors.std() < 0.3 * dosed(t, x).std()
    assert model.accuracy.rms_error == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.3)


def test_training_is_refused_where_labels_would_never_meet_the_mean():
    with pytest.raises(NumericalError, match="training would never draw"):
        train(family(30, (50, 150), diffusion="2 * x", **CALL), steps=10)


def test_validation_draws_the_rare_paths_that_a_model_has_missed():
    tame = train(family(30, (50, 150), diffusion="0.1 * x", exact="x", **CALL), steps=10)
    model = Model(
        family(30, (50, 150), diffusion="2 * x", **CALL), tame.network, tame.form, tame.weights, tame.training
    )
    t, x = np.random.default_rng(0).uniform([0, 50], [30, 150], (20_000, 2)).T
    spread = 2 * np.sqrt(t)
    truth = x * norm.cdf(np.log(x / 100) / spread + spread / 2) - 100 * norm.cdf(np.log(x / 100) / spread - spread / 2)
    found = validate(model, time=1, seed=0)
    assert found.mean_error == pytest.approx(np.abs(model(t=t, x=x) - truth).mean(), rel=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_follows_the_structure():
    script = """
import feynkac
state = {"x": {"range": [-1, 1], "shape": [5000]}}
equation = {"drift": "x - x^3 + tanh(mean(x) - x)", "diffusion": 0.5, "initial": "mean(x^2)"}
print(feynkac.simulate(feynkac.Problem(time=1, state=state, **equation), x=0.5, paths=256, sde_steps=32).u)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    u, kilobytes = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split()
    assert float(u) == pytest.approx(0.643, abs=0.01)
    assert int(kilobytes) < 2 * 2**20

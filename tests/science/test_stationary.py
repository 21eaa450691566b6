"""Paths without a horizon."""

import numpy as np
import pytest
import science_solutions as solutions

import feynkac
from feynkac import FeynkacError, NumericalError, Problem

WELL = {"drift": "-4 * x * (x^2 - 1)", "diffusion": "sqrt(2 * T)", "parameters": {"T": [0.05, 0.5]}}


def on_a_line(**equation):
    return Problem(state={"x": [-1, 1]}, **equation)


def test_a_rod_meets_its_tolerance():
    problem, x = feynkac.load_problem(solutions.FILES / "rod.toml"), np.array([0, 0.3, 1])
    found = feynkac.simulate(problem, x=x, k=1, h=2, tolerance=2e-3)
    assert np.all(np.abs(found.u - solutions.rod(x, 1, 2)) <= 4.5 * found.stderr)
    assert found.stderr[0] == 0
    assert found.stderr.max() < 1e-3


def test_killing_and_jumps_wear_paths_out_in_any_units():
    stop = {"rate": "3e6", "pay": "x^2", "stop": True}
    found = feynkac.simulate(on_a_line(diffusion=2000, killing=1e6, events=[stop]), x=0.5, paths=4096)
    assert abs(found.u - 0.75 * (0.25 + 1)) < 4.5 * found.stderr < 0.15


def test_a_wall_that_no_path_reaches_is_within_the_error():
    problem = feynkac.load_problem(solutions.FILES / "double-well.toml")
    at = {"x": np.array([-0.8, 0.1]), "T": np.array([0.05, 0.2])}
    found = feynkac.simulate(problem, paths=4096, **at)
    assert found.u[0] < 1e-6 < found.stderr[0]
    assert np.all(np.abs(found.u - solutions.double_well(**at)) < 4.5 * found.stderr)


@pytest.mark.parametrize(
    ("equation", "at", "cause"),
    [
        ({"diffusion": 1, "drift": 1, "boundary": 1, "inside": "x > -1"}, {}, "run off to infinity"),
        ({"diffusion": 1, "source": 1, "inside": "x > -1"}, {}, "may be infinite"),
        ({**WELL, "source": 1, "inside": "x < 0.9"}, {"T": 0.05}, "metastable"),
    ],
)
def test_paths_that_do_not_stop_in_time_are_refused(equation, at, cause):
    with pytest.raises(NumericalError, match=cause):
        feynkac.simulate(on_a_line(**equation), x=-0.5, paths=4096, **at)


def test_a_start_just_beside_a_wall_is_not_taken_for_a_heavy_tail():
    found = feynkac.simulate(on_a_line(diffusion=1, source=1, inside="-1 < x < 1"), x=1 - 1e-7, paths=1024)
    assert 0 < found.u < 1e-6
    assert abs(found.u - 2e-7) < 4.5 * found.stderr


def test_a_thin_barrier_does_not_fall_between_steps():
    drift = "3 * x / 0.01^2 * exp(-(x / 0.01)^2)"
    found = feynkac.simulate(
        on_a_line(drift=drift, diffusion=1, inside="-0.2 < x < 0.2", boundary="x > 0"), x=-0.1, paths=2048
    )
    grid = np.linspace(-0.2, 0.2, 4001)
    weights = np.exp(3 * np.exp(-((grid / 0.01) ** 2)))
    assert abs(found.u - weights[grid < -0.1].sum() / weights.sum()) < 4.5 * found.stderr < 0.07


def test_training_refuses_an_infinite_mean():
    with pytest.raises(NumericalError, match="may be infinite"):
        feynkac.train(on_a_line(diffusion=1, source=1, inside="x > -1"), steps=10)


def test_training_refuses_a_metastable_family():
    with pytest.raises(NumericalError, match=r"T = 0\.[01].*metastable"):
        feynkac.train(on_a_line(**WELL, source=1, inside="x < 0.9"), steps=10)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ({"source": 1}, "nothing stops these"),
        ({"source": 1, "walls": [{"inside": "x^2 < 1", "flux": 0}]}, "nothing stops these"),
        ({"killing": 1, "initial": "x"}, "time is missing"),
        ({"killing": "t"}, "equation.killing: it reads t"),
        ({"walls": [{"inside": "x < 1", "value": "elapsed"}]}, r"walls\[0\].value: it reads elapsed"),
        ({"killing": 1, "events": [{"t": 1, "pay": 1}]}, "there are no dates"),
    ],
)
def test_what_needs_a_horizon_is_named(equation, message):
    with pytest.raises(FeynkacError, match=message):
        on_a_line(diffusion=1, **equation)


def test_there_is_no_input_t():
    with pytest.raises(FeynkacError, match="there is no input t") as refusal:
        feynkac.simulate(on_a_line(diffusion=1, killing=1), t=1, x=0)
    assert "horizon" not in str(refusal.value)

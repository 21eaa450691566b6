"""Paths at reflecting and leaking walls, against closed forms."""

import numpy as np
import pytest
import science_solutions as solutions
from scipy import integrate, special, stats

import feynkac
from feynkac import FeynkacError, Problem
from feynkac.estimation.simulator import simulator_for


def on_half_line(wall, **equation):
    return Problem(time=[0, 1], state={"x": [0, 1]}, walls=[{"inside": "x > 0", **wall}], **equation)


def assert_near(found, truth, at_most):
    assert np.all(np.abs(found.u - truth) < 4.5 * found.stderr + 1e-14)
    assert np.all(found.stderr < at_most)


def test_one_step_is_exact_for_a_flat_wall_with_drift():
    def beyond(level):
        return stats.norm.sf(level - 0.2 + 0.8) + np.exp(-1.6 * level) * stats.norm.cdf(-level - 0.2 + 0.8)

    found = feynkac.simulate(on_half_line({"flux": 0}, drift=-0.8, diffusion=1, initial="x"), t=1, x=0.2)
    assert found.time_steps == 1
    assert_near(found, integrate.quad(beyond, 0, 12)[0], 1e-3)


def test_one_step_is_exact_for_a_leak_towards_an_ambient_value():
    t, x, h = 0.7, np.array([0, 0.3]), 2.0
    depth = x / (2 * t**0.5)
    kept = special.erf(depth) + np.exp(h * x + h * h * t) * special.erfc(depth + h * t**0.5)
    found = feynkac.simulate(on_half_line({"flux": 5 * h, "leak": h}, diffusion="sqrt(2)", initial=1), t=t, x=x)
    assert (found.time_steps == 1).all()
    assert_near(found, 5 - 4 * kept, 2e-3)


def test_one_step_is_exact_in_an_insulated_box():
    problem = feynkac.load_problem(solutions.FILES / "insulated-box.toml")
    at = {"t": np.array([0.02, 3.0]), "x": np.array([[0, 0.5, 0.95]] * 2), "k": np.array([0.2, 0.2])}
    found = feynkac.simulate(problem, **at)
    assert (found.time_steps == 1).all()
    assert_near(found, solutions.insulated_box(**at), 2e-3)


def test_the_derivative_is_taken_along_the_noise():
    """u = 2 x + 3 y, whose derivative along A n / nᵀ A n is not its normal one."""
    problem = Problem(
        time=[0, 1],
        state={"x": [0, 1], "y": [0, 1]},
        diffusion="[1, 2]",
        correlation=0.6,
        initial="2 * x + 3 * y",
        walls=[{"inside": "x > 0", "flux": "-(2 + 3 * 1.2)"}],
    )
    assert_near(feynkac.simulate(problem, t=1, x=0.1, y=0.5), 1.7, 5e-3)


def test_a_curved_wall_leaks_with_a_bias_of_order_one():
    problem = feynkac.load_problem(solutions.GALLERY / "sphere.toml")
    at = {"t": np.array([0.8]), "x": np.array([[0.5, 0.4, 0.3]]), "k": np.array([0.5]), "biot": np.array([2.0])}
    truth = solutions.sphere(**at)
    assert_near(feynkac.simulate(problem, **at), truth, 1e-3)
    points = np.tile(problem.box.gather(at), (32, 1, 1))
    means = simulator_for(problem.equation, None, True).means(points, 8192, [32, 8], np.random.default_rng(0))
    fine, coarse = np.abs(means.mean(axis=(1, 2)) - truth)
    assert fine < coarse / 3


def test_walls_that_meet_at_an_angle_each_have_their_own_condition():
    """u = x² − y² + 2 in a triangle, with one side held, one heated and one leaking."""
    u = "x^2 - y^2 + 2"
    walls = [
        {"inside": "x < size", "value": u},
        {"inside": "y > 0", "flux": f"3 * ({u})", "leak": "3"},
        {"inside": "y < x", "flux": "-sqrt(2) * (x + y)"},
    ]
    state = {"x": [0, 1], "y": [0, 1]}
    problem = Problem(time=[0, 1], state=state, parameters={"size": [0.5, 1]}, diffusion=1, initial=u, walls=walls)
    assert_near(feynkac.simulate(problem, t=0.3, x=0.3, y=0.1, size=0.8), 2.08, 5e-3)


def test_a_start_or_a_jump_beyond_the_wall_is_put_on_it():
    jump = {"elapsed": 0.5, "set": {"x": "x - 9"}}
    problem = on_half_line({"flux": 0}, diffusion=1, initial="x^2", events=[jump])
    assert_near(feynkac.simulate(problem, t=[0.25, 1], x=-3), [0.25, 0.5], 2e-3)


def test_a_start_deep_within_an_obstacle_is_put_on_its_surface():
    state, walls = {"x": {"range": [-2, 2], "shape": [2]}}, [{"inside": "sum(x^2) > 1", "flux": 0}]
    problem = Problem(time=[0, 1], state=state, diffusion=1, initial="norm(x)", walls=walls)
    found = feynkac.simulate(problem, t=1e-8, x=[[0, 0], [0.01, 0], [0.3, 0.4]], sde_steps=1)
    assert found.u == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("walls", "more", "message"),
    [
        ([{"inside": "x > 0"}], {}, r"walls\[0\]: give either value"),
        ([{"inside": "x > 0", "value": 1, "leak": 1}], {}, r"walls\[0\]: give either value"),
        ([{"inside": "x > 0", "flx": 1}], {}, r"walls\[0\].flx: unknown key.*flux"),
        ([{"value": 1}], {}, r"walls\[0\].inside is missing"),
        ([{"inside": "x > 0 or x < -1", "flux": 0}], {}, r"walls\[0\].inside: write comparisons"),
        ([{"inside": "x > 0", "flux": 0}, {"inside": "x < 1", "value": "y"}], {}, r"walls\[1\].value: unknown name y"),
        ([{"inside": "x > 0", "leak": "[1, 2]"}], {}, r"walls\[0\].leak: it has shape \[2\]"),
        ([{"inside": "x > 0", "flux": "u"}], {}, r"walls\[0\].flux: it reads u"),
        ([{"inside": "x > 0", "value": 1}], {"inside": "x < 1"}, "give this one an entry there"),
        ({"inside": "x > 0", "value": 1}, {}, r"write \[\[walls\]\]"),
    ],
)
def test_a_faulty_wall_is_named(walls, more, message):
    with pytest.raises(FeynkacError, match=message):
        Problem(time=[0, 1], state={"x": [0, 1]}, initial="x", walls=walls, **more)

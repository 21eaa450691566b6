import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from feynkac import FeynkacError, Problem
from feynkac.model.rounding import rounded_initial
from feynkac.precision import precision

AT = {"t": 0.5, "x": 9.5, "sigma": 0.3, "K": 11}


def test_values_and_derivatives_match_black_scholes(put):
    t, x, sigma, strike = np.random.default_rng(0).uniform([0.1, 9, 0.1, 10], [1, 10, 0.6, 12], (300, 4)).T
    at, width = {"t": t, "x": x, "sigma": sigma, "K": strike}, sigma * np.sqrt(t)
    d = np.log(x / strike) / width + width / 2

    def miss(names, exact):
        return np.abs((put.derivative(*names) if names else put)(**at) - exact).mean()

    assert miss((), strike * norm.cdf(width - d) - x * norm.cdf(-d)) < 3e-4
    assert miss(["x"], -norm.cdf(-d)) < 1e-3
    assert miss(["sigma"], x * norm.pdf(d) * np.sqrt(t)) < 1e-2
    assert miss(["x", "x"], norm.pdf(d) / (x * width)) < 5e-3
    assert miss(["x", "sigma"], -norm.pdf(d) * (d - width) / sigma) < 2e-2


def test_at_time_zero_it_is_the_initial_function(put):
    at = {"t": 0, "x": np.array([9, 9.5, 10]), "sigma": 0.3, "K": 10}
    assert put(**at).tolist() == [1, 0.5, 0]
    np.testing.assert_allclose(put.derivative("x")(**at), [-1, -1, -0.5], atol=0.02)


def test_shapes_of_queries_and_derivatives(plain):
    at = {"t": 0.5, "x": np.linspace(0, 1, 3)[:, None], "a": 1.5, "b": 1, "c": np.full((4, 2), 0.5)}
    assert plain(**at).shape == (3, 4)
    np.testing.assert_allclose(plain.derivative("c")(**at), np.broadcast_to([1, 2], (3, 4, 2)), atol=0.01)
    np.testing.assert_allclose(plain.derivative("a", "b")(**at), np.ones((3, 4)), atol=0.01)
    assert plain.derivative("c", "c")(**at).shape == (3, 4, 2, 2)
    assert plain.derivative("c_1", "c")(**at).shape == (3, 4, 2)
    assert plain(t=[], x=0, a=1, b=1, c=0).shape == (0,)


def test_tables_work_as_inputs(plain):
    frame = pd.DataFrame({"note": ["a", "b"], "X ": [0.0, 1.0], "c_0": 0.5, "c_1": 0.25, "a": 2, "b": 1})
    np.testing.assert_allclose(plain(frame, t=1), [10_003, 10_004], atol=0.005)
    assert np.array_equal(plain(frame, t=1), plain({"x": [0, 1], "c": [0.5, 0.25], "a": 2, "b": 1, "t": 1}))


def test_a_point_outside_the_box(put):
    at = AT | {"sigma": [0.3, 0.8]}
    with pytest.raises(FeynkacError, match=r"point 1: sigma = 0.8 is outside the trained range \[0.1, 0.6\]"):
        put(**at)
    assert np.isnan(put(**at, outside="nan")).tolist() == [False, True]
    assert put(**at, outside="simulate")[1] == pytest.approx(3.10675, abs=2e-4)
    assert np.isfinite(put(**AT | {"sigma": np.float32(0.6)}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"s": 0.3}, "fixes it at 0.25"),
        ({"y": 1}, "no input y"),
        ({"c": [1, 1, 1]}, r"c has shape \[2\]"),
        ({"c_0": 1}, "c_0 is given twice"),
        ({"x": [0, np.nan]}, r"x\[1\] is nan"),
        ({"x": "one"}, "x must hold real numbers"),
        ({"x": [0, 1], "a": [1, 1, 1]}, "do not broadcast"),
    ],
)
def test_bad_queries(plain, change, cause):
    with pytest.raises(FeynkacError, match=cause):
        plain(**{"t": 0.5, "x": 0.5, "a": 1, "b": 1, "c": 0.5} | change)


def test_the_users_precision_setting_is_left_alone(put):
    put.derivative("x")(**AT)
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize(
    "initial",
    [
        "max(x[0], 0) + min(x[1], K)",
        "abs(x[0]) + norm(x)",
        "max(x) * min(x)",
        "where(x[0] > 0 and x[1] <= K, 2, x[1])",
        "sum(x > 0) + (x[0] < 0 or x[1] < 0)",
        "sqrt(max(x[0], 0))",
        "where(prod(x > K), 1, 0)",
    ],
)
def test_rounding_is_smooth_and_tends_to_the_initial_function(initial):
    state = {"x": {"range": [-1, 1], "shape": [2]}}
    problem = Problem(time=[0, 1], state=state, parameters={"K": 0}, diffusion=1, initial=initial)

    def both(x, width):
        scope = problem.equation.scope(np.zeros(4), x, 0.0)

        def rounded(x):
            return rounded_initial(problem.equation, {**scope, "x": x}, lambda switch: (0.0, width))

        return problem.equation.scalar("initial", scope), rounded(x), jax.hessian(rounded)(x)

    with precision(True):
        both = jax.jit(jax.vmap(both, in_axes=(0, None)))
        plainly, sharply, _ = both(np.array([[0.3, -0.2], [-0.5, 0.4], [0.1, 0.6]]), 1e-12)
        _, _, hessians = both(np.array([[1e-7, 1e-7], [-1e-7, 1e-7], [0.0, 0.0]]), 0.3)
    np.testing.assert_allclose(sharply, plainly, atol=1e-5)
    assert np.ptp(hessians, axis=0).max() < 1e-3

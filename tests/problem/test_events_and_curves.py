import tomllib

import jax
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from feynkac import FeynkacError, Problem, load_problem, simulate
from feynkac.precision import precision
from feynkac.problem.formula import Formula
from feynkac.problem.sampling import mixed_points

BASE = {"time": (0, 1), "state": {"x": {"range": (0, 1), "shape": [2]}, "y": {"start": 0}}, "initial": "y"}
XS, YS = np.array([-1, 0, 0.5, 2.0]), np.array([1, 3, 7.0])


def both_ways(text, **values):
    """On constants, and traced."""
    formula = Formula("test", text, values, {})
    with precision(True):
        return formula(values), np.asarray(jax.jit(formula)(values))


def test_curves_and_lists_agree_with_numpy_and_scipy():
    rng = np.random.default_rng(0)
    x, y, grid = np.append(rng.uniform(-2, 3, 20), XS), rng.uniform(0, 8, 24), rng.random((4, 3))
    surface = RegularGridInterpolator((XS, YS), grid)((np.clip(x, -1, 2), np.clip(y, 1, 7)))
    cases = {
        "interp(x, xs, grid[:, 0])": np.interp(x, XS, grid[:, 0]),
        "interp2(x, y, xs, ys, grid)": surface,
        "interp2(t, y, xs, ys, grid)": surface,
        "piecewise(x, xs, [5, 4, 9, 2, 1])": np.array([5, 4, 9, 2, 1])[np.searchsorted(XS, x, "right")],
        "clip(x, 0, y)": np.clip(x, 0, y),
        "sort(floor(x))": np.sort(np.floor(x)),
        "cumsum(x)": np.cumsum(x),
        "[all(x > -9), all(x > 0), any(x > 0), any(x > 9)]": [1, 0, 1, 0],
    }
    for text, expected in cases.items():
        for found in both_ways(text, x=x, t=x, y=y, xs=XS, ys=YS, grid=grid):
            np.testing.assert_allclose(found, expected, atol=1e-13, err_msg=text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial": "interp(y, [0, 2, 1], [1, 2, 3])"}, "interp needs rising xs, but 1 follows 2"),
        ({"initial": "interp(y, [0, 1], [1, 2, 3])"}, "one of ys for each of xs"),
        ({"initial": "piecewise(y, [0, 1], [1, 2])"}, "one more value than edges, so 3"),
        ({"initial": "interp2(y, y, [0, 1], [1, 2, 3], ones([3, 2]))"}, r"grid of shape \[2, 3\]"),
        ({"initial": "piecewise(y, [3, 1], [1, 2, 7])"}, "piecewise needs rising edges"),
        ({"drift": {"z": 1}}, "equation.drift: there is no state z"),
        (
            {"diffusion": {"x": "[1, 2, 3]"}},
            r"equation.diffusion.x: it has shape \[3\], but must be a number or shape \[2\]",
        ),
        ({"correlation": 0.5}, "no noise to correlate"),
        ({"parameters": {"f": {"values": [0, 1], "range": (0, 1)}}}, "parameters.f: give either range or value"),
        ({"events": {"t": 0}}, r"write \[\[events\]\]"),
        ({"events": [{"t": 0, "pay": 1}] * 101}, "more than 100"),
        ({"events": [{"t": 0, "set": {"yy": 1}}]}, r"events\[0\].set: there is no state yy; did you mean y"),
        ({"events": [{"t": 0, "set": {"y": "x"}}]}, r"events\[0\].set.y: it has shape \[2\], but must be a number"),
        ({"events": [{"t": 0, "rate": 1, "pay": 1}]}, r"events\[0\]: give one of t, elapsed and rate, not t and rate"),
        ({"events": [{"pay": 1}]}, "to say when it happens"),
        ({"events": [{"t": 0, "when": "y > 1"}]}, "it does nothing"),
        ({"events": [{"t": 0, "pays": 1}]}, r"events\[0\].pays: unknown key; did you mean pay"),
        ({"events": [{"t": [0, np.inf], "pay": 1}]}, r"events\[0\].t: the dates are not finite"),
        ({"events": [{"t": "1 / 0", "pay": 1}]}, r"events\[0\].t: the dates are not finite"),
        ({"events": [{"t": "y", "pay": 1}]}, "dates are a formula of inputs, and y is not one"),
        ({"events": [{"t": "arange(50000)", "pay": 1}]}, "50,000 dates; the limit is 20,000"),
        ({"events": [tomllib.loads("t = [2027-03-19]\npay = 1")]}, "not days of the calendar"),
        ({"events": [{"t": 0, "when": "x > 1", "stop": True}]}, "reduce it with all, any"),
        ({"events": [{"t": 0, "stop": "best"}]}, r'events\[0\].stop: expected true, false, "max" or "min"'),
        ({"events": [{"t": 0, "stop": "y > 1"}]}, "a condition goes under when"),
        ({"events": [{"rate": 1, "draw": {"z": "gamma"}, "pay": "z"}]}, r"events\[0\].draw.z.law: .*'uniform'"),
        ({"events": [{"rate": 1, "draw": {"y": "normal"}, "pay": "y"}]}, "already in use"),
        ({"events": [{"rate": "z", "draw": {"z": "uniform"}, "pay": 1}]}, "a rate cannot read z"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(FeynkacError, match=message):
        Problem(**BASE | changes)


def test_an_input_with_values_takes_only_those_and_each_alike():
    problem = Problem(**BASE, parameters={"f": {"values": [100, 0, 1]}})
    drawn = mixed_points(problem.box, 6000, np.random.default_rng(0))[:, -1]
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == [0, 1, 100]
    assert counts.min() > 1700
    with pytest.raises(FeynkacError, match="f = 50, but it takes only the values 0, 1, 100"):
        simulate(problem, t=1, x=[0, 0], f=50)


def test_a_value_that_was_rounded_counts_as_itself():
    problem = Problem(time=1, state={"f": {"values": [0.1, 0.3]}}, initial="f == 0.3")
    assert simulate(problem, f=[np.float32(0.3), 0.1 + 0.2, 0.1], paths=64).u.tolist() == [1, 1, 0]


def test_edges_that_are_inputs_must_rise():
    problem = Problem(**BASE | {"initial": "piecewise(y, x, [1, 2, 7])"})
    with pytest.raises(FeynkacError, match="where its knots or edges fall"):
        simulate(problem, t=1, x=[1, -1], paths=64)


@pytest.mark.parametrize("name", ["autocallable", "doses", "local-vol"])
def test_a_problem_is_rebuilt_from_its_dict(name):
    data = load_problem(name).to_dict()
    assert Problem.from_dict(data).to_dict() == data

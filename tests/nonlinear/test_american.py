"""One American model, used in every way that a model can be."""

import pickle
from functools import partial

import browser
import jax
import nonlinear_solutions as solutions
import numpy as np
import onnxruntime
import pytest
from harness import by_row

import feynkac
from feynkac import FeynkacError

AT = {"t": 1.0, "vol": 0.3, "rate": 0.08}
# By bisection on QuantLib's prices.
BOUNDARY = 0.7379


def put(**changes):
    terms = {
        "drift": "rate * x",
        "diffusion": "vol * x",
        "killing": "rate",
        "initial": "max(1 - x, 0)",
        "exercise": "1 - x",
    }
    inputs = {"time": [0, 1], "state": {"x": [0.6, 1.3]}, "parameters": {"vol": [0.2, 0.4], "rate": [0.04, 0.1]}}
    return feynkac.Problem(**(inputs | terms | changes))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("american") / "put.safetensors"
    feynkac.train(put(), steps=4000, output=path)
    return path


@pytest.fixture(scope="module")
def model(path):
    return feynkac.load_model(path)


@pytest.fixture(scope="module")
def sample():
    low, high = np.array([[0.02, 0.6, 0.2, 0.04], [1, 1.3, 0.4, 0.1]])
    inputs = dict(zip(("t", "x", "vol", "rate"), np.random.default_rng(0).uniform(low, high, (300, 4)).T, strict=True))
    return inputs, by_row(solutions.american, inputs)


def test_values_match_quantlib_and_the_report_bounds_their_error(model, sample):
    inputs, truth = sample
    error = np.sqrt(np.mean((model(**inputs) - truth) ** 2))
    assert error < 1.5e-4
    assert model.accuracy.upper_bound
    assert model.accuracy.bracket.least_rms_error <= 1.5 * error
    assert 0.8 * error < model.accuracy.rms_error < 1e-3
    assert "farther end of a bracket" in str(model.accuracy)


def test_it_meets_the_exercise_value_smoothly_with_the_right_gamma_on_both_sides(model):
    x = np.linspace(0.6, 1.3, 7001)
    assert (model(x=x, **AT) >= np.maximum(1 - x, 0)).all()
    assert np.abs(np.diff(model.derivative("x")(x=x, **AT))).max() < 5e-4
    stops = model.exercises(x=x, **AT)
    assert (np.diff(stops) <= 0).all()
    assert x[stops.argmin()] == pytest.approx(BOUNDARY, abs=0.01)
    gamma, price = partial(model.derivative("x", "x"), **AT), partial(solutions.american, **AT)
    assert gamma(x=BOUNDARY - 0.015) == 0
    beside = BOUNDARY + 0.015
    truth = (price(x=beside - 1e-3) - 2 * price(x=beside) + price(x=beside + 1e-3)) / 1e-6
    assert gamma(x=beside) == pytest.approx(truth, rel=0.15)
    assert model(t=0, x=[0.7, 1.2], vol=0.3, rate=0.08) == pytest.approx([0.3, 0])


def test_brackets_hold_the_truth_even_for_a_bad_model_and_beyond_the_box(model, sample):
    inputs, truth = {name: values[:12] for name, values in sample[0].items()}, sample[1][:12]
    found = feynkac.simulate(model, **inputs)
    assert (found.lower - 1e-6 <= truth).all()
    assert (truth <= found.upper + 1e-6).all()
    assert (found.upper - found.lower).max() < 1e-3
    for shift in (-1, 1):
        weights = model.weights | {"bias": model.weights["bias"] + np.float32(0.1 * shift)}
        bad = feynkac.Model(model.problem, model.network, model.form, weights, model.training)
        wide = feynkac.simulate(bad, **inputs)
        assert np.abs(bad(**inputs) - truth).max() > 0.005
        assert ((wide.lower - 1e-6 <= truth) & (truth <= wide.upper + 1e-6)).all()
    far = {"t": 1.5, "x": 1.1, "vol": 0.5, "rate": 0.05}
    assert model(outside="simulate", **far) == pytest.approx(solutions.american(**far), abs=5e-3)


def test_a_tolerance_narrows_the_bracket_or_is_refused(model):
    usual = feynkac.simulate(model, x=0.9, **AT)
    found = feynkac.simulate(model, x=0.9, tolerance=float(1.5 * usual.stderr), **AT)
    assert abs(found.u - solutions.american(x=0.9, **AT)) <= 1.96 * found.stderr <= 1.5 * usual.stderr
    ended = feynkac.simulate(model, t=0, x=0.9, vol=0.3, rate=0.08)
    assert (ended.lower, ended.upper, ended.stderr) == pytest.approx((0.1, 0.1, 0))


def test_the_commands(run, path, tmp_path):
    at = [word for name, value in AT.items() for word in ("--at", f"{name}={value}")]
    rows = run("eval", path, "-", "--exercise", *at, stdin=b"x\n0.65\n0.9\n1.3\n").rows
    assert [float(row["exercise"]) for row in rows] == [1, 0, 0]
    (row,) = run("simulate", path, "--at", "x=0.9", *at).rows
    assert float(row["lower"]) < solutions.american(x=0.9, **AT) < float(row["upper"])
    assert "joined smoothly to exercise" in run("show", path).out
    refused = run("simulate", "american", "--at", "x=1", "--at", "call=0", "--at", "dividend=0", *at)
    assert (refused.status, "train first" in refused.err) == (2, True)
    assert (
        "no exercise" in run("eval", "black-scholes", "--exercise", "--at", "t=1", "--at", "x=1", "--at", "vol=0.2").err
    )
    assert run("export", path, "-o", "put.onnx").status == 0
    inputs = {name: np.full(2, value) for name, value in AT.items()} | {"x": np.array([0.65, 0.9])}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "put.onnx").run(["u"], inputs)
    assert exported == pytest.approx([float(row["u"]) for row in rows[:2]], abs=1e-6)


def test_plots_mark_where_to_exercise(model):
    at = {"vol": 0.3, "rate": 0.08}
    (span,) = feynkac.plot(model, "x", at | {"t": 1}, derivative="x", compare="simulate").axes[0].patches
    assert span.get_x() + span.get_width() == pytest.approx(BOUNDARY, abs=0.01)
    (line,) = feynkac.plot(model, "t,x", at).axes[0].lines
    t, x = line.get_data()
    assert x[np.nanargmax(t)] == pytest.approx(BOUNDARY, abs=0.015)


@pytest.mark.slow
def test_so_does_the_page(model):
    explorer = feynkac.explore(model)
    try:
        with browser.chromium() as chromium:
            page = browser.visit(chromium, explorer.url)
            page.get_by_text("Pink marks where to exercise").wait_for()
            stretch = browser.drawn(page, "exercise")
    finally:
        explorer.stop()
    assert stretch["start"] == [0.6]
    assert model.exercises(t=0.5, x=stretch["end"][0] + np.array([-0.005, 0.005]), vol=0.3, rate=0.07).tolist() == [
        1,
        0,
    ]


def test_the_analyses_and_the_ecosystem_take_it(model):
    x = np.linspace(0.85, 1.2, 8)
    prices = [solutions.american(x=each, **AT) for each in x]
    fit = feynkac.calibrate(model, {"t": 1.0, "x": x, "rate": 0.08, "u": prices}, ["vol"])
    assert fit.parameters["vol"].value == pytest.approx(0.3, abs=1e-3)
    spread = feynkac.uncertainty(model, {"vol": "uniform(0.29,0.31)"}, {"t": 1, "x": 1, "rate": 0.08})
    assert spread.mean == pytest.approx(solutions.american(x=1, **AT), abs=3e-4)
    assert jax.grad(lambda x: model.function(x=x, **AT))(0.65) == -1
    assert pickle.loads(pickle.dumps(model))(x=0.9, **AT) == model(x=0.9, **AT)


@pytest.mark.usefixtures("hasty_validation")
@pytest.mark.slow
def test_training_goes_on_over_wider_ranges(model):
    wider = feynkac.train(put(state={"x": [0.6, 1.5]}), start=model, steps=600)
    assert wider(x=1.45, **AT) == pytest.approx(solutions.american(x=1.45, **AT), abs=5e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": "u * x"}, "equation.drift: it reads u, which only source and killing may"),
        ({"definitions": {"q": "2 * u"}, "exercise": "q"}, "equation.exercise: it reads u"),
        ({"exercise": lambda x: 1 - x}, "write it as a formula"),
        ({"exercise": "[x, 1]"}, "equation.exercise: it has shape"),
        ({"events": [{"t": 0.5, "stop": "max", "set": {"x": "1"}}]}, "a choice to stop sets nothing"),
        ({"events": [{"t": "x / 2", "pay": 1}]}, "dates cannot read the state x"),
        ({"exercise": "log(x - 1)"}, "equation.exercise is not finite"),
    ],
)
def test_what_cannot_be_solved_is_named(changes, message):
    with pytest.raises(FeynkacError, match=message):
        feynkac.train(put(**changes), steps=1)

"""Default models of equations with events, in every use."""

import signal
from pathlib import Path

import event_pricers
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import feynkac
from feynkac import FeynkacError
from feynkac.model.rounding import rounded_initial

BARRIER = """
[time]
t = [0, 1]
[state]
x = [0.75, 1.4]
[parameters]
vol = [0.15, 0.4]
doubled = { values = [0, 1] }
[equation]
diffusion = "vol * x"
initial = "(1 + doubled) * max(x - 1, 0)"
[[events]]
t = "arange(4) / 4"
when = "x <= 0.95"
stop = true
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    (folder / "barrier.toml").write_text(BARRIER)
    feynkac.train(feynkac.load_problem(folder / "barrier.toml"), steps=3000, output=folder / "barrier.safetensors")
    return Path(folder / "barrier.safetensors")


@pytest.fixture(scope="module")
def model(path):
    return feynkac.load_model(path)


def truth(t, x, vol=0.3):
    left = np.arange(3, -1, -1) / 4
    return np.array([event_pricers.watched_call(t - left[left < t], each, 1, 0.95, vol, 0) for each in x])


def test_the_model_has_the_step_before_a_date_and_none_after_it(model):
    x, at = np.linspace(0.9, 1.0, 21), {"vol": 0.3, "doubled": 0}
    for t in (0.5, 0.5 + 1e-4, 0.5 + 1 / 365, 0.6):
        np.testing.assert_allclose(model(t=t, x=x, **at), truth(t, x), atol=2e-3)
    assert model(t=0.5 + 1e-9, x=0.9, **at) == pytest.approx(model(t=0.5, x=0.9, **at), abs=1e-6)
    assert model(t=0, x=1.2, **at) == pytest.approx(0.2)


def test_theta_at_expiry_is_finite(model):
    assert abs(model.derivative("t")(t=0, x=1.3, vol=0.3, doubled=0)) < 0.5


@pytest.mark.slow
def test_delta_and_gamma_a_day_before_a_date(model):
    t, x, bump = 0.5 + 1 / 365, np.linspace(0.9, 1.0, 21), 1e-4
    down, here, up = (truth(t, x + side * bump) for side in (-1, 0, 1))
    for names, expected in [(["x"], (up - down) / (2 * bump)), (["x", "x"], (up - 2 * here + down) / bump**2)]:
        found = model.derivative(*names)(t=t, x=x, vol=0.3, doubled=0)
        assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


def test_the_report_looks_beside_dates_and_thresholds(model):
    kinds = model.accuracy.structured.kinds
    for kind, side in (("before_dates", 1), ("after_dates", -1)):
        times = np.array([point.inputs["t"] for point in kinds[kind].worst_points])
        assert np.all((side * times) % 0.25 < 0.0101)
    assert all(abs(point.inputs["x"] - 0.95) < 0.021 for point in kinds["thresholds"].worst_points)
    assert "before dates" in str(model.accuracy)
    assert "du_ddoubled" not in model.accuracy.derivatives


def test_a_flag_in_tables(run, path):
    at = ["--at", "t=1", "--at", "x=1.1", "--at", "vol=0.3"]
    rows = run("eval", path, "-", *at, stdin=b"doubled\n0\nTRUE\n").rows
    np.testing.assert_allclose([float(row["u"]) for row in rows], truth(1, [1.1]) * [1, 2], rtol=0.02)
    refusal = run("eval", path, "-", *at, "--outside", "simulate", stdin=b"doubled\n0\n0.5\n")
    assert "row 3: doubled = 0.5, but it takes only the values 0, 1" in refusal.err
    assert "so it has no derivative" in run("eval", path, *at, "--at", "doubled=1", "--derivative", "doubled").err
    assert "[[events]]" in run("show", path).out


def test_a_flag_is_held_in_calibration(model):
    x = np.linspace(1, 1.3, 7)
    table = {"t": 0.9, "x": x, "u": 2 * truth(0.9, x, 0.25)}
    fit = feynkac.calibrate(model, table, at={"doubled": 1}, check=False)
    assert list(fit.parameters) == ["vol"]
    assert fit.parameters["vol"].value == pytest.approx(0.25, abs=0.01)
    with pytest.raises(FeynkacError, match="no value is given for doubled"):
        feynkac.calibrate(model, table)
    with pytest.raises(FeynkacError, match="cannot be fitted"):
        feynkac.calibrate(model, table, "doubled")


def test_a_flag_in_uncertainty_and_plots(model):
    at = {"t": 1, "x": 1.1, "vol": 0.3}
    for law, chance in [("bernoulli(0.25)", 0.25), ("uniform(0, 1)", 0.5), ([0, 1, 1, 1], 0.75)]:
        found = feynkac.uncertainty(model, {"doubled": law}, at)
        assert found.mean == pytest.approx(model(**at, doubled=[0, 1]) @ [1 - chance, chance], rel=1e-3)
    for law in ("normal(0.5, 0.1)", [0, 0.5], stats.poisson(1)):
        with pytest.raises(FeynkacError, match=r"only the values|outside the trained box"):
            feynkac.uncertainty(model, {"doubled": law}, at)
    assert feynkac.sensitivity(model, at=at).total["doubled"].value == pytest.approx(1, abs=0.01)
    assert feynkac.plot(model, "doubled", at).axes[0].lines[0].get_xdata().tolist() == [0, 1]
    assert feynkac.plot(model, ["x", "doubled"]).axes


def test_gradients_stay_finite_where_a_worst_of_is_about_to_expire():
    """In single precision, where the width that rounds the minimum is far below the rounding of its arguments."""
    terms = {"diffusion": "0.3 * x", "initial": "min(min(x), 1)", "events": [{"t": 0.5, "pay": 1}]}
    problem = feynkac.Problem(time=(0, 1), state={"x": {"range": (0.5, 1.3), "shape": [3]}}, **terms)
    scope = problem.equation.scope

    def slope(state):
        def value(width):
            return rounded_initial(problem.equation, scope(jnp.zeros(4), state, 0.0), lambda _: (0.0, width))

        return jax.grad(value)(1e-12)

    states = np.random.default_rng(0).uniform(0.5, 1.3, (256, 3)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(jax.vmap(slope))(states), 0, atol=1e-6)


@pytest.mark.slow
def test_a_run_with_events_resumes_as_an_unbroken_one(tmp_path):
    """On a ruin problem, whose u jumps at the wall since only jumps cross it. Claims always ruin."""
    claims, exact = [{"rate": "a", "set": {"x": "x - 9"}}], "1 - exp(-a * t)"
    terms = {"drift": 1, "inside": "x > 0", "boundary": 1, "initial": 0, "exact": exact, "events": claims}
    problem = feynkac.Problem(time=(0, 1), state={"x": (0, 2)}, parameters={"a": (0.5, 1)}, **terms)
    whole, path = feynkac.train(problem, steps=480), tmp_path / "model"

    def interrupt(progress):
        if progress.steps > 100:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(feynkac.Interrupted):
        feynkac.train(problem, steps=480, output=path, progress=interrupt)
    resumed = feynkac.train(problem, output=path, resume=True)
    assert all(np.array_equal(resumed.weights[name], array) for name, array in whole.weights.items())
    assert whole(t=1, x=1e-6, a=1) == pytest.approx(1 - np.exp(-1), abs=0.03)


@pytest.mark.slow
def test_events_of_python_functions_train_and_load(tmp_path):
    def problem(size):
        jump = {"rate": lambda a: a, "draw": {"z": "normal"}, "set": {"x": lambda x, z: x + size * z}}
        coupon = {"t": 0.5, "when": lambda x: x < 99, "pay": lambda: 1.0}
        state, diffusion = {"x": (-1, 1)}, {"x": lambda: jnp.array(0.5)}
        return feynkac.Problem(
            time=(0, 1),
            state=state,
            parameters={"a": (0, 2)},
            diffusion=diffusion,
            exact="x^2 + (0.25 + a / 4) * t + (t > 0.5)",
            initial="x^2",
            events=[jump, coupon],
        )

    model = feynkac.train(problem(0.5), steps=1000, output=(path := tmp_path / "model.safetensors"))
    at = {"t": np.array([0.4, 0.9]), "x": 0.5, "a": 1}
    assert np.array_equal(feynkac.load_model(path)(**at), model(**at))
    np.testing.assert_allclose(model(**at), 0.25 + 0.5 * at["t"] + [0, 1], atol=0.03)
    with pytest.raises(FeynkacError, match=r"function for events\.0\.set\.x computed something else"):
        feynkac.load_model(path, problem(0.6))

import numpy as np
import pytest
from scipy.stats import norm

import feynkac
from feynkac import FeynkacError, NumericalError, Problem, load_problem, train
from feynkac.training.recipes import recipe_for
from feynkac.training.settings import Settings


def call(unit):
    return Problem(
        time=[0, 1],
        state={"x": [8 * unit, 12 * unit]},
        parameters={"sigma": [0.1, 0.5], "K": 10 * unit},
        definitions={"w": "sigma * sqrt(t)", "d": "log(x / K) / w + w / 2"},
        diffusion="sigma * x",
        initial="max(x - K, 0)",
        exact="x * normal_cdf(d) - K * normal_cdf(d - w)",
    )


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_any_units_give_the_same_accuracy_and_gamma_at_the_strike(unit):
    model = train(call(unit), steps=2000)
    assert model.accuracy.scaled_error < 5e-4
    t, sigma = np.array([[0.15], [0.9]]), np.array([0.15, 0.45])
    width = sigma * np.sqrt(t)
    gamma = model.derivative("x", "x")(t=t, x=10 * unit, sigma=sigma)
    np.testing.assert_allclose(gamma, norm.pdf(width / 2) / (10 * unit * width), rtol=0.02)


def test_a_jump_beside_a_wall():
    problem = Problem(
        time=[0, 1],
        state={"x": [-0.2, 2]},
        diffusion=1,
        inside="x > 0",
        initial="x > 1",
        exact="normal_cdf((x - 1) / sqrt(t)) - normal_cdf((-x - 1) / sqrt(t))",
    )
    model = train(problem, steps=2000)
    assert model.accuracy.scaled_error < 5e-3
    assert model.accuracy.derivatives["du_dx"].scaled_error < 0.02
    assert model(t=[0.5, 0.5, 0, 0], x=[-0.1, 0, 1, 1.001]).tolist() == [0, 0, 0, 1]


def test_equal_components_and_diagonal_matrices_are_learnt():
    accuracy = train(load_problem("heat-paraboloid", {"d": 5}), steps=1500).accuracy
    assert accuracy.paper_error < 1e-3
    assert max(accuracy.structured.kinds[kind].paper_error for kind in ("equal", "diagonal")) < 5e-3


def test_an_output_formula_and_a_wrong_exact_solution():
    """The model follows the equation, so training cannot have read `exact`."""
    equation = {"diffusion": 1, "initial": "exp(x)", "exact": "0 * x"}
    problem = Problem(time=[0, 1], state={"x": [0, 1]}, training={"output": "exp(x + t * network)"}, **equation)
    model = train(problem, steps=800)
    assert model(t=1, x=0.5) == pytest.approx(np.e, rel=2e-3)
    assert model.accuracy.rms_error > 1


@pytest.mark.parametrize(
    ("initial", "built_in"), [("sum(x > 0) >= 2", False), ("(x[0] > 0) == 1", False), ("sum(x > 0) > 1.5", True)]
)
def test_a_formula_that_rounding_would_break_is_not_built_in(initial, built_in):
    problem = Problem(time=[0, 1], state={"x": {"range": [-1, 1], "shape": [2]}}, diffusion=1, initial=initial)
    assert bool(recipe_for(Settings()).plan(problem.task).form.sights) == built_in


def test_the_papers_recipe():
    model = train(load_problem("black-scholes-put"), recipe="paper", steps=600, q=5, batch=512, rate=0.01, decay=0.5)
    assert model.network.size == 5404
    assert (model.training.labels.paths, model.training.labels.scheme) == (1, "exact")
    assert model.accuracy.paper_error < 0.06
    assert model(t=0, x=9.5, sigma=0.2, K=11) == 1.5


def test_a_target_stops_the_run_early():
    model = train(load_problem("black-scholes-put"), steps=100_000, target=0.01)
    assert model.accuracy.scaled_error < 0.01
    assert model.training.steps < 20_000


def test_values_that_are_not_finite_never_replace_a_model(tmp_path):
    (path := tmp_path / "model").write_text("good")
    with pytest.raises(NumericalError, match=r"equation\.initial is not finite"):
        train(Problem(time=[0, 1], state={"x": [1, 2]}, diffusion=1, initial="sqrt(x)"), steps=10, output=path)
    assert path.read_text() == "good"


@pytest.mark.parametrize(
    ("correlation", "cause"),
    [
        ("r", r"not positive semi-definite \(one number for 3 noises must lie in \[-0.5, 1\]\) at .* r = -0.50"),
        ("[[1, r, r], [r, 1, r], [r, r, 1]]", "not positive semi-definite at"),
        ("[[1, r, 0], [0, 1, 0], [0, 0, 1]]", "not symmetric"),
        ("1.1 * elapsed", "not positive semi-definite"),
    ],
)
def test_a_correlation_that_fails_in_one_corner_is_refused(correlation, cause):
    state, parameters = {"x": {"range": [0, 1], "shape": [3]}}, {"r": [-0.5001, 1]}
    problem = Problem(time=[0, 1], state=state, parameters=parameters, diffusion=1, correlation=correlation, initial=1)
    with pytest.raises(FeynkacError, match=cause):
        train(problem, steps=1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"time": 1, "steps": 1}, "not both"),
        ({"time": float("nan")}, "time must be a finite number above 0"),
        ({"step": 1}, "did you mean steps"),
        ({"q": 4}, "paper's recipe"),
        ({"scheme": "milstein"}, "no scheme milstein"),
        ({"output": "no/such/folder/model"}, "cannot write"),
        ({"resume": True}, "needs the output path"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(FeynkacError, match=cause):
        feynkac.train(load_problem("black-scholes-put"), **settings)

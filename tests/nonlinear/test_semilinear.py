"""Sources and killing that read u."""

import nonlinear
import nonlinear_solutions as solutions
import numpy as np
import pytest

import feynkac
from feynkac import NumericalError
from feynkac.training.maximum_principle import bounds_of_solution


def reaction(source, t, initial="0.5 + 0.4 * cos(x)"):
    return feynkac.Problem(time=[0, t], state={"x": [-3, 3]}, diffusion=0.5, initial=initial, source=source)


def test_a_front_and_its_true_error_without_the_exact_solution():
    model = feynkac.train(feynkac.load_problem(nonlinear.FILES / "nagumo.toml", {"d": 4}), steps=2500)
    inputs = nonlinear.drawn(model, 2000)
    truth = solutions.nagumo(**inputs)
    error = np.sqrt(np.mean((model(**inputs) - truth) ** 2))
    assert error < 0.005 * truth.std()
    assert 0.7 * error < model.accuracy.rms_error < 4 * error
    some = {name: values[:24] for name, values in inputs.items()}
    weights = model.weights | {"bias": model.weights["bias"] + np.float32(0.3)}
    bad = feynkac.Model(model.problem, model.network, model.form, weights, model.training)
    for each in (model, bad):
        found = feynkac.simulate(each, **some)
        assert found.lower is None
        assert (np.abs(found.u - truth[:24]) < 4 * found.stderr + 1e-6).all()
    assert np.abs(bad(**some) - truth[:24]).max() > 0.1


def fisher(rate, **terms):
    """The front of Ablowitz and Zeppetella (1979), and its solution."""
    steepness, speed = (rate / 0.75) ** 0.5, 5 * rate / 6
    problem = feynkac.Problem(
        time=[0, 2], state={"x": [-2, 6]}, diffusion=0.5, initial=f"(1 + exp({steepness} * x))^-2", **terms
    )
    return problem, lambda t, x: (1 + np.exp(steepness * x - speed * t)) ** -2


@pytest.mark.usefixtures("hasty_validation")
@pytest.mark.slow
def test_a_reaction_as_a_python_function_whose_model_stands_without_it(tmp_path):
    problem, solution = fisher(2, source=lambda u: 2 * u * (1 - u))
    feynkac.train(problem, steps=3000, output=tmp_path / "model")
    t, x = np.meshgrid([0.3, 1, 2], np.linspace(-2, 6, 33))
    assert feynkac.load_model(tmp_path / "model")(t=t, x=x) == pytest.approx(solution(t, x), abs=0.015)


@pytest.mark.parametrize(
    ("source", "bounds"),
    [("3 * u * (1 - u)", (0.1, 1)), ("-u^3", (0, 0.9)), ("u^2", (0.1, None)), ("x + u", (None, None))],
)
def test_the_comparison_principle_bounds_the_solution(source, bounds):
    found = bounds_of_solution(reaction(source, 1).equation)
    assert found == pytest.approx(bounds)


@pytest.mark.parametrize(("t", "message"), [(4, "blows up before"), (1.2, "blows up")])
def test_a_solution_that_blows_up_gives_no_model(t, message, tmp_path):
    with pytest.raises(NumericalError, match=message):
        feynkac.train(reaction("u^2", t), steps=1500, output=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_model_near_the_wrong_solution_is_not_trusted():
    """Errors ahead of this front grow until u is 1 there, which solves the equation as well as the true 0 does."""
    problem, solution = fisher(10, source="10 * u * (1 - u)")
    model, (t, x) = feynkac.train(problem, steps=900), np.meshgrid([0.5, 1.5], [0, 3, 6])
    found = feynkac.simulate(model, t=t, x=x)
    assert np.abs(model(t=t, x=x) - solution(t, x)).max() > 0.1
    assert (np.abs(found.u - solution(t, x)) <= 4 * found.stderr + 1e-5).all()
    assert model.accuracy.rms_error > 0.5


def test_a_front_that_magnifies_errors_a_billion_times_does_not_settle(tmp_path):
    with pytest.raises(NumericalError, match="does not settle"):
        feynkac.train(fisher(10, source="10 * u * (1 - u)")[0], steps=1000, output=tmp_path / "model")
    assert not (tmp_path / "model").exists()

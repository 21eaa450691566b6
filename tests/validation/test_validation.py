import copy

import pytest

from feynkac import Model, Problem, load_problem, train, validate


def without_exact(problem):
    data = copy.deepcopy(problem.to_dict())
    del data["equation"]["exact"]
    return Problem.from_dict(data)


def with_problem(model, problem):
    return Model(problem, model.network, model.form, model.weights, model.training)


def test_a_poor_models_error_is_found_without_the_exact_solution():
    exact = Problem(
        time=[0, 2],
        state={"x": [-2, 2]},
        drift="tanh(x)",
        diffusion=1,
        initial="cos(x)",
        exact="exp(-t / 2) * (cos(x) * cos(t) - tanh(x) * sin(x) * sin(t))",
    )
    model = train(without_exact(exact), steps=10)
    reported, true = model.accuracy, validate(with_problem(model, exact), seed=0)
    assert (reported.reference, true.reference) == ("simulation", "exact")
    assert not reported.upper_bound
    assert reported.mean_error == pytest.approx(true.mean_error, rel=0.25)
    assert reported.structured.mean_error == pytest.approx(true.structured.mean_error, rel=0.4)
    for name, errors in true.derivatives.items():
        assert errors.mean_error / 2 < reported.derivatives[name].mean_error < 2 * errors.mean_error


def test_a_good_models_error_is_found_or_bounded(put):
    reported = validate(with_problem(put, without_exact(put.problem)), time=3, seed=1)
    assert reported.mean_error > put.accuracy.mean_error / (1 if reported.upper_bound else 1.5)
    assert reported.upper_bound or reported.mean_error < 1.5 * put.accuracy.mean_error


def test_noise_that_hides_the_error_is_declared():
    """The model starts at the solution, which is the initial function, and stays there."""
    state = {"x": {"range": [0, 1], "shape": [4]}}
    problem = Problem(time=[0, 1], state=state, diffusion="1 + sin(x) / 2", initial="prod(x)")
    model = train(problem, steps=1, rate=1e-9)
    model.weights["last"] *= 0
    accuracy = validate(model, time=1, seed=0)
    assert accuracy.upper_bound
    assert "upper bound" in str(accuracy)


@pytest.mark.parametrize("known", [True, False])
def test_coarse_time_steps_are_named_as_the_cause(known):
    problem = load_problem("black-scholes-put")
    model = train(problem if known else without_exact(problem), steps=600, scheme="euler", sde_steps=1)
    assert model.accuracy.main_cause == "time steps"
    assert model.accuracy.time_step_bias == pytest.approx(model.accuracy.rms_error, rel=0.4)
    assert "Time steps are the main cause" in str(model.accuracy)


def test_the_record_is_consistent(put):
    accuracy = put.accuracy
    assert accuracy.mean_error < accuracy.rms_error < accuracy.p99_error < accuracy.max_error
    worst = accuracy.worst_points[0]
    assert abs(put(**worst.inputs) - worst.reference) == pytest.approx(accuracy.max_error, rel=0.01)
    assert list(accuracy.derivatives) == ["du_dt", "du_dx", "du_dsigma", "du_dK", "d2u_dx_dx"]
    assert accuracy.main_cause == "network"

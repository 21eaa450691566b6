"""The exponential scheme, against the equations of the moments."""

import numpy as np
import pytest
import science_solutions as solutions

import feynkac
from feynkac.estimation.stiffness import scheme_for

REACTIONS = feynkac.load_problem(solutions.FILES / "stiff-reactions.toml")


def at_rates(*rates):
    return {
        "t": np.full(len(rates), 5.0),
        "A": np.full(len(rates), 150.0),
        "B": np.full(len(rates), 50.0),
        "kf": np.array(rates),
    }


def test_it_is_chosen_only_where_the_drift_is_stiff():
    schemes = [scheme_for(REACTIONS.equation, REACTIONS.box.gather(at_rates(rate)), None) for rate in (10.0, 1e3)]
    assert schemes == [None, "exponential"]


def test_steps_do_not_grow_with_the_fast_rate():
    at = at_rates(1e3, 1e5, 1e7, 1e9)
    found = feynkac.simulate(REACTIONS, tolerance=0.03, **at)
    assert np.all(np.abs(found.u - solutions.stiff_reactions(**at)) < 4.5 * found.stderr)
    assert found.time_steps.max() <= 128


def test_the_error_is_true_where_a_step_spans_a_few_relaxations():
    at = at_rates(60.0, 200.0)
    found = feynkac.simulate(REACTIONS, paths=2**14, **at)
    assert np.all(np.abs(found.u - solutions.stiff_reactions(**at)) < 3.5 * found.stderr)
    assert found.stderr.max() < 0.01


def test_a_fast_component_whose_law_is_far_from_normal_is_refused():
    """Linearised, it would have twice its variance on every grid."""
    problem = feynkac.Problem(
        time=[0, 1], state={"x": [-1, 1]}, drift="-1e5 * (x + x^3)", diffusion="sqrt(2e5)", initial="x^2"
    )
    with pytest.raises(feynkac.NumericalError, match="too stiff"):
        feynkac.simulate(problem, t=1, x=0.5)


def test_a_fast_component_keeps_its_variance():
    """An implicit step would damp it on every grid alike. y integrates x², whose mean is 1."""
    problem = feynkac.Problem(
        time=[0, 1],
        state={"x": [-1, 1], "y": [0, 1]},
        drift={"x": "-1e5 * x", "y": "x^2"},
        diffusion={"x": "sqrt(2e5)"},
        initial="y",
    )
    found = feynkac.simulate(problem, t=1, x=1, y=0)
    assert abs(found.u - 1) < 4.5 * found.stderr < 0.05

"""Dates, jumps and curves against closed forms and quadratures, which share no code with the paths."""

import event_pricers
import grid_solver
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

from feynkac import FeynkacError, Problem, load_problem, simulate
from feynkac.estimation.simulator import simulator_for

MONTHS = np.arange(1, 13) / 12


def check(found, truth, most):
    assert np.all(np.abs(found.u - truth) <= 4.5 * found.stderr + 1e-12)
    assert found.stderr.max() < most


def ledger(*events, **more):
    """Nothing is random, so sums are exact."""
    return Problem(**{"time": (0, 3), "state": {"x": (0, 9)}, "initial": "x", "events": events} | more)


def test_a_date_counts_after_the_start_and_up_to_the_end():
    problem = ledger({"t": [0, 1, 2, -1], "pay": "10^t"}, {"elapsed": [0, 0.5, 2], "pay": 1000})
    times = [0, 0.3, 0.5, 1 - 1e-9, 1, 1 + 1e-9, 1 + 1e-6, 2, 2.5]
    found = simulate(problem, t=times, x=0, paths=64)
    assert found.u.tolist() == [0, 1, 1001, 1001, 1001, 1001, 1011, 2011, 2111]
    assert not found.stderr.any()


def test_events_of_one_date_act_in_order_and_each_reads_the_state_before_it():
    problem = ledger(
        {"t": 1, "set": {"x": "y", "y": "x"}, "pay": "100 * x"},
        {"elapsed": "horizon - 1", "set": {"x": "10 * x"}},
        {"t": 0, "set": {"x": "x + y"}},
        {"t": 0, "when": "x > 80", "stop": True, "pay": -1},
        {"t": 0, "pay": 0.5},
        state={"x": (0, 9), "y": (0, 9)},
    )
    assert simulate(problem, t=2, x=2, y=[3, 9], paths=64).u.tolist() == [232.5, 199]


def test_dates_may_be_inputs_and_may_coincide():
    dose = {"elapsed": "times", "set": {"x": "x + 1"}}
    problem = ledger(dose, drift="-x", parameters={"times": {"range": (0, 3), "shape": [2]}})
    times = np.array([[0.5, 1.5], [1, 1], [2.5, 0.25]])
    truth = np.where(times <= 2, np.exp(times - 2), 0).sum(axis=1)
    np.testing.assert_allclose(simulate(problem, t=2, x=0, times=times, paths=64).u, truth, rtol=1e-7)


def test_a_schedule_switches_on_its_own_dates():
    problem = ledger({"t": "arange(10) / 10", "pay": "piecewise(t, arange(1, 10) / 10, 2^arange(10))"}, killing=0)
    assert simulate(problem, t=[0.93, 1.7, 2.9], x=0, paths=64).u.tolist() == [1023] * 3


def test_a_clock_on_a_date_equals_that_date_however_it_is_computed():
    problem = ledger(
        {"t": 0.9, "when": "elapsed >= 0.1", "pay": "piecewise(elapsed, [0.1], [0, 100])"},
        {"elapsed": "0.1 * arange(1, 11)", "when": "elapsed <= 0.3", "pay": 10},
        {"t": "1 - arange(1, 11) / 10", "when": "t >= 0.1", "pay": 1},
    )
    assert simulate(problem, t=1, x=0, paths=64).u == 139


def test_daily_dates_for_ten_years_take_one_step_each():
    events = [{"t": (np.arange(3652) / 365.25).tolist(), "set": {"total": "total + x / 3652"}}]
    state = {"x": 0, "total": 0}
    problem = Problem(time=10, state=state, diffusion={"x": 1}, initial="total^2", events=events)
    found, times = simulate(problem, paths=1024), 10 - np.arange(3652) / 365.25
    check(found, (2 * np.arange(3652) + 1) @ times / 3652**2, 0.2)
    assert found.time_steps == 3652


def test_the_discrete_asian_at_issue_and_seasoned():
    found = simulate(load_problem("discrete-asian"), t=[1, 0.3], x=1.05, accrued=[0, 0.6], vol=0.3, rate=0.04)
    dates = [MONTHS, 0.3 - np.arange(3, -1, -1) / 12]
    truth = [event_pricers.asian_call(d, 1.05, K, 1 / 12, 0.3, 0.04) for d, K in zip(dates, [1, 0.4], strict=True)]
    check(found, truth, 5e-5)
    assert found.time_steps.tolist() == [12, 4]


def test_the_autocallable_takes_a_step_for_each_date():
    terms = {"x": np.array([0.9, 1, 0.8]), "vol": np.array([0.2, 0.3, 0.4]), "rho": 0.5, "rate": 0.03, "coupon": 0.02}
    found = simulate(load_problem("autocallable"), t=[3, 0.6], knocked=[0, 1], **terms)
    price = event_pricers.Autocallable(2**19)
    check(found, [price(t=3, knocked=0, **terms), price(t=0.6, knocked=1, **terms)], 2e-3)
    assert found.time_steps.tolist() == [12, 3]


def test_conditioning_on_survival_keeps_the_mean_and_cuts_the_noise():
    def watched(when):
        events = [{"t": "arange(12) / 12", "when": when, "stop": True}]
        return Problem(time=1, state={"x": 1}, diffusion="0.3 * x", initial="max(x - 0.8, 0)", events=events)

    # The second is the same condition, in a form that is not smoothed.
    smooth, sharp = simulate(watched("x <= 0.95"), paths=2**17), simulate(watched("x^3 <= 0.95^3"), paths=2**17)
    for found in (smooth, sharp):
        check(found, event_pricers.watched_call(MONTHS, 1, 0.8, 0.95, 0.3, 0), 1e-3)
    assert smooth.stderr < sharp.stderr / 3


@pytest.mark.parametrize(
    ("when", "low", "high"),
    [("x < -1 or x > 0.5", -1, 0.5), ("flag > 0 and -0.2 < x < 0.7", 0.7, -0.2), ("flag < 0 and 2 * x > 1", -40, 40)],
)
def test_smoothed_windows_pay_where_they_stop(when, low, high):
    events = [{"t": 1, "when": when, "pay": "x^2", "stop": True}]
    problem = Problem(time=2, state={"x": 0, "flag": 1}, diffusion={"x": 1}, initial="3 + x", events=events)
    assert simulator_for(problem.equation, None, True).parts.thresholds
    goes_on = stats.norm.expect(lambda x: 3 + x - x * x, lb=min(low, high), ub=max(low, high))
    check(simulate(problem), 1 + goes_on if low < high else 3 - goes_on, 2e-3)


def test_smoothing_a_condition_on_several_correlated_assets():
    events = [{"t": 0, "when": "worst < 0", "stop": True}]
    state, definitions = {"x": {"value": [0, 0, 0]}}, {"worst": "min(x)"}
    problem = Problem(
        time=1, state=state, definitions=definitions, diffusion="[1, 2, 3]", correlation=0.3, initial=1, events=events
    )
    assert simulator_for(problem.equation, None, True).parts.thresholds
    check(simulate(problem), 1 / 8 + 3 * np.arcsin(0.3) / (4 * np.pi), 2e-4)


def test_draws_on_dates_under_a_scheme_with_steps():
    draws = {"z": {"law": "normal", "shape": [2]}, "e": "exponential", "w": "uniform"}
    events = [{"t": [0.2, 0.7], "draw": draws, "set": {"x": "x + sum(z^2) + e + w"}}]
    problem = Problem(time=1, state={"x": 1}, drift="-2 * elapsed * x", diffusion=0.1, initial="x", events=events)
    check(simulate(problem), np.exp(-1) + 3.5 * np.exp(np.array([0.8, 0.3]) ** 2 - 1).sum(), 0.01)


def test_merton_in_one_step():
    terms = {"t": np.array([0.1, 2, 2]), "x": 1.1, "vol": 0.2, "intensity": np.array([1, 0, 20]), "m": -0.05, "s": 0.1}
    found = simulate(load_problem("merton"), **terms)
    check(found, event_pricers.merton_call(**terms, rate=0.03), 1e-3)
    assert found.time_steps.tolist() == [1, 1, 1]


def test_jumps_come_at_their_true_times():
    """Shot noise: what a jump leaves depends on when it came."""
    events = [{"rate": 6, "draw": {"e": "exponential"}, "set": {"x": "x + e"}}]
    found = simulate(Problem(time=1, state={"x": 0}, drift="-3 * x", diffusion=1, initial="x^2", events=events))
    check(found, (2 * -np.expm1(-3)) ** 2 + (1 + 2 * 6) * -np.expm1(-6) / 6, 0.1)
    assert found.time_steps == 1


def test_jumps_between_dates_with_a_discount():
    events = [{"rate": 2, "set": {"x": "0.9 * x"}}, {"rate": 1, "set": {"x": "1.3 * x"}}, {"t": [0, 0.5], "pay": "x"}]
    problem = Problem(time=1, state={"x": 1}, diffusion="0.2 * x", killing=0.3, initial=0, events=events)
    check(simulate(problem), np.exp(-0.2 * np.array([0.5, 1])).sum(), 3e-3)


def test_an_equation_of_jumps_alone_against_its_generator():
    n = np.arange(41)
    births, deaths = 1.5 * n * (1 - n / 40), 1.2 * n
    generator = np.diag(births[:-1], 1) + np.diag(deaths[1:], -1) - np.diag(births + deaths)
    found = simulate(load_problem("birth-death"), t=4, n=[0, 1, 6], birth=1.5, death=1.2)
    check(found, linalg.expm(4 * generator)[[0, 1, 6], 0], 5e-3)
    assert found.time_steps.tolist() == [1, 1, 1]


def test_an_outcome_of_a_rare_run_of_jumps_is_bounded():
    problem = Problem(time=1, state={"n": 0}, initial="n == 12", events=[{"rate": "2 + 0 * n", "set": {"n": "n + 1"}}])
    check(simulate(problem), stats.poisson.pmf(12, 2), 1e-3)


def test_a_rate_that_reads_a_moving_state_has_its_bias_measured():
    events = [{"rate": "x^2", "stop": True}]
    found = simulate(Problem(time=1.5, state={"x": 0}, diffusion=1, initial=1, events=events))
    check(found, np.cosh(1.5 * 2**0.5) ** -0.5, 6e-3)
    assert found.time_steps > 8


def test_a_jump_across_a_wall_is_absorbed_where_it_lands():
    walls = {"inside": "x < 2.5", "boundary": "10 * x"}
    problem = Problem(time=1, state={"x": 0}, initial="x", events=[{"rate": 1, "set": {"x": "x + 2"}}], **walls)
    check(simulate(problem), 2 * np.exp(-1) + 40 * (1 - 2 * np.exp(-1)), 0.1)


@pytest.mark.parametrize("event", [{"pay": 1e6}, {"set": {"x": "x + 1e6"}}], ids=["pay", "set"])
def test_a_very_rare_jump_is_not_missed(event):
    problem = Problem(time=1, state={"x": 0}, diffusion=1e-3, initial="x", events=[{"rate": 1e-7, **event}])
    check(simulate(problem), 0.1, 0.02)


def test_a_payment_that_no_path_meets_is_bounded():
    events = [{"t": 0.5, "when": "abs(x - 1) < 1e-7", "pay": 1}]
    check(simulate(Problem(time=1, state={"x": 0}, diffusion=1, initial=0, events=events)), 4.15e-8, 1e-3)


def test_coefficients_by_state_correlate_in_the_order_of_the_states():
    problem = Problem(
        time=1,
        state={"a": {"value": [0, 0]}, "idle": 5, "b": 0},
        diffusion={"b": 3, "a": "[1, 2]"},
        drift={"idle": lambda idle: jnp.ones_like(idle)},
        correlation=[[1, 0, 0.5], [0, 1, -0.2], [0.5, -0.2, 1]],
        initial="idle + b * (a[0] + 10 * a[1])",
    )
    check(simulate(problem), 6 + 1.5 - 12, 0.1)


def test_local_volatility_against_a_grid():
    problem, vols = load_problem("local-vol"), np.random.default_rng(0).uniform(0.1, 0.4, (5, 5))
    constants, strikes = problem.equation.constants, np.array([0.8, 1, 1.3])
    truth = event_pricers.local_vol_calls(1.3, strikes, constants["times"], constants["levels"], vols)
    check(simulate(problem, t=1.3, K=strikes, vols=vols), truth, 3e-4)


def test_a_regime_that_jumps_keeps_the_order_of_the_scheme():
    events = [{"rate": 2, "set": {"regime": "1 - regime"}}]
    state, diffusion = {"x": 0, "regime": {"values": [0, 1]}}, {"x": "where(regime > 0.5, 2, 1)"}
    found = simulate(Problem(time=1, state=state, diffusion=diffusion, initial="x^2", events=events), regime=0)
    check(found, 2.5 - 1.5 * -np.expm1(-4) / 4, 0.03)
    assert found.time_steps <= 16


def test_a_dated_reset_between_walls_against_a_grid():
    x, times = np.linspace(-1, 1, 801), grid_solver.graded(0.25, 200)
    later = grid_solver.solve(x, times, np.cos, lambda x, t: 1.0, boundary=lambda x, t: 0 * x)
    truth = grid_solver.solve(x, times, lambda x: np.interp(2 * x, x, later), lambda x, t: 1.0)
    events = [{"t": 0.25, "set": {"x": "2 * x"}}]
    problem = Problem(time=0.5, state={"x": 0.2}, diffusion=1, inside="-1 < x < 1", initial="cos(x)", events=events)
    check(simulate(problem), np.interp(0.2, x, truth), 2e-3)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"rate": "a - 2", "pay": 1}, r"events\[1\].rate is negative at t = 1, x = 1, a = 1"),
        ({"rate": "3 - x", "set": {"x": "x + 1.5"}}, r"events\[1\].rate is negative at the state \[4.\], reached"),
        ({"rate": "x^2", "set": {"x": "x + 1"}}, r"events\[1\].rate explodes: a path has had 100,000 jumps"),
        ({"rate": 1e9, "pay": 1}, r"events\[1\].rate explodes"),
        ({"t": "log(a - 1)", "pay": 1}, r"events\[1\].t: the dates are not finite at t = 1"),
        ({"t": 0.5, "set": {"x": "sqrt(-x)"}}, r"events\[1\].set.x is not finite at the state \[1.\]"),
        ({"t": "arange(5000) / 5000", "pay": 1}, r"events\[1\].t: .* 5,000 dates, and the limit is 4,096"),
    ],
)
def test_bad_events_are_named_with_their_cause(event, message):
    problem = ledger({"t": 0, "pay": 1}, event, parameters={"a": (0, 3)})
    with pytest.raises(FeynkacError, match=message):
        simulate(problem, t=1, x=1, a=1)

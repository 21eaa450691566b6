"""Choices to stop, together with all else that an equation can have, against grids."""

import signal

import nonlinear_solutions as solutions
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import feynkac
from feynkac.problem.restarted import Restarted
from feynkac.training.exercise_shape import Probes, has_ridges, restart_for

pytestmark = pytest.mark.usefixtures("hasty_validation")

GEOMETRIC = {"drift": "0.06 * x", "diffusion": "vol * x", "killing": 0.06, "parameters": {"vol": [0.2, 0.35]}}
SPOTS = np.array([0.85, 1.0, 1.15])


def put(x):
    return np.maximum(1 - x, 0)


def explicit(t, initial, after_step, lowest=0.2, vol=0.3, rate=lambda elapsed: 0.06):
    """At the `SPOTS`, by explicit differences in log x. `after_step(x, u, time left, step)` gives the new u."""
    logs, steps = np.log(lowest) + 0.005 * np.arange(700), round(6000 * t)
    x, step = np.exp(logs), t / steps
    u = initial(x)
    for left in step * np.arange(1, steps + 1):
        r, slope, bend = rate(t - left + step / 2), (u[2:] - u[:-2]) / 0.01, np.diff(u, 2) / 0.005**2
        u[1:-1] += step * (vol**2 / 2 * (bend - slope) + r * (slope - u[1:-1]))
        u = after_step(x, u, left, step)
    return CubicSpline(x, u)(SPOTS)


def check(problem, truth, error, width, steps=1500, slack=3e-5, **inputs):
    """The model comes this close, and its brackets hold the truth, which is good to `slack`."""
    model = feynkac.train(problem, steps=steps)
    found = feynkac.simulate(model, **inputs)
    assert ((found.lower - slack <= truth) & (truth <= found.upper + slack)).all()
    assert (found.upper - found.lower).max() < width
    assert model(**inputs) == pytest.approx(truth, abs=error)
    return model


def test_dates_since_the_start_from_a_fixed_spot_with_nothing_at_the_end():
    events = [{"elapsed": "horizon * arange(1, 5) / 4", "pay": "max(1 - x, 0)", "stop": "max"}]
    problem = feynkac.Problem(time=[0.5, 2], state={"x": 0.9}, initial=0, events=events, **GEOMETRIC)
    t = np.array([0.5, 1.3, 2])
    truth = [solutions.bermudan_put(each, 0.9, 0.3, 0.06, each * np.arange(4) / 4) for each in t]
    check(problem, np.array(truth), 6e-4, 1e-3, t=t, vol=0.3)


def test_a_note_that_both_parties_may_end_with_coupons_and_an_autocall():
    dates = "arange(1, 6) / 4"
    events = [
        {"t": dates, "when": "x > 1.4", "pay": 1.2, "stop": True},
        {"t": dates, "pay": 1.08, "stop": "min"},
        {"t": dates, "pay": 0.9, "stop": "max"},
        {"t": dates, "pay": 0.02},
    ]
    problem = feynkac.Problem(time=[0, 1.5], state={"x": [0.7, 1.3]}, initial="x", events=events, **GEOMETRIC)

    def on_date(_, x, u):
        return np.where(x > 1.4, 1.2, np.minimum(1.08, np.maximum(0.9, u + 0.02)))

    waits = solutions.waits_for(1.4, np.arange(1, 6) / 4)
    truth = [solutions.on_dates(x, waits, 0.3, 0.06, 0.06, lambda x: x, on_date, count=40001) for x in SPOTS]
    model = check(problem, np.array(truth), 2e-3, 4e-3, t=1.4, x=SPOTS, vol=0.3)
    assert model.exercises(t=0.25, x=[0.7, 1.0, 1.2], vol=0.3).tolist() == [1, 0, -1]


@pytest.mark.slow
def test_an_american_call_before_a_random_dividend_does_not_foresee_it():
    events = [{"t": 0.4, "draw": {"z": "uniform"}, "set": {"x": "x * (1 - 0.2 * z)"}}]
    terms = {"initial": "max(x - 1, 0)", "exercise": "max(x - 1, 0)", "events": events}
    problem = feynkac.Problem(time=[0, 1], state={"x": [0.7, 1.3]}, **terms, **GEOMETRIC)

    def on_date(_, x, u):
        return np.maximum(
            x - 1, np.mean([np.interp(x * (1 - 0.2 * z), x, u) for z in np.arange(0.005, 1, 0.01)], axis=0)
        )

    truth = [solutions.on_dates(x, [0.5, 0.4], 0.3, 0.06, 0.06, lambda x: put(2 - x), on_date, 0.3) for x in SPOTS]
    check(problem, np.array(truth), 2e-3, 6e-3, t=0.9, x=SPOTS, vol=0.3)


@pytest.mark.slow
def test_a_knock_out_on_a_rate_curve_is_exercised_at_its_wall_and_within_its_window():
    rate = "piecewise(elapsed, [0.3], [0.1, 0.02])"
    terms = {"drift": f"{rate} * x", "killing": rate, "initial": 0, "exercise": "where(t > 0.2, max(1 - x, 0), 0)"}
    problem = feynkac.Problem(time=[0, 1], state={"x": [0.75, 1.3]}, inside="x > 0.75", **(GEOMETRIC | terms))

    def after_step(x, u, left, step):
        return np.maximum(u, put(x) * (left > 0.2 - step / 2))

    truth = explicit(1, lambda x: 0 * x, after_step, 0.75, rate=lambda elapsed: 0.1 if elapsed < 0.3 else 0.02)
    model = check(problem, truth, 3e-3, 8e-3, t=1, x=SPOTS, vol=0.3)
    assert model(t=1, x=[0.75, 0.75001], vol=0.3) == pytest.approx([0, 0.25], abs=1e-4)


@pytest.mark.slow
def test_a_digital_is_exercised_as_soon_as_it_pays():
    terms = {"initial": 0, "exercise": "where(x >= 1.25, 1, 0)"}
    problem = feynkac.Problem(time=[0, 1], state={"x": [0.7, 1.4]}, **terms, **GEOMETRIC)
    truth = explicit(1, lambda x: 0 * x, lambda x, u, *_: np.maximum(u, x > 1.2499), 1.25 * np.exp(-2))
    model = check(problem, truth, 3e-3, 0.04, slack=1e-4, t=1, x=SPOTS, vol=0.3)
    assert model.exercises(t=1, x=[1.24, 1.26], vol=0.3).tolist() == [0, 1]


def test_a_cap_is_a_wall_without_the_kink_at_the_strike():
    problem = feynkac.Problem(
        time=[0, 1], state={"x": [0.7, 1.4]}, initial=0, exercise="min(max(x - 1, 0), 0.25)", **GEOMETRIC
    )
    equation = Restarted(problem.equation, restart_for(Probes(problem.equation, np.random.default_rng(0))))
    gaps = [equation.walls(equation.scope(np.array([1, x, 0.3]), np.array([x]), 0.0)).max() for x in (0.5, 0.75)]
    assert gaps == pytest.approx([0.75, 0.5])


@pytest.mark.parametrize(
    ("exercise", "capped", "ridged"),
    [
        ("max(1 - x, 0)", False, False),
        ("sqrt(abs(x) + 1)", False, False),
        ("min(max(x - 1, 0), vol)", True, True),
        ("clip(1 - x, 0, 0.2)", True, True),
        ("max(0.2 - abs(x - 1), 0)", False, True),
        ("where(x > 1.2, x, 0)", False, True),
    ],
)
def test_a_flat_top_becomes_a_wall_and_other_ridges_are_seen(exercise, capped, ridged):
    problem = feynkac.Problem(time=[0, 1], state={"x": [0.7, 1.4]}, initial=0, exercise=exercise, **GEOMETRIC)
    probes = Probes(problem.equation, np.random.default_rng(0))
    assert (restart_for(probes).cap is not None, has_ridges(probes)) == (capped, ridged)


@pytest.mark.slow
def test_an_american_put_with_jumps():
    """Surkov (2009) has 3.2412435 for a strike of 100."""
    events = [{"rate": 0.1, "draw": {"z": "normal"}, "set": {"x": "x * exp(-0.9 + 0.45 * z)"}}]
    terms = {"drift": "(0.05 - 0.1 * (exp(-0.9 + 0.45^2 / 2) - 1)) * x", "diffusion": "0.15 * x", "killing": 0.05}
    terms |= {"initial": "max(100 - x, 0)", "exercise": "max(100 - x, 0)", "events": events}
    problem = feynkac.Problem(time=[0, 0.25], state={"x": [85, 115]}, **terms)
    check(problem, 3.2412435, 0.03, 0.15, t=0.25, x=100)


@pytest.mark.slow
def test_an_average_with_a_start_and_a_scheme_with_a_bias():
    """Stopping is never worth it, as the pay is a submartingale. So u is the mean of a + x at the end."""
    terms = {"drift": {"x": "0.5 * x^2 / (1 + x^2) * (1 + 1 / x^2)", "a": "x^2"}, "diffusion": {"x": "s"}}
    state = {"x": [3, 4], "a": {"start": "0"}}
    events = [{"t": [0.25, 0.5], "pay": "a + x", "stop": "max"}]
    problem = feynkac.Problem(
        time=[0, 1], state=state, parameters={"s": [0.2, 0.4]}, initial="a + x", events=events, **terms
    )
    truth = 3.5 + 0.5 + (4**3 - 3.5**3) / 1.5 + 0.3**2 / 2
    model = check(problem, truth, 0.03, 0.02, t=1, x=3.5, s=0.3)
    assert model(t=0, x=3.5, s=0.3) == 3.5


def test_a_choice_may_not_foresee_a_draw_on_its_date():
    events = [{"t": 0.5, "pay": "x", "stop": "max"}, {"t": 0.5, "draw": {"z": "normal"}, "pay": "z"}]
    with pytest.raises(feynkac.FeynkacError, match=r"events\[0\]: this choice would foresee"):
        feynkac.train(
            feynkac.Problem(time=[0, 1], state={"x": [0.7, 1.3]}, initial="x", events=events, **GEOMETRIC), steps=1
        )


@pytest.mark.slow
def test_offers_at_a_rate_and_a_funding_cost_and_resuming(tmp_path):
    offers = [{"rate": 3, "draw": {"z": "uniform"}, "pay": "(1 - x) * (0.8 + 0.4 * z)", "stop": "max"}]
    terms = {"killing": "0.06 + 2 * u", "initial": "max(1 - x, 0)", "exercise": "0.9 * (1 - x)", "events": offers}
    problem = feynkac.Problem(time=[0, 1], state={"x": [0.7, 1.3]}, **(GEOMETRIC | terms))
    shares = np.linspace(0.81, 1.19, 20)[:, None]

    def after_step(x, u, left, step):
        return np.maximum(u + step * (3 * np.maximum((1 - x) * shares - u, 0).mean(axis=0) - 2 * u * u), 0.9 * (1 - x))

    whole = check(problem, explicit(1, put, after_step), 1e-3, 3e-3, t=1, x=SPOTS, vol=0.3)

    def interrupt(progress):
        if progress.steps > 1000:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(feynkac.Interrupted):
        feynkac.train(problem, steps=1500, output=tmp_path / "model", progress=interrupt)
    resumed = feynkac.train(problem, output=tmp_path / "model", resume=True)
    assert all(np.array_equal(resumed.weights[name], array) for name, array in whole.weights.items())

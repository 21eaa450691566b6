"""Short runs on files with no hints, against solutions that share no code with feynkac."""

import numpy as np
import plain
import plain_solutions
import pytest
from harness import by_row, rms

import feynkac
from feynkac import FeynkacError, Problem, load_problem, train
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import uniform_points
from feynkac.training import descent


def scaled_error(model, solution):
    box = model.problem.box
    points = draw_inside(model.problem.equation, uniform_points, 48, np.random.default_rng(5))
    inputs = {name: points[:, box.positions[name]] for name in box.inputs}
    truth = by_row(solution, inputs)
    return rms(model(**inputs) - truth) / truth.std()


@pytest.mark.usefixtures("hasty_validation")
@pytest.mark.slow
def test_a_basket_of_exchangeable_assets_with_its_gamma():
    model = train(load_problem(plain.FILES / "basket.toml", {"d": 20}), steps=600)
    assert model.network.kind == "pooled"
    assert scaled_error(model, plain_solutions.basket) < 3e-3
    at = {"t": 0.5, "weight": np.ones(20), "vol": np.linspace(0.1, 0.5, 20), "correlation": 0.4, "strike": 1}
    down, here, up = (plain_solutions.basket(x=1 + side * np.eye(20)[0], **at) for side in (-0.01, 0, 0.01))
    assert model.derivative("x_0", "x_0")(x=1, **at) == pytest.approx((up - 2 * here + down) / 1e-4, rel=0.15)


def test_a_committor_does_not_collapse_and_stays_a_probability():
    model = train(load_problem(plain.FILES / "committor.toml"), steps=1500, sde_steps=128)
    assert scaled_error(model, plain_solutions.committor) < 0.03
    values = model(x=np.linspace(-0.9, 0.9, 1001)[:, None], T=[0.05, 0.2, 0.5])
    assert 0 <= values.min() <= values.max() <= 1
    assert values[[1, -2]] == pytest.approx(np.repeat([[0], [1]], 3, axis=1), abs=2e-3)
    # With its outputs thrown far off, it is worse than its boundary formula or a constant, and says so.
    bias = model.weights["bias"] + np.linspace(-9, 9, model.network.outputs, dtype=np.float32)
    spoilt = feynkac.Model(model.problem, model.network, model.form, model.weights | {"bias": bias}, model.training)
    assert "no better than" in str(feynkac.validate(spoilt, time=0.5, seed=0))


@pytest.mark.usefixtures("hasty_validation")
@pytest.mark.slow
def test_a_sum_over_many_components_is_right_where_no_uniform_point_lies():
    model = train(load_problem(plain.FILES / "hjb.toml"), steps=200)
    assert -np.log(model(t=1, x=0)) == pytest.approx(4.5901, rel=3e-3)


def test_a_model_that_has_learnt_nothing_is_no_success(run, tmp_path):
    text = 'time.t = 3\nstate.x = [-3, 3]\n[equation]\ndiffusion = 0.1\ninitial = "floor(3 * sin(9 * x))"'
    (tmp_path / "hard.toml").write_text(text)
    done = run("train", "hard.toml", "-o", "m", "--steps", 1)
    assert done.status == 1
    assert "no better than a constant" in done.err


def wider(problem, **ranges):
    data = problem.to_dict()
    for name, ends in ranges.items():
        next(data[key] for key in ("time", "state", "parameters") if name in data[key])[name]["range"] = ends
    return Problem.from_dict(data)


def test_training_goes_on_from_a_model_over_wider_ranges(put, put_file, run, tmp_path):
    problem = wider(put.problem, t=[0, 1.2], x=[8.9, 10.1], sigma=[0.05, 0.65])
    still = train(problem, start=put, steps=1, rate=1e-12)
    at = {"t": 0.5, "x": 9.5, "sigma": 0.3, "K": 11}
    assert still(**at) == pytest.approx(put(**at), rel=1e-6)
    (tmp_path / "wider.toml").write_text(feynkac.model.summary.problem_text(still))
    done = run("train", "wider.toml", "--from", put_file, "-o", "m", "--steps", 600)
    assert done.status == 0
    assert "Bounds: 0 <= u" in done.err
    model = feynkac.load_model("m")
    assert model.accuracy.scaled_error < min(still.accuracy.scaled_error, 2e-4)
    assert model.training.in_all.steps == put.training.steps + 600
    assert "reads it" in run("train", "wider.toml", "--from", "m", "-o", "m").err


def test_training_goes_on_from_a_file_of_format_1():
    old = feynkac.load_model(plain.FILES.parents[1] / "tests" / "data" / "format-1-kinked.safetensors")
    model = train(old.problem, start=old, steps=300)
    assert model.form.kind == "anchored"
    assert model.accuracy.rms_error < 2 * old.accuracy.rms_error


@pytest.mark.parametrize(
    ("problem", "settings", "cause"),
    [("langevin", {}, "ends of its ranges"), ("black-scholes-put", {"recipe": "paper"}, "default recipe")],
)
def test_a_start_that_does_not_fit_is_refused(put, problem, settings, cause):
    with pytest.raises(FeynkacError, match=cause):
        train(load_problem(problem), start=put, **settings)


@pytest.mark.parametrize("damage", [30.0, np.nan])
def test_after_a_spike_training_goes_back_and_on(put, monkeypatch, damage):
    """One chunk's steps are made far too long."""
    advance, verdicts = descent.Descent.advance, []

    def spoiled(self, state, chunk, rates, step, count):
        state, sound = advance(
            self, state, chunk, np.full_like(rates, damage) if len(verdicts) == 6 else rates, step, count
        )
        verdicts.append(sound)
        return state, sound

    monkeypatch.setattr(descent.Descent, "advance", spoiled)
    model = train(put.problem, steps=800)
    assert [number for number, sound in enumerate(verdicts) if not sound] == [6]
    assert model.accuracy.scaled_error < 1e-3

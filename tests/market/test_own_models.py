"""Problem files with a `[market]` table, and files from before there was one."""

from pathlib import Path

import numpy as np
import onnxruntime
import pricers
import pytest
import smile_solutions
import smiles
import tomlkit

import feynkac
from feynkac import FeynkacError, market
from feynkac.estimation.simulator import simulator_for
from feynkac.market.products import product_for
from feynkac.problem.loading import problem_text
from feynkac.problem.out_of_the_money import out_of_the_money

UNTAGGED = Path(__file__).parents[1] / "data" / "untagged"
TRADE = {"right": "put", "spot": 4200.0, "strike": 4400.0, "maturity": 0.8, "rate": 0.04, "dividend": 0.015}
OWN = {"vol": 0.2, "shift": 30.0}


def displaced(**changes):
    data = feynkac.load_problem(smiles.FILES / "displaced.toml").to_dict()
    return feynkac.Problem.from_dict(data | {key: data.get(key, {}) | value for key, value in changes.items()})


def by_formula(right, spot, strike, maturity, rate, dividend, vol, shift):
    """The shift is in hundredths of the forward."""
    forward = spot * np.exp((rate - dividend) * maturity)
    return pricers.european(
        right, forward * (1 + shift / 100), strike + forward * shift / 100, maturity, rate, rate, vol
    )


@pytest.fixture(scope="module")
def model():
    return feynkac.train(displaced(), steps=5000)


def test_it_reprices_its_own_exact_quotes_and_is_free_of_arbitrage(model):
    assert smiles.refits(model, smile_solutions.displaced, 3, np.random.default_rng(0)).max() < 0.05
    found = market.check(model, ladders=30)
    assert max(found.monotonicity.worst, found.convexity.worst) < 1e-6


def test_prices_and_greeks_scale_with_the_forward(model):
    trades = {name: np.array([value] * 2) for name, value in (TRADE | OWN).items()} | {
        "right": np.array(["put", "call"])
    }
    found, truth = market.price(model, trades), pricers.greeks(by_formula, trades)
    assert found["price"] == pytest.approx(pricers.each(by_formula, trades), rel=2e-3)
    for name in truth.keys() - {"vega"}:
        assert found[name] == pytest.approx(truth[name], rel=0.02)
    flat = {name: trades[name] for name in TRADE} | {"vol": found["implied_vol"]}
    assert found["vega"] == pytest.approx(pricers.greeks(pricers.european, flat)["vega"], rel=1e-4)
    with pytest.raises(FeynkacError, match=r"the scaled strike is 233.\d+, outside the trained range \[50, 180\]"):
        market.price(model, trades | {"strike": 10_000})


@pytest.mark.usefixtures("hasty_validation")
def test_it_is_a_model_like_any_other(model, tmp_path):
    inputs = {"t": np.array([0.02, 1, 3]), "strike": np.array([100.0, 70, 150]), "vol": np.full(3, 0.2)}
    inputs["shift"] = np.full(3, 30.0)
    model.save(path := tmp_path / "own.safetensors")
    assert feynkac.load_model(path)(inputs).tolist() == model(inputs).tolist()
    feynkac.export(model, tmp_path / "own.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "own.onnx").run(["u"], inputs)[0] == pytest.approx(
        model(inputs), rel=1e-5
    )
    wider = feynkac.train(displaced(parameters={"vol": [0.08, 0.5]}), start=model, steps=1000)
    assert market.price(wider, **TRADE | OWN | {"vol": 0.45}, greeks=False)["price"] == pytest.approx(
        by_formula(**TRADE | OWN | {"vol": 0.45}), rel=5e-3
    )


def test_labels_are_those_of_the_option_out_of_the_money_even_with_a_wall():
    task = out_of_the_money(feynkac.load_problem(smiles.FILES / "cev.toml").task)
    strikes = np.array([0.5, 1.9])
    points = task.equation.box.gather({"t": 2, "sigma": 0.6, "beta": 0.3, "K": strikes})
    means = simulator_for(task.equation, None, False).means(
        np.tile(points, (8, 1, 1)), 2048, [64], np.random.default_rng(0)
    )[0]
    assert means.mean(axis=0) == pytest.approx(smile_solutions.cev(2, strikes, 0.6, 0.3), rel=0.02)


def test_labels_with_a_random_vol_are_unbiased_and_quiet_in_the_wings():
    equation = out_of_the_money(feynkac.load_problem(smiles.FILES / "plain-sabr.toml").task).equation
    strikes, own = np.array([0.7, 1.25]), {"alpha": 0.2, "nu": 0.4, "rho": -0.5}
    points, rng = equation.box.gather({"t": 0.5, "K": strikes} | own), np.random.default_rng(0)
    labels, masses = simulator_for(equation, None, False).labels(np.tile(points, (200, 1, 1)), 1024, 16, rng, 2)
    truth = smile_solutions.sabr(0.5, strikes, **own)
    misses = masses * (labels / truth - 1)
    assert (np.abs(misses.mean(axis=0)) < 5 * misses.std(axis=0) / 200**0.5 + 2e-3).all()
    # With only the first noise drawn wider, it is 0.11.
    assert misses.std(axis=0).max() < 0.075


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"market": {"option": "put"}}, "u is not the undiscounted price"),
        ({"equation": {"drift": "0.05 * S"}}, "u is not the undiscounted price"),
        ({"market": {"strike": "K"}}, "market.strike: K is no parameter"),
        ({"market": {"forward": "S"}}, "cannot read S"),
        ({"market": {"forward": None}}, "market.forward is missing"),
        ({"market": {"foward": "1"}}, "did you mean forward"),
        ({"parameters": {"rate": [0, 2]}}, "market.forward does not read the input rate"),
        ({"equation": {"exercise": "S - strike"}}, "a European option"),
    ],
)
def test_a_table_that_is_not_true_is_refused(changes, message):
    with pytest.raises(FeynkacError, match=message):
        feynkac.train(displaced(**changes), steps=1)


def test_inputs_may_be_a_desks_terms_and_a_fixed_one_must_not_be_contradicted():
    problem = feynkac.Problem(
        time=[0, 1],
        state={"spot": [1000, 5000]},
        parameters={"rate": [0, 0.1], "K": [500, 8000], "sigma": 0.25},
        drift="rate * spot",
        diffusion="sigma * spot",
        initial="max(K - spot, 0)",
        market={"option": "Put", "forward": "spot * exp(rate * t)", "strike": "K"},
    )
    found = market.simulate(problem, TRADE | {"sigma": 0.25})
    assert abs(found["price"] - pricers.european(**TRADE, vol=0.25)) < 5 * found["stderr"] < 1
    with pytest.raises(FeynkacError, match=r"sigma is 0.3, but this model fixes it at 0.25"):
        market.simulate(problem, TRADE | {"sigma": 0.3})


@pytest.mark.usefixtures("hasty_validation")
def test_a_start_with_a_range_is_no_parameter_to_fit():
    problem = feynkac.Problem(
        time=[0.1, 1],
        state={"S": [80, 120]},
        parameters={"sigma": [0.1, 0.4], "K": [60, 150]},
        diffusion="sigma * S",
        initial="max(S - K, 0)",
        market={"option": "call", "forward": "S", "strike": "K"},
    )
    model = feynkac.train(problem, steps=300)
    quotes = {"strike": [4000, 4400], "maturity": 0.8, "forward": 4200, "implied_vol": 0.25}
    result = market.fit(model, quotes, check=False)
    assert (list(result.parameters), result.held) == (["sigma"], {"S": 100})
    assert market.fit(model, quotes, at={"S": 110}, check=False).held == {"S": 110}
    found = market.price(model, TRADE, sigma=0.25, greeks=False)
    assert found["price"] == pytest.approx(pricers.european(**TRADE, vol=0.25), rel=0.01)


def test_an_edited_copy_is_known_by_its_tag_and_its_new_input_is_a_term(tmp_path):
    text = problem_text("black-scholes").replace('"vol * x"', '"(vol + more) * x"')
    (path := tmp_path / "copy.toml").write_text(text.replace("[definitions]", "more = [0, 1]\n[definitions]"))
    found = market.simulate(feynkac.load_problem(path), **TRADE, vol=0.2, more=0.1)
    assert abs(found["price"] - pricers.european(**TRADE, vol=0.3)) < 5 * found["stderr"] < 1
    barrier = feynkac.load_problem("barrier").to_dict()
    barrier["parameters"]["skew"] = [0, 1]
    path.write_text(tomlkit.dumps(barrier))
    with pytest.raises(FeynkacError, match="barrier rests on Black and Scholes's model"):
        market.simulate(feynkac.load_problem(path), **TRADE)
    path.write_text(text.replace("more", "0").replace('product = "black-scholes"', 'product = "barrier"'))
    with pytest.raises(FeynkacError, match="barrier needs the inputs"):
        product_for(feynkac.load_problem(path))


@pytest.mark.parametrize(
    ("name", "old", "new", "changed"),
    [
        ("american", '"vol * x"', '"x * vol"', None),
        ("american", "[0.08, 0.8]", "[0.05, 1.5]", None),
        ("barrier", '"rate - dividend - vol^2 / 2"', '"rate - 0.5 * vol * vol - dividend"', None),
        ("american", '"vol * x"', '"vol * sqrt(max(x, 0))"', "diffusion"),
        ("american", "max(side * (x - 1), 0)", "min(max(side * (x - 1), 0), 0.5)", "exercise, initial"),
        ("barrier", 'diffusion = "vol"', 'diffusion = "vol * exp(-y / 10)"', "diffusion"),
        ("barrier", 'killing = "rate"', 'killing = "rate"\nsource = "0.01"', "source"),
        ("barrier", 'start = "0"', 'start = "0.01"', "state"),
        ("barrier", "[market]", '[[events]]\nt = 1\npay = "0.01"\n[market]', "events"),
    ],
)
def test_a_copy_that_rests_on_blacks_formula_is_refused_only_if_its_solution_differs(tmp_path, name, old, new, changed):
    assert old in problem_text(name)
    (path := tmp_path / "copy.toml").write_text(problem_text(name).replace(old, new))
    if changed is None:
        assert product_for(feynkac.load_problem(path)).name == name
    else:
        with pytest.raises(FeynkacError, match=f"adds or changes {changed};"):
            product_for(feynkac.load_problem(path))


@pytest.mark.parametrize("name", ["black-scholes", "basket", "worst-of"])
def test_a_copy_whose_state_is_scaled_with_the_strike_cannot_have_a_local_vol(tmp_path, name):
    (path := tmp_path / "copy.toml").write_text(problem_text(name).replace('"vol * x"', '"vol * x * (1 + t)"'))
    assert product_for(feynkac.load_problem(path)).name == name
    path.write_text(problem_text(name).replace('"vol * x"', '"vol * abs(x)^0.5"'))
    with pytest.raises(FeynkacError, match="must be proportional"):
        product_for(feynkac.load_problem(path))


def test_the_shipped_model_does_not_stand_in_for_an_edited_asian(tmp_path):
    (path := tmp_path / "copy.toml").write_text(problem_text("asian").replace("[[vol * x]", "[[2 * vol * x]"))
    with pytest.raises(FeynkacError, match="this copy of asian changes diffusion"):
        market.simulate(feynkac.load_problem(path), **TRADE, vol=0.2, fixings=4)


@pytest.mark.parametrize("path", sorted(UNTAGGED.glob("*.toml")), ids=lambda path: path.stem)
def test_copies_that_were_printed_before_tags_are_known_unless_edited(path):
    data = feynkac.load_problem(path).to_dict()
    assert product_for(feynkac.Problem.from_dict(data)).name == path.stem
    data["equation"]["initial"] += " + 1"
    with pytest.raises(FeynkacError, match=r"no \[market\] table"):
        product_for(feynkac.Problem.from_dict(data))


def test_models_of_format_1_price_and_fit():
    heston, terms = (
        feynkac.load_model(UNTAGGED / "heston.safetensors"),
        {"v0": 0.05, "kappa": 2, "theta": 0.07, "xi": 0.9},
    )
    truth = pricers.heston(**TRADE, **terms, rho=-0.7)
    assert market.price(heston, **TRADE, **terms, rho=-0.7, greeks=False)["price"] == pytest.approx(truth, abs=1.5)
    result = market.fit(heston, TRADE | {"price": [truth]}, at=terms, check=False)
    assert result.parameters["rho"].value == pytest.approx(-0.7, abs=0.03)
    trade = TRADE | {"vol": 0.25, "barrier_type": "down_in", "barrier": 3800.0, "rebate": 60.0}
    found = market.price(feynkac.load_model(UNTAGGED / "barrier.safetensors"), **trade, greeks=False)
    assert found["price"] == pytest.approx(pricers.barrier(**trade), abs=1)

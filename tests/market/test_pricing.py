import math

import numpy as np
import pricers
import pytest

import feynkac
from feynkac import FeynkacError, market
from feynkac.market.black import implied_vols
from feynkac.model.model import shipped_models

TRADE = {"right": "call", "spot": 4200.0, "strike": 4400.0, "maturity": 0.8, "rate": 0.04, "dividend": 0.015}
HESTON = {"v0": 0.05, "kappa": 2.0, "theta": 0.07, "xi": 0.9, "rho": -0.7}
FAMILIES = {
    "black-scholes": (pricers.european, {"vol": 0.25}),
    "heston": (pricers.heston, HESTON),
    "asian": (pricers.asian, {"vol": 0.25}),
    "barrier": (pricers.barrier, {"vol": 0.25, "barrier_type": "down_in", "barrier": 3800.0, "rebate": 60.0}),
}


@pytest.fixture(scope="module")
def models():
    return {name: feynkac.load_model(name) for name in FAMILIES}


@pytest.mark.parametrize(
    ("name", "count", "mean", "most"),
    [("black-scholes", 500, 5e-6, 5e-5), ("asian", 40, 5e-5, 3e-4), ("barrier", 500, 2e-5, 3e-4)],
)
def test_shipped_prices_match_references_at_any_spot(models, name, count, mean, most):
    trades = pricers.random_trades(name, count, np.random.default_rng(7))
    errors = np.abs(market.price(models[name], trades)["price"] - pricers.each(FAMILIES[name][0], trades))
    assert np.mean(errors / trades["spot"]) < mean
    assert np.max(errors / trades["spot"]) < most


def test_shipped_models_are_small_and_are_the_built_in_problems():
    assert set(shipped_models()) == {*FAMILIES, "american", "asian-fixings", "bates", "sabr"}
    for name in shipped_models():
        model = feynkac.load_model(name)
        assert 4 * model.network.size < 900_000
        assert feynkac.load_problem(name).to_dict() == model.problem.to_dict()
        assert not model.problem.known


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("right", ["call", "put"])
def test_greeks_match_differences_of_the_reference(models, name, right):
    pricer, own = FAMILIES[name]
    trade = TRADE | own | {"right": right}
    found = market.price(models[name], **trade)

    def moved(term, step):
        value = (math.sqrt(trade["v0"]) + step) ** 2 if term == "v0" else trade[term] + step
        return pricer(**trade | {term: value})

    def slope(term, step):
        return (moved(term, step) - moved(term, -step)) / (2 * step)

    delta, gamma = slope("spot", 20), (moved("spot", 40) + moved("spot", -40) - 2 * pricer(**trade)) / 40**2
    assert found["delta"] == pytest.approx(delta, abs=3e-3)
    assert found["gamma"] == pytest.approx(gamma, rel=0.03)
    assert found["vega"] == pytest.approx(slope("v0" if name == "heston" else "vol", 0.005), rel=0.02)
    assert found["rate_sensitivity"] == pytest.approx(slope("rate", 0.002), rel=0.02)
    decay = -slope("maturity", 0.005)
    if name == "asian":
        # The PDE's own time derivative, since a running average is not a fresh one with less time.
        spot, carry = trade["spot"], trade["rate"] - trade["dividend"]
        decay = trade["rate"] * pricer(**trade) - carry * spot * delta - (trade["vol"] * spot) ** 2 * gamma / 2
    assert found["time_decay"] == pytest.approx(decay, rel=0.03)


@pytest.mark.parametrize("name", ["black-scholes", "heston"])
def test_greeks_are_continuous_at_the_forward(models, name):
    trade = TRADE | FAMILIES[name][1] | {"dividend": 0.04, "strike": 4200 + np.array([-0.01, 0, 0.01])}
    for right in ("call", "put"):
        found = market.price(models[name], **trade | {"right": right})
        for column in ("delta", "gamma", "implied_vol"):
            assert found[column] == pytest.approx(found[column][0], rel=1e-3)


def test_implied_vol_inverts_black_far_into_the_wings():
    spread, deviations = (grid.ravel() for grid in np.meshgrid([0.003, 0.05, 0.5, 3.0], [-5, -1, 0, 0.01, 2, 5]))
    strikes = np.exp(deviations * spread)
    values = [
        pricers.european("put" if k < 1 else "call", 1, k, 1, 0, 0, s) for k, s in zip(strikes, spread, strict=True)
    ]
    assert implied_vols(np.log(strikes), np.array(values), 1.0) == pytest.approx(spread, rel=1e-5)
    assert np.isnan(implied_vols(np.zeros(3), np.array([0, -0.1, 1.0]), 1.0)).all()


def test_a_barrier_that_is_already_hit_leaves_the_rebate_or_the_vanilla(models):
    kinds, barriers = ["down_out", "up_out", "Down-and-In", "up_in"], [4200, 4000, 9000, 100]
    found = market.price(models["barrier"], **TRADE, vol=0.25, barrier_type=kinds, barrier=barriers, rebate=30)
    vanilla = market.price(models["black-scholes"], **TRADE, vol=0.25)
    assert found["price"] == pytest.approx([30, 30, *[pricers.european(**TRADE, vol=0.25)] * 2])
    assert found["delta"] == pytest.approx([0, 0, vanilla["delta"], vanilla["delta"]], abs=1e-5)


def test_barrier_prices_stay_within_their_bounds_and_add_up_to_the_vanilla(models):
    trades = pricers.random_trades("barrier", 2000, np.random.default_rng(1)) | {"rebate": np.zeros(2000)}
    side = np.where(trades["barrier"] < trades["spot"], "down", "up")
    out, knock_in = (
        market.price(models["barrier"], trades | {"barrier_type": np.char.add(side, kind)})["price"]
        for kind in ("_out", "_in")
    )
    assert min(out.min(), knock_in.min()) == 0
    vanillas = {term: column for term, column in trades.items() if "barrier" not in term}
    assert out + knock_in == pytest.approx(
        pricers.each(pricers.european, {n: c for n, c in vanillas.items() if n != "rebate"}), abs=1e-9
    )


def test_rows_outside_the_box_are_refused_marked_or_simulated(models):
    trade = TRADE | {"vol": [0.25, 1.2]}
    with pytest.raises(FeynkacError, match=r"row 1: vol is 1.2, outside the trained range \[0.05, 0.8\]"):
        market.price(models["black-scholes"], **trade)
    marked = market.price(models["black-scholes"], outside="nan", **trade)
    assert all(np.isfinite(column[0]) and np.isnan(column[1]) for column in marked.values())
    found = market.price(models["black-scholes"], outside="simulate", **trade)
    assert found["price"][0] == marked["price"][0]
    assert abs(found["price"][1] - pricers.european(**TRADE, vol=1.2)) < 5 * found["stderr"][1] < 0.5
    assert np.isnan([found["stderr"][0], found["delta"][1], found["model_error"][1]]).all()


@pytest.mark.parametrize("name", ["heston", "asian", "barrier"])
def test_simulation_matches_the_reference_within_its_stated_error(name):
    pricer, own = FAMILIES[name]
    found = market.simulate(feynkac.load_problem(name), tolerance=0.6, **TRADE, **own)
    assert abs(found["price"] - pricer(**TRADE, **own)) < 5 * found["stderr"] < 5 * 0.6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"right": ["straddle"]}, "row 0: right must be call or put, not 'straddle'"),
        ({"rate": [4.0]}, "write 5% as 0.05"),
        ({"spot": [-1.0]}, "spot must be above 0"),
        ({"maturity": [-0.1]}, "maturity must be at least 0"),
        ({"dividend": None, "Div Yield": [0.02]}, "no column dividend, but there is Div Yield"),
        ({"average": ["geometric"]}, "average must be arithmetic"),
        ({"Resets": [12]}, "resets must be continuous"),
        ({"exercise": ["American"]}, "exercise must be european"),
        ({"Exercise Style": ["A"]}, "exercise style must be european"),
        ({"exerciseType": ["American"]}, "must be european"),
        ({"last_fixing": [0.5]}, "last_fixing must be empty"),
        ({"barrier": [110], "barrier_type": ["up_out"]}, "barrier must be empty"),
        ({"strike": None}, "no value is given for strike"),
    ],
)
def test_a_trade_that_would_be_priced_as_another_is_refused(models, change, message):
    table = {name: cells for name, cells in (TRADE | {"vol": [0.2]} | change).items() if cells is not None}
    with pytest.raises(FeynkacError, match=message):
        market.price(models["asian"], table)


def test_columns_that_say_nothing_against_a_vanilla_pass(models):
    table = {name: cells for name, cells in TRADE.items() if name != "dividend"} | {"vol": [0.2]}
    others = {"": [0], "report_date": ["x"], "barrier": [""], "fixings": [0.0], "style": ["E"], "exercise date": ["x"]}
    assert market.price(models["black-scholes"], table | others) == market.price(models["black-scholes"], table)


def test_a_barrier_that_was_hit_long_ago_is_its_rebate_or_its_vanilla(models):
    trade = {"right": "put", "spot": 60, "strike": 100, "maturity": 1, "rate": 0.03, "dividend": 0, "vol": 0.3}
    found = market.price(models["barrier"], **trade, barrier=80, rebate=30, barrier_type=["down_out", "down_in"])
    assert found["price"] == pytest.approx([30, pricers.european(**trade)], abs=1e-3)
    assert found["delta"][0] == 0


def test_check_finds_the_violations_of_a_shaken_model_and_none_in_the_shipped_one(models):
    model, rng = models["black-scholes"], np.random.default_rng(0)
    sound = market.check(model, ladders=50)
    assert (sound.monotonicity.tested, sound.convexity.tested) == (50 * 40, 50 * 39)
    assert sound.monotonicity.violations == sound.convexity.violations == 0
    weights = {name: array + rng.normal(0, 0.5, array.shape).astype("f") for name, array in model.weights.items()}
    shaken = feynkac.Model(model.problem, model.network, model.form, weights, model.training, model.accuracy)
    found = market.check(shaken, ladders=50)
    assert min(found.monotonicity.violations, found.convexity.violations) > 0
    assert "strike = " in found.convexity.where


def test_price_command_reads_a_desks_table_and_keeps_its_columns(run, tmp_path):
    (tmp_path / "trades.csv").write_text("Book of today\n\nId;Right;Spot;Strike;Maturity;Vol\nA;Put;100;95,5;0,5;20%\n")
    outcome = run("market", "price", "black-scholes", "trades.csv", "--at", "rate=0.03")
    [row] = outcome.rows
    assert float(row["price"]) == pytest.approx(pricers.european("put", 100, 95.5, 0.5, 0.03, 0, 0.2), abs=1e-3)
    assert (row["Id"], row["Right"]) == ("A", "Put")
    assert float(row["implied_vol"]) == pytest.approx(0.2, abs=1e-4)
    (tmp_path / "priced.csv").write_text(outcome.out)
    assert "--prefix" in run("market", "price", "black-scholes", "priced.csv", "--at", "rate=0.03").err
    assert "convexity" in run("market", "check", "black-scholes", "trades.csv", "--at", "rate=0.03").out


def test_shipped_names_stand_for_models_and_are_never_overwritten(run, tmp_path):
    assert "[equation]" in run("show", "heston").out
    assert "Error on fresh points" in run("show", "heston", "--model").out
    assert run("validate", "heston", "--save").status == 2
    assert "feynkac train" in run("market", "price", "basket", "--at", "spot=1").err
    assert not list(tmp_path.iterdir())

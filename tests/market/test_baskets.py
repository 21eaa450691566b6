import numpy as np
import pricers
import pytest

import feynkac
from feynkac import FeynkacError, market

TRADE = {"maturity": 1.0, "rate": 0.03, "correlation": 0.4, "vol": [0.2, 0.4], "dividend": [0.0, 0.02]}
TRADES = {
    "basket": TRADE | {"right": "call", "spot": [50.0, 2000.0], "weight": [3, 0.04], "strike": 240.0},
    "worst-of": TRADE | {"right": "put", "spot": [105.0, 92.0], "strike": 100.0},
}


@pytest.fixture(scope="module", params=TRADES)
def case(request):
    name = request.param
    pricer = pricers.basket if name == "basket" else pricers.worst_of_two
    return feynkac.train(feynkac.load_problem(name, {"d": 2}), steps=2000), TRADES[name], pricer


def test_prices_and_each_assets_greeks_match_quantlib(case):
    model, trade, pricer = case
    found = market.price(model, **trade)
    assert found["price"] == pytest.approx(pricer(**trade), rel=0.01)
    for asset, spot in enumerate(trade["spot"]):
        up, down = (
            pricer(**trade | {"spot": trade["spot"] + step * spot * np.eye(2)[asset]}) for step in (0.01, -0.01)
        )
        assert found[f"delta_{asset}"] == pytest.approx((up - down) / (0.02 * spot), rel=0.05)
        assert found[f"gamma_{asset}"] == pytest.approx((up + down - 2 * pricer(**trade)) / (0.01 * spot) ** 2, rel=0.2)


def test_simulation_matches_quantlib(case):
    model, trade, pricer = case
    found = market.simulate(model.problem, **trade)
    assert abs(found["price"] - pricer(**trade)) < 5 * found["stderr"] < 0.05


def test_one_column_serves_all_assets_and_a_column_for_another_asset_is_refused(case):
    model = case[0]
    table = {"right": ["put"] * 2, "spot": [90, 110], "vol": [0.2, 0.3], "strike": [100] * 2}
    rest = {"maturity": 1, "rate": 0, "correlation": 0.3}
    second = market.price(model, **rest, right="put", spot=[110, 110], vol=[0.3, 0.3], strike=100)["price"]
    assert market.price(model, table, **rest)["price"][1] == pytest.approx(second)
    with pytest.raises(FeynkacError, match="spot_2 names no asset"):
        market.price(model, table | {"spot_2": [1, 1]}, **rest)
    assert market.check(model, ladders=3).convexity.tested == 3 * 39


def test_an_asset_of_weight_0_plays_no_part(case):
    model, trade, _ = case
    if "weight" in trade:
        found = market.price(model, **trade | {"weight": [3, 0], "vol": [0.2, 5], "strike": 160})
        assert found["price"] == pytest.approx(3 * pricers.european("call", 50, 160 / 3, 1, 0.03, 0, 0.2), rel=0.01)
        assert found["delta_1"] == found["vega_1"] == 0


def test_a_book_gives_each_asset_its_own_greeks(case):
    model, trade, _ = case
    row = {f"{name}_{i}": [each[i]] for name, each in trade.items() if np.ndim(each) for i in range(2)}
    row |= {name: [each] for name, each in trade.items() if not np.ndim(each)}
    row |= {"product": ["mine"], "quantity": [-3], "underlying_0": ["A"], "underlying_1": ["B"]}
    totals, one = market.book(row, {"mine": model}).totals, market.price(model, **trade)
    assert totals["underlying"].tolist() == ["A+B", "A", "B"]
    assert totals["value"] == pytest.approx([-3 * one["price"], 0, 0])
    assert totals["delta"] == pytest.approx([0, -3 * one["delta_0"], -3 * one["delta_1"]])

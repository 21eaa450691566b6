"""The models for American options and for smiles, against prices that share no code with them."""

import markets
import numpy as np
import pricers
import pytest
import smile_solutions
import smiles

from feynkac import FeynkacError, market
from feynkac.validation.reference import SimulatedReference

TRADE = {"right": "put", "spot": 4200.0, "strike": 4400.0, "maturity": 0.8, "rate": 0.05, "dividend": 0.01}
HESTON = {"v0": 0.04, "kappa": 1.5, "theta": 0.05, "xi": 1.5, "rho": -0.7}
shipped = smiles.shipped


def test_american_prices_match_quantlib_over_the_whole_box():
    trades = pricers.american_trades(1500, np.random.default_rng(5))
    errors = np.abs(market.price(shipped("american"), trades)["price"] - pricers.each(pricers.american, trades))
    assert errors.mean() < 2e-5
    assert errors.max() < 1e-3


def test_american_greeks_match_quantlib_and_its_implied_vol_is_the_american_one():
    trades = {name: np.array([value] * 2) for name, value in (TRADE | {"vol": 0.25}).items()}
    trades["right"], trades["dividend"] = np.array(["put", "call"]), np.array([0.01, 0.09])
    found = market.price(shipped("american"), trades)
    for name, truth in pricers.greeks(pricers.american, trades, 3e-3).items():
        assert found[name] == pytest.approx(truth, rel=0.03)
    assert found["implied_vol"].tolist() == [0.25, 0.25]
    exercised = market.price(shipped("american"), **TRADE | {"strike": 7000, "vol": 0.15})
    assert (exercised["price"], exercised["delta"]) == pytest.approx((2800, -1))
    assert np.isnan(exercised["implied_vol"])


def test_where_early_exercise_never_pays_the_american_is_the_european():
    for change in ({"right": "call", "dividend": 0.0}, {"rate": -0.01}):
        trade = TRADE | {"vol": 0.3} | change
        assert market.price(shipped("american"), **trade)["price"] == pytest.approx(pricers.european(**trade), rel=1e-9)


def test_with_no_vol_an_american_is_exercised_at_the_best_time():
    trade = {"right": "put", "spot": 55, "strike": 100, "maturity": 2, "rate": 0.06, "dividend": 0.12, "vol": 0}
    times = np.linspace(0, 2, 20_001)
    best = (100 * np.exp(-0.06 * times) - 55 * np.exp(-0.12 * times)).max()
    assert market.price(shipped("american"), **trade)["price"] == pytest.approx(best)
    assert best > 45.4


@pytest.mark.parametrize(
    ("label", "cell"), [("style", "European"), ("style", "E"), ("type", "Bermudan"), ("american", "no")]
)
def test_the_american_model_refuses_other_exercise(label, cell):
    table = TRADE | {"vol": 0.2}
    assert market.price(shipped("american"), table | {"style": ["A", "American"]}, greeks=False)["price"] > 0
    with pytest.raises(FeynkacError, match=r"^row 0: "):
        market.price(shipped("american"), table | {label: [cell]}, greeks=False)


@pytest.mark.parametrize(("name", "points"), [("heston", 0.02), ("bates", 0.05)])
def test_vols_match_a_fourier_integral_over_the_whole_box(name, points):
    assert 100 * np.abs(smiles.fourier_errors(name, 1500, np.random.default_rng(5))).mean() < points


def test_the_fourier_integral_matches_quantlib_and_a_published_bates_price():
    own = smile_solutions.bates(0.5, np.array([0.7]), **HESTON)
    assert own == pytest.approx(pricers.heston("put", 1, 0.7, 0.5, 0, 0, **HESTON), rel=1e-6)
    # From QuantLib's test suite.
    terms = {"v0": 0.16, "kappa": 1, "theta": 0.16, "xi": 2, "rho": -0.8, "intensity": 2}
    terms |= {"log_jump_mean": -0.2, "log_jump_sd": 0.1}
    assert 100 * smile_solutions.bates(5, np.ones(1), **terms) == pytest.approx(34.29848, abs=1e-4)
    found = market.simulate(shipped("bates").problem, **terms, right="put", spot=100, strike=100, maturity=5, rate=0)
    assert abs(found["price"] - 34.29848) < 4 * found["stderr"] < 1


def test_sabr_matches_finite_differences_where_hagans_formula_does_not():
    own, hagan = np.abs(smiles.sabr_errors(25, np.random.default_rng(5))).mean(axis=1)
    assert 100 * own < 0.05 < 0.5 < 100 * hagan


def test_sabr_takes_the_textbooks_alpha_and_its_delta_follows_the_backbone():
    def truth(spot):
        vol = 0.045 * spot**-0.5
        return spot * smile_solutions.sabr(5, np.array([0.025 / spot]), vol, 0.4, -0.3)[0]

    trade = {"right": "put", "spot": 0.03, "strike": 0.025, "maturity": 5, "rate": 0}
    found = market.price(shipped("sabr"), **trade, alpha=0.045, beta=0.5, nu=0.4, rho=-0.3)
    assert found["price"] == pytest.approx(truth(0.03), rel=5e-3)
    assert found["delta"] == pytest.approx((truth(0.0301) - truth(0.0299)) / 2e-4, abs=5e-3)


@pytest.mark.parametrize("at", [{}, {"beta": 0.5}])
def test_a_sabr_fit_prices_its_own_quotes_again_at_any_forward(at):
    strikes, forward = np.linspace(0.75, 1.25, 7), 5000
    vols = [
        smile_solutions.implied_vols(smile_solutions.sabr(t, strikes, 0.2, 0.7, -0.5), strikes, t) for t in (0.5, 2)
    ]
    table = {"strike": forward * np.tile(strikes, 2), "maturity": np.repeat([0.5, 2], 7)}
    result = market.fit(
        shipped("sabr"), table | {"forward": forward, "implied_vol": np.ravel(vols)}, at=at, check=False
    )
    if at:
        assert not result.unidentifiable
        assert abs(result.parameters["nu"].value - 0.7) < 2 * result.parameters["nu"].stderr < 0.1
    alpha = 0.2 * (forward**0.5 if at else 1)
    assert result.parameters["alpha"].value == pytest.approx(alpha, rel=0.02)
    again = market.price(shipped("sabr"), table, right="call", fit=result, greeks=False)["implied_vol"]
    assert 100 * again == pytest.approx(result.fitted, abs=1e-3)
    assert again == pytest.approx(np.ravel(vols), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_noise_of_far_calls_does_not_draw_sabrs_reference_to_many_steps(seed):
    assert SimulatedReference(shipped("sabr"), 15, np.random.default_rng(seed)).steps <= 256


@pytest.mark.parametrize("maturity", [1 / 365, 1.0])
def test_beyond_five_deviations_heston_stays_sound(maturity):
    strikes = 4200 * np.exp(0.2 * np.sqrt(maturity) * np.linspace(-30, 30, 601))
    found = market.price(shipped("heston"), **TRADE | HESTON | {"strike": strikes, "maturity": maturity})
    assert all(np.isfinite(column).all() for column in found.values())
    slopes = np.diff(found["price"]) / np.diff(strikes)
    assert slopes.min() > -1e-9
    assert np.diff(slopes).min() > -1e-5
    far = pricers.heston(**TRADE | HESTON | {"strike": strikes[220], "maturity": maturity})
    assert abs(found["price"][220] - far) < min(found["model_error"][220], 0.2 * far + 1e-6)


def test_barriers_have_no_arbitrage_in_the_strike_and_greeks_of_the_right_sign():
    found = market.check(shipped("barrier"), ladders=300)
    assert max(found.monotonicity.worst, found.convexity.worst) < 1e-6
    trades = markets.unit_barriers(400)
    greeks = market.price(shipped("barrier"), trades)
    for name, truth in pricers.greeks(pricers.barrier, trades).items():
        assert (greeks[name] * truth > 0)[np.abs(truth) > 1e-3].all()

"""Trades that have begun, dates and curves, and whole books."""

import json
import math
from datetime import date, timedelta
from functools import cache

import event_pricers
import numpy as np
import pandas as pd
import pricers
import pytest
import QuantLib as ql

import feynkac
from feynkac import FeynkacError, market
from feynkac.market.day import Day
from feynkac.market.desk import desk_for
from feynkac.market.pricing import read_trades

TRADE = {"right": "call", "spot": 100.0, "strike": 100.0, "maturity": 1.0, "rate": 0.03, "dividend": 0.0, "vol": 0.25}
shipped = cache(feynkac.load_model)


def asian(**terms):
    return market.price(shipped("asian"), TRADE | terms)


@pytest.mark.parametrize(
    ("terms", "fixings", "first"),
    [
        ({"fixing_frequency": "Quarterly"}, 4, 0.25),
        ({"fixings": "12"}, 12, 1 / 12),
        ({"fixings": 13, "first_fixing": 0}, 13, 0),
        ({"fixing_frequency": "weekly", "first_fixing": 0.5}, 27, 0.5),
        ({"fixings": 2, "right": "put", "strike": 90}, 2, 0.5),
    ],
)
def test_fixings_match_quadrature(terms, fixings, first):
    trade = TRADE | {name: terms[name] for name in terms.keys() & TRADE.keys()}
    truth = pricers.asian_with_fixings(**trade, fixings=fixings, first_fixing=first)
    assert asian(**terms)["price"] == pytest.approx(truth, abs=6e-3)


def test_one_fixing_is_a_european_and_none_is_the_continuous_average():
    found = asian(fixings=[1, "continuous", None])["price"]
    assert found == pytest.approx([pricers.european(**TRADE), *[pricers.asian(**TRADE)] * 2], abs=6e-3)


def test_fixings_that_have_begun_match_quantlibs_monte_carlo():
    dates = [pricers.TODAY + 73 * number for number in range(1, 6)]
    option = ql.DiscreteAveragingAsianOption(
        ql.Average.Arithmetic, 3 * 94.0, 3, dates, pricers.payoff("call", 100), ql.EuropeanExercise(dates[-1])
    )
    process = pricers.process(100, 1, 0.03, 0, 0.25)
    option.setPricingEngine(ql.MCDiscreteArithmeticAPEngine(process, "ld", True, requiredSamples=2**16))
    assert asian(fixings=5, past_fixings=3, average_so_far=94)["price"] == pytest.approx(option.NPV(), abs=5e-3)


def test_a_continuous_average_that_has_begun_has_the_value_and_greeks_of_its_rest():
    def truth(elapsed=1.5, average=96.0, **changes):
        trade = TRADE | changes
        left = trade["maturity"] / (trade["maturity"] + elapsed)
        return left * pricers.asian(**trade | {"strike": (100 - (1 - left) * average) / left})

    found = asian(elapsed=1.5, average_so_far=96)
    assert found["price"] == pytest.approx(truth(), abs=3e-3)
    assert found["delta"] == pytest.approx((truth(spot=101) - truth(spot=99)) / 2, abs=1e-3)
    later, earlier = (truth(1.5 + h, (144 + 100 * h) / (1.5 + h), maturity=1 - h) for h in (0.01, -0.01))
    assert found["time_decay"] == pytest.approx((later - earlier) / 0.02, rel=0.01)


@pytest.mark.parametrize(
    ("as_of", "expiry", "terms", "fixings", "days"),
    [
        ("2025-07-01", "2025-12-31", {"fixing_frequency": "monthly"}, 6, 30),
        ("2025-06-30", "2025-12-31", {"fixing_frequency": "monthly"}, 6, 31),
        ("2025-06-29", "2025-12-31", {"fixing_frequency": "monthly"}, 7, 1),
        ("2025-07-30", "2025-12-31", {"fixing_frequency": "monthly", "fixings": 6}, 6, 1),
        ("2025-07-30", "2025-12-31", {"fixings": 6, "elapsed": "2024-12-31"}, 6, 1),
        ("2025-07-04", "2025-12-26", {"fixing_frequency": "weekly"}, 25, 7),
        ("2025-07-07", "2025-07-11", {"fixing_frequency": "daily", "fixings": 4}, 4, 1),
    ],
)
def test_fixings_to_come_are_counted_on_the_calendar(as_of, expiry, terms, fixings, days):
    maturity = (pd.Timestamp(expiry) - pd.Timestamp(as_of)).days / 365
    found = market.price(
        shipped("asian"), TRADE | terms | {"maturity": expiry}, past_fixings=6, average_so_far=90, as_of=as_of
    )
    left = fixings / (fixings + 6)
    rest = TRADE | {"maturity": maturity, "strike": (100 - (1 - left) * 90) / left}
    truth = left * pricers.asian_with_fixings(**rest, fixings=fixings, first_fixing=days / 365)
    assert found["price"] == pytest.approx(truth, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("days", [3, 5, 6, 12, 30])
def test_daily_fixings_skip_weekends(days):
    today = date(2025, 10, 1)
    dates = pd.bdate_range(today + timedelta(1), today + timedelta(days))
    times, left = (dates - pd.Timestamp(today)).days.to_numpy() / 365, len(dates) / (len(dates) + 17)
    # So near its expiry and at the money, the average is as good as normal.
    truth = left * 25 * math.sqrt(np.minimum.outer(times, times).mean() / (2 * math.pi))
    terms = TRADE | {"maturity": dates[-1], "rate": 0, "fixing_frequency": "daily", "past_fixings": 17}
    found = market.price(shipped("asian"), terms, average_so_far=100, as_of=today, greeks=False)
    assert found["price"] == pytest.approx(truth, rel=3e-3)


def test_an_average_that_is_sure_to_pay_or_is_over_needs_no_chance():
    found = asian(elapsed=3, average_so_far=150, right=["call", "put"])
    sure = math.exp(-0.03) * (0.75 * 150 + 0.25 * 100 * math.expm1(0.03) / 0.03 - 100)
    assert found["price"] == pytest.approx([sure, 0], abs=1e-9)
    assert asian(maturity=0, past_fixings=12, average_so_far=104)["price"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"average_so_far": 98}, "average_so_far needs past_fixings or"),
        ({"fixings": 4, "elapsed": 0.5, "average_so_far": 98}, "average_so_far needs past_fixings"),
        ({"fixings": 4, "past_fixings": 8}, "needs average_so_far"),
        ({"fixings": 24, "fixing_frequency": "monthly"}, "counts only those that are still to come"),
        ({"fixings": 2.5}, "fixings must be a whole number or continuous"),
        ({"fixings": 4, "first_fixing": 2}, "after the maturity"),
        ({"fixings": 4, "averaging": "geometric"}, "averaging must be arithmetic"),
    ],
)
def test_a_schedule_that_contradicts_itself_is_refused(terms, message):
    with pytest.raises(FeynkacError, match=message):
        asian(**terms)


def test_a_barrier_that_was_hit_is_its_vanilla_or_nothing():
    trade = TRADE | {"right": "put", "barrier": 70, "rebate": 2, "barrier_type": ["down_in", "down_out", "down_in"]}
    found = market.price(shipped("barrier"), trade | {"Barrier Hit": ["TRUE", "yes", ""]})
    alive = pricers.barrier(**trade | {"barrier_type": "down_in"})
    assert found["price"] == pytest.approx([pricers.european(**TRADE | {"right": "put"}), 0, alive], abs=5e-3)
    assert found["delta"][:2] == pytest.approx([-0.4032, 0], abs=1e-4)
    with pytest.raises(FeynkacError, match="row 1: knocked_in is yes, but barrier_type is a knock-out"):
        market.price(shipped("barrier"), trade | {"knocked_in": True})


NOTE = {"spot": [95, 42, 210], "initial_level": [100, 50, 200], "vol": [0.25, 0.3, 0.2], "correlation": 0.5}
NOTE |= {"maturity": 2.1, "rate": 0.03, "coupon_per_year": 0.08, "notional": 1000, "knocked_in": "no"}


def test_an_autocallable_takes_a_term_sheets_words():
    problem = feynkac.load_problem("autocallable")
    truth = 1000 * event_pricers.Autocallable(2**16)(
        2.1, np.array([0.95, 0.84, 1.05]), 0, np.array(NOTE["vol"]), 0.5, 0.03, 0.02
    )
    found = market.simulate(problem, {"coupon_barrier": "70%", "observation": "quarterly"}, **NOTE)
    assert abs(found["price"] - truth) < 5 * found["stderr"] < 5
    for label, cell in {"coupon_barrier": 0.75, "dividend_1": 0.02, "memory": "yes", "protection_barrier": 0.6}.items():
        with pytest.raises(FeynkacError, match=label):
            market.simulate(problem, {label: [cell]}, **NOTE)


@pytest.mark.parametrize(
    ("as_of", "expiry", "quarters"),
    [
        ("2025-07-02", "2026-01-01", 1 + 91 / 92),
        ("2025-12-31", "2026-04-01", 1 + 1 / 92),
        ("2025-10-01", "2028-10-01", 12),
    ],
)
def test_an_autocallable_neither_gains_nor_loses_a_date_by_the_lengths_of_months(as_of, expiry, quarters):
    desk, terms = (
        desk_for(feynkac.load_problem("autocallable")),
        {name: NOTE[name] for name in NOTE.keys() - {"maturity"}},
    )
    trades = read_trades(desk, {"expiry": [expiry] * 2, "maturity": [None, 0.6]}, terms, str, Day.of(as_of, None, None))
    assert desk.terms.by_name(trades.whole())["maturity"] == pytest.approx([quarters / 4, 0.6], abs=1e-12)


def test_hours_count_where_both_dates_have_them():
    def price(expiry, as_of):
        return market.price(shipped("black-scholes"), TRADE | {"maturity": expiry}, as_of=as_of)["price"]

    half_a_day = pricers.european(**TRADE | {"maturity": 0.5 / 365})
    assert price("2025-03-09T08:00Z", "2025-03-08T20:00Z") == pytest.approx(half_a_day, abs=1e-3)
    assert price("2026-03-08", "2025-03-08 20:00") == pytest.approx(pricers.european(**TRADE), abs=1e-3)
    with pytest.raises(FeynkacError, match="a date this near needs one too"):
        price("2025-03-09", "2025-03-08 20:00")


def test_a_curves_dividends_reach_each_asset_or_are_missed_aloud(caplog):
    curve = {"maturity": [1, 1], "dividend": [0.02, 0.05], "underlying": ["ABC", "XYZ"]}
    with pytest.raises(FeynkacError, match="row 0: the curve's dividends go by underlying"):
        market.price(shipped("black-scholes"), TRADE | {"dividend": [None], "ticker": ["ABC"]}, curve=curve)
    desk, day = desk_for(feynkac.load_problem("basket", {"d": 3})), Day.of(None, curve, None)
    table = {f"underlying_{index}": [name] for index, name in enumerate(["xyz", "other", "abc"])}
    trades = read_trades(desk, TRADE | table | {"dividend": [np.nan], "correlation": 0.3}, {}, str, day)
    assert desk.terms.by_name(trades.whole())["dividend"].tolist() == [[0.05, 0, 0.02]]
    assert "no dividend for OTHER" in caplog.text
    note = desk_for(feynkac.load_problem("autocallable"))
    with pytest.raises(FeynkacError, match="the curve has a dividend, but this model has none"):
        read_trades(note, table, NOTE, str, day)
    assert len(read_trades(note, {"underlying_0": ["other"]}, NOTE, str, day)) == 1


def test_dates_blank_dividends_and_curves(run, tmp_path):
    (tmp_path / "curve.csv").write_text("Tenor,Rate,Dividend,Underlying\n6M,2%,,\n2Y,4%,,\n1Y,,1.5%,abc\n")
    (tmp_path / "trades.csv").write_text(
        "underlying,right,spot,strike,maturity,rate,dividend,vol\n"
        "ABC,put,100,95,1 Oct 2026,,,0.2\nXYZ,put,100,95,2026-10-01,0.01,,0.2\nABC,put,100,95,0.25,,0.03,0.2\n"
    )
    command = "market", "price", "black-scholes", "trades.csv", "--curve", "curve.csv"
    assert "row 2: maturity: dates need the day from which they count" in run(*command).err
    rows = run(*command, "--as-of", "2025-10-01").rows
    between = 0.01 + (0.08 - 0.01) / 3
    terms = [(1, between, 0.015), (1, 0.01, 0), (0.25, 0.02, 0.03)]
    truth = [pricers.european("put", 100, 95, *each, 0.2) for each in terms]
    assert [float(row["price"]) for row in rows] == pytest.approx(truth, abs=1e-4)
    assert (rows[0]["rate"], rows[0]["maturity"]) == ("", "1 Oct 2026")
    failed = run(
        "market",
        "price",
        "black-scholes",
        "-",
        stdin=b"right,spot,strike,maturity,rate,vol,dividend\nc,1,1,1,0,.2,#N/A",
    )
    assert "column dividend" in failed.err


def test_a_frame_may_have_expiries_and_gaps():
    frame = pd.DataFrame({"expiry": pd.to_datetime(["2026-10-01"] * 2), "dividend": [np.nan, 0.02]})
    terms = {name: TRADE[name] for name in ("right", "spot", "strike", "vol")}
    found = market.price(
        shipped("black-scholes"), frame, **terms, as_of="2025-10-01", curve={"maturity": [1], "rate": [0.03]}
    )
    assert found["price"].tolist() == pytest.approx(
        [pricers.european(**TRADE | {"dividend": q}) for q in (0, 0.02)], abs=1e-4
    )


BOOK = """Book of 1 October
id,Product,underlying,quantity,side,right,spot,strike,expiry,rate,vol,barrier,barrier_type,fixings,dividend
a,vanilla,ABC,10,,call,100,100,2026-10-01,0.03,0.25,,,,
b,American,ABC,5,sell,put,100,110,2026-10-01,0.03,0.25,,,,0.01
c,barrier,XYZ,-2,,put,100,100,2026-10-01,0.03,0.25,80,down_in,,
d,asian,xyz,4,buy,call,100,100,2026-10-01,0.03,0.25,,,4,
e,asian,XYZ,0,,call,100,90,2026-10-01,0.03,0.25,,,,
Total,,,17,,,,,,,,,,,
"""


def test_a_book_of_mixed_products_gives_totals_for_each_underlying(run, tmp_path):
    (tmp_path / "book.csv").write_text(BOOK)
    totals = json.loads(run("market", "book", "book.csv", "--as-of", "2025-10-01", "--trades", "out.csv", "--json").out)
    put = TRADE | {"right": "put"}

    def values(spot):
        first = 10 * pricers.european(**TRADE | {"spot": spot})
        first -= 5 * pricers.american(**put | {"spot": spot, "strike": 110, "dividend": 0.01})
        second = -2 * pricers.barrier("down_in", 80, 0, **put | {"spot": spot})
        return np.array(
            [first, second + 4 * pricers.asian_with_fixings(**TRADE | {"spot": spot}, fixings=4, first_fixing=0.25)]
        )

    assert (totals["underlying"], totals["trades"]) == (["ABC", "XYZ"], [2, 3])
    assert (np.abs(totals["value"] - values(100)) < 3 * np.array(totals["model_error"])).all()
    assert totals["value"] == pytest.approx(values(100), abs=0.05)
    assert totals["delta"] == pytest.approx(values(100.5) - values(99.5), abs=0.01)
    trades = pd.read_csv(tmp_path / "out.csv")
    assert (trades["id"].tolist(), trades["value"].sum()) == (list("abcde"), pytest.approx(sum(totals["value"])))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a,vanilla", "a,digital", "row 3: there is no model for the product 'digital'"),
        ("0.25,,,,\nb", "0.25,90,,,\nb", "row 3: barrier must be empty"),
        ("5,sell", "-5,sell", "row 4: quantity is negative and the side is sell"),
        ("XYZ,0,,call,100,90", "XYZ,0,,call,100,", "row 7: strike is empty"),
        ("ABC,10", "ABC,", "row 3: quantity is empty"),
        ("0.25,80", "0.25,", "row 5, with the other trades of its product: no value is given for barrier"),
    ],
)
def test_a_books_faults_are_named_by_their_row(run, old, new, message):
    assert message in run("market", "book", "-", "--as-of", "2025-10-01", stdin=BOOK.replace(old, new).encode()).err


def test_an_underlying_is_one_however_its_letters_are_encoded():
    names = ["Nestl\u00e9", "NESTLE\u0301 "]
    totals = market.book(TRADE | {"product": ["vanilla"] * 2, "quantity": [1, 2], "underlying": names}).totals
    assert totals["trades"].tolist() == [2]


@pytest.mark.parametrize("label", ["buy_sell", "B/S", "Long or Short", "way"])
def test_a_sale_is_a_sale_under_any_label(label):
    table = TRADE | {"product": ["vanilla"] * 2, "quantity": [1, 3], label: ["Buy", "SELL"]}
    assert market.book(table).totals["value"] == pytest.approx([-2 * pricers.european(**TRADE)], abs=1e-3)


def test_beside_side_a_position_is_only_a_column():
    table = TRADE | {"product": ["vanilla"], "quantity": [2], "Side": ["sell"], "position": [17]}
    assert market.book(table).totals["value"] == pytest.approx([-2 * pricers.european(**TRADE)], abs=1e-3)


def test_trades_on_different_spots_are_not_totalled_as_one():
    with pytest.raises(FeynkacError, match="row 1: these trades' spots differ, so each needs an underlying"):
        market.book(TRADE | {"product": ["vanilla"] * 2, "quantity": [1, 3], "spot": [100, 90], "ticker": ["A", "B"]})

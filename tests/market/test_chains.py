"""Chains as people download them: American ones, those of yfinance and Deribit, and fits that are kept."""

import json
from datetime import UTC, date, datetime
from functools import cache

import numpy as np
import pandas as pd
import pricers
import pytest

import feynkac
from feynkac import FeynkacError, market
from feynkac.market.terms import words_of

TODAY, EXPIRIES = date(2025, 3, 3), (date(2025, 3, 21), date(2025, 9, 19), date(2027, 6, 17))
SPOT, RATE, DIVIDEND = 200.0, 0.045, 0.01
shipped = cache(feynkac.load_model)


def smile(strike):
    return 0.3 - 0.15 * np.log(strike / SPOT)


@cache
def yahoo(root="XYZ", pricer=pricers.american):
    rows = []
    for expiry in EXPIRIES:
        maturity = (expiry - TODAY).days / 365
        for right in ("call", "put"):
            for strike in np.unique((SPOT * np.exp(0.3 * maturity**0.5 * np.linspace(-1.5, 1.5, 13))).round()):
                mid = pricer(right, SPOT, strike, maturity, RATE, DIVIDEND, smile(strike))
                symbol = f"{root}{expiry:%y%m%d}{right[0].upper()}{int(1000 * strike):08}"
                rows.append(
                    [
                        symbol,
                        "2025-03-03 21:00:00+00:00",
                        strike,
                        round(mid, 2),
                        round(mid - 0.03, 2),
                        round(mid + 0.03, 2),
                    ]
                )
    frame = pd.DataFrame(rows, columns=["contractSymbol", "lastTradeDate", "strike", "lastPrice", "bid", "ask"])
    frame.loc[3, "lastTradeDate"] = "2024-11-12 15:02:11+00:00"
    return frame.assign(volume=np.nan, impliedVolatility=1e-5, inTheMoney=False, contractSize="REGULAR", currency="USD")


def assert_right(quotes, count=39):
    assert len(quotes) == count
    assert quotes.forward == pytest.approx(SPOT * np.exp((RATE - DIVIDEND) * quotes.maturity), rel=1e-3)
    assert quotes.discount == pytest.approx(np.exp(-RATE * quotes.maturity), abs=3e-3)
    assert quotes.implied_vol == pytest.approx(smile(quotes.strike), abs=2e-3)


def test_yfinance_files_of_calls_and_of_puts_give_european_vols(tmp_path):
    calls = yahoo()["contractSymbol"].str[9] == "C"
    yahoo()[calls].to_csv(tmp_path / "calls.csv")
    yahoo()[~calls].to_csv(tmp_path / "puts.csv", sep=";", decimal=",", index=False)
    quotes = feynkac.read_quotes(tmp_path / "calls.csv", tmp_path / "puts.csv")
    assert_right(quotes)
    assert np.unique(quotes.maturity * 365) == pytest.approx([(expiry - TODAY).days for expiry in EXPIRIES])
    assert "The quotes are American" in quotes.notes[1]
    with pytest.raises(AssertionError):
        assert_right(market.Quotes.from_table(yahoo(), exercise="european"))


def test_labels_may_be_spelt_as_words(tmp_path):
    yahoo().rename(columns=words_of).to_csv(tmp_path / "yahoo.csv")
    assert_right(feynkac.read_quotes(tmp_path / "yahoo.csv"))
    pd.DataFrame(deribit()).rename(columns=words_of).to_csv(tmp_path / "deribit.csv")
    assert feynkac.read_quotes(tmp_path / "deribit.csv").implied_vol.tolist() == [0.6] * 8


def test_one_right_alone_needs_the_spot_and_the_rate():
    puts = yahoo()[yahoo()["contractSymbol"].str[9] == "P"]
    with pytest.raises(FeynkacError, match="state the spot and the rate"):
        market.fit(shipped("black-scholes"), puts)
    quotes = market.Quotes.from_table(puts, spot=SPOT, rate=RATE, dividend=DIVIDEND)
    assert len(quotes) > 30
    assert quotes.implied_vol == pytest.approx(smile(quotes.strike), abs=4e-3)


def test_without_bids_the_last_prices_of_the_day_serve():
    quotes = market.Quotes.from_table(yahoo("SPXW", pricers.european).assign(bid=0.0, ask=0.0))
    assert_right(quotes)
    assert "earlier day" in quotes.dropped[3].reason
    assert not any("American" in note for note in quotes.notes)


def test_leftover_bids_and_options_on_their_last_day_do_not_count():
    frame = yahoo("SPXW", pricers.european).assign(bid=0.0, ask=0.0)
    frame.loc[[5, 40], ["bid", "ask"]] = 1, 90
    frame.loc[len(frame)] = frame.loc[0]
    frame.loc[len(frame) - 1, ["contractSymbol", "lastPrice"]] = "SPXW250303C00200000", 0.8
    quotes = market.Quotes.from_table(frame.assign(lastTradeDate="2025-03-03 20:59:59+00:00"), spot=SPOT, rate=RATE)
    assert_right(quotes)
    assert "on the day of its expiry" in quotes.dropped[-1].reason


def test_files_of_two_days_or_two_underlyings_are_no_surface(tmp_path):
    yahoo().to_csv(tmp_path / "monday.csv")
    others = {"keep one snapshot": yahoo().assign(lastTradeDate="2025-03-04 21:00:00+00:00")}
    for message, frame in (others | {"one underlying, not XYZ and ABC": yahoo("ABC")}).items():
        frame.to_csv(tmp_path / "other.csv", index=False)
        with pytest.raises(FeynkacError, match=message):
            feynkac.read_quotes(tmp_path / "monday.csv", tmp_path / "other.csv", as_of="2025-03-04")


def test_a_stated_rate_stands_and_stale_pairs_give_no_absurd_discount():
    table = {"right": ["call", "put"] * 2, "strike": [6600, 6600, 6700, 6700], "price": [300, 120, 270, 150]}
    table |= {"maturity": 0.25, "spot": 6700}
    assert market.Quotes.from_table(table, rate=0.04).discount == pytest.approx(np.exp(-0.01))
    assert not len(market.Quotes.from_table(table))


def test_the_american_model_takes_prices_as_american_and_prices_with_its_fit():
    strikes = np.array([180.0, 200, 220])
    prices = [pricers.american("put", SPOT, strike, 1.0, RATE, DIVIDEND, 0.25) for strike in strikes]
    trades = {"right": "put", "strike": strikes, "maturity": 1.0}
    table = trades | {"price": prices, "spot": SPOT, "rate": RATE, "dividend": DIVIDEND}
    result = market.fit(shipped("american"), table, check=False)
    assert result.parameters["vol"].value == pytest.approx(0.25, abs=2e-4)
    assert market.price(shipped("american"), trades, fit=result)["price"] == pytest.approx(prices, abs=0.02)
    with pytest.raises(FeynkacError, match="were read as European"):
        market.fit(shipped("american"), market.Quotes.from_table(table))


def test_american_puts_far_beyond_the_models_strikes_keep_their_vol():
    strikes = np.array([25.0, 40, 60, 100, 130])
    prices = [pricers.american("put", 255, strike, 1.8, 0.04, 0, 0.55) for strike in strikes]
    table = {"right": "put", "strike": strikes, "maturity": 1.8, "price": prices}
    quotes = market.Quotes.from_table(table, exercise="american", spot=255, rate=0.04, dividend=0)
    assert quotes.implied_vol == pytest.approx([0.55] * 5, abs=1e-3)


def test_a_stale_pair_does_not_move_an_american_forward():
    stale = yahoo().copy()
    stale.loc[[30, 56], ["bid", "ask"]] += 4
    assert_right(market.Quotes.from_table(stale))


def deribit(coin="BTC", forward=90_000.0):
    moment, rows = (
        datetime(2025, 3, 8, 14, tzinfo=UTC),
        [{"instrument_name": f"{coin}-PERPETUAL", "mark_price": forward}],
    )
    for name, expiry in {"9MAR25": datetime(2025, 3, 9, 8), "27JUN25": datetime(2025, 6, 27, 8)}.items():
        maturity = (expiry.replace(tzinfo=UTC) - moment).total_seconds() / (365 * 86_400)
        for strike in forward * np.array([0.98, 1, 1.025]):
            for right in ("call", "put"):
                mark = pricers.european(right, forward, strike, maturity, 0, 0, 0.6) / (1 if "_" in coin else forward)
                sides = {"bid_price": 0.98 * mark if strike != forward else None, "ask_price": 1.02 * mark}
                name_of = f"{coin}-{name}-{strike:g}-{right[0].upper()}".replace(".", "d")
                rows.append({"instrument_name": name_of, "mark_iv": 60.0, "mark_price": mark, **sides})
                rows[-1] |= {"underlying_price": forward, "creation_timestamp": int(1000 * moment.timestamp())}
    return rows


@pytest.mark.parametrize(("coin", "forward"), [("BTC", 90_000.0), ("XRP_USDC", 2.5)])
def test_deribits_vols_and_prices_agree_as_json_and_as_a_table(tmp_path, coin, forward):
    (tmp_path / "answer.json").write_text(json.dumps({"jsonrpc": "2.0", "result": deribit(coin, forward)}))
    frame = pd.DataFrame(deribit(coin, forward))
    frame.drop(columns=["mark_iv", "bid_price", "ask_price"]).to_csv(tmp_path / "marks.csv")
    by_vols, by_prices = (feynkac.read_quotes(tmp_path / name) for name in ("answer.json", "marks.csv"))
    assert by_vols.maturity.min() * 365 * 24 == pytest.approx(18)
    assert np.concatenate([by_vols.implied_vol, by_prices.implied_vol]) == pytest.approx(0.6, abs=1e-6)
    assert by_vols.dropped[0].reason == "it is no option"
    result = market.fit(shipped("black-scholes"), frame, check=False)
    assert result.within_spreads == result.with_spreads == 4
    trades = {"right": "call", "strike": forward, "expiry": ["2025-03-09", "2025-04-07"]}
    truth = [pricers.european("call", forward, forward, days / 365, 0, 0, 0.6) for days in (0.75, 30)]
    assert market.price(shipped("black-scholes"), trades, fit=result)["price"] == pytest.approx(truth, rel=1e-3)
    with pytest.raises(FeynkacError, match="give --as-of"):
        market.Quotes.from_table(frame.drop(columns="creation_timestamp"))
    assert market.Quotes.from_table(frame, as_of="2025-03-08 14:00").maturity.tolist() == by_vols.maturity.tolist()


def test_deribits_tickers_come_in_envelopes_and_the_latest_of_each_counts(tmp_path):
    rows = [row | {"timestamp": 1000 * row["creation_timestamp"]} for row in deribit()[1:]]
    earlier = [row | {"timestamp": row["timestamp"] - 10**9, "mark_iv": 50.0} for row in rows]
    (tmp_path / "tickers.json").write_text(json.dumps([{"result": row} for row in earlier + rows]))
    assert feynkac.read_quotes(tmp_path / "tickers.json").implied_vol.tolist() == [0.6] * 8


def test_a_real_deribit_mark_price_gives_its_mark_iv():
    row = {"instrument_name": ["BTC-7FEB25-106000-P"], "underlying_price": [98763.21], "mark_price": [0.1042716]}
    found = market.Quotes.from_table(row | {"creation_timestamp": [1737074222663]})
    assert found.implied_vol == pytest.approx(0.6086, abs=2e-4)


def flat_quotes(count=40):
    strikes = np.linspace(80, 120, count)
    return {"strike": strikes, "maturity": 1.0, "forward": 100.0, "implied_vol": np.full(count, 0.2)}


def test_a_whole_stretch_of_stale_quotes_is_dropped():
    table = flat_quotes()
    table["implied_vol"][:6] = 0.45
    result = market.fit(shipped("black-scholes"), table, check=False)
    assert result.parameters["vol"].value == pytest.approx(0.2, abs=1e-5)
    assert sorted(each.place for each in result.dropped) == [f"row {row}" for row in range(6)]


def test_weighing_by_spread_follows_the_tight_quotes():
    table = flat_quotes()
    table["implied_vol"][20:] = 0.21
    half = np.repeat([0.002, 0.02], 20)
    table |= {"bid_vol": table["implied_vol"] - half, "ask_vol": table["implied_vol"] + half}
    equal, weighed = (
        market.fit(shipped("black-scholes"), table, weigh=how, check=False) for how in ("equal", "spread")
    )
    assert (equal.within_spreads, weighed.within_spreads) == (20, 40)
    assert weighed.parameters["vol"].value == pytest.approx(0.2001, abs=5e-5)
    assert "40 of 40 fitted prices lie within their spreads" in str(weighed)


def test_a_saved_fit_prices_trades_and_starts_the_next_one(run, tmp_path):
    truth = {"v0": 0.04, "kappa": 2.0, "theta": 0.06, "xi": 0.8, "rho": -0.7}

    def price(right, spot, strike, maturity, rate, dividend, _=None):
        return pricers.heston(right, spot, strike, maturity, rate, dividend, **truth)

    yahoo("SPXW", price).to_csv(tmp_path / "chain.csv")
    fit = "market", "fit", "heston", "chain.csv", "--no-check", "--within", "0.3", "--at", "kappa=2"
    assert "fitted prices lie within" in run(*fit, "--save", "fit.json").out
    at = "--at", "right=put", "--at", "strike=190", "--at", "maturity=1"
    for spot in ((), ("--at", "spot=200")):
        (row,) = run("market", "price", "heston", "--fit", "fit.json", *at, *spot, "--no-greeks").rows
        assert float(row["price"]) == pytest.approx(price("put", SPOT, 190, 1, RATE, DIVIDEND), abs=0.05)
    again, saved = json.loads(run(*fit, "--start", "fit.json", "--json").out), market.load_fit(tmp_path / "fit.json")
    assert {name: each["value"] for name, each in again["parameters"].items()} | again["held"] == pytest.approx(
        saved.terms, rel=1e-3
    )
    assert "the fit is of heston" in run("market", "price", "black-scholes", "--fit", "fit.json", *at).err
    assert "not a saved fit" in run("market", "price", "heston", "--fit", "chain.csv", *at).err


def test_a_fits_forwards_follow_a_trades_spot_but_not_its_rate():
    def fitted(maturities):
        t = np.array(maturities)
        quotes = {"strike": 100, "maturity": t, "forward": 100 * np.exp(0.01 * t), "discount": np.exp(-0.04 * t)}
        return market.fit(shipped("black-scholes"), quotes | {"implied_vol": 0.2}, check=False)

    def price(fit, **terms):
        trade = {"right": "call", "strike": 100, "maturity": 1} | terms
        return market.price(shipped("black-scholes"), trade, fit=fit, greeks=False)["price"]

    two, truth = fitted([0.5, 1]), [pricers.european("call", spot, 100, 1, 0.04, 0.03, 0.2) for spot in (100, 90)]
    assert price(two, spot=[100, 90]) == pytest.approx(truth, abs=1e-3)
    assert price(two, rate=0.1) == pytest.approx(truth[0] * np.exp(-0.06), abs=1e-3)
    assert price(fitted([1, 1])) == pytest.approx(truth[0], abs=1e-3)
    for fit, terms, message in [
        (fitted([1, 1]), {"spot": 100}, "does not say at which spot"),
        (fitted([0.02, 0.05]), {}, "says too little of this one's forward"),
        (two, {"underlying": ["SPY", "QQQ"]}, "row 1: a fit serves one underlying"),
    ]:
        with pytest.raises(FeynkacError, match=message):
            price(fit, **terms)

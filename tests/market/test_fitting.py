import datetime
import itertools
import json
import math

import numpy as np
import pricers
import pytest

import feynkac
from feynkac import FeynkacError, market

TRUTH = {"v0": 0.04, "kappa": 2.5, "theta": 0.06, "xi": 0.8, "rho": -0.7}
SPOT, RATE, DIVIDEND, TODAY = 5000.0, 0.04, 0.012, datetime.date(2025, 3, 3)
STRIKES = np.arange(3800, 5900, 150)
EXPIRIES = [datetime.date(2025, 7, 6), datetime.date(2025, 12, 19), datetime.date(2026, 12, 18)]
HEADER = "Expiration Date,Calls,Last Sale,Net,Bid,Ask,Volume,IV,Strike,Puts,Last Sale,Net,Bid,Ask,Volume,IV"


@pytest.fixture(scope="module")
def heston():
    return feynkac.load_model("heston")


def value(right, strike, expiry):
    return pricers.heston(right, SPOT, strike, (expiry - TODAY).days / 365, RATE, DIVIDEND, **TRUTH)


def chain(expiries, spelling="%a %b %d %Y", day="March 3, 2025"):
    lines = ["", "SOME INDEX,Last: 5000,Change:  1.5", f'"Date: {day} at 6:06 PM EST",Bid: 4990,Ask: 5010', HEADER]
    for expiry in expiries:
        for strike in [500, *STRIKES]:
            cells = []
            for right in ("call", "put"):
                mid = value(right, strike, expiry)
                bid = 0 if strike == 500 and right == "put" else mid * 0.999
                cells.append(
                    f"IDX{expiry:%y%m%d}{right[0].upper()}{strike * 1000:08},1,0,{bid:.4f},{mid * 1.001:.4f},0,0"
                )
            lines.append(f"{expiry:{spelling}},{cells[0]},{strike}.00,{cells[1]}")
    return "\n".join(lines) + "\n"


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.csv").write_text(text)
    return [folder / f"{name}.csv" for name in texts]


def test_chains_give_forwards_parameters_and_a_list_of_what_was_dropped(run, tmp_path):
    files = write(tmp_path, near=chain(EXPIRIES[:2]), far=chain(EXPIRIES[1:]))
    result = json.loads(run("market", "fit", "heston", *files, "--json", "--plot", "smiles.png").out)
    for expiry, date in zip(result["expiries"], EXPIRIES, strict=True):
        maturity = (date - TODAY).days / 365
        assert (expiry["expiry"], expiry["quotes"]) == (date.isoformat(), len(STRIKES))
        assert expiry["forward"] == pytest.approx(SPOT * math.exp((RATE - DIVIDEND) * maturity), rel=1e-6)
        assert expiry["discount"] == pytest.approx(math.exp(-RATE * maturity), rel=1e-5)
    for name, truth in TRUTH.items():
        found = result["parameters"][name]
        assert found["value"] == pytest.approx(truth, rel=0.08)
        assert abs(found["value"] - truth) < 3 * found["stderr"]
    assert result["rmse"] < 0.05
    assert result["rmse_simulated"] < 0.05 + 3 * result["simulation_noise"] < 0.5
    assert {each["reason"] for each in result["dropped"]} == {
        "in the money",
        "no bid",
        "the same option is quoted earlier",
    }
    assert len(result["dropped"]) + len(result["fitted"]) == 4 * 2 * (len(STRIKES) + 1)
    assert (tmp_path / "smiles.png").stat().st_size > 10_000


def test_a_plain_table_is_read_by_its_mids_and_its_parity(tmp_path):
    """Not by its stale last price, nor by a forward that lacks the dividend."""
    expiry, lines = EXPIRIES[1], [",Right,strike,maturity,spot,rate,price,bid,ask", "0,put,5000,0,5000,0.04,1,1,2"]
    maturity = (expiry - TODAY).days / 365
    for strike in STRIKES:
        for right in ("call", "put"):
            mid = value(right, strike, expiry)
            lines.append(f"1,{right},{strike},{maturity},{SPOT},{RATE},{mid * 1.2},{mid * 0.99},{mid * 1.01}")
    quotes = feynkac.read_quotes(*write(tmp_path, plain="\n".join(lines)))
    assert quotes.forward == pytest.approx(SPOT * math.exp((RATE - DIVIDEND) * maturity))
    assert quotes.discount == pytest.approx(math.exp(-RATE * maturity))
    assert "expires on the day" in quotes.dropped[0].reason


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d.%m.%Y", "%Y-%m-%d"])
def test_a_chain_saved_again_with_other_dates_and_separators_is_the_same(tmp_path, spelling):
    resaved = chain(EXPIRIES[:1], spelling).replace(",", ";").replace("March 3;", "March 3,").upper()
    clean, other = map(feynkac.read_quotes, write(tmp_path, clean=chain(EXPIRIES[:1]), other=resaved))
    assert (other.maturity.tolist(), other.implied_vol.tolist()) == (
        clean.maturity.tolist(),
        clean.implied_vol.tolist(),
    )


def test_chains_of_two_days_or_of_no_day_are_refused(tmp_path):
    files = write(tmp_path, one=chain(EXPIRIES[:1]), two=chain(EXPIRIES[1:2], day="March 4, 2025"))
    with pytest.raises(FeynkacError, match="one underlying and one day"):
        feynkac.read_quotes(*files)
    with pytest.raises(FeynkacError, match="the day of the quotes"):
        feynkac.read_quotes(*write(tmp_path, bare=chain(EXPIRIES[:1]).split("\n", 3)[3]))


def calls():
    rows = [(strike, (day - TODAY).days / 365, value("call", strike, day)) for day in EXPIRIES for strike in STRIKES]
    table = dict(zip(("strike", "maturity", "price"), np.array(rows).T, strict=True))
    return table | {"right": "call", "spot": SPOT, "rate": RATE, "dividend": DIVIDEND}


def test_calls_alone_are_all_used_and_fixed_parameters_stay_out_of_the_fit(heston):
    result = market.fit(heston, calls(), at={"kappa": 2.5}, start={"rho": 0}, check=False)
    assert not result.quotes.dropped
    found = {name: parameter.value for name, parameter in result.parameters.items()}
    assert found == pytest.approx({name: truth for name, truth in TRUTH.items() if name != "kappa"}, rel=0.04)


def test_quotes_beyond_the_box_are_dropped_and_do_not_move_the_fit(heston):
    quotes = market.Quotes.from_table(calls())
    table = {
        "strike": quotes.strike,
        "maturity": quotes.maturity,
        "forward": quotes.forward,
        "implied_vol": quotes.implied_vol,
    }
    wild = {
        "strike": [900, 5000, 5000],
        "maturity": [0.3, 9, 1],
        "forward": [5000] * 3,
        "implied_vol": [0.9, 0.5, np.nan],
    }
    result = market.fit(heston, {name: np.append(table[name], wild[name]) for name in table}, check=False)
    assert sorted(each.reason for each in result.quotes.dropped) == [
        "maturity is outside [0.0025, 2.5]",
        "no implied_vol",
        "the log strike in standard deviations is outside [-5, 5]",
    ]
    assert result.rmse < 0.05


def test_black_scholes_fits_the_mean_vol_and_says_that_a_smile_is_beyond_it():
    result = market.fit(feynkac.load_model("black-scholes"), calls(), check=False)
    assert result.parameters["vol"].value == pytest.approx(result.quotes.implied_vol.mean(), abs=2e-4)
    assert not result.fits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strike,maturity,spot,rate,implied_vol\n100,1,100,0,25\n", "row 2: implied_vol is 25; write 20% as 0.2"),
        ("strike,maturity,implied_vol\n100,1,0.2\n", "implied vols need a forward"),
        ("strike,maturity,spot,rate\n100,1,100,0\n", "need a column implied_vol or price"),
        ("strike,maturity,right,price\n100,1,call,5\n", "too few calls and puts share a strike"),
        ("strike,maturity,right,price,spot,rate\n100,1,call,150,100,0\n", "outside the no-arbitrage bounds"),
        ("strike,maturity,spot,rate,implied_vol,style\n100,1,100,0,0.2,Bermudan\n", "style must be american"),
    ],
)
def test_bad_quotes_name_the_cause(run, text, message):
    outcome = run("market", "fit", "heston", "-", stdin=text.encode())
    assert outcome.status == 2
    assert message in outcome.err


def black_chain(title, roots=("SPXW",), expiry=datetime.date(2022, 6, 17), name="S&P 500 INDEX"):
    lines = [f"{name},Last: 100", f'"Date: {title}",Bid: 100', "Expiration Date,Calls,Bid,Ask,Strike,Puts,Bid,Ask"]
    for root in roots:
        for strike in range(96, 105, 2):
            mids = {right: pricers.european(right, 100, strike, 0.02, 0, 0, 0.3) for right in ("call", "put")}
            call, put = (
                f"{root}{expiry:%y%m%d}{right[0].upper()}{strike * 1000:08},{mid - 0.01},{mid + 0.01}"
                for right, mid in mids.items()
            )
            lines.append(f"{expiry:%a %b %d %Y},{call},{strike},{put}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("title", "options", "hours"),
    [
        ("June 11, 2022, 8:47 PM EDT", {}, 168),
        ("12 de junio de 2022, 8:02 GMT-4", {}, 168),
        ("10. Juni 2022 um 21:00 GMT+2", {}, 169),
        ("2022年6月11日 GMT+8 03:00", {}, 169),
        ("10 juin 2022 à 18:05 UTC−4", {}, 168),
        ("May 30, 2022 at 11:00 AM EDT", {}, 21 * 24),  # Memorial Day
        ("unreadable", {"as_of": "2022-06-16"}, 24),
        ("June 11, 2022", {"as_of": "2022-06-16T14:00Z"}, 30),
    ],
)
def test_maturities_run_from_the_last_trading_to_each_roots_settlement(tmp_path, title, options, hours):
    (path := tmp_path / "chain.csv").write_text(black_chain(title, ("SPX", "SPXW")), "utf-8")
    maturities = np.unique(feynkac.read_quotes(path, **options).maturity)
    assert maturities * 365 * 24 == pytest.approx([hours - 6.5, hours])


def test_american_options_are_known_by_their_root(run, tmp_path):
    (file,) = write(tmp_path, shares=black_chain("June 10, 2022", ["AAPL"], name="APPLE INC"))
    command = "market", "fit", "black-scholes", file, "--no-check"
    assert "American, as AAPL is not the root of European options" in run(*command).out
    assert "American" not in run(*command, "--exercise", "european").out


def both_rights(pricer, rate, dividend, strikes=range(80, 121, 5)):
    rows = [(right, strike) for right in ("call", "put") for strike in strikes]
    mids = np.array([pricer(right, 100, strike, 1, rate, dividend, 0.2) for right, strike in rows]).round(2)
    right, strike = zip(*rows, strict=True)
    return {"right": right, "strike": strike, "maturity": 1, "bid": mids - 0.02, "ask": mids + 0.02}


@pytest.mark.parametrize(
    ("rate", "dividend", "strikes"),
    [
        *itertools.product([0.05, 0.02], [0], [range(80, 121, 5), range(80, 121, 10), range(60, 150, 2)]),
        (0.01, 0.05, range(80, 121, 5)),
        (0.04, 0.04, range(60, 150, 2)),
    ],
)
def test_american_options_are_known_by_parity_that_fails(rate, dividend, strikes):
    quotes = market.Quotes.from_table(both_rights(pricers.american, rate, dividend, strikes), spot=100)
    assert "parity fails" in quotes.notes[0]
    assert quotes.forward == pytest.approx(100 * math.exp(rate - dividend), abs=0.03)
    assert quotes.discount == pytest.approx(math.exp(-rate), abs=1.5e-3)
    assert np.median(quotes.implied_vol) == pytest.approx(0.2, abs=5e-4)
    european = both_rights(pricers.european, rate, dividend, strikes)
    european["ask"][-1] += 3
    assert market.Quotes.from_table(european).discount == pytest.approx(math.exp(-rate), abs=2e-3)


@pytest.mark.parametrize("row", [5, 8, 9])
def test_a_bad_quote_is_dropped_and_named_with_its_influence(row):
    table, model = both_rights(pricers.european, 0.03, 0), feynkac.load_model("black-scholes")
    table["bid"][row] += 5
    table["ask"][row] += 5
    result = market.fit(model, table, check=False)
    kept = market.fit(model, table, check=False, keep_outliers=True)
    (outlier,), (named,) = result.outliers, kept.outliers
    assert result.parameters["vol"].value == pytest.approx(0.2, abs=3e-4)
    assert f"{table['right'][row]} at {table['strike'][row]}" in str(result)
    assert f"row {row}" in [each.place for each in result.dropped if "far" in each.reason]
    assert outlier.with_it["vol"] == pytest.approx(kept.parameters["vol"].value) != pytest.approx(0.2, abs=0.01)
    assert named.without_it == pytest.approx(outlier.without_it, abs=1e-4)


def heston_surface(maturities, **truth):
    rows = [(k, t) for t in maturities for k in np.exp(np.linspace(-0.24, 0.2, 7) * math.sqrt(t))]
    vols = [pricers.implied_vol("put", pricers.heston("put", 1, k, t, 0, 0, **truth), 1, k, t) for k, t in rows]
    return dict(zip(("strike", "maturity"), np.array(rows).T, strict=True), forward=1, implied_vol=vols)


def test_only_what_a_surface_leaves_open_is_called_unidentifiable(heston):
    truth = {"v0": 0.08, "kappa": 4.0, "theta": 0.09, "xi": 0.3, "rho": -0.4}
    result = market.fit(heston, heston_surface([0.08, 0.25, 0.5, 1, 2], **truth), check=False)
    assert not result.unidentifiable
    assert all(abs(found.value - truth[name]) < 3 * found.stderr < 10 for name, found in result.parameters.items())
    assert market.fit(heston, heston_surface([1], **truth), check=False).parameters["kappa"].stderr == math.inf


def test_wide_spreads_do_not_hide_early_exercise_and_stale_quotes_do_not_mimic_it():
    wide = both_rights(pricers.american, 0.04, 0)
    assert (
        "parity fails"
        in market.Quotes.from_table(wide | {"bid": wide["bid"] - 0.08, "ask": wide["ask"] + 0.08}).notes[0]
    )
    stale = both_rights(pricers.european, 0.04, 0)
    for side in ("bid", "ask"):
        stale[side][-2:] += 0.4
    assert market.Quotes.from_table(stale).implied_vol == pytest.approx(0.2, abs=2e-3)


def test_two_underlyings_are_refused():
    table = {"strike": 100, "maturity": [1, 2], "forward": 100, "implied_vol": 0.2, "Underlying": ["DAX", "SX5E"]}
    with pytest.raises(FeynkacError, match="row 1: one surface needs one underlying"):
        market.Quotes.from_table(table)

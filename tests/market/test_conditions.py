"""A row is priced as the product that it describes, or not at all."""

import math

import numpy as np
import pandas as pd
import pricers
import pytest

import feynkac
from feynkac import FeynkacError, market
from feynkac.market.desk import desk_for
from feynkac.market.pricing import fuller_model, read_trades

TRADE = {"right": "put", "spot": 100, "strike": 110, "maturity": 1, "rate": 0.03, "vol": 0.2}
OWN = {"barrier": {"barrier": 80, "barrier_type": "down_in"}}
HEADER = "right,spot,strike,maturity,rate,vol"


def accept(name, label, cell):
    table = TRADE | OWN.get(name, {}) | {label: ["", cell], "spot": [100, 100]}
    fuller = fuller_model(PROBLEMS[name], table)
    return read_trades(desk_for(fuller.problem if fuller else PROBLEMS[name]), table, {}, lambda row: f"row {row}")


PROBLEMS = {name: feynkac.load_problem(name) for name in ("black-scholes", "asian", "barrier")}


def cases(**texts):
    return [
        (name.replace("_", "-"), *pair.strip().split("=")) for name, text in texts.items() for pair in text.split(";")
    ]


@pytest.mark.parametrize(
    ("name", "label", "cell"),
    cases(
        black_scholes="""type=American; product=Digital; KO level=90; KOLevel=90; knockout=90; Style=Bermudan;
        x=AMERICAN;
        description=AAPL American put 110; notes=cash-or-nothing; is_american=TRUE; european=0; early_exercise=Y;
        A/E=A; instrument=Down-and-out put; Exercise Dates=4; payout=10; barrier=#N/A; type=#REF!; product=Asian;
        option_type=Call; product type=FX Barrier; comment=put with knock-out at 90; product=Forward; cap=120;
        averaging_frequency=monthly; structure=Put spread; trigger=95; exercise=1; strategy=Straddle;
        product=AMERICANPUT; product=FXDIGITAL; product=D&O put; instrument=Future; out_level=80; Barriere=80""",
        barrier="""knocked=true; touched=1; status=Knocked In; monitoring=daily; observation=at expiry;
        Barrier Style=European; upper_barrier=120; product=Up-and-out put; product=Vanilla; KI date=2025-01-02;
        type=American; notes=already knocked in; obs_freq=1D; status=KI; is_in=TRUE; notes=observed at expiry only""",
        asian="""freq=M; averaging=geometric; n_fixings=12; avg_so_far=98; style=American;
        product=Vanilla put; strike_type=floating; type=Monthly average; averaging start=0.5;
        n_avg=4; type=Asian 12 fixings; type=Geo Asian""",
    ),
)
def test_another_product_is_refused_by_its_row(name, label, cell):
    with pytest.raises(FeynkacError, match=r"^row 1: "):
        accept(name, label, cell)


@pytest.mark.parametrize(
    ("name", "label", "cell"),
    cases(
        black_scholes="""counterparty=American Widgets; name=American Widgets; ticker=KO; region=Asian;
        type=European put; description=Put on American Airlines;
        note=Digital Realty Trust; style=European; exercise=E; american=no;
        barrier=0; KO level=n/a; type=Buy; avg price=3.5; market cap=1e9; exercise date=2026-01-01; product=Vanilla;
        client type=Asian; id=#1234; comment=not American; payment frequency=quarterly; cpty=Barrier Capital;
        note=Trades with American Widgets Inc; name=KO; instrument=KO 100 Put; description=Western Digital put;
        domicile=Bermuda; cap=Large; Avg=4.5; strike type=ATM""",
        barrier="""knocked_in=false; status=not knocked in; monitoring=continuous; product=Down-and-in put;
        payoff=vanilla; status=Live; barrier_style=American; style=European; product=Barrier option;
        barrier obs=Cont; KI prob=0.1; reporting=daily""",
        asian="average=arithmetic; product=Asian put; fixings=continuous; style=Asian; avg cost=3; type=European",
    ),
)
def test_the_same_product_in_other_words_passes(name, label, cell):
    assert len(accept(name, label, cell)) == 2


def test_the_command_names_unread_columns_and_reads_headings_and_twin_columns(run):
    def price(text):
        return run("market", "price", "black-scholes", "-", stdin=text.encode())

    row = "put,100,100,1,0.03,0.2"
    done = price(f"cpty,{HEADER},qty\nAmerican Widgets,{row},5")
    assert (done.status, len(done.rows)) == (0, 1)
    assert "passed through unread: cpty, qty" in done.err
    assert "row 3: 'American options'" in price(f"{HEADER}\n{row}\nAmerican options\n{row}").err
    assert "early exercise" in price(f"type,type,{HEADER}\nAmerican,OTC,{row}").err


@pytest.mark.parametrize("name", ["black-scholes", "asian", "barrier", "heston"])
def test_maturity_0_gives_the_payoff(name):
    own = {"barrier": {"barrier": 80, "barrier_type": "down_out"}}.get(name, {})
    own |= {"v0": 0.04, "kappa": 1, "theta": 0.04, "xi": 0.5, "rho": -0.5} if name == "heston" else {}
    trades = TRADE | own | {"maturity": [0, 0, 0, 1], "strike": [110, 90, 1000, 110]}
    found = market.price(feynkac.load_model(name), trades)
    assert (found["price"][:3].tolist(), found["delta"][:3].tolist()) == ([10, 0, 900], [-1, 0, -1])
    assert found["model_error"][0] == 0 < found["model_error"][3]


def test_vol_0_gives_the_discounted_value_on_the_forward():
    def price(name, **terms):
        return market.simulate(feynkac.load_problem(name), TRADE | {"vol": 0, "dividend": 0.01} | terms)["price"]

    discount, growth = math.exp(-0.03), math.exp(0.02)
    assert price("black-scholes") == pytest.approx(discount * (110 - 100 * growth))
    assert price("asian") == pytest.approx(discount * (110 - 100 * (growth - 1) / 0.02))
    for name in ("basket", "worst-of"):
        assert price(name, correlation=0.5) == pytest.approx(price("black-scholes"))
    for kind in ("up_out", "up_in"):
        for level in (101, 105):
            nearly = pricers.barrier(kind, level, 3, "put", 100, 110, 1, 0.03, 0.01, 1.7e-3)
            assert price("barrier", barrier_type=kind, barrier=level, rebate=3) == pytest.approx(nearly, rel=1e-4)


@pytest.mark.parametrize(
    ("maturity", "message"),
    [
        (np.ma.array([1.0, 2.0], mask=[False, True]), r"maturity\[1\] is masked"),
        ([np.ma.array([1.0, 2.0], mask=[False, True])], r"maturity\[0, 1\] is masked"),
        (np.timedelta64(1, "D"), "time deltas"),
        ([1.0, np.timedelta64(1, "ns")], "time deltas"),
        (pd.Series(pd.to_timedelta([1], "D")), "time deltas"),
        (pd.Series(pd.to_datetime(["2026-01-01"], utc=True)), "dates"),
    ],
)
def test_masked_values_and_time_deltas_are_not_read_as_numbers(maturity, message):
    with pytest.raises(FeynkacError, match=message):
        market.simulate(PROBLEMS["black-scholes"], TRADE | {"maturity": maturity})

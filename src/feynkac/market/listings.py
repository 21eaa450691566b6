"""Option chains as yfinance and Deribit list them, put into the columns of a plain table of quotes."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.market import dates
from feynkac.market.black import implied_vols
from feynkac.market.exercise import SYMBOL, settlement, underlying_of
from feynkac.market.terms import Place, as_cells, is_blank, numbers_in
from feynkac.market.times import dated_cells
from feynkac.names import columns_named

# Columns that people add to yfinance's own, for the price of the underlying.
_SPOTS = ("spot", "currentPrice", "underlying_price", "spot_price", "stock_price")
_SIDES = ("bid_price", "ask_price", "best_bid_price", "best_ask_price")
NUMERIC = ("lastPrice", *_SPOTS, "mark_iv", "mark_price", *_SIDES)
"""Beside those of a plain table. Any of their cells may be empty."""

_INSTRUMENT = re.compile(r"([A-Z0-9]+)(_[A-Z]+)?-(\d\d?)([A-Z]{3})(\d\d)-(\d+(?:[D.]\d+)?)-([CP])")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_DERIBIT_EXPIRY = time(8)
# Of the options that traded on the latest day. With fewer, the bids are leftovers in a closed market.
_FEWEST_BIDS = 0.25
_ONE_SNAPSHOT = timedelta(hours=6)


@dataclass(frozen=True)
class Listing:
    columns: dict[str, Any]
    reasons: np.ndarray
    """For each row, why it is of no use, or nothing."""
    notes: list[str]


def as_plain(table: Any, as_of: str | date | None, place: Place) -> Listing | None:
    """None unless the table is one of these listings, and has no maturities of its own."""
    own = columns_named(table, ("contractSymbol", "instrument_name", "symbol", "maturity", "right"))
    if own.keys() >= {"maturity", "right"}:
        return None
    if "contractSymbol" in own:
        return _from_yfinance(table, _texts(own["contractSymbol"]), as_of, place)
    if any(map(_INSTRUMENT.fullmatch, names := _texts(own.get("instrument_name", own.get("symbol", []))))):
        return _from_deribit(table, names, as_of, place)
    return None


def _from_yfinance(table: Any, symbols: list[str], as_of: str | date | None, place: Place) -> Listing:
    """Yahoo's own implied vols are not read: they ignore rates and dividends, and are filler where there is no bid."""
    given = columns_named(table, ("strike", "bid", "ask", "lastPrice", "lastTradeDate", "rate", "dividend", *_SPOTS))
    matches = [SYMBOL.fullmatch(symbol) for symbol in symbols]
    if None in matches:
        row = matches.index(None)
        raise FeynkacError(f"{place(row)}: contractSymbol is {symbols[row][:40]!r}, not like SPY251219C00600000")
    parts = [match for match in matches if match]
    traded = _moments(given.get("lastTradeDate", [None] * len(parts)), "lastTradeDate", place)
    latest = max((dates.in_zone(each.replace(tzinfo=UTC), dates.NEW_YORK) for each in traded if each), default=None)
    quoted = latest if as_of is None else dates.read_moment(as_of)
    if quoted is None:
        raise FeynkacError("maturities need the time of the quotes; keep the column lastTradeDate, or give --as-of")
    notes = [f"Maturities count from the latest trade, at {quoted:%Y-%m-%d %H:%M} in New York."] * (as_of is None)
    with located("contractSymbol"):
        settles = [settlement(f"20{match['day']}", match[0]) for match in parts]
    roots = {match["root"] for match in parts}
    spots = [given[name] for name in _SPOTS if name in given]
    columns: dict[str, Any] = {name: given[name] for name in ("rate", "dividend") if name in given}
    columns |= {"spot": spots[0]} if spots else {}
    columns |= {
        "symbol": symbols,
        "underlying": [underlying_of(match["root"], roots) for match in parts],
        "right": [match["right"] for match in parts],
        "strike": [int(match["strike"]) / 1000 for match in parts],
        "expiry": [each.date().isoformat() for each in settles],
        "maturity": [dates.years_between(quoted, each) for each in settles],
    }
    reasons = np.array(["the contract was adjusted" * bool(match["adjusted"]) for match in parts], object)
    since = max(filter(None, traded), default=datetime.max) - timedelta(hours=12)
    fresh = np.array([each is not None and each >= since for each in traded])
    has_bid = numbers_in(given, "bid") > 0 if "bid" in given and "ask" in given else np.zeros(len(parts), bool)
    if "lastPrice" in given and has_bid[fresh].sum() < _FEWEST_BIDS * fresh.sum():
        columns["price"] = numbers_in(given, "lastPrice")
        notes.append("Bids are lacking, as outside trading hours, so the last prices of the latest day are used.")
        reasons[~fresh] = "it was last traded on an earlier day"
        # The hours between such trades are most of what those options have left.
        reasons[[each.date() <= quoted.date() for each in settles]] = "it was last traded on the day of its expiry"
    elif has_bid.any():
        columns |= {"bid": numbers_in(given, "bid"), "ask": numbers_in(given, "ask")}
    return Listing(columns, _without_repeats(symbols, traded, reasons, place), notes)


def _from_deribit(table: Any, names: list[str], as_of: str | date | None, place: Place) -> Listing:
    """`underlying_price` is the forward of each expiry. A price is in coins, which is as a share of that forward,
    unless the name has a currency of its own, as SOL_USDC has."""
    given = columns_named(table, ("timestamp", "creation_timestamp", *NUMERIC))
    if "underlying_price" not in given:
        raise FeynkacError("Deribit's quotes need the column underlying_price, which is each expiry's forward")
    matches = [_INSTRUMENT.fullmatch(name) for name in names]
    reasons = np.array(["" if match and match[4] in _MONTHS else "it is no option" for match in matches], object)
    # Futures borrow the first option's terms, and are dropped.
    stand_in = matches[int((reasons == "").argmax())]
    parts: list[Any] = [stand_in if reason else match for match, reason in zip(matches, reasons, strict=True)]
    clock = "timestamp" if "timestamp" in given else "creation_timestamp"
    moments = _moments(given.get(clock, [None] * len(names)), clock, place)
    reasons, quoted = _without_repeats(names, moments, reasons, place), _deribit_time(moments, as_of)
    expiries = [dates.read_day(f"20{part[5]}-{_MONTHS.index(part[4]) + 1:02}-{part[3]:0>2}") for part in parts]
    maturity = np.array([dates.years_between(quoted, datetime.combine(day, _DERIBIT_EXPIRY)) for day in expiries])
    strike, right = np.array([float(part[6].replace("D", ".")) for part in parts]), [part[7] for part in parts]
    forward = numbers_in(given, "underlying_price")
    reasons[~(forward > 0) & (reasons == "")] = "no underlying_price"
    forward = np.where(forward > 0, forward, strike)
    columns: dict[str, Any] = {
        "underlying": [part[1] for part in parts],
        "right": right,
        "strike": strike,
        "maturity": maturity,
    }
    columns |= {"expiry": [day.isoformat() for day in expiries], "forward": forward, "discount": 1.0}
    unit = np.where([bool(part[2]) for part in parts], 1.0, forward)
    sides = {name[-9:-6]: unit * numbers_in(given, name) for name in _SIDES if name in given}
    if "mark_iv" in given:
        vols, calls = numbers_in(given, "mark_iv"), np.array(right) == "C"
        # Some people have turned percent into shares before saving.
        columns["implied_vol"] = vols / (100 if (vols > 5).any() else 1)
        reasons[columns["implied_vol"] > 5] = "mark_iv is above 500%"
        intrinsic = np.maximum(np.where(calls, 1, -1) * (forward - strike), 0)
        for side, prices in sides.items():
            columns[f"{side}_vol"] = implied_vols(np.log(strike / forward), (prices - intrinsic) / forward, maturity)
        # A call and a put share their mark_iv.
        twins = {(day, level) for day, level, gain in zip(expiries, strike, intrinsic, strict=True) if not gain}
        has_twin = np.array([pair in twins for pair in zip(expiries, strike, strict=True)])
        reasons[has_twin & (intrinsic > 0) & (reasons == "")] = "in the money"
    elif len(sides) == 2:
        columns |= sides
    elif "mark_price" in given:
        columns["price"] = unit * numbers_in(given, "mark_price")
    else:
        raise FeynkacError("Deribit's quotes need mark_iv or mark_price, or both bid_price and ask_price")
    return Listing(columns, reasons, [f"Maturities count from {quoted:%Y-%m-%d %H:%M} UTC."])


def _deribit_time(stamps: list[datetime | None], as_of: str | date | None) -> datetime:
    if as_of is not None:
        moment = dates.read_time(as_of, UTC)
        return moment if dates.has_time(as_of) else datetime.combine(moment.date(), _DERIBIT_EXPIRY)
    if not (moments := [each for each in stamps if each]):
        raise FeynkacError(
            "maturities need the time of the quotes; keep the column creation_timestamp, or give --as-of"
        )
    if max(moments) - min(moments) > _ONE_SNAPSHOT:
        raise FeynkacError(
            f"the timestamps run from {min(moments):%Y-%m-%d %H:%M} to {max(moments):%Y-%m-%d %H:%M}, but one surface "
            "needs one time; keep one snapshot, or give --as-of"
        )
    return max(moments)


def _moments(column: Any, name: str, place: Place) -> list[datetime | None]:
    """In UTC, from dates and times, or from seconds, milliseconds or microseconds since 1970."""
    found: list[datetime | None] = []
    for row, cell in enumerate(dated_cells(column).flat):
        if is_blank(cell):
            found.append(None)
        elif number := re.fullmatch(r"(1\d{9})(\d{3}){0,2}([.,]\d*)?", str(cell).strip()):
            found.append(datetime.fromtimestamp(int(number[1]), UTC).replace(tzinfo=None))
        else:
            with located(f"{place(row)}: {name}"):
                moment = dates.read_time(cell, UTC)
                # A day alone stands for its close in New York.
                found.append(moment if dates.has_time(cell) else moment + timedelta(hours=20))
    return found


def _without_repeats(names: list[str], moments: list[datetime | None], reasons: np.ndarray, place: Place) -> np.ndarray:
    """Of an option's rows, the latest one is kept. They must all be of one snapshot."""
    kept: dict[str, int] = {}
    for row, (name, moment) in enumerate(zip(names, moments, strict=True)):
        other = moments[kept.setdefault(name, row)]
        if moment and other and abs(moment - other) > _ONE_SNAPSHOT:
            raise FeynkacError(
                f"{place(row)}: {name} has the time {moment:%Y-%m-%d %H:%M} here, and {other:%Y-%m-%d %H:%M} at "
                f"{place(kept[name])}, but one surface needs one time; keep one snapshot"
            )
        if moment and other and moment > other:
            kept[name] = row
    repeated = np.array([kept[name] != row for row, name in enumerate(names)])
    return np.where(repeated & (reasons == ""), "the same option has another row, which is no older", reasons)


def _texts(column: Any) -> list[str]:
    return [str(cell).strip().upper() for cell in as_cells(column).flat]

"""From a table of quotes to the implied vols of out-of-the-money options, with what was dropped and why."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from feynkac.arrays import as_floats
from feynkac.errors import FeynkacError, abridge
from feynkac.frames import Table, as_mapping
from feynkac.market.black import implied_vols
from feynkac.market.conditions import check_conditions
from feynkac.market.exercise import check_exercise, check_symbols, refuse_american
from feynkac.market.features import NOT_VANILLA
from feynkac.market.parity import Pairs
from feynkac.market.terms import (
    MATURITY,
    RATE,
    RIGHT,
    STRIKE,
    Place,
    Term,
    Terms,
    as_cells,
    by_index,
    dividend,
    words_of,
)
from feynkac.names import match_names

QUOTED = ("implied_vol", "price", "bid", "ask")
"""Columns in which an empty cell drops the row."""
NUMERIC = (*QUOTED, "strike", "maturity", "spot", "rate", "dividend", "forward", "discount")
MAX_QUOTES = 100_000


@dataclass(frozen=True)
class Dropped:
    place: str
    reason: str


@dataclass(frozen=True)
class Quotes:
    """European options, one entry of each array for each."""

    place: np.ndarray
    expiry: np.ndarray
    """The date as text, if it is known."""
    right: np.ndarray
    """"call" or "put", or empty for an implied vol."""
    maturity: np.ndarray
    strike: np.ndarray
    forward: np.ndarray
    discount: np.ndarray
    implied_vol: np.ndarray
    dropped: list[Dropped]

    def __len__(self) -> int:
        return len(self.place)

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)[:-1]}

    def describe(self, index: int) -> str:
        return f"the {self.right[index] or 'quote'} at {self.strike[index]:g} ({self.place[index]})"

    def without(self, reasons: np.ndarray) -> "Quotes":
        """Drop each quote whose reason is not empty."""
        kept = reasons == ""
        dropped = [*self.dropped, *map(Dropped, self.place[~kept], reasons[~kept].tolist())]
        return Quotes(**{name: column[kept] for name, column in self.columns().items()}, dropped=dropped)

    @classmethod
    def join(cls, parts: Iterable["Quotes"]) -> "Quotes":
        parts = list(parts)
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns()}
        return cls(**columns, dropped=[each for part in parts for each in part.dropped])

    @classmethod
    def from_table(cls, table: Table, place: Place = by_index, exercise: str | None = None) -> "Quotes":
        """From `strike`, `maturity` and either `implied_vol`, or `right` with `bid` and `ask` or with `price`.

        Forwards come from `forward` and `discount`, else from `spot`, `rate` and `dividend`, else from parity. A
        missing dividend is taken as 0 only where parity gives no forward. Unless `exercise` is "european", options
        whose symbols or prices show them to be American are refused.
        """
        check_exercise(exercise)
        table = {} if table is None else as_mapping(table)
        given = _columns(table)
        quoted = next((names for names in (["implied_vol"], ["bid", "ask"], ["price"]) if given.keys() >= {*names}), [])
        if not quoted:
            raise FeynkacError("quotes need a column implied_vol or price, or both bid and ask")
        as_vols = quoted == ["implied_vol"]
        forwards = _forward_source(given, as_vols)
        terms = Terms([STRIKE, replace(MATURITY, low=-100), *([] if as_vols else [RIGHT]), *forwards.terms])
        rows = np.atleast_2d(terms.rows(table, {}, place).whole())
        if len(rows) > MAX_QUOTES:
            raise FeynkacError(f"there are {len(rows):,} quotes; the limit is {MAX_QUOTES:,}")
        known = dict(zip(terms.box.columns, rows.T, strict=True))
        check_conditions(table, NOT_VANILLA, (*NUMERIC, "right"), place)
        _check_one_underlying(table, place)
        if exercise is None:
            check_symbols(table, place)

        sides, screen = _sides(given, quoted, len(rows)), _Screen(len(rows))
        for name, side in zip(quoted, sides, strict=True):
            screen.drop(~(side > 0), f"no {name}")
        screen.drop(sides[0] > sides[-1], "the bid is above the ask")
        screen.drop(known["maturity"] <= 0, "it expires on the day of the quotes, or earlier")
        mid = np.where(screen.reasons == "", sides.mean(axis=0), np.nan)

        forward, discount = np.array(forwards.compute(known))
        for members, pairs in [] if as_vols else _pairs_by_maturity(known, mid, (sides[-1] - sides[0]) / 2):
            if exercise is None and (failure := pairs.failure(known["maturity"][members[0]])):
                refuse_american(place(members[0]), f"put-call parity fails for this maturity, as {failure}")
            if not forwards.complete and np.isfinite(implied := pairs.forward_and_discount()).all():
                forward[members], discount[members] = implied
        screen.drop(np.isnan(forward), "too few calls and puts share a strike to give this maturity's forward")

        if as_vols and (mid > 5).any():
            row = int((mid > 5).argmax())
            raise FeynkacError(f"{place(row)}: implied_vol is {mid[row]:g}; write 20% as 0.2")
        return cls(
            place=np.array([place(row) for row in range(len(rows))], object),
            expiry=np.broadcast_to(np.asarray(given.get("expiry", ""), object), len(rows)),
            right=np.full(len(rows), "") if as_vols else np.where(known["right"] > 0, "call", "put"),
            maturity=known["maturity"],
            strike=known["strike"],
            forward=forward,
            discount=discount,
            implied_vol=mid if as_vols else _vols_out_of_the_money(known, mid / discount, forward, screen),
            dropped=[],
        ).without(screen.reasons)


class _Screen:
    """For each quote, the first reason that was found to drop it."""

    def __init__(self, count: int):
        self.reasons = np.full(count, "", object)

    def drop(self, where: np.ndarray, reason: str) -> None:
        self.reasons[where & (self.reasons == "")] = reason


Known = dict[str, np.ndarray]


@dataclass(frozen=True)
class _ForwardSource:
    """The columns in which a table states its forwards and discounts."""

    terms: list[Term]
    compute: Callable[[Known], tuple[np.ndarray, np.ndarray]]
    complete: bool
    """If not, parity goes first."""


def _forward_source(given: dict[str, Any], as_vols: bool) -> _ForwardSource:
    def by_rate(known: Known) -> np.ndarray:
        return np.exp(-known["rate"] * known["maturity"])

    def by_carry(known: Known) -> tuple[np.ndarray, np.ndarray]:
        return known["spot"] * np.exp(-known["dividend"] * known["maturity"]) / by_rate(known), by_rate(known)

    if "forward" in given and "rate" in given and "discount" not in given:
        return _ForwardSource([Term("forward"), RATE], lambda known: (known["forward"], by_rate(known)), True)
    if "forward" in given:
        terms = [Term("forward"), Term("discount", high=2, default=1.0 if as_vols else None)]
        return _ForwardSource(terms, lambda known: (known["forward"], known["discount"]), True)
    if "rate" in given and ("spot" in given or as_vols):
        return _ForwardSource([Term("spot"), RATE, dividend()], by_carry, "dividend" in given)
    if as_vols:
        raise FeynkacError(f"implied vols need a forward, or spot and rate; the table has {abridge(given)}")
    return _ForwardSource([], lambda known: (np.nan * known["strike"], np.nan * known["strike"]), False)


def _columns(table: Table) -> dict[str, Any]:
    names = match_names(table, {*NUMERIC, "right", "expiry"})
    return {name: table[label] for label, name in zip(table, names, strict=True) if name}


def _check_one_underlying(table: Table, place: Place) -> None:
    for label, column in table.items():
        if words_of(label) in ("underlying", "underlier", "underlying symbol", "underlying ticker", "index", "asset"):
            names = [str(cell).strip().upper() for cell in as_cells(column).flat]
            # A column of this name may hold the underlying's price instead.
            named = list(dict.fromkeys(name for name in names if re.search("[A-Z]{2}", name) and name != "NAN"))
            if len(named) > 1:
                raise FeynkacError(
                    f"{place(names.index(named[1]))}: one surface needs one underlying, not {named[0]} and {named[1]}"
                )


def _sides(given: dict[str, Any], quoted: list[str], count: int) -> np.ndarray:
    """`[sides, quotes]`, with NaN where one is missing."""
    sides = [as_floats(name, given[name]) for name in quoted]
    if any(side.shape not in ((), (1,), (count,)) for side in sides):
        raise FeynkacError(f"{' and '.join(quoted)} must hold one number for each quote")
    return np.array([np.broadcast_to(side, count) for side in sides])


def rows_by_maturity(maturity: np.ndarray, strike: np.ndarray) -> list[np.ndarray]:
    """For each maturity, its quotes by strike."""
    order = np.lexsort([strike, maturity])
    return np.split(order, np.flatnonzero(np.diff(maturity[order])) + 1)


def _pairs_by_maturity(known: Known, mid: np.ndarray, half_spread: np.ndarray) -> Iterator[tuple[np.ndarray, Pairs]]:
    for rows in rows_by_maturity(known["maturity"], known["strike"]):
        yield rows, Pairs.of(known["strike"][rows], known["right"][rows], mid[rows], half_spread[rows])


def _vols_out_of_the_money(known: Known, value: np.ndarray, forward: np.ndarray, screen: _Screen) -> np.ndarray:
    """Implied vols from undiscounted prices. An option in the money is used only where it has no twin."""
    strike, maturity, right = known["strike"], known["maturity"], known["right"]
    inside = np.where(strike < forward, 1, -1) == right
    twins = set(zip(maturity[~inside], strike[~inside], strict=True))
    has_twin = np.array([pair in twins for pair in zip(maturity, strike, strict=True)], bool)
    screen.drop(inside & has_twin, "in the money")
    time_value = value - np.maximum(right * (forward - strike), 0)
    vols = implied_vols(np.log(strike / forward), time_value / forward, maturity)
    screen.drop(np.isnan(vols), "the price is outside the no-arbitrage bounds")
    return vols

"""From a table of quotes to the implied vols of European options out of the money, with what was dropped and why."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import date
from typing import Any

import numpy as np

from feynkac.arrays import as_floats
from feynkac.errors import FeynkacError, located
from feynkac.frames import Table, as_mapping
from feynkac.market import dates
from feynkac.market.black import implied_vols
from feynkac.market.conditions import check_conditions
from feynkac.market.curves import Curve
from feynkac.market.early_exercise import Options, european_prices
from feynkac.market.exercise import settlement, stated_exercise
from feynkac.market.features import NOT_AMERICAN, NOT_VANILLA
from feynkac.market.forwards import Known, by_american_parity, by_parity, forward_source, pairs_by_maturity
from feynkac.market.listings import as_plain
from feynkac.market.terms import (
    MATURITY,
    RIGHT,
    STRIKE,
    Place,
    Terms,
    as_cells,
    by_index,
    numbers_in,
    words_of,
)
from feynkac.names import columns_named
from feynkac.options import check_choice, check_positive

QUOTED = ("implied_vol", "price", "bid", "ask", "bid_vol", "ask_vol")
"""Columns whose cells may be empty."""
NUMERIC = (*QUOTED, "strike", "maturity", "spot", "rate", "dividend", "forward", "discount")
MAX_QUOTES = 100_000

_OWN = (*NUMERIC, "right")
_HALF_AN_HOUR = 1 / (365 * 48)
_AMERICAN = "The quotes are American"
_NO_FORWARD = "too few calls and puts share a strike, and agree, to give this forward; state the spot and the rate"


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
    bid_vol: np.ndarray
    ask_vol: np.ndarray
    spot: np.ndarray
    """These three are NaN where they are not known."""
    dropped: list[Dropped]
    notes: list[str] = field(default_factory=list)
    """What was inferred in reading them."""

    def __len__(self) -> int:
        return len(self.place)

    @property
    def has_european_prices(self) -> bool:
        """Whether the vols come from prices that were read as European ones."""
        return (self.right != "").any() and not any(note.startswith(_AMERICAN) for note in self.notes)

    def columns(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)[:-2]}

    def describe(self, index: int) -> str:
        return f"the {self.right[index] or 'quote'} at {self.strike[index]:g} ({self.place[index]})"

    def without(self, reasons: np.ndarray) -> "Quotes":
        """Drop each quote whose reason is not empty."""
        kept = reasons == ""
        dropped = [*self.dropped, *map(Dropped, self.place[~kept], reasons[~kept].tolist())]
        columns = {name: column[kept] for name, column in self.columns().items()}
        return Quotes(**columns, dropped=dropped, notes=self.notes)

    @classmethod
    def join(cls, parts: Iterable["Quotes"]) -> "Quotes":
        parts = list(parts)
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns()}
        notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        return cls(**columns, dropped=[each for part in parts for each in part.dropped], notes=notes)

    @classmethod
    def from_table(
        cls,
        table: Table,
        place: Place = by_index,
        exercise: str | None = None,
        *,
        as_of: str | date | None = None,
        spot: float | None = None,
        rate: float | None = None,
        dividend: float | None = None,
        curve: Curve | Table = None,
    ) -> "Quotes":
        """From a chain of yfinance or Deribit, or from `strike`, `maturity` and either `implied_vol`, or `right` with
        `bid` and `ask` or with `price`. With `as_of`, dates in `expiry` may stand for `maturity`.

        Forwards come from `forward` and `discount`, else from `spot`, `rate` and `dividend`, else from parity. Those
        three, or a `curve`, may be given here for a table that lacks them. `exercise` is "european" or "american"; by
        default the symbols, the columns and the prices tell which.
        """
        if exercise is not None:
            check_choice("exercise", exercise, ("european", "american"))
        table = {} if table is None else as_mapping(table)
        listing = as_plain(table, as_of, place)
        table = listing.columns if listing else _with_maturities(table, as_of, place)
        table = _with_carry(table, {"spot": spot, "rate": rate, "dividend": dividend}, curve, as_of)
        reader = _Reader(table, place, listing.reasons if listing else None)
        quotes = reader.read(exercise)
        used = {term.name for term in reader.source.terms}
        unused = [name for name, value in {"rate": rate, "dividend": dividend}.items() if value and name not in used]
        notes = [f"The stated {name} plays no part, as the forwards come from the quotes." for name in unused]
        return replace(quotes, notes=[*(listing.notes if listing else []), *notes, *quotes.notes])


class _Reader:
    """Of a plain table."""

    def __init__(self, table: Any, place: Place, reasons: np.ndarray | None):
        self.table, self.place, self.given = table, place, columns_named(table, (*_OWN, "expiry"))
        choices = (["implied_vol"], ["bid", "ask"], ["price"])
        self.quoted = next((names for names in choices if self.given.keys() >= {*names}), [])
        if not self.quoted:
            raise FeynkacError("quotes need a column implied_vol or price, or both bid and ask")
        self.as_vols = self.quoted == ["implied_vol"]
        self.source = forward_source(self.given, self.as_vols)
        terms = Terms([STRIKE, replace(MATURITY, low=-100), *([] if self.as_vols else [RIGHT]), *self.source.terms])
        rows = np.atleast_2d(terms.rows(table, {}, place).whole())
        if len(rows) > MAX_QUOTES:
            raise FeynkacError(f"there are {len(rows):,} quotes; the limit is {MAX_QUOTES:,}")
        self.known: Known = dict(zip(terms.box.columns, rows.T, strict=True))
        self.reasons = np.full(len(rows), "", object) if reasons is None else reasons.astype(object)
        """For each quote, the first reason that was found to drop it."""
        self.notes: list[str] = []

    def read(self, exercise: str | None) -> Quotes:
        known, count = self.known, len(self.reasons)
        stated, evidence = stated_exercise(self.table, _OWN) if exercise is None else (exercise, "")
        check_conditions(self.table, NOT_AMERICAN if stated == "american" else NOT_VANILLA, _OWN, self.place)
        _check_one_underlying(self.table, self.place)
        sides = np.array([self._column(name) for name in self.quoted])
        for name, side in zip(self.quoted, sides, strict=True):
            self._drop(~(side > 0), f"no {name}")
        self._drop(sides[0] > sides[-1], "the bid is above the ask")
        self._drop(known["maturity"] < _HALF_AN_HOUR, "it expires on the day, within half an hour, or earlier")
        mid = np.where(self.reasons == "", sides.mean(axis=0), np.nan)
        forward, discount = np.array(self.source.compute(known))
        if self.as_vols:
            vols = self._checked_vols(mid), self._column("bid_vol"), self._column("ask_vol")
        else:
            vols = self._vols_of_prices(mid, (sides[-1] - sides[0]) / 2, forward, discount, stated, evidence)
        quotes = Quotes(
            np.array([self.place(row) for row in range(count)], object),
            np.broadcast_to(np.asarray(self.given.get("expiry", ""), object), count),
            np.full(count, "") if self.as_vols else np.where(known["right"] > 0, "call", "put"),
            *(known["maturity"], known["strike"], forward, discount, *vols, self._column("spot")),
            dropped=[],
            notes=self.notes,
        )
        return quotes.without(self.reasons)

    def _drop(self, where: np.ndarray, reason: str) -> None:
        self.reasons[where & (self.reasons == "")] = reason

    def _column(self, name: str) -> np.ndarray:
        """With NaN where it is empty or missing."""
        column = numbers_in(self.given, name)
        if column.shape not in ((), (1,), self.reasons.shape):
            raise FeynkacError(f"{name} must hold one number for each quote")
        return np.broadcast_to(column, self.reasons.shape)

    def _checked_vols(self, vols: np.ndarray) -> np.ndarray:
        if (vols > 5).any():
            row = int((vols > 5).argmax())
            raise FeynkacError(f"{self.place(row)}: implied_vol is {vols[row]:g}; write 20% as 0.2")
        return vols

    def _vols_of_prices(
        self,
        mid: np.ndarray,
        half_spread: np.ndarray,
        forward: np.ndarray,
        discount: np.ndarray,
        exercise: str | None,
        evidence: str,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the mid, the bid and the ask. It fills in the forwards and discounts that parity gives."""
        known, groups = self.known, list(pairs_by_maturity(self.known, mid, half_spread))
        for rows, pairs in groups:
            if exercise is None and (failure := pairs.failure(known["maturity"][rows[0]])):
                exercise, evidence = "american", f"put-call parity fails at {self.place(rows[0])}: {failure}"
        if not self.source.complete and exercise == "american":
            by_american_parity(known, groups, self._column("spot"), mid, half_spread, forward, discount)
        elif not self.source.complete:
            by_parity(known, groups, forward, discount)
        self._drop(np.isnan(forward), _NO_FORWARD)
        self._drop_twins_in_the_money(forward)
        if exercise == "american":
            mid = self._as_european(mid, forward, discount, evidence)
        strike, maturity = known["strike"], known["maturity"]
        intrinsic = np.maximum(known["right"] * (forward - strike), 0)
        values = (mid + np.array([[0], [-1], [1]]) * half_spread) / discount - intrinsic
        three = (np.tile(column, 3) for column in (np.log(strike / forward), maturity))
        vols, bid, ask = implied_vols(next(three), (values / forward).ravel(), next(three)).reshape(3, -1)
        self._drop(np.isnan(vols), "the price is outside the no-arbitrage bounds")
        if len(self.quoted) == 1:
            return vols, np.nan * vols, np.nan * vols
        return vols, np.where(values[1] > 0, bid, 0.0), ask

    def _drop_twins_in_the_money(self, forward: np.ndarray) -> None:
        """An option in the money is used only where it has no twin."""
        strike, maturity = self.known["strike"], self.known["maturity"]
        inside = np.where(strike < forward, 1, -1) == self.known["right"]
        twins = set(zip(maturity[~inside], strike[~inside], strict=True))
        self._drop(
            inside & np.array([pair in twins for pair in zip(maturity, strike, strict=True)], bool), "in the money"
        )

    def _as_european(self, mid: np.ndarray, forward: np.ndarray, discount: np.ndarray, evidence: str) -> np.ndarray:
        because = f", as {evidence}; --exercise european overrides that" if evidence else ""
        self.notes.append(f"{_AMERICAN}{because}. The premium for early exercise is removed.")
        if not self.source.complete and "rate" not in self.known:
            self.notes.append("Such prices say little of the discounts; --rate or --curve states them.")
        known, rows, prices = self.known, np.flatnonzero(self.reasons == ""), np.full(len(mid), np.nan)
        if rows.size:
            first, spot = rows[known["maturity"][rows].argmin()], self._column("spot")
            if np.isnan(spot[rows]).any():
                spot = np.where(np.isnan(spot), forward[first] * discount[first], spot)
                self.notes.append(f"For that, the spot is guessed as {spot[first]:.6g}; --spot states it.")
            with np.errstate(all="ignore"):
                rate = -np.log(discount) / known["maturity"]
            options = Options(known["right"], known["strike"], known["maturity"], forward, rate, spot)
            prices[rows] = european_prices(options.where(rows), mid[rows])
        self._drop(np.isnan(prices), "no vol gives this American price, or none that can be told from others")
        return prices


def _with_maturities(table: Any, as_of: str | date | None, place: Place) -> Any:
    given = columns_named(table, ("maturity", "expiry", "symbol"))
    if "maturity" in given or "expiry" not in given:
        return table
    if as_of is None:
        raise FeynkacError("expiries need the time of the quotes; give --as-of, or maturities")
    with located("as_of"):
        quoted = dates.read_moment(as_of)
    expiries, symbols = np.broadcast_arrays(np.atleast_1d(as_cells(given["expiry"])), as_cells(given.get("symbol", "")))
    maturities = []
    for row, (expiry, symbol) in enumerate(zip(expiries, symbols, strict=True)):
        with located(place(row)):
            maturities.append(dates.years_between(quoted, settlement(expiry, str(symbol))))
    return {**dict(table.items()), "maturity": maturities}


def _with_carry(table: Any, stated: dict[str, float | None], curve: Curve | Table, as_of: str | date | None) -> Any:
    """What the caller states replaces the table's own column, and a curve serves where neither has one."""
    added: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
    if "spot" in added:
        check_positive("spot", added["spot"])
    given = columns_named(table, ("maturity", "underlying", *stated))
    if curve is not None and "maturity" in given:
        curve = curve if isinstance(curve, Curve) else Curve.from_table(curve, as_of)
        for name in curve.yields.keys() - added.keys() - given.keys():
            added[name] = curve.at(name, as_floats("maturity", given["maturity"]), given.get("underlying", ""))
            if np.isnan(added[name]).any():
                raise FeynkacError(f"the curve has no {name} for these quotes' underlying")
    if not added:
        return table
    return {label: column for label, column in table.items() if str(label).strip().casefold() not in added} | added


def _check_one_underlying(table: Table, place: Place) -> None:
    for label, column in table.items():
        if words_of(label) in ("underlying", "underlier", "underlying symbol", "underlying ticker", "index", "asset"):
            names = [str(cell).strip().upper() for cell in as_cells(column).flat]
            # A column of this name may hold the underlying's price instead.
            named = list(dict.fromkeys(name for name in names if re.search("^[A-Z]|[A-Z]{2}", name) and name != "NAN"))
            if len(named) > 1:
                raise FeynkacError(
                    f"{place(names.index(named[1]))}: one surface needs one underlying, not {named[0]} and {named[1]}"
                )

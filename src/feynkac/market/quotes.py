"""From a table of quotes to the implied vols of out-of-the-money options, with what was dropped and why."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.stats import siegelslopes

from feynkac.errors import FeynkacError, abridge
from feynkac.market.black import implied_vols
from feynkac.market.conditions import EUROPEAN, check_conditions
from feynkac.market.terms import MATURITY, RATE, RIGHT, STRIKE, Place, Term, Terms, by_index, dividend
from feynkac.model.model import Table
from feynkac.names import match_names

QUOTED = ("implied_vol", "price", "bid", "ask")
"""Columns in which an empty cell drops the row."""
NUMERIC = (*QUOTED, "strike", "maturity", "spot", "rate", "dividend", "forward", "discount")
MAX_QUOTES = 100_000

# Parity is read on strikes within this share of the forward, as spreads widen deep in the money.
_NEAR, _FEWEST_PAIRS, _MOST_PAIRS = 0.15, 4, 200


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

    def without(self, reasons: np.ndarray) -> "Quotes":
        """Drop each quote whose reason is not empty."""
        kept = reasons == ""
        dropped = [*self.dropped, *map(Dropped, self.place[~kept], reasons[~kept])]
        return Quotes(**{name: column[kept] for name, column in self.columns().items()}, dropped=dropped)

    @classmethod
    def join(cls, parts: Iterable["Quotes"]) -> "Quotes":
        parts = list(parts)
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns()}
        return cls(**columns, dropped=[each for part in parts for each in part.dropped])

    @classmethod
    def from_table(cls, table: Table, place: Place = by_index) -> "Quotes":
        """From `strike`, `maturity` and either `implied_vol`, or `right` with `bid` and `ask` or with `price`.

        Forwards come from `forward` and `discount`, else from `spot`, `rate` and `dividend`, else from parity. A
        missing dividend is taken as 0 only where parity gives no forward.
        """
        given = _columns(table)
        quoted = next((names for names in (["implied_vol"], ["bid", "ask"], ["price"]) if given.keys() >= {*names}), [])
        if not quoted:
            raise FeynkacError("quotes need a column implied_vol or price, or both bid and ask")
        as_vols, of_forward = quoted == ["implied_vol"], _forward_terms(given, quoted == ["implied_vol"])
        terms = Terms([STRIKE, replace(MATURITY, low=-100), *([] if as_vols else [RIGHT]), *of_forward])
        rows = np.atleast_2d(terms.gather(table, {}, place))
        known = dict(zip(terms.box.columns, rows.T, strict=True))
        if len(rows) > MAX_QUOTES:
            raise FeynkacError(f"there are {len(rows):,} quotes; the limit is {MAX_QUOTES:,}")
        try:
            sides = np.array([np.broadcast_to(np.asarray(given[name], float), len(rows)) for name in quoted])
        except (TypeError, ValueError) as error:
            raise FeynkacError(f"{' and '.join(quoted)} must hold one number for each quote: {error}") from error
        strike, maturity, mid = known["strike"], known["maturity"], sides.mean(axis=0)
        reasons = np.full(len(rows), "", object)

        def drop(where: np.ndarray, reason: str) -> None:
            reasons[where & (reasons == "")] = reason

        for name, side in zip(quoted, sides, strict=True):
            drop(~(side > 0), f"no {name}")
        drop(sides[0] > sides[-1], "the bid is above the ask")
        drop(maturity <= 0, "it expires on the day of the quotes, or earlier")
        check_conditions(table, EUROPEAN, (), place)
        usable = np.where(reasons == "", mid, np.nan)
        forward, discount = _stated_forwards(known)
        if not as_vols and "forward" not in given and not given.keys() >= {"spot", "rate", "dividend"}:
            implied = _implied_forwards(known, usable)
            forward, discount = np.where(np.isnan(implied), [forward, discount], implied)
        drop(np.isnan(forward), "too few calls and puts share a strike to give this maturity's forward")
        if as_vols:
            for row in np.flatnonzero(usable > 5)[:1]:
                raise FeynkacError(f"{place(row)}: implied_vol is {mid[row]:g}; write 20% as 0.2")
            vols = mid
        else:
            gain = known["right"] * (forward - strike)
            inside = np.where(strike < forward, 1, -1) == known["right"]
            twins = set(zip(maturity[~inside], strike[~inside], strict=True))
            drop(
                inside & np.array([pair in twins for pair in zip(maturity, strike, strict=True)], bool), "in the money"
            )
            vols = implied_vols(np.log(strike / forward), (usable / discount - np.maximum(gain, 0)) / forward, maturity)
            drop(np.isnan(vols), "the price is outside the no-arbitrage bounds")
        places = np.array([place(row) for row in range(len(rows))], object)
        expiry = np.broadcast_to(np.asarray(given.get("expiry", ""), object), len(rows))
        return cls(places, expiry, maturity, strike, forward, discount, vols, []).without(reasons)


def _columns(table: Table) -> dict[str, Any]:
    if not hasattr(table, "keys"):
        raise FeynkacError(f"quotes are a DataFrame or a dict of arrays, not {type(table).__name__}")
    names = match_names(table, {*NUMERIC, "right", "expiry"})
    return {name: table[label] for label, name in zip(table, names, strict=True) if name}


def _forward_terms(given: dict[str, Any], as_vols: bool) -> list[Term]:
    if "forward" in given:
        discount = Term("discount", high=2, default=1.0 if as_vols else None)
        return [Term("forward"), RATE if "rate" in given and "discount" not in given else discount]
    if "rate" in given and ("spot" in given or as_vols):
        return [Term("spot"), RATE, dividend()]
    if as_vols:
        raise FeynkacError(f"implied vols need a forward, or spot and rate; the table has {abridge(given)}")
    return []


def _stated_forwards(known: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    maturity = known["maturity"]
    if "rate" in known:
        discount = np.exp(-known["rate"] * maturity)
        if "forward" in known:
            return known["forward"], discount
        return known["spot"] * np.exp(-known["dividend"] * maturity) / discount, discount
    if "forward" in known:
        return known["forward"], known["discount"]
    return np.full_like(maturity, np.nan), np.full_like(maturity, np.nan)


def _implied_forwards(known: dict[str, np.ndarray], mid: np.ndarray) -> np.ndarray:
    maturity = known["maturity"]
    found, order = np.full((2, len(mid)), np.nan), np.argsort(maturity, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(maturity[order])) + 1):
        found[:, rows] = np.array(_parity(known["strike"][rows], known["right"][rows], mid[rows]))[:, None]
    return found


def _parity(strike: np.ndarray, right: np.ndarray, mid: np.ndarray) -> tuple[float, float]:
    """The forward and discount in call − put = discount · (forward − strike), by medians against stale quotes."""
    calls, puts = ((right == side) & np.isfinite(mid) for side in (1, -1))
    strikes, of_call, of_put = np.intersect1d(strike[calls], strike[puts], return_indices=True)
    if len(strikes) < 2:
        return np.nan, np.nan
    gaps = mid[calls][of_call] - mid[puts][of_put]
    distance = np.abs(strikes / np.median(strikes + gaps) - 1)
    for _ in range(2):
        near = np.argsort(distance)[: np.clip((distance < _NEAR).sum(), _FEWEST_PAIRS, _MOST_PAIRS)]
        discount = -siegelslopes(gaps[near], strikes[near]).slope
        if not 0.01 < discount < 2:
            return np.nan, np.nan
        forward = np.median(strikes[near] + gaps[near] / discount)
        distance = np.abs(strikes / forward - 1)
    return (float(forward), float(discount)) if forward > 0 else (np.nan, np.nan)

"""Each quote's forward and discount: as the table states them, or as its calls and puts imply."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, abridge
from feynkac.market.early_exercise import Options, Twins, implied_carry
from feynkac.market.parity import Pairs
from feynkac.market.terms import RATE, Term, dividend

Known = dict[str, np.ndarray]
"""Columns of numbers, by name."""

# Pairs that imply a discount beyond this rate, and this much noise, are stale.
_MOST_RATE, _NOISE = 0.6, 0.03


@dataclass(frozen=True)
class ForwardSource:
    """The columns in which a table states its forwards and discounts."""

    terms: list[Term]
    compute: Callable[[Known], tuple[np.ndarray, np.ndarray]]
    complete: bool
    """If not, parity goes first."""


def forward_source(given: Mapping[str, Any], as_vols: bool) -> ForwardSource:
    def by_rate(known: Known) -> np.ndarray:
        return np.exp(-known["rate"] * known["maturity"])

    def by_carry(known: Known) -> tuple[np.ndarray, np.ndarray]:
        return known["spot"] * np.exp(-known["dividend"] * known["maturity"]) / by_rate(known), by_rate(known)

    if "forward" in given and "rate" in given and "discount" not in given:
        return ForwardSource([Term("forward"), RATE], lambda known: (known["forward"], by_rate(known)), True)
    if "forward" in given:
        terms = [Term("forward"), Term("discount", high=2, default=1.0 if as_vols else None)]
        return ForwardSource(terms, lambda known: (known["forward"], known["discount"]), True)
    if "rate" in given and ("spot" in given or as_vols):
        return ForwardSource([Term("spot"), RATE, dividend()], by_carry, "dividend" in given)
    if as_vols:
        raise FeynkacError(f"implied vols need a forward, or spot and rate; the table has {abridge(given)}")
    terms = [RATE] if "rate" in given else []
    return ForwardSource(terms, lambda known: (np.nan * known["strike"], np.nan * known["strike"]), False)


def rows_by_maturity(maturity: np.ndarray, strike: np.ndarray) -> list[np.ndarray]:
    """For each maturity, its quotes by strike."""
    order = np.lexsort([strike, maturity])
    return np.split(order, np.flatnonzero(np.diff(maturity[order])) + 1)


def pairs_by_maturity(known: Known, mid: np.ndarray, half_spread: np.ndarray) -> Iterator[tuple[np.ndarray, Pairs]]:
    for rows in rows_by_maturity(known["maturity"], known["strike"]):
        yield rows, Pairs.of(known["strike"][rows], known["right"][rows], mid[rows], half_spread[rows])


def by_parity(known: Known, groups: list[tuple[np.ndarray, Pairs]], forward: np.ndarray, discount: np.ndarray) -> None:
    """Replace those of each maturity whose pairs give them. A stated rate stands."""
    for rows, pairs in groups:
        if "rate" in known and len(pairs.strikes):
            discount[rows] = np.exp(-known["rate"][rows] * known["maturity"][rows])
            forward[rows] = pairs.forward_at(discount[rows[0]])
            continue
        own_forward, own_discount = pairs.forward_and_discount()
        if abs(math.log(own_discount)) < _MOST_RATE * known["maturity"][rows[0]] + _NOISE:
            forward[rows], discount[rows] = own_forward, own_discount


def by_american_parity(
    known: Known,
    groups: list[tuple[np.ndarray, Pairs]],
    spot: np.ndarray,
    mid: np.ndarray,
    half_spread: np.ndarray,
    forward: np.ndarray,
    discount: np.ndarray,
) -> None:
    """The same with the premium for early exercise removed. Such pairs say little of the rate, so a stated one
    stands."""
    maturity, rate = known["maturity"], known.get("rate", np.zeros(len(mid)))
    groups = [(rows, pairs) for rows, pairs in groups if len(pairs.strikes) and pairs.forward_at(1.0) > 0]
    if not groups:
        return
    for rows, pairs in groups:
        forward[rows] = pairs.forward_at(1.0)
    twins = Twins(
        np.concatenate([rows[pairs.calls] for rows, pairs in groups]),
        np.concatenate([rows[pairs.puts] for rows, pairs in groups]),
        np.repeat(np.arange(len(groups)), [len(pairs.strikes) for _, pairs in groups]),
    )
    options = Options(known["right"], known["strike"], maturity, forward, rate, spot)
    for (rows, _), own, own_rate in zip(
        groups, *implied_carry(options, mid, half_spread, twins, "rate" in known), strict=True
    ):
        forward[rows], discount[rows] = own, np.exp(-own_rate * maturity[rows])

"""A book of mixed products: each trade's price and Greeks, and their totals for each underlying."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from feynkac.display import Block, Displayed
from feynkac.errors import FeynkacError, suggest
from feynkac.frames import Table, as_mapping
from feynkac.market.curves import Curve, names_of
from feynkac.market.day import Day
from feynkac.market.pricing import fuller_model, price, shipped_model
from feynkac.market.products import product_for
from feynkac.market.terms import Place, Term, as_cells, by_index, is_blank, numbers_in, plain_word, read_words
from feynkac.model.model import Model, Outside, shipped_models
from feynkac.names import columns_named, match_names

AMOUNTS = ("quantity", "qty", "multiplier")
OWN = ("product", "side", "underlying", "currency", *AMOUNTS)
"""The columns that a book has beside its products' terms."""

_SIGNS = {"buy": 1, "long": 1, "bought": 1, "sell": -1, "short": -1, "sold": -1}
_SIDE = Term("side", -1, 1, words=_SIGNS | {"b": 1, "l": 1, "s": -1}, default=1.0)
_LIKE_SIDE = r"direction|position|(buy|long|b|l)(or)?(sell|short|s)"
_SYNONYMS = {"vanilla": "black-scholes", "european": "black-scholes"}
_BY_ASSET, _OF_TRADE = ("delta", "gamma", "vega"), ("time_decay", "rate_sensitivity", "model_error")
_TOTALS = ("trades", "value", *_BY_ASSET, *_OF_TRADE)


@dataclass(frozen=True)
class Book(Displayed):
    trades: dict[str, np.ndarray]
    """For each row: the results of `price` for one unit, NaN where its product has none, and its whole `value`."""
    totals: dict[str, np.ndarray]
    """For each `underlying`, the sums over its positions. `model_error` adds up as if no errors cancelled."""

    def blocks(self) -> list[Block]:
        cells = [
            [str(cell) if isinstance(cell, str) else f"{cell:,.7g}" for cell in column]
            for column in self.totals.values()
        ]
        return [[list(self.totals), *map(list, zip(*cells, strict=True))]]


def book(
    table: Table,
    /,
    models: Mapping[str, Model] | None = None,
    *,
    as_of: str | date | None = None,
    curve: Curve | Table = None,
    outside: Outside = "error",
    place: Place = by_index,
    **terms: Any,
) -> Book:
    """Value trades whose column `product` names a shipped model, or one of `models`.

    Each has a `quantity`, which is negative if it is sold, and an `underlying`. Cells that a trade's product has no use
    for stay empty. The other options are those of `price`, and `terms` serve each product that has them.
    """
    table = {label: _one_for_each(column) for label, column in as_mapping(table).items()}
    own = columns_named(table, OWN)
    if "product" not in own or own.keys().isdisjoint(AMOUNTS[:2]):
        raise FeynkacError("a book needs the columns product and quantity")
    count = len(own["product"])
    if any(len(column) not in (1, count) for column in table.values()):
        raise FeynkacError("the table's columns must be lists of one length")
    table = {label: np.broadcast_to(column, (count, *column.shape[1:])) for label, column in table.items()}
    _check_underlyings(table, place)
    sizes, day, used = _sizes(table, place), Day.of(as_of, curve, None), set[str]()
    results: dict[str, np.ndarray] = defaultdict(lambda: np.full(count, np.nan))
    for model, rows in models_of(own["product"], models or {}, place):

        def in_book(row: int, rows: np.ndarray = rows) -> str:
            return place(int(rows[row]))

        columns = _columns_of(table, rows)
        product = product_for((fuller_model(model.problem, [*columns, *terms]) or model).problem)
        _check_filled(columns, product.terms.terms, {"maturity", "rate"} if day.curve or day.as_of else set(), in_book)
        given = {name: value for name, value in terms.items() if name in product.terms.box.positions}
        used |= given.keys()
        try:
            found = price(model, columns, outside=outside, as_of=day.as_of, curve=day.curve, place=in_book, **given)
        except FeynkacError as error:
            if str(error).startswith(tuple(map(in_book, range(len(rows))))):
                raise
            raise FeynkacError(f"{in_book(0)}, with the other trades of its product: {error}") from error
        for name, column in found.items():
            results[name][rows] = column
    if unused := sorted(terms.keys() - used):
        raise FeynkacError(f"no product in this book has the term {unused[0]}")
    trades = {"price": results["price"], "value": sizes * results["price"], **results}
    return Book(trades, _totals(table, trades, sizes))


def models_of(products: Any, models: Mapping[str, Model], place: Place) -> list[tuple[Model, np.ndarray]]:
    """Each model that a column of products names, with its rows."""
    cells = list(map(str, as_cells(products).flat))
    shipped = {plain_word(word): name for word, name in ({n: n for n in shipped_models()} | _SYNONYMS).items()}
    given = {plain_word(name): model for name, model in models.items()}
    words, found = np.array([*map({cell: plain_word(cell) for cell in set(cells)}.get, cells)]), []
    for word in dict.fromkeys(words):
        rows = np.flatnonzero(words == word)
        if word not in given and word not in shipped:
            cell = cells[rows[0]].strip()[:40]
            raise FeynkacError(
                f"{place(int(rows[0]))}: there is no model for the product {cell!r}; give one with --model NAME=FILE, "
                f"or use another name: {suggest(cell, [*models, *shipped_models()])}"
            )
        found.append((given.get(word) or shipped_model(shipped[word]), rows))
    return found


def _one_for_each(column: Any) -> np.ndarray:
    array = np.asarray(column)
    return np.atleast_1d(array if array.dtype.kind in "fiuM" and not np.ma.isMaskedArray(column) else as_cells(column))


def side_labels(table: Mapping[Any, Any]) -> list[Any]:
    """The columns that say whether a trade is bought or sold, by their label or by holding no other words."""

    def holds_sides(column: Any) -> bool:
        words = (plain_word(cell) for cell in as_cells(column).flat if not is_blank(cell))
        return next(words, "") in _SIGNS and all(word in _SIGNS for word in words)

    for pattern in ("side", _LIKE_SIDE):
        if labelled := [label for label in table if re.fullmatch(pattern, plain_word(label))]:
            return labelled
    return [label for label, column in table.items() if holds_sides(column)]


def _sizes(table: dict[Any, np.ndarray], place: Place) -> np.ndarray:
    """The signed number of units in each trade."""
    own = columns_named(table, OWN)
    name = "quantity" if "quantity" in own else "qty"
    quantity = numbers_in(own, name)
    multiplier = numbers_in(own, "multiplier", 1.0)
    sides = [read_words(_SIDE, table[label], place) for label in side_labels(table)] or [np.ones(len(quantity))]
    side = sides[0]
    faults = {
        f"{name} is empty; write 0 for a trade that is not held": ~np.isfinite(quantity),
        f"{name} is negative and the side is sell; state a sale by one of them": (quantity < 0) & (side < 0),
        "one column says that the trade is bought, and another that it is sold": np.ptp(sides, axis=0) > 0,
        "multiplier must be above 0": ~(multiplier > 0),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise FeynkacError(f"{place(int(rows.argmax()))}: {fault}")
    return quantity * multiplier * side


def _check_underlyings(table: dict[Any, np.ndarray], place: Place) -> None:
    """Trades that name none are totalled as one, so they must have one spot."""
    given = columns_named(table, ("spot", "underlying"))
    if "spot" in given and given["spot"].ndim == 1:
        spots = numbers_in(given, "spot")
        rows = np.flatnonzero((names_of(given.get("underlying", "")) == "") & (spots > 0))
        if (others := rows[spots[rows] != spots[rows[:1]]]).size:
            raise FeynkacError(f"{place(int(others[0]))}: these trades' spots differ, so each needs an underlying")


def _columns_of(table: dict[Any, np.ndarray], rows: np.ndarray) -> dict[Any, np.ndarray]:
    """Those that say anything of these trades' terms."""
    names = match_names(table, [name for name in OWN if name != "underlying"])
    columns = {label: column[rows] for (label, column), name in zip(table.items(), names, strict=True) if not name}
    return {label: column for label, column in columns.items() if not _empty(column).all()}


def _empty(column: np.ndarray) -> np.ndarray:
    return np.isnan(column) if column.dtype.kind in "fiuM" else np.vectorize(is_blank, [bool])(column)


def _check_filled(columns: dict[Any, np.ndarray], terms: Mapping[str, Term], excused: set[str], place: Place) -> None:
    needed = [name for name, term in terms.items() if term.blank is None and name not in excused]
    for name, column in columns_named(columns, needed).items():
        if (empty := _empty(column).reshape(len(column), -1).any(axis=1)).any():
            raise FeynkacError(f"{place(int(empty.argmax()))}: {name} is empty")


def _totals(table: dict[Any, np.ndarray], trades: dict[str, np.ndarray], sizes: np.ndarray) -> dict[str, np.ndarray]:
    """A trade on several assets gives each its own delta, gamma and vega, and the rest to a row of their names."""
    ends = [name.removeprefix("delta") for name in trades if name.startswith("delta_")]
    given = columns_named(table, ["currency", *(f"underlying{end}" for end in ("", *ends))])
    names = {end: names_of(given.get(f"underlying{end}", [""] * len(sizes))) for end in ("", *ends)}
    currencies = names_of(given.get("currency", [""] * len(sizes)))
    sums: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: dict.fromkeys(_TOTALS, 0.0))
    for row, size in enumerate(sizes):
        own = [end for end in ends if not np.isnan(trades[f"delta{end}"][row])]
        whole = names[""][row] or "+".join(filter(None, (names[end][row] for end in own)))
        total = sums[whole, currencies[row]]
        total["trades"] += 1
        # A trade that is not held adds nothing, even if it has no price.
        for name in ("price", *_OF_TRADE) if size else ():
            total["value" if name == "price" else name] += (abs(size) if name == "model_error" else size) * trades[
                name
            ][row]
        for end in (own or [""]) if size else ():
            total = sums[(names[end][row] or f"{whole} asset {end[1:]}".strip()) if end else whole, currencies[row]]
            for name in _BY_ASSET:
                total[name] += size * (trades[name + end][row] if name + end in trades else np.nan)
    keys = {"underlying": np.array([key[0] for key in sums], object)}
    keys |= {"currency": np.array([key[1] for key in sums], object)} if "currency" in given else {}
    return keys | {name: np.array([total[name] for total in sums.values()]) for name in _TOTALS}

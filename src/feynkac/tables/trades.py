"""Tables of trades, which hold words beside their numbers."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.market.conditions import check_heading
from feynkac.market.products.base import Product
from feynkac.market.terms import Place
from feynkac.names import match_names
from feynkac.tables.dialect import Dialect
from feynkac.tables.queries import check_clashes, row_place
from feynkac.tables.reading import Piece, Table, read_table
from feynkac.tables.writing import Columns, write_table

log = logging.getLogger("feynkac")

Answer = Callable[[Mapping[str, Any] | None, Place], Mapping[str, np.ndarray]]
"""A table's columns, and the wording of each row's place → the results."""


def _labels(table: Table) -> list[str]:
    """The header as distinct texts, so that no column hides another."""
    labels = [str(label).strip() for label in table.header]
    for word in ("right", "barrier_type"):
        if match_names(labels, {word}).count(word) > 1:
            raise FeynkacError(f"{table.label}: two columns are named {word}")
    distinct: dict[str, None] = {}
    for label in labels:
        while label in distinct:
            label += " "
        distinct[label] = None
    return list(distinct)


def columns_of(table: Table, piece: Piece) -> dict[str, Any]:
    return dict(zip(_labels(table), piece.cells, strict=True))


def read_trade_table(source: str, product: Product, dialect: Dialect) -> Table:
    """A table of this product's trades. The user is told which of its columns play no part."""
    table = read_table(source, product.terms.numeric, dialect)
    for place, text in table.headings():
        check_heading(text, product.features, place)
    labels = _labels(table)
    names = match_names(labels, product.terms.box.positions)
    if unread := [label.strip() or "(no name)" for label, name in zip(labels, names, strict=True) if not name]:
        log.warning("%s: these columns are passed through unread: %s.", table.label, ", ".join(unread))
    return table


def answer_trades(
    table: Table | None, at: Mapping[str, Any], results: list[str], answer: Answer, output: Path | None, as_json: bool
) -> None:
    """Write the table with `results` appended. With no table, `at` is its only row."""
    if table is None:
        given = [[value if np.ndim(value) == 0 else " ".join(map(str, value))] for value in at.values()]
        found = [np.ravel(column) for column in answer(None, lambda _: "--at").values()]
        write_table(output, [*at, *results], [[*given, *found]], as_json)
        return
    check_clashes(table.header, results)

    def pieces() -> Iterator[Columns]:
        for piece in table:
            yield [*piece.cells, *answer(columns_of(table, piece), row_place(table, piece.rows)).values()]

    write_table(output, [*table.header, *results], pieces(), as_json)

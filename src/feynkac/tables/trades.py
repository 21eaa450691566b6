"""Tables of trades, which hold words beside their numbers."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.market.terms import Place
from feynkac.tables.queries import check_clashes, row_place
from feynkac.tables.reading import Piece, Table, open_table
from feynkac.tables.writing import Columns, write_table

Answer = Callable[[Mapping[str, Any] | None, Place], Mapping[str, np.ndarray]]
"""A table's columns, and the wording of each row's place → the results."""


def columns_of(table: Table, piece: Piece) -> dict[str, Any]:
    labels = [str(label).strip() for label in table.header]
    for word in ("right", "barrier_type"):
        if [label.casefold() for label in labels].count(word) > 1:
            raise FeynkacError(f"{table.label}: two columns are named {word}")
    return dict(zip(labels, piece.cells, strict=True))


def answer_trades(
    numeric: Collection[str],
    source: str | None,
    at: Mapping[str, Any],
    results: list[str],
    answer: Answer,
    output: Path | None,
    as_json: bool,
) -> None:
    """Write the table at `source` with `results` appended. With no source, `at` is its only row."""
    if source is None:
        given = [[value if np.ndim(value) == 0 else " ".join(map(str, value))] for value in at.values()]
        found = [np.ravel(column) for column in answer(None, lambda _: "--at").values()]
        write_table(output, [*at, *results], [[*given, *found]], as_json)
        return
    with open_table(source, numeric) as table:
        check_clashes(table.header, results)

        def pieces() -> Iterator[Columns]:
            for piece in table:
                yield [*piece.cells, *answer(columns_of(table, piece), row_place(table, piece.rows)).values()]

        write_table(output, [*table.header, *results], pieces(), as_json)

"""Answering every row of a table, and appending the results."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, abridge
from feynkac.problem.box import Box
from feynkac.tables.reading import Table
from feynkac.tables.writing import Columns, write_table

Answer = Callable[[np.ndarray, Callable[[int], str]], np.ndarray]
"""Points, and the wording of each one's place → `[points, results]`."""

_RESULTS_AT_ONCE = 1_000_000


def row_place(table: Table, rows: Sequence[int]) -> Callable[[int], str]:
    return lambda index: f"{table.label}, row {rows[index]}"


def check_clashes(header: list[Any], results: list[str], inputs: Collection[str] = ()) -> None:
    """Letter case tells a result only from an input."""
    taken = {str(name).strip().casefold() for name in header if name not in inputs}
    if clashes := [name for name in results if name.casefold() in taken or name in header]:
        raise FeynkacError(f"the table already has a column {abridge(clashes)}; name the results apart with --prefix")


def answer_table(
    box: Box,
    table: Table | None,
    at: Mapping[str, Any],
    results: list[str],
    answer: Answer,
    output: Path | None,
    as_json: bool,
) -> None:
    """Write the table with `results` appended. With no table, `at` is its only row."""
    given = box.assign(at)
    header = table.header if table else [box.columns[position] for position in sorted(given)]
    constant, varying = {box.columns[position] for position in given}, set(table.names if table else ())
    if twice := constant & varying:
        raise FeynkacError(f"{abridge(sorted(twice))} is both in the table and given with --at; drop one")
    present = constant | varying
    if missing := [box.columns[position] for position in box.free if box.columns[position] not in present]:
        lack = f"{table.label} has no column" if table else "there is no table, and no value for"
        raise FeynkacError(f"{lack} {abridge(missing)}; add it, or give --at {missing[0]}=VALUE")
    check_clashes(header, results, box.positions)

    def pieces() -> Iterator[Columns]:
        if table is None:
            point = box.gather(at)[None]
            yield [*point[:, sorted(given)].T, *answer(point, lambda _: "--at").T]
            return
        step = max(1, _RESULTS_AT_ONCE // max(len(results), len(box.columns)))
        for piece in table:
            for first in range(0, len(piece.rows), step):
                part = slice(first, first + step)
                points = box.gather({**at, **{name: values[part] for name, values in piece.numbers.items()}})
                found = answer(points, row_place(table, piece.rows[part]))
                yield [*(column[part] for column in piece.cells), *found.T]

    write_table(output, [*header, *results], pieces(), as_json)

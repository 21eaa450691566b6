"""Finding a table's header, and with it the sheet or separator, by the names that its columns should have."""

import csv
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from feynkac.errors import FeynkacError, abridge
from feynkac.names import match_names
from feynkac.tables.grids import Grid, Row

_WITHIN_ROWS = 200


@dataclass(frozen=True)
class Header:
    grid: Grid
    row: int
    cells: list[Any]
    known: dict[int, str]
    """The known name of each column that has one."""


def find_header(grids: list[Grid], names: Collection[str]) -> Header:
    spellings, ranked, empty = {name.casefold() for name in names}, [], True
    for grid in grids:
        head = _head(grid)
        empty &= not head
        for (row, cells), (_, below) in zip(head, [*head[1:], (0, [])], strict=False):
            if any(_label(cell).casefold() in spellings for cell in cells):
                header = _header(grid, row, cells, names)
                ranked.append((_rank(header, below), header))
    if empty:
        raise FeynkacError("the table is empty")
    ranked = [(rank, header) for rank, header in ranked if header.known]
    if not ranked:
        raise FeynkacError(
            f"none of the first {_WITHIN_ROWS} rows is a header with any of {abridge(sorted(names))}; "
            "a table is a workbook or UTF-8 text"
        )
    _, best = max(ranked, key=lambda pair: pair[0])
    if best.grid.delimiter and any(cell.startswith(" ") for cell in best.cells[1:]):
        grid = replace(best.grid, spaced=True)
        best = _header(grid, best.row, dict(_head(grid)).get(best.row, best.cells), names)
    seen: set[str] = set()
    for name in best.known.values():
        if name in seen:
            raise FeynkacError(f"two columns are named {name}, in row {best.row}")
        seen.add(name)
    return best


def _label(cell: Any) -> str:
    return str(cell).strip().strip('#" ')


def _head(grid: Grid) -> list[Row]:
    """The first rows, as far as this grid's separator makes sense of them."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(islice(grid.rows(), _WITHIN_ROWS))
    return rows


def _header(grid: Grid, row: int, cells: list[Any], names: Collection[str]) -> Header:
    # NumPy writes "# " in front of a header.
    cells = cells[1:] if grid.delimiter == " " and cells[0] == "#" else cells
    return Header(grid, row, cells, {i: name for i, name in enumerate(match_names(map(_label, cells), names)) if name})


def _rank(header: Header, below: list[Any]) -> tuple[int, bool, int, bool]:
    """A title may mention more names than the header has, but no numbers stand under them."""
    words = header.grid.delimiter == " "
    numeric = sum(i < len(below) and bool(re.search("[0-9]", str(below[i]))) for i in header.known)
    if words and len(header.cells) != len(below):
        numeric = 0
    # Under a single name, a comma in a row is a decimal mark, so a tab is the safer separator.
    return numeric, not words, len(header.known), len(header.cells) > 1 or header.grid.delimiter == "\t"

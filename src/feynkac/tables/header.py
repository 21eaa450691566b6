"""Finding a table's header, and with it the sheet or separator, by the names that its columns should have."""

import csv
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from feynkac.errors import FeynkacError, abridge
from feynkac.names import folded_name, match_names
from feynkac.tables.grids import Grid, Row, filled
from feynkac.tables.numbers import is_number
from feynkac.tables.workbooks import Sheet

_WITHIN_ROWS = 200


@dataclass(frozen=True)
class Header:
    grid: Grid
    row: int
    cells: list[Any]
    known: dict[int, str]
    """The known name of each column that has one."""

    def is_repeated_by(self, cells: list[Any]) -> bool:
        """Whether a row has the same labels in the same order."""
        return _labels(cells, self.grid) == _labels(self.cells, self.grid)

    def is_rivalled_by(self, cells: list[Any]) -> bool:
        """Whether a row is a header too, of a table with most of these columns."""
        names = set(match_names(map(_label, cells), set(self.known.values()))) - {None}
        return 2 * len(names) > len(self.known) and not any(map(is_number, cells))


def find_header(grids: list[Grid], names: Collection[str]) -> Header:
    """The first header of the grid that has the best one."""
    spellings = set(map(folded_name, names))
    heads, ranked = {grid: _head(grid) for grid in grids}, []
    for grid, head in heads.items():
        for index, (row, cells) in enumerate(head):
            if any(folded_name(_label(cell)) in spellings for cell in cells):
                header = _header(grid, row, cells, names)
                if header.known:
                    ranked.append((_rank(header, _first_below(head, index)), header))
    if not ranked:
        sheets = [grid.source for grid in grids if isinstance(grid.source, Sheet)]
        for sheet in sheets:
            sheet.check_values(1)
        if not any(heads.values()):
            raise FeynkacError("the table is empty" + ", on all visible sheets" * bool(sheets))
        raise FeynkacError(
            f"none of the first {_WITHIN_ROWS} rows is a header with any of {abridge(sorted(names))}"
            + ("; hidden sheets are read only with --sheet" if sheets else "")
        )
    _, best = max(ranked, key=lambda pair: pair[0])
    best = _earliest(best, heads[best.grid], names)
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
    # A byte-order mark is left inside a file that was joined from several.
    return str(cell).strip().strip('#" \ufeff')


def _labels(cells: list[Any], grid: Grid) -> list[str]:
    labels = ["_".join(_label(cell).casefold().split()) for cell in _uncommented(cells, grid)]
    while labels and not labels[-1]:
        labels.pop()
    return labels


def _uncommented(cells: list[Any], grid: Grid) -> list[Any]:
    # NumPy writes "# " in front of a header.
    return cells[1:] if grid.delimiter == " " and cells[0] == "#" else cells


def _head(grid: Grid) -> list[Row]:
    """The first rows, as far as this grid's separator makes sense of them."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(islice(grid.rows(), _WITHIN_ROWS))
    return rows


def _header(grid: Grid, row: int, cells: list[Any], names: Collection[str]) -> Header:
    cells = _uncommented(cells, grid)
    return Header(grid, row, cells, {i: name for i, name in enumerate(match_names(map(_label, cells), names)) if name})


def _first_below(head: list[Row], index: int) -> list[Any]:
    """The cells of the next row, or of the one after it if that is a heading."""
    below = [cells for _, cells in head[index + 1 : index + 3]]
    heading = len(below) == 2 and sum(map(filled, below[0])) == 1 and not any(map(is_number, below[0]))
    return below[heading] if below else []


def _rank(header: Header, below: list[Any]) -> tuple[int, bool, int, bool]:
    """A title may mention more names than the header has, but no numbers stand under them."""
    words = header.grid.delimiter == " "
    numeric = sum(i < len(below) and bool(re.search("[0-9]", str(below[i]))) for i in header.known)
    if words and len(header.cells) != len(below):
        numeric = 0
    # Under a single name, a comma in a row is a decimal mark, so a tab is the safer separator.
    return numeric, not words, len(header.known), len(header.cells) > 1 or header.grid.delimiter == "\t"


def _earliest(best: Header, head: list[Row], names: Collection[str]) -> Header:
    """Of tables that stand one under another, the first one's header, so that no rows pass for a title."""
    above = [row for row in head if row[0] < best.row]
    for index, (row, cells) in enumerate(above):
        has_rows = any(any(map(is_number, later)) for _, later in above[index + 1 :])
        if best.is_repeated_by(cells) or (best.is_rivalled_by(cells) and has_rows):
            return _header(best.grid, row, cells, names)
    return best

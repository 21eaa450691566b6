"""Reading a table's rows in pieces, so that only one piece at a time is held as cells."""

import csv
import heapq
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.tables import omissions
from feynkac.tables.bulk import Bulk, find_bulk
from feynkac.tables.dialect import Dialect
from feynkac.tables.grids import Grid, filled, label_of, read_grids
from feynkac.tables.header import Header, find_header
from feynkac.tables.numbers import NumberReader
from feynkac.tables.omissions import Omission
from feynkac.tables.workbooks import Sheet

log = logging.getLogger("feynkac")

NO_VALUE = ("", "-", "--", "nan", "na", "n/a", "#n/a")

_CELLS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a table."""

    rows: Sequence[int]
    """Their numbers in the file."""
    cells: list[Any]
    """Each column of the header: an array of floats if its name is known, else the cells as they were."""
    numbers: dict[str, np.ndarray]


class Table:
    def __init__(
        self,
        label: str,
        header: Header,
        dialect: Dialect,
        optional: Collection[str] = (),
        no_value: Collection[str] = NO_VALUE,
    ):
        """In the `optional` columns, a cell that holds one of the words for `no_value` is NaN."""
        self.label, self._optional, self._no_value = label, set(optional), no_value
        self._width, self._numeric = len(header.cells), header.known
        self.names = list(header.known.values())
        """The known names that it has."""
        self.omitted: dict[int, Omission] = {}
        """By their numbers, the rows that are no queries."""
        if isinstance(header.grid.source, Sheet):
            with located(label):
                header.grid.source.check_values(header.row)
        self._kept = self._survey(header, dialect, find_bulk(header))
        if self._bulk and isinstance(header.grid.source, bytes) and not self._reader.reads_points():
            self._kept = self._survey(header, dialect, None)
        self.header = [self._numeric.get(i, header.cells[i]) for i in self._kept]

    def __iter__(self) -> Iterator[Piece]:
        bulk = self._bulk.pieces(self._found) if self._bulk else ()
        rest = (
            (rows, [self._read(self._numeric[i], rows, c) if i in self._numeric else c for i, c in enumerate(columns)])
            for rows, columns in self._pieces()
        )
        pieces: Iterator[tuple[Sequence[int], list[Any]]] = heapq.merge(rest, bulk, key=lambda piece: piece[0][0])
        for rows, columns in pieces:
            yield Piece(rows, [columns[i] for i in self._kept], {name: columns[i] for i, name in self._numeric.items()})

    def whole(self) -> Piece:
        pieces = list(self)
        if not pieces:
            raise FeynkacError(f"{self.label}: there are no rows under the header")
        cells = [[cell for piece in pieces for cell in piece.cells[i]] for i in range(len(self.header))]
        numbers = {name: np.concatenate([piece.numbers[name] for piece in pieces]) for name in self.names}
        return Piece([row for piece in pieces for row in piece.rows], cells, numbers)

    def headings(self) -> Iterator[tuple[str, str]]:
        """The place and text of all that may say what the rows are: the sheet's name, and the rows left out."""
        if isinstance(sheet := self._found.grid.source, Sheet):
            yield f"{self.label}, the sheet's name", sheet.name
        for omission in self.omitted.values():
            yield f"{self.label}, row {omission.row}", omission.text

    def report_omissions(self, from_row: int = 0) -> None:
        by_reason = defaultdict(list)
        for omission in self.omitted.values():
            if omission.row >= from_row:
                by_reason[omission.reason].append(omission)
        for reason, found in by_reason.items():
            rows = ", ".join(str(each.row) for each in found)
            if len(found) == 1:
                log.warning("%s: row %s (%r) is left out, as %s.", self.label, rows, found[0].text[:60], reason)
            else:
                log.warning("%s: each of the rows %s is left out, as %s.", self.label, rows, reason)

    def _survey(self, header: Header, dialect: Dialect, bulk: Bulk | None) -> list[int]:
        """A first pass, for the rows to omit and the decimal marks. Returns the columns that hold anything."""
        self._found, self._bulk = replace(header, grid=bulk.rest) if bulk else header, bulk
        self._reader = NumberReader(dialect.decimal_mark, dialect.flags)
        self.omitted.clear()
        used = {i for i, cell in enumerate(header.cells) if str(cell).strip()}
        if bulk and len(used) < self._width:
            used |= bulk.filled_columns()
        self._omit(omissions.above(self._found))
        for rows, columns in self._pieces():
            if self._omit(omissions.among(self._found, rows, columns)):
                kept = [index for index, row in enumerate(rows) if row not in self.omitted]
                columns = [tuple(column[index] for index in kept) for column in columns]
            used.update(i for i in range(self._width) if i not in used and any(map(filled, columns[i])))
            for i, name in self._numeric.items():
                self._reader.survey(name, columns[i])
        return sorted(used)

    def _omit(self, found: Iterator[Omission]) -> bool:
        """Whether there were any."""
        with self._naming_the_file():
            new = {each.row: each for each in found}
        self.omitted |= new
        return bool(new)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        """For messages that begin with a row."""
        try:
            yield
        except (FeynkacError, csv.Error) as error:
            raise FeynkacError(f"{self.label}, {error}") from error

    def _pieces(self) -> Iterator[tuple[list[int], list[tuple[Any, ...]]]]:
        body = (row for row in self._found.grid.rows() if row[0] > self._found.row and row[0] not in self.omitted)
        with self._naming_the_file():
            for _, run in groupby(body, lambda row: row[0] > self._found.grid.gap[0]):
                while piece := list(islice(run, max(1, _CELLS_AT_ONCE // self._width))):
                    for number, cells in piece:
                        if len(cells) != self._width:
                            cells[:] = self._fitted(number, cells)
                    yield [number for number, _ in piece], list(zip(*(cells for _, cells in piece), strict=True))

    def _fitted(self, number: int, cells: list[Any]) -> list[Any]:
        """A row as wide as the header."""
        if self._found.is_repeated_by(cells):
            return self._found.cells
        if any(map(filled, cells[self._width :])):
            omissions.check_not_a_header(self._found, number, cells)
            raise FeynkacError(
                f"row {number}: it has {len(cells)} cells under {self._width} column names; "
                "quote any cell that holds the separator"
            )
        return (cells + [""] * self._width)[: self._width]

    def _read(self, name: str, rows: list[int], cells: tuple[Any, ...]) -> np.ndarray:
        numbers = self._reader.read_all(name, cells)
        if numbers is None:
            numbers = np.empty(len(cells))
            for i, cell in enumerate(cells):
                try:
                    absent = name in self._optional and str(cell).strip().casefold() in self._no_value
                    numbers[i] = np.nan if absent else self._reader.read(name, cell)
                except FeynkacError as error:
                    raise FeynkacError(f"{self.label}, row {rows[i]}, column {name}: {error}") from error
        return numbers


def report_sheets(label: str, grids: list[Grid], header: Header) -> None:
    """Account for the rows of the visible sheets that are not read."""
    chosen = header.grid.source
    if not isinstance(chosen, Sheet):
        return
    for grid in grids:
        if isinstance(grid.source, Sheet) and grid.source is not chosen and (count := sum(1 for _ in grid.rows())):
            log.warning(
                "%s: the %d rows of sheet %s are left out, as only sheet %s is read; choose another with --sheet.",
                *(label, count, grid.source.name, chosen.name),
            )


def read_table(source: str, names: Collection[str], dialect: Dialect, optional: Collection[str] = ()) -> Table:
    """The table in a file, or in standard input for "-". Columns with these names hold numbers."""
    label, grids = label_of(source), read_grids(source, dialect.sheet)
    with located(label):
        header = find_header(grids, set(names))
    report_sheets(label, grids, header)
    table = Table(label, header, dialect, optional)
    table.report_omissions()
    return table

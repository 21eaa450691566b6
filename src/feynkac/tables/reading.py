"""Finding a table in a file by the names that its columns should have, and reading it in pieces."""

import csv
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from feynkac.errors import FeynkacError, abridge
from feynkac.names import match_names
from feynkac.tables.numbers import NumberReader

log = logging.getLogger("feynkac")

Rows = Callable[..., Iterator[tuple[int, list[Any]]]]
"""Starts one pass over a grid of cells, with each row's number as an editor would show it."""

HEADER_WITHIN = 200
_DELIMITERS = (",", ";", "\t", "|", " ")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CELLS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a table."""

    rows: list[int]
    """Their numbers in the file."""
    cells: list[Any]
    """Each column of the header: an array of floats if its name is known, else the cells as they were."""
    numbers: dict[str, np.ndarray]


class Table:
    def __init__(self, label: str, grids: list[tuple[Rows, str | None, str]], names: Collection[str]):
        self.label, names = label, set(names)
        spellings = {name.casefold() for name in names}

        def known(cells: list[Any]) -> list[str | None]:
            labels = [str(cell).strip('#" ') for cell in cells]
            likely = any(label.strip().casefold() in spellings for label in labels)
            return match_names(labels, names) if likely else [None] * len(cells)

        def score(candidate: tuple[int, list[Any], Any, list[Any]]) -> tuple[Any, ...]:
            _, cells, (_, delimiter, _), below = candidate
            found = known(cells[1:] if delimiter == " " and cells[0] == "#" else cells)
            # A title may mention more names than the header has, but no numbers stand under them.
            numeric = sum(
                bool(name and re.search("[0-9]", str(cell))) for name, cell in zip(found, below, strict=False)
            )
            count = len(set(found) - {None})
            # Under a single name, a comma in a row is a decimal mark.
            return (
                numeric if delimiter != " " or count == len(below) else 0,
                count > 0,
                delimiter != " ",
                count,
                len(cells) > 1 or delimiter == "\t",
            )

        candidates = []
        for grid in grids:
            head = [row for row in _head(grid[0]) if any(map(_filled, row[1]))]
            candidates += [(*row, grid, below) for row, (_, below) in zip(head, [*head[1:], (0, [])], strict=False)]
        best = max(candidates, key=score, default=None)
        if best is None or not score(best)[1]:
            raise FeynkacError(
                f"{label}: none of the first {HEADER_WITHIN} rows is a header with any of {abridge(sorted(names))}; "
                "a table is a workbook or UTF-8 text"
                if candidates
                else f"{label}: the table is empty"
            )
        self._header_row, cells, (self._rows, delimiter, sheet), _ = best
        if delimiter and any(cell.startswith(" ") for cell in cells[1:]):
            # Where the header has a space after the separator, such spaces belong to no cell.
            self._rows = partial(self._rows, spaced=True)
            cells = dict(_head(self._rows)).get(self._header_row, cells)
        if sheet and len(grids) > 1:
            log.info("Reading the sheet %s.", sheet)
        if delimiter == " " and cells[0] == "#":
            cells = cells[1:]
        self._width, self._numeric = len(cells), {i: name for i, name in enumerate(known(cells)) if name}
        self.names = list(self._numeric.values())
        """The known names that it has."""
        for name in self.names:
            if self.names.count(name) > 1:
                raise FeynkacError(f"{label}, row {self._header_row}: two columns are named {name}")

        self._reader = NumberReader(delimiter)
        used = {i for i, cell in enumerate(cells) if str(cell).strip()}
        for _, columns in self._pieces():
            used.update(i for i in range(self._width) if i not in used and any(map(_filled, columns[i])))
            for i, name in self._numeric.items():
                self._reader.survey(name, columns[i])
        self._kept = sorted(used)
        self.header = [self._numeric.get(i, cells[i]) for i in self._kept]

    def __iter__(self) -> Iterator[Piece]:
        for rows, columns in self._pieces():
            numbers = {name: self._read(name, rows, columns[i]) for i, name in self._numeric.items()}
            yield Piece(
                rows, [numbers[self._numeric[i]] if i in self._numeric else columns[i] for i in self._kept], numbers
            )

    def whole(self) -> Piece:
        pieces = list(self)
        if not pieces:
            raise FeynkacError(f"{self.label}: there are no rows under the header")
        cells = [[cell for piece in pieces for cell in piece.cells[i]] for i in range(len(self.header))]
        numbers = {name: np.concatenate([piece.numbers[name] for piece in pieces]) for name in self.names}
        return Piece([row for piece in pieces for row in piece.rows], cells, numbers)

    def _pieces(self) -> Iterator[tuple[list[int], list[tuple[Any, ...]]]]:
        body = (row for row in self._rows() if row[0] > self._header_row and any(map(_filled, row[1])))
        try:
            while piece := list(islice(body, max(1, _CELLS_AT_ONCE // self._width))):
                for number, cells in piece:
                    if len(cells) != self._width:
                        if any(map(_filled, cells[self._width :])):
                            raise FeynkacError(
                                f"{self.label}, row {number}: it has {len(cells)} cells under {self._width} "
                                "column names; quote any cell that holds the separator"
                            )
                        cells[:] = (cells + [""] * self._width)[: self._width]
                yield [number for number, _ in piece], list(zip(*(cells for _, cells in piece), strict=True))
        except csv.Error as error:
            raise FeynkacError(f"{self.label}, {error}") from error

    def _read(self, name: str, rows: list[int], cells: tuple[Any, ...]) -> np.ndarray:
        numbers = self._reader.read_all(cells)
        if numbers is None:
            numbers = np.empty(len(cells))
            for i, cell in enumerate(cells):
                try:
                    numbers[i] = self._reader.read(name, cell)
                except FeynkacError as error:
                    raise FeynkacError(f"{self.label}, row {rows[i]}, column {name}: {error}") from error
        return numbers


def _filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _head(rows: Rows) -> Iterator[tuple[int, list[Any]]]:
    try:
        yield from islice(rows(), HEADER_WITHIN)
    except csv.Error:
        return


def _text_rows(path: Path, delimiter: str, spaced: bool = False) -> Iterator[tuple[int, list[Any]]]:
    # Bytes that are not UTF-8 are carried along unread, so that they come back as they were.
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        ended, lines_read = [], 0

        def lines() -> Iterator[str]:
            yield from file
            ended.append(True)

        reader, number = (csv.reader(lines(), delimiter=delimiter, skipinitialspace=spaced or delimiter == " "), 0)
        try:
            for number, cells in enumerate(reader, 1):
                # A stray quote would take the rows up to the next one into its cell.
                lines_before, lines_read = lines_read, reader.line_num
                longest = (
                    max(cell.count(delimiter) for cell in cells if "\n" in cell or "\r" in cell)
                    if lines_read > lines_before + 1
                    else -1
                )
                if ended or longest >= max(len(cells) - 1, 1):
                    number -= 1
                    raise csv.Error("a quote is never closed")
                yield number, cells
        except csv.Error as error:
            raise csv.Error(f"row {number + 1}: {error}") from error


def _sheet_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    return enumerate(sheet.iter_rows(), 1) if sheet.height else iter(())


@contextmanager
def open_table(source: str, names: Collection[str]) -> Iterator[Table]:
    """The table in a file, or in standard input for "-". Columns with these names hold numbers."""
    label, path = "standard input" if source == "-" else source, Path(source)
    with ExitStack() as stack:
        try:
            if source == "-" or not path.is_file():
                # It is read more than once, which a pipe does not allow.
                stream = sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb"))
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
                with path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            grids: list[tuple[Rows, str | None, str]]
            with path.open("rb") as file:
                if file.read(4) in _WORKBOOK_SIGNATURES:
                    file.seek(0)
                    book = CalamineWorkbook.from_filelike(file)
                    grids = [
                        (partial(_sheet_rows, book.get_sheet_by_name(name)), None, name) for name in book.sheet_names
                    ]
                else:
                    grids = [(partial(_text_rows, path, delimiter), delimiter, "") for delimiter in _DELIMITERS]
        except OSError as error:
            raise FeynkacError(f"cannot read {label}: {error.strerror}") from error
        except CalamineError as error:
            raise FeynkacError(f"{label}: not a workbook that can be read ({error})") from error
        yield Table(label, grids, names)

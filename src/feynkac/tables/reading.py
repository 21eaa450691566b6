"""Reading a table in pieces, so that memory does not grow with its rows."""

import csv
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.tables.grids import filled, open_grids
from feynkac.tables.header import Header, find_header
from feynkac.tables.numbers import NumberReader

log = logging.getLogger("feynkac")

_CELLS_AT_ONCE = 400_000
_NO_VALUE = ("", "-", "--", "nan", "na", "n/a", "#n/a")


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a table."""

    rows: list[int]
    """Their numbers in the file."""
    cells: list[Any]
    """Each column of the header: an array of floats if its name is known, else the cells as they were."""
    numbers: dict[str, np.ndarray]


class Table:
    def __init__(self, label: str, header: Header, optional: Collection[str] = ()):
        """In the `optional` columns, a cell that holds no value is NaN."""
        self._optional = set(optional)
        self.label, self._found, cells = label, header, header.cells
        self._width, self._numeric = len(cells), header.known
        self.names = list(header.known.values())
        """The known names that it has."""
        self._reader = NumberReader(header.grid.delimiter)
        # One pass first, for the decimal marks and for columns that hold nothing at all.
        used = {i for i, cell in enumerate(cells) if str(cell).strip()}
        for _, columns in self._pieces():
            used.update(i for i in range(self._width) if i not in used and any(map(filled, columns[i])))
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
        body = (row for row in self._found.grid.rows() if row[0] > self._found.row)
        try:
            while piece := list(islice(body, max(1, _CELLS_AT_ONCE // self._width))):
                for number, cells in piece:
                    if len(cells) != self._width:
                        if any(map(filled, cells[self._width :])):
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
                    absent = name in self._optional and str(cell).strip().casefold() in _NO_VALUE
                    numbers[i] = np.nan if absent else self._reader.read(name, cell)
                except FeynkacError as error:
                    raise FeynkacError(f"{self.label}, row {rows[i]}, column {name}: {error}") from error
        return numbers


def label_of(source: str) -> str:
    return "standard input" if source == "-" else source


@contextmanager
def open_table(source: str, names: Collection[str]) -> Iterator[Table]:
    """The table in a file, or in standard input for "-". Columns with these names hold numbers."""
    label = label_of(source)
    with open_grids(source, label) as grids:
        with located(label):
            header = find_header(grids, set(names))
        if len(grids) > 1 and not isinstance(header.grid.source, Path):
            log.info("Reading the sheet %s.", header.grid.source.name)
        yield Table(label, header)

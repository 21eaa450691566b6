"""A file as grids of cells: one for each visible sheet, or one for each separator that its text might use."""

import csv
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from feynkac.errors import FeynkacError, located
from feynkac.tables.parquet import SIGNATURE, Columnar, read_parquet
from feynkac.tables.workbooks import SIGNATURES, Sheet, read_sheets

Row = tuple[int, list[Any]]
"""A row's number as a spreadsheet would show it, and its cells."""

_DELIMITERS = (",", ";", "\t", "|", " ")


@dataclass(frozen=True, eq=False)
class Grid:
    source: bytes | Sheet | Columnar
    """Text is held as UTF-8, which takes the least room."""
    delimiter: str | None = None
    spaced: bool = False
    """Whether spaces after a separator belong to no cell."""
    gap: tuple[int, int] = (0, 0)
    """After which row some have been cut out of the source, and how many."""

    def rows(self) -> Iterator[Row]:
        """One pass over the rows that are not empty."""
        return ((self._number(row), cells) for row, cells in self.every_row() if any(map(filled, cells)))

    def every_row(self) -> Iterator[Row]:
        return self._text_rows(self.source) if isinstance(self.source, bytes) else self.source.rows()

    def _number(self, row: int) -> int:
        return row + self.gap[1] if row > self.gap[0] else row

    def _text_rows(self, text: bytes) -> Iterator[Row]:
        ended, delimiter = [], self.delimiter or ","

        def lines() -> Iterator[str]:
            yield from io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
            ended.append(True)

        reader, done, lines_done = csv.reader(lines(), delimiter=delimiter, skipinitialspace=self.spaced), 0, 0
        try:
            for cells in reader:
                # A stray quote takes whole rows into its cell, up to the next quote or the end.
                several_lines = reader.line_num > lines_done + 1
                later = [line for cell in cells for line in cell.splitlines()[1:]] if several_lines else ()
                if ended or any(line.count(delimiter) >= max(len(cells) - 1, 1) for line in later):
                    raise csv.Error("a quote is never closed")
                done, lines_done = done + 1, reader.line_num
                yield done, cells
        except csv.Error as error:
            raise csv.Error(f"row {self._number(done + 1)}: {error}") from error


def filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def label_of(source: str) -> str:
    return "standard input" if source == "-" else source


def read_grids(source: str, sheet: str | None = None) -> list[Grid]:
    """The grids of a file, or of standard input for "-"."""
    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise FeynkacError(f"cannot read {label_of(source)}: {error.strerror}") from error
    with located(label_of(source)):
        if content.startswith(SIGNATURES):
            return [Grid(each) for each in read_sheets(content, sheet)]
        is_parquet = content.startswith(SIGNATURE) and b"\0" in content
        if sheet is not None:
            raise FeynkacError(f"this is {'Parquet' if is_parquet else 'text'}, so it has no sheet {sheet}")
        if is_parquet:
            return [Grid(read_parquet(content))]
    text = (UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or "").encode()
    return [Grid(text, delimiter, delimiter == " ") for delimiter in _DELIMITERS]

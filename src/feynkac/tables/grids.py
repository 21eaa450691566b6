"""A file as grids of cells: one for each sheet, or one for each separator that its text might use."""

import csv
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from feynkac.errors import FeynkacError

Row = tuple[int, list[Any]]
"""A row's number as a spreadsheet would show it, and its cells."""

_DELIMITERS = (",", ";", "\t", "|", " ")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Grid:
    source: Path | CalamineSheet
    delimiter: str | None = None
    spaced: bool = False
    """Whether spaces after a separator belong to no cell."""

    def rows(self) -> Iterator[Row]:
        """One pass over the rows that are not empty."""
        if isinstance(self.source, Path):
            rows = self._text_rows(self.source)
        else:
            rows = enumerate(self.source.iter_rows() if self.source.height else (), 1)
        return (row for row in rows if any(map(filled, row[1])))

    def _text_rows(self, path: Path) -> Iterator[Row]:
        # Bytes that are not UTF-8 are carried along unread, so that they come back as they were.
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            ended, delimiter = [], self.delimiter or ","

            def lines() -> Iterator[str]:
                yield from file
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
                raise csv.Error(f"row {done + 1}: {error}") from error


def filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


@contextmanager
def open_grids(source: str, label: str) -> Iterator[list[Grid]]:
    path = Path(source)
    with ExitStack() as stack:
        try:
            if source == "-" or not path.is_file():
                # It is read more than once, which a pipe does not allow.
                stream = sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb"))
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
                with path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            with path.open("rb") as file:
                if file.read(4) in _WORKBOOK_SIGNATURES:
                    file.seek(0)
                    book = CalamineWorkbook.from_filelike(file)
                    grids = [Grid(book.get_sheet_by_name(name, load_merged_cells=False)) for name in book.sheet_names]
                else:
                    grids = [Grid(path, delimiter, delimiter == " ") for delimiter in _DELIMITERS]
        except OSError as error:
            raise FeynkacError(f"cannot read {label}: {error.strerror}") from error
        except CalamineError as error:
            raise FeynkacError(f"{label}: not a workbook that can be read ({error})") from error
        yield grids

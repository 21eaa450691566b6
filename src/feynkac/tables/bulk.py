"""The bulk of a large table: a run of rows so plain that Polars can read them, with no look at single cells.

A plain row has one line, a cell for every column, a finite number in each known one, and no hint of a total. The
rows before and after the run are read like those of any other table.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from feynkac.tables.grids import Grid
from feynkac.tables.header import Header
from feynkac.tables.omissions import HINT
from feynkac.tables.parquet import Columnar, as_cells

if TYPE_CHECKING:
    import polars

# Less than this is read sooner than Polars is imported.
_LEAST_BYTES = 2**19
# These rows come first, and show the decimal mark.
_HEAD_ROWS = 200
_BLOCK_BYTES, _BLOCK_CELLS = 2**22, 2**18


@dataclass(frozen=True)
class Bulk:
    first_row: int
    blocks: list["polars.DataFrame"]
    """The known columns hold floats."""
    rest: Grid
    """All other rows, under their own numbers."""

    def filled_columns(self) -> set[int]:
        def is_filled(column: "polars.Series") -> bool:
            return any(str(cell).strip() for cell in column.drop_nulls())

        return {index for block in self.blocks for index, column in enumerate(block) if is_filled(column)}

    def pieces(self, header: Header) -> Iterator[tuple[range, list[Any]]]:
        first = self.first_row
        for block in self.blocks:
            columns = [c.to_numpy() if i in header.known else _cells(c) for i, c in enumerate(block)]
            yield range(first, first := first + len(block)), columns


def _cells(column: "polars.Series") -> list[Any]:
    return as_cells(column.to_list()) if column.has_nulls() else column.to_list()


def find_bulk(header: Header) -> Bulk | None:
    source = header.grid.source
    if isinstance(source, Columnar) and header.row == 1:
        return _of_columns(header, source.frame)
    return _of_text(header, source) if isinstance(source, bytes) and len(source) > _LEAST_BYTES else None


def _of_columns(header: Header, frame: "polars.DataFrame") -> Bulk | None:
    if not all(frame.dtypes[index].is_numeric() for index in header.known):
        return None
    plain = (_if_plain(header, block) for block in frame.iter_slices(max(1, _BLOCK_CELLS // frame.width)))
    blocks: list[Any] = list(takewhile(lambda block: block is not None, plain))
    count = sum(map(len, blocks))
    return Bulk(2, blocks, Grid(Columnar(frame[count:]), gap=(1, count)))


def _of_text(header: Header, text: bytes) -> Bulk | None:
    start = 0
    for _ in range(header.row + _HEAD_ROWS):
        start = text.find(b"\n", start) + 1 or len(text)
    try:
        head = sum(1 for _ in replace(header.grid, source=text[:start]).every_row())
    except csv.Error:
        return None
    end, size = start, _BLOCK_BYTES
    blocks: list[polars.DataFrame] = []
    # Smaller and smaller blocks close in on the first row that is not plain.
    while head >= header.row and end < len(text) and size > _BLOCK_BYTES // 256:
        stop = text.find(b"\n", end + size) + 1 or len(text)
        if (block := _parsed(header, text[end:stop])) is None:
            size //= 4
        else:
            end, blocks = stop, [*blocks, block]
    rest = replace(header.grid, source=text[:start] + text[end:], gap=(head, sum(map(len, blocks))))
    return Bulk(head + 1, blocks, rest) if blocks else None


def _parsed(header: Header, text: bytes) -> "polars.DataFrame | None":
    import polars

    separator, width, quoted = (header.grid.delimiter or ",").encode(), len(header.cells), b'"' in text
    if header.grid.spaced:
        text = text.replace(separator + b" ", separator)
        if quoted or separator + b" " in text or b"\n " in b"\n" + text:
            return None
    lines = text.count(b"\n") + (not text.endswith(b"\n"))
    if text.count(separator) != lines * (width - 1) or (b"\r" in text and text.count(b"\r") != text.count(b"\r\n")):
        return None
    schema = {str(index): polars.String for index in range(width)}
    try:
        block = polars.read_csv(text, has_header=False, separator=separator.decode(), quote_char=None, schema=schema)
    except polars.exceptions.PolarsError:
        return None
    if quoted:
        if not all(column.str.contains('^("[^"]*"|[^"]*)$').all() for column in block):
            return None
        block = block.select(polars.all().str.strip_chars('"'))
    return _if_plain(header, block) if len(block) == lines else None


def _if_plain(header: Header, block: "polars.DataFrame") -> "polars.DataFrame | None":
    import polars

    columns = [c.cast(polars.Float64, strict=False) if i in header.known else c for i, c in enumerate(block)]
    for index, column in enumerate(columns):
        if index in header.known:
            if column.has_nulls() or not column.is_finite().all():
                return None
        elif column.dtype == polars.String and column.str.contains(f"(?i){HINT.pattern}").any():
            return None
    return polars.DataFrame(columns)

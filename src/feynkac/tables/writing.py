"""Writing a table in pieces. Nothing appears unless all of it could be made."""

import csv
import datetime
import io
import math
import numbers
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from feynkac.display import to_json
from feynkac.errors import FeynkacError
from feynkac.files import replacing, writing
from feynkac.tables.parquet import write_parquet

Columns = Sequence[Sequence[Any] | np.ndarray]

_BYTES_IN_MEMORY = 2**24
_MANY_CELLS, _MANY_ROWS = 50_000, 100
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


@contextmanager
def destination(output: Path | None) -> Iterator[IO[bytes]]:
    """A file to write, which then becomes `output` or goes to standard output."""
    if output is not None:
        with replacing(output) as scratch, scratch.open("wb") as target:
            yield target
        return
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
        with writing("a temporary file for the output"):
            yield file
            file.seek(0)
        with writing("standard output"):
            sys.stdout.flush()
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()


def write_table(output: Path | None, header: list[Any], pieces: Iterable[Columns], as_json: bool = False) -> None:
    """Write CSV, or what the output's suffix (.tsv, .xlsx, .parquet) or `as_json` asks for."""
    suffix = output.suffix.lower() if output else ""
    if suffix in (".xls", ".xlsm", ".xlsb", ".ods"):
        raise FeynkacError(f"cannot write {output}: tables are written as .csv, .tsv, .xlsx, .parquet or .json")
    with destination(output) as file:
        if as_json or suffix == ".json":
            _write_json(file, header, pieces)
        elif suffix == ".parquet":
            write_parquet(file, _by_name(header, pieces, "Parquet"))
        elif suffix == ".xlsx":
            _write_workbook(file, header, pieces)
        else:
            _write_text(file, header, pieces, "\t" if suffix == ".tsv" else ",")


def _write_text(file: IO[bytes], header: list[Any], pieces: Iterable[Columns], delimiter: str) -> None:
    def write(rows: Iterable[Iterable[Any]]) -> None:
        csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
        file.write(text.getvalue().encode())

    write([map(as_text, header)])
    for columns in pieces:
        if len(columns) * len(columns[0]) > _MANY_CELLS and len(columns[0]) > _MANY_ROWS:
            file.write(_many_rows(columns, delimiter))
        else:
            write(zip(*(map(as_text, _listed(column)) for column in columns), strict=True))


def _many_rows(columns: Columns, delimiter: str) -> bytes:
    """The same bytes as `csv` and `as_text` give, many times sooner."""
    import polars

    def series(column: Sequence[Any] | np.ndarray) -> polars.Series:
        if isinstance(column, np.ndarray) and column.dtype == float:
            return polars.Series(column)
        cells = _listed(column)
        return polars.Series(cells if set(map(type, cells)) == {str} else [str(as_text(cell)) for cell in cells])

    given = polars.DataFrame({str(index): series(column) for index, column in enumerate(columns)})
    # Polars would quote an empty text.
    texts, floats = polars.col(polars.String), polars.col(polars.Float64)
    frame = given.with_columns(texts.replace("", None), floats.cast(polars.String).str.strip_suffix(".0"))
    for column in given.select(floats):
        # It spells exponents and NaN in its own way.
        size = np.abs(values := column.to_numpy())
        if (odd := np.flatnonzero(~((size >= 1e-4) & (size < 1e15)) & (size != 0))).size:
            frame = frame.with_columns(frame[column.name].scatter(odd, list(map(as_text, values[odd].tolist()))))
    frame.write_csv(text := io.BytesIO(), include_header=False, separator=delimiter)
    return text.getvalue()


def _listed(column: Sequence[Any] | np.ndarray) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


def as_text(cell: Any) -> Any:
    return repr(cell).removesuffix(".0") if type(cell) is float else cell


def _by_name(header: list[Any], pieces: Iterable[Columns], format: str) -> dict[str, list[Any]]:
    """The pieces of each column."""
    whole: dict[str, list[Any]] = {str(name): [] for name in header}
    if len(whole) < len(header):
        raise FeynkacError(f"two columns have the same name, which {format} cannot hold")
    for columns in pieces:
        for parts, column in zip(whole.values(), columns, strict=True):
            parts.append(column)
    return whole


def _write_json(file: IO[bytes], header: list[Any], pieces: Iterable[Columns]) -> None:
    columns = _by_name(header, pieces, "JSON").items()
    whole = {name: [cell for part in parts for cell in _listed(part)] for name, parts in columns}
    file.write(f"{to_json(whole)}\n".encode())


def _write_workbook(file: IO[bytes], header: list[Any], pieces: Iterable[Columns]) -> None:
    # xlsxwriter keeps rows in temporary files, which it leaves behind when one cannot be written.
    with tempfile.TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(archive := io.BytesIO(), {"constant_memory": True, "tmpdir": folder})
        _fill_workbook(book, header, pieces)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from error
    file.write(archive.getbuffer())


def _fill_workbook(book: xlsxwriter.Workbook, header: list[Any], pieces: Iterable[Columns]) -> None:
    sheet = book.add_worksheet()
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}

    def write(row: int, cells: Sequence[Any]) -> None:
        for column, cell in enumerate(cells):
            if cell == "" or cell != cell:
                continue
            if not _fits_a_cell(cell):
                cell = str(cell)
            if isinstance(cell, str):
                # Never `write`, which would make a formula of text that starts with =.
                failed = sheet.write_string(row, column, cell)
            else:
                failed = sheet.write(row, column, cell, formats.get(type(cell)))
            if failed:
                raise FeynkacError(
                    f"row {row + 1} does not fit in a workbook, which holds 1,048,576 rows, 16,384 columns "
                    "and 32,767 characters in a cell; write CSV"
                )

    write(0, header)
    rows = (cells for columns in pieces for cells in zip(*map(_listed, columns), strict=True))
    for row, cells in enumerate(rows, 1):
        write(row, cells)


def _fits_a_cell(cell: Any) -> bool:
    """A workbook has no infinity, no time zones and no lists."""
    if isinstance(cell, numbers.Number):
        return cell not in (math.inf, -math.inf)
    return type(cell) in _TIME_FORMATS and not getattr(cell, "tzinfo", None)

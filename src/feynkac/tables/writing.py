"""Writing a table in pieces. Nothing appears unless all of it could be made."""

import csv
import datetime
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xlsxwriter

from feynkac.errors import FeynkacError
from feynkac.files import replacing

Columns = Sequence[Sequence[Any] | np.ndarray]

_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


@contextmanager
def destination(output: Path | None) -> Iterator[Path]:
    """A file to write, which then becomes `output` or goes to standard output."""
    if output is not None:
        with replacing(output) as scratch:
            yield scratch
        return
    with tempfile.TemporaryDirectory() as folder:
        yield (scratch := Path(folder) / "output")
        sys.stdout.flush()
        with scratch.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.flush()


def to_json(value: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(value), default=str)


def write_table(output: Path | None, header: list[Any], pieces: Iterable[Columns], as_json: bool = False) -> None:
    """Write CSV, or what the output's suffix (.tsv, .xlsx) or `as_json` asks for."""
    suffix = output.suffix.lower() if output else ""
    if suffix in (".xls", ".xlsm", ".xlsb", ".ods", ".parquet"):
        raise FeynkacError(f"cannot write {output}: tables are written as .csv, .tsv, .xlsx or .json")
    with destination(output) as path:
        if as_json or suffix == ".json":
            _write_json(path, header, pieces)
        elif suffix == ".xlsx":
            _write_workbook(path, header, pieces)
        else:
            with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
                writer.writerow(map(as_text, header))
                for columns in pieces:
                    writer.writerows(zip(*(map(as_text, _listed(column)) for column in columns), strict=True))


def _listed(column: Sequence[Any] | np.ndarray) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


def as_text(cell: Any) -> Any:
    return repr(cell).removesuffix(".0") if type(cell) is float else cell


def _write_json(path: Path, header: list[Any], pieces: Iterable[Columns]) -> None:
    whole: dict[str, list[Any]] = {str(name): [] for name in header}
    if len(whole) < len(header):
        raise FeynkacError("two columns have the same name, which JSON cannot hold")
    for columns in pieces:
        for cells, column in zip(whole.values(), columns, strict=True):
            cells.extend(_listed(column))
    path.write_text(to_json(whole) + "\n")


def _write_workbook(path: Path, header: list[Any], pieces: Iterable[Columns]) -> None:
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}

        def write(row: int, cells: Sequence[Any]) -> None:
            for column, cell in enumerate(cells):
                if cell == "" or cell != cell:
                    continue
                if isinstance(cell, str):
                    if any("\ud800" <= character <= "\udfff" for character in cell):
                        raise FeynkacError(f"the cell {cell!r} is not UTF-8 text; save the table as UTF-8")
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

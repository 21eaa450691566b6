"""Large tables are read and written in bulk. They must come out as they do cell by cell."""

import datetime
import io

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feynkac.errors import FeynkacError
from feynkac.tables import bulk, reading, writing
from feynkac.tables.dialect import Dialect

ROWS = [f"{index},{index / 7:.4f},{index / 3!r},name {index}" for index in range(1, 1500)]


def edited(index, row):
    return [*ROWS[:index], row, *ROWS[index:]]


def read(path):
    try:
        table = reading.read_table(str(path), ["x", "y"], Dialect())
        whole = table.whole()
    except FeynkacError as error:
        return str(error), False
    return (table.header, list(whole.rows), whole.cells, table.omitted), table._bulk is not None


@pytest.mark.parametrize(
    ("text", "in_bulk"),
    [
        ("\n".join(["id,x,y,note", *ROWS]), True),
        ("\r\n".join(["A title", "", "id,x,y,", *ROWS, "Total,1,2,", ""]), True),
        ("\n".join(["id,x,y,note", *ROWS]).replace(",", ", "), True),
        ("\n".join(["# id,x,y,note", *ROWS]).replace(" ", "_").replace("#_", "# ").replace(",", " "), True),
        ("\n".join(["id,x,y,note", *(f'"{row[0]}",1.5,"2",""' for row in ROWS)]), True),
        *(
            ("\n".join(["id,x,y,note", *edited(1200, row)]), True)
            for row in ("", "id,x,y,note", "Total,1.5,2,", '1,2.5,3,"a,b"', '1,2.5,3,"a\nb"', "1,2.5,3", "1, 2.5,5%,")
        ),
        *(
            ("\n".join(["id,x,y,note", *edited(1200, row)]), False)
            for row in ("1,nan,3,", "1,1e999,3,", "1,,3,", "1,2,3,4,5", '1,2,3,"open', "1,1_0,3,", '1,"2,5",3,')
        ),
        ("\n".join(["id,x,y,note", *edited(50, '1,2.5,3,"a\nb"')]), True),
        ("\n".join(["id,x,y,note", *ROWS]).replace(",", ";").replace(".", ","), False),
        ("\n".join(["x;y", *["1.234;2"] * 1400, "1,5;2"]), False),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_bulk_reading_changes_nothing(text, in_bulk, tmp_path, monkeypatch):
    (path := tmp_path / "table.csv").write_bytes(text.encode())
    by_cells, _ = read(path)
    monkeypatch.setattr(bulk, "_LEAST_BYTES", 0)
    monkeypatch.setattr(bulk, "_BLOCK_BYTES", 4096)
    assert read(path) == (by_cells, in_bulk)


@pytest.mark.parametrize("delimiter", ",\t")
def test_bulk_writing_changes_nothing(delimiter, monkeypatch):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=3000) * 10.0 ** rng.integers(-20, 20, 3000)
    numbers[:9] = 0.0, -0.0, np.nan, np.inf, 1e-4, 1e15, 100.0, 999999999999999.9, 5e-324
    cells = ["", " a ", 'say "x"', "a,b", "a\tb", "a\nb", "=1+1", 2.0, 3, True, datetime.date(2026, 1, 2), "é"] * 250
    writing._write_text(by_cells := io.BytesIO(), ["a", "b"], [[numbers, cells]], delimiter)
    assert b"a" + delimiter.encode() + b"b\n" + writing._many_rows([numbers, cells], delimiter) == by_cells.getvalue()


def test_parquet_in_and_out(run, put_file, put, tmp_path):
    points = {"t": [0.5, 1.0], "X": [9, 10], "sigma": [0.2, 0.3], "K": [11.0, 10.5]}
    kept = {"day": [datetime.date(2026, 1, 2), None], "note": ["=1+1", None], "legs": [[1, 2], [3]]}
    pq.write_table(pa.table(points | kept), tmp_path / "in.parquet")
    assert run("eval", put_file, "in.parquet", "-o", "out.parquet").status == 0
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["u"], {name: found[name] for name in kept}) == (put(points).tolist(), kept)
    assert [float(row["u"]) for row in run("eval", put_file, "in.parquet").rows] == found["u"]
    assert run("eval", put_file, "in.parquet", "-o", "out.xlsx").status == 0


def test_bad_parquet_names_its_fault(run, put_file, tmp_path):
    pl.DataFrame({"t": [0.5, None], "x": 9.5, "sigma": 0.2, "K": 11}).write_parquet(path := tmp_path / "in.parquet")
    assert "in.parquet, row 3, column t: the cell is empty" in run("eval", put_file, "in.parquet").err
    path.write_bytes(path.read_bytes()[:-20])
    assert "not a Parquet file that can be read" in run("eval", put_file, "in.parquet").err

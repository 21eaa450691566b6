import datetime
import re

import numpy as np
import openpyxl
import pytest

from feynkac import FeynkacError
from feynkac.tables import reading
from feynkac.tables.reading import open_table
from feynkac.tables.writing import write_table


def read(tmp_path, content, names=("x", "K")):
    (path := tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    with open_table(str(path), names) as table:
        return table.header, table.whole()


@pytest.mark.parametrize(
    "content",
    [
        "x,K\n0.5,1234\n-1.25,10\n",
        "x;K\r\n0,5;1234\r\n-1,25;10\r\n",
        "x;K\r0.5;1234\r-1.25;10",
        "x;K\n0,5;1.234\n−1,25;10,00",
        "\ufeffx\tK\n0,5\t1 234\n-1,25\t10\n",
        'x,K\n"0,5",1234\n"-1,25",10',
        'x,K\n50%,"1,234.00"\n-1.25,1e1',
        'x,K\n0.5,"1,234"\n-1.25,10.0',
        '"x", "K"\n0.5, "1234"\n-1.25, 10',
        "sep=;\nPrices by x and K\nK;11\n\n X ; k ;\n;;\n 0,5 ; 1234 ;\n\n-1,25;10;\n;;\n",
        "Preise für Köln\n,x,K\n,.5,+1234\n,-1.25,10".encode("cp1252"),
        "# x   K\n  0.5  1234\n-1.25  10\n",
        "K|x\n1234|0.5\n10|-1.25",
    ],
)
def test_every_spelling_gives_the_same_numbers(tmp_path, content):
    header, piece = read(tmp_path, content)
    assert sorted(header) == ["K", "x"]
    assert {name: values.tolist() for name, values in piece.numbers.items()} == {"x": [0.5, -1.25], "K": [1234, 10]}


def test_one_column_with_decimal_commas(tmp_path):
    assert read(tmp_path, "x\n0,5\n1\n")[1].numbers["x"].tolist() == [0.5, 1]


def test_letter_case_counts_where_names_clash(tmp_path):
    _, piece = read(tmp_path, "K,k,T\n1,2,3", names=("k", "K", "t"))
    assert {name: values.item() for name, values in piece.numbers.items()} == {"K": 1, "k": 2, "t": 3}


def test_an_exact_name_wins_and_a_title_does_not(tmp_path):
    header, piece = read(tmp_path, "Prices at K = 1 and x = 2\nx,X,u\n1,2,3", names=("x", "K", "U"))
    assert (header, list(piece.numbers)) == (["x", "X", "u"], ["x"])


def test_a_late_cell_settles_the_decimal_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CELLS_AT_ONCE", 2)
    assert read(tmp_path, "x;K\n1,234;1\n2,5;1")[1].numbers["x"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\n\nx,K\n1,2\n,2", "row 5, column x: the cell is empty"),
        ("x,K\n1", "row 2, column K: the cell is empty"),
        ("x,K\n1,n/a", "row 2, column K: 'n/a' is not a number"),
        ("x,K\n1,nan", "row 2, column K: 'nan' is not a number"),
        ("x,K\n1,1_0", "row 2, column K: '1_0' is not a number"),
        ("x;K\n1;1,234", "row 2, column K: '1,234' could be 1234 or 1.234"),
        ("x;K\n1;1.234", "row 2, column K: '1.234' could be 1.234 or 1234"),
        ("x;K\n0,5;9.125", "row 2, column K: '9.125' could be"),
        ('x\tK\tnote\n1\t2\t"\n3\t4\t"\n', "row 2: a quote is never closed"),
        ("x,K\n0,5,2", "row 2: it has 3 cells under 2 column names"),
        ('x,K,note\n1,2,"open\n3,4,b\n', "row 2: a quote is never closed"),
        ("x,K,x\n1,2,3", "two columns are named x"),
        ("a,b\n1,2", "is a header with any of K, x"),
        ("x,K\n1,2".encode("utf-16"), "UTF-8"),
        ("", "the table is empty"),
        (b"PK\x03\x04 cut short", "not a workbook"),
    ],
)
def test_faults_name_row_and_column(tmp_path, content, message):
    with pytest.raises(FeynkacError, match=re.escape(message)):
        read(tmp_path, content)


def test_workbooks_in_and_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "A cover sheet"
    sheet, day = book.create_sheet("data"), datetime.datetime(2025, 3, 1, 9, 30)
    for row in [
        [],
        [None, "Title"],
        [None, "id", "X", "K", "when"],
        [None, "007", 0.5, "1,5", day],
        [],
        [None, 8, 1, "x"],
    ]:
        sheet.append(row)
    book.save(path := tmp_path / "in.xlsx")
    with pytest.raises(FeynkacError, match="row 6, column K"):
        read(tmp_path, path.read_bytes())
    header, piece = read(tmp_path, path.read_bytes(), names=["x"])
    write_table(path, [*header, "=u"], [[*piece.cells, ["=1+1", "http://example.org"]]])
    rows = list(openpyxl.load_workbook(path).active.rows)
    assert [cell.value for cell in rows[1]] == ["007", 0.5, "1,5", day, "=1+1"]
    assert [(row[-1].data_type, row[-1].hyperlink) for row in rows] == [("s", None)] * 3


def test_passed_through_cells_come_back_as_they_were(tmp_path):
    content = b'note,x\n" 007, ""a""\nb",0.1\nK\xf6ln,2\n=A1,3\n'
    header, piece = read(tmp_path, content)
    write_table(path := tmp_path / "out.csv", header, [[piece.cells[0], np.array(piece.cells[1])]])
    assert path.read_bytes() == content

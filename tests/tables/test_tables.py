import datetime
import re

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from feynkac import FeynkacError
from feynkac.tables import reading
from feynkac.tables.dialect import Dialect
from feynkac.tables.reading import read_table
from feynkac.tables.writing import write_table


def read(tmp_path, content, names=("x", "K"), **dialect):
    (path := tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(str(path), names, Dialect(**dialect))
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
        "x\tK\r\n0.5\t1234\r\n-1.25\t10\r\n".encode("utf-16"),
        "x,K\nBook A\n0.5,1234\n\n\ufeffX,k\n-1.25,10\nTotal,1244\nSource: our own",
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
        *((f"x{s}K\n4.500{s}2", "'4.500' could be 4.5 or 4500") for s in ",;\t| "),
        ("1,2\nx,K\n3,4", "row 1: it has a number in every column"),
        ("x,K\n1,2\nK,x\n3,4", "row 3: a second table starts here"),
        ("x,K\n1,2\n\nx,K,note\n3,4,a", "row 4: a second table starts here"),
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
    content = 'note,x\n" 007, ""a""\nb",0.1\nKöln,2\n=A1,3\n'.encode()
    header, piece = read(tmp_path, content)
    write_table(path := tmp_path / "out.csv", header, [[piece.cells[0], np.array(piece.cells[1])]])
    assert path.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_characters_are_right_in_every_encoding(tmp_path, encoding):
    content = "name,x\n" + "a,1\n" * 50_000 + "Müller € “Söhne”,2\n"
    assert read(tmp_path, content.encode(encoding))[1].cells[0][-1] == "Müller € “Söhne”"


@pytest.mark.parametrize("separator", ",;\t")
def test_an_ambiguous_number_is_settled_alike_under_every_separator(tmp_path, separator):
    def number(other, **dialect):
        return read(tmp_path, f"x{separator}K\n4.500{separator}{other}", **dialect)[1].numbers["x"].item()

    assert [number("0.2"), number("1", decimal="point"), number("1", decimal="comma")] == [4.5, 4.5, 4500]


@pytest.mark.parametrize(
    ("label", "kept"),
    [
        *((label, False) for label in ("Total", "GRAND TOTAL:", "Book A Total", "Subtotal", "Summe", "Total EUR")),
        *((label, True) for label in ("Total SA", "TotalEnergies", "Total return swap", "Summer", "mean")),
    ],
)
def test_a_total_is_left_out_and_said_so(tmp_path, caplog, label, kept):
    assert read(tmp_path, f"id,x,K\na,1,2\n{label},1,2\nb,3,4")[1].rows == ([2, 3, 4] if kept else [2, 4])
    assert ("row 3" in caplog.text) != kept


def test_every_row_is_read_or_named(tmp_path, caplog):
    content = "Report\nid,x,K\nBook 1\na,1,\t2\nid,x,K\nb,3,4\nAverage,2,\nid,x,K\nc,5,6"
    assert read(tmp_path, content)[1].rows == [4, 6, 9]
    assert sorted(re.findall(r"(?<=[ ,] |w )\d+|(?<=rows )\d+", caplog.text)) == ["1", "3", "5", "7", "8"]


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    return path.read_bytes()


def test_a_hidden_sheet_is_read_only_by_name_and_other_sheets_are_named(tmp_path, caplog):
    content = workbook(tmp_path, **{name: [["x", "K"], [x, 2]] for x, name in enumerate(["old", "new", "more"])})
    assert read(tmp_path, content)[1].numbers["x"] == 1
    assert "2 rows of sheet more are left out" in caplog.text
    assert read(tmp_path, content, sheet="old")[1].numbers["x"] == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([None, 1, 2, "#REF!"], "cell D3: it holds the error #REF!"),
        ([None, 1, 2, "=B3*2"], "cell D3: its formula has no stored value"),
        ([None, "=B2", "=C2"], "cell B3: its formula has no stored value"),
    ],
)
def test_a_cell_without_a_value_is_refused_by_its_address(tmp_path, row, message):
    with pytest.raises(FeynkacError, match=re.escape(message)):
        read(tmp_path, workbook(tmp_path, data=[[None, "x", "K", "note"], [None, 1, 2], row]))


def test_a_formula_is_read_by_its_stored_value_but_not_by_a_placeholder(tmp_path):
    def saved(value):
        with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["x", 1])
            sheet.write_formula(2, 0, "=A2*2", None, value)
        return path.read_bytes()

    assert read(tmp_path, saved(2))[1].numbers["x"].tolist() == [1, 2]
    with pytest.raises(FeynkacError, match="cell A3: its formula has no stored value"):
        read(tmp_path, saved(0))


def test_a_workbook_holds_infinities_as_text(tmp_path):
    write_table(path := tmp_path / "out.xlsx", ["u", "row"], [[np.array([np.inf, -np.inf, np.nan]), [1, 2, 3]]])
    assert [cell.value for cell in openpyxl.load_workbook(path).active["A"]] == ["u", "inf", "-inf", None]


def test_a_total_may_have_other_words_but_a_trade_is_none(tmp_path):
    assert read(tmp_path, "id,kind,x,K\nTotal,put,1,2\nTotal,USD,1,2")[1].rows == [2]

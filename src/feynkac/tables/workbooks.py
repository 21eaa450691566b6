"""A workbook's sheets, and the cells in them that only seem to hold a value."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from feynkac.errors import FeynkacError, abridge
from feynkac.options import check_choice

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class Sheet:
    cells: CalamineSheet
    workbook: bytes

    @property
    def name(self) -> str:
        return self.cells.name

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.cells.iter_rows(preserve_errors=True) if self.cells.height else (), 1)

    def check_values(self, first_row: int) -> None:
        """Refuse an error or a formula without a value, from this row on. Either would pass for an empty cell."""
        first_column = (self.cells.start or (0, 0))[1]
        for row, cells in self.rows():
            if row >= first_row and CellError in (kinds := list(map(type, cells))):
                index = kinds.index(CellError)
                raise FeynkacError(
                    f"sheet {self.name}, cell {xl_rowcol_to_cell(row - 1, first_column + index)}: "
                    f"it holds the error {cells[index].value}; mend or clear it"
                )
        for row, column in _formulas_without_values(self.workbook, self.name):
            if row + 1 >= first_row:
                raise FeynkacError(
                    f"sheet {self.name}, cell {xl_rowcol_to_cell(row, column)}: its formula has no stored value; "
                    "open the workbook in a spreadsheet program, recalculate it and save it"
                )


def read_sheets(content: bytes, name: str | None) -> list[Sheet]:
    """The sheet of this name, or else all visible ones."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if name is None:
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        else:
            names = [check_choice("sheet", name, [sheet.name for sheet in sheets])]
        if not names:
            raise FeynkacError(f"no sheet is visible; name one of {abridge(book.sheet_names)} with --sheet")
        return [Sheet(book.get_sheet_by_name(each, load_merged_cells=False), content) for each in names]
    except CalamineError as error:
        raise FeynkacError(f"not a workbook that can be read ({error})") from error


def _formulas_without_values(workbook: bytes, sheet: str) -> Iterator[tuple[int, int]]:
    """Their rows and columns, from 0. Programs that write .xlsx leave them, and calamine does not show formulas."""
    if not zipfile.is_zipfile(file := io.BytesIO(workbook)):
        return
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        xml = archive.read(_part_of(archive, book, sheet))
    if b"<f" not in xml and b":f" not in xml:
        return
    # Writers that cannot calculate store 0 for every formula, and ask the next reader to calculate them all.
    uncalculated = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
            if cell.find("{*}f") is not None:
                value = cell.findtext("{*}v")
                empty_text = value == "" and cell.get("t") == "str"
                if (not value and not empty_text) or (uncalculated and value == "0"):
                    yield row, column
        element.clear()


def _part_of(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> str:
    """The name of the archive's member that holds this sheet."""
    entry = next(each for each in book.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet)
    link = next(value for key, value in entry.attrib.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")

"""Cells → numbers, with either decimal mark."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_OTHER = {".": ",", ",": "."}
# For each decimal mark, a whole part in groups of three, split by the other mark, a space or an apostrophe.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{other} '’\u00a0\u202f][0-9]{{3}})+(?=[{mark}]|$)")
    for mark, other in _OTHER.items()
}


def _read(text: str, mark: str) -> float | None:
    text = text.strip().replace("−", "-")
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    if grouped := _GROUPED[mark].match(text):
        text = re.sub(r"[^-+0-9]", "", grouped.group()) + text[grouped.end() :]
    if _OTHER[mark] in text or not _NUMBER.fullmatch(text := text.replace(mark, ".")):
        return None
    return float(text) / scale


class NumberReader:
    """Reads a table's numbers. A cell such as 1,234 is read by the decimal mark that other cells show."""

    def __init__(self, delimiter: str | None):
        self.shown: dict[str, set[str]] = defaultdict(set)
        """For each column, the decimal marks that its cells prove."""
        self.has_comma = False
        # Semicolons come with decimal commas, so a point proves nothing there.
        self.usual = None if delimiter == ";" else "."

    def survey(self, column: str, cells: Sequence[Any]) -> None:
        """Look at some of a column's cells, before any is read."""
        texts = [cell for cell in cells if isinstance(cell, str)]
        whole, shown = "".join(texts), self.shown[column]
        self.has_comma |= "," in whole
        unproved = {mark for mark in _OTHER if mark in whole} - shown
        for text in texts:
            if not unproved:
                return
            marks = [mark for mark in _OTHER if _read(text, mark) is not None]
            if len(marks) == 1:
                shown.update(marks)
                unproved -= shown

    def read_all(self, cells: Sequence[Any]) -> np.ndarray | None:
        """The numbers at once, if all are written the plain way."""
        if (
            self.has_comma
            or (self.usual is None and not any(self.shown.values()))
            or set(map(type, cells)) - {str, float, int}
        ):
            return None
        try:
            numbers = np.array(cells, float)
        except ValueError:
            return None
        plain = np.isfinite(numbers).all() and not any(isinstance(cell, str) and "_" in cell for cell in cells)
        return numbers if plain else None

    def read(self, column: str, cell: Any) -> float:
        if type(cell) in (float, int):
            return float(cell)
        text = str(cell).strip()
        if not text:
            raise FeynkacError("the cell is empty")
        readings = {mark: number for mark in _OTHER if (number := _read(text, mark)) is not None}
        if not readings or not all(map(math.isfinite, readings.values())):
            raise FeynkacError(f"{text[:40]!r} is not a number")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if len(self.shown[column]) == 1:
            return readings[next(iter(self.shown[column]))]
        # Other columns can confirm a decimal mark, but are too weak a reason to read thousands.
        if (marks := set().union(*self.shown.values())) in ({"."}, {","}) and (mark := marks.pop()) in text:
            return readings[mark]
        if not self.has_comma and self.usual:
            return readings[self.usual]
        raise FeynkacError(
            f"{text!r} could be {readings['.']:g} or {readings[',']:g}, and no other cell settles the decimal mark; "
            "write it with another number of decimals, or without a thousands separator"
        )

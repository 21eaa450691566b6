"""Cells → numbers, with either decimal mark."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FLAG_WORDS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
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


def is_number(cell: Any) -> bool:
    if not isinstance(cell, str):
        return type(cell) in (float, int)
    return any(_read(cell, mark) is not None for mark in _OTHER)


class NumberReader:
    """Reads a table's numbers. A cell such as 4.500 is read by the decimal mark that other cells show.

    The table's separator says nothing about it: programs write either mark with every separator.
    """

    def __init__(self, stated_mark: str | None = None, flags: Collection[str] = ()):
        """The columns named as `flags` may also hold words for 0 and 1."""
        self._stated, self._flags = stated_mark, flags
        self._shown: dict[str, set[str]] = defaultdict(set)
        """For each column, the decimal marks that its cells prove."""
        self._used: dict[str, set[str]] = defaultdict(set)
        """For each column, the marks that occur in it."""

    def survey(self, column: str, cells: Sequence[Any]) -> None:
        """Look at some of a column's cells, before any is read."""
        texts = [cell for cell in cells if isinstance(cell, str)]
        whole, shown = "".join(texts), self._shown[column]
        used = {mark for mark in _OTHER if mark in whole}
        self._used[column] |= used
        unproved = used - shown
        for text in texts:
            if not unproved:
                return
            marks = [mark for mark in _OTHER if _read(text, mark) is not None]
            if len(marks) == 1:
                shown.update(marks)
                unproved -= shown

    def reads_points(self) -> bool:
        """Whether every point in a plainly written number is now known to be a decimal mark."""
        return self._stated == "." if self._stated else set().union(*self._shown.values()) == {"."}

    def read_all(self, column: str, cells: Sequence[Any]) -> np.ndarray | None:
        """The numbers at once, if all are written the plain way."""
        used = self._used[column]
        if "," in used or (used and self._mark(column, ".") != ".") or set(map(type, cells)) - {str, float, int}:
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
        if column in self._flags and text.casefold() in _FLAG_WORDS:
            return _FLAG_WORDS[text.casefold()]
        readings = {mark: number for mark in _OTHER if (number := _read(text, mark)) is not None}
        if not readings or not all(map(math.isfinite, readings.values())):
            raise FeynkacError(f"{text[:40]!r} is not a number")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if mark := self._mark(column, text):
            return readings[mark]
        raise FeynkacError(
            f"{text!r} could be {readings['.']:g} or {readings[',']:g}, and no other cell settles the decimal mark; "
            "give --decimal point or --decimal comma"
        )

    def _mark(self, column: str, text: str) -> str | None:
        """The decimal mark for a cell that could have either, if anything settles it."""
        if self._stated:
            return self._stated
        if len(self._shown[column]) == 1:
            return next(iter(self._shown[column]))
        # Other columns can confirm a decimal mark, but are too weak a reason to read thousands.
        marks = set().union(*self._shown.values())
        return marks.pop() if len(marks) == 1 and marks <= set(text) else None

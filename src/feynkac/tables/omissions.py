"""The rows of a file that are no queries: titles, headings, repeated headers and totals. Each is accounted for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from feynkac.errors import FeynkacError
from feynkac.tables.grids import filled
from feynkac.tables.header import Header
from feynkac.tables.numbers import is_number

_TOTAL = (
    r"((grand|sub|overall|net)[- ]?)?totals?|sum|summe|(gesamt|zwischen)(summe|ergebnis)?|totale|totaal|somme|suma|"
    r"sous-total|total g[eé]n[eé]ral|σ|∑|合计|合計"
)
_SUMMARY = rf"{_TOTAL}|average|avg|mean|median|count|min|max"
# "Total SA" and "Total return swap" name a firm and a product, but "Book A Total" is how Excel labels a subtotal.
_TOTAL_LABEL = re.compile(
    rf"\W*({_TOTAL})\W*|.+\s(sub)?total\W*"
    r"|(total|sum (of|for)|summe|gesamt)[\s:(]+(?!(s\.?[ae]\.?|energies|return|plc|inc|ltd|fp)(\s|$)).*",
    re.DOTALL,
)
_SUMMARY_LABEL = re.compile(rf"\W*({_SUMMARY})\b.*", re.DOTALL)
HINT = re.compile(r"tota|s[uo]m|gesamt|zwischen|σ|∑|合")
_FILLERS = ("", "-", "--", "–", "all", "n/a")
_RIGHTS = ("call", "put", "c", "p")
_DIGIT = re.compile("[0-9]")


@dataclass(frozen=True)
class Omission:
    row: int
    reason: str
    text: str
    """Its cells, joined by spaces."""


def _omit(row: int, reason: str, cells: Sequence[Any]) -> Omission:
    return Omission(row, reason, " ".join(str(cell).strip() for cell in cells if filled(cell)))


def above(header: Header) -> Iterator[Omission]:
    """The titles. A row of queries that has strayed among them is refused."""
    for row, cells in takewhile(lambda each: each[0] < header.row, header.grid.rows()):
        if len(header.known) > 1 and all(i < len(cells) and is_number(cells[i]) for i in header.known):
            raise FeynkacError(f"row {row}: it has a number in every column, but the header comes in row {header.row}")
        yield _omit(row, "it is above the header", cells)


def among(header: Header, rows: Sequence[int], columns: list[tuple[Any, ...]]) -> Iterator[Omission]:
    """Those of some rows under the header that are no queries."""
    for index in sorted(_suspects(header, columns)):
        cells = [column[index] for column in columns]
        if reason := _reason(header, rows[index], cells):
            yield _omit(rows[index], reason, cells)


def check_not_a_header(header: Header, row: int, cells: list[Any]) -> None:
    if header.is_rivalled_by(cells):
        raise FeynkacError(
            f"row {row}: a second table starts here, with other columns than those in row {header.row}; "
            "give both the same columns in the same order, or a file each"
        )


def _suspects(header: Header, columns: list[tuple[Any, ...]]) -> set[int]:
    """A quick sieve, column by column: the rows that lack a number, or that may mention a total."""
    found: set[int] = set()
    for position, cells in enumerate(columns):
        if position in header.known:
            if not _all_numbers(cells):
                found.update(i for i, cell in enumerate(cells) if not _DIGIT.search(str(cell)))
        elif HINT.search("\n".join(map(str, cells)).casefold()):
            found.update(i for i, cell in enumerate(cells) if HINT.search(str(cell).casefold()))
    return found


def _all_numbers(cells: tuple[Any, ...]) -> bool:
    try:
        sum(map(float, cells))
    except (TypeError, ValueError):
        return False
    return True


def _reason(header: Header, row: int, cells: list[Any]) -> str | None:
    if header.is_repeated_by(cells):
        return "it repeats the header"
    check_not_a_header(header, row, cells)
    texts = [cell.strip().casefold() for cell in cells if isinstance(cell, str) and not is_number(cell)]
    texts = [text for text in texts if text not in _FILLERS]
    complete = all(is_number(cells[i]) for i in header.known)
    # A trade with the firm Total has its right too.
    a_trade = complete and any(text in _RIGHTS for text in texts)
    if not a_trade and any(map(_TOTAL_LABEL.fullmatch, texts[:2])):
        return "it is a total"
    if texts and not complete and all(map(_SUMMARY_LABEL.fullmatch, texts)):
        return "it is a total"
    if len(header.known) > 1 and len(texts) == 1 == sum(map(filled, cells)):
        return "it is a heading or a note, with no numbers"
    return None

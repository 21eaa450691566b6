"""Times to a trade's dates, from years, tenors or days of the calendar."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, date, time
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.market.dates import read_day, read_time, years_between
from feynkac.market.terms import Place, as_cells, is_blank

_TENOR = re.compile(r"(\d+(?:\.\d+)?)\s*([dwmy])", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d{0,4}([.,]\d+)?|[\d.]+e-\d+)")
_YEARS = {"d": 1 / 365, "w": 7 / 365, "m": 1 / 12, "y": 1.0}
# Within so many days, the hours matter to a price.
_NEAR = 7


def holds_words(column: Any) -> bool:
    """Whether any cell is text or a date."""
    if isinstance(column, float | int):
        return False
    kind = np.asarray(column).dtype.kind
    return kind in "MU" or (kind == "O" and any(isinstance(cell, str | date) for cell in as_cells(column).flat))


def dated_cells(column: Any) -> np.ndarray:
    """A column as objects, with Python's dates in place of NumPy's."""
    cells = np.asarray(column)
    return cells.astype("datetime64[s]").astype(object) if cells.dtype.kind == "M" else as_cells(column)


def in_years(
    name: str,
    column: Any,
    as_of: str | date | None,
    place: Place,
    sign: int = 1,
    known: Mapping[date, float] | None = None,
) -> np.ndarray:
    """NaN for an empty cell. A date counts its days after `as_of`, or before it with a `sign` of −1, over 365, unless
    its time is `known`."""
    cells = dated_cells(column)
    years: dict[Any, float] = {}
    for row, cell in enumerate(cells.flat):
        if cell not in years:
            with located(f"{place(row)}: {name}"):
                years[cell] = _years(cell, as_of, sign, known or {})
    return np.array([years.get(cell, math.nan) for cell in cells.flat]).reshape(cells.shape)


def is_date(cell: Any) -> bool:
    text = str(cell).strip()
    return not (is_blank(cell) or isinstance(cell, float) or _TENOR.fullmatch(text) or _NUMBER.fullmatch(text))


def _years(cell: Any, as_of: str | date | None, sign: int, known: Mapping[date, float]) -> float:
    text = str(cell).strip()
    if is_blank(cell):
        return math.nan
    if tenor := _TENOR.fullmatch(text):
        return float(tenor[1]) * _YEARS[tenor[2].lower()]
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    day = read_day(cell)
    if day in known:
        return sign * known[day]
    if as_of is None:
        raise FeynkacError("dates need the day from which they count; give --as-of, or years")
    days, now = (day - read_day(as_of)).days, read_time(as_of, UTC)
    if now.time() != time(0) and (then := read_time(cell, UTC)).time() != time(0):
        return sign * years_between(now, then)
    if now.time() != time(0) and sign > 0 and 0 <= days < _NEAR:
        raise FeynkacError("--as-of has a time, so a date this near needs one too, as in 2025-10-03T08:00")
    return sign * days / 365

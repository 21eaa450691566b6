"""Times to a trade's dates, from years, tenors or days of the calendar."""

import math
import re
from datetime import date
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.market.dates import read_day
from feynkac.market.terms import Place, as_cells, is_blank

_TENOR = re.compile(r"(\d+(?:\.\d+)?)\s*([dwmy])", re.IGNORECASE)
_YEARS = {"d": 1 / 365, "w": 7 / 365, "m": 1 / 12, "y": 1.0}


def holds_words(column: Any) -> bool:
    """Whether any cell is text or a date."""
    if isinstance(column, float | int):
        return False
    kind = np.asarray(column).dtype.kind
    return kind in "MU" or (kind == "O" and any(isinstance(cell, str | date) for cell in as_cells(column).flat))


def in_years(name: str, column: Any, as_of: date | None, place: Place, sign: int = 1) -> np.ndarray:
    """NaN for an empty cell. A date counts its days after `as_of`, or before it with a `sign` of −1, over 365."""
    cells = np.asarray(column)
    cells = cells.astype("datetime64[D]").astype(object) if cells.dtype.kind == "M" else as_cells(column)
    years: dict[Any, float] = {}
    for row, cell in enumerate(cells.flat):
        if cell not in years:
            with located(f"{place(row)}: {name}"):
                years[cell] = _years(cell, as_of, sign)
    return np.array([years.get(cell, math.nan) for cell in cells.flat]).reshape(cells.shape)


def _years(cell: Any, as_of: date | None, sign: int) -> float:
    text = str(cell).strip()
    if is_blank(cell):
        return math.nan
    if tenor := _TENOR.fullmatch(text):
        return float(tenor[1]) * _YEARS[tenor[2].lower()]
    if re.fullmatch(r"[-+]?(\d{0,4}([.,]\d+)?|[\d.]+e-\d+)", text):
        return float(text.replace(",", "."))
    day = read_day(cell)
    if as_of is None:
        raise FeynkacError("dates need the day from which they count; give --as-of, or years")
    return sign * (day - as_of).days / 365

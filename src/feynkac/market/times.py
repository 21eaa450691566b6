"""Times to a trade's dates, from years, tenors or days of the calendar."""

import math
import re
from calendar import monthrange
from datetime import UTC, date, time, timedelta
from functools import cache
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.market.dates import read_day, read_time, years_between
from feynkac.market.terms import Place, as_cells, is_blank

EACH_WEEKDAY, EACH_WEEK = 252, 52
"""As numbers a year."""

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


def in_years(name: str, column: Any, as_of: str | date | None, place: Place, sign: int = 1) -> np.ndarray:
    """NaN for an empty cell. A date counts its days after `as_of`, or before it with a `sign` of −1, over 365."""
    cells = dated_cells(column)
    years: dict[Any, float] = {}
    for row, cell in enumerate(cells.flat):
        if cell not in years:
            with located(f"{place(row)}: {name}"):
                years[cell] = _years(cell, as_of, sign)
    return np.array([years.get(cell, math.nan) for cell in cells.flat]).reshape(cells.shape)


def periods_left(expiries: Any, today: date, a_year: Any) -> np.ndarray:
    """Of calendars with so many dates a year, the last at expiry. The current period counts in part.

    NaN where an expiry is no date, or there are no dates.
    """

    @cache
    def of_one(cell: Any, a_year: float) -> float:
        return _periods(read_day(cell), today, a_year) if a_year > 0 and _is_date(cell) else math.nan

    return np.vectorize(of_one, [float])(dated_cells(expiries), a_year)


def _is_date(cell: Any) -> bool:
    text = str(cell).strip()
    return not (is_blank(cell) or isinstance(cell, float) or _TENOR.fullmatch(text) or _NUMBER.fullmatch(text))


def _years(cell: Any, as_of: str | date | None, sign: int) -> float:
    text = str(cell).strip()
    if is_blank(cell):
        return math.nan
    if tenor := _TENOR.fullmatch(text):
        return float(tenor[1]) * _YEARS[tenor[2].lower()]
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    day = read_day(cell)
    if as_of is None:
        raise FeynkacError("dates need the day from which they count; give --as-of, or years")
    days, now = (day - read_day(as_of)).days, read_time(as_of, UTC)
    if now.time() != time(0) and (then := read_time(cell, UTC)).time() != time(0):
        return sign * years_between(now, then)
    if now.time() != time(0) and sign > 0 and 0 <= days < _NEAR:
        raise FeynkacError("--as-of has a time, so a date this near needs one too; for whole days, give neither")
    return sign * days / 365


def _periods(expiry: date, today: date, a_year: float) -> float:
    days = (expiry - today).days
    if a_year == EACH_WEEKDAY:
        return float(np.busday_count(today + timedelta(1), expiry + timedelta(1)))
    if days <= 0 or 12 % a_year:
        return days / 7 if a_year == EACH_WEEK else days / 365 * a_year
    months, whole = round(12 / a_year), 0
    while (last := _months_before(expiry, (whole + 1) * months)) > today:
        whole += 1
    following = _months_before(expiry, whole * months)
    return whole + (following - today) / (following - last)


def _months_before(day: date, months: int) -> date:
    """A month's last day goes to a month's last day."""
    year, month = divmod(12 * day.year + day.month - 1 - months, 12)
    length = monthrange(year, month + 1)[1]
    return date(year, month + 1, length if day.day == monthrange(day.year, day.month)[1] else min(day.day, length))

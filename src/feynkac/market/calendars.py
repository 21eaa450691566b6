"""A trade's dates before its expiry, which run back from it in months, weeks or weekdays."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from feynkac.market.dates import read_day
from feynkac.market.times import dated_cells, is_date

EACH_WEEKDAY, EACH_WEEK = 252, 52
"""As numbers a year."""

_ON_A_CALENDAR = (1, 2, 3, 4, 6, 12, EACH_WEEK, EACH_WEEKDAY)


@dataclass(frozen=True, eq=False)
class Calendar:
    days: np.ndarray
    """From today to each date: the last one that is past, which may be today's, and all that are to come."""

    @property
    def periods(self) -> float:
        """How many are still to run. The current one counts in part."""
        return len(self.days) - 2 + self.days[1] / (self.days[1] - self.days[0])

    def even_start(self, dates: int) -> float:
        """The day on which so many evenly spaced dates begin, if a Brownian motion's mean over them varies as much as
        over the calendar's last ones. Weekends make those uneven."""
        days, shares = np.maximum(self.days[-dates:], 0), np.linspace(0, 1, dates)
        weights = np.arange(2 * dates - 1, 0, -2)
        return max(float(weights @ (days - shares * days[-1]) / (weights @ (1 - shares))), 0.0)


def calendars(expiries: Any, today: date, a_year: Any) -> np.ndarray:
    """Each trade's `Calendar`. None unless its expiry is a date to come, and so many dates a year fit a calendar."""

    @cache
    def of_one(cell: Any, a_year: float) -> Calendar | None:
        if a_year not in _ON_A_CALENDAR or not is_date(cell) or read_day(cell) <= today:
            return None
        days: list[int] = []
        for day in _backwards(read_day(cell), round(a_year)):
            days.append((day - today).days)
            if day <= today:
                break
        return Calendar(np.array(days[::-1]))

    return np.vectorize(of_one, [object])(dated_cells(expiries), a_year)


def _backwards(expiry: date, a_year: int) -> Iterator[date]:
    yield expiry
    for number in count(1):
        if a_year == EACH_WEEK:
            yield expiry - timedelta(weeks=number)
        elif a_year != EACH_WEEKDAY:
            yield _months_before(expiry, number * 12 // a_year)
        elif (day := expiry - timedelta(days=number)).weekday() < 5:
            yield day


def _months_before(day: date, months: int) -> date:
    """A month's last day goes to a month's last day."""
    year, month = divmod(12 * day.year + day.month - 1 - months, 12)
    length = monthrange(year, month + 1)[1]
    return date(year, month + 1, length if day.day == monthrange(day.year, day.month)[1] else min(day.day, length))

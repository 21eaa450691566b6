"""Dates and times as files spell them, and the hours of New York's exchanges."""

import re
from collections.abc import Container
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from feynkac.errors import FeynkacError

OPEN, CLOSE = time(9, 30), time(16)

_NEW_YORK = ZoneInfo("America/New_York")
_ZONE = re.compile(r"\[?\b(?:(?:GMT|UTC)(?:([-+−])(\d\d?)(?::?(\d\d))?)|E[SD]?T|H[NA]E)\b\]?")
_TIME = re.compile(r"\d\s?[:h]\s?\d\d|\d\s*[ap]\.?m\b|\s\d\d?\.\d\d\s*$", re.IGNORECASE)


@lru_cache(maxsize=1024)
def readings(text: str) -> tuple[datetime, ...]:
    """What a date in any language could mean, as a time in New York. 06/07/2025 has two readings."""
    import dateparser

    zone = _ZONE.search(text)
    bare = re.sub(r"\b([ap])\.\s+m\.", r"\1m", _ZONE.sub(" ", text)).strip()
    bare = re.sub(r"^(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", bare)
    orders = ["YMD"] if re.match(r"\d{4}", bare) else ["MDY", "DMY"]
    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    found = {dateparser.parse(bare[:200], settings=settings | {"DATE_ORDER": order}) for order in orders}
    moments = [moment for moment in found if moment and 1900 < moment.year < 2200]
    if not moments:
        raise FeynkacError(f"{text[:40]!r} is not a whole date")
    return tuple(sorted(in_new_york(each.replace(tzinfo=each.tzinfo or _offset(zone))) for each in moments))


def only(text: object, moments: tuple[datetime, ...]) -> datetime:
    if len(moments) > 1:
        choices = " or ".join(str(moment.date()) for moment in moments)
        raise FeynkacError(f"{str(text)!r} could be {choices}; write it as year-month-day")
    return moments[0]


def read_moment(given: str | date) -> datetime:
    """A time in New York. A day alone stands for its close, or for the last close before it."""
    if isinstance(given, datetime):
        return in_new_york(given)
    text = str(given).strip()
    moment = only(text, readings(text))
    has_time = _TIME.search(_ZONE.sub("", text)) or moment.time() != time(0)
    return moment if has_time else last_traded(datetime.combine(moment.date(), CLOSE))


def last_traded(moment: datetime) -> datetime:
    """When the quotes that are shown at this time were made. Index options also trade in the night before the open."""
    day = moment.date()
    while day.weekday() >= 5 or day in _holidays():
        day -= timedelta(days=1)
    return min(moment, datetime.combine(day, CLOSE))


def years_between(start: datetime, end: datetime) -> float:
    """By New York's clocks, so that close to close is whole days."""
    return (end - start) / timedelta(days=365)


def in_new_york(moment: datetime) -> datetime:
    return moment.astimezone(_NEW_YORK).replace(tzinfo=None) if moment.tzinfo else moment


def _offset(zone: re.Match[str] | None) -> tzinfo | None:
    if zone is None or not zone[1]:
        return None
    offset = timedelta(hours=int(zone[2]) % 24, minutes=int(zone[3] or 0) % 60)
    return timezone(offset if zone[1] == "+" else -offset)


@cache
def _holidays() -> Container[date]:
    import holidays

    return holidays.financial_holidays("NYSE")

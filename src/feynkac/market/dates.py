"""Dates and times as files spell them, and the hours of New York's exchanges. Times are naive, in a stated zone."""

import re
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from feynkac.errors import FeynkacError

OPEN, CLOSE = time(9, 30), time(16)

NEW_YORK = ZoneInfo("America/New_York")
_ZONE = re.compile(r"\[?\b(?:(?:GMT|UTC)(?:([-+−])(\d\d?)(?::?(\d\d))?)?|E[SD]?T|H[NA]E)\b\]?")
_TIME = re.compile(r"\d\s?[:h]\s?\d\d|\d\s*[ap]\.?m\b|\s\d\d?\.\d\d\s*$", re.IGNORECASE)


@lru_cache(maxsize=1024)
def readings(text: str, home: tzinfo = NEW_YORK) -> tuple[datetime, ...]:
    """What a date in any language could mean, as a time at `home`. 06/07/2025 has two readings."""
    with suppress(ValueError):
        if 1900 < (moment := datetime.fromisoformat(text)).year < 2200:
            return (in_zone(moment, home),)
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
    return tuple(sorted(in_zone(each.replace(tzinfo=each.tzinfo or _offset(zone)), home) for each in moments))


def only(text: object, moments: tuple[datetime, ...]) -> datetime:
    if len(moments) > 1:
        choices = " or ".join(str(moment.date()) for moment in moments)
        raise FeynkacError(f"{str(text)!r} could be {choices}; write it as year-month-day")
    return moments[0]


def read_moment(given: str | date) -> datetime:
    """A time in New York. A day alone stands for its close, or for the last close before it."""
    moment = read_time(given, NEW_YORK)
    return moment if has_time(given) else last_traded(datetime.combine(moment.date(), CLOSE))


def read_time(given: object, home: tzinfo) -> datetime:
    """As it is written, with midnight for a day alone."""
    text = str(given).strip()
    return only(text, readings(text, home))


def has_time(given: object) -> bool:
    return bool(_TIME.search(_ZONE.sub("", str(given)))) or read_time(given, NEW_YORK).time() != time(0)


def read_day(given: object) -> date:
    """The day as it is written, whatever its zone."""
    if isinstance(given, date):
        return given.date() if isinstance(given, datetime) else given
    iso = re.match(r"\s*\d{4}-\d\d-\d\d(?=[T ]|$)", str(given))
    return read_time(iso[0] if iso else given, NEW_YORK).date()


def last_traded(moment: datetime) -> datetime:
    """When the quotes that are shown at this time were made. Index options also trade in the night before the open."""
    day = moment.date()
    while day.weekday() >= 5 or day in _holidays():
        day -= timedelta(days=1)
    return min(moment, datetime.combine(day, CLOSE))


def years_between(start: datetime, end: datetime) -> float:
    """By New York's clocks, so that close to close is whole days."""
    return (end - start) / timedelta(days=365)


def in_zone(moment: datetime, home: tzinfo) -> datetime:
    return moment.astimezone(home).replace(tzinfo=None) if moment.tzinfo else moment


def _offset(zone: re.Match[str] | None) -> tzinfo | None:
    if zone is None:
        return None
    if not zone[1]:
        return UTC if re.search("GMT|UTC", zone[0]) else NEW_YORK
    offset = timedelta(hours=int(zone[2]) % 24, minutes=int(zone[3] or 0) % 60)
    return timezone(offset if zone[1] == "+" else -offset)


@cache
def _holidays() -> Container[date]:
    import holidays

    return holidays.financial_holidays("NYSE")

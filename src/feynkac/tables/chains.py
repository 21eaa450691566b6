"""CBOE's option-chain downloads: title rows, then a call and a put side by side for each expiry and strike."""

import datetime
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

import numpy as np
from dateutil import parser

from feynkac.errors import FeynkacError
from feynkac.tables.header import Header
from feynkac.tables.reading import Table

CHAIN_NAMES = ("Expiration Date", "Calls", "Puts")

_SYMBOL = re.compile(r"(\d{6})[CP]\d{8}")


@dataclass(frozen=True)
class Chain:
    label: str
    underlying: str
    date: datetime.date
    columns: dict[str, list[Any]]
    """One entry for each option: place, symbol, expiry, maturity, right, strike, bid and ask."""


def read_chain(label: str, header: Header) -> Chain:
    labels = [str(cell).strip().casefold() for cell in header.cells]

    def after(start: int, name: str) -> int:
        if name not in labels[start:]:
            raise FeynkacError(f"{label}: the chain has no column {name} after {header.cells[start]}")
        return labels.index(name, start)

    symbols = {"call": labels.index("calls"), "put": labels.index("puts")}
    numeric = {after(start, side): f"{right} {side}" for right, start in symbols.items() for side in ("bid", "ask")}
    if len(numeric) < 4:
        raise FeynkacError(f"{label}: calls and puts each need their own columns Bid and Ask")
    underlying, date = _titles(label, header)
    table = Table(
        label,
        Header(header.grid, header.row, header.cells, {**numeric, after(0, "strike"): "strike"}),
        numeric.values(),
    )
    whole, found = table.whole(), []
    texts = dict(zip([str(name).strip().casefold() for name in table.header], whole.cells, strict=True))
    for index, row in enumerate(whole.rows):
        try:
            expiry = _date(texts["expiration date"][index], str(texts["calls"][index]))
        except FeynkacError as error:
            raise FeynkacError(f"{label}, row {row}: {error}") from error
        for right in symbols:
            found.append(
                {
                    "place": f"{label}, row {row}, {right}",
                    "symbol": str(texts[f"{right}s"][index]).strip(),
                    "expiry": expiry.isoformat(),
                    "maturity": (expiry - date).days / 365,
                    "right": right,
                    "strike": whole.numbers["strike"][index],
                    **{side: np.nan_to_num(whole.numbers[f"{right} {side}"][index]) for side in ("bid", "ask")},
                }
            )
    return Chain(label, underlying, date, {name: [option[name] for option in found] for name in found[0]})


def _titles(label: str, header: Header) -> tuple[str, datetime.date]:
    titles = [cells for _, cells in takewhile(lambda row: row[0] < header.row, header.grid.rows())]
    names = [
        str(cells[0]).strip() for cells in titles if any(str(c).strip().lower().startswith("last:") for c in cells)
    ]
    for cell in (str(cell).strip() for cells in titles for cell in cells):
        if match := re.match(r"date:\s*(.+?)(\s+at\s.*)?$", cell, re.IGNORECASE):
            try:
                return (names or [""])[0], _date(match[1], "")
            except FeynkacError as error:
                raise FeynkacError(f"{label}, title: {error}") from error
    raise FeynkacError(
        f'{label}: maturities need the day of the quotes; keep the title row "Date: ..." of the download'
    )


def _date(cell: Any, symbol: str) -> datetime.date:
    """An option's symbol holds its expiry, which settles whether 06/07 is in June or July."""
    readings = _readings(str(cell).strip())
    if len(readings) > 1 and (match := _SYMBOL.search(symbol)):
        readings = tuple(date for date in readings if f"{date:%y%m%d}" == match[1]) or readings
    if len(readings) > 1:
        raise FeynkacError(f"{str(cell)!r} could be {' or '.join(map(str, readings))}; write it as year-month-day")
    return readings[0]


@lru_cache(maxsize=256)
def _readings(text: str) -> tuple[datetime.date, ...]:
    orders = [False] if re.match(r"\d{4}", text) else [False, True]
    try:
        # Two defaults show a date that lacks its day or its year.
        dates, again = (
            sorted({parser.parse(text, default=default, dayfirst=order, ignoretz=True).date() for order in orders})
            for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2))
        )
    except (ValueError, OverflowError) as error:
        raise FeynkacError(f"{text[:40]!r} is not a date") from error
    if dates != again:
        raise FeynkacError(f"{text[:40]!r} is not a whole date")
    return tuple(dates)

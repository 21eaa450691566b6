"""CBOE's option-chain downloads: title rows, then a call and a put side by side for each expiry and strike."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.market import dates
from feynkac.market.exercise import settlement
from feynkac.tables.dialect import Dialect
from feynkac.tables.header import Header
from feynkac.tables.reading import Table

CHAIN_NAMES = ("Expiration Date", "Calls", "Puts")
_SIDES = ("call bid", "call ask", "put bid", "put ask")


@dataclass(frozen=True)
class Chain:
    label: str
    underlying: str
    spot: float
    """The title's last price, or NaN."""
    quoted: datetime
    """When its quotes were made, in New York."""
    columns: dict[str, list[Any]]
    """One entry for each option: place, symbol, expiry, settles, right, strike, bid and ask."""


def read_chain(label: str, header: Header, dialect: Dialect, as_of: datetime | None) -> Chain:
    table = Table(label, replace(header, known=_numeric_columns(label, header)), dialect, _SIDES)
    table.report_omissions(from_row=header.row)
    whole, found = table.whole(), []
    texts = dict(zip([str(name).strip().casefold() for name in table.header], whole.cells, strict=True))
    for index, row in enumerate(whole.rows):
        for right in ("call", "put"):
            symbol = str(texts[f"{right}s"][index]).strip()
            with located(f"{label}, row {row}"):
                settles = settlement(texts["expiration date"][index], symbol)
            found.append(
                {
                    "place": f"{label}, row {row}, {right}",
                    "symbol": symbol,
                    "expiry": settles.date().isoformat(),
                    "settles": settles,
                    "right": right,
                    "strike": whole.numbers["strike"][index],
                    **{side: np.nan_to_num(whole.numbers[f"{right} {side}"][index]) for side in ("bid", "ask")},
                }
            )
    above = takewhile(lambda row: row[0] < header.row, header.grid.rows())
    titles = [[str(cell).strip() for cell in cells] for _, cells in above]
    underlying = next((cells[0] for cells in titles if any(cell.lower().startswith("last:") for cell in cells)), "")
    columns = {name: [option[name] for option in found] for name in found[0]}
    return Chain(label, underlying, _last_price(titles), as_of or _time_of_quotes(label, titles), columns)


def _numeric_columns(label: str, header: Header) -> dict[int, str]:
    labels = [str(cell).strip().casefold() for cell in header.cells]

    def after(start: int, name: str) -> int:
        if name not in labels[start:]:
            raise FeynkacError(f"{label}: the chain has no column {name} after {header.cells[start]}")
        return labels.index(name, start)

    symbols = {"call": labels.index("calls"), "put": labels.index("puts")}
    numeric = {after(start, side): f"{right} {side}" for right, start in symbols.items() for side in ("bid", "ask")}
    if len(numeric) < 4:
        raise FeynkacError(f"{label}: calls and puts each need their own columns Bid and Ask")
    return {**numeric, after(0, "strike"): "strike"}


def _last_price(titles: list[list[str]]) -> float:
    found = (re.fullmatch(r"last:\s*(\d+(\.\d+)?)", cell.lower()) for cells in titles for cell in cells)
    return next((float(match[1]) for match in found if match), 0.0) or np.nan


def _time_of_quotes(label: str, titles: list[list[str]]) -> datetime:
    for cells in titles:
        # Saved again without its quotes, the date is spread over several cells.
        if match := re.search(r"\bdate:\s*(.+?)(,\s*(bid|ask|size|volume):.*)?$", ", ".join(cells), re.IGNORECASE):
            try:
                return dates.last_traded(dates.read_moment(match[1].rstrip(", ")))
            except FeynkacError as error:
                raise FeynkacError(f"{label}, title: {error}; or state the time with --as-of") from error
    raise FeynkacError(
        f'{label}: maturities need the day of the quotes; keep the title row "Date: ..." of the download, '
        "or give --as-of"
    )

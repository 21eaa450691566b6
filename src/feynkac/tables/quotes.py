"""Files of option quotes as one surface: plain tables, and the chains of CBOE, yfinance and Deribit."""

import json
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.files import PathLike
from feynkac.market import dates, listings
from feynkac.market.conditions import check_heading
from feynkac.market.curves import Curve
from feynkac.market.features import EARLY_EXERCISE, NOT_VANILLA
from feynkac.market.quotes import NUMERIC, QUOTED, Dropped, Quotes
from feynkac.names import columns_named
from feynkac.tables.chains import CHAIN_NAMES, Chain, read_chain
from feynkac.tables.dialect import Dialect
from feynkac.tables.grids import label_of, read_grids
from feynkac.tables.header import Header, find_header
from feynkac.tables.reading import Table, report_sheets
from feynkac.tables.trades import columns_of

Columns = dict[str, list[Any]]

_MAX_JSON_BYTES = 2**27
# Such a column tells a table's kind, whatever others have been added to it.
_LISTED = ("contractSymbol", "instrument_name")


def read_quotes(
    *sources: PathLike,
    as_of: str | date | None = None,
    exercise: str | None = None,
    spot: float | None = None,
    rate: float | None = None,
    dividend: float | None = None,
    curve: Curve | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Quotes:
    """Read quotes for `market.fit`. Several files make one surface.

    `as_of` is when they were made, in New York time or for Deribit in UTC, unless it has a zone. It replaces the time
    that a chain gives, and lets a plain table have `expiry` in place of `maturity`. `sheet` and `decimal` are as for
    any table, and the rest as for `Quotes.from_table`.
    """
    if not sources:
        raise FeynkacError("give at least one file of quotes")
    with located("as_of"):
        moment = None if as_of is None else dates.read_moment(as_of)
    options: dict[str, Any] = {"as_of": as_of, "spot": spot, "rate": rate, "dividend": dividend, "curve": curve}
    dialect, chains = Dialect(sheet, decimal), []
    # Tables of one kind are joined first, since parity may need calls from one and puts from another.
    tables: dict[frozenset[str], tuple[Columns, list[str]]] = {}
    for source in map(str, sources):
        if source.lower().endswith(".json"):
            columns, places = _read_json(source)
        elif "Calls" in (header := _find_header(source, dialect)).known.values():
            chains.append(read_chain(label_of(source), header, dialect, moment))
            continue
        else:
            table = Table(label_of(source), header, dialect, (*QUOTED, *listings.NUMERIC, "dividend"))
            exercise = _exercise_in_headings(table, exercise)
            columns, places = _read_plain(table)
        joined, all_places = tables.setdefault(frozenset(columns_named(columns, _LISTED) or columns), ({}, []))
        for name in {**joined, **columns}:
            joined.setdefault(name, [None] * len(all_places)).extend(columns.get(name, [None] * len(places)))
        all_places.extend(places)
    plain = [Quotes.from_table(columns, places.__getitem__, exercise, **options) for columns, places in tables.values()]
    return Quotes.join([*plain, *([_surface(chains, exercise, options)] if chains else [])])


def _find_header(source: str, dialect: Dialect) -> Header:
    grids = read_grids(source, dialect.sheet)
    with located(label_of(source)):
        # Bid and ask stand twice in a chain, so they cannot help to find its header.
        header = find_header(grids, {*NUMERIC, *listings.NUMERIC, *CHAIN_NAMES} - {"bid", "ask"})
        if set(CHAIN_NAMES) - set(header.known.values()):
            header = find_header(grids, {*NUMERIC, *listings.NUMERIC})
    report_sheets(label_of(source), grids, header)
    return header


def _exercise_in_headings(table: Table, exercise: str | None) -> str | None:
    """A title may say that the options are American. Any other product is refused."""
    for place, text in table.headings():
        check_heading(text, NOT_VANILLA[exercise != "european" :], place)
        try:
            check_heading(text, [EARLY_EXERCISE], place)
        except FeynkacError:
            exercise = "american"
    return exercise


def _read_plain(table: Table) -> tuple[Columns, list[str]]:
    """The columns, and each row's place."""
    table.report_omissions()
    whole = table.whole()
    columns: Columns = {}
    for label, cells in columns_of(table, whole).items():
        columns[label if label.casefold() in columns else label.casefold()] = cells
    return columns, [f"{table.label}, row {row}" for row in whole.rows]


def _read_json(source: str) -> tuple[Columns, list[str]]:
    """Deribit's answer as it comes, a list of answers, or a list of the records within them."""
    try:
        with Path(source).open("rb") as file:
            data = json.loads(file.read(_MAX_JSON_BYTES))
    except OSError as error:
        raise FeynkacError(f"cannot read {source}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise FeynkacError(f"{source}: this is not JSON of up to {_MAX_JSON_BYTES:,} bytes ({error})") from error
    answers = [each.get("result", each) if isinstance(each, dict) else each for each in _as_list(data)]
    records = [record for answer in answers for record in _as_list(answer)]
    if not (records and all(isinstance(record, dict) for record in records)):
        raise FeynkacError(f'{source}: expected a list of quotes, alone or under "result"')
    names = dict.fromkeys(
        name for record in records for name, value in record.items() if not isinstance(value, dict | list)
    )
    columns = {name.casefold(): [record.get(name) for record in records] for name in names}
    return columns, [f"{source}, quote {number + 1}" for number in range(len(records))]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _surface(chains: list[Chain], exercise: str | None, options: dict[str, Any]) -> Quotes:
    first = chains[0]
    for chain in chains:
        if (chain.underlying.casefold(), chain.quoted.date()) != (first.underlying.casefold(), first.quoted.date()):
            both = " and ".join(f"{each.label} is {each.underlying} on {each.quoted.date()}" for each in (first, chain))
            raise FeynkacError(f"one surface needs one underlying and one day, but {both}")
    columns = {name: [cell for chain in chains for cell in chain.columns[name]] for name in first.columns}
    # One time for all files, so that an expiry has one maturity.
    quoted = max(chain.quoted for chain in chains)
    columns["maturity"] = [dates.years_between(quoted, settles) for settles in columns.pop("settles")]
    places, dropped = columns.pop("place"), []
    kept: dict[tuple[Any, ...], int] = {}
    for row, option in enumerate(
        zip(*(columns[name] for name in ("symbol", "expiry", "right", "strike")), strict=True)
    ):
        if kept.setdefault(option, row) != row:
            dropped.append(Dropped(places[row], "the same option is quoted earlier"))
    rows = list(kept.values())
    table = {name: [cells[row] for row in rows] for name, cells in columns.items()}
    spot = max(chains, key=lambda chain: chain.quoted).spot
    whole = table | {"underlying": first.underlying} | ({} if np.isnan(spot) else {"spot": spot})
    quotes = Quotes.from_table(whole, lambda index: places[rows[index]], exercise, **options)
    return replace(quotes, dropped=dropped + quotes.dropped)

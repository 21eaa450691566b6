"""Files of option quotes, plain tables or CBOE chains, as one surface."""

from dataclasses import replace
from datetime import date, datetime
from typing import Any

from feynkac.errors import FeynkacError, located
from feynkac.files import PathLike
from feynkac.market.conditions import check_heading
from feynkac.market.exercise import check_exercise
from feynkac.market.features import NOT_VANILLA
from feynkac.market.quotes import NUMERIC, QUOTED, Dropped, Quotes
from feynkac.tables import dates
from feynkac.tables.chains import CHAIN_NAMES, Chain, read_chain, settlement
from feynkac.tables.dialect import Dialect
from feynkac.tables.grids import label_of, read_grids
from feynkac.tables.header import Header, find_header
from feynkac.tables.reading import Table, report_sheets
from feynkac.tables.trades import columns_of

Columns = dict[str, list[Any]]


def read_quotes(
    *sources: PathLike,
    as_of: str | date | None = None,
    exercise: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Quotes:
    """Read European quotes for `market.fit`. Several files make one surface.

    `as_of` is when they were made, in New York time unless it has a zone. It replaces the date in a chain's title, and
    lets a plain table have `expiry` in place of `maturity`. `exercise="european"` vouches for options that look
    American. `sheet` and `decimal` are as for any table.
    """
    if not sources:
        raise FeynkacError("give at least one file of quotes")
    check_exercise(exercise)
    with located("as_of"):
        moment = None if as_of is None else dates.read_moment(as_of)
    dialect, chains = Dialect(sheet, decimal), []
    # Tables with the same columns are joined first, since parity may need calls from one and puts from another.
    tables: dict[frozenset[str], tuple[Columns, list[str]]] = {}
    for source in map(str, sources):
        label, header = label_of(source), _find_header(source, dialect)
        if "Calls" in header.known.values():
            chains.append(read_chain(label, header, dialect, moment))
            continue
        columns, places = _read_plain(Table(label, header, dialect, QUOTED), moment)
        joined, all_places = tables.setdefault(frozenset(columns), ({name: [] for name in columns}, []))
        all_places.extend(places)
        for name, cells in columns.items():
            joined[name].extend(cells)
    plain = [Quotes.from_table(columns, places.__getitem__, exercise) for columns, places in tables.values()]
    return Quotes.join([*plain, *([_surface(chains, exercise)] if chains else [])])


def _find_header(source: str, dialect: Dialect) -> Header:
    grids = read_grids(source, dialect.sheet)
    with located(label_of(source)):
        # Bid and ask stand twice in a chain, so they cannot help to find its header.
        header = find_header(grids, {*NUMERIC, *CHAIN_NAMES} - {"bid", "ask"})
        if set(CHAIN_NAMES) - set(header.known.values()):
            header = find_header(grids, NUMERIC)
    report_sheets(label_of(source), grids, header)
    return header


def _read_plain(table: Table, as_of: datetime | None) -> tuple[Columns, list[str]]:
    """The columns, and each row's place."""
    table.report_omissions()
    for place, text in table.headings():
        check_heading(text, NOT_VANILLA, place)
    whole = table.whole()
    columns: Columns = {}
    places = [f"{table.label}, row {row}" for row in whole.rows]
    for label, cells in columns_of(table, whole).items():
        columns[label if label.casefold() in columns else label.casefold()] = cells
    if "maturity" not in columns and "expiry" in columns:
        if as_of is None:
            raise FeynkacError(f"{table.label}: expiries need the time of the quotes; give --as-of, or maturities")
        symbols, columns["maturity"] = columns.get("symbol", [""] * len(places)), []
        for place, expiry, symbol in zip(places, columns["expiry"], symbols, strict=True):
            with located(place):
                columns["maturity"].append(dates.years_between(as_of, settlement(expiry, str(symbol))))
    return columns, places


def _surface(chains: list[Chain], exercise: str | None) -> Quotes:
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
    quotes = Quotes.from_table(table | {"underlying": first.underlying}, lambda index: places[rows[index]], exercise)
    return replace(quotes, dropped=dropped + quotes.dropped)

"""Files of option quotes, plain tables or CBOE chains, as one surface."""

from dataclasses import replace
from typing import Any

from feynkac.errors import FeynkacError, located
from feynkac.files import PathLike
from feynkac.market.quotes import NUMERIC, QUOTED, Dropped, Quotes
from feynkac.tables.chains import CHAIN_NAMES, Chain, read_chain
from feynkac.tables.grids import open_grids
from feynkac.tables.header import find_header
from feynkac.tables.reading import Table, label_of
from feynkac.tables.trades import columns_of


def read_quotes(*sources: PathLike) -> Quotes:
    """Read European quotes for `market.fit`. Several files make one surface."""
    if not sources:
        raise FeynkacError("give at least one file of quotes")
    chains: list[Chain] = []
    # Tables with the same columns are joined first, since parity may need calls from one and puts from another.
    tables: dict[frozenset[str], dict[str, list[Any]]] = {}
    places: dict[frozenset[str], list[str]] = {}
    for source in map(str, sources):
        label = label_of(source)
        with open_grids(source, label) as grids:
            with located(label):
                # Bid and ask stand twice in a chain, so they cannot help to find its header.
                header = find_header(grids, {*NUMERIC, *CHAIN_NAMES} - {"bid", "ask"})
                if set(CHAIN_NAMES) - set(header.known.values()):
                    header = find_header(grids, NUMERIC)
            if "Calls" in header.known.values():
                chains.append(read_chain(label, header))
                continue
            table = Table(label, header, QUOTED)
            whole = table.whole()
        columns = {name.casefold(): cells for name, cells in columns_of(table, whole).items()}
        places.setdefault(key := frozenset(columns), []).extend(f"{label}, row {row}" for row in whole.rows)
        for name, cells in columns.items():
            tables.setdefault(key, {}).setdefault(name, []).extend(cells)
    plain = [Quotes.from_table(tables[key], places[key].__getitem__) for key in tables]
    return Quotes.join([*plain, *([_surface(chains)] if chains else [])])


def _surface(chains: list[Chain]) -> Quotes:
    first = chains[0]
    for chain in chains:
        if (chain.underlying.casefold(), chain.date) != (first.underlying.casefold(), first.date):
            both = " and ".join(f"{each.label} is {each.underlying} on {each.date}" for each in (first, chain))
            raise FeynkacError(f"one surface needs one underlying and one day, but {both}")
    columns = {name: [cell for chain in chains for cell in chain.columns[name]] for name in first.columns}
    places, dropped = columns.pop("place"), []
    kept: dict[tuple[Any, ...], int] = {}
    for row, option in enumerate(
        zip(*(columns[name] for name in ("symbol", "expiry", "right", "strike")), strict=True)
    ):
        if kept.setdefault(option, row) != row:
            dropped.append(Dropped(places[row], "the same option is quoted earlier"))
    rows = list(kept.values())
    table = {name: [cells[row] for row in rows] for name, cells in columns.items()}
    quotes = Quotes.from_table(table, lambda index: places[rows[index]])
    return replace(quotes, dropped=dropped + quotes.dropped)

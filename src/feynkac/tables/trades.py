"""Tables of trades, which hold words and dates beside their numbers, and the curves that go with them."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, located
from feynkac.files import PathLike
from feynkac.market import books
from feynkac.market.conditions import check_heading
from feynkac.market.curves import TIMES, YIELDS, Curve
from feynkac.market.products import product_for
from feynkac.market.products.base import Product
from feynkac.market.terms import BLANKS, Place, Terms, is_blank
from feynkac.model.model import Model
from feynkac.names import columns_named, match_names
from feynkac.tables.dialect import Dialect
from feynkac.tables.grids import Grid, label_of, read_grids
from feynkac.tables.header import Header, find_header
from feynkac.tables.numbers import is_number
from feynkac.tables.queries import check_clashes, row_place
from feynkac.tables.reading import Piece, Table, report_sheets
from feynkac.tables.writing import Columns, write_table

log = logging.getLogger("feynkac")

Answer = Callable[[Mapping[str, Any] | None, Place], Mapping[str, np.ndarray]]
"""A table's columns, and the wording of each row's place → the results."""

# A column of times is read as numbers, which is quicker, unless so many first rows show a date or a tenor in it.
_GLANCE = 2000


def all_terms(product: Product) -> Terms:
    """With those for which another model takes over."""
    return Terms([*product.terms.terms.values(), *(product.fuller[1] if product.fuller else ())])


def columns_of(table: Table, piece: Piece) -> dict[str, Any]:
    return dict(zip(_labels(table), piece.cells, strict=True))


def read_trade_table(source: str, product: Product, dialect: Dialect, supplied: Collection[str] = ()) -> Table:
    """A table of this product's trades. The user is told which of its columns play no part.

    Terms that are `supplied` from elsewhere, as by a curve, may have empty cells.
    """
    terms, label = all_terms(product), label_of(source)
    optional = terms.labels_of([*supplied, *(name for name, term in terms.terms.items() if term.blank is not None)])
    grids = read_grids(source, dialect.sheet)
    table = _table(label, grids, terms.numeric, _dated([terms]), dialect, optional)
    for place, text in table.headings():
        check_heading(text, product.features, place)
    read = [*terms.box.positions, *product.settled, *["underlying"] * bool(supplied)]
    _report_unread(table, [*read, *["expiry"] * ("maturity" not in match_names(_labels(table), ["maturity"]))])
    return table


def read_book_table(source: str, models: Mapping[str, Model], dialect: Dialect) -> Table:
    """It is read twice, since its products decide which columns hold numbers."""
    label, grids = label_of(source), read_grids(source, dialect.sheet)
    common = {"spot", "strike", "rate", *books.AMOUNTS}
    with located(label):
        first = Table(label, find_header(grids, common), dialect, common, BLANKS)
    whole = first.whole()
    products = columns_named(columns_of(first, whole), ["product"]).get("product", [])
    terms = [
        all_terms(product_for(m.problem)) for m, _ in books.models_of(products, models, row_place(first, whole.rows))
    ]
    numeric = common.union(*(each.numeric for each in terms))
    table = _table(label, grids, numeric, _dated(terms), dialect, numeric)
    assets = (f"underlying_{index}" for each in terms for index in range(each.terms["spot"].assets))
    own = [*books.OWN, *books.side_labels(columns_of(first, whole)), "expiry", *assets]
    _report_unread(table, [*own, *(name for each in terms for name in each.box.positions)])
    return table


def read_curve(
    source: PathLike, as_of: str | date | None = None, sheet: str | None = None, decimal: str | None = None
) -> Curve:
    """Read zero rates and dividend yields by `maturity`, `expiry` or `tenor`. Dates count from `as_of`."""
    label, dialect = label_of(str(source)), Dialect(sheet, decimal)
    table = _table(label, read_grids(str(source), sheet), {*YIELDS, *TIMES}, TIMES, dialect, YIELDS)
    whole = table.whole()
    return Curve.from_table(columns_of(table, whole), as_of, row_place(table, whole.rows))


def answer_trades(
    table: Table | None, at: Mapping[str, Any], results: list[str], answer: Answer, output: Path | None, as_json: bool
) -> None:
    """Write the table with `results` appended. With no table, `at` is its only row."""
    if table is None:
        given = [[value if np.ndim(value) == 0 else " ".join(map(str, value))] for value in at.values()]
        found = [np.ravel(column) for column in answer(None, lambda _: "--at").values()]
        write_table(output, [*at, *results], [[*given, *found]], as_json)
        return
    check_clashes(table.header, results)

    def pieces() -> Iterator[Columns]:
        for piece in table:
            found = answer(columns_of(table, piece), row_place(table, piece.rows))
            yield [*as_written(piece.cells, output, as_json), *found.values()]

    write_table(output, [*table.header, *results], pieces(), as_json)


def as_written(columns: Iterable[Any], output: Path | None, as_json: bool) -> list[Any]:
    """In a table of text, cells that were empty stay so. Other formats have their own way to write NaN."""

    def emptied(column: Any) -> Any:
        has_gaps = np.isnan(column).any() if isinstance(column, np.ndarray) else any(c != c for c in column)
        return ["" if cell != cell else cell for cell in np.asarray(column, object).tolist()] if has_gaps else column

    typed = as_json or (output is not None and output.suffix.lower() in (".json", ".parquet", ".xlsx"))
    return list(columns if typed else map(emptied, columns))


def _table(
    label: str,
    grids: list[Grid],
    numeric: set[str],
    dated: Collection[str],
    dialect: Dialect,
    optional: Collection[str],
) -> Table:
    with located(label):
        header = find_header(grids, numeric)
    report_sheets(label, grids, header)
    known = {i: name for i, name in header.known.items() if not (name in dated and _holds_words(header, i))}
    table = Table(label, replace(header, known=known), dialect, optional, BLANKS)
    table.report_omissions()
    return table


def _holds_words(header: Header, column: int) -> bool:
    below = (cells for row, cells in islice(header.grid.rows(), _GLANCE) if row > header.row and len(cells) > column)
    cells = (each[column] for each in below if any(map(is_number, each)))
    return any(not is_number(cell) and not is_blank(cell) and "#" not in str(cell) for cell in cells)


def _dated(terms: Iterable[Terms]) -> set[str]:
    return {name for each in terms for name, term in each.terms.items() if term.dates}


def _report_unread(table: Table, read: Collection[str]) -> None:
    labels = _labels(table)
    names = match_names(labels, set(read))
    if unread := [label.strip() or "(no name)" for label, name in zip(labels, names, strict=True) if not name]:
        log.warning("%s: these columns are passed through unread: %s.", table.label, ", ".join(unread))


def _labels(table: Table) -> list[str]:
    """The header as distinct texts, so that no column hides another."""
    labels = [str(label).strip() for label in table.header]
    for word in ("right", "barrier_type", "barrier_hit", "knocked_in", "fixings", "maturity"):
        if match_names(labels, {word}).count(word) > 1:
            raise FeynkacError(f"{table.label}: two columns are named {word}")
    distinct: dict[str, None] = {}
    for label in labels:
        while label in distinct:
            label += " "
        distinct[label] = None
    return list(distinct)

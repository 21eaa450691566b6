"""The terms of trades, from names and words as people write them to checked numbers."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from feynkac.arrays import as_floats
from feynkac.batches import Rows
from feynkac.errors import FeynkacError, abridge
from feynkac.names import match_names
from feynkac.problem.box import Box, Input

Place = Callable[[int], str]
"""A row → its place, in words."""

BLANKS = ("", "-", "--", "nan", "na", "n/a")
"""What people and programs write for a cell with no value."""

_HUGE = 1e100
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z])(?=\d)")
_LIKE_DIVIDEND = r"\bdiv(?!is)|dvd|yield|^(q|rf)$|foreign|carry|borrow|\brepo(?!r)"


def by_index(row: int) -> str:
    return f"row {row}"


@dataclass(frozen=True)
class Term:
    """A column of a table of trades, or with `assets` one for each asset."""

    name: str
    low: float = 1 / _HUGE
    high: float = _HUGE
    assets: int = 0
    words: Mapping[str, float] | None = None
    """The number that each word stands for, if the column holds words."""
    or_number: bool = False
    """Whether a column of words may hold numbers too."""
    default: float | None = None
    """It need not lie in the range, and then stands for a term that is not given."""
    may_be_blank: bool = True
    """Whether an empty cell takes the default."""
    dates: int = 0
    """If it is a time that a date may stand for: 1 for years until that date, and −1 for years since."""
    misnomer: str = "(?!)"
    """A pattern for labels that may have been meant for this term. Beside one, the default is not taken."""

    def allows(self, values: np.ndarray) -> bool:
        if values.size == 1:
            return self.low <= values.item() <= self.high or values.item() == self.default
        return not self.refuses(values).any()

    def refuses(self, values: np.ndarray) -> np.ndarray:
        return ((values < self.low) | (values > self.high)) & (values != self.default)

    @property
    def blank(self) -> float | None:
        """What an empty cell stands for."""
        return self.default if self.may_be_blank else None

    def complain(self, column: str, value: float) -> str:
        least = "above 0" if self.low == 1 / _HUGE else f"at least {self.low:g}"
        most = f" and at most {self.high:g}" if self.high < _HUGE else ""
        hint = "; write 5% as 0.05" if self.high == 1 and abs(value) > 1 else ""
        return f"{column} must be {least}{most}, not {value:g}{hint}"


RIGHT = Term("right", -1, 1, words={"call": 1, "put": -1, "c": 1, "p": -1})
STRIKE, MATURITY, RATE = Term("strike"), Term("maturity", 0, 100, dates=1), Term("rate", -1, 1)


def flag(name: str) -> Term:
    """Yes or no, and no by default."""
    yes, no = dict.fromkeys(("yes", "true", "y", "1"), 1), dict.fromkeys(("no", "false", "n", "0"), 0)
    return Term(name, 0, 1, words=yes | no, default=0.0)


def any_number(name: str, count: int = 0) -> Term:
    return Term(name, -_HUGE, _HUGE, count)


def dividend(assets: int = 0) -> Term:
    return Term("dividend", -1, 1, assets, default=0.0, misnomer=_LIKE_DIVIDEND)


def words_of(label: object) -> str:
    """In lower case, with single spaces in place of punctuation and between camelCase words."""
    return _BETWEEN_WORDS.sub(" ", str(label)).casefold().strip()


def plain_word(cell: Any) -> str:
    """Without case or punctuation, so that Down-and-Out is down_out."""
    return re.sub(r"[\W_]|and", "", str(cell).casefold())


def as_cells(column: Any) -> np.ndarray:
    """A column as an array of objects, in which a masked entry is None."""
    cells = np.asarray(column, object)
    return np.where(np.ma.getmaskarray(column), np.array(None), cells) if np.ma.isMaskedArray(column) else cells


def is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip().casefold() in (*BLANKS, "<na>", "nat")


def or_else(column: Any, default: Any) -> Any:
    """With the default, which may be one for each row, in place of empty cells."""
    if isinstance(column, float | int):
        return default if column != column else column
    if not np.ma.isMaskedArray(column) and (array := np.asarray(column)).dtype.kind in "fiu":
        return np.where(np.isnan(array), default, array) if np.isnan(array).any() else array
    cells = as_cells(column)
    return np.where(np.vectorize(is_blank, [bool])(cells), default, cells).tolist()


def numbers_in(columns: Mapping[str, Any], name: str, default: float = math.nan) -> np.ndarray:
    """A column's numbers, with the default where it is empty or missing."""
    return as_floats(name, or_else(columns.get(name, math.nan), default))


def read_words(term: Term, cells: Any, place: Place) -> Any:
    words = term.words or {}
    if isinstance(cells, str) and cells in words:
        return float(words[cells])
    known, given = {plain_word(word): number for word, number in words.items()}, as_cells(cells)
    texts = list(map(str, given.flat))

    def read(text: str) -> float:
        if term.blank is not None and is_blank(None if text == "None" else text):
            return term.blank
        if number := re.fullmatch(r"\s*(\d+)([.,]0*)?\s*", text):
            return float(number[1]) if term.or_number else known.get(number[1], math.nan)
        # A spreadsheet's error, such as #N/A, is no word.
        return math.nan if "#" in text or re.search(r"\d", text) else known.get(plain_word(text), math.nan)

    distinct = {text: read(text) for text in set(texts)}
    numbers = np.fromiter(map(distinct.__getitem__, texts), float, len(texts))
    for row in np.flatnonzero(np.isnan(numbers))[:1]:
        choices = " or ".join(["a whole number"] * term.or_number + [word for word in words if len(word) > 1])
        raise FeynkacError(f"{place(row)}: {term.name} must be {choices}, not {texts[row][:40]!r}")
    return numbers.reshape(given.shape)


@lru_cache(maxsize=32)
def _layout(assets: tuple[tuple[str, int], ...]) -> Box:
    """Its ranges are not used: a term's are checked in other words."""
    shapes = {name: (count,) if count else () for name, count in assets}
    return Box(Input(name, np.zeros(shape), np.ones(shape)) for name, shape in shapes.items())


class Terms:
    """A product's terms. A *trade* is one flat vector with all of their columns."""

    def __init__(self, terms: Iterable[Term]):
        self.terms = {term.name: term for term in terms}
        self.box = _layout(tuple((name, term.assets) for name, term in self.terms.items()))
        self.of_column = [term for term in self.terms.values() for _ in range(term.assets or 1)]

    @property
    def numeric(self) -> set[str]:
        """The labels under which a table holds numbers."""
        return {label for label in self.box.positions if label not in self.terms or not self.terms[label].words}

    def labels_of(self, names: Iterable[str]) -> set[str]:
        """These terms, and their assets' columns."""
        return {label for name in names if name in self.terms for label in (name, *self.box.inputs[name].columns)}

    def rows(
        self,
        table: Any,
        named: Mapping[str, Any],
        place: Place,
        complete: Callable[[dict[str, Any]], None] | None = None,
    ) -> Rows:
        """The trades. In a table, a column named after an array serves all its assets.

        `complete` may change the values by name, before they are read as numbers.
        """
        values: dict[str, Any] = self.box.merge(table, named)
        if complete:
            complete(values)
        others = []
        if table is not None:
            names = match_names(table, self.box.positions)
            others = [str(label) for label, name in zip(table, names, strict=True) if not name]
        for name, term in self.terms.items():
            if term.blank is not None and not term.words:
                values |= {key: or_else(values[key], term.blank) for key in self.labels_of([name]) & values.keys()}
            if term.assets and name in values and name not in named and np.ndim(values[name]) == 1:
                values |= dict.fromkeys(self.box.inputs[name].columns, values.pop(name))
            if term.words and name in values:
                values[name] = read_words(term, values[name], place)
            for label in others:
                if term.assets and re.fullmatch(rf"{name}[_ ]?\d+", label.strip(), re.IGNORECASE):
                    raise FeynkacError(
                        f"the column {label} names no asset: there are {term.assets}, {name}_0 to "
                        f"{name}_{term.assets - 1}; for another number, train or simulate with --set d=NUMBER"
                    )
        for name, term in self.terms.items():
            if term.default is not None and values.keys().isdisjoint([name, *self.box.columns[self.box.slices[name]]]):
                for label in (label for label in others if re.search(term.misnomer, words_of(label))):
                    raise FeynkacError(
                        f"there is no column {name}, but there is {label}; rename it, or give {name} too"
                    )
                values[name] = term.default
        trades = self.box.rows(values)
        if not all(self.of_column[part.start].allows(array) for part, array in trades.blocks):
            trades.answered(lambda piece, first: self._checked(piece, lambda row: place(first + row)), 4096)
        return trades

    def _checked(self, trades: np.ndarray, place: Place) -> np.ndarray:
        """Refuse the first trade with a term out of its range."""
        refused = [term.refuses(column) for term, column in zip(self.of_column, trades.T, strict=True)]
        for row, column in np.argwhere(np.transpose(refused))[:1]:
            cause = self.of_column[column].complain(self.box.columns[column], trades[row, column])
            raise FeynkacError(f"{place(row)}: {cause}")
        return trades[:, :0]

    def by_name(self, trades: np.ndarray) -> dict[str, np.ndarray]:
        """Each term of many trades, as `[trades]` or `[trades, assets]`."""
        return {name: trades[:, self.box.positions[name]] for name in self.terms}

    def describe(self, trade: np.ndarray) -> str:
        def entry(column: str, term: Term, value: float) -> str:
            word = next((word for word, number in (term.words or {}).items() if number == value), f"{value:.6g}")
            return f"{column} = {word}"

        return abridge(map(entry, self.box.columns, self.of_column, trade))

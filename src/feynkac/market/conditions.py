"""Reading the columns that a model has no use for, to refuse rows that describe another product than it prices.

A column can state a feature by its label, as `KO level` does, or in a cell. A cell does so if it speaks of nothing but
options, as "American" and "Down-and-out put" do, or if it names the feature beside an option's noun, as in "AAPL
American put". "American Widgets" does neither.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.market.features import (
    DISCRETE_FIXINGS,
    DISCRETE_WATCHING,
    EVERY,
    NO_EARLY_EXERCISE,
    NO_OPTION,
    PAST_HIT,
    VANILLA,
    Feature,
)
from feynkac.market.terms import Place, Term, as_cells, is_blank, plain_word, words_of
from feynkac.names import match_names

# Labels of columns that name people, firms and places. The ticker KO and the region Asian are no products.
_NAMING = (
    r"counter ?party|cpty|client|customer|account|broker|dealer|trader|sales|issuer|company|entity|owner|book|desk"
    r"|portfolio|fund|underl(ying|ier)|ticker|symbol|ric|stock|region|country|market|exchange|venue|sector|industry"
    r"|currency|ccy|calendar|domicile|location|city|office|zone|session"
)
# Labels of columns that hold results or housekeeping, whatever else they mention: "KI prob", "valuation frequency".
_ABOUT_OTHER_THINGS = r"(prob(ability)?|distance|delta|pnl)$|^(report(ing)?|valuation|hedg(e|ing))"
# These are also tickers, places and numbers' names, so they count only where a column is about the product.
_AMBIGUOUS = r"^(k[io]|wo|bermuda|geo|a[pr]o|[cp][ud][io])( \d+)*( (call|put))?$"
# What codes run together, as in AMERICANPUT.
_STEMS = r"(american|bermudan|digital|binary|barrier|lookback|asian)"
# Labels of columns that say what a trade is, where one word is enough.
_DESCRIBING = r"type|style|kind|class|product|payoff|structure|subtype|category|flavou?r|features?|status|state"
# Labels of columns that must hold something known, with what that is.
_CLOSED = {
    r"^(ex(er|ercise)?( ?(style|type|kind))?|(option|opt)? ?style|a e|e a|am eu|eu am)$": "european",
    r"^pay ?off( ?type)?$": "vanilla",
}
_NOUNS = r"calls?|puts?|options?|opt|style|exercise|payoff|notes?|warrants?"
_PLAIN = (
    rf"{_NOUNS}|european|eur?o?|e|c|p|plain|standard|continuous(ly)?|and|with|on|of|at|an?|the|type|fixed|strike|rate"
    r"|price|long|short|buy|sell|otc|listed|fx|eq|equity|index|single|reverse|already|was|has|been|is|monitor\w*"
    r"|fixings?|average|avg|level|trades?|\d+|[dwmy]"
)
# After a feature, so that "with American Widgets" is none.
_ENDING = r"(?= \d| at\b| level\b|$)"
_NEGATED = r"\b(not|non|no|never|un)( yet| been)? (?!touch\b)\w+( (in|out))?\b"
_EMPTY = ("", "nan", "nat", "none", "null", "na")
_NO = "0+|no?|f|false|nein|non|falsch|faux"


@cache
def _whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


def _has(pattern: str, words: str) -> bool:
    return bool(_whole_words(pattern).search(words))


_OPTION_WORDS = _whole_words("|".join([*(feature.words for feature in EVERY), _PLAIN]))


def _only_of_options(words: str) -> bool:
    return not _OPTION_WORDS.sub("", words).strip()


def _spelt_out(words: str) -> bool:
    """Whether all of a text is understood. A code such as A or 1 could stand for anything."""
    return _only_of_options(words) and not re.fullmatch(r"[a\d ]+", words)


def _says_nothing(cell: str) -> bool:
    """Whether a cell is empty, 0 or a no. A spreadsheet's error, such as #N/A, is not."""
    return not _is_error(cell) and (_says_no(cell) or plain_word(cell) in _EMPTY or not _affirmed(cell).strip())


def _says_no(cell: str) -> bool:
    return bool(re.fullmatch(_NO, plain_word(cell)))


def _is_error(cell: str) -> bool:
    return bool(re.fullmatch(r"#(N/A|NV|[A-Z/0]+[!?])", cell.strip()))


def _affirmed(text: str) -> str:
    return re.sub(_NEGATED, "", words_of(text))


def _named_in(text: str, features: Sequence[Feature], describing: bool) -> Feature | None:
    """The feature that a text gives its trade. `describing` says that its column is about the product."""
    words = _affirmed(text)
    if describing:
        words = " ".join(re.sub(_STEMS, r" \1 ", words).split())
    elif re.search(_AMBIGUOUS, words) and not re.fullmatch(r"\w+ (call|put)", words):
        return None
    for feature in features:
        named = f"({feature.words})"
        phrases = rf"{named}( \d+)* ({_NOUNS})|(style|exercise|payoff) {named}|({_NOUNS}|with|with an?)( \d+)* {named}"
        if _has(feature.words, words) and (describing or _only_of_options(words) or _has(phrases + _ENDING, words)):
            return feature
    return None


class _Column:
    """What a label says about how its cells are to be read."""

    def __init__(self, label: object, features: Sequence[Feature]):
        self.name, words = str(label).strip().casefold(), words_of(label)
        self.wanted = next((word for pattern, word in _CLOSED.items() if re.search(pattern, words)), None)
        self.american = NO_EARLY_EXERCISE in features
        self.wanted = "american" if self.american and self.wanted == "european" else self.wanted
        self.stated = next((feature for feature in features if _has(feature.labels, words)), None)
        self.style = "American" if self.american else "European"
        self.denies_style = words.removeprefix("is ") == self.style.lower()
        self.describing = _has(_DESCRIBING, words) and not _has(_NAMING, words)
        self.naming = (_has(_NAMING, words) and not self.stated) or _has(_ABOUT_OTHER_THINGS, words)
        self.is_status = _has("status|state", words) and PAST_HIT in features
        self.needs_number = words in ("cap", "floor")
        # A barrier option or an Asian has a vanilla payoff.
        self.features = [each for each in features if each is not VANILLA or not self.wanted]

    def fault(self, cell: str) -> str | None:
        """Why this cell rules its row out, if it does."""
        quoted = repr(cell[:40])
        if self.denies_style and _says_no(cell):
            return f"{self.name} is {quoted}, but this model prices {self.style} exercise only"
        if self.wanted == "american" and words_of(cell) in ("a", "am", "e", "eu", "eur", "euro"):
            return None if words_of(cell)[0] == "a" else f"{self.name} must be american, not {quoted}"
        if self.naming or _says_nothing(cell):
            return None
        if self.needs_number and not re.search("[0-9]", cell):
            return None
        if self.stated:
            if all(word in self.stated.allowed for word in words_of(cell).split()):
                return None
            return (
                f"{self.name} must be {(*self.stated.allowed, 'empty')[0]}, not {quoted}, since this model does not "
                f"price {self.stated.name}; if the column means something else, rename it"
            )
        feature = _named_in(cell, self.features, self.describing)
        if self.is_status and words_of(cell) in ("in", "out", "ki", "ko"):
            feature = PAST_HIT
        if self.wanted and (feature or not _spelt_out(words_of(cell))):
            return f"{self.name} must be {self.wanted}, not {quoted}, since this model prices no other kind"
        if feature or (self.describing and _is_error(cell)):
            meaning = f"describes {feature.name}, and this model does not price that" if feature else "is an error"
            return f"{self.name} is {quoted}, which {meaning}; if the column means something else, remove it"
        return None


def _unread(table: Any, own: Collection[str]) -> Iterator[tuple[object, np.ndarray]]:
    """Each column that is none of the product's own: its label, and its cells as text."""
    for (label, column), name in zip(table.items(), match_names(table, own), strict=True):
        if not name:
            yield label, np.array(list(map(str, as_cells(column).flat)), object)


def check_conditions(table: Any, features: Sequence[Feature], own: Collection[str], place: Place) -> None:
    """Refuse the first row that has one of these features. `own` are the names of the product's terms."""
    clue = _whole_words("|".join(feature.words for feature in features))
    for label, cells in _unread(table, own):
        column, distinct = _Column(label, features), dict.fromkeys(cells)
        by_label = column.stated or column.wanted or column.describing or column.denies_style
        if not by_label and (column.naming or not _may_name(clue, distinct)):
            continue
        for cell in distinct:
            if fault := column.fault(cell):
                raise FeynkacError(f"{place(int((cells == cell).argmax()))}: {fault}")


def _may_name(clue: re.Pattern[str], cells: Collection[str]) -> bool:
    """A quick look at a column of identifiers or numbers, whose cells differ in little but their digits."""
    return any(clue.search(words_of(shape)) for shape in set(re.sub("[0-9]+", " ", "\0".join(cells)).split("\0")))


def check_agreement(table: Any, term: Term, values: np.ndarray, own: Collection[str], place: Place) -> None:
    """Refuse a column such as `type` that says put where `right` says call."""
    spellings = {"call": 1, "put": -1} if term.name == "right" else dict(term.words or {})
    patterns = {word.replace("_", " ?(and )?") + "s?": number for word, number in spellings.items()}
    for label, cells in _unread(table, own):
        about_product = rf"{_DESCRIBING}|instrument|description|(call|put|c|p) ?(call|put|c|p)"
        if not _has(about_product, words_of(label)) or len(cells) not in (1, len(values)):
            continue
        said = {}
        for cell in set(cells):
            words = {"c": "call", "p": "put"}.get(words_of(cell), words_of(cell))
            numbers = {number for pattern, number in patterns.items() if _has(pattern, words)}
            said[cell] = numbers.pop() if len(numbers) == 1 else np.nan
        differs = np.abs(np.array([said[cell] for cell in cells]) - values) > 0
        if differs.any():
            row = int(differs.argmax())
            cell = cells[row % len(cells)][:40]
            raise FeynkacError(f"{place(row)}: {str(label).strip()} is {cell!r}, which {term.name} contradicts")


def check_settled(table: Any, settled: Mapping[str, np.ndarray], own: Collection[str], place: Place) -> None:
    """Refuse a column that gives one of the problem's constants or fixed inputs another value."""
    scalars = {name: float(value.flat[0]) for name, value in settled.items() if np.ptp(value) == 0}
    for label, cells in _unread(table, own) if scalars else ():
        if name := match_names([re.sub(r"_\d+$", "", str(label).strip())], scalars)[0]:
            for cell in dict.fromkeys(cells):
                if not is_blank(cell) and not _is_close(cell, scalars[name]):
                    raise FeynkacError(
                        f"{place(int((cells == cell).argmax()))}: {str(label).strip()} is {cell[:40]}, but this model "
                        f"fixes it at {scalars[name]:g}; train one with that value, or with a range"
                    )


def _is_close(cell: str, value: float) -> bool:
    with suppress(ValueError):
        return math.isclose(
            float(cell.strip(" %").replace(",", ".")) / (100 if "%" in cell else 1), value, rel_tol=1e-6
        )
    return False


def check_heading(text: str, features: Sequence[Feature], place: str) -> None:
    """Refuse a title or a heading that makes the rows under it another product."""
    # "Daily trades" says nothing of fixings.
    features = [each for each in features if each not in (DISCRETE_FIXINGS, DISCRETE_WATCHING, NO_OPTION)]
    if feature := _named_in(text, features, describing=False):
        raise FeynkacError(
            f"{place}: {text[:40]!r} describes {feature.name}, which this model does not price; "
            "if it means something else, reword it"
        )

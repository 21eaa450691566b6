"""Columns that show a row to be another product than the one being priced, which would else pass unread."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.market.terms import Place, plain_word, words_of
from feynkac.names import match_names

Conditions = Mapping[str, tuple[str, ...]]
"""A pattern for labels → the words that such a column may hold. Empty cells and zeros always pass."""

EUROPEAN: Conditions = {
    r"^(exercise|(exercise|option)? ?style|exercise ?type)$": ("european", "e"),
    r"^payoff( ?type)?$": ("vanilla",),
}
NO_BARRIER: Conditions = {r"barrier|^knock": ()}
NO_AVERAGE: Conditions = {r"^averag(e|ing)( ?type)?$|fixings": ()}

_NOTHING = ("", "nan", "none", "na", "no", "false")


def check_conditions(table: Any, conditions: Conditions, own: Collection[str], place: Place) -> None:
    """`own` are the names of the product's terms."""
    for label, name in zip(table, match_names(table, own), strict=True):
        for pattern, allowed in conditions.items():
            if name or not re.search(pattern, words_of(label)):
                continue
            for row, cell in enumerate(np.ravel(np.asarray(table[label], object))):
                if plain_word(cell).strip("0") not in (*allowed, *_NOTHING):
                    wanted = allowed[0] if allowed else "empty"
                    raise FeynkacError(
                        f"{place(row)}: {str(label).strip().casefold()} must be {wanted}, not {str(cell)[:40]!r}, "
                        "since this model prices no other kind; if the column means something else, rename it"
                    )

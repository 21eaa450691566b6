"""How a listed option is exercised and settled, from the root of its symbol."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Any

from feynkac.errors import FeynkacError
from feynkac.market import dates
from feynkac.market.conditions import check_conditions
from feynkac.market.features import EARLY_EXERCISE
from feynkac.market.terms import as_cells, by_index, words_of

SYMBOL = re.compile(r"(?P<root>[A-Z]+)(?P<adjusted>\d?)\s*(?P<day>\d{6})(?P<right>[CP])(?P<strike>\d{8})")
"""The Options Clearing Corporation's symbol. Its day is YYMMDD, and its strike is in thousandths."""

SETTLED_AT_THE_OPEN = {"SPX", "NDX", "RUT", "DJX", "VIX", "VIXW", "MNX", "RUI", "RLG", "RLV", "XSPAM", "SPEQX", "SOX"}
# Options listed in the United States are American, but for those on indices. Of these, only OEX is American.
_EUROPEAN = SETTLED_AT_THE_OPEN | {
    *("SPXW", "SPXQ", "SPXPM", "XSP", "NANOS", "SPESG", "SPEQW", "XEO", "NDXP", "XND", "NQX", "RUTW", "MRUT", "DJXW"),
    *("XAU", "OSX", "HGX", "UTY", "BKX"),
    *("MXEA", "MXEF", "MXACW", "MXUSA", "MXWLD", "CBTX", "CBTXW", "MBTX", "MBTXW"),
}


def root_of(symbol: object) -> str | None:
    match = SYMBOL.search(str(symbol).upper())
    return match[1] if match else None


def underlying_of(root: str, roots: Collection[str]) -> str:
    """Among these roots, SPXW is on the index of SPX."""
    return root[:-1] if root in _EUROPEAN and root[:-1] in roots else root


def settlement(expiry: Any, symbol: str) -> datetime:
    """When an option stops depending on its underlying. Its symbol settles whether 06/07 is in June or July."""
    moments = dates.readings(str(expiry).strip())
    if match := SYMBOL.search(symbol):
        moments = tuple(moment for moment in moments if f"{moment:%y%m%d}" == match["day"]) or moments
    hour = dates.OPEN if root_of(symbol) in SETTLED_AT_THE_OPEN else dates.CLOSE
    return datetime.combine(dates.only(expiry, moments).date(), hour)


def stated_exercise(table: Any, own: Collection[str]) -> tuple[str | None, str]:
    """ "american" or "european" if the table's columns or symbols show it, and how. `own` are the columns of numbers.

    Options on shares and funds are American. A column `underlying` can show an unknown root to be that of an index.
    """
    columns = {words_of(label): column for label, column in table.items()}
    underlying = words_of(next(iter(as_cells(columns.get("underlying", "")).flat), ""))
    an_index = re.search(r"\bindex\b", underlying) and not re.search(r"\b(fund|etf|etn|trust|\w*shares)\b", underlying)
    try:
        check_conditions(table, [EARLY_EXERCISE], own, by_index)
    except FeynkacError:
        return "american", "the table says so"
    found = None
    for label, column in columns.items():
        for cell in as_cells(column).flat if re.search(r"symbol|contract|ticker|option", label) else ():
            if re.search(r" US .* Equity$", str(cell)):
                return "american", f"{cell} is an option on a share listed in the United States"
            root = root_of(cell)
            if root == "OEX" or (root and root not in _EUROPEAN and not an_index):
                return "american", f"{root} is not the root of European options on an index"
            found = "european" if root in _EUROPEAN else found
    return found, ""

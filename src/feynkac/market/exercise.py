"""How a listed option is exercised and settled, from the root of its symbol."""

import re
from typing import Any, NoReturn

from feynkac.errors import FeynkacError
from feynkac.market.terms import Place, as_cells, words_of
from feynkac.options import check_choice

SYMBOL = re.compile(r"([A-Z]+)\d?\s*(\d{6})[CP]\d{8}")
"""The Options Clearing Corporation's symbol, with its root and its expiry as YYMMDD."""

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


def check_exercise(exercise: str | None) -> None:
    if exercise is not None and check_choice("exercise", exercise, ("european", "american")) == "american":
        raise FeynkacError("American options cannot be fitted: the models price European exercise only")


def refuse_american(place: str, evidence: str) -> NoReturn:
    raise FeynkacError(
        f"{place}: these options look American, which the models do not price: {evidence}; "
        "if they are European, give --exercise european"
    )


def check_symbols(table: Any, place: Place) -> None:
    """Refuse options on shares and funds. A column `underlying` can show an unknown root to be that of an index."""
    columns = {words_of(label): column for label, column in table.items()}
    underlying = words_of(next(iter(as_cells(columns.get("underlying", "")).flat), ""))
    an_index = re.search(r"\bindex\b", underlying) and not re.search(r"\b(fund|etf|etn|trust|\w*shares)\b", underlying)
    for label, column in columns.items():
        if not re.search(r"symbol|contract|ticker|option", label):
            continue
        for row, cell in enumerate(as_cells(column).flat):
            if re.search(r" US .* Equity$", str(cell)):
                refuse_american(place(row), f"{cell} is an option on a share listed in the United States")
            root = root_of(cell)
            if root == "OEX" or (root and root not in _EUROPEAN and not an_index):
                refuse_american(place(row), f"{root} is not the root of European options on an index")

"""The names that a problem may give."""

import re

from feynkac.errors import FeynkacError
from feynkac.problem.syntax import KEYWORDS

CLOCKS = ("t", "elapsed", "horizon")

NO_HORIZON = "no horizon"
"""Stands for t in the points of a stationary problem. It is fixed, and no formula or table can name it."""
_RESERVED = (*CLOCKS, *KEYWORDS, "pi", "network", "u", "stderr")


def check_name(section: str, name: str) -> None:
    if not re.fullmatch(r"[^\W\d]\w{0,63}", name):
        raise FeynkacError(f"{section}.{name[:70]}: a name is a letter, then letters, digits or _")
    if name in _RESERVED:
        raise FeynkacError(f"{section}.{name}: the name {name} is reserved; choose another")

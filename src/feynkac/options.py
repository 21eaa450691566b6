"""Checks on the numbers and words that callers give as options."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from feynkac.errors import FeynkacError, suggest


def _is(kind: type, value: object) -> bool:
    # NumPy counts its time deltas as integers. It is not imported here, so that the command starts quickly.
    return isinstance(value, kind) and type(value).__name__ != "timedelta64"


def check_whole(name: str, value: Any, least: int, most: int = 2**62) -> int:
    if not _is(Integral, value) or not least <= int(value) <= most:
        limits = f"from {least:,} to {most:,}" if most < 2**62 else f"of {least:,} or more"
        raise FeynkacError(f"{name} must be a whole number {limits}, not {value!r}")
    return int(value)


def check_positive(name: str, value: Any) -> float:
    if not _is(Real, value) or not 0 < float(value) < math.inf:
        raise FeynkacError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise FeynkacError(f"{name} cannot be {value}; {suggest(str(value), choices)}")
    return value

"""From what callers give as arrays to floats, without reading anything as a number that is not one."""

import datetime
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError

_TIMES = (np.timedelta64, np.datetime64, datetime.timedelta, datetime.date)


def as_floats(name: str, value: ArrayLike) -> np.ndarray:
    """Masked entries become NaN. Dates and time deltas are refused, since only the caller knows the unit of time."""
    try:
        array = np.ma.asarray(_stacked(value)) if _has_mask(value) else np.asarray(value)
        kind = array.dtype.kind
        if kind in "mM" or (kind == "O" and any(isinstance(cell, _TIMES) for cell in array.flat)):
            raise TypeError("these are dates or time deltas; divide a time delta by your unit, such as 365 days")
        if kind == "c":
            raise TypeError("they are complex")
        array = array.astype(float, copy=False)
        return array if type(array) is np.ndarray else np.ma.filled(array, np.nan)
    except (TypeError, ValueError) as error:
        raise FeynkacError(f"{name} must hold real numbers: {error}") from error


def as_numbers(name: str, value: ArrayLike) -> np.ndarray:
    """As `as_floats`, with every entry finite."""
    if isinstance(value, float) and math.isfinite(value):
        return np.array(value)
    array = as_floats(name, value)
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        masked = _has_mask(value) and np.ma.getmaskarray(_stacked(value))[tuple(index)]
        raise FeynkacError(f"{name}{index or ''} is {'masked' if masked else array[tuple(index)]}, not a finite number")
    return array


def _has_mask(value: Any) -> bool:
    if isinstance(value, list | tuple):
        nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, value)))
        return nested and any(map(_has_mask, value))
    return isinstance(value, np.ma.MaskedArray)


def _stacked(value: Any) -> Any:
    """Nested lists as one masked array. NumPy's own conversion drops the masks within them."""
    return np.ma.stack([_stacked(item) for item in value]) if isinstance(value, list | tuple) else np.ma.asarray(value)


def rms(values: np.ndarray) -> float:
    return math.sqrt(np.mean(np.square(values)))

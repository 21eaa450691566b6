"""Rates and dividend yields by maturity."""

from dataclasses import dataclass
from datetime import date
from typing import Any
from unicodedata import normalize

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.frames import Table, as_mapping
from feynkac.market.dates import read_day
from feynkac.market.terms import RATE, Place, as_cells, by_index, is_blank, numbers_in
from feynkac.market.times import in_years
from feynkac.names import columns_named

YIELDS = ("rate", "dividend")
TIMES = ("maturity", "expiry", "tenor", "date")


@dataclass(frozen=True)
class Curve:
    """Continuously compounded zero rates. Each array has an entry for each row, with NaN for an empty cell."""

    maturity: np.ndarray
    yields: dict[str, np.ndarray]
    """`rate`, `dividend` or both."""
    underlying: np.ndarray
    """In capitals. A row without one serves every underlying that has no rows of its own."""

    @classmethod
    def from_table(cls, table: Table, as_of: str | date | None = None, place: Place = by_index) -> "Curve":
        given = columns_named(as_mapping(table), (*TIMES, *YIELDS, "underlying"))
        time = next((name for name in TIMES if name in given), None)
        if time is None or given.keys().isdisjoint(YIELDS):
            raise FeynkacError("a curve needs a column maturity, expiry or tenor, and one of rate and dividend or both")
        maturity = np.atleast_1d(in_years(time, given[time], None if as_of is None else read_day(as_of), place))
        yields = {name: np.broadcast_to(numbers_in(given, name), maturity.shape) for name in YIELDS if name in given}
        curve = cls(maturity, yields, np.broadcast_to(names_of(given.get("underlying", "")), maturity.shape))
        curve._check(time, place)
        return curve

    def at(self, name: str, maturity: np.ndarray, underlying: Any = "") -> np.ndarray:
        """NaN where it has none. Forward rates are flat between rows, and zero rates beyond the first and the last."""
        maturity, underlying = np.broadcast_arrays(maturity, names_of(underlying))
        found, values = np.full(maturity.shape, np.nan), self.yields.get(name, np.full(len(self.maturity), np.nan))
        for each in np.unique(underlying):
            rows, wanted = np.isfinite(values) & (self.underlying == each), underlying == each
            rows = rows if rows.any() else np.isfinite(values) & (self.underlying == "")
            if rows.any():
                order = np.argsort(self.maturity[rows])
                times = np.maximum(self.maturity[rows][order], 1e-9)
                inside = np.clip(maturity[wanted], times[0], times[-1])
                found[wanted] = np.interp(inside, times, times * values[rows][order]) / inside
        return found

    def _check(self, time: str, place: Place) -> None:
        if (bad := ~(self.maturity >= 0)).any():
            raise FeynkacError(f"{place(int(bad.argmax()))}: {time} is empty, or lies in the past")
        for name, values in self.yields.items():
            if (bad := RATE.refuses(values) & ~np.isnan(values)).any():
                raise FeynkacError(f"{place(int(bad.argmax()))}: {RATE.complain(name, values[bad][0])}")
            seen: dict[tuple[str, float], float] = {}
            for row in np.flatnonzero(np.isfinite(values)).tolist():
                if seen.setdefault((self.underlying[row], self.maturity[row]), values[row]) != values[row]:
                    raise FeynkacError(f"{place(row)}: an earlier row has another {name} for this {time}")


def names_of(column: Any) -> np.ndarray:
    cells = as_cells(column)
    names = ["" if is_blank(cell) else normalize("NFKC", str(cell)).strip().upper() for cell in cells.flat]
    return np.array(names).reshape(cells.shape)

"""What a table of trades leaves to the day: the date, the curves and a fitted model."""

import logging
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError, abridge, located
from feynkac.market.calendars import calendars
from feynkac.market.curves import Curve, names_of
from feynkac.market.dates import read_day
from feynkac.market.products.base import Product
from feynkac.market.saved import SavedFit
from feynkac.market.terms import Place, numbers_in, or_else
from feynkac.market.times import dated_cells, holds_words, in_years
from feynkac.names import columns_named

log = logging.getLogger("feynkac")

# In multiples of a fit's last maturity. The noise in its rate and dividend grows as much.
_FURTHEST = 4


@dataclass(frozen=True)
class Day:
    as_of: str | date | None = None
    curve: Curve | None = None
    fit: SavedFit | None = None
    known: dict[date, float] | None = None
    """The maturities of the fit's expiries, if time counts from its quotes."""

    @classmethod
    def of(cls, as_of: Any, curve: Any, fit: Any) -> "Day":
        if as_of is None and curve is None and fit is None:
            return cls()
        fit = None if fit is None else SavedFit.of(fit)
        with located("as_of"):
            day = (fit and fit.day) if as_of is None else read_day(as_of)
        curve = curve if curve is None or isinstance(curve, Curve) else Curve.from_table(curve, day)
        return cls(day, curve, fit, fit.maturities) if as_of is None and fit else cls(as_of, curve, fit)

    def complete(self, product: Product, table: Any, place: Place, values: dict[str, Any]) -> None:
        """Turn the dates among the values into years, and add what the trades lack. What they state comes first."""
        names = ["expiry", "underlying", *(f"underlying_{i}" for i in range(product.terms.terms["spot"].assets))]
        beside = columns_named(table, names) | {name: values.pop(name) for name in names if name in values}
        self._count_dates(product, beside, place, values)
        if self.curve and "maturity" in values:
            _rate_from(self.curve, beside, place, values)
            _dividends_from(self.curve, product, beside, place, values, optional=self.fit is not None)
        if self.fit:
            _from_fit(self.fit, product, beside, place, values)

    def _count_dates(self, product: Product, beside: dict[str, Any], place: Place, values: dict[str, Any]) -> None:
        stated = values.get("maturity", np.nan)
        for name, term in product.terms.terms.items():
            if term.dates and name in values and holds_words(values[name]):
                values[name] = in_years(name, values[name], self.as_of, place, term.dates, self.known)
        if "expiry" in beside and (self.as_of or "maturity" not in values):
            values["maturity"] = or_else(
                values.get("maturity", np.nan), in_years("expiry", beside["expiry"], self.as_of, place, 1, self.known)
            )
        if self.as_of and "maturity" in values and product.has_calendar:
            expiries = or_else(dated_cells(stated), dated_cells(beside.get("expiry", np.nan)))
            values |= product.by_calendar(values, partial(calendars, expiries, read_day(self.as_of)), place)


def _refuse(rows: np.ndarray, place: Place, cause: str) -> None:
    if rows.any():
        raise FeynkacError(f"{place(int(rows.argmax()))}: {cause}")


def _rate_from(curve: Curve, beside: dict[str, Any], place: Place, values: dict[str, Any]) -> None:
    if "rate" not in curve.yields:
        return
    maturity, underlying = numbers_in(values, "maturity"), beside.get("underlying", "")
    values["rate"] = or_else(values.get("rate", np.nan), curve.at("rate", maturity, underlying))
    if (lacking := np.isnan(numbers_in(values, "rate")) & ~np.isnan(maturity)).any():
        whose = np.broadcast_to(names_of(underlying), lacking.shape)[lacking][0] or "a trade with no underlying"
        _refuse(lacking, place, f"the curve has no rate for {whose}")


def _dividends_from(
    curve: Curve, product: Product, beside: dict[str, Any], place: Place, values: dict[str, Any], optional: bool
) -> None:
    """An underlying that the curve does not name has none. Unless they are `optional`, each trade must name its own."""
    if not np.isfinite(curve.yields.get("dividend", np.nan)).any():
        return
    maturity, assets = numbers_in(values, "maturity"), product.terms.terms["spot"].assets
    ends = [f"_{index}" for index in range(assets)] or [""]
    found = {end: curve.at("dividend", maturity, beside.get(f"underlying{end}", "")) for end in ends}
    if "dividend" not in product.terms.terms:
        for column in found.values():
            _refuse(np.isfinite(column), place, "the curve has a dividend, but this model has none among its inputs")
        return
    if assets and "dividend" in values:
        if not (blank := np.isnan(numbers_in(values, "dividend"))).all():
            _refuse(blank, place, "to mix stated dividends with the curve's, give each asset a column, as dividend_0")
            return
        del values["dividend"]
    for end, column in found.items():
        name, underlyings = f"dividend{end}", names_of(beside.get(f"underlying{end}", ""))
        values[name] = or_else(values.get(name, np.nan), column)
        cause = f"the curve's dividends go by underlying, so this trade needs an underlying{end} or a {name}"
        lacking, underlyings = np.broadcast_arrays(np.isnan(numbers_in(values, name)) & (not optional), underlyings)
        _refuse(lacking & (underlyings == ""), place, cause)
        if lacking.any():
            log.warning("The curve has no dividend for %s, so it is 0.", abridge(np.unique(underlyings[lacking])))


def _from_fit(fit: SavedFit, product: Product, beside: dict[str, Any], place: Place, values: dict[str, Any]) -> None:
    fit.check_serves(product)
    for name, value in fit.terms.items():
        if name in values:
            raise FeynkacError(f"{name} is both in the trades and in the fit; drop one")
        values[name] = value
    names = np.ravel(names_of(beside.get("underlying", "")))
    if (named := names[names != ""]).size:
        _refuse((names != "") & (names != named[0]), place, f"a fit serves one underlying, and the first is {named[0]}")
    maturity, spot, rate, dividend = (numbers_in(values, name) for name in ("maturity", "spot", "rate", "dividend"))
    if not fit.fixes_spot:
        cause = "the fit does not say at which spot its forwards hold; fit with --spot, or give the trade no spot"
        _refuse(np.isfinite(spot) & np.isnan(dividend), place, cause)
    last = fit.curve.maturity.max()
    cause = f"the fit's last maturity, {last:.3g}, says too little of this one's forward; give a rate and a dividend"
    _refuse((maturity > _FURTHEST * last) & np.isnan(rate + dividend), place, cause)
    fitted_rate = fit.curve.at("rate", maturity)
    values["spot"], values["rate"] = or_else(spot, fit.spot), or_else(rate, fitted_rate)
    # The quotes fix the forwards, so another rate only discounts.
    values["dividend"] = or_else(dividend, fit.curve.at("dividend", maturity) + values["rate"] - fitted_rate)

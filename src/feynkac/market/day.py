"""What a table of trades leaves to the day: the date, the curves and a fitted model."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from feynkac.arrays import as_floats
from feynkac.errors import FeynkacError, located
from feynkac.market.curves import YIELDS, Curve, names_of
from feynkac.market.dates import read_day
from feynkac.market.products.base import Product
from feynkac.market.saved import SavedFit, model_name
from feynkac.market.terms import Place, or_else
from feynkac.market.times import holds_words, in_years
from feynkac.names import columns_named


@dataclass(frozen=True)
class Day:
    as_of: date | None = None
    curve: Curve | None = None
    fit: SavedFit | None = None

    @classmethod
    def of(cls, as_of: Any, curve: Any, fit: Any) -> "Day":
        if as_of is None and curve is None and fit is None:
            return cls()
        with located("as_of"):
            day = None if as_of is None else read_day(as_of)
        curve = curve if curve is None or isinstance(curve, Curve) else Curve.from_table(curve, day)
        return cls(day, curve, None if fit is None else SavedFit.of(fit))

    def complete(self, product: Product, table: Any, place: Place, values: dict[str, Any]) -> None:
        """Turn the dates among the values into years, and add what the trades lack. What they state comes first."""
        names = ["expiry", "underlying", *(f"underlying_{i}" for i in range(product.terms.terms["spot"].assets))]
        beside = columns_named(table, names) | {name: values.pop(name) for name in names if name in values}
        for name, term in product.terms.terms.items():
            if term.dates and name in values and holds_words(values[name]):
                values[name] = in_years(name, values[name], self.as_of, place, term.dates)
        if "expiry" in beside and (self.as_of or "maturity" not in values):
            values["maturity"] = or_else(
                values.get("maturity", np.nan), in_years("expiry", beside["expiry"], self.as_of, place)
            )
        if self.curve and "maturity" in values:
            _from_curve(self.curve, product, beside, place, values)
        if self.fit:
            _from_fit(self.fit, product, values)


def _from_curve(curve: Curve, product: Product, beside: dict[str, Any], place: Place, values: dict[str, Any]) -> None:
    maturity, underlying = as_floats("maturity", values["maturity"]), beside.get("underlying", "")
    if "rate" in curve.yields:
        values["rate"] = or_else(values.get("rate", np.nan), curve.at("rate", maturity, underlying))
        if (lacking := np.isnan(as_floats("rate", values["rate"])) & ~np.isnan(maturity)).any():
            whose = np.broadcast_to(names_of(underlying), lacking.shape)[lacking][0] or "a trade with no underlying"
            raise FeynkacError(f"{place(int(lacking.argmax()))}: the curve has no rate for {whose}")
    if "dividend" in curve.yields:
        if "dividend" not in product.terms.terms:
            raise FeynkacError("the curve has dividends, but this model has none among its inputs")
        assets = 0 if "dividend" in values else product.terms.terms["dividend"].assets
        for end in [f"_{index}" for index in range(assets)] or [""]:
            found = curve.at("dividend", maturity, beside.get(f"underlying{end}", ""))
            values[f"dividend{end}"] = or_else(values.get(f"dividend{end}", np.nan), found)


def _from_fit(fit: SavedFit, product: Product, values: dict[str, Any]) -> None:
    if fit.model != model_name(product):
        raise FeynkacError(f"the fit is of {fit.model}, but this is {model_name(product)}")
    for name, value in fit.terms.items():
        if name in values:
            raise FeynkacError(f"{name} is both in the trades and in the fit; drop one")
        values[name] = value
    values["spot"] = or_else(values.get("spot", np.nan), fit.spot)
    if "maturity" in values:
        maturity, spot = as_floats("maturity", values["maturity"]), as_floats("spot", values["spot"])
        yields = {name: fit.curve.at(name, maturity) for name in YIELDS}
        if not fit.spot_is_known:
            # The trade's spot is then taken for that of the quotes, so that the forwards stay theirs.
            with np.errstate(all="ignore"):
                yields["dividend"] = yields["dividend"] + np.log(spot / fit.spot) / np.maximum(
                    maturity, fit.curve.maturity.min()
                )
        values |= {name: or_else(values.get(name, np.nan), yields[name]) for name in YIELDS}

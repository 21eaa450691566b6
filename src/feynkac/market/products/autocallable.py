"""A note on the worst of some assets, with coupons, early redemption and a knock-in."""

from collections.abc import Mapping
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.market import features as kinds
from feynkac.market.products.base import Calendars, Many, Product, Settlement, Values
from feynkac.market.terms import MATURITY, RATE, Place, Term, flag, or_else
from feynkac.problem.problem import Problem

_FREQUENCIES = {1: ("annual", "yearly"), 2: ("semiannual", "semi", "annual"), 4: ("quarterly",), 12: ("monthly",)}


class Autocallable(Product):
    """Its barriers and dates are constants of the problem, unless a copy gives them ranges."""

    name = "autocallable"
    meanings: Mapping[str, str] = {
        **{"t": "maturity", "x": "spot / initial_level", "knocked": "knocked_in", "vol": "vol", "rho": "correlation"},
        **{"rate": "rate", "coupon": "coupon_per_year / dates_per_year"},
    }
    strike_input = None
    has_calendar = True

    def __init__(self, problem: Problem):
        if "dates_per_year" not in problem.document.constants:
            raise FeynkacError("market.product: autocallable needs the constant dates_per_year")
        self._dates_per_year = problem.document.constants["dates_per_year"]
        dates = replace(kinds.OTHER_DATES, allowed=_FREQUENCIES.get(self._dates_per_year, ()))
        self.features = kinds.OTHER_NOTE, dates
        super().__init__(problem)

    def list_terms(self) -> list[Term]:
        assets = self.problem.box.inputs["x"].low.size
        levels = [Term("spot", assets=assets), Term("initial_level", assets=assets), Term("vol", 0, 10, assets=assets)]
        notional = Term("notional", default=1.0, may_be_blank=False, misnomer=r"nominal|principal|face|denomination")
        own = [Term("correlation", -1, 1), Term("coupon_per_year", 0, 1), flag("knocked_in"), notional]
        return [*levels, MATURITY, RATE, *own]

    def by_calendar(self, stated: Values, calendars: Calendars, place: Place) -> Many:
        """The model's periods are equally long, so time is counted in periods. Then no date is gained or lost."""
        periods = np.vectorize(lambda each: each.periods if each else np.nan, [float])(calendars(self._dates_per_year))
        return {"maturity": or_else(periods / self._dates_per_year, stated["maturity"])}

    def inputs(self, trade: Values) -> Values:
        return {
            **{"t": trade["maturity"], "x": trade["spot"] / trade["initial_level"], "knocked": trade["knocked_in"]},
            **{"vol": trade["vol"], "rho": trade["correlation"], "rate": trade["rate"]},
            "coupon": trade["coupon_per_year"] / self._dates_per_year,
        }

    def settle(self, trade: Values, value: Array) -> Settlement:
        return Settlement(trade["notional"] * value, 0.0, jnp.inf)

    def trade_at(self, inputs: Values) -> Values:
        raise FeynkacError("an autocallable has no strike")

    def is_certain(self, trades: Many) -> np.ndarray:
        return np.zeros(len(trades["maturity"]), bool)

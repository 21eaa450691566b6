"""Calls and puts that may be exercised at any time."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from feynkac.market.black import black_value
from feynkac.market.features import NOT_AMERICAN
from feynkac.market.products.base import VANILLA, VOL, Product, Settlement, Values
from feynkac.market.terms import Term


class American(Product):
    name = "american"
    meanings: Mapping[str, str] = {
        "t": "maturity",
        "x": "spot / strike",
        **{name: name for name in ("call", "vol", "rate", "dividend")},
    }
    strike_input = "x"
    lognormal = True
    features = NOT_AMERICAN

    def list_terms(self) -> list[Term]:
        return [*VANILLA, VOL]

    def inputs(self, trade: Values) -> Values:
        scaled = {"t": trade["maturity"], "x": trade["spot"] / trade["strike"], "call": (trade["right"] + 1) / 2}
        return scaled | {name: trade[name] for name in ("vol", "rate", "dividend")}

    def settle(self, trade: Values, value: Array) -> Settlement:
        """It is worth no less than the European option, and no more than one that loses nothing by waiting. Where
        early exercise never pays, the two are the same."""
        right, rate, dividend = trade["right"], trade["rate"], trade["dividend"]
        patient = jnp.where(right * rate >= 0, rate, 0.0), jnp.where(right * dividend <= 0, dividend, 0.0)
        least = jnp.maximum(_european(trade, rate, dividend), _payoff(trade, 0.0))
        return Settlement(trade["strike"] * value, least, _european(trade, *patient))

    def trade_at(self, inputs: Values) -> Values:
        return {**inputs, "spot": 1.0, "strike": 1 / inputs["x"], "maturity": inputs["t"]}

    def other_vol(self, trade: Values, price: Array) -> Array:
        """The vol at which the American option has this price. None does alone where exercising is best."""
        waits = price > self.certain_price(trade) + self.least_time_value * trade["strike"]
        return jnp.where(waits, trade["vol"], jnp.nan)

    def certain_gain(self, trade: Values) -> Array:
        """The best time is now, at expiry, or when the strike's interest comes to equal the dividends."""
        rate, dividend, maturity = trade["rate"], trade["dividend"], trade["maturity"]
        turns = (rate * dividend > 0) & (rate != dividend)
        ratio = jnp.where(turns, rate * trade["strike"], 1.0) / jnp.where(turns, dividend * trade["spot"], 1.0)
        turn = jnp.log(ratio) / jnp.where(turns, rate - dividend, 1.0)
        best = _payoff(trade, maturity)
        for time in (0.0, jnp.where((turn > 0) & (turn < maturity), turn, 0.0)):
            best = jnp.where(_payoff(trade, time) > best, _payoff(trade, time), best)
        return best

    def certain_price(self, trade: Values) -> Array:
        return jnp.maximum(self.certain_gain(trade), 0)


def _payoff(trade: Values, time: Array | float) -> Array:
    """Of exercising after this time if nothing is random, in today's money."""
    asset, cash = trade["spot"] * jnp.exp(-trade["dividend"] * time), trade["strike"] * jnp.exp(-trade["rate"] * time)
    return trade["right"] * (asset - cash)


def _european(trade: Values, rate: Array, dividend: Array) -> Array:
    maturity = trade["maturity"]
    asset, cash = trade["spot"] * jnp.exp(-dividend * maturity), trade["strike"] * jnp.exp(-rate * maturity)
    return black_value(trade["right"], asset, cash, trade["vol"] * jnp.sqrt(maturity))

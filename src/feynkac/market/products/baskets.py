"""Options on several assets. Prices scale with spots and strike together, which brings any level into the box."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.market.features import AVERAGE, BARRIER, NOT_EUROPEAN, WORST_OF
from feynkac.market.products.base import Product, Settlement, Values, by_parity, discount, forwards
from feynkac.market.terms import MATURITY, RATE, RIGHT, STRIKE, Term, dividend

_MEANINGS = {
    "t": "maturity",
    "x": "forward, scaled to the box with the strike",
    "strike": "strike, scaled to the box with the forwards",
    "vol": "vol",
    "correlation": "correlation",
}


class _Several(Product):
    def list_terms(self, states: int) -> list[Term]:
        assets = [Term("spot", assets=states), Term("vol", 0, 10, assets=states), dividend(states)]
        return [*assets, STRIKE, MATURITY, RATE, Term("correlation", -1, 1)]

    def _unit(self, levels: Array, strike: Array) -> Array:
        """What centres these forwards and the strike in their range."""
        levels, x = jnp.append(levels, strike), self.problem.box.inputs["x"]
        return jax.lax.stop_gradient((levels.min() + levels.max()) / float(x.low.mean() + x.high.mean()))

    def trade_at(self, inputs: Values) -> Values:
        return {**inputs, "spot": inputs["x"], "maturity": inputs["t"], "rate": 0.0, "dividend": 0.0}


class Basket(_Several):
    """Each asset's value in the basket becomes its weight, so that spots may be far apart."""

    name = "basket"
    meanings: ClassVar = _MEANINGS | {"weight": "weight × forward, over the largest"}
    features = (*NOT_EUROPEAN, BARRIER, AVERAGE, WORST_OF)

    def list_terms(self, states: int) -> list[Term]:
        weight = Term("weight", assets=states, default=1 / states, misnomer=r"weigh|^(w|qty) ?\d|quantit|units")
        return [RIGHT, *super().list_terms(states), weight]

    def forward(self, trade: Values) -> Array:
        return trade["weight"] @ forwards(trade)

    def legs(self, trade: Values) -> list[Values]:
        parts, forward = trade["weight"] * forwards(trade), self.forward(trade)
        unit, largest = self._unit(forward, trade["strike"]), float(self.problem.box.inputs["weight"].high.min())
        weight = parts * jax.lax.stop_gradient(largest / parts.max())
        scaled = {"x": forward / unit, "strike": trade["strike"] / unit, "weight": weight}
        return [{**trade, "t": trade["maturity"], **scaled}]

    def settle(self, trade: Values, values: Array) -> Settlement:
        forward = self.forward(trade)
        return by_parity(trade, forward, self._unit(forward, trade["strike"]) * values[0])

    def trade_at(self, inputs: Values) -> Values:
        return {**super().trade_at(inputs), "weight": inputs["weight"] / inputs["weight"].sum()}


class WorstOf(_Several):
    name = "worst-of"
    meanings: ClassVar = _MEANINGS
    features = (*NOT_EUROPEAN, BARRIER, AVERAGE)

    def list_terms(self, states: int) -> list[Term]:
        right = Term("right", -1, -1, words={"put": -1, "p": -1})
        return [right, *super().list_terms(states)]

    def legs(self, trade: Values) -> list[Values]:
        unit = self._unit(forwards(trade), trade["strike"])
        return [{**trade, "t": trade["maturity"], "x": forwards(trade) / unit, "strike": trade["strike"] / unit}]

    def settle(self, trade: Values, values: Array) -> Settlement:
        value, strike = self._unit(forwards(trade), trade["strike"]) * values[0], trade["strike"]
        least = jnp.maximum(self.certain_gain(trade), 0)
        return Settlement(*(discount(trade) * part for part in (value, least, strike)))

    def certain_gain(self, trade: Values) -> Array:
        return trade["strike"] - forwards(trade).min()

"""Options on several assets. Prices scale with spots and strike together, which brings any level into the box."""

from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.features import AVERAGE, BARRIER, NOT_EUROPEAN, WORST_OF
from feynkac.market.products.base import Many, Product, Settlement, Values, by_parity, discount, forwards
from feynkac.market.terms import MATURITY, RATE, RIGHT, STRIKE, Term, dividend

_MEANINGS = {
    "t": "maturity",
    "x": "forward, scaled to the box with the strike",
    "strike": "strike, scaled to the box with the forwards",
    "vol": "vol",
    "correlation": "correlation",
}


# As a share of the largest. An asset that weighs less is given this weight, if the model reaches that far.
_NEGLIGIBLE = 1e-5


class _Several(Product):
    rescaled = "x"

    @property
    def _assets(self) -> int:
        return self.problem.box.inputs["x"].low.size

    def list_terms(self) -> list[Term]:
        count = self._assets
        assets = [Term("spot", assets=count), Term("vol", 0, 10, assets=count), dividend(count)]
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
    meanings: Mapping[str, str] = _MEANINGS | {"weight": "weight × forward, over the largest"}
    features = (*NOT_EUROPEAN, BARRIER, AVERAGE, WORST_OF)

    def list_terms(self) -> list[Term]:
        count, misnomer = self._assets, r"weigh|^(w|qty) ?\d|quantit|units"
        weight = Term("weight", 0, assets=count, default=1 / count, may_be_blank=False, misnomer=misnomer)
        return [RIGHT, *super().list_terms(), weight]

    def faults(self, trades: Many) -> Iterator[tuple[np.ndarray, str]]:
        yield trades["weight"].sum(axis=1) == 0, "every weight is 0"

    def forward(self, trade: Values) -> Array:
        return trade["weight"] @ forwards(trade)

    def inputs(self, trade: Values) -> Values:
        parts, forward = trade["weight"] * forwards(trade), self.forward(trade)
        unit, box = self._unit(forward, trade["strike"]), self.problem.box.inputs
        least, largest = float(box["weight"].low.max()), float(box["weight"].high.min())
        weight = parts * jax.lax.stop_gradient(largest / parts.max())
        absent = (weight < least) & (least <= _NEGLIGIBLE * largest)
        # Such an asset's vol plays no part, and so is not refused.
        vol, weight = jnp.where(absent, box["vol"].low.copy(), trade["vol"]), jnp.where(absent, least, weight)
        scaled = {"x": forward / unit, "strike": trade["strike"] / unit, "weight": weight, "vol": vol}
        return {"t": trade["maturity"], "correlation": trade["correlation"], **scaled}

    def settle(self, trade: Values, value: Array) -> Settlement:
        forward = self.forward(trade)
        return by_parity(trade, forward, self._unit(forward, trade["strike"]) * value)

    def trade_at(self, inputs: Values) -> Values:
        return {**super().trade_at(inputs), "weight": inputs["weight"] / inputs["weight"].sum()}


class WorstOf(_Several):
    name = "worst-of"
    meanings: Mapping[str, str] = _MEANINGS
    features = (*NOT_EUROPEAN, BARRIER, AVERAGE)

    def list_terms(self) -> list[Term]:
        right = Term("right", -1, -1, words={"put": -1, "p": -1})
        return [right, *super().list_terms()]

    def inputs(self, trade: Values) -> Values:
        unit = self._unit(forwards(trade), trade["strike"])
        scaled = {"x": forwards(trade) / unit, "strike": trade["strike"] / unit}
        return {"t": trade["maturity"], "vol": trade["vol"], "correlation": trade["correlation"], **scaled}

    def settle(self, trade: Values, value: Array) -> Settlement:
        value, strike = self._unit(forwards(trade), trade["strike"]) * value, trade["strike"]
        least = jnp.maximum(self.certain_gain(trade), 0)
        return Settlement(*(discount(trade) * part for part in (value, least, strike)))

    def certain_gain(self, trade: Values) -> Array:
        return trade["strike"] - forwards(trade).min()

"""Calls and puts on one asset at expiry."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.products.base import Product, Settlement, Values, by_parity, forwards
from feynkac.market.terms import MATURITY, RATE, RIGHT, STRIKE, Term, dividend

VANILLA = [RIGHT, Term("spot"), STRIKE, MATURITY, RATE, dividend()]
VOL = Term("vol", 0, 10)
_NO_CARRY = {"rate": 0.0, "dividend": 0.0}


class European(Product):
    """A product whose parameters can be fitted to quotes."""

    parameters: ClassVar[tuple[str, ...]]
    """They have one name as terms and as inputs."""

    @abstractmethod
    def time_value(self, inputs: Values, value: Array) -> tuple[Array, Array]:
        """From u: the log strike, and the out-of-the-money option's value, both for a forward of 1."""

    def forward(self, trade: Values) -> Array:
        return forwards(trade)


class BlackScholes(European):
    name = "black-scholes"
    meanings: ClassVar = {"t": "maturity", "x": "forward / strike", "vol": "vol"}
    strike_input = "x"
    parameters = ("vol",)

    def list_terms(self, states: int) -> list[Term]:
        return [*VANILLA, VOL]

    def legs(self, trade: Values) -> list[Values]:
        return [vanilla_leg(trade)]

    def settle(self, trade: Values, values: Array) -> Settlement:
        return settle_vanilla(trade, values[0])

    def trade_at(self, inputs: Values) -> Values:
        return {"spot": 1.0, "strike": 1 / inputs["x"], "maturity": inputs["t"], "vol": inputs["vol"], **_NO_CARRY}

    def time_value(self, inputs: Values, value: Array) -> tuple[Array, Array]:
        x = inputs["x"]
        return -jnp.log(x), (value - jnp.where(x > 1, 0.0, 1 - x)) / x


def vanilla_leg(trade: Values) -> Values:
    return {"t": trade["maturity"], "x": forwards(trade) / trade["strike"], "vol": trade["vol"]}


def settle_vanilla(trade: Values, value: Array) -> Settlement:
    return by_parity(trade, forwards(trade), trade["strike"] * value)


class Heston(European):
    name = "heston"
    parameters = ("v0", "kappa", "theta", "xi", "rho")
    meanings: ClassVar = {"t": "maturity", "z": "the log strike in standard deviations", **{p: p for p in parameters}}
    strike_input = "z"

    def list_terms(self, states: int) -> list[Term]:
        own = [Term("v0", 0, 100), Term("kappa", 0), Term("theta", 0, 100), Term("xi", 0), Term("rho", -1, 1)]
        return [*VANILLA, *own]

    def _spread(self, inputs: Values) -> Array:
        return self.problem.equation.definitions["spread"]({**inputs, "horizon": inputs["t"]})

    def legs(self, trade: Values) -> list[Values]:
        inputs = {"t": trade["maturity"], **{name: trade[name] for name in self.parameters}}
        return [{**inputs, "z": jnp.log(trade["strike"] / forwards(trade)) / self._spread(inputs)}]

    def settle(self, trade: Values, values: Array) -> Settlement:
        forward = forwards(trade)
        return by_parity(trade, forward, forward * values[0], jnp.where(self.legs(trade)[0]["z"] < 0, -1, 1))

    def trade_at(self, inputs: Values) -> Values:
        strike = jnp.exp(inputs["z"] * self._spread(inputs))
        return {**inputs, "spot": 1.0, "strike": strike, "maturity": inputs["t"], **_NO_CARRY}

    def time_value(self, inputs: Values, value: Array) -> tuple[Array, Array]:
        return inputs["z"] * self._spread(inputs), value

    def lacks_noise(self, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        return ((terms["v0"] == 0) & (terms["kappa"] * terms["theta"] == 0))[:, 0]

    def bumped(self, trade: Values, vol: Array) -> Values:
        return {**trade, "v0": trade["v0"] + vol * (2 * jnp.sqrt(trade["v0"]) + vol)}

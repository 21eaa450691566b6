"""Calls and puts on one asset at expiry. Their models can be fitted to quotes."""

from abc import abstractmethod
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.market.products.base import VANILLA, VOL, Many, Product, Settlement, Values, by_parity, flat, forwards
from feynkac.market.terms import Term
from feynkac.problem.box import Input
from feynkac.problem.option import Option, side_of
from feynkac.problem.problem import Problem

NO_CARRY = {"spot": 1.0, "rate": 0.0, "dividend": 0.0}


class European(Product):
    @abstractmethod
    def time_value(self, point: Array, value: Array) -> tuple[Array, Array]:
        """From u: the log strike, and the out-of-the-money option's value, both for a forward of 1."""

    @property
    def parameters(self) -> list[str]:
        """The terms that are the model's and not the trade's."""
        return [name for name in self.terms.terms if name not in [term.name for term in VANILLA]]

    @property
    def maturities(self) -> tuple[float, float]:
        """The least and the most that the model may cover."""
        return float(self.problem.box.low[0]), float(self.problem.box.high[0])

    def ranges(self, forward: float, longest: float, held: Mapping[str, float]) -> list[Input]:
        """Of the parameters, for a fit to quotes with this first forward and longest maturity."""
        return [self.problem.box.inputs[name] for name in self.parameters]

    def forward(self, trade: Values) -> Array:
        return forwards(trade)


class BlackScholes(European):
    name = "black-scholes"
    meanings: Mapping[str, str] = {"t": "maturity", "x": "forward / strike", "vol": "vol"}
    strike_input = rescaled = "x"

    def list_terms(self) -> list[Term]:
        return [*VANILLA, VOL]

    def inputs(self, trade: Values) -> Values:
        return {"t": trade["maturity"], "x": forwards(trade) / trade["strike"], "vol": trade["vol"]}

    def settle(self, trade: Values, value: Array) -> Settlement:
        return by_parity(trade, forwards(trade), trade["strike"] * value)

    def trade_at(self, inputs: Values) -> Values:
        return {**NO_CARRY, **inputs, "strike": 1 / inputs["x"], "maturity": inputs["t"]}

    def time_value(self, point: Array, value: Array) -> tuple[Array, Array]:
        x = self.problem.box.unpack(point)["x"]
        return -jnp.log(x), (value - jnp.where(x > 1, 0.0, 1 - x)) / x


class OwnModel(European):
    """Any problem whose `[market]` says which option u is. A trade's strike is scaled by its forward."""

    name = "own"
    blacks_vega = True
    # Its form gives the vol itself, however little the option is worth.
    least_time_value = 0.0
    option: Option

    def __init__(self, problem: Problem, option: Option | None = None):
        if not (option := option or problem.task.option):
            raise FeynkacError(f"market.product: {self.name} needs option, forward and strike too")
        strike = "the log strike in standard deviations" if option.counts_deviations else "the scaled strike"
        self.meanings = {"t": "maturity", option.strike: strike} | dict(getattr(self, "meanings", {}))
        self._levels = option.levels
        super().__init__(problem)
        self.option, self.strike_input = option, option.strike

    def list_terms(self) -> list[Term]:
        return [*VANILLA, *(Term(name, default=middle) for name, middle in self._levels.items())]

    def ranges(self, forward: float, longest: float, held: Mapping[str, float]) -> list[Input]:
        """Quotes are scaled to the file's level, so they cannot say what that is."""
        levels = {name: np.array(held.get(name, middle)) for name, middle in self._levels.items()}
        fixed = {name: Input(name, level, level) for name, level in levels.items()}
        return [fixed.get(each.name, each) for each in super().ranges(forward, longest, held)]

    def inputs(self, trade: Values) -> Values:
        """The strike is only a stand-in, which `point` replaces."""
        return {"t": trade["maturity"], self.option.strike: 1.0}

    def point(self, trade: Values) -> Array:
        return self.option.struck(super().point(trade), _log_strike(trade))

    def settle(self, trade: Values, value: Array) -> Settlement:
        scale = forwards(trade) / self.option.forward(self.point(trade))
        # Far out it may be too small to hold. A trace of it keeps the implied vol a number.
        value = scale * value + 1e-100 * forwards(trade)
        return by_parity(trade, forwards(trade), value, self.option.right or side_of(_log_strike(trade)))

    def trade_at(self, inputs: Values) -> Values:
        trade = {**NO_CARRY, **inputs, "maturity": inputs["t"]}
        log_strike = self.option.at(flat(self.problem.box.inputs, inputs)).log_strike
        return {**trade, "strike": forwards(trade) * jnp.exp(log_strike)}

    def time_value(self, point: Array, value: Array) -> tuple[Array, Array]:
        contract = self.option.at(point)
        return contract.log_strike, (value - contract.intrinsic) / contract.forward

    def is_certain(self, trades: Many) -> np.ndarray:
        return trades["maturity"] == 0

    def bumped(self, trade: Values, vol: Array) -> Values:
        return trade


def _log_strike(trade: Values) -> Array:
    return jnp.log(trade["strike"] / forwards(trade))

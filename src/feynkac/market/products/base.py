"""What every adapter offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.features import NOT_VANILLA, Feature
from feynkac.market.terms import Term, Terms
from feynkac.problem.box import Box
from feynkac.problem.problem import Problem

Values = Mapping[str, Any]
"""One trade's terms or one point's inputs, by name. Words are numbers, and a call's `right` is 1."""


class Settlement(NamedTuple):
    price: Array
    lower: Array | float
    upper: Array
    """With `lower`, the bounds that no arbitrage allows."""


class Product(ABC):
    """A trade's price as a function of u at one point of each of its *legs*. Methods take one trade, in JAX."""

    name: ClassVar[str]
    """Of its built-in problem."""
    meanings: ClassVar[dict[str, str]]
    """What each input of that problem is, in the desk's words."""
    vanilla: ClassVar[bool] = False
    """Whether there is a second leg, on black-scholes."""
    strike_input: ClassVar[str] = "strike"
    """The one input that the strike moves."""
    features: ClassVar[tuple[Feature, ...]] = NOT_VANILLA
    """What would make a trade another product."""

    def __init__(self, problem: Problem):
        self.problem, self.terms = problem, Terms(self.list_terms(problem.equation.dimension))

    @abstractmethod
    def list_terms(self, states: int) -> list[Term]: ...

    @abstractmethod
    def legs(self, trade: Values) -> list[Values]:
        """The inputs of each leg."""

    @abstractmethod
    def settle(self, trade: Values, values: Array) -> Settlement:
        """The price, from each leg's u."""

    @abstractmethod
    def trade_at(self, inputs: Values) -> Values:
        """A trade whose first leg has these inputs. The caller chooses its `right`, if it has one."""

    def forward(self, trade: Values) -> Array | None:
        """The mean of what the payoff reads, if implied vols are quoted on it."""
        return None

    def lacks_noise(self, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        """Which of many trades have no volatility. Each term is `[trades, its columns]`."""
        return (terms["vol"] == 0).all(axis=1)

    def certain_gain(self, trade: Values) -> Array:
        """What exercise would pay, even if less than 0, when no time or no volatility is left."""
        return trade["right"] * (self.forward(trade) - trade["strike"])

    def certain_price(self, trade: Values) -> Array:
        return discount(trade) * jnp.maximum(self.certain_gain(trade), 0)

    def bumped(self, trade: Values, vol: Array) -> Values:
        """The trade with its volatility raised by this much."""
        return {**trade, "vol": trade["vol"] + vol}

    def aged(self, trade: Values, time: Array) -> tuple[Values, Array | float]:
        """The trade after a short calendar time with the market unchanged, and the factor on its price."""
        return {**trade, "maturity": trade["maturity"] - time}, 1.0


def point_of(box: Box, inputs: Values) -> Array:
    parts = [jnp.broadcast_to(inputs[name], input.shape).ravel() for name, input in box.inputs.items()]
    return jnp.concatenate(parts, dtype=float)


def discount(trade: Values) -> Array:
    return jnp.exp(-trade["rate"] * trade["maturity"])


def forwards(trade: Values) -> Array:
    return trade["spot"] * jnp.exp((trade["rate"] - trade["dividend"]) * trade["maturity"])


def by_parity(trade: Values, forward: Array, value: Array, right: Array | int = -1) -> Settlement:
    """The trade's own right, from the undiscounted value of an option of this one."""
    gain = trade["right"] * (forward - trade["strike"])
    value += jnp.where(trade["right"] == right, 0.0, gain)
    most = jnp.where(trade["right"] > 0, forward, trade["strike"])
    return Settlement(*(discount(trade) * part for part in (value, jnp.maximum(gain, 0), most)))

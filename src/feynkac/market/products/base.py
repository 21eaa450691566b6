"""What every adapter offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError, abridge
from feynkac.market.features import NOT_VANILLA, Feature
from feynkac.market.products.originals import changes_to_equation, scales_with
from feynkac.market.terms import MATURITY, RATE, RIGHT, STRIKE, Place, Term, Terms, any_number, dividend
from feynkac.problem.option import Option
from feynkac.problem.problem import Problem

Values = Mapping[str, Any]
"""One trade's terms or one point's inputs, by name. Words are numbers, and a call's `right` is 1."""
Many = Mapping[str, np.ndarray]
"""The same for many trades, in NumPy."""
Calendars = Callable[[Any], np.ndarray]
"""Dates a year → each trade's `Calendar`, or None."""

VANILLA = [RIGHT, Term("spot"), STRIKE, MATURITY, RATE, dividend()]
VOL = Term("vol", 0, 10)


class Settlement(NamedTuple):
    price: Array
    lower: Array | float
    upper: Array | float
    """With `lower`, the bounds that no arbitrage allows."""


class Product(ABC):
    """A trade's price as a function of u at one point. Methods take one trade, in JAX, unless they take `Many`.

    Any input of the problem beyond its `meanings` is a term under its own name.
    """

    name: ClassVar[str]
    """Its tag in `[market]`, and the name of its built-in problem."""
    meanings: Mapping[str, str]
    """What each input that the product works out is, in the desk's words."""
    strike_input: str | None = "strike"
    """The one input that the strike moves."""
    features: tuple[Feature, ...] = NOT_VANILLA
    """What would make a trade another product."""
    fuller: ClassVar[tuple[str, list[Term]] | None] = None
    """A shipped model that takes over where trades have any of some further terms."""
    blacks_vega: ClassVar[bool] = False
    """Whether vega is for a shift of the implied vol, as there is no one vol among the terms."""
    lognormal: ClassVar[bool] = False
    """Whether its bounds or parities hold only under Black and Scholes's model."""
    rescaled: ClassVar[str | None] = None
    """A state that is put into units that depend on the strike. Its dynamics must not depend on its level."""
    has_calendar: ClassVar[bool] = False
    """Whether it has dates before its expiry. See `by_calendar`."""
    least_time_value: ClassVar[float] = 1e-7
    """As a share of the forward. Below it the model says nothing of the implied vol."""

    def __init__(self, problem: Problem):
        self.problem, inputs = problem, problem.box.named
        if missing := self.meanings.keys() - inputs.keys():
            raise FeynkacError(f"market.product: {self.name} needs the inputs {abridge(sorted(missing))}")
        self.option: Option | None = problem.task.option
        self.others = [name for name, each in inputs.items() if name not in self.meanings and not each.fixed]
        self._check_edits()
        terms = {term.name: term for term in self.list_terms()}
        for name in self.others:
            term = terms.setdefault(name, any_number(name, inputs[name].low.size if inputs[name].shape else 0))
            if name in ("right", "strike", "maturity") or inputs[name].shape not in ((), (term.assets,)):
                raise FeynkacError(f"market cannot take the input {name} as a term; rename it, or make it a plain list")
        self.terms = Terms(terms.values())
        constants = {name: np.array(value, float) for name, value in problem.document.constants.items()}
        fixed = {name: each.low for name, each in inputs.items() if each.fixed and name not in self.meanings}
        self.settled = {name: value for name, value in (constants | fixed).items() if name not in terms}
        """What training has fixed. A trade that states one of these must agree."""

    def _check_edits(self) -> None:
        """Refuse a copy of the built-in problem whose equation this adapter would misread."""
        problem, state = self.problem, self.rescaled
        if self.lognormal and (changes := self.others or changes_to_equation(problem, self.name)):
            raise FeynkacError(
                f"market.product: {self.name} rests on Black and Scholes's model, but this file adds or changes "
                f"{abridge(changes)}; remove [market], and use eval"
            )
        if state and changes_to_equation(problem, self.name) and not scales_with(problem.equation, state):
            raise FeynkacError(
                f"market.product: {self.name} scales {state} with each strike, so the drift and the diffusion must be "
                "proportional to it; for a local vol, give [market] option, forward and strike, or use eval"
            )

    @abstractmethod
    def list_terms(self) -> list[Term]: ...

    @abstractmethod
    def inputs(self, trade: Values) -> Values:
        """Those of `meanings`."""

    @abstractmethod
    def settle(self, trade: Values, value: Array) -> Settlement:
        """The price, from u."""

    @abstractmethod
    def trade_at(self, inputs: Values) -> Values:
        """A trade that has these inputs. The caller chooses its `right`."""

    def point(self, trade: Values) -> Array:
        inputs = {name: each.low.copy() for name, each in self.problem.box.inputs.items() if each.fixed}
        inputs |= {name: trade[name] for name in self.others} | dict(self.inputs(trade))
        return flat(self.problem.box.inputs, inputs)

    def forward(self, trade: Values) -> Array | None:
        """The mean of what the payoff reads, if Black's implied vol is quoted on it."""
        return None

    def other_vol(self, trade: Values, price: Array) -> Array | float:
        """The implied vol, where there is no `forward`."""
        return jnp.nan

    def refined(self, trade: Values, price: Array, greeks: list[Array]) -> list[Array]:
        """The Greeks, with any that the product knows a better way to."""
        return greeks

    def by_calendar(self, stated: Values, calendars: Calendars, place: Place) -> Many:
        """The terms that months and weekdays decide, where a trade's expiry is a date."""
        return {}

    def faults(self, trades: Many) -> Iterator[tuple[np.ndarray, str]]:
        """Which trades have terms that contradict each other, and how."""
        return iter(())

    def is_certain(self, trades: Many) -> np.ndarray:
        """Which trades need no model, as those with no time or no volatility left."""
        return (trades["maturity"] == 0) | (trades["vol"] == 0).reshape(len(trades["vol"]), -1).all(axis=1)

    def certain_gain(self, trade: Values) -> Array:
        """What exercise would pay such a trade, even if less than 0. Where this is 0, it has no Greeks."""
        return trade["right"] * (self.forward(trade) - trade["strike"])

    def certain_price(self, trade: Values) -> Array:
        return discount(trade) * jnp.maximum(self.certain_gain(trade), 0)

    def bumped(self, trade: Values, vol: Array) -> Values:
        """The trade with its volatility raised by this much."""
        return {**trade, "vol": trade["vol"] + vol}

    def aged(self, trade: Values, time: Array) -> tuple[Values, Array | float]:
        """The trade after a short calendar time with the market unchanged, and the factor on its price."""
        return {**trade, "maturity": trade["maturity"] - time}, 1.0


def flat(layout: Mapping[str, Any], values: Values) -> Array:
    """One vector of the values, in the order and shapes of a box's inputs."""
    return jnp.concatenate(
        [jnp.broadcast_to(values[name], each.shape).ravel() for name, each in layout.items()], dtype=float
    )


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

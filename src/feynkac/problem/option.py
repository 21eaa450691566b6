"""What a `[market]` table says of u: that it is the undiscounted price of a European option."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from feynkac.errors import FeynkacError, suggest
from feynkac.problem.equation import Equation, Point, Scalar
from feynkac.problem.formula import Formula, wrong_shape
from feynkac.problem.operations import normal_cdf
from feynkac.problem.schema import Market
from feynkac.problem.shapes import ONE_NUMBER

# As a share of the forward. It stands for a strike of 0, whose logarithm is needed.
_LEAST_STRIKE = 1e-12
_OF_A_FORWARD = {"spot", "rate", "dividend"}


class Contract(NamedTuple):
    """The option at one point."""

    forward: Scalar
    log_strike: Scalar
    """Of the strike over the forward."""
    intrinsic: Scalar
    """What u has beyond the value of the option that is out of the money."""


class Option:
    def __init__(self, equation: Equation, table: Market):
        for key in ("option", "forward", "strike"):
            if getattr(table, key) is None:
                raise FeynkacError(f"market.{key} is missing")
        if equation.stationary or equation.reads_solution or equation.whole.shape:
            raise FeynkacError("market.option: a European option has a [time], one output, and nothing that reads u")
        self.equation, self.strike = equation, str(table.strike)
        self.right = {"call": 1, "put": -1}.get(str(table.option), 0)
        """1 if u is a call, −1 if a put, and 0 if whichever is out of the money."""
        self.column = self._strike_column(counts_deviations=table.deviation is not None)
        self._forward = self._formula("forward", str(table.forward))
        self._deviation = None if table.deviation is None else self._formula("deviation", table.deviation)
        varying = {name for name, each in equation.box.inputs.items() if not each.fixed}
        if unread := sorted((varying & _OF_A_FORWARD) - self._forward.reads):
            raise FeynkacError(
                f"market.forward does not read the input {unread[0]}, which would be given each trade's {unread[0]}; "
                "if it means something else, rename it"
            )

    @property
    def counts_deviations(self) -> bool:
        """Whether the strike's input is the log strike over `deviation`, and not the strike itself."""
        return self._deviation is not None

    @property
    def levels(self) -> dict[str, float]:
        """The inputs that say where the asset starts and that its forward reads, each with the middle of its range."""
        equation = self.equation
        starts = set(equation.states).union(*(start.reads for start in equation.starts.values()))
        names = (starts & self._forward.reads) - _OF_A_FORWARD - {"t"}
        numbers = [each for name, each in equation.box.inputs.items() if name in names and not each.shape]
        return {each.name: float(each.low + each.high) / 2 for each in numbers if 0 < each.low < each.high}

    def forward(self, point: Point) -> Scalar:
        return self._read(self._forward, point)

    def deviation(self, point: Point) -> Scalar:
        assert self._deviation
        return self._read(self._deviation, point)

    def at(self, point: Point) -> Contract:
        forward, given = self.forward(point), point[self.column]
        if self.counts_deviations:
            log_strike = given * self.deviation(point)
            strike = forward * jnp.exp(log_strike)
        else:
            strike, log_strike = given, jnp.log(jnp.maximum(given / forward, _LEAST_STRIKE))
        in_the_money = self.right * side_of(log_strike) < 0
        return Contract(forward, log_strike, jnp.where(in_the_money, self.right * (forward - strike), 0.0))

    def struck(self, point: Point, log_strike: Scalar) -> Point:
        """The same point with this logarithm of the strike over the forward."""
        if self.counts_deviations:
            return point.at[self.column].set(log_strike / self.deviation(point))
        return point.at[self.column].set(self.forward(point) * jnp.exp(log_strike))

    def _read(self, formula: Formula, point: Point) -> Scalar:
        values = {**self.equation.constants, **self.equation.box.unpack(point), "horizon": point[0]}
        return jnp.asarray(formula(values), float).reshape(())

    def _strike_column(self, counts_deviations: bool) -> int:
        box, parameters = self.equation.box, self.equation.parameters
        if self.strike not in parameters:
            raise FeynkacError(f"market.strike: {self.strike} is no parameter; {suggest(self.strike, parameters)}")
        strike = box.inputs[self.strike]
        if strike.shape or strike.fixed or strike.values or (strike.low < 0 and not counts_deviations):
            raise FeynkacError(f"market.strike: {self.strike} must be one number with a range of strikes, from 0 up")
        return int(box.positions[self.strike])

    def _formula(self, key: str, text: str) -> Formula:
        equation = self.equation
        formula = Formula(f"market.{key}", text, [*equation.names, "u"], equation.definitions)
        if others := sorted(formula.reads & {*equation.starts, self.strike, "elapsed", "u"}):
            raise FeynkacError(
                f"market.{key}: it is a formula of the inputs but the strike, and cannot read {others[0]}"
            )
        if math.prod(shape := equation.shape_of(formula)) != 1:
            raise wrong_shape(formula, shape, ONE_NUMBER)
        return formula


def read_option(equation: Equation) -> Option | None:
    table = equation.document.market
    return Option(equation, table) if table.model_dump(exclude_none=True).keys() - {"product"} else None


def side_of(log_strike: Array) -> Array:
    """1 where the call is the option out of the money, and −1 where the put is."""
    return jnp.where(log_strike < 0, -1.0, 1.0)


def time_value(log_strike: Array, spread: Array) -> Array:
    """Black's value of the option out of the money, undiscounted and on a forward of 1. `spread` is vol · √t."""
    side, score = side_of(log_strike), -log_strike / spread
    paid = jnp.exp(log_strike) * normal_cdf(side * (score - spread / 2))
    return side * (normal_cdf(side * (score + spread / 2)) - paid)

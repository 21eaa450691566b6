"""An option's equation, with the payoff of whichever of call and put is out of the money.

By parity its solution is u less the intrinsic value. Its paths are far quieter where the option is in the money, since
they leave out the noise of the forward itself.
"""

from functools import lru_cache
from typing import Any

import jax.numpy as jnp

from feynkac.problem.equation import Equation, Point, State, Time
from feynkac.problem.formula import Apply, Coefficient, Formula, Scope, plainly
from feynkac.problem.hints import Task, read_task
from feynkac.problem.operations import Value
from feynkac.problem.option import Option, side_of
from feynkac.problem.syntax import Expression

# No formula can spell it.
_IN_THE_MONEY = "in the money"
_SWITCHES = ("max", "min", "abs", "where", "clip", "piecewise", "interp", "<", "<=", ">", ">=", "==", "!=")


class _OtherRight(Formula):
    """max(gain, 0), less the gain itself where the option is in the money."""

    ramps: list[Expression]

    def __call__(self, scope: Scope, apply: Apply = plainly) -> Value:
        def without_floor(expression: Expression, *arguments: Value) -> Value:
            if expression in self.ramps:
                return arguments[_is_zero(expression.arguments[0])]
            return apply(expression, *arguments)

        payoff, gain = super().__call__(scope, apply), super().__call__(scope, without_floor)
        return payoff - jnp.where(scope[_IN_THE_MONEY], gain, 0.0)


class OutOfTheMoney(Equation):
    def __init__(self, option: Option):
        self._option, document = option, option.equation.document
        table = document.market.model_copy(update={"option": "out-of-the-money"})
        super().__init__(document.model_copy(update={"market": table}))

    def scope(self, point: Point, state: State, elapsed: Time) -> Scope:
        in_the_money = self._option.right * side_of(self._option.at(point).log_strike) < 0
        return {**super().scope(point, state, elapsed), _IN_THE_MONEY: in_the_money}

    def _read_term(self, key: str, term: Any) -> Coefficient:
        if key not in ("initial", "boundary"):
            return super()._read_term(key, term)
        found = _OtherRight(f"equation.{key}", term, self.names, self.definitions)
        found.ramps = _switches(found, self._option.strike)
        return found


@lru_cache(maxsize=16)
def out_of_the_money(task: Task) -> Task:
    """The task itself, unless its payoff is plainly a call's or a put's."""
    if task.option and task.learns_smile and not task.hints.weight and _is_plain(task.option):
        return read_task(OutOfTheMoney(task.option))
    return task


def _is_plain(option: Option) -> bool:
    """Whether all that a path pays is max(gain, 0) at its end or, on a single wall, the gain there."""
    equation, terms = option.equation, option.equation.terms
    pays_otherwise = terms.keys() & {"killing", "source"} or any(each.pay or each.stop for each in equation.events)
    if pays_otherwise or not option.right or equation.absorbing or equation.reflecting:
        return False
    initial, boundary, inside = (terms.get(key) for key in ("initial", "boundary", "inside"))
    if not isinstance(initial, Formula) or len(ramps := _switches(initial, option.strike)) != 1:
        return False
    if isinstance(inside, Formula):
        one_wall = inside.expression.operation != "and" and option.strike not in inside.reads
        if not (one_wall and isinstance(boundary, Formula) and option.strike in boundary.reads):
            return False
        ramps += _switches(boundary, option.strike)
    return all(each.operation == "max" and any(map(_is_zero, each.arguments)) for each in ramps)


def _switches(formula: Formula, strike: str) -> list[Expression]:
    """The operations that read the strike and are not smooth."""
    readers = {strike, *(name for name, each in formula.definitions.items() if strike in each.reads)}
    nodes = (node for each in (formula, *formula.definitions.values()) for node in each.expression.walk())
    return [node for node in nodes if node.operation in _SWITCHES and node.names & readers]


def _is_zero(expression: Expression) -> bool:
    return expression.operation == "number" and expression.number == 0

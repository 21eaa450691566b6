"""Formulas with their kinks and jumps rounded, as diffusion rounds them.

Every operation that is not smooth in the state has a *switch*: a number whose sign picks the branch. The
operation is replaced by its mean when the switch is shifted and blurred by a normal variable.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.model.covariance import totals
from feynkac.problem import curves
from feynkac.problem.conditions import INEQUALITIES
from feynkac.problem.equation import Equation
from feynkac.problem.formula import Apply, Scope, plainly
from feynkac.problem.operations import Value, is_constant, normal_cdf
from feynkac.problem.syntax import Expression

Blur = Callable[[Array], tuple[Array, Array]]
"""A switch → its shift and its width. Called once for each switch, always in the same order."""
SHARP: Any = (0.0, 1e-15)
"""No shift, and a width that is next to nothing."""


class CannotRound(Exception):
    """The formula tests a rounded number for equality, which rounding would break, or has too many switches."""


def rounded_initial(equation: Equation, scope: Scope, blur: Blur) -> Array:
    return equation.scalar("initial", scope, Rounding(equation, equation.states, blur))


class Rounding:
    """A meaning for a formula's operations, under which the switches that read these `states` are blurred."""

    def __init__(self, equation: Equation, states: Iterable[str], blur: Blur, otherwise: Apply = plainly):
        self._moving, self._blur, self._otherwise = set(states), blur, otherwise
        for name, definition in equation.definitions.items():
            if definition.reads & self._moving:
                self._moving.add(name)
        # By identity, the results that rounding has touched, and those that are the chance of a comparison.
        self._touched: dict[int, Value] = {}
        self._chances: set[int] = set()

    def __call__(self, expression: Expression, *arguments: Value) -> Value:
        if not expression.names & self._moving or all(map(is_constant, arguments)):
            return self._otherwise(expression, *arguments)
        before, operation = len(self._touched), expression.operation
        result = self._rounded(expression, arguments)
        if len(self._touched) > before or any(id(argument) in self._touched for argument in arguments):
            self._touched[id(result)] = result
            of_chances = operation in ("*", "prod") and all(id(each) in self._chances for each in arguments)
            if of_chances or operation in (*INEQUALITIES, "and", "or", "all", "any"):
                self._chances.add(id(result))
        return result

    def chance(self, value: Value) -> Value:
        """That a result is true."""
        return value if id(value) in self._chances else plainly(Expression("!="), self._sharp(value), np.float64(0))

    def _note(self, switch: Array) -> tuple[Array, Array]:
        self._touched[id(switch)] = switch
        return self._blur(switch)

    def _sharp(self, value: Value) -> Value:
        if id(value) in self._touched:
            raise CannotRound
        return value

    def _at_least(self, first: Value, last: Value) -> Array:
        switch = first - last
        shift, width = self._note(switch)
        return normal_cdf((switch + shift) / width)

    def _clip(self, value: Value, low: Value, high: Value) -> Array:
        return low + ramp(value - low, self._note) - ramp(value - high, self._note)

    def _rounded(self, expression: Expression, arguments: tuple[Value, ...]) -> Value:
        operation, first, last = expression.operation, arguments[0], arguments[-1]
        if operation in INEQUALITIES:
            return self._at_least(first, last) if ">" in operation else self._at_least(last, first)
        match operation:
            case "==" | "!=":
                return plainly(expression, *map(self._sharp, arguments))
            case "and":
                return reduce(jnp.multiply, map(self.chance, arguments))
            case "or":
                return 1 - reduce(jnp.multiply, [1 - self.chance(argument) for argument in arguments])
            case "all":
                return jnp.prod(self.chance(first))
            case "any":
                return 1 - jnp.prod(1 - self.chance(first))
            case "where":
                # A branch need not be finite where it is not taken.
                taken, other = arguments[1:]
                taken, other = (
                    jnp.where(jnp.isfinite(taken), taken, other),
                    jnp.where(jnp.isfinite(other), other, taken),
                )
                return other + self.chance(first) * (taken - other)
            case "clip":
                return self._clip(*arguments)
            case "interp" | "piecewise" if not expression.arguments[0].names & self._moving:
                return plainly(expression, *arguments)
            case "interp":
                return curves.interp(jnp, first, arguments[1], last, self._clip)
            case "piecewise":
                return curves.piecewise(jnp, first, arguments[1], last, self._at_least)
            case "floor" | "interp2":
                raise CannotRound
            case "max" | "min" if len(arguments) == 2:
                sign = 1 if operation == "max" else -1
                return last + sign * ramp(sign * (first - last), self._note)
            case "max" | "min" if np.size(first) > 1:
                sign, entries = 1 if operation == "max" else -1, jnp.ravel(first)
                return sign * soft_maximum(*self._among(sign * entries, entries[0] - entries[-1]))
            case "sort" if len(first) > 1:
                return _soft_sort(*self._among(first, first[0] - first[-1]))
            case "abs":
                return 2 * ramp(first, self._note) - first
            case "norm":
                return jnp.sqrt(jnp.sum(first * first) + self._among(first, jnp.ravel(first)[0])[1] ** 2)
        if is_singular(expression, arguments):
            return plainly(expression, jnp.hypot(first, self._note(first)[1]), *arguments[1:])
        return plainly(expression, *arguments)

    def _among(self, entries: Array, switch: Array) -> tuple[Array, Array]:
        """The entries of an array that compete, and one width for them all, which here is that of a `switch`."""
        return entries, self._note(switch)[1]


def is_singular(expression: Expression, arguments: Sequence[Value]) -> bool:
    """Whether it is a root or a logarithm. They are singular at 0, where the solution is not."""
    operation, last = expression.operation, arguments[-1]
    fractional = operation == "**" and not (is_constant(last) and np.all(last == np.round(last)))
    return (fractional or operation in ("sqrt", "log")) and not is_constant(arguments[0])


def ramp(switch: Array, blur: Blur) -> Array:
    """The rounded max(switch, 0)."""
    shift, width = blur(switch)
    z = jnp.clip((switch + shift) / width, -12, 12)
    return (switch + shift) * normal_cdf(z) + width * jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def soft_maximum(entries: Array, width: Array | float) -> Array:
    # The largest is taken out before dividing. Else XLA's copies of a huge quotient round apart and overflow.
    largest = jax.lax.stop_gradient(jnp.max(entries))
    return largest + width * jnp.log(totals(jnp.exp(jnp.clip((entries - largest) / width, -80, 1))))


def _soft_sort(entries: Array, width: Array) -> Array:
    """Each place is a mean of all entries, with the weights of Grover and others (2019)."""
    distances = jnp.sqrt((entries[:, None] - entries) ** 2 + width**2).sum(axis=1)
    scores = np.arange(1 - len(entries), len(entries), 2.0)[:, None] * entries - distances
    # Clipped, since as the width vanishes the scores' derivatives grow until rounding in them shows.
    weights = jnp.exp(jnp.maximum((scores - scores.max(axis=1, keepdims=True)) / width, -60))
    return weights @ entries / weights.sum(axis=1)

"""Rounding for the local form. It treats all entries of an array alike, and knows more of what noise does."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from feynkac.model.covariance import totals
from feynkac.model.rounding import Rounding, soft_maximum
from feynkac.problem.equation import Equation
from feynkac.problem.formula import Apply, Scope, evaluate, plainly
from feynkac.problem.operations import Value
from feynkac.problem.syntax import Expression

Role = Literal["sharp", "soft", "rivals"]
"""The switch of a kink or a jump; the argument of a step that has a width of 1; or an array whose largest wins."""
LocalBlur = Callable[[Array, Role], tuple[Any, Any]]
"""An array of switches → their shifts and their widths."""

# Each is about the normal distribution function of this many times its argument.
_SOFT_STEPS = {"normal_cdf": 1.0, "erf": math.sqrt(2), "tanh": math.sqrt(math.pi / 2)}
_SUMS = ("sum", "mean", "norm", "@", "dot")
_CURVES = ("exp", "sin", "cos", "sinh", "cosh")
# The largest of many normal numbers is about their soft maximum over this share of their deviation.
_RIVALS_WIDTH = 0.4


def common_width(widths: Any) -> Array:
    widths = jnp.ravel(widths)
    return _RIVALS_WIDTH * jnp.sqrt(totals(widths * widths) / len(widths))


def leader(rivals: Array, widths: Any) -> Array:
    return soft_maximum(rivals, common_width(widths))


class LocalRounding(Rounding):
    """`sides` are scopes with each component one standard deviation lower, and higher.

    A sum of smooth terms in single components is then the mean of its values on those. That is its mean under the
    noise, to second order and whatever the correlation.
    """

    def __init__(
        self,
        equation: Equation,
        states: Iterable[str],
        blur: LocalBlur,
        otherwise: Apply = plainly,
        sides: Sequence[Scope] = (),
    ):
        super().__init__(equation, states, lambda switch: blur(switch, "sharp"), otherwise)
        self._local_blur, self._sides, self._definitions = blur, sides, equation.definitions
        self._degrees = dict.fromkeys(equation.states, 1.0)

    def _rounded(self, expression: Expression, arguments: tuple[Value, ...]) -> Value:
        operation, first = expression.operation, arguments[0]
        if operation in _SOFT_STEPS:
            slope = _SOFT_STEPS[operation]
            shift, width = self._note_as(slope * first, "soft")
            return plainly(expression, (first + shift / slope) / jnp.sqrt(1 + width * width))
        if operation in _SUMS and self._sides and np.size(first) > 1 and self._is_curved_sum(expression):
            low, high = (evaluate(expression, side) for side in self._sides)
            self._touched[id(low)] = low
            return jnp.sqrt((low**2 + high**2) / 2) if operation == "norm" else (low + high) / 2
        return super()._rounded(expression, arguments)

    def _among(self, entries: Array, switch: Array) -> tuple[Array, Array]:
        shifts, widths = self._note_as(entries, "rivals")
        return entries + shifts, common_width(widths)

    def _note_as(self, switch: Array, role: Role) -> tuple[Array, Array]:
        self._touched[id(switch)] = switch
        return self._local_blur(switch, role)

    def _is_curved_sum(self, expression: Expression) -> bool:
        return (
            1 < sum(map(self._degree, expression.arguments)) * (2 if expression.operation == "norm" else 1) < math.inf
        )

    def _degree(self, expression: Expression) -> float:
        """In the state: above 1 if it is curved, and infinite unless each entry is smooth in single components."""
        if not expression.names & self._moving:
            return 0
        if (name := expression.name) and name not in self._degrees:
            self._degrees[name] = self._degree(self._definitions[name].expression)
        degrees = [self._degree(argument) for argument in expression.arguments] or [self._degrees[name]]
        operation, last = expression.operation, (expression.arguments or [expression])[-1]
        if operation in ("name", "+", "-", "negative", "index") or (operation == "/" and not degrees[1]):
            return max(degrees)
        if operation in _CURVES or (operation == "**" and last.operation == "number" and last.number % 1 == 0):
            return 2 * degrees[0]
        return sum(degrees) if operation == "*" else math.inf

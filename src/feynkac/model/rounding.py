"""The initial function with its kinks and jumps rounded, as diffusion rounds them.

Every operation that is not smooth in the state has a *switch*: a number whose sign picks the branch. The
operation is replaced by its mean when the switch is shifted and blurred by a normal variable.
"""

import math
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Equation
from feynkac.problem.formula import Scope, plainly
from feynkac.problem.operations import Value, is_constant
from feynkac.problem.syntax import Expression

Blur = Callable[[Array], tuple[Array, Array]]
"""A switch → its shift and its width. Called once for each switch, always in the same order."""

_INEQUALITIES = ("<", "<=", ">", ">=")


class CannotRound(Exception):
    """The formula tests a rounded number for equality, which rounding would break."""


def rounded_initial(equation: Equation, scope: Scope, blur: Blur) -> Array:
    moving = set(equation.states)
    for name, definition in equation.definitions.items():
        if definition.reads & moving:
            moving.add(name)
    # By identity, the results that rounding has touched, and those that are the chance of a comparison.
    touched: dict[int, Value] = {}
    chances: set[int] = set()

    def note(switch: Array) -> tuple[Array, Array]:
        touched[id(switch)] = switch
        return blur(switch)

    def sharp(value: Value) -> Value:
        if id(value) in touched:
            raise CannotRound
        return value

    def chance(value: Value) -> Value:
        return value if id(value) in chances else plainly(Expression("!="), sharp(value), np.float64(0))

    def rounded(expression: Expression, arguments: tuple[Value, ...]) -> Value:
        operation, first, last = expression.operation, arguments[0], arguments[-1]
        if operation in _INEQUALITIES:
            switch = first - last if ">" in operation else last - first
            shift, width = note(switch)
            return normal_cdf((switch + shift) / width)
        if operation in ("==", "!="):
            return plainly(expression, *map(sharp, arguments))
        if operation == "and":
            return reduce(jnp.multiply, map(chance, arguments))
        if operation == "or":
            return 1 - reduce(jnp.multiply, [1 - chance(argument) for argument in arguments])
        if operation == "where":
            # A branch need not be finite where it is not taken.
            taken, other = arguments[1:]
            taken, other = jnp.where(jnp.isfinite(taken), taken, other), jnp.where(jnp.isfinite(other), other, taken)
            return other + chance(first) * (taken - other)
        return _round(expression, arguments, note)

    def apply(expression: Expression, *arguments: Value) -> Value:
        if not expression.names & moving or all(map(is_constant, arguments)):
            return plainly(expression, *arguments)
        before = len(touched)
        result = rounded(expression, arguments)
        if len(touched) > before or any(id(argument) in touched for argument in arguments):
            touched[id(result)] = result
            of_chances = expression.operation in ("*", "prod") and all(id(each) in chances for each in arguments)
            if of_chances or expression.operation in (*_INEQUALITIES, "and", "or"):
                chances.add(id(result))
        return result

    return equation.scalar("initial", scope, apply)


def normal_cdf(z: Array) -> Array:
    return jax.scipy.special.erfc(z * -math.sqrt(0.5)) / 2


def _ramp(switch: Array, blur: Blur) -> Array:
    """The rounded max(switch, 0)."""
    shift, width = blur(switch)
    z = jnp.clip((switch + shift) / width, -12, 12)
    return (switch + shift) * normal_cdf(z) + width * jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _round(expression: Expression, arguments: tuple[Value, ...], blur: Blur) -> Value:
    operation, first, last = expression.operation, arguments[0], arguments[-1]
    sign = 1 if operation == "max" else -1
    if operation in ("max", "min") and len(arguments) == 2:
        return last + sign * _ramp(sign * (first - last), blur)
    if operation in ("max", "min") and np.size(first) > 1:
        _, width = blur(jnp.ravel(first)[0] - jnp.ravel(first)[-1])
        return sign * width * jax.nn.logsumexp(sign * first / width)
    if operation == "abs":
        return 2 * _ramp(first, blur) - first
    if operation == "norm":
        return jnp.sqrt(jnp.sum(first * first) + blur(jnp.ravel(first)[0])[1] ** 2)
    fractional = operation == "**" and not (is_constant(last) and np.all(last == np.round(last)))
    if (fractional or operation in ("sqrt", "log")) and not is_constant(first):
        # These are singular at 0, where the solution is not.
        return plainly(expression, jnp.hypot(first, blur(first)[1]), *arguments[1:])
    return plainly(expression, *arguments)

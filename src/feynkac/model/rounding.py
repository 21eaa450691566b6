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

from feynkac.problem.formula import Scope, plainly
from feynkac.problem.operations import Value, is_constant
from feynkac.problem.problem import Problem
from feynkac.problem.syntax import Expression

Blur = Callable[[Array], tuple[Array, Array]]
"""A switch → its shift and its width. Called once for each switch, always in the same order."""


def rounded_initial(problem: Problem, scope: Scope, blur: Blur) -> Array:
    moving = set(problem.states)
    for name, definition in problem.definitions.items():
        if definition.reads & moving:
            moving.add(name)
    # Results that stand for the chance of a comparison, by identity. The entries keep them alive.
    chances: dict[int, Value] = {}

    def chance(value: Value) -> Value:
        return value if id(value) in chances else plainly(Expression("!="), value, np.float64(0))

    def apply(expression: Expression, *arguments: Value) -> Value:
        operation, first, last = expression.operation, arguments[0], arguments[-1]
        if not expression.names & moving or all(map(is_constant, arguments)):
            return plainly(expression, *arguments)
        if operation in ("<", "<=", ">", ">="):
            switch = first - last if ">" in operation else last - first
            shift, width = blur(switch)
            result = normal_cdf((switch + shift) / width)
        elif operation == "and":
            result = reduce(jnp.multiply, map(chance, arguments))
        elif operation == "or":
            result = 1 - reduce(jnp.multiply, [1 - chance(argument) for argument in arguments])
        elif operation == "where" and id(first) in chances:
            # A branch need not be finite where it is not taken.
            taken, other = arguments[1:]
            taken, other = (jnp.where(jnp.isfinite(taken), taken, other), jnp.where(jnp.isfinite(other), other, taken))
            return other + first * (taken - other)
        else:
            return _round(expression, arguments, blur)
        chances[id(result)] = result
        return result

    return problem.scalar("initial", scope, apply)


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

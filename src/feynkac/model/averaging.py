"""Reading a coefficient over a stretch of a path, so that a jump in it does not become one in the model."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp

from feynkac.model.rounding import is_singular
from feynkac.problem import curves
from feynkac.problem.conditions import INEQUALITIES
from feynkac.problem.formula import Apply, Scope, plainly
from feynkac.problem.operations import Value, is_constant
from feynkac.problem.syntax import Expression

STEPPING = (*INEQUALITIES, "piecewise")
"""The operations that are averaged."""


def gently(expression: Expression, *arguments: Value) -> Value:
    """Roots and logarithms stay finite, with all their derivatives, at and below 0."""
    if is_singular(expression, arguments):
        return plainly(expression, jnp.where(arguments[0] > 1e-30, arguments[0], 1e-30), *arguments[1:])
    return plainly(expression, *arguments)


def averaged(read: Callable[[Scope, Apply], Value], first: Scope, middle: Scope, last: Scope) -> Value:
    """`read` at the middle, with each comparison as the share of the way from first to last on which it holds."""

    def gaps(scope: Scope) -> Iterator[Value]:
        found = []

        def note(gap: Value, sharp: Value) -> Value:
            found.append(gap)
            return sharp

        read(scope, _with_shares(note))
        return iter(found)

    before, after = gaps(first), gaps(last)

    def share(gap: Value, sharp: Value) -> Value:
        change = jnp.abs(next(after) - next(before))
        return jnp.where(change > 0, jnp.clip(0.5 + gap / jnp.where(change > 0, change, 1.0), 0, 1), sharp)

    return read(middle, _with_shares(share))


def _with_shares(share: Callable[[Value, Value], Value]) -> Apply:
    """`share` takes a comparison's gap and its plain result."""
    shares: dict[int, Value] = {}

    def at_least(first: Value, last: Value) -> Value:
        return share(first - last, plainly(Expression(">="), first, last))

    def apply(expression: Expression, *arguments: Value) -> Value:
        operation, first, last = expression.operation, arguments[0], arguments[-1]
        if all(map(is_constant, arguments)):
            return plainly(expression, *arguments)
        if operation == "piecewise":
            return curves.piecewise(jnp, first, arguments[1], last, at_least)
        if operation == "where" and id(first) in shares:
            taken, other = arguments[1:]
            return jnp.where(first < 1, (1 - first) * other, 0.0) + jnp.where(first > 0, first * taken, 0.0)
        if operation in INEQUALITIES:
            result = share(first - last if ">" in operation else last - first, plainly(expression, *arguments))
        elif operation in ("and", "or") and any(id(argument) in shares for argument in arguments):
            parts = jnp.broadcast_arrays(*(each if id(each) in shares else 1.0 * (each != 0) for each in arguments))
            # These make a window between two times exact.
            total = sum(parts)
            result = jnp.maximum(total - (len(parts) - 1), 0) if operation == "and" else jnp.minimum(total, 1)
        else:
            return gently(expression, *arguments)
        shares[id(result)] = result
        return result

    return apply

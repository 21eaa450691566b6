"""The switches of `exercise` at which it may reach a flat top, as a capped call or a digital does.

One exercises as soon as a path gets there, and u meets `exercise` at an angle. So such a switch acts as a wall.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from feynkac.problem.conditions import INEQUALITIES, by_component, gap
from feynkac.problem.formula import Formula, Scope, plainly
from feynkac.problem.operations import Value
from feynkac.problem.syntax import Expression


@dataclass(frozen=True)
class Cap:
    switch: int
    """Its number among the `switches`."""
    above: bool
    """Whether the top is where the switch is positive."""

    def inside(self, exercise: Formula) -> Expression:
        """With `max(x - K, 0) < cap` taken apart, since a kink in a wall's formula would become one in the model."""
        whole = Expression("<" if self.above else ">", switches(exercise)[self.switch][1].arguments)
        parts = by_component(whole, exercise.definitions)
        return whole if any(node.operation in ("or", "any", "all") for node in parts.walk()) else parts

    def top(self, exercise: Formula, scope: Scope) -> Value:
        """`exercise` at the switch, from the side of the top."""
        node = switches(exercise)[self.switch][0]

        def forced(expression: Expression, *arguments: Value) -> Value:
            is_step = expression is node and node.operation in INEQUALITIES
            return np.float64(self.above) if is_step else plainly(expression, *arguments)

        return jnp.asarray(exercise(scope, forced), float).reshape(())


def switches(formula: Formula) -> list[tuple[Expression, Expression]]:
    """Each operation that picks a branch, with the number whose sign does."""
    found = []
    for node in (node for each in (formula, *formula.definitions.values()) for node in each.expression.walk()):
        if node.operation in INEQUALITIES:
            found.append((node, gap(node)))
        elif node.operation in ("max", "min", "clip"):
            found += [(node, Expression("-", (node.arguments[0], other))) for other in node.arguments[1:]]
    return found

"""Conditions, taken apart into comparisons of smooth formulas."""

from feynkac.problem.formula import Definitions
from feynkac.problem.syntax import Expression

INEQUALITIES = ("<", "<=", ">", ">=")

# Definitions may use each other more than once, so looking through all of them could double the tree at each.
_DEEPEST = 4


def by_component(condition: Expression, definitions: Definitions, depth: int = 0) -> Expression:
    """The same condition, with `min(x) >= c` as `all(x >= c)`, `min(x) < c` as `any(x < c)`, and likewise for max."""
    if depth > _DEEPEST:
        return condition
    condition = _defined(condition, definitions)
    if condition.operation in ("and", "or"):
        parts = (by_component(part, definitions, depth + 1) for part in condition.arguments)
        return Expression(condition.operation, tuple(parts))
    if condition.operation not in INEQUALITIES:
        return condition
    for side, argument in enumerate(condition.arguments):
        extreme = _defined(argument, definitions)
        if extreme.operation in ("min", "max"):
            other = condition.arguments[1 - side]
            pairs = [(each, other) if side == 0 else (other, each) for each in extreme.arguments]
            parts = (by_component(Expression(condition.operation, pair), definitions, depth + 1) for pair in pairs)
            must_be_large = (">" in condition.operation) == (side == 0)
            every = must_be_large == (extreme.operation == "min")
            if len(pairs) == 1:
                return Expression("all" if every else "any", tuple(parts))
            return Expression("and" if every else "or", tuple(parts))
    return condition


def gap(inequality: Expression) -> Expression:
    """The formula that is positive where it holds."""
    return Expression("-", inequality.arguments if ">" in inequality.operation else inequality.arguments[::-1])


def _defined(expression: Expression, definitions: Definitions) -> Expression:
    while expression.name in definitions:
        expression = definitions[expression.name].expression
    return expression

"""Interval arithmetic on a graph: for inputs within bounds, bounds on every node. Nothing between them can hide.

Bounds are NumPy arrays with one entry for each case. A truth value is 0 or 1, and NaN stands for unknown.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from feynkac.simulation.graph import Node

Interval = tuple[Any, Any]

_RISING: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "tanh", "sinh", "sign", "floor", "ceil", "round")},
    **{"atan": np.arctan, "erf": special.erf, "logistic": special.expit},
    **{"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.maximum, "and": np.minimum},
}
_LEAST_ARGUMENT = {"log": 0.0, "sqrt": 0.0, "log1p": -1.0}
_FALLING: dict[str, Callable[..., Any]] = {"neg": np.negative, "erfc": special.erfc, "not": lambda x: 1 - x}
_EVEN = {"abs": np.abs, "square": np.square, "cosh": np.cosh}


def enclose(nodes: Iterable[Node], bounds: dict[Node, Interval]) -> None:
    """Add to `bounds`, which holds those of the leaves, those of these nodes."""
    with np.errstate(all="ignore"):
        for node in nodes:
            if node not in bounds:
                bounds[node] = _apply(node, *(bounds_of(argument, bounds) for argument in node.arguments))


def bounds_of(entry: Any, bounds: dict[Node, Interval]) -> Interval:
    return bounds[entry] if isinstance(entry, Node) else (np.float64(entry),) * 2


def _apply(node: Node, *arguments: Interval) -> Interval:
    name = node.operation
    if name in ("opaque", "entry"):
        return (np.full(np.broadcast_shapes(*{np.shape(each[0]) for each in arguments}), np.nan),) * 2
    (low, high), (other_low, other_high) = first, last = arguments[0], arguments[-1]
    if name in _RISING:
        return _RISING[name](*(each[0] for each in arguments)), _RISING[name](*(each[1] for each in arguments))
    if name in _LEAST_ARGUMENT:
        return getattr(np, name)(np.maximum(low, np.minimum(high, _LEAST_ARGUMENT[name]))), getattr(np, name)(high)
    if name in _FALLING:
        return _FALLING[name](high), _FALLING[name](low)
    if name in _EVEN:
        least, most = sizes(first)
        return _EVEN[name](least), _EVEN[name](most)
    match name:
        case "sub":
            return low - other_high, high - other_low
        case "mul":
            return _corners(np.multiply, first, last)
        case "div":
            return _corners(np.multiply, first, _power(last, (-1.0, -1.0)))
        case "integer_pow" | "rsqrt":
            return _power(first, (float(node.parameters.get("y", -0.5)),) * 2)
        case "pow":
            return _power(first, last)
        case "atan2":
            return _corners(np.arctan2, first, last)
        case "sin" | "cos":
            return _cosine(*(end - math.pi / 2 * (name == "sin") for end in first))
        case "tan":
            pole = np.floor(low / math.pi + 0.5) != np.floor(high / math.pi + 0.5)
            return np.where(pole, -np.inf, np.tan(low)), np.where(pole, np.inf, np.tan(high))
        case "lt" | "le" | "gt" | "ge":
            test = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}[name]
            return _hull([1.0 * test(low, other_high), 1.0 * test(high, other_low)])
        case "eq" | "ne":
            surely, possibly = (low == other_high) & (high == other_low), (low <= other_high) & (other_low <= high)
            return (1.0 * surely, 1.0 * possibly) if name == "eq" else (1.0 - possibly, 1.0 - surely)
        case "is_finite":
            return 1.0 * (np.isfinite(low) & np.isfinite(high)), 1.0 * (np.isfinite(low) | np.isfinite(high))
        case "select_n":
            taken = [(low <= number) & (number <= high) for number in range(len(arguments) - 1)]
            return _hull(
                [np.where(t, end, np.nan) for t, each in zip(taken, arguments[1:], strict=True) for end in each]
            )
        case "clamp":
            return np.clip(arguments[1][0], low, other_low), np.clip(arguments[1][1], high, other_high)
        case "rem":
            whole = np.trunc(low / other_low)
            wraps = whole != np.trunc(high / other_high)
            least, most = np.where(low < 0, -sizes(last)[1], 0.0), sizes(last)[1]
            return np.where(wraps, least, low - whole * other_high), np.where(wraps, most, high - whole * other_low)
        case "convert_element_type":
            return (np.trunc(low), np.trunc(high)) if np.dtype(node.parameters["new_dtype"]).kind == "i" else first
    raise NotImplementedError(name)


def sizes(interval: Interval) -> Interval:
    """Bounds on the absolute value."""
    low, high = interval
    return np.maximum(np.maximum(low, -high), 0.0), np.maximum(-low, high)


def _hull(values: list[Any]) -> Interval:
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _corners(function: Callable[..., Any], first: Interval, second: Interval) -> Interval:
    return _hull([function(a, b) for a in first for b in second])


def _power(base: Interval, exponent: Interval) -> Interval:
    """Monotone on either side of 0, so the ends and both sides of 0 decide."""
    across = (base[0] <= 0) & (base[1] >= 0)
    zeros = np.where(across & (base[0] < 0), -0.0, base[1]), np.where(across & (base[1] > 0), 0.0, base[0])
    return _hull([*_corners(np.power, base, exponent), *_corners(np.power, zeros, exponent)])


def _cosine(low: Any, high: Any) -> Interval:
    def reaches(angle: float) -> Any:
        return np.ceil((low - angle) / math.tau) <= (high - angle) / math.tau

    least, most = _hull([np.cos(low), np.cos(high)])
    return np.where(reaches(math.pi), -1.0, least), np.where(reaches(0.0), 1.0, most)

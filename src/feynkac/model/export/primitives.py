"""The ONNX for each of JAX's primitives that does arithmetic."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from feynkac.model.export import special
from feynkac.model.export.graph import Graph, Tensor, Value, positions

Rule = Callable[..., Value]
"""`rule(graph, parameters, *arguments)`, where at least one argument is a tensor."""

Parameters = Mapping[str, Any]

_OPERATORS = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "pow")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "sin", "tanh", "and", "or", "not")},
    "add_any": "Add",
    "floor": "Floor",
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def _operator(operator: str, graph: Graph, _: Parameters, *arguments: Value) -> Value:
    return graph.apply(operator, *arguments)


def _special(function: Callable[[Graph, Tensor], Tensor], graph: Graph, _: Parameters, x: Tensor) -> Value:
    return function(graph, x)


def _grouped(graph: Graph, value: Value, *groups: Sequence[int]) -> Value:
    """The array with one axis for each group of its axes."""
    order = positions(value).transpose([axis for group in groups for axis in group])
    return graph.take(value, order.reshape([math.prod(value.shape[axis] for axis in group) for group in groups]))


def _others(value: Value, *axes: int) -> list[int]:
    return [axis for axis in range(len(value.shape)) if axis not in axes]


def _reduce(operator: str, graph: Graph, parameters: Parameters, x: Tensor) -> Tensor:
    kept = _others(x, *parameters["axes"])
    rows = graph.batched(_grouped(graph, x, kept, parameters["axes"]))
    name = graph.node(operator, graph.view(rows.name, *rows.shape), np.array([2], np.int64), keepdims=0)
    return Tensor(name, tuple(x.shape[axis] for axis in kept), x.dtype)


def _product(graph: Graph, parameters: Parameters, x: Tensor) -> Value:
    """By halves, since older releases of onnxruntime have no ReduceProd in float64."""
    kept = _others(x, *parameters["axes"])
    rest, odd = _grouped(graph, x, parameters["axes"], kept), []
    while (count := rest.shape[0]) > 1:
        rows, half = positions(rest), count // 2
        if count % 2:
            odd.append(graph.take(rest, rows[-1:]))
        rest = graph.apply("Mul", graph.take(rest, rows[:half]), graph.take(rest, rows[half : 2 * half]))
    for factor in odd:
        rest = graph.apply("Mul", rest, factor)
    return rest.reshape([x.shape[axis] for axis in kept])


def _any(graph: Graph, parameters: Parameters, x: Tensor) -> Tensor:
    return graph.cast(_reduce("ReduceMax", graph, parameters, graph.cast(x, np.float32)), bool)


def _all(graph: Graph, parameters: Parameters, x: Tensor) -> Tensor:
    return graph.apply("Not", _any(graph, parameters, graph.apply("Not", x)))


def _extreme(operator: str, graph: Graph, parameters: Parameters, x: Tensor) -> Tensor:
    """JAX passes a NaN on, where onnxruntime may skip it."""
    undefined = _any(graph, parameters, graph.apply("IsNaN", x))
    return graph.apply("Where", undefined, np.nan, _reduce(operator, graph, parameters, x))


def _select(graph: Graph, _: Parameters, condition: Value, otherwise: Value, chosen: Value) -> Value:
    if chosen.dtype != bool:
        return graph.apply("Where", condition, chosen, otherwise)
    # onnxruntime has no Where for booleans.
    unless = graph.apply("Not", graph.batched(condition))
    return graph.apply("Or", graph.apply("And", condition, chosen), graph.apply("And", unless, otherwise))


def _dot(graph: Graph, parameters: Parameters, left: Value, right: Value) -> Value:
    (left_sums, right_sums), (left_stacks, right_stacks) = parameters["dimension_numbers"]
    rows, columns = _others(left, *left_sums, *left_stacks), _others(right, *right_sums, *right_stacks)
    shape = (*(left.shape[axis] for axis in (*left_stacks, *rows)), *(right.shape[axis] for axis in columns))
    first = graph.batched(_grouped(graph, left, left_stacks, rows, left_sums))
    second = _grouped(graph, right, right_stacks, right_sums, columns)
    if isinstance(second, np.ndarray) and not right_stacks:
        # One product for the whole batch, as in the network's layers.
        product = graph.node("MatMul", graph.view(first.name, first.shape[-1]), second[0])
    else:
        product = graph.node("MatMul", *(graph.view(graph.batched(each).name, *each.shape) for each in (first, second)))
    return graph.flatten(product, shape, first.dtype)


RULES: dict[str, Rule] = {
    **{name: partial(_operator, operator) for name, operator in _OPERATORS.items()},
    **{name: partial(_special, getattr(special, name)) for name in ("erf", "erfc", "sinh", "cosh", "cos", "tan")},
    "ne": lambda graph, _, x, y: graph.apply("Not", graph.apply("Equal", x, y)),
    "square": lambda graph, _, x: graph.apply("Mul", x, x),
    "rsqrt": lambda graph, _, x: graph.apply("Reciprocal", graph.apply("Sqrt", x)),
    "integer_pow": lambda graph, parameters, x: graph.apply("Pow", x, parameters["y"]),
    "is_finite": lambda graph, _, x: graph.apply("Less", graph.apply("Abs", x), np.inf),
    "convert_element_type": lambda graph, parameters, x: graph.cast(x, parameters["new_dtype"]),
    "select_n": _select,
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reduce_prod": _product,
    "reduce_max": partial(_extreme, "ReduceMax"),
    "reduce_min": partial(_extreme, "ReduceMin"),
    "reduce_or": _any,
    "reduce_and": _all,
    "dot_general": _dot,
}

"""A JAX function of one point → an ONNX model of a batch, by way of its jaxpr.

JAX itself computes all that does not depend on the point. It also runs each primitive that only moves elements,
on their positions in place of their values, so that one rule serves every kind of slicing, stacking and padding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import onnx
from jax import Array
from jax.extend.core import JaxprEqn

from feynkac.errors import FeynkacError
from feynkac.jaxprs import walk
from feynkac.model.export.graph import Graph, Tensor, Value, positions
from feynkac.model.export.primitives import RULES

_RESHAPES = ("squeeze", "stop_gradient", "copy")
_MOVES: dict[str, int | None] = {
    **dict.fromkeys(("reshape", "broadcast_in_dim", "transpose", "rev", "slice", "split", "unstack", "tile")),
    **dict.fromkeys(("concatenate", "stack", "pad")),
    **dict.fromkeys(("gather", "dynamic_slice"), 1),
}
"""How many of each primitive's arguments it moves, if not all. The rest are indices."""


def translate(
    function: Callable[[dict[str, Array]], Array], inputs: dict[str, tuple[int, ...]], output: str
) -> onnx.ModelProto:
    """`function` takes float64 arrays with these names and shapes, and gives one array. Needs `precision(True)`."""
    graph = Graph(inputs)
    # JAX would sort a dict's keys.
    traced = jax.make_jaxpr(lambda *values: function(dict(zip(inputs, values, strict=True))))(
        *(jax.ShapeDtypeStruct(shape, np.float64) for shape in inputs.values())
    )
    (result,) = _call(graph, traced, list(graph.inputs.values()))
    return graph.finish(result, output)


def _call(graph: Graph, body: Any, arguments: Sequence[Value]) -> list[Value]:
    return walk(body, arguments, partial(_equation, graph))


def _equation(graph: Graph, equation: JaxprEqn, arguments: list[Value]) -> list[Value]:
    name, parameters = equation.primitive.name, equation.params
    results: list[Any] = [variable.aval for variable in equation.outvars]
    if name == "cond" and isinstance(arguments[0], np.ndarray):
        # JAX picks the code for a diagonal by platform, with a condition that is known by now.
        return _call(graph, parameters["branches"][int(arguments[0])], arguments[1:])
    if results and all(result.size == 0 for result in results):
        return [np.zeros(result.shape, result.dtype) for result in results]
    if name in _RESHAPES or (name == "reshape" and parameters["dimensions"] is None):
        return [arguments[0].reshape(results[0].shape)]
    if not _vary(arguments):
        return list(_run(equation, arguments))
    if name in RULES:
        return [RULES[name](graph, parameters, *arguments)]
    if name in _MOVES:
        moved = arguments[: _MOVES[name]]
        if not _vary(indices := arguments[len(moved) :]):
            return _move(graph, equation, moved, indices)
    raise FeynkacError(f"cannot export this model: it uses JAX's operation {name}, which has no translation to ONNX")


def _vary(values: Sequence[Value]) -> bool:
    return any(isinstance(value, Tensor) for value in values)


def _run(equation: JaxprEqn, arguments: Sequence[Value]) -> list[np.ndarray]:
    results = equation.primitive.bind(*arguments, **equation.params)
    return [np.asarray(result) for result in (results if equation.primitive.multiple_results else [results])]


def _move(graph: Graph, equation: JaxprEqn, moved: list[Value], indices: list[Value]) -> list[Value]:
    starts = np.cumsum([0, *(value.size for value in moved[:-1])])
    labels = [np.asarray(positions(value) + start) for value, start in zip(moved, starts, strict=True)]
    source = graph.join(moved)
    return [
        graph.take(source, found) if found.size else np.zeros(found.shape, source.dtype)
        for found in _run(equation, [*labels, *indices])
    ]

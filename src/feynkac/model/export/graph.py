"""An ONNX graph under construction, whose tensors hold one array for each point of a batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

# Old enough for most runtimes. Each later set would only narrow the choice.
_OPSET, _IR_VERSION = 18, 8
_TESTS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN")


@dataclass(frozen=True)
class Tensor:
    """`shape` is one point's. The graph holds it flat, as `[batch, size]`, so that reshaping is free."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        return replace(self, shape=tuple(shape))


Value = Tensor | np.ndarray
"""An array is the same for every point."""


def positions(value: Value) -> np.ndarray:
    """Where each element lies in the flat form."""
    return np.arange(value.size).reshape(value.shape)


class Graph:
    def __init__(self, inputs: dict[str, tuple[int, ...]]):
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._declared = [_declare(name, shape) for name, shape in inputs.items()]
        self.inputs = {name: self.flatten(name, shape, np.dtype(float)) for name, shape in inputs.items()}
        self._batch = self.node("Shape", next(iter(inputs)), end=1)

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add one operator, with no regard for the batch, and name its result."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        # No input of a problem has a dot in its name.
        output = f"{operator}.{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], name=output, **attributes))
        return output

    def view(self, name: str, *shape: int) -> str:
        """The same elements, with the batch in front of these axes."""
        return self.node("Reshape", name, np.array([-1, *shape], np.int64))

    def flatten(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
        return Tensor(self.view(name, math.prod(shape)), shape, dtype)

    def batched(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        shape = self.node("Concat", self._batch, np.array([value.size], np.int64), axis=0)
        return Tensor(self.node("Expand", value.reshape(1, -1), shape), value.shape, value.dtype)

    def take(self, value: Value, indices: np.ndarray) -> Value:
        """The elements at these flat positions, in the shape of `indices`."""
        flat = indices.ravel().astype(np.int64)
        if not isinstance(value, Tensor):
            return value.ravel()[flat].reshape(indices.shape)
        if np.any(np.diff(flat) != 1):
            name = self.node("Gather", value.name, flat, axis=1)
        elif flat.size < value.size:
            name = self.node("Slice", value.name, flat[:1], flat[-1:] + 1, np.array([1], np.int64))
        else:
            name = value.name
        return Tensor(name, indices.shape, value.dtype)

    def join(self, values: Sequence[Value]) -> Tensor:
        """One vector of all their elements."""
        parts = [self.batched(value) for value in values if value.size]
        name = self.node("Concat", *(part.name for part in parts), axis=1) if parts[1:] else parts[0].name
        return Tensor(name, (sum(part.size for part in parts),), parts[0].dtype)

    def cast(self, value: Tensor, dtype: DTypeLike) -> Tensor:
        if value.dtype == dtype:
            return value
        name = self.node("Cast", value.name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return Tensor(name, value.shape, np.dtype(dtype))

    def apply(self, operator: str, *arguments: Value | float) -> Tensor:
        """An operator that works element by element. Arguments broadcast, and a number takes the others' type."""
        typed = [each for each in arguments if isinstance(each, Value)]
        shape, dtype = np.broadcast_shapes(*(each.shape for each in typed)), typed[-1].dtype
        operands: list[str | np.ndarray] = []
        for argument in arguments:
            value = argument if isinstance(argument, Value) else np.array(argument, dtype)
            if value.size > 1:
                value = self.take(value, np.broadcast_to(positions(value), shape))
            if isinstance(value, Tensor) or _nearly_neutral(value):
                operands.append(self.batched(value).name)
            else:
                operands.append(value.reshape(1, -1))
        return Tensor(self.node(operator, *operands), shape, np.dtype(bool) if operator in _TESTS else dtype)

    def finish(self, value: Value, name: str) -> onnx.ModelProto:
        """The model whose one output is this array, without what that does not need."""
        nodes = [
            helper.make_node(
                "Identity", [self.view(self.batched(value).name, *value.shape)], [name], name="Identity.result"
            )
        ]
        needed = set(nodes[0].input)
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = [
            numpy_helper.from_array(np.frombuffer(data, dtype).reshape(shape), constant)
            for (dtype, shape, data), constant in self._constants.items()
            if constant in needed
        ]
        graph = helper.make_graph(nodes[::-1], "feynkac", self._declared, [_declare(name, value.shape)], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _constant(self, array: np.ndarray) -> str:
        key = (array.dtype.str, array.shape, array.tobytes())
        return self._constants.setdefault(key, f"constant.{len(self._constants)}")


def _declare(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["batch", *shape])


def _nearly_neutral(constant: np.ndarray) -> bool:
    """Whether onnxruntime, which looks at it in float32, would drop it from a sum or product as 0 or 1."""
    return constant.size == 1 and (0 < abs(constant.item()) < 1e-37 or 0 < abs(constant.item() - 1) < 1e-7)

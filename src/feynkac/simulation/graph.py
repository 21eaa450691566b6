"""A JAX function taken apart into operations on single numbers.

Zeros drop out on the way, so the graph shows exactly which entries depend on what. It serves to prove a
problem's structure, and to turn small matrix algebra into code that vectorises over paths.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from feynkac.jaxprs import walk


class TooLarge(Exception):
    """The function has more operations than the caller allowed."""


@dataclass(eq=False, slots=True)
class Node:
    """An input (`leaf`), an elementwise operation, one on whole arrays (`opaque`) or an entry of its result."""

    operation: str
    arguments: tuple[Any, ...] = ()
    """Nodes and constants. An opaque operation has all its operands' entries here."""
    bind: Callable[..., Any] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)


JUMPS = ("lt", "le", "gt", "ge", "sign", "floor", "ceil", "round", "rem")
"""The operations that are not continuous."""

_ELEMENTWISE_NAMES = (
    "abs add and atan atan2 ceil clamp convert_element_type cos cosh div eq erf erfc exp expm1 floor ge gt "
    "integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow rem round rsqrt select_n sign "
    "sin sinh sqrt square sub tan tanh"
)
_ELEMENTWISE = set(_ELEMENTWISE_NAMES.split())
_REDUCTIONS = {
    "reduce_sum": lax.add_p,
    "reduce_prod": lax.mul_p,
    "reduce_max": lax.max_p,
    "reduce_min": lax.min_p,
    "reduce_and": lax.and_p,
    "reduce_or": lax.or_p,
}
# Operations that only move entries, with the number of leading operands that they take them from.
_MOVES = {"pad": 2, "gather": 1, "dynamic_slice": 1, "split": 1, "rev": 1, "tile": 1, "unstack": 1}
# NumPy's versions of the commonest operations, which spare a compilation for each constant.
_ON_CONSTANTS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "eq": np.equal, "ge": np.greater_equal}


def _spread(array: np.ndarray, shape: tuple[int, ...], axes: Sequence[int]) -> np.ndarray:
    sizes = dict(zip(axes, array.shape, strict=True))
    return np.broadcast_to(array.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _move(name: str, operands: list[np.ndarray], given: dict[str, Any], shape: tuple[int, ...]) -> Any:
    match name:
        case "broadcast_in_dim":
            return _spread(operands[0], shape, given["broadcast_dimensions"])
        case "reshape" | "squeeze" | "copy" | "copy_p" if name != "reshape" or given["dimensions"] is None:
            return operands[0].reshape(shape)
        case "transpose":
            return operands[0].transpose(given["permutation"])
        case "slice":
            strides = given["strides"] or [1] * len(shape)
            key: Any = (*map(slice, given["start_indices"], given["limit_indices"], strides), ...)
            return operands[0][key]
        case "concatenate":
            return np.concatenate([_boxed(operand) for operand in operands], given["dimension"])
        case "stack":
            return np.stack([_boxed(operand) for operand in operands], given["axis"])
        case "iota":
            axis = given["dimension"]
            return _spread(np.arange(shape[axis], dtype=given["dtype"]), shape, [axis])
    return None


def _array(entries: Iterable[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)


def _boxed(array: np.ndarray) -> np.ndarray:
    """As an array of objects, whose constants keep their NumPy type."""
    return array if array.dtype == object else _array(array.flat, array.shape)


def _equals(entry: Any, number: int) -> bool:
    return not isinstance(entry, Node) and entry == number


class Graph:
    """The graph of `function(*arguments)`, where the arguments are arrays or their shapes."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, limit: int):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.nodes: list[Node] = []
        """Every node, after its arguments."""
        self._known: dict[Any, Node] = {}
        self._room = limit
        self.captured: list[tuple[np.ndarray, Any]] = []
        """The leaves and the value of each traced array that the function closes over."""
        constants = []
        for value in closed.consts:
            if isinstance(value, jax.core.Tracer):
                self.captured.append((self._leaves(value.shape), value))
                constants.append(self.captured[-1][0])
            else:
                constants.append(np.asarray(value))
        self.inputs = [self._leaves(variable.aval.shape) for variable in closed.jaxpr.invars]
        self.outputs = [_boxed(output) for output in walk(closed, self.inputs, self._equation, constants)]
        self.output_tree = jax.tree.structure(shapes)

    def needed(self, entries: Iterable[Any]) -> list[Node]:
        """The nodes that these entries are computed from, in order."""
        wanted = {entry for entry in entries if isinstance(entry, Node)}
        for node in reversed(self.nodes):
            if node in wanted:
                wanted.update(argument for argument in node.arguments if isinstance(argument, Node))
        return [node for node in self.nodes if node in wanted]

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _spend(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise TooLarge

    def _leaves(self, shape: tuple[int, ...]) -> np.ndarray:
        self._spend(math.prod(shape))
        return _array((self._add(Node("leaf")) for _ in range(math.prod(shape))), shape)

    def _equation(self, equation: Any, operands: list[np.ndarray]) -> list[np.ndarray]:
        primitive, given = equation.primitive, equation.params
        primitive = lax.add_p if primitive.name == "add_any" else primitive
        name, result = primitive.name, equation.outvars[0].aval
        if (moved := _move(name, operands, given, result.shape)) is not None:
            return [moved]
        if all(operand.dtype != object for operand in operands):
            if name in _ON_CONSTANTS:
                return [np.asarray(_ON_CONSTANTS[name](*operands))]
            if name == "convert_element_type":
                return [operands[0].astype(result.dtype)]
            return _now(primitive, operands, given)
        if name == "convert_element_type" and equation.invars[0].aval.dtype == result.dtype:
            return operands
        if name in _ELEMENTWISE:
            self._spend(result.size)
            entries = zip(*(np.broadcast_to(operand, result.shape).flat for operand in operands), strict=True)
            key = repr(given)
            return [_array((self._scalar(primitive, given, key, *each) for each in entries), result.shape)]
        if name in _REDUCTIONS:
            self._spend(operands[0].size)
            kept = [axis for axis in range(operands[0].ndim) if axis not in given["axes"]]
            rows = operands[0].transpose(*kept, *given["axes"]).reshape(result.size, -1)
            combine = partial(self._scalar, _REDUCTIONS[name], {}, "")
            return [_array((reduce(combine, row) for row in rows), result.shape)]
        if name == "dot_general":
            return [self._product(operands, given["dimension_numbers"], result.shape)]
        if name in _MOVES and all(index.dtype != object for index in operands[_MOVES[name] :]):
            sources = operands[: _MOVES[name]]
            pool = np.concatenate([_boxed(source).ravel() for source in sources])
            numbers = np.split(np.arange(pool.size, dtype=np.int32), [sources[0].size])
            places = [part.reshape(source.shape) for part, source in zip(numbers, sources, strict=False)]
            given = {**given, "fill_value": 0} if name == "gather" else given
            moves = _now(primitive, places + operands[len(sources) :], given)
            return [pool[move.ravel()].reshape(move.shape) for move in moves]
        return self._opaque(equation, operands)

    def _scalar(self, primitive: Primitive, given: dict[str, Any], key: str, *arguments: Any) -> Any:
        name, first, last = primitive.name, arguments[0], arguments[-1]
        if name == "select_n" and not isinstance(first, Node):
            return arguments[1 + int(first)]
        if name in _ON_CONSTANTS and not any(isinstance(argument, Node) for argument in arguments):
            return _ON_CONSTANTS[name](*arguments)
        if _equals(first, 0) and name in ("mul", "div", "neg", "square", "sqrt"):
            return first
        if (name in ("add", "sub") and _equals(last, 0)) or (name in ("mul", "div") and _equals(last, 1)):
            return first
        if (name == "add" and _equals(first, 0)) or (name == "mul" and (_equals(first, 1) or _equals(last, 0))):
            return last
        identity = (name, key, *(a if isinstance(a, Node) else (type(a), a) for a in arguments))
        if identity not in self._known:
            bind = getattr(lax, name) if name in ("add", "mul") else partial(primitive.bind, **given)
            self._known[identity] = self._add(Node(name, arguments, bind, given))
        return self._known[identity]

    def _product(self, operands: list[np.ndarray], numbers: Any, shape: tuple[int, ...]) -> np.ndarray:
        stacks = []
        for operand, summed, batch in zip(operands, *numbers, strict=True):
            kept = [axis for axis in range(operand.ndim) if axis not in (*summed, *batch)]
            sizes = [math.prod(operand.shape[axis] for axis in axes) for axes in (batch, kept, summed)]
            stacks.append(operand.transpose([*batch, *kept, *summed]).reshape(sizes))
        self._spend(math.prod(shape) * stacks[0].shape[-1])
        add, multiply = (partial(self._scalar, primitive, {}, "") for primitive in (lax.add_p, lax.mul_p))
        pairs = ((a, b) for left, right in zip(*stacks, strict=True) for a in left for b in right)
        return _array((reduce(add, map(multiply, a, b)) for a, b in pairs), shape)

    def _opaque(self, equation: Any, operands: list[np.ndarray]) -> list[np.ndarray]:
        def bind(*entries: Any) -> Any:
            rest = iter(entries)
            arrays = [
                assemble([next(rest) for _ in range(each.size)], each.shape)
                if each.size
                else np.zeros(each.shape, variable.aval.dtype)
                for each, variable in zip(operands, equation.invars, strict=True)
            ]
            results = equation.primitive.bind(*arrays, **equation.params)
            return results if equation.primitive.multiple_results else [results]

        def pick(number: int, index: tuple[int, ...]) -> Node:
            return self._add(Node("entry", (whole,), lambda results: results[number][index]))

        shapes = [variable.aval.shape for variable in equation.outvars]
        self._spend(sum(map(math.prod, shapes)) + sum(operand.size for operand in operands))
        whole = self._add(Node("opaque", tuple(entry for each in operands for entry in each.flat), bind))
        return [_array(map(partial(pick, k), np.ndindex(shape)), shape) for k, shape in enumerate(shapes)]


def _now(primitive: Primitive, operands: list[np.ndarray], given: dict[str, Any]) -> list[np.ndarray]:
    with jax.ensure_compile_time_eval():
        results = primitive.bind(*operands, **given)
    return [np.asarray(result) for result in (results if primitive.multiple_results else [results])]


def assemble(entries: Sequence[Any], shape: tuple[int, ...]) -> jax.Array:
    if not entries:
        return jnp.zeros(shape)
    return jnp.stack(entries).reshape(shape) if shape else jnp.asarray(entries[0])


def compute(nodes: Iterable[Node], values: dict[Node, Any]) -> None:
    """Add to `values` each of `nodes` whose arguments are there or follow from what is."""
    for node in nodes:
        if node.bind and node not in values and all(a in values for a in node.arguments if isinstance(a, Node)):
            arguments = [value_of(argument, values) for argument in node.arguments]
            in_single = node.operation == "pow" and jnp.result_type(*arguments) == np.float32
            values[node] = (_power if in_single else node.bind)(*arguments)


def _power(base: Any, exponent: Any) -> Any:
    """XLA's own takes one number at a time, while its exp and log in single precision are vectorised."""
    size = jnp.exp(jnp.where(exponent == 0, 0.0, exponent * jnp.log(jnp.abs(base))))
    half = exponent / 2 - jnp.floor(exponent / 2)
    sign = jnp.where(half == 0, 1.0, jnp.where(half == 0.5, -1.0, jnp.nan))
    # As a quotient, which XLA stores instead of computing it again for every reader.
    return size / jnp.where(base < 0, sign, 1.0)


def value_of(entry: Any, values: dict[Node, Any]) -> Any:
    return values[entry] if isinstance(entry, Node) else entry

"""What each operation of a formula computes.

Operations on constants run in NumPy, so that their results can serve as sizes and indices.
Every value is a float: a comparison gives 0 or 1.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from feynkac.errors import FeynkacError
from feynkac.problem import curves

MAX_ELEMENTS = 1_000_000

Value = Any
"""A NumPy constant or a JAX array."""

_ELEMENTWISE = {
    **{name: name for name in ("exp", "log", "sqrt", "abs", "sin", "cos", "tan", "sinh", "cosh", "tanh", "floor")},
    "negative": "negative",
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
}
COMPARISONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal", "==": "equal", "!=": "not_equal"}
_UNARY = (
    "exp log sqrt abs sin cos tan sinh cosh tanh erf normal_cdf floor "
    "sum mean prod norm trace all any cumsum sort diag transpose eye"
)
FUNCTIONS: dict[str, range] = {
    **dict.fromkeys(_UNARY.split(), range(1, 2)),
    **dict.fromkeys(("where", "clip", "interp", "piecewise"), range(3, 4)),
    "interp2": range(5, 6),
    "dot": range(2, 3),
    "concatenate": range(1, 10_000),
    "ones": range(1, 2),
    "arange": range(1, 3),
    "max": range(1, 3),
    "min": range(1, 3),
}
"""The functions that a formula may call, with the argument counts that each takes."""


def is_constant(value: Value) -> bool:
    return not isinstance(value, jax.Array)


def apply(operation: str, *arguments: Value) -> Value:
    """Carry out one operation, with errors that give the shapes at fault."""
    try:
        with np.errstate(all="ignore"):
            return _apply(operation, *arguments)
    except FeynkacError:
        raise
    except (TypeError, ValueError) as error:
        shapes = " and ".join(describe_shape(np.shape(argument)) for argument in arguments)
        if operation == "list":
            raise FeynkacError(f"a list mixes {shapes}; join unlike parts with concatenate") from error
        raise FeynkacError(f"{operation.split()[0]} cannot take {shapes}") from error


def describe_shape(shape: tuple[int, ...]) -> str:
    return f"shape {list(shape)}" if shape else "a number"


def _apply(operation: str, *arguments: Value) -> Value:
    constant = all(map(is_constant, arguments))
    xp: Any = np if constant else jnp
    first = arguments[0]
    if operation in ("list", "concatenate"):
        _check_size(sum(map(np.size, arguments)))
    elif operation in ("@", "dot"):
        _check_size(math.prod(np.shape(first)[:-1]) * np.size(arguments[1]) // _inner(first))
    elif operation in ("interp", "piecewise"):
        _check_size(np.size(first) * np.size(arguments[1]))
    elif operation.startswith("interp2"):
        _check_size(max(np.size(first), np.size(arguments[1])) * (np.size(arguments[2]) + np.size(arguments[3])))
    elif operation != "index":
        _check_size(math.prod(np.broadcast_shapes(*map(np.shape, arguments))))

    if operation in _ELEMENTWISE:
        return getattr(xp, _ELEMENTWISE[operation])(*arguments)
    if operation in COMPARISONS:
        return getattr(xp, COMPARISONS[operation])(*arguments).astype(float)
    match operation:
        case "**":
            power = arguments[1]
            whole = is_constant(power) and np.ndim(power) == 0 and abs(power) <= 64 and power == int(power)
            return xp.power(first, int(power) if whole else power)
        case "@":
            return xp.matmul(*arguments)
        case "and" | "or":
            connect = xp.logical_and if operation == "and" else xp.logical_or
            return reduce(connect, [argument != 0 for argument in arguments]).astype(float)
        case "where":
            return xp.where(first != 0, *arguments[1:])
        case "all" | "any":
            return getattr(xp, operation)(first != 0).astype(float)
        case "clip":
            return _clip(xp, *arguments)
        case "interp":
            return curves.interp(xp, first, arguments[1], arguments[2], partial(_clip, xp))
        case "interp2" | "interp2 from y":
            x, y, xs, ys, grid = arguments
            return curves.interp2(xp, x, y, xs, ys, grid, partial(_clip, xp), x_first=operation == "interp2")
        case "piecewise":
            return curves.piecewise(xp, first, arguments[1], arguments[2], partial(_apply, ">="))
        case "cumsum" | "sort":
            return _along_list(operation, first)
        case "erf":
            return scipy.special.erf(first) if xp is np else erf(first)
        case "normal_cdf":
            return scipy.special.erfc(first * -math.sqrt(0.5)) / 2 if xp is np else normal_cdf(first)
        case "max" | "min":
            return getattr(xp, operation + ("imum" if len(arguments) == 2 else ""))(*arguments)
        case "sum" | "mean":
            return _total(xp, first) / (np.size(first) if operation == "mean" else 1)
        case "norm":
            # The root's derivative is not finite at 0, and `where` alone would still pass that on.
            square = _total(xp, first * first)
            return xp.where(square == 0, 0.0, xp.sqrt(xp.where(square == 0, 1.0, square)))
        case "diag":
            _check_size(np.size(first) ** 2 if np.ndim(first) == 1 else 1)
            return xp.diag(first)
        case "list":
            return xp.stack(arguments)
        case "concatenate":
            return xp.concatenate([xp.atleast_1d(argument) for argument in arguments])
        case "index":
            return _index(first, arguments[1:])
        case "eye" | "ones" | "arange":
            return _make(operation, [whole_numbers(argument, f"the size in {operation}") for argument in arguments])
    return getattr(xp, operation)(*arguments)


def _total(xp: Any, array: Value) -> Value:
    """A sum, as a product with ones: XLA's CPU code for that is several times faster over many paths."""
    return xp.ravel(array) @ np.ones(np.size(array))


def _clip(xp: Any, value: Value, low: Value, high: Value) -> Value:
    return xp.minimum(xp.maximum(value, low), high)


def _along_list(operation: str, array: Value) -> Value:
    """By products and comparisons, which vectorise over paths and can be exported."""
    if np.ndim(array) != 1:
        raise FeynkacError(f"{operation} takes a list, not {describe_shape(np.shape(array))}")
    if is_constant(array):
        return getattr(np, operation)(array)
    _check_size(len(array) ** 2)
    if operation == "cumsum":
        return np.tri(len(array)) @ array
    # Of equal entries, the earlier comes first.
    below = jnp.where(np.tri(len(array), k=-1, dtype=bool), array <= array[:, None], array < array[:, None])
    ranks = below.astype(array.dtype).sum(axis=1)
    return jnp.where(ranks == np.arange(len(array), dtype=float)[:, None], array, 0.0).sum(axis=1)


def _inner(array: Value) -> int:
    return np.shape(array)[-1] if np.ndim(array) else 1


def _check_size(size: int) -> None:
    if size > MAX_ELEMENTS:
        raise FeynkacError(f"an array would have {size:,} elements; the limit is {MAX_ELEMENTS:,}")


def whole_numbers(value: Value, role: str) -> np.ndarray:
    if not is_constant(value):
        raise FeynkacError(f"{role} must be built from numbers and constants, not from inputs")
    if not np.all((np.abs(value) < 2**53) & (value == np.round(value))):
        raise FeynkacError(f"{role} must be a whole number, not {value}")
    return np.asarray(value).astype(np.int64)


def _make(operation: str, sizes: list[np.ndarray]) -> np.ndarray:
    shape = [int(size) for size in np.ravel(sizes[-1] - (sizes[0] if len(sizes) == 2 else 0))]
    if min(shape) < 1:
        raise FeynkacError(f"{operation} would make an empty array")
    _check_size(math.prod(shape) ** (2 if operation == "eye" else 1))
    if operation == "ones":
        return np.ones(shape)
    (size,) = shape
    return np.eye(size) if operation == "eye" else np.arange(size) + float(sizes[-1].item() - size)


def _index(array: Value, indices: tuple[Value, ...]) -> Value:
    key = tuple(index if isinstance(index, slice) else whole_numbers(index, "an index") for index in indices)
    _check_size(np.size(array) // _inner(array) * max(np.size(index) for index in indices))
    # JAX would clamp an index that is out of range, so NumPy tries it first.
    try:
        picked = np.broadcast_to(False, np.shape(array))[key]
    except IndexError as error:
        shape = describe_shape(np.shape(array))
        raise FeynkacError(f"cannot index {shape}: {error} (indices start at 0)") from error
    if np.size(picked) == 0:
        raise FeynkacError(f"a slice of {describe_shape(np.shape(array))} is empty")
    return array[tuple(index if isinstance(index, slice) or index.ndim else int(index) for index in key)]


# From JAX 0.12 on, the derivatives of its own error functions work on bits, which ONNX and the proofs cannot follow.
erf: Any = jax.custom_jvp(lambda x: jax.lax.erf(x))
erf.defjvps(lambda tangent, _, x: tangent * jnp.exp(-x * x) * (2 / math.sqrt(math.pi)))
normal_cdf: Any = jax.custom_jvp(lambda z: jax.lax.erfc(z * -math.sqrt(0.5)) / 2)
normal_cdf.defjvps(lambda tangent, _, z: tangent * jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi))

"""Functions and loops that vectorise well over paths.

Mapped over paths, a state of three numbers would become the innermost axis, and leave most of each vector
register empty. So small functions are rewritten on single numbers, which is several times faster.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from feynkac.simulation.graph import Graph, Node, TooLarge, assemble, compute, value_of

Carry = TypeVar("Carry")

# Beyond this many operations, compiling them one by one costs more than it saves.
_MOST_OPERATIONS = 700


class _OnNumbers:
    """A function from the flat list of its arguments' entries to that of its results'."""

    def __init__(self, function: Callable[..., Any], *arguments: Any):
        self.graph = graph = Graph(function, *arguments, limit=10 * _MOST_OPERATIONS)
        self.outputs = [entry for output in graph.outputs for entry in output.flat]
        self.nodes = graph.needed(self.outputs)
        if len(self.nodes) > _MOST_OPERATIONS:
            raise TooLarge
        wanted = set(self.nodes)
        self.constant: dict[Node, Any] = {}
        for leaves, array in graph.captured:
            self.constant |= {leaf: array[index] for index, leaf in np.ndenumerate(leaves) if leaf in wanted}
        compute(self.nodes, self.constant)

    def __call__(self, numbers: list[Array]) -> list[Array]:
        inputs = [leaf for leaves in self.graph.inputs for leaf in leaves.flat]
        values = self.constant | dict(zip(inputs, numbers, strict=True))
        compute(self.nodes, values)
        return [jnp.asarray(value_of(entry, values)) for entry in self.outputs]

    def join(self, numbers: list[Array]) -> Any:
        rest = iter(numbers)
        arrays = [assemble([next(rest) for _ in range(each.size)], each.shape) for each in self.graph.outputs]
        return jax.tree.unflatten(self.graph.output_tree, arrays)


def _split(tree: Any) -> list[Array]:
    return [jnp.asarray(array)[index] for array in jax.tree.leaves(tree) for index in np.ndindex(jnp.shape(array))]


def call(function: Callable[[Any], Any], argument: Any) -> Any:
    """`function(argument)`."""
    try:
        rewritten = _OnNumbers(function, argument)
    except TooLarge:
        return function(argument)
    return rewritten.join(rewritten(_split(argument)))


def loop(count: int | Array, body: Callable[[Carry, Any], Carry], carry: Carry, feed: Callable[[Array], Any]) -> Carry:
    """Run `carry = body(carry, feed(i))` for each i below `count`."""
    try:
        rewritten = _OnNumbers(body, carry, jax.eval_shape(feed, jnp.int32(0)))
    except TooLarge:
        return jax.lax.fori_loop(0, count, lambda i, carry: body(carry, feed(i)), carry)
    step, first = _fed_ahead(rewritten, carry, feed)
    return rewritten.join(jax.lax.fori_loop(0, count, step, first)[0])


def _fed_ahead(body: _OnNumbers, carry: Any, feed: Callable[[Array], Any]) -> tuple[Callable[..., Any], Any]:
    """A loop's step and first carry, which also holds what the next step is fed.

    XLA would otherwise fuse the indexing into all that reads it, and such code does not vectorise.
    """

    def step(index: Array, now: tuple[list[Array], list[Array]]) -> tuple[list[Array], list[Array]]:
        return body(now[0] + now[1]), _split(feed(index + 1))

    return step, (_split(carry), _split(feed(jnp.int32(0))))


def repeat(
    body: Callable[[Carry, Any], Carry],
    carry: Carry,
    feed: Callable[[Array], Any],
    unfinished: Callable[[Carry], Array],
) -> Carry:
    """The same while the carry is `unfinished` on any of the paths that run together. `body` must leave others be."""
    try:
        rewritten = _OnNumbers(body, carry, jax.eval_shape(feed, jnp.int32(0)))
    except TooLarge:
        return _while_any(lambda i, carry: body(carry, feed(i)), carry, unfinished)
    step, first = _fed_ahead(rewritten, carry, feed)
    return rewritten.join(_while_any(step, first, lambda now: unfinished(rewritten.join(now[0])))[0])


def _while_any(body: Callable[[Array, Carry], Carry], carry: Carry, unfinished: Callable[[Carry], Array]) -> Carry:
    """Mapped, `while_loop` alone would give each path an index of its own, and so its own copy of all that is fed."""
    return jax.lax.while_loop(
        lambda now: _on_any_path(unfinished(now[1])), lambda now: (now[0] + 1, body(*now)), (jnp.int32(0), carry)
    )[1]


@custom_vmap
def _on_any_path(flags: Array) -> Array:
    return flags.any()


@_on_any_path.def_vmap
def _over_paths(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _on_any_path(flags), False

"""Walls: where the region ends, and what holds there."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.errors import FeynkacError, located
from feynkac.problem import schema
from feynkac.problem.conditions import INEQUALITIES, gap
from feynkac.problem.formula import Apply, Formula, Scope, evaluate, plainly
from feynkac.problem.syntax import Expression

if TYPE_CHECKING:
    from feynkac.problem.equation import Equation

ByWall = Float[Array, " walls"]

# Newton's method takes a point from three radii of a ball onto it in so many steps.
_PROJECTIONS = 6
_NUDGE = 1e-5


def gaps_of(inside: Formula, scope: Scope) -> ByWall:
    """One number for each comparison, positive inside and 0 on the wall."""
    scope = inside.define(scope)
    with located(inside.place):
        return jnp.concatenate([jnp.ravel(evaluate(each, scope)) for each in comparisons(inside)])


def comparisons(inside: Formula) -> list[Expression]:
    """The smooth formulas that are positive just where `inside` holds."""
    gaps, pending, seen = [], [inside.expression], set()
    while pending:
        part = pending.pop(0)
        if part.operation == "and":
            pending.extend(part.arguments)
        elif part.name in inside.definitions:
            if part.name not in seen:
                pending.append(inside.definitions[part.name].expression)
            seen.add(part.name)
        elif part.operation in INEQUALITIES:
            gaps.append(gap(part))
        else:
            raise FeynkacError(
                f'{inside.place}: write comparisons with < or >, joined by "and", as in "x > 0 and x < 1"'
            )
    return gaps


class Walls:
    """Entries of `[[walls]]` that all absorb, or all reflect. Each comparison in an entry's `inside` is one wall."""

    def __init__(self, equation: "Equation", entries: dict[str, schema.Wall]):
        """`entries` are keyed by their places."""
        self.equation = equation
        self._entries = [
            {
                key: cast(Formula, equation.coefficient(f"{place}.{key}", text))
                for key, text in entry
                if text is not None
            }
            for place, entry in entries.items()
        ]
        self._insides = [entry["inside"] for entry in self._entries]
        self.written = {term.place: term for entry in self._entries for term in entry.values()}
        self._sizes = [equation.shape_of(partial(gaps_of, inside))[0] for inside in self._insides]
        self.count = sum(self._sizes)

    def terms(self, key: str) -> list[Formula]:
        """Of the entries that give it as anything but 0."""
        zero = Expression("number", number=0.0)
        return [entry[key] for entry in self._entries if key in entry and entry[key].expression != zero]

    def reads(self, *keys: str) -> frozenset[str]:
        return frozenset(name for key in keys for term in self.terms(key) for name in term.reads)

    def gaps(self, scope: Scope) -> ByWall:
        return jnp.concatenate([gaps_of(inside, scope) for inside in self._insides])

    def at_feet(self, key: str, scope_at: Callable[..., Scope], *feet: Array, apply: Apply = plainly) -> Array:
        """`value`, `flux` or `leak`, with a row for each wall. `scope_at` takes its row of each of the `feet`."""

        def read(term: Formula | None, *foot: Any) -> Array:
            value = jnp.asarray(term(scope_at(*foot), apply) if term else 0.0, float)
            return value.reshape(()) if key == "leak" else self.equation.for_each_output(value)

        parts = zip(*(jnp.split(each, np.cumsum(self._sizes[:-1], dtype=int)) for each in feet), strict=True)
        pairs = zip(self._entries, parts, strict=True)
        return jnp.concatenate([jax.vmap(partial(read, entry.get(key)))(*own) for entry, own in pairs])

    def with_gradients(self, point: Array, state: Array, elapsed: Any) -> tuple[ByWall, Float[Array, "walls states"]]:
        def gaps(state: Array) -> tuple[ByWall, ByWall]:
            return (self.gaps(self.equation.scope(point, state, elapsed)),) * 2

        return (jax.jacfwd if len(state) <= self.count else jax.jacrev)(gaps, has_aux=True)(state)[::-1]

    def nearest_within(self, point: Array, state: Array, elapsed: Any) -> Array:
        """A state that lies beyond walls moves onto them, along their normals."""
        for _ in range(_PROJECTIONS):
            gaps, gradients = self.with_gradients(point, state, elapsed)
            squares = (gradients * gradients).sum(axis=1)
            # The very centre of an obstacle has no normal, so any will do.
            nudge = jnp.where(((gaps < 0) & (squares == 0)).any(), _NUDGE * (1 + jnp.abs(state)), 0.0)
            # On a wall, rounding must not decide whether a derivative is that from within.
            beyond = (gaps < -8 * jnp.finfo(state.dtype).eps * (jnp.abs(gradients) @ jnp.abs(state))) & (squares > 0)
            moves = jnp.where(beyond[:, None], gradients * (gaps / jnp.where(beyond, squares, 1.0))[:, None], 0.0)
            move = moves.sum(axis=0)
            # From within an obstacle Newton's step goes too far. A parabola along it corrects that, exactly for a ball.
            excess = jnp.where(beyond, self.gaps(self.equation.scope(point, state - move, elapsed)), 0.0).sum()
            depth = jnp.where(beyond.any(), -jnp.where(beyond, gaps, 0.0).sum(), 1.0)
            state += nudge - move * 2 / (1 + jnp.sqrt(1 + 4 * jnp.where(excess > 0, excess, 0.0) / depth))
        return state


def entries_of(document: schema.Document) -> tuple[dict[str, schema.Wall], dict[str, schema.Wall]]:
    """By their places, the absorbing entries and the reflecting ones."""
    absorbing: dict[str, schema.Wall] = {}
    reflecting: dict[str, schema.Wall] = {}
    for number, entry in enumerate(document.walls):
        reflects = entry.flux is not None or entry.leak is not None
        if reflects == (entry.value is not None):
            raise FeynkacError(
                f"walls[{number}]: give either value, for a wall that absorbs, or flux, for one that reflects "
                '(flux = "0" insulates, and leak is optional)'
            )
        (reflecting if reflects else absorbing)[f"walls[{number}]"] = entry
    if absorbing and (document.equation.inside or document.equation.boundary):
        raise FeynkacError("equation.inside: [[walls]] has absorbing walls too, so give this one an entry there")
    return absorbing, reflecting


def short_form(absorbing: list[schema.Wall]) -> dict[str, str]:
    """`inside` and `boundary` for these walls. Beyond several, the first in the file gives its value."""
    *others, last = absorbing
    boundary = f"{last.value}"
    for entry in reversed(others):
        boundary = f"where(all({entry.inside}), {boundary}, {entry.value})"
    return {"inside": " and ".join(f"({entry.inside})" for entry in absorbing), "boundary": boundary}

"""Several outputs: payments that are lists. Each output solves an equation of its own, on the same paths."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from feynkac.errors import FeynkacError
from feynkac.problem.formula import Coefficient, wrong_shape
from feynkac.problem.schema import MAX_OUTPUTS, Document, Section

PAYMENTS = ("initial", "source", "boundary", "value", "flux", "pay")
"""The keys that may have an entry for each output."""

_DEPTHS = {"(": 1, "[": 1, ")": -1, "]": -1}


def shape_of_solution(payments: Mapping[Coefficient, tuple[int, ...]], stated: int | None) -> tuple[int, ...]:
    """From the shapes of the payments: () for one output, and else (outputs,)."""
    found: tuple[int, ...] = (stated,) if stated else ()
    source = "outputs says"
    for term, shape in payments.items():
        if math.prod(shape) == 1:
            continue
        if len(shape) > 1:
            raise wrong_shape(term, shape, "one number, or a list with one for each output")
        if found and shape != found:
            raise wrong_shape(term, shape, f"one number or a list of {found[0]}, as {source}")
        if shape[0] > MAX_OUTPUTS:
            raise FeynkacError(
                f"{term.place}: it has {shape[0]:,} entries, each of which is an output, and the limit is "
                f"{MAX_OUTPUTS}; reduce it with sum, mean, max or an index"
            )
        found, source = shape, f"{term.place} is"
    return found


def with_one_output(document: Document, lists: set[str], number: int) -> Document:
    """With that entry of each payment whose place is among the `lists`."""

    def picked(section: Section, place: str) -> Any:
        return section.model_copy(update={k: entry(term, number) for k, term in section if f"{place}.{k}" in lists})

    changes = {
        "outputs": None,
        "equation": picked(document.equation, "equation"),
        "walls": [picked(wall, f"walls[{i}]") for i, wall in enumerate(document.walls)],
        "events": [picked(event, f"events[{i}]") for i, event in enumerate(document.events)],
    }
    return document.model_copy(update=changes)


def entry(term: Any, number: int) -> Any:
    """Of a formula or a function whose value is a list. A list that is spelt out leaves its other entries behind."""
    if callable(term):
        return functools.wraps(term)(lambda **given: jnp.asarray(term(**given), float)[number])
    items = _items(term.strip())
    return items[number] if items else f"({term})[{number}]"


def _items(text: str) -> list[str]:
    """Of a formula that is one list, and else none."""
    depth, cuts = 0, [0]
    for position, character in enumerate(text):
        depth += _DEPTHS.get(character, 0)
        if not text.startswith("[") or (depth == 0 and position < len(text) - 1):
            return []
        cuts += [position] * (depth == 0 or (depth == 1 and character == ","))
    return [text[first + 1 : last].strip() for first, last in itertools.pairwise(cuts)]

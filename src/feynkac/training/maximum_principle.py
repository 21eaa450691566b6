"""Bounds on u. It is a mean of what paths collect, so it lies within what any one of them could collect."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.precision import precision
from feynkac.problem.equation import Equation
from feynkac.simulation.graph import Graph, Node, TooLarge
from feynkac.simulation.intervals import Interval, bounds_of, enclose

_MOST_OPERATIONS = 20_000
# Finding where walls confine each state takes a case for each.
_MOST_CONFINED = 64
_HALVINGS = 70
_FOREVER = 1e200


def bounds_of_solution(equation: Equation) -> tuple[float | None, float | None]:
    """The least and the most, each None if interval arithmetic shows none."""
    if equation.functions:
        return None, None
    try:
        with precision(True):
            graph = _graph(equation)
    except TooLarge:
        return None, None
    gaps, lowest, highest, running, killing, source, growth, leak = graph.outputs
    anywhere = np.full(equation.dimension, np.inf)
    states = -anywhere, anywhere
    # An event may carry a path beyond a wall, where `boundary` is then read.
    if gaps.size and equation.dimension <= _MOST_CONFINED and not any(event.sets for event in equation.events):
        states = _confined(equation, graph)
    longest = _FOREVER if equation.stationary else float(equation.box.high[0])

    def extent(entries: np.ndarray, u: float = 0.0) -> tuple[float, float]:
        lows, highs = zip(*_enclosed(equation, graph, entries.flat, states, u), strict=True)
        return float(np.min(lows)), float(np.max(highs))

    slowest, fastest = extent(killing)
    with np.errstate(all="ignore"):
        discounts = np.exp(-longest * np.array([max(fastest, 0), min(slowest, 0)]))
    if (leaks := extent(leak)) != (0, 0):
        if leaks[0] < 0 or equation.reaction:
            return None, None
        discounts[0] = 0
    bounds: list[float | None] = []
    ends = extent(lowest)[0], extent(highest)[1]
    for side, end, earned, paid in zip((-1, 1), ends, extent(source), extent(running), strict=True):
        # A payment that does not stop the path could come any number of times.
        outward = side * end if side * paid <= 0 else math.inf
        if equation.reaction:
            # By the comparison principle, u cannot pass a level at which it is not driven outwards.
            levels = [side * level for level in (outward, 0.0, 1.0) if outward <= level < math.inf]
            bounds.append(next((u + 0.0 for u in levels if side * extent(growth, u)[side > 0] <= 0), None))
            continue
        most = (outward * discounts[int(outward > 0)] if outward else 0.0) + (
            longest * side * earned * discounts[1] if side * earned > 0 else 0.0
        )
        bounds.append(float(f"{side * most:.12g}") + 0.0 if abs(most) < _FOREVER**0.5 else None)
    return bounds[0], bounds[1]


def _graph(equation: Equation) -> Graph:
    def terms(point: Array, state: Array, elapsed: Array, normals: Array, u: Array) -> list[Array]:
        scope = equation.scope(point, state, elapsed)
        walled = "inside" in equation.terms
        ends, running = [equation.scalar(key, scope) for key in ("initial", "boundary")[: 1 + walled]], [jnp.zeros(())]
        # A choice moves u one way only.
        chosen = {-1: [], 1: [equation.scalar("exercise", scope)] if "exercise" in equation.terms else []}
        for event in equation.events:
            among = chosen[event.side] if event.side else ends if event.stop else running
            among.append(event.payment({**scope, **event.drawn(normals)}))
        gaps = equation.walls(scope) if walled else jnp.zeros(0)
        leak = jnp.zeros(1)
        if walls := equation.reflecting:
            gaps = jnp.concatenate([gaps, walls.gaps(scope)])
            flux, leak = (walls.at_feet(key, lambda _: scope, jnp.zeros(walls.count)) for key in ("flux", "leak"))
            running += list(flux)
        rates = [equation.scalar(key, scope) for key in ("killing", "source")]
        growth = equation.growth(scope, u, normals) + rates[1] - rates[0] * u
        return [
            gaps,
            jnp.array(ends + chosen[-1]),
            jnp.array(ends + chosen[1]),
            jnp.array(running),
            *rates,
            growth,
            leak,
        ]

    draws = max((event.width for event in equation.events), default=0)
    shapes = [(len(equation.columns),), (equation.dimension,), (), (draws,), ()]
    return Graph(terms, *(jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes), limit=_MOST_OPERATIONS)


def _enclosed(
    equation: Equation, graph: Graph, entries: Iterable[Any], states: Interval, u: float = 0.0
) -> list[Interval]:
    """For all points of the box and all times, with the states within these bounds `[states, *cases]`."""
    (point, state, elapsed, normals, level), box, entries = graph.inputs, equation.box, list(entries)
    bounds: dict[Node, Interval] = dict(zip(point, zip(box.low, box.high, strict=True), strict=True))
    bounds |= dict(zip(state, zip(*states, strict=True), strict=True))
    bounds |= {elapsed.item(): (0.0, box.high[0]), level.item(): (u, u)} | dict.fromkeys(normals, (-np.inf, np.inf))
    for node in graph.needed(entries):
        enclose([node], bounds)
        low, high = bounds[node]
        bounds[node] = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return [bounds_of(entry, bounds) for entry in entries]


def _confined(equation: Equation, graph: Graph) -> Interval:
    """For each component, the levels beyond which no state is inside the walls."""
    own, found = np.eye(equation.dimension, dtype=bool), []
    reach = 2.0 ** math.ceil(math.log2(1e3 * np.abs([equation.box.low, equation.box.high]).max()))
    for side in (-1, 1):

        def is_outside(levels: np.ndarray, side: int = side) -> np.ndarray:
            near, far = np.where(own, side * levels, -side * np.inf), np.full(own.shape, side * np.inf)
            gaps = _enclosed(equation, graph, graph.outputs[0], (near, far) if side > 0 else (far, near))
            return np.any([np.broadcast_to(high <= 0, levels.shape) for _, high in gaps], axis=0)

        inner, outer = np.full(len(own), -reach), np.full(len(own), reach)
        confined = is_outside(outer)
        for _ in range(_HALVINGS if confined.any() else 0):
            middle = (inner + outer) / 2
            outside = is_outside(middle)
            inner, outer = np.where(outside, inner, middle), np.where(outside, middle, outer)
        found.append(side * np.where(confined, outer, np.inf))
    return found[0], found[1]

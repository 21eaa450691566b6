"""Cutting straight lines through a function's inputs into cells, on each of which it is smooth and changes little.

Cuts fall on every *switch*, where a comparison, a maximum or the like changes its branch. Cells are then halved until
no *shaping* operation, one that can turn a slow argument into a pulse or a wave, changes much within any. Both are
found by interval arithmetic, so that no feature is too narrow to be seen.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.precision import precision
from feynkac.simulation.graph import JUMPS, Graph, Node
from feynkac.simulation.grid import INSET
from feynkac.simulation.intervals import Interval, bounds_of, enclose, sizes

_SWITCHES = (*JUMPS, "max", "min", "abs", "clamp")
# How much the argument of a wave, or the value of a bounded or slow function, may change within a cell.
_WAVES = {"sin": 1.6, "cos": 1.6}
_LEVELLING = {"tanh": 0.7, "erf": 0.7, "erfc": 0.7, "logistic": 0.35, "atan": 1.1, "atan2": 1.1, "log": 1.5}
# These may change by this share of their largest size on the line.
_PEAKING, _OF_PEAK = ("exp", "expm1", "div", "rsqrt", "pow", "integer_pow", "tan"), 0.6
_FINEST_SWITCH, _FINEST_CELL = INSET / 16, 2.0**-30

Ends = np.ndarray
"""Inputs at both ends of each line: `[2, lines, inputs]`."""


class TooManyCells(Exception):
    def __init__(self, line: int):
        self.line = line


class Cells(NamedTuple):
    """Sorted by line, and then along it from 0 to 1."""

    line: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        """Each one's number on its line."""
        counts = np.bincount(self.line)
        return np.arange(len(self.line)) - (np.cumsum(counts) - counts)[self.line]

    def where(self, chosen: np.ndarray) -> "Cells":
        return Cells(*(part[chosen] for part in self))

    def halves(self) -> "Cells":
        middle = (self.low + self.high) / 2
        return Cells(np.tile(self.line, 2), np.append(self.low, middle), np.append(middle, self.high))


class Profile:
    """Of `function(fixed, moving)`, two vectors, along lines on which only `moving` changes."""

    def __init__(self, function: Callable[..., Sequence[Any]], fixed: int, moving: int, limit: int):
        """From the vectors' lengths. More operations than `limit` raise `TooLarge`."""
        with precision(True):
            graph = Graph(
                function, *(jax.ShapeDtypeStruct((size,), np.float64) for size in (fixed, moving)), limit=limit
            )
        self.outputs, self._graph = graph.outputs, graph
        self._nodes = graph.needed(entry for output in graph.outputs for entry in output.flat)
        self._degrees = degrees = dict.fromkeys(graph.inputs[1], 1)
        """For each node that moves: 1 if it is affine along lines, else 2."""
        for node in self._nodes:
            if degree := _degree(
                node, [degrees.get(each, 0) if isinstance(each, Node) else 0 for each in node.arguments]
            ):
                degrees[node] = degree
        self.switches = [node for node in self._nodes if node in degrees and node.operation in _SWITCHES]
        self.shaping = [node for node in self._nodes if node in degrees and self._shapes(node)]
        opaque = [node for node in self._nodes if node.operation == "opaque" and node in degrees]
        self.opaque = bool(opaque)
        """Whether something that moves is beyond interval arithmetic."""
        self.knots = np.unique([float(a) for node in opaque for a in node.arguments if not isinstance(a, Node)])
        """The constants that such operations read, as a table's edges are."""

    @property
    def size(self) -> int:
        return len(self._nodes)

    def moving_inputs(self, entry: Any) -> list[int]:
        """The positions of those that an entry reads."""
        needed = set(self._graph.needed([entry]))
        return [position for position, leaf in enumerate(self._graph.inputs[1]) if leaf in needed]

    def moves(self, entry: Any) -> bool:
        return isinstance(entry, Node) and entry in self._degrees

    def has_straight_arguments(self, node: Node) -> bool:
        return all(self._degrees[each] == 1 for each in node.arguments if self.moves(each))

    def cells(self, fixed: np.ndarray, ends: Ends, most: int, places: np.ndarray | None = None) -> Cells:
        """`fixed` has a row for each line, as have `places`, where to cut as well.

        More than `most` cells on one line raise `TooManyCells`.
        """
        lines = np.arange(len(fixed))
        whole = Cells(lines, np.zeros(len(lines)), np.ones(len(lines)))
        cuts = [self._straight_switches(fixed, ends, whole), self._other_switches(fixed, ends, whole, most)]
        if places is not None:
            cuts.append((np.repeat(lines, places.shape[1]), places.ravel()))
        return self._refined(fixed, ends, _cut(whole, *map(np.concatenate, zip(*cuts, strict=True))), most)

    def bounds(self, fixed: np.ndarray, ends: Ends, cells: Cells, wanted: Sequence[Any]) -> dict[Node, Interval]:
        """Over each cell, of the wanted entries and all that they are computed from."""
        nodes, (fixed_leaves, moving_leaves) = self._graph.needed(wanted), self._graph.inputs
        used, bounds = set(nodes), {}
        for column, leaf in enumerate(fixed_leaves):
            if leaf in used:
                bounds[leaf] = (fixed[cells.line, column],) * 2
        for column, leaf in enumerate(moving_leaves):
            if leaf in used:
                first, last = ends[:, cells.line, column]
                here, there = first + cells.low * (last - first), first + cells.high * (last - first)
                bounds[leaf] = np.minimum(here, there), np.maximum(here, there)
        enclose(nodes, bounds)
        return bounds

    def ranges(self, fixed: np.ndarray, boxes: Ends) -> np.ndarray:
        """Bounds `[outputs, 2, boxes]` on each output's entries, with the moving inputs anywhere between the ends."""
        lines = np.arange(len(fixed))
        entries = [entry for output in self.outputs for entry in output.flat]
        bounds = self.bounds(fixed, boxes, Cells(lines, np.zeros(len(lines)), np.ones(len(lines))), entries)
        found = np.empty((len(self.outputs), 2, len(lines)))
        for output, (low, high) in zip(self.outputs, found, strict=True):
            lows, highs = zip(*(bounds_of(entry, bounds) for entry in output.flat), strict=True)
            low[:], high[:] = reduce(np.minimum, lows), reduce(np.maximum, highs)
        return found

    def _shapes(self, node: Node) -> bool:
        if node.operation == "div":
            return self.moves(node.arguments[1])
        if node.operation == "integer_pow":
            return not 0 <= node.parameters["y"] <= 6
        if node.operation == "pow" and not isinstance(node.arguments[1], Node):
            return not 0 <= node.arguments[1] <= 6
        return node.operation in (*_WAVES, *_LEVELLING, *_PEAKING)

    def _is_straight(self, switch: Node) -> bool:
        return switch.operation not in ("floor", "ceil", "round", "rem", "clamp") and self.has_straight_arguments(
            switch
        )

    def _straight_switches(self, fixed: np.ndarray, ends: Ends, whole: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Lines and places of the switches that are affine, and so have one root."""
        switches = [node for node in self.switches if self._is_straight(node)]
        first, last = (self.bounds(fixed, ends, Cells(whole.line, at, at), switches) for at in whole[1:])
        with np.errstate(all="ignore"):
            roots = [(before := _gap(node, first)[0]) / (before - _gap(node, last)[0]) for node in switches]
        return np.tile(whole.line, len(roots)), np.concatenate([np.zeros(0), *roots])

    def _other_switches(self, fixed: np.ndarray, ends: Ends, cells: Cells, most: int) -> tuple[np.ndarray, np.ndarray]:
        """By bisection."""
        switches = [node for node in self.switches if not self._is_straight(node)]
        if not switches:
            return np.zeros(0, int), np.zeros(0)
        while True:
            # A little wider, so that a root on a cell's very end is not lost.
            margin = _FINEST_SWITCH / 4
            bounds = self.bounds(fixed, ends, Cells(cells.line, cells.low - margin, cells.high + margin), switches)
            cells = cells.where(np.any([_may_switch(node, bounds) for node in switches], axis=0))
            if not len(cells.line) or cells.high[0] - cells.low[0] <= _FINEST_SWITCH:
                return cells.line, (cells.low + cells.high) / 2
            _check_count(cells.line, 4 * most)
            cells = cells.halves()

    def _refined(self, fixed: np.ndarray, ends: Ends, cells: Cells, most: int) -> Cells:
        done, peaks = [], {node: np.zeros(len(fixed)) for node in self.shaping}
        while self.shaping and len(cells.line):
            inset = np.minimum(INSET, (cells.high - cells.low) / 2)
            bounds = self.bounds(fixed, ends, Cells(cells.line, cells.low + inset, cells.high - inset), self.shaping)
            with np.errstate(all="ignore"):
                rough = np.any([_is_rough(node, bounds, cells.line, peaks[node]) for node in self.shaping], axis=0)
            rough &= cells.high - cells.low > _FINEST_CELL
            done.append(cells.where(~rough))
            cells = cells.where(rough).halves()
            _check_count(np.concatenate([each.line for each in (*done, cells)]), most)
        cells = Cells(*map(np.concatenate, zip(*done, cells, strict=True)))
        _check_count(cells.line, most)
        return cells.where(np.lexsort([cells.low, cells.line]))


def _degree(node: Node, degrees: list[int]) -> int:
    if not any(degrees):
        return 0
    scaled = (node.operation == "mul" and min(degrees) == 0) or (node.operation == "div" and degrees[1] == 0)
    return max(degrees) if scaled or node.operation in ("add", "sub", "neg") else 2


def _gap(switch: Node, bounds: dict[Node, Interval]) -> Interval:
    """The number whose sign picks the branch."""
    (low, high), *others = (bounds_of(argument, bounds) for argument in switch.arguments)
    return (low - others[0][1], high - others[0][0]) if others else (low, high)


def _may_switch(switch: Node, bounds: dict[Node, Interval]) -> np.ndarray:
    arguments = [bounds_of(argument, bounds) for argument in switch.arguments]
    if switch.operation == "clamp":
        least, (low, high), most = arguments
        return ((low < least[1]) & (high > least[0])) | ((low < most[1]) & (high > most[0]))
    if switch.operation == "rem":
        return np.floor(arguments[0][0] / arguments[1][0]) < np.floor(arguments[0][1] / arguments[1][1])
    if switch.operation in ("floor", "ceil", "round"):
        return bounds[switch][0] < bounds[switch][1]
    low, high = _gap(switch, bounds)
    return (low < 0) & (high > 0)


def _is_rough(node: Node, bounds: dict[Node, Interval], line: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Whether it changes too much in each cell. `peaks` keeps, for each line, a size that it is known to reach."""
    if node.operation in _WAVES:
        low, high = bounds[node.arguments[0]]
        return high - low > _WAVES[node.operation]
    low, high = bounds[node]
    if node.operation in _LEVELLING:
        return high - low > _LEVELLING[node.operation]
    if node.operation == "div":
        least, most = sizes(bounds[node.arguments[1]])
        low, high = 1 / most, 1 / least
    np.fmax.at(peaks, line, sizes((low, high))[0])
    return high - low > _OF_PEAK * peaks[line]


def _cut(whole: Cells, line: np.ndarray, place: np.ndarray) -> Cells:
    """Whole lines, cut at these places. Places that rounding alone sets apart count as one."""
    inner = (place > INSET / 2) & (place < 1 - INSET / 2)
    line, low = np.append(whole.line, line[inner]), np.append(whole.low, place[inner])
    order = np.lexsort([low, line])
    line, low = line[order], low[order]
    distinct = np.append(True, (np.diff(line) > 0) | (np.diff(low) > INSET / 2))
    line, low = line[distinct], low[distinct]
    return Cells(line, low, np.append(np.where(np.diff(line) > 0, 1.0, low[1:]), 1.0))


def _check_count(lines: np.ndarray, most: int) -> None:
    if len(lines) > most and (counts := np.bincount(lines)).max() > most:
        raise TooManyCells(int(counts.argmax()))

"""What a picture of a model shows, whoever draws it: a quantity over one or two inputs, with the others held."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from contourpy import contour_generator
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError, abridge
from feynkac.model.model import Model
from feynkac.names import derivative_name
from feynkac.problem.box import Box
from feynkac.problem.near_events import dates_at
from feynkac.problem.region import wall_gaps

_HALVINGS = 4


@dataclass(frozen=True, eq=False)
class View:
    model: Model
    base: np.ndarray
    """The point that holds all that does not move."""
    over: Sequence[str]
    """Inputs or columns. An array's components move in step."""
    positions: Sequence[int] = ()
    """The columns of the derivative."""

    @classmethod
    def of(cls, model: Model, over: Sequence[str], at: Mapping[str, ArrayLike], derivative: Sequence[str]) -> "View":
        box, positions = model.problem.box, []
        if len(over) not in (1, 2) or len(derivative) > 2:
            raise FeynkacError("plot over one or two inputs, and take a derivative in at most two")
        for name in derivative:
            first, *rest = box.locate_continuous(name)
            if rest:
                column = box.columns[first]
                raise FeynkacError(f"{name} is an array; take the derivative in one column, such as {column}")
            positions.append(int(first))
        base, settled = box.fill(at)
        view = cls(model, base, over, positions)
        moving = view.moving
        for position in moving:
            if position in settled or moving.count(position) > 1:
                raise FeynkacError(f"{box.columns[position]} is plotted over, so it cannot be given again")
        return view

    @property
    def box(self) -> Box:
        return self.model.problem.box

    @property
    def moving(self) -> list[int]:
        return [int(position) for name in self.over for position in self.box.locate_free(name)]

    @property
    def quantity(self) -> str:
        return derivative_name([self.box.columns[position] for position in self.positions], self.model.quantity)

    def column(self, axis: int) -> int:
        """The position whose values stand on this axis."""
        return int(self.box.locate_free(self.over[axis])[0])

    def label(self, axis: int) -> str:
        name = self.over[axis]
        several = len(self.box.locate_free(name)) > 1
        return f"{self.box.columns[self.column(axis)]}, with all of {name} in step" if several else name

    def scale(self, axis: int) -> str:
        return "log" if self.box.log[self.column(axis)] else "linear"

    @property
    def is_smooth(self) -> bool:
        """False if an axis takes only some values."""
        return self.box.choices.keys().isdisjoint(self.moving)

    def grid(self, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Points with `count` to an axis, and each axis's coordinate at them."""
        lines = [self._shares(self.column(axis), count) for axis in range(len(self.over))]
        points, coordinates = np.tile(self.base, (math.prod(map(len, lines)), 1)), []
        for name, unit in zip(self.over, np.meshgrid(*lines), strict=True):
            positions = self.box.locate_free(name)
            points[:, positions] = self.box.from_unit(unit.reshape(-1, 1), positions)
            coordinates.append(points[:, positions[0]].reshape(unit.shape))
        return points, coordinates

    def _shares(self, position: int, count: int) -> np.ndarray:
        if values := len(self.box.choices.get(position, ())):
            return (np.arange(values) + 0.5) / values
        # At t = 0 itself a kink's second derivative is infinite, and many closed forms divide by zero.
        return np.linspace(0.01 if position == 0 and self.box.low[0] == 0 else 0, 1, count)

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.model.evaluate(points, *map(np.array, self.positions))

    def ends(self, values: np.ndarray) -> tuple[float, float]:
        """Of a colour scale. A derivative's spikes lie beyond them."""
        finite = values[np.isfinite(values)]
        low, high = np.quantile(finite, [0.005, 0.995] if self.positions else [0, 1]) if finite.size else (0, 0)
        return float(low), float(high)

    def levels(self, values: np.ndarray) -> np.ndarray:
        """Round numbers for contours, of which the first and the last enclose the `ends`."""
        return np.asarray(MaxNLocator(12, steps=[1, 2, 2.5, 5, 10]).tick_values(*self.ends(values)))

    def gaps(self, points: np.ndarray) -> np.ndarray:
        """Above 0 within the walls."""
        return wall_gaps(self.model.problem.equation, points)

    def stops(self, points: np.ndarray) -> np.ndarray:
        """Where someone would choose to stop."""
        equation = self.model.problem.equation
        if not equation.has_choices or any(key.startswith("events.") for key in equation.missing):
            return np.zeros(len(points), bool)
        return np.abs(self.model.choices(points)) > 0

    def stretches(self, points: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """`[stretches, 2]`: where each run of marked points starts and ends along a slice."""
        line = points[:, self.column(0)]
        edges = np.concatenate([line[:1], (line[1:] + line[:-1]) / 2, line[-1:]])
        return edges[np.flatnonzero(np.diff(marked, prepend=False, append=False))].reshape(-1, 2)

    def stretches_beyond_walls(self, points: np.ndarray) -> np.ndarray:
        return self.stretches(points, ~(self.gaps(points) > 0))

    def exercise_boundary(self, points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """`[vertices, 2]` of its lines over a grid of this shape, with NaN between them."""
        stops, grid = self.stops(points).reshape(shape), points.reshape(*shape, -1)
        (lines,) = contour_generator(z=stops.astype(float), line_type="ChunkCombinedNan").lines(0.5)[0]
        if lines is None:
            return np.zeros((0, 2))
        # Each vertex lies between two points of the grid, where bisection finds it.
        found = np.array(lines)
        drawn = np.isfinite(found[:, 0])
        first, second = (tuple(rounded(found[drawn]).astype(int).T[::-1]) for rounded in (np.floor, np.ceil))
        near, far = grid[first], grid[second]
        for _ in range(_HALVINGS):
            alike = (self.stops(middle := (near + far) / 2) == stops[first])[:, None]
            near, far = np.where(alike, middle, near), np.where(alike, far, middle)
        found[drawn] = ((near + far) / 2)[:, [self.column(0), self.column(1)]]
        return found

    def dates(self, axis: int) -> np.ndarray:
        """Those of events, if this axis is t."""
        return dates_at(self.model.problem.equation, self.base) if self.column(axis) == 0 else np.zeros(0)

    def held(self) -> str:
        """The values of all that does not move."""
        box, base, still, parts = self.box, self.base, set(self.box.free.tolist()) - set(self.moving), []
        for name, part in box.slices.items():
            positions = [i for i in range(part.start, part.stop) if i in still]
            if positions and len(positions) == part.stop - part.start and np.ptp(base[part]) == 0:
                parts.append(f"{name} = {base[part.start]:.4g}")
            else:
                parts += [f"{box.columns[i]} = {base[i]:.4g}" for i in positions]
        return f"at {abridge(parts)}" if parts else ""

    def changes(self) -> dict[str, float]:
        """By input or column, the held values that are not the centre of their range."""
        box, found = self.box, {}
        moved = self.base != box.fill({})[0]
        moved[self.moving] = False
        for name, part in box.slices.items():
            if moved[part].all() and np.ptp(self.base[part]) == 0:
                found[name] = float(self.base[part.start])
            else:
                found |= {box.columns[i]: float(self.base[i]) for i in part.start + np.flatnonzero(moved[part])}
        return found

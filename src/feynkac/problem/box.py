"""A problem's inputs, their ranges and their columns.

A *point* is one flat vector with every column of every input: t, then states, then parameters.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from feynkac.arrays import as_numbers
from feynkac.batches import Rows
from feynkac.errors import FeynkacError, abridge, suggest
from feynkac.frames import Table, as_mapping
from feynkac.names import match_names
from feynkac.problem.formula import Formula, Scope
from feynkac.problem.names import NO_HORIZON
from feynkac.problem.operations import Value, describe_shape, whole_numbers
from feynkac.problem.schema import Entry

MAX_COLUMNS = 10_000
MAX_VALUES = 1_000


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    low: np.ndarray
    """The lower end of each component's range, in the input's shape."""
    high: np.ndarray
    log: bool = False
    values: tuple[float, ...] = ()
    """The only values that each component takes, in rising order. Empty if it takes all of its range."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def fixed(self) -> bool:
        return bool(np.all(self.low == self.high))

    @property
    def columns(self) -> list[str]:
        return ["_".join([self.name, *map(str, index)]) for index in np.ndindex(self.shape)]


def read_shape(written: list[int | str] | None, constants: Scope) -> tuple[int, ...] | None:
    if written is None:
        return None
    sizes = [whole_numbers(Formula("shape", str(size), constants, {})(constants), "a size") for size in written]
    if any(size.ndim or size < 1 for size in sizes):
        raise FeynkacError(f"each size in a shape must be one positive number, not {[s.tolist() for s in sizes]}")
    shape = tuple(map(int, sizes))
    if math.prod(shape) > MAX_COLUMNS:
        raise FeynkacError(f"shape {list(shape)} has more than {MAX_COLUMNS:,} components, which is the limit")
    return shape


def read_input(name: str, entry: Entry, constants: Scope) -> Input:
    if sum(each is not None for each in (entry.range, entry.value, entry.values)) != 1:
        raise FeynkacError("give either range or value, or values for an input that takes only those")
    values: tuple[float, ...] = ()
    if entry.values is not None:
        if np.ndim(entry.values) != 1 or len(entry.values) > MAX_VALUES:
            raise FeynkacError(f"values is a list of up to {MAX_VALUES:,} numbers, such as [0, 1]")
        values = tuple(np.unique(np.array(entry.values, float)).tolist())
        if (np.diff(values) <= 4e-7 * np.abs(values[1:])).any():
            raise FeynkacError("values must differ within their first six digits")
        low, high = np.array(values[0]), np.array(values[-1])
    elif entry.value is not None:
        low = high = np.array(entry.value, float)
    else:
        ends = np.array(entry.range, float)
        if ends.shape[-1:] != (2,):
            raise FeynkacError(
                f"a range is a pair [low, high], not {entry.range!r:.60}; fix an array with {{ value = [...] }}"
            )
        low, high = ends[..., 0], ends[..., 1]
    if np.any(low > high):
        raise FeynkacError(f"the range {entry.range!r:.60} has its lower end above its upper end")
    if entry.scale == "log" and np.any(low <= 0):
        raise FeynkacError(f'scale = "log" needs a range above 0, but it starts at {low.min():g}')
    shape = read_shape(entry.shape, constants)
    if shape is not None:
        if low.shape not in ((), shape):
            raise FeynkacError(f"the numbers given have shape {list(low.shape)}, but shape is {list(shape)}")
        low, high = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
    return Input(name, low, high, entry.scale == "log", values if len(values) > 1 else ())


class Box:
    """All inputs of a problem, and the ways between named values, points and the unit cube."""

    def __init__(self, inputs: Iterable[Input]):
        self.inputs = {input.name: input for input in inputs}
        self.named = {name: input for name, input in self.inputs.items() if name != NO_HORIZON}
        """The inputs that users see."""
        self.slices: dict[str, slice] = {}
        count = 0
        for name, input in self.inputs.items():
            self.slices[name] = slice(count, count := count + input.low.size)
        if count > MAX_COLUMNS:
            raise FeynkacError(f"the inputs have {count:,} components; the limit is {MAX_COLUMNS:,}")
        self.columns = [column for input in self.inputs.values() for column in input.columns]
        arrays = [name for name, input in self.inputs.items() if input.shape]
        for column, uses in Counter(self.columns + arrays).items():
            if uses > 1:
                raise FeynkacError(f"two inputs share the column name {column}; rename one")
        self.low = np.concatenate([input.low.ravel() for input in self.inputs.values()])
        self.high = np.concatenate([input.high.ravel() for input in self.inputs.values()])
        self.log = np.concatenate([np.full(input.low.size, input.log) for input in self.inputs.values()])
        self.free = np.flatnonzero(self.low < self.high)
        """The positions of the columns that are not fixed."""
        self.choices = {
            position: np.array(input.values)
            for name, input in self.inputs.items()
            if input.values
            for position in range(self.slices[name].start, self.slices[name].stop)
        }
        """By position, the values of each column that takes only some."""
        self.continuous = np.setdiff1d(self.free, list(self.choices)).astype(int)
        """The positions of the free columns that take all of a range, and so have a derivative."""
        self._origin = np.log(self.low, out=self.low.copy(), where=self.log)
        self._extent = np.log(self.high, out=self.high.copy(), where=self.log) - self._origin

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where each input and each single column lies in a point, in the input's shape."""
        every = np.arange(len(self.columns))
        columns = {column: np.array(position) for position, column in enumerate(self.columns)}
        found = columns | {name: every[part].reshape(self.inputs[name].shape) for name, part in self.slices.items()}
        return {name: positions for name, positions in found.items() if name != NO_HORIZON}

    def locate(self, name: str) -> np.ndarray:
        if name not in self.positions:
            columns = [column for column in self.columns[:12] if column != NO_HORIZON]
            raise FeynkacError(f"there is no input {name}; {suggest(name, dict.fromkeys([*self.named, *columns]))}")
        return self.positions[name]

    def locate_free(self, name: str) -> np.ndarray:
        """The flat positions of those components of an input or column that are not fixed."""
        positions = np.intersect1d(self.locate(name), self.free)
        if not positions.size:
            raise FeynkacError(f"{name} is fixed in this problem; give it a range and train again")
        return positions

    def locate_continuous(self, name: str, refusal: str = "has no derivative") -> np.ndarray:
        """The same, for a use that an input with `values` cannot have."""
        positions = self.locate_free(name)
        if positions[0] in self.choices:
            raise FeynkacError(f"{name} takes only the values {self._listed(positions[0])}, so it {refusal}")
        return positions

    def _listed(self, position: int) -> str:
        return abridge(f"{value:.10g}" for value in self.choices[position])

    def unpack(self, point: Array) -> dict[str, Value]:
        """Named values for one point. Fixed inputs are constants, which lets structure be seen through them."""
        return {
            name: input.low.copy() if input.fixed and name != "t" else point[self.slices[name]].reshape(input.shape)
            for name, input in self.inputs.items()
        }

    def to_unit(self, point: Array) -> Array:
        """The free columns of one point, each mapped onto [0, 1]."""
        if self.log.any():
            point = jnp.where(self.log, jnp.log(jnp.where(self.log, point, 1.0)), point)
        unit = (point - self._origin.copy()) / np.where(self._extent > 0, self._extent, 1.0)
        return unit if len(self.free) == len(self.columns) else unit[self.free.copy()]

    def from_unit(self, unit: np.ndarray, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values at shares `unit[..., columns]` of the way through the ranges, or lists, of these columns."""
        values = unit * self._extent[positions]
        values += self._origin[positions]
        if self.log.any():
            np.exp(values, out=values, where=self.log[positions])
        for index, position in enumerate(np.arange(len(self.columns))[positions] if self.choices else ()):
            if (choices := self.choices.get(position)) is not None:
                shares = np.broadcast_to(unit, values.shape)[..., index]
                values[..., index] = choices[np.clip(shares * len(choices), 0, len(choices) - 1).astype(int)]
        return np.clip(values, self.low[positions], self.high[positions], out=values)

    def shares(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The inverse of `from_unit`, for columns with a whole range."""
        scaled = np.log(values, out=np.array(values, float), where=self.log[positions])
        return np.clip((scaled - self._origin[positions]) / self._extent[positions], 0, 1)

    def stretch(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The derivative of `from_unit` where it gives these values."""
        return self._extent[positions] * np.where(self.log[positions], values, 1.0)

    def _blocks(
        self, values: Mapping[str, ArrayLike], convert: Callable[[str, Any], Any] = as_numbers
    ) -> tuple[list[tuple[slice, np.ndarray]], set[int]]:
        """For each named value, its part of a point and its numbers `[..., columns]`. Also which columns are given."""
        blocks, given = [], set[int]()
        for name, value in values.items():
            positions, array = self.locate(name), convert(name, value)
            if array.ndim == 0 and positions.ndim:
                array = array * np.ones(positions.shape)
            leading = array.shape[: array.ndim - positions.ndim]
            if array.shape != leading + positions.shape:
                raise FeynkacError(
                    f"{name} has {describe_shape(positions.shape)}, so its last axes must too; "
                    f"got {describe_shape(array.shape)}"
                )
            own = range(positions.item(0), positions.item(-1) + 1)
            if not given.isdisjoint(own):
                raise FeynkacError(f"{self.columns[min(given.intersection(own))]} is given twice")
            given.update(own)
            blocks.append((slice(own.start, own.stop), array.reshape(*leading, positions.size)))
        return blocks, given

    def assign(self, values: Mapping[str, ArrayLike]) -> dict[int, np.ndarray]:
        """Split values named by input or by column into one array for each position."""
        blocks, _ = self._blocks(values)
        return {part.start + i: array[..., i] for part, array in blocks for i in range(array.shape[-1])}

    def rows(self, values: Mapping[str, ArrayLike]) -> Rows:
        """Points from named values, whose leading axes broadcast."""
        blocks, given = self._blocks(values)
        if missing := [self.columns[position] for position in self.free.tolist() if position not in given]:
            raise FeynkacError(f"no value is given for {abridge(missing)}")
        try:
            return Rows(blocks, self.low)
        except ValueError as error:
            shapes = ", ".join(f"{name} {list(np.shape(value))}" for name, value in values.items())
            raise FeynkacError(f"the inputs' leading axes do not broadcast: {shapes}") from error

    def gather(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        """The same as one array `[..., columns]`."""
        return self.rows(values).whole()

    def gather_traced(self, values: Mapping[str, ArrayLike]) -> Array:
        """The same from values that JAX may be tracing."""
        blocks, _ = self._blocks(values, lambda _, value: jnp.asarray(value, float))
        shape = self.rows({name: np.broadcast_to(0.0, jnp.shape(jnp.asarray(v))) for name, v in values.items()}).shape
        points = jnp.broadcast_to(self.low.copy(), (*shape, len(self.columns)))
        for part, array in blocks:
            points = points.at[..., part].set(array)
        return points

    def fill(self, values: Mapping[str, ArrayLike]) -> tuple[np.ndarray, set[int]]:
        """One point inside the box with these values, and their positions. Other columns are at the centre."""
        point, assigned = self.from_unit(np.full(len(self.columns), 0.5)), self.assign(values)
        for position, choices in self.choices.items():
            point[position] = choices[(len(choices) - 1) // 2]
        for position, value in assigned.items():
            if value.ndim:
                raise FeynkacError(f"{self.columns[position]} takes one number here, not {value.size}")
            point[position] = value
        for position in np.flatnonzero(self.outside(point))[:1]:
            raise FeynkacError(self.complain(point, position))
        return point, set(assigned)

    def merge(self, table: Table, named: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
        """Named values, with those entries of a table that name an input or a column."""
        if (table := as_mapping(table)) is None:
            return dict(named)
        values = dict(named)
        for key, name in zip(table, match_names(table, self.positions), strict=True):
            if name in values:
                raise FeynkacError(f"{name} is given twice")
            if name:
                values[name] = table[key]
        return values

    def outside(self, points: Any) -> Any:
        """Which entries miss their range or their values, by more than rounding to single precision could explain."""
        most = np.where(self.high > self.low, 1e-4 * (self.high - self.low), np.inf)
        below, above = np.minimum(1e-7 * np.abs([self.low, self.high]), most)
        misses = (points < self.low - below) | (points > self.high + above)
        for position, choices in self.choices.items():
            matches = abs(points[..., position, None] - choices.copy()) <= 1e-7 * np.abs(choices)
            misses = misses | ((np.arange(len(self.columns)) == position) & ~matches.any(axis=-1)[..., None])
        return misses

    def snapped(self, points: Any) -> Any:
        """With each entry that rounding alone sets apart from one of its `values` at that value."""
        for position, choices in self.choices.items():
            gaps = choices.copy() - points[..., position, None]
            gap = (gaps * (abs(gaps) <= 1e-7 * np.abs(choices))).sum(axis=-1)
            points = points + (np.arange(len(self.columns)) == position) * gap[..., None]
        return points

    @property
    def flags(self) -> frozenset[str]:
        """The columns that take just 0 and 1."""
        return frozenset(self.columns[i] for i, values in self.choices.items() if values.tolist() == [0, 1])

    @property
    def strict(self) -> np.ndarray:
        """Which columns are fixed or take only some values. Not even a simulation takes others there."""
        return np.isin(np.arange(len(self.columns)), self.continuous, invert=True)

    def complain(self, point: np.ndarray, position: int) -> str:
        """Say how an entry misses its range."""
        given, low, high = (
            f"{self.columns[position]} = {point[position]:.10g}",
            self.low[position],
            self.high[position],
        )
        if position in self.choices:
            return f"{given}, but it takes only the values {self._listed(position)}"
        if low == high:
            return f"{given}, but this problem fixes it at {low:.10g}"
        return f"{given} is outside the trained range [{low:.10g}, {high:.10g}]"

    def describe(self, point: np.ndarray) -> str:
        return abridge((f"{self.columns[i]} = {point[i]:.6g}" for i in self.free.tolist() or [0]), most=8)

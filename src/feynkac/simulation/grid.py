"""The times of one path's steps."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from feynkac.problem.equation import Scalar

Index = Int[Array, ""]

# As a share of the horizon. It exceeds the error of any date, and is far less than a step that matters.
INSET = 1e-11


class Span(NamedTuple):
    """One step. `start` and `end` are the elapsed times at which to read coefficients at its two ends."""

    start: Scalar
    end: Scalar
    length: Scalar

    def at(self, share: Any) -> Array:
        return self.start + share * (self.end - self.start)


class Grid(Protocol):
    steps: Index | None
    """None for a single step, which needs no loop."""
    length: Scalar | None
    """The length of every step, if they have one."""

    def ends(self, index: Index) -> Any:
        """What `span` needs to know of a step. Loops feed it in, so that their bodies need no indexing."""

    def span(self, ends: Any) -> Span: ...

    def due(self, ends: Any) -> Float[Array, " calendars"]:
        """Each calendar's date at the step's end, or NaN."""


class EvenGrid:
    def __init__(self, horizon: Scalar, steps: Index | None):
        self.steps = steps
        self.length: Any = horizon if steps is None else horizon / steps

    def ends(self, index: Index) -> Scalar:
        return index * self.length

    def span(self, ends: Scalar) -> Span:
        return Span(ends, ends + self.length, self.length)

    def due(self, ends: Scalar) -> Float[Array, "0"]:
        return jnp.zeros(0)


class GradedGrid:
    """Steps that start very short. A stiff drift relaxes at once, and even steps would all miss what that changes."""

    length: Scalar | None = None

    def __init__(self, horizon: Scalar, steps: Index):
        self.steps: Index | None = steps
        self._horizon, self._share = horizon, 1 / steps.astype(horizon.dtype)

    def ends(self, index: Index) -> tuple[Scalar, Scalar]:
        return self._time(index * self._share), self._time((index + 1) * self._share)

    def _time(self, share: Scalar) -> Scalar:
        """Like the fourth power at first. The last steps are 1.6 times as long as even ones."""
        return self._horizon * share * (1.25 * share / (share + 0.25)) ** 3

    def span(self, ends: tuple[Scalar, Scalar]) -> Span:
        return Span(*ends, ends[1] - ends[0])

    def due(self, ends: tuple[Scalar, Scalar]) -> Float[Array, "0"]:
        return jnp.zeros(0)


class StageGrid:
    """Even steps over the first stretch of a path, which has no date or switch in time before its end."""

    def __init__(self, horizon: Scalar, stretch: Scalar, steps: int, due: Float[Array, " calendars"]):
        self.steps: Index | None = None if steps == 1 else jnp.int32(steps)
        self.length: Any = stretch / steps
        self._last, self._due, self._inset = steps - 1, due, jnp.minimum(INSET * horizon, self.length / 2)

    def ends(self, index: Index) -> tuple[Scalar, Float[Array, " calendars"]]:
        return index * self.length, jnp.where(index == self._last, self._due, jnp.nan)

    def span(self, ends: tuple[Scalar, Array]) -> Span:
        return Span(ends[0] + self._inset, ends[0] + self.length - self._inset, self.length)

    def due(self, ends: tuple[Scalar, Array]) -> Float[Array, " calendars"]:
        return ends[1]


class DatedGrid:
    """Steps between given times. A coefficient may jump at any of them, so each step reads it just inside its ends."""

    length: Scalar | None = None

    def __init__(self, horizon: Scalar, steps: Index | None, times: Float[Array, "times 1+calendars"]):
        """As `Timetable.times` gives them."""
        self.steps, self._times, self._inset = steps, times, INSET * horizon

    def ends(self, index: Index) -> Float[Array, "2 1+calendars"]:
        return jax.lax.dynamic_slice_in_dim(self._times, index, 2)

    def span(self, ends: Float[Array, "2 1+calendars"]) -> Span:
        start, end = ends[:, 0]
        inset = jnp.minimum(self._inset, (end - start) / 2)
        return Span(start + inset, end - inset, end - start)

    def due(self, ends: Float[Array, "2 1+calendars"]) -> Float[Array, " calendars"]:
        return ends[1, 1:]

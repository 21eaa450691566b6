"""Events: what happens to a path on given dates, or at random times."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import erfc
from jaxtyping import Array, Float

from feynkac.errors import FeynkacError, located, suggest
from feynkac.problem import schema
from feynkac.problem.box import read_shape
from feynkac.problem.formula import (
    Apply,
    Coefficient,
    Formula,
    Listed,
    Scope,
    is_missing,
    is_stored,
    plainly,
    wrong_shape,
)
from feynkac.problem.names import check_name
from feynkac.problem.operations import COMPARISONS, Value, is_constant
from feynkac.problem.shapes import check_fits_state
from feynkac.problem.syntax import Expression

if TYPE_CHECKING:
    from feynkac.problem.equation import Equation

MAX_LISTED_DATES = 20_000
MAX_DRAWS = 1_000

_ROUNDING = 1e-12
_SIDES: dict[bool | str, int] = {"max": 1, "min": -1}


@dataclass(frozen=True)
class Draw:
    law: str
    shape: tuple[int, ...]

    def of(self, normals: Array) -> Array:
        """Standard normals → numbers of this law, which rise with them."""
        if self.law == "uniform":
            return erfc(normals * -math.sqrt(0.5)) / 2
        return exponential(normals) if self.law == "exponential" else normals


def exponential(normals: Array) -> Array:
    """With its digits kept at both ends, where rare events lie."""
    tail = jnp.maximum(erfc(jnp.abs(normals) * math.sqrt(0.5)) / 2, jnp.finfo(normals.dtype).tiny)
    return jnp.where(normals > 0, -jnp.log(tail), -jnp.log1p(-tail))


class Calendar:
    """The dates of one or more events."""

    def __init__(self, equation: "Equation", dates: Coefficient, as_time_left: bool):
        self.equation, self.dates, self.as_time_left = equation, dates, as_time_left
        if others := sorted(dates.reads & {*equation.starts, "elapsed"}):
            raise FeynkacError(f"{dates.place}: dates are a formula of inputs, and {others[0]} is not one")
        self.size = math.prod(equation.shape_of(dates))
        self.fixed: np.ndarray | None = None
        """The dates as written, if they read no input that varies."""
        if dates.reads.isdisjoint(["t", "horizon", *(name for name, i in equation.box.inputs.items() if not i.fixed)]):
            scope = {**equation.constants, **{name: each.low for name, each in equation.box.inputs.items()}}
            self.fixed = np.ravel(dates(scope))
            if not np.isfinite(self.fixed).all():
                raise FeynkacError(f"{dates.place}: the dates are not finite")

    def written(self, point: Array) -> Float[Array, " dates"]:
        equation = self.equation
        scope = equation.scope(point, equation.start(point), 0.0)
        return jnp.ravel(self.dates({**scope, "t": scope["horizon"]}))

    def elapsed(self, written: Any, horizon: Any, spent: Any) -> Any:
        """How long after a path's start these dates come. `Equation.counts` says which of them it meets."""
        return horizon - written if self.as_time_left else written - spent

    def clocks(self, date: Array, horizon: Array, spent: Any) -> Scope:
        """On a date. The clock that it is written in reads just that, so that a schedule can switch on it."""
        horizon = horizon + spent
        other = jnp.where(horizon - date > self.equation.date_tolerance(date.dtype), horizon - date, 0.0)
        return {"t": date, "elapsed": other} if self.as_time_left else {"t": other, "elapsed": date}


class Event:
    """One entry of `[[events]]`. It has either a `calendar` or a `rate`."""

    calendar: int | None = None
    """Its number among the equation's."""

    def __init__(self, equation: "Equation", number: int, entry: schema.Event):
        self.equation, self.place = equation, f"events[{number}]"
        self.stop = entry.stop is True
        self.side = _SIDES.get(entry.stop, 0)
        """1 if it is a choice to stop where that makes u larger, and −1 where smaller. Else 0."""
        self._check_keys(entry)
        self.draws = {name: self._read_draw(name, law) for name, law in entry.draw.items()}
        self.width = sum(math.prod(draw.shape) for draw in self.draws.values())
        """How many normals its draws take."""
        if self.width > MAX_DRAWS:
            raise FeynkacError(f"{self.place}.draw: there are {self.width:,} numbers; the limit is {MAX_DRAWS:,}")
        self.written: dict[str, Coefficient] = {}
        """All its formulas and functions, by their keys."""
        self.rate, self.when, self.pay = (self._read(key, getattr(entry, key)) for key in ("rate", "when", "pay"))
        self.sets: dict[str, Coefficient] = {}
        for name, term in entry.set.items():
            if name not in equation.states:
                raise FeynkacError(f"{self.place}.set: there is no state {name}; {suggest(name, equation.states)}")
            self.sets[name] = self._read(f"set.{name}", term)
        if self.rate and (drawn := sorted(self.rate.reads & self.draws.keys())):
            raise FeynkacError(f"{self.rate.place}: a rate cannot read {drawn[0]}, which is drawn at the jump")
        self.pay_shape: tuple[int, ...] = ()
        self._check_shapes()
        reads_clocks = any(term.reads & {"t", "elapsed"} for term in self.written.values())
        self.apply: Apply = _on_the_dot if reads_clocks and not self.rate else plainly
        """The meaning of its formulas' operations."""

    @property
    def is_regular(self) -> bool:
        """Whether its formulas set states on each of its dates, wherever the path is, as a fixing or a dose does."""
        everywhere = self.when is None or self.when.reads.isdisjoint(self.equation.states)
        stored = all(is_stored(term) for key, term in self.written.items() if key != "pay")
        return bool(self.sets) and self.calendar is not None and not self.stop and everywhere and stored

    @property
    def accumulates(self) -> list[str]:
        """The states that it adds something to."""
        return [name for name, term in self.sets.items() if isinstance(term, Formula) and _adds(term.expression, name)]

    def drawn(self, normals: Float[Array, " width"]) -> dict[str, Value]:
        """Its random numbers, from at least `width` standard normals."""
        found, used = {}, 0
        for name, draw in self.draws.items():
            found[name] = draw.of(normals[used : (used := used + math.prod(draw.shape))]).reshape(draw.shape)
        return found

    def typical(self, normal: float) -> dict[str, Value]:
        """Its random numbers if each lay this many standard deviations from its median, as constants."""
        values = {
            "normal": normal,
            "uniform": scipy.special.ndtr(normal),
            "exponential": -scipy.special.log_ndtr(-normal),
        }
        return {name: np.full(draw.shape, values[draw.law]) for name, draw in self.draws.items()}

    def holds(self, scope: Scope) -> Array:
        return jnp.array(True) if self.when is None else jnp.asarray(self.when(scope, self.apply)).reshape(()) != 0

    def intensity(self, scope: Scope) -> Array:
        return jnp.asarray(self.written["rate"](scope), float).reshape(())

    def payment(self, scope: Scope) -> Array:
        return self.equation.for_each_output(0.0 if self.pay is None else self.pay(scope, self.apply))

    def state_after(self, scope: Scope, apply: Apply | None = None) -> Float[Array, " states"]:
        return self.equation.stack(
            {**scope, **{name: term(scope, apply or self.apply) for name, term in self.sets.items()}}
        )

    def _check_keys(self, entry: schema.Event) -> None:
        timings = [key for key in ("t", "elapsed", "rate") if getattr(entry, key) is not None]
        if len(timings) != 1:
            given = f"not {' and '.join(timings)} together" if timings else "to say when it happens"
            raise FeynkacError(f"{self.place}: give one of t, elapsed and rate, {given}")
        if entry.pay is None and not entry.set and not entry.stop:
            raise FeynkacError(f"{self.place}: it does nothing; give pay, set or stop")
        if self.side and entry.set:
            raise FeynkacError(f"{self.place}: a choice to stop sets nothing; give set an event of its own")

    def _read_draw(self, name: str, law: schema.Draw) -> Draw:
        check_name(f"{self.place}.draw", name)
        with located(f"{self.place}.draw.{name}"):
            if name in self.equation.names or name in self.equation.definitions:
                raise FeynkacError("the name is already in use; choose another")
            return Draw(law.law, read_shape(law.shape, self.equation.constants) or ())

    def _read(self, key: str, term: Any) -> Any:
        if term is None:
            return None
        self.written[key] = self.equation.coefficient(f"{self.place}.{key}", term, *self.draws)
        return self.written[key]

    def _check_shapes(self) -> None:
        draws = {name: draw.shape for name, draw in self.draws.items()}
        for key, term in self.written.items():
            if is_missing(term):
                continue
            shape = self.equation.shape_of(term, **draws)
            if key.startswith("set."):
                check_fits_state(self.equation, term, shape, key.removeprefix("set."))
            elif key == "pay":
                self.pay_shape = shape
            elif math.prod(shape) != 1:
                remedy = "all, any, min, max or an index" if key == "when" else "sum, mean, max or an index"
                raise wrong_shape(term, shape, f"one number (reduce it with {remedy})")


def _on_the_dot(expression: Expression, *arguments: Value) -> Value:
    """On a date, a clock is often compared with that very date. So numbers that differ only by rounding are equal."""
    operation, first = expression.operation, arguments[0]
    if all(map(is_constant, arguments)):
        return plainly(expression, *arguments)
    if operation in COMPARISONS:
        first = jnp.where(jnp.abs(first - arguments[1]) < _ROUNDING * jnp.abs(first), arguments[1], first)
    elif operation in ("piecewise", "floor"):
        first = first + _ROUNDING * jnp.abs(first)
    return plainly(expression, first, *arguments[1:])


def _adds(expression: Expression, name: str) -> bool:
    if expression.operation not in ("+", "-"):
        return False
    terms = expression.arguments if expression.operation == "+" else expression.arguments[:1]
    return any(term.name == name or _adds(term, name) for term in terms)


def read_events(equation: "Equation", entries: list[schema.Event]) -> tuple[list[Event], list[Calendar]]:
    """Events whose dates are written alike share a calendar."""
    events: list[Event] = []
    calendars: list[Calendar] = []
    numbers: dict[str, int] = {}
    for number, entry in enumerate(entries):
        events.append(event := Event(equation, number, entry))
        for key, dates in _dates(entry):
            event.calendar = numbers.setdefault(f"{key} {dates}", len(calendars))
            if event.calendar == len(calendars):
                place = f"{event.place}.{key}"
                term = equation.coefficient(place, dates) if isinstance(dates, str) else Listed(place, dates)
                calendars.append(Calendar(equation, term, key == "t"))
        if (listed := sum(calendar.size for calendar in calendars)) > MAX_LISTED_DATES:
            raise FeynkacError(f"{event.place}: the events list {listed:,} dates; the limit is {MAX_LISTED_DATES:,}")
    return events, calendars


def _dates(entry: schema.Event) -> Iterator[tuple[str, Any]]:
    clocks: Mapping[str, Any] = {"t": entry.t, "elapsed": entry.elapsed}
    return ((key, dates) for key, dates in clocks.items() if dates is not None)

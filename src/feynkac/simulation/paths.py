"""The Feynman-Kac functional: the number along one path whose mean is u."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from feynkac.problem.equation import Equation, Point, Scalar
from feynkac.problem.events import Event
from feynkac.problem.formula import Scope
from feynkac.simulation import jumps
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.effects import effects_of
from feynkac.simulation.event_structure import jumps_commute
from feynkac.simulation.grid import Grid, Index, Span
from feynkac.simulation.loops import call, loop, repeat
from feynkac.simulation.noise import AtEnd, Channel, Noise, Normals
from feynkac.simulation.schemes import choose_scheme
from feynkac.simulation.schemes.exact import Straight
from feynkac.simulation.sharing import Sharing
from feynkac.simulation.stepping import Path, Stepper
from feynkac.simulation.structure import Structure, union
from feynkac.simulation.survival import Survival, find_thresholds

Result = TypeVar("Result")
Due = Array
"""Each calendar's date at a step's end, or NaN."""

# Roughly the operations of a step that go to finding its next jump, and to conditioning it on survival.
_WORK_OF_JUMPS, _WORK_OF_SURVIVAL = 40, 80
# No time scale of the drift sets a least number, and coarser grids could agree by chance.
_FEWEST_STIFF_STEPS = 8


class Parts:
    """The scheme, the effects and the noise that an equation's paths are made of, and what they declare together."""

    def __init__(self, equation: Equation, structure: Structure, scheme: str | None):
        self.equation, self.structure = equation, structure
        self.scheme, self.effects = choose_scheme(equation, structure, scheme), effects_of(equation)
        self.sharing = Sharing(equation, structure, self.effects)
        self.dated = [event for event in equation.events if event.calendar is not None]
        self.thresholds = None if equation.reads_solution else find_thresholds(equation, structure, self.scheme)
        self.averages = _integrates(equation, structure) or any(e.accumulates for e in self.dated if e.is_regular)
        """Whether a path's states are added up, so that its mean over time may matter more than its end."""
        self.may_all_end = "inside" in equation.terms and equation.box.low[0] > equation.box.high[0] / 4
        """Whether it pays to stop once no path is left. Among points with all kinds of t, some always is."""
        self.jumps_commute = jumps_commute(equation)
        self.jumps_last = self.jumps_commute and not self.dated and not equation.reads_solution
        """Whether all jumps are taken at the path's end."""
        intervals, width = self.scheme.draws(equation, structure)
        self.effects_channels = [channel for each in self.effects for channel in each.noise(equation, structure)]
        draws = [AtEnd(event.place, event.width) for event in self.dated if event.width]
        self.noise = Noise(
            intervals,
            [Channel("scheme", width), *self.effects_channels, *draws, *jumps.channels(equation, self.jumps_last)],
        )
        orders = [each.order(equation, structure) for each in self.effects]
        self.effects_order = min([*orders, jumps.order(equation, structure)])
        self.order = min(self.scheme.order(equation, structure), self.effects_order)
        """The weak order that can be relied on."""
        self.fewest_steps = max((each.fewest_steps for each in self.effects), default=1)
        self.fewest_steps = max(self.fewest_steps, _FEWEST_STIFF_STEPS * self.scheme.stiff)
        self.work = self.scheme.work(equation, structure) + sum(each.work for each in self.effects)
        self.work += sum(term.operations for event in equation.events for term in event.written.values())
        self.work += _WORK_OF_JUMPS * bool(equation.jumps) + (self.work + _WORK_OF_SURVIVAL) * bool(self.thresholds)
        self.numbers = self.scheme.numbers(equation, structure)

    def dynamics(self, point: Point) -> Dynamics:
        return Dynamics(self.equation, self.structure, point)


def _integrates(equation: Equation, structure: Structure) -> bool:
    """Whether `initial` reads a state that only adds others up: it has no noise, and no coefficient reads it.

    The integral of a variance does not count, as it only scales the noise that matters.
    """
    if structure.variance is not None and structure.logarithmic == () and equation.noises == 1:
        return False
    rows = enumerate(zip(equation.owners, structure.drift, structure.diffusion, strict=True))
    reads, read = equation.terms["initial"].reads, union([*structure.drift, *structure.diffusion]).states
    return any(
        name in reads and drift.states and not noise.degrees and not read >> i & 1 for i, (name, drift, noise) in rows
    )


class Follower:
    """Follows the paths of one point on one grid. What all of them share is worked out once."""

    def __init__(self, parts: Parts, dynamics: Dynamics, grid: Grid, causes: list[str] | None = None):
        """For `causes`, see `Stepper`."""
        self.parts, self.dynamics, self.grid, self.noise = parts, dynamics, grid, parts.noise
        self.stepper = Stepper(dynamics, parts.scheme, parts.effects, causes)
        self.scheme = self.stepper.scheme
        self.prepared = None if grid.length is None else self.scheme.prepare(grid.length)
        self._survival = None
        if parts.thresholds and causes is None and isinstance(self.scheme, Straight):
            self._survival = Survival(parts.thresholds, self.scheme)

    def follow(
        self, normals: Callable[[Index], Normals], mirror: Array | None, finish: Callable[[Path], Result]
    ) -> Result:
        """`finish` of the path whose step i is driven by `normals(i)`, reflected along the unit vector `mirror`."""
        path_jumps = self._jumps(normals) if self.dynamics.equation.jumps else None
        jumps_last = self.parts.jumps_last

        def advance(now: tuple[Path, Any], given: tuple[Any, Normals]) -> tuple[Path, Any]:
            (path, waiting), span, due = now, self.grid.span(given[0]), self.grid.due(given[0])
            own, others = self.noise.split(given[1])
            if mirror is not None:
                own -= (own @ mirror)[:, None] * (2 * mirror)
            if path_jumps is None or jumps_last:
                return self._advance(path, span, due, own, others), waiting
            if self.parts.jumps_commute:
                path, brownian = self.stepper.move(path, span, own, others, self._prepared(span)), None
            else:
                brownian = own, {channel.name: others[channel.name] for channel in self.parts.effects_channels}
            path, waiting = path_jumps.cross(path, waiting, span, brownian, first=self.grid.steps is None)
            return self._on_dates(path, span, due, others), waiting

        def feed(index: Index) -> tuple[Any, Normals]:
            return self.grid.ends(index), normals(index)

        def end(now: tuple[Path, Any]) -> Result:
            return finish(path_jumps.all_at_once(now[0]) if path_jumps and jumps_last else now[0])

        start = self.stepper.begin(), None if path_jumps is None or jumps_last else path_jumps.begin()
        if self.grid.steps is None:
            return call(lambda given: end(advance(start, given)), feed(jnp.int32(0)))
        if not self.parts.may_all_end:
            return call(end, loop(self.grid.steps, advance, start, feed))

        def counting(now: tuple[Any, Index], given: tuple[Any, Normals]) -> tuple[Any, Index]:
            return advance(now[0], given), now[1] - 1

        left = start, self.grid.steps
        return call(end, repeat(counting, left, feed, lambda now: (now[1] > 0) & now[0][0].alive)[0])

    def _prepared(self, span: Span) -> Any:
        return self.scheme.prepare(span.length) if self.grid.length is None else self.prepared

    def _jumps(self, normals: Callable[[Index], Normals]) -> jumps.Jumps:
        """Their numbers are of the whole path, and so the same on every grid."""
        first, steps = self.noise.split(normals(jnp.int32(0)))[1], self.grid.steps
        leading = first["jumps"]
        if steps is not None:
            total = jax.lax.fori_loop(1, steps, lambda i, sum: sum + self.noise.split(normals(i))[1]["jumps"], leading)
            leading = total / jnp.sqrt(jnp.maximum(steps, 1).astype(total.dtype))
        return jumps.Jumps(self.stepper, leading, first["seed"])

    def _advance(self, path: Path, span: Span, due: Due, own: Normals, others: Mapping[str, Array]) -> Path:
        prepared = self._prepared(span)

        def onward(path: Path, own: Normals) -> Path:
            return self._on_dates(self.stepper.move(path, span, own, others, prepared), span, due, others)

        if self._survival is None:
            return onward(path, own)
        assert path.weight is not None
        is_due, clocks = self._date(self._survival.thresholds.event, due)
        stops, goes_on = self._survival.split(path.state, span, own, prepared, is_due, clocks)
        stopped = onward(path._replace(weight=path.weight * stops.chance), stops.normals)
        rest = path._replace(
            weight=path.weight * goes_on.chance, collected=stopped.collected, absorbed=stopped.absorbed
        )
        return onward(rest, goes_on.normals)

    def _on_dates(self, path: Path, span: Span, due: Due, others: Mapping[str, Array]) -> Path:
        path = self.stepper.offer_exercise(path, span, due)
        for event in self.parts.dated:
            is_due, clocks = self._date(event, due)
            path = self.stepper.happen(path, event, is_due, others.get(event.place, jnp.zeros(0)), clocks)
        return path

    def _date(self, event: Event, due: Due) -> tuple[Array, Scope]:
        """Whether it is one of the event's, and the clocks then."""
        assert event.calendar is not None
        date, dynamics = due[event.calendar], self.dynamics
        return date == date, dynamics.equation.calendars[event.calendar].clocks(date, dynamics.horizon, dynamics.spent)


def path_value(dynamics: Dynamics, path: Path) -> Scalar:
    """The functional on a path that has ended."""
    value = dynamics.scalar("initial", path.state, dynamics.horizon)
    if path.weight is None or path.collected is None:
        return value
    value = path.collected + jnp.where(path.weight != 0, path.weight * value, 0.0)
    if path.absorbed is None:
        return value
    return value + jnp.where(path.absorbed != 0, path.absorbed * dynamics.scalar("boundary", path.state, 0.0), 0.0)

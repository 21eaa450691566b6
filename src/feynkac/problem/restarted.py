"""An equation whose solution can be read anywhere along a path, as one that reads its own solution needs.

A query says only where paths start. Further on, a fixed state has moved, one with a `start` is no longer at it, and
some time has elapsed. So each of these becomes an input. The network learns this larger family, and a model answers a
query at the point that `enter` makes of it.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.batches import in_batches
from feynkac.errors import FeynkacError
from feynkac.problem.caps import Cap
from feynkac.problem.equation import Equation, Point, Scalar, State, Time
from feynkac.problem.formula import Apply, Coefficient, Formula, Scope, plainly
from feynkac.problem.hints import Task, read_task
from feynkac.problem.schema import Entry


@dataclass(frozen=True)
class Restart:
    aged: bool
    """Whether the time that has elapsed matters, and so is the last input."""
    initial: str | None = None
    """What u is just before t = 0, if a choice then makes it differ from `initial`. It only guides the form."""
    cap: Cap | None = None
    """It becomes a wall."""


def reads_age(equation: Equation) -> bool:
    """Whether what is still to come depends on how long a path has run."""
    for dates in (calendar.dates for calendar in equation.calendars):
        if states := sorted(dates.reads & {*equation.states}):
            raise FeynkacError(
                f"{dates.place}: where u is read along paths, dates cannot read the state {states[0]}; use a parameter"
            )
    if any(not each.as_time_left or each.dates.reads & {"t", "horizon"} for each in equation.calendars):
        return True
    return any(term.reads & {"elapsed", "horizon"} for term in equation.written.values())


class Restarted(Equation):
    """The ranges of its states only say that they are free. Paths go beyond them."""

    def __init__(self, original: Equation, restart: Restart):
        self.original, self._restart, self.aged, document = original, restart, restart.aged, original.document
        whole_time = Entry(range=[0, float(original.box.high[0])])
        self._cap, terms = restart.cap, {"initial": restart.initial or document.equation.initial}
        if self._cap:
            terms |= dict.fromkeys(("inside", "boundary"), cast(str, document.equation.exercise))
        changes = {
            "time": document.time and document.time.model_copy(update={"t": whole_time}),
            "state": {name: _free_state(original, name) for name in document.state},
            "parameters": document.parameters | ({"elapsed": whole_time} if self.aged else {}),
            "equation": document.equation.model_copy(update=terms),
        }
        super().__init__(document.model_copy(update=changes))
        self.state_columns = slice(1, 1 + self.dimension)
        self._enter_many = jax.jit(jax.vmap(self.enter))

    @property
    def reads_solution(self) -> bool:
        return True

    @property
    def whole(self) -> Equation:
        return _restarted(self.original.whole, self._restart)

    @cached_property
    def outputs(self) -> list[Equation]:
        return [_restarted(each, self._restart) for each in self.original.outputs] if self.shape else [self]

    def enter(self, point: Point) -> Point:
        """From a point of the original."""
        original = self.original
        first_parameter = 1 + sum(original.box.inputs[name].low.size for name in self.states.keys() - original.starts)
        return jnp.concatenate([point[:1], original.start(point), point[first_parameter:], jnp.zeros(int(self.aged))])

    def entered(self, points: np.ndarray) -> np.ndarray:
        return in_batches(self._enter_many, points.astype(float), sizes=[1024])

    def moved(self, points: np.ndarray, times: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Where paths from these points stand, if they are at these states after these times."""
        moved = np.empty((*states.shape[:-1], points.shape[-1]), points.dtype)
        moved[...] = points
        if not self.stationary:
            left = points[..., 0] - times
            moved[..., 0] = np.where(left > self.date_tolerance(np.float64), left, 0.0)
        moved[..., self.state_columns] = states
        if self.aged:
            moved[..., -1] += times
        return moved

    def spent(self, point: Point) -> Time:
        return point[-1] if self.aged else 0.0

    def scope(self, point: Point, state: State, elapsed: Time) -> Scope:
        scope = super().scope(point, state, elapsed)
        if not self.aged:
            return scope
        return {**scope, "horizon": scope["horizon"] + self.spent(point), "elapsed": elapsed + self.spent(point)}

    def final(self, scope: Scope) -> Scalar:
        return self.original.final(scope)

    def on_wall(self, scope: Scope, apply: Apply = plainly) -> Scalar:
        exercise = cast(Formula, self.original.terms.get("exercise"))
        return self._cap.top(exercise, scope) if self._cap else super().on_wall(scope, apply)

    def _read_term(self, key: str, term: Any) -> Coefficient:
        found = super()._read_term(key, term)
        if key == "inside" and self._cap and isinstance(found, Formula):
            found.expression = self._cap.inside(found)
        return found

    def _check_reads(self) -> None:
        """The original has passed. A `Restart.initial` may read t."""


def _free_state(original: Equation, name: str) -> Entry:
    if name in original.starts:
        return Entry(range=[0.5, 1], shape=list(original.states[name]))
    given = original.box.inputs[name]
    if given.values:
        return original.document.state[name]
    room = np.where(given.low < given.high, 0.0, np.where(given.low == 0, 1.0, np.abs(given.low) / 10))
    return Entry(range=np.stack([given.low, given.high + room], axis=-1), scale="log" if given.log else "linear")


@lru_cache(maxsize=256)
def _restarted(original: Equation, restart: Restart) -> Restarted:
    return Restarted(original, restart)


def restarted(task: Task, restart: Restart) -> Task:
    return read_task(_restarted(task.equation, restart))

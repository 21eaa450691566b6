"""The two things that can happen to a path: a stretch of time passes, or an event acts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from feynkac.problem.equation import Equation, Scalar, State
from feynkac.problem.events import Event
from feynkac.problem.formula import Scope
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.bounds import Bounds
from feynkac.simulation.structure import UNBIASED

_COEFFICIENTS = ("drift", "diffusion", "correlation", "killing", "source")

INVALID_CORRELATION = "equation.correlation is not a valid correlation at"
OVERFLOW = "the state runs to infinity near"


class Fault(NamedTuple):
    """The first thing that went wrong on a path."""

    cause: Scalar
    """Its number, from 1, among `Stepper.causes`. 0 while all is well."""
    state: State
    elapsed: Scalar


class Path(NamedTuple):
    state: State
    weight: Scalar | None = None
    """The discount so far, times the chance of not having ended. None if there are no effects or events."""
    collected: Scalar | None = None
    """What they have added to u so far."""
    memories: tuple[Any, ...] = ()
    """One for each effect."""
    fault: Fault | None = None
    """Only on a path that is followed to find one."""
    absorbed: Scalar | None = None
    """The sum of the outcomes', where it is needed."""
    of_scheme: Any = None
    """The scheme's own memory, if nothing reads the state before the path's end."""
    offers: tuple[Scalar, ...] = ()
    """For each of `offer_sides`, what the path is worth if it stops there. Infinitely bad if it had no such choice."""

    @property
    def alive(self) -> Array:
        return jnp.array(True) if self.weight is None else self.weight != 0


def either(condition: Array, first: Any, second: Any) -> Any:
    """`where` on trees of arrays, such as paths."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), first, second)


def offer_sides(equation: Equation) -> list[int]:
    """The choices at the end of a step, in their order: 1 if it makes u larger, and −1 if smaller."""
    return [1] * _exercises_before_dates(equation) + [event.side for event in equation.dated_choices]


def _exercises_before_dates(equation: Equation) -> bool:
    """Whether `exercise` may be worth less a moment later."""
    exercise = equation.terms.get("exercise")
    return exercise is not None and bool(equation.calendars or exercise.reads & {"t", "elapsed"})


class Stepper:
    """Made while tracing, for one point."""

    def __init__(
        self, dynamics: Dynamics, scheme: type[Scheme], effects: Sequence[type[Effect]], causes: list[str] | None
    ):
        """With a list for `causes`, paths record their first fault, and the list is filled with what each one means."""
        self.dynamics, self.equation, self.causes = dynamics, dynamics.equation, causes
        self.scheme, self.effects = scheme(dynamics), [effect(dynamics) for effect in effects]
        events = self.equation.events
        self._may_have_ended = any(event.stop for event in events) or bool(events and "inside" in self.equation.terms)
        blind = all(effect.order(self.equation, dynamics.structure) == UNBIASED for effect in effects)
        self._ends_only = blind and not events

    def begin(self) -> Path:
        return self._begin()._replace(of_scheme=self.scheme.first_memory() if self._ends_only else None)

    def _begin(self) -> Path:
        start = self.dynamics.start
        one = jnp.ones((), start.dtype)
        fault = None if self.causes is None else Fault(0 * one, start, 0 * one)
        offers = tuple(-side * jnp.inf * one for side in offer_sides(self.equation))
        if not self.effects and not self.equation.events and not offers:
            return Path(start, fault=fault)
        outcome, memories = Outcome(start), []
        for effect in self.effects:
            outcome, memory = effect.begin(outcome)
            memories.append(memory)
        absorbed = one * outcome.absorbed if self.equation.pays_boundary_last else None
        weight, collected = one * outcome.factor, self.equation.for_each_output(one * outcome.earned)
        return Path(outcome.state, weight, collected, tuple(memories), fault, absorbed, offers=offers)

    def move(self, path: Path, span: Span, normals: Normals, others: Mapping[str, Array], prepared: Any) -> Path:
        """One step of the scheme on its `normals`, and of each effect on the `others`."""
        if path.of_scheme is None:
            state = self.scheme.step(path.state, span, normals, prepared)
            outcome = Outcome(_stored(state) if self.effects else state)
        else:
            state, of_scheme = self.scheme.step_to_end(path.state, path.of_scheme, span, normals, prepared)
            outcome, path = Outcome(state), path._replace(of_scheme=of_scheme)
        path = self.note(path, span.start, lambda: self._faults_of_step(path.state, outcome.state, span))
        step, memories = Step(span, path.state, others), []
        for effect, memory in zip(self.effects, path.memories, strict=True):
            outcome, memory = effect.act(step, outcome, memory)
            memories.append(memory)
        return self._settle(path._replace(memories=tuple(memories)), outcome)

    def happen(self, path: Path, event: Event, due: Array, normals: Array, clocks: Scope) -> Path:
        """The event acts if it is `due` and its condition holds. `normals` make its draws."""
        elapsed = clocks["elapsed"] - self.dynamics.spent
        scope = {**self.equation.scope(self.dynamics.point, path.state, elapsed), **clocks, **event.drawn(normals)}
        acts = due & event.holds(scope)
        path = self.note(path, elapsed, lambda: self._faults_of_event(event, acts, scope))
        if event.side:
            number = self.equation.dated_choices.index(event) - len(self.equation.dated_choices)
            return _with_offer(path, number, acts, event.payment(scope))
        outcome = Outcome(
            jnp.where(acts, event.state_after(scope), path.state) if event.sets else path.state,
            earned=jnp.where(acts, event.payment(scope), 0.0) if event.pay else 0.0,
            goes_on=~acts if event.stop else True,
        )
        path = self._settle(path, outcome)
        if not event.sets:
            return path
        outcome, memories = Outcome(path.state), []
        for effect, memory in zip(self.effects, path.memories, strict=True):
            outcome, memory = effect.after_jump(outcome, elapsed, memory)
            memories.append(memory)
        return self._settle(path._replace(memories=tuple(memories)), outcome)

    def offer_exercise(self, path: Path, span: Span, due: Array) -> Path:
        """At a step's end, before its events. Not if one of them draws, since choosing must not foresee that."""
        if not _exercises_before_dates(self.equation):
            return path
        calendars = [event.calendar for event in self.equation.events if event.calendar is not None and event.draws]
        blind = jnp.isnan(due[np.array(calendars, int)]).all()
        return _with_offer(path, 0, blind, self.dynamics.scalar("exercise", path.state, span.end))

    def note(self, path: Path, elapsed: Scalar, faults: Callable[[], Mapping[str, Array]]) -> Path:
        """Record the first of these that holds, if paths keep a record. Each is worded to go before "the state"."""
        if path.fault is None or self.causes is None:
            return path
        fault = path.fault
        for cause, holds in faults().items():
            self.causes += [cause] * (cause not in self.causes)
            found = Fault(jnp.full_like(fault.cause, self.causes.index(cause) + 1), path.state, elapsed)
            fault = either(holds & path.alive & (fault.cause == 0), found, fault)
        return path._replace(fault=fault)

    def _settle(self, path: Path, outcome: Outcome) -> Path:
        if path.weight is None or path.collected is None:
            return path._replace(state=outcome.state)
        earned, absorbed = path.weight * outcome.earned, path.absorbed
        if outcome.goes_on is True and not self._may_have_ended:
            return path._replace(
                state=outcome.state, weight=path.weight * outcome.factor, collected=path.collected + earned
            )
        if absorbed is not None:
            absorbed += jnp.where(path.alive, path.weight * outcome.absorbed, 0.0)
        # A path that has ended stays put, whatever its coefficients come to afterwards.
        goes_on = path.alive & outcome.goes_on
        return path._replace(
            state=jnp.where(goes_on, outcome.state, path.state),
            weight=jnp.where(goes_on, path.weight * outcome.factor, 0.0),
            collected=path.collected + jnp.where(path.alive, earned, 0.0),
            absorbed=absorbed,
        )

    def _faults_of_step(self, before: State, after: State, span: Span) -> dict[str, Array]:
        at = Bounds.of(self.dynamics).holding(before).clip(before)
        scope = self.equation.scope(self.dynamics.point, at, span.start)
        terms = [term for key, term in self.equation.written.items() if key.partition(".")[0] in _COEFFICIENTS]
        return {f"{term.place} is not finite at": ~jnp.isfinite(term(scope)).all() for term in terms} | {
            INVALID_CORRELATION: ~self.dynamics.has_valid_correlation(at, span.start),
            OVERFLOW: jnp.isinf(after).any(),
            "equation.drift or diffusion is not finite near": jnp.isnan(after).any(),
        }

    def _faults_of_event(self, event: Event, acts: Array, scope: Scope) -> dict[str, Array]:
        terms = [term for term in (event.pay, *event.sets.values()) if term]
        return {f"{term.place} is not finite at": acts & ~jnp.isfinite(term(scope)).all() for term in terms}


def _stored(state: State) -> State:
    """Over 1, as a quotient. XLA stores those, where it would take the whole step again for each reader."""
    return state / jnp.where(jnp.isnan(state), 2.0, 1.0)


def _with_offer(path: Path, number: int, stands: Array, pay: Scalar) -> Path:
    assert path.weight is not None
    assert path.collected is not None
    offers = list(path.offers)
    offers[number] = jnp.where(stands & path.alive, path.collected + path.weight * pay, offers[number])
    return path._replace(offers=tuple(offers))

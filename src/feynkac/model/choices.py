"""Whether to stop now, by a model of an equation with choices."""

from collections.abc import Callable
from itertools import groupby

import jax.numpy as jnp

from feynkac.model.frame import Frame
from feynkac.problem.equation import Point, Scalar
from feynkac.problem.events import Event
from feynkac.problem.restarted import Restarted


def exercises_at(equation: Restarted, frame: Frame, point: Point, value: Scalar) -> tuple[Scalar, Scalar]:
    """What `exercise` gives, or −∞ beyond a wall. Also whether that is as good as u, and is worth anything."""
    scope = equation.scope(point, equation.start(point), 0.0)
    pay = jnp.where(equation.original.is_inside(scope), equation.scalar("exercise", scope), -jnp.inf)
    rounding = 4 * jnp.finfo(value.dtype).eps * jnp.abs(value)
    return pay, (value <= pay + rounding) & (pay > (-jnp.inf if frame.least is None else frame.least))


def choice(equation: Restarted, frame: Frame, solution: Callable[[Point], Scalar], point: Point) -> Scalar:
    """1 where stopping makes u larger, −1 where it makes u smaller, and 0 where all go on.

    An event's choice is taken as if it were due now, with its draws at their medians.
    """
    chosen, dated = jnp.zeros(()), [event for event in equation.events if event.calendar is not None]
    on_one_date = (list(events) for _, events in groupby(sorted(dated, key=_calendar), _calendar))
    for events in [*([event] for event in equation.random_choices), *on_one_date]:
        if first := next((number + 1 for number, event in enumerate(events) if event.side), 0):
            own = _among(equation, events[first - 1 :], solution, point)
            chosen = jnp.where(own != 0, own, chosen)
    if "exercise" in equation.terms:
        chosen = jnp.where(exercises_at(equation, frame, point, solution(point))[1], 1.0, chosen)
    return jnp.where(equation.original.is_inside(equation.scope(point, equation.start(point), 0.0)), chosen, 0.0)


def _calendar(event: Event) -> int:
    return event.calendar or 0


def _among(equation: Restarted, events: list[Event], solution: Callable[[Point], Scalar], point: Point) -> Scalar:
    """Going on from a choice brings the later events of its date, and then u."""
    state, happened = equation.start(point), []
    for event in events:
        scope = {**equation.scope(point, state, 0.0), **event.typical(0.0)}
        happened.append((event, acts := event.holds(scope), event.payment(scope)))
        state = jnp.where(acts, event.state_after(scope), state)
    value = solution(jnp.concatenate([point[:1], state, point[1 + len(state) :]]))
    chosen = jnp.zeros(())
    for event, acts, pay in reversed(happened):
        if event.side:
            taken = acts & (event.side * (pay - value) > 0)
            value, chosen = jnp.where(taken, pay, value), jnp.where(taken, event.side, chosen)
        else:
            value = jnp.where(acts, pay + (0.0 if event.stop else value), value)
            chosen = jnp.where(acts & event.stop, 0.0, chosen)
    return chosen

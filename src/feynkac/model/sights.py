"""A *sight* is something ahead of a path that has switches: `initial` at its end, or an event on its next date.

The `Outlook` tells where each switch will then be, and how far noise spreads it.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from feynkac.model.covariance import Gradients, variances
from feynkac.model.form import MOST_SEPARATE, knows_initial
from feynkac.model.local_rounding import LocalBlur, LocalRounding, Role
from feynkac.model.outlook import Moments, Outlook
from feynkac.model.rounding import CannotRound
from feynkac.problem.conditions import INEQUALITIES, by_component
from feynkac.problem.equation import Equation, Scalar, State
from feynkac.problem.events import Event
from feynkac.problem.formula import Formula, Scope, is_stored

END, END_AFTER_JUMPS = -1, -2
"""The numbers of the sights at the end of paths without jumps, and of paths with. Events have their own."""

_SWITCHING = (*INEQUALITIES, "max", "min", "abs", "clip")

Formulas = Callable[[State, LocalBlur], Any]


@dataclass(frozen=True)
class Switches:
    """One array of them."""

    role: Role
    size: int
    heads: int
    """How many learnt shifts and widths it has: one for each entry, or one for all."""
    scale: float = 1.0
    """Its typical spread over the largest t."""
    floor: float = 0.0
    """The share of that by which it is spread even where it is flat."""


@dataclass(frozen=True)
class Sight:
    event: int
    arrays: tuple[Switches, ...] = ()
    """In the order in which rounding meets them."""
    bridged: bool = False
    """Whether the last switch's spread is read on the paths that end on it, as a local volatility needs."""
    tilted: bool = False
    """Whether the network is told how the last switch's noise grows with it, which skews its law."""
    choice: bool = False
    """Whether its event is a choice to stop, whose kink has a learnt width. That is its last output."""

    @property
    def at_end(self) -> bool:
        return self.event in (END, END_AFTER_JUMPS)

    @property
    def outputs(self) -> int:
        return 1 + self.choice + (3 if self.at_end else 2) * sum(array.heads for array in self.arrays)


class Look(NamedTuple):
    moments: Moments
    formulas: Formulas
    time: Scalar
    """Until then."""


class Spreads(NamedTuple):
    """Of each array of switches."""

    switches: list[Array]
    spreads: list[Array]
    gradients: dict[int, Gradients]
    """Of the short arrays."""
    value: Any
    """What the formulas come to."""


def sights_to_try(equation: Equation) -> Iterator[int]:
    """The end, and then from last to first the dated events that pay, or that may have a switch."""
    if knows_initial(equation) and not equation.stationary:
        yield END
        if any(event.sets and all(map(is_stored, event.written.values())) for event in equation.jumps):
            yield END_AFTER_JUMPS
    for number, event in reversed(list(enumerate(equation.events))):
        stored = all(is_stored(term) for term in (event.when, event.pay) if term)
        if event.calendar is not None and stored and (event.pay or not event.is_regular or _sets_with_switches(event)):
            yield number


def _sets_with_switches(event: Event) -> bool:
    return event.is_regular and any(term.calls(_SWITCHING) for term in event.sets.values())


def look(outlook: Outlook, event: int) -> Look:
    if event in (END, END_AFTER_JUMPS):
        moments = outlook.at_end(event == END_AFTER_JUMPS)
        return Look(moments, partial(rounded_end, outlook, event, outlook.deviations(moments)), outlook.horizon)
    dated = outlook.equation.events[event]
    return Look(
        outlook.before(dated),
        lambda state, blur: rounded_event(dated, outlook.scope_on_date(dated, state), blur),
        outlook.remaining[dated.calendar or 0].first,
    )


def rounded_end(outlook: Outlook, sight: int, deviations: State, state: State, blur: LocalBlur) -> Scalar:
    equation, initial = outlook.equation, outlook.equation.terms["initial"]
    jumped = {name for event in equation.jumps for name in event.sets} if sight == END_AFTER_JUMPS else set()
    if jumped and initial.calls(("==", "!=")):
        raise CannotRound
    # Without events, even a state that has no noise is rounded, since the outlook knows only roughly where it ends.
    rounded = equation.noisy_states | jumped if equation.events else equation.states
    sides = [initial.define(outlook.scope(state + side * deviations, outlook.horizon)) for side in (-1, 1)]
    rounding = LocalRounding(equation, rounded, blur, sides=sides)
    return equation.scalar("initial", outlook.scope(state, outlook.horizon), rounding) * outlook.discount(
        outlook.horizon
    )


def rounded_event(event: Event, scope: Scope, blur: LocalBlur) -> tuple[Scalar, Scalar]:
    """Its chance of acting, and its pay."""
    equation = event.equation
    rounding, chance = LocalRounding(equation, equation.noisy_states, blur, event.apply), jnp.ones(())
    if isinstance(event.when, Formula) and event.when.reads.isdisjoint(event.draws):
        when = copy.copy(event.when)
        when.expression = by_component(when.expression, equation.definitions)
        chance = jnp.asarray(rounding.chance(when(scope, rounding)), float).reshape(())
    elif event.when:
        # How likely it is, the network has to learn.
        chance = chance / 2
    if _sets_with_switches(event):
        # Only so that they become features. The outlook has rounded their kinks into the end's state.
        event.state_after(scope, rounding)
    pay = jnp.asarray(event.pay(scope, rounding) if event.pay else 0.0, float).reshape(())
    return chance, jnp.where(jnp.isfinite(pay), pay, 0.0)


def switches_of(formulas: Formulas, widths: Sequence[Any], state: State) -> tuple[list[Array], Any]:
    """Also what the formulas come to. Inner switches are rounded, so that the spread of an outer one has no steps."""
    found: list[Array] = []

    def blur(switch: Array, role: Role) -> tuple[Any, Any]:
        width = widths[len(found)]
        found.append(jnp.ravel(switch))
        return 0.0, width.reshape(switch.shape) if jnp.ndim(width) else width

    return found, formulas(state, blur)


def spreads_of(outlook: Outlook, seen: Look, arrays: Sequence[Switches], usual: Sequence[Any]) -> Spreads:
    """To first order. Each entry of a long array is taken to follow one component, which spares a whole Jacobian."""
    moments, spreads = seen.moments, list(usual)
    short = [k for k, array in enumerate(arrays) if array.size <= MOST_SEPARATE]

    def floored(k: int, variance: Array) -> Array:
        return jnp.sqrt(variance + (arrays[k].floor * usual[k]) ** 2)

    if len(short) < len(arrays):
        along = (moments.mean,), (outlook.deviations(moments),)
        changes = jax.jvp(lambda state: switches_of(seen.formulas, usual, state)[0], *along)[1]
        spreads = [spreads[k] if k in short else floored(k, change**2) for k, change in enumerate(changes)]

    def short_ones(state: State) -> tuple[dict[int, Array], Any]:
        switches, value = switches_of(seen.formulas, spreads, state)
        return {k: switches[k] for k in short}, (switches, value)

    differentiate = jax.jacfwd if len(moments.mean) <= MOST_SEPARATE else jax.jacrev
    gradients, (switches, value) = (differentiate(short_ones, has_aux=True) if short else short_ones)(moments.mean)
    for k in short:
        spreads[k] = floored(k, variances(moments.covariance, gradients[k]))
    return Spreads(switches, spreads, gradients, value)

"""A *sight* is something ahead of a path that has switches: `initial` at its end, or an event on its next date.

The `Outlook` tells where each switch will then be, and how far noise spreads it.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.form import MOST_SEPARATE
from feynkac.model.outlook import Moments, Outlook
from feynkac.model.rounding import Blur, CannotRound, Rounding
from feynkac.problem.conditions import INEQUALITIES, by_component
from feynkac.problem.equation import Equation, Scalar, State
from feynkac.problem.events import Event
from feynkac.problem.formula import Formula, Scope, is_stored

END, END_AFTER_JUMPS = -1, -2
"""The numbers of the sights at the end of paths without jumps, and of paths with. Events have their own."""

_SWITCHING = (*INEQUALITIES, "max", "min", "abs", "clip")
# A switch that is flat just here is still spread by this share of what is typical.
_LEAST_SPREAD = 0.02


@dataclass(frozen=True)
class Sight:
    event: int
    sizes: tuple[int, ...] = ()
    """Of each array of switches, in the order in which rounding meets them."""
    scales: tuple[float, ...] = ()
    """For each, its typical spread over the largest t."""
    bridged: bool = False
    """Whether the last switch's spread is read on the paths that end on it, as a local volatility needs."""

    @property
    def at_end(self) -> bool:
        return self.event in (END, END_AFTER_JUMPS)

    @property
    def separate(self) -> list[int]:
        """How many shifts and widths each array has."""
        return [size if size <= MOST_SEPARATE else 1 for size in self.sizes]

    @property
    def outputs(self) -> int:
        return 1 + (3 if self.at_end else 2) * sum(self.separate)


class View(NamedTuple):
    """Of one sight from one point."""

    state: State
    switches: list[Array]
    spreads: list[Array]
    features: list[Array]


def sights_to_try(equation: Equation) -> Iterator[int]:
    """The end, and then from last to first the dated events that pay, or that may have a switch."""
    if is_stored(equation.terms["initial"]):
        yield END
        if any(event.sets and all(map(is_stored, event.written.values())) for event in equation.jumps):
            yield END_AFTER_JUMPS
    for number, event in reversed(list(enumerate(equation.events))):
        stored = all(is_stored(term) for term in (event.when, event.pay) if term)
        if event.calendar is not None and stored and (event.pay or not event.is_regular or _sets_with_switches(event)):
            yield number


def _sets_with_switches(event: Event) -> bool:
    return event.is_regular and any(term.calls(_SWITCHING) for term in event.sets.values())


def look(outlook: Outlook, event: int) -> tuple[Moments, Callable[[State, Blur], Any], Scalar]:
    """For a sight: the state's moments there, its formulas as a function of the state, and the time until then."""
    if event in (END, END_AFTER_JUMPS):
        return outlook.at_end(event == END_AFTER_JUMPS), partial(rounded_end, outlook, event), outlook.horizon
    dated = outlook.equation.events[event]
    time = outlook.remaining[dated.calendar or 0].first
    return (
        outlook.before(dated),
        lambda state, blur: rounded_event(dated, outlook.scope_on_date(dated, state), blur),
        time,
    )


def rounded_end(outlook: Outlook, sight: int, state: State, blur: Blur) -> Scalar:
    equation = outlook.equation
    jumped = {name for event in equation.jumps for name in event.sets} if sight == END_AFTER_JUMPS else set()
    if jumped and equation.terms["initial"].calls(("==", "!=")):
        raise CannotRound
    rounding = Rounding(equation, equation.noisy_states | jumped, blur)
    initial = equation.scalar("initial", outlook.scope(state, outlook.horizon), rounding)
    return initial * outlook.discount(outlook.horizon)


def rounded_event(event: Event, scope: Scope, blur: Blur) -> tuple[Scalar, Scalar]:
    """Its chance of acting, and its pay."""
    equation = event.equation
    rounding, chance = Rounding(equation, equation.noisy_states, blur, event.apply), jnp.ones(())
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


def view_of(outlook: Outlook, sight: Sight, deviation: float) -> View:
    moments, formulas, time = look(outlook, sight.event)
    if not sight.sizes:
        return View(moments.mean, [], [], [])
    typical = jnp.sqrt(time / outlook.equation.box.high[0]) * np.array(sight.scales)

    def switches_at(state: State) -> tuple[list[Array], Any]:
        found: list[Array] = []

        # An inner switch is rounded here too, so that the spread of an outer one has no steps.
        def blur(switch: Array) -> tuple[Any, Array]:
            found.append(jnp.ravel(switch))
            return 0.0, typical[len(found) - 1]

        value = formulas(state, blur)
        return found, (found, value / deviation if sight.at_end else value[0])

    differentiate = jax.jacfwd if moments.covariance.ndim == 2 else jax.jacrev
    gradients, (switches, value) = differentiate(switches_at, has_aux=True)(moments.mean)
    spreads = [
        jnp.sqrt(moments.variances(each) + (_LEAST_SPREAD * typical[k]) ** 2) for k, each in enumerate(gradients)
    ]
    features = [value]
    if sight.bridged:
        vols = outlook.vols_on_bridge(moments, gradients[-1][0], -8 * jnp.tanh(switches[-1][0] / spreads[-1][0] / 8))
        spreads[-1] *= vols.mean()
        features += _bridge_features(vols / vols.mean())
    reaches: list[Any] = [0.5, 0.15]
    if not sight.at_end:
        # The same switch on the date after next, and on the last.
        dates = outlook.remaining[outlook.equation.events[sight.event].calendar or 0]
        reaches = [0.5, 0.5 * jnp.sqrt(time / dates.second), 0.4 * jnp.sqrt(time / outlook.horizon)]
    for switch, spread, usual in zip(switches, spreads, typical, strict=True):
        scores, widths = switch / spread, jnp.log(spread / usual)
        if len(scores) > MOST_SEPARATE:
            scores = jnp.clip(scores, -1e4, 1e4)
            scores = jnp.stack([jax.nn.logsumexp(scores), -jax.nn.logsumexp(-scores)])
            widths = widths.mean()
        features += [jnp.tanh(jnp.array(reaches)[:, None] * scores), widths]
    return View(moments.mean, switches, spreads, features)


def _bridge_features(vols: Float[Array, "shares offsets"]) -> list[Array]:
    logs = jnp.log(vols)
    by_time = logs.reshape(4, -1, vols.shape[1]).mean(axis=1)
    in_time = vols.mean(axis=1)
    return [by_time, (vols * vols).mean(), (1 / vols).mean(), (in_time * in_time).mean()]

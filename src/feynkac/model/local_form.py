"""The form of a model whose equation has events or curves. Its kinks and steps are rounded on their own local scales.

A *sight* is something ahead of a path that has switches: the initial function at its end, or a dated event on its next
date. The `Outlook` tells where each switch will then be, and how far noise spreads it. Their ratio is a feature, and
the spread is the width over which the switch is rounded, up to a learnt shift and factor. With the network's outputs N:

1. u = φ + rise · (residual · N₀ + (φ − mean) · N₁) + bumps, where φ is the rounded initial function at the path's end.
   With jumps, φ is a mixture of that on the paths that have none and on those that have some.
2. From the last dated event to the first, u += chance · (pay + residual · N − u if it stops), where chance is its
   rounded condition.

So u has the right step just before a date, and may jump across it, since the features do.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.form import MOST_SEPARATE, BaseForm, input_features, positive, share_of_time
from feynkac.model.outlook import Moments, Outlook, Remaining
from feynkac.model.rounding import Blur, CannotRound, Rounding
from feynkac.problem.conditions import INEQUALITIES, by_component
from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.problem.events import Event
from feynkac.problem.formula import Formula, Scope, is_stored
from feynkac.problem.hints import Task

END, END_AFTER_JUMPS = -1, -2
"""The numbers of the sights at the end of paths without jumps, and of paths with. Events have their own."""

_MOST_CALENDARS = 8
_SWITCHING = (*INEQUALITIES, "max", "min", "abs", "clip")
# A switch that is flat just here is still spread by this share of what is typical.
_LEAST_SPREAD = 0.02
# Scales below 1 make these terms slow to learn, so that they take up less of the labels' noise.
_SHIFTS, _BUMPS = 0.5, 0.2
# Shares of the largest t, below which shifts fade and the root of the wait for a date levels off.
_EARLY, _IMMINENT = 0.01, 1e-4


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


class Reading(NamedTuple):
    features: Float[Array, " features"]
    views: list[View]


@dataclass(frozen=True)
class LocalForm(BaseForm):
    kind: Literal["local"]
    mean: float
    deviation: float
    residual: float
    """The typical size of what the network adds."""
    sights: tuple[Sight, ...]
    walls: tuple[float, ...]
    variances: tuple[float, ...]
    follows: bool
    """See `Outlook`."""
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    """The mean and the standard deviation of each feature that is no input."""

    @property
    def outputs(self) -> int:
        return 2 + sum(sight.outputs for sight in self.sights) + len(self.walls)

    def inputs(self, task: Task) -> int:
        return 2 * len(task.equation.box.free) + 2 + len(self.centres)

    def read(self, task: Task, point: Point) -> Reading:
        features, views = self.survey(task.equation, point)
        scaled = (features - jnp.array(self.centres)) / jnp.array(self.spreads)
        return Reading(jnp.concatenate([input_features(task.equation, point), scaled]), views)

    def survey(self, equation: Equation, point: Point) -> Reading:
        """With the features that are no inputs, before they are scaled."""
        outlook = self.outlook(equation, point)
        views = [_view(outlook, sight, self.deviation) for sight in self.sights]
        features = [each for view in views for each in view.features]
        if equation.jumps:
            features.append(jnp.stack([jnp.exp(-outlook.expected_jumps), jnp.log(1 + outlook.expected_jumps)]))
        features += [_date_features(outlook, dates) for dates in outlook.remaining[:_MOST_CALENDARS]]
        return Reading(jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, features)]), views)

    def interior(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        equation, outlook = task.equation, self.outlook(task.equation, point)
        heads = jnp.split(outputs[2:], np.cumsum([sight.outputs for sight in self.sights], dtype=int))
        seen = list(zip(self.sights, reading.views, heads, strict=False))
        value = self._from_end(outlook, [each for each in seen if each[0].at_end], outputs)
        for sight, view, own in (each for each in seen if not each[0].at_end):
            event, (blur, _) = equation.events[sight.event], _learnt_blur(sight, view, own[1:], _SHIFTS)
            chance, pay = _rounded_event(event, outlook.scope_on_date(event, view.state), blur)
            dates = outlook.remaining[event.calendar or 0]
            gain = pay * outlook.discount(dates.first) + self.residual * own[0] - event.stop * value
            value += jnp.where(dates.number > 0, chance * gain, 0.0)
        return value

    def _from_end(self, outlook: Outlook, seen: list[tuple[Sight, View, Array]], outputs: Array) -> Scalar:
        if not seen:
            return self.mean + self.deviation * outputs[0]
        share, rate = share_of_time(outlook.equation, outlook.point), positive(outputs[1] - 1)
        # The rate lets a stiff equation leave φ behind long before the largest t. A date leaves it at once.
        rise = share * (1 + rate) / (1 + share * rate)
        for dates in outlook.remaining:
            rise = jnp.where(dates.number > 0, 1.0, rise)
        no_jump, (departure, bump) = jnp.exp(-outlook.expected_jumps), jnp.zeros(2)
        for sight, view, own in seen:
            # A shift moves u on one whole side of a kink, so it must vanish like t for u to have a slope at 0.
            blur, bumps = _learnt_blur(sight, view, own[1:], _SHIFTS * jnp.sqrt(share / (share + _EARLY)))
            chance = no_jump if sight.event == END else 1 - no_jump
            departure += (
                chance * (1 + rise * own[0]) * (_rounded_end(outlook, sight.event, view.state, blur) - self.mean)
            )
            bump += chance * sum(bumps)
        return self.mean + departure + self.residual * (rise * outputs[0] + jnp.sqrt(share) * _BUMPS * bump)

    def outlook(self, equation: Equation, point: Point) -> Outlook:
        return Outlook(equation, point, self.variances, self.follows)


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
        return outlook.at_end(event == END_AFTER_JUMPS), partial(_rounded_end, outlook, event), outlook.horizon
    dated = outlook.equation.events[event]
    time = outlook.remaining[dated.calendar or 0].first
    return (
        outlook.before(dated),
        lambda state, blur: _rounded_event(dated, outlook.scope_on_date(dated, state), blur),
        time,
    )


def _rounded_end(outlook: Outlook, sight: int, state: State, blur: Blur) -> Scalar:
    equation = outlook.equation
    jumped = {name for event in equation.jumps for name in event.sets} if sight == END_AFTER_JUMPS else set()
    if jumped and equation.terms["initial"].calls(("==", "!=")):
        raise CannotRound
    rounding = Rounding(equation, equation.noisy_states | jumped, blur)
    return equation.scalar("initial", outlook.scope(state, outlook.horizon), rounding) * outlook.discount(
        outlook.horizon
    )


def _rounded_event(event: Event, scope: Scope, blur: Blur) -> tuple[Scalar, Scalar]:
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


def _view(outlook: Outlook, sight: Sight, deviation: float) -> View:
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
            scores = jnp.stack([jax.nn.logsumexp(scores), -jax.nn.logsumexp(-scores)])
            widths = widths.mean()
        features += [jnp.tanh(jnp.array(reaches)[:, None] * scores), widths]
    return View(moments.mean, switches, spreads, features)


def _bridge_features(vols: Float[Array, "shares offsets"]) -> list[Array]:
    logs = jnp.log(vols)
    by_time = logs.reshape(4, -1, vols.shape[1]).mean(axis=1)
    in_time = vols.mean(axis=1)
    return [by_time, (vols * vols).mean(), (1 / vols).mean(), (in_time * in_time).mean()]


def _date_features(outlook: Outlook, dates: Remaining) -> Array:
    longest = float(outlook.equation.box.high[0])
    waits = jnp.stack([dates.first, outlook.horizon - dates.last]) / longest
    counts = [jnp.sqrt(dates.number), 1 / (1 + dates.number), 0.5**dates.number]
    return jnp.stack([*counts, *waits, *jnp.sqrt(jnp.abs(waits) + _IMMINENT), dates.first / dates.second])


def _learnt_blur(sight: Sight, view: View, outputs: Array, shifts: Scalar | float) -> tuple[Blur, list[Array]]:
    """Also a list that rounding fills with a bump on each switch: branches that meet with a kink differ around it."""
    heads, bumps = outputs.reshape(3 if sight.at_end else 2, sum(sight.separate)), []
    ends = np.cumsum(sight.separate, dtype=int)
    arrays = iter(zip(view.spreads, ends - sight.separate, ends, strict=True))

    def blur(switch: Array) -> tuple[Array, Array]:
        spread, first, last = next(arrays)
        shift, width, *bump = heads[:, first:last]
        shift, width = shifts * spread * shift, spread * positive(width)
        if bump:
            bumps.append(
                jnp.mean(bump[0] * jnp.exp(-(jnp.clip((jnp.ravel(switch) + shift) / width, -12, 12) ** 2) / 2))
            )
        return shift.reshape(switch.shape), width.reshape(switch.shape)

    return blur, bumps

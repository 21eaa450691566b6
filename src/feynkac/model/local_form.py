"""The default form. Each kink, step and wall has a local scale, which comes from the equation's own noise.

For each switch in `sights`, its distance over its spread is a feature. The spread is also the width over which it is
rounded, up to a learnt shift and factor. With the network's outputs N:

1. u = φ + rise · (residual · N₀ + (φ − mean) · N₁) + bumps, where φ is the rounded initial function at the path's end.
   With jumps, φ is a mixture of that on the paths that have none and on those that have some.
2. From the last dated event to the first, u += chance · (pay + residual · N − u if it stops), where chance is its
   rounded condition. So u has the right step just before a date, and may jump across it, since the features do.
   A choice takes the larger or the smaller of u and its pay instead, rounded over a width that vanishes at the date.
3. Each `reflecting` wall adds a layer, and the absorbing `walls` draw u to their values.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.covariance import totals
from feynkac.model.features import Expanded
from feynkac.model.form import Reading, bell, positive, rise
from feynkac.model.frame import TINY, Frame
from feynkac.model.local_rounding import LocalBlur, Role
from feynkac.model.outlook import Outlook, Reach, Remaining
from feynkac.model.reflecting import Layers, ReflectingWalls
from feynkac.model.rounding import ramp
from feynkac.model.sights import END, Sight, rounded_end, rounded_event
from feynkac.model.views import View, view_of
from feynkac.model.walls import Approach, Walls
from feynkac.problem.equation import Equation, Point, Scalar
from feynkac.problem.hints import Task

_MOST_CALENDARS = 8
# Scales below 1 make these terms slow to learn, so that they take up less of the labels' noise.
_SHIFTS, _BUMPS, _LAYERS = 0.5, 0.2, 0.3
# Shares of the largest t, below which shifts fade and the root of the wait for a date levels off.
_EARLY, _IMMINENT = 0.01, 1e-4
# A point weighs more the less its paths spread, down to this share of the usual spread. Less trades values for Greeks.
_QUIETEST = 0.1
# How far pay and u typically move apart over the largest t, as a share of the deviation of u.
_CHOICE_WIDTH = 0.3


class Survey(NamedTuple):
    """Of one point, before the features are scaled."""

    derived: Float[Array, " features"]
    by_component: Float[Array, "pooled features"]
    views: list[View]
    approach: Approach | None
    layers: Layers | None

    @property
    def details(self) -> tuple[list[View], Approach | None, Layers | None]:
        return self.views, self.approach, self.layers


@dataclass(frozen=True)
class Standards:
    """The mean and the standard deviation of each of some features."""

    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()

    def __call__(self, features: Array) -> Array:
        return (features - jnp.array(self.centres)) / jnp.array(self.spreads)


@dataclass(frozen=True)
class LocalForm:
    frame: Frame
    features: Expanded
    reach: Reach
    variances: tuple[float, ...]
    """See `Outlook`."""
    residual: float
    """The typical size of what the network adds."""
    sights: tuple[Sight, ...] = ()
    walls: Walls | None = None
    derived: Standards = Standards()
    by_component: Standards = Standards()
    reflecting: ReflectingWalls | None = None
    kind: Literal["local"] = "local"

    @property
    def outputs(self) -> int:
        of_walls = (self.reflecting.heads if self.reflecting else 0) + (self.walls.outputs if self.walls else 0)
        return 2 + sum(sight.outputs for sight in self.sights) + of_walls

    def inputs(self, task: Task) -> int:
        own = self.features.pooled * len(self.by_component.centres)
        return self.features.size(task) + len(self.derived.centres) + own

    def read(self, task: Task, point: Point) -> Reading:
        """The features of each component come last."""
        survey = self.survey(task.equation, point)
        inputs = self.features.read(task, self.frame, point)
        features = [inputs, self.derived(survey.derived), jnp.ravel(self.by_component(survey.by_component).T)]
        return Reading(jnp.concatenate(features), self._emphasis(task, point, survey), survey.details)

    def survey(self, equation: Equation, point: Point) -> Survey:
        outlook, pooled = self.outlook(equation, point), self.features.pooled
        views = [view_of(outlook, sight, self.frame, pooled) for sight in self.sights]
        features = [each for view in views for each in view.features]
        own = self.features.by_component(equation, self.frame, point) + [e for v in views for e in v.by_component]
        if equation.jumps:
            features.append(jnp.stack([jnp.exp(-outlook.expected_jumps), jnp.log(1 + outlook.expected_jumps)]))
        features += [self._date_features(outlook, dates) for dates in outlook.remaining[:_MOST_CALENDARS]]
        approach = layers = None
        if self.reflecting:
            layers = self.reflecting.layers(outlook, self.frame)
            of_point, of_components = self.reflecting.features(layers, pooled)
            features, own = features + of_point, own + of_components
        if self.walls:
            approach = self.walls.approach(outlook, self.frame)
            of_point, of_components = self.walls.features(approach, pooled)
            features, own = features + of_point, own + of_components
        derived = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, features)])
        return Survey(derived, jnp.stack(own, axis=1) if own else jnp.zeros((pooled, 0)), views, approach, layers)

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        outlook, (views, approach, layers) = self.outlook(task.equation, point), reading.details
        *heads, of_walls = jnp.split(outputs[2:], np.cumsum([sight.outputs for sight in self.sights], dtype=int))
        seen = list(zip(self.sights, views, heads, strict=True))
        value = self._from_end(outlook, [each for each in seen if each[0].at_end], outputs)
        for sight, view, own in (each for each in seen if not each[0].at_end):
            value = self._with_event(outlook, sight, view, own, value)
        if self.reflecting:
            heights, of_walls = jnp.split(of_walls, [self.reflecting.heads])
            value += self.residual * _LAYERS * totals(heights * layers.pushes)
        if self.walls is None:
            return value
        return self.walls.blend(approach, value, self.residual * approach.age, of_walls)

    def outlook(self, equation: Equation, point: Point) -> Outlook:
        return Outlook(equation, point, self.variances, self.reach)

    def _from_end(self, outlook: Outlook, seen: list[tuple[Sight, View, Array]], outputs: Array) -> Scalar:
        mean, share = self.frame.mean, self.frame.share(outlook.point)
        if outlook.equation.stationary:
            # A mean time to exit, for one, spans orders of magnitude.
            return mean + self.frame.deviation * outputs[0] * jnp.exp(3 * jnp.tanh(outputs[1] / 6))
        if not seen:
            return mean + self.frame.deviation * outputs[0]
        risen = rise(share, outputs[1])
        for dates in outlook.remaining:
            # A date takes u away from φ at once.
            risen = jnp.where(dates.number > 0, 1.0, risen)
        no_jump, (departure, bump) = jnp.exp(-outlook.expected_jumps), jnp.zeros(2)
        for sight, view, own in seen:
            # A shift moves u on one whole side of a kink, so it must vanish like t for u to have a slope at 0.
            blur, bumps = _learnt_blur(sight, view, own[1:], _SHIFTS * jnp.sqrt(share / (share + _EARLY)))
            chance = no_jump if sight.event == END else 1 - no_jump
            initial = rounded_end(outlook, sight.event, view.deviations, view.state, blur)
            departure += chance * (1 + risen * own[0]) * (initial - mean)
            bump += chance * sum(bumps)
        return mean + departure + self.residual * (risen * outputs[0] + jnp.sqrt(share) * _BUMPS * bump)

    def _with_event(self, outlook: Outlook, sight: Sight, view: View, outputs: Array, value: Scalar) -> Scalar:
        event = outlook.equation.events[sight.event]
        blur, _ = _learnt_blur(sight, view, outputs[1 : len(outputs) - sight.choice], _SHIFTS)
        chance, pay = rounded_event(event, outlook.scope_on_date(event, view.state), blur)
        dates = outlook.remaining[event.calendar or 0]
        pay *= outlook.discount(dates.first)
        if sight.choice:
            wait = dates.first / self.frame.longest + TINY
            spread = _CHOICE_WIDTH * self.frame.deviation * jnp.sqrt(wait)
            width = spread * positive(outputs[-1]) * (self.frame.above_least(pay, spread) if event.side > 0 else 1.0)
            gap = pay + self.residual * jnp.sqrt(wait) * outputs[0] - value
            gain = event.side * ramp(event.side * gap, lambda _: (0 * width, width + 1e-6 * spread))
        else:
            gain = pay + self.residual * outputs[0] - event.stop * value
        return value + jnp.where(dates.number > 0, chance * gain, 0.0)

    def _emphasis(self, task: Task, point: Point, survey: Survey) -> Scalar | float:
        """Labels are quieter, and u has finer detail, where paths spread less."""
        if task.equation.events or task.hints.weight:
            return 1.0
        spread = jnp.sqrt(self.frame.share(point))
        last = self.sights[0].arrays[-1:] if self.sights else ()
        if last and (last[0].role, last[0].size) == ("sharp", 1):
            spread = jnp.minimum(survey.views[0].spreads[-1][0] / last[0].scale, 1.0)
        return 1 / (spread + _QUIETEST)

    def _date_features(self, outlook: Outlook, dates: Remaining) -> Array:
        waits = jnp.stack([dates.first, outlook.horizon - dates.last]) / self.frame.longest
        counts = [jnp.sqrt(dates.number), 1 / (1 + dates.number), 0.5**dates.number]
        return jnp.stack([*counts, *waits, *jnp.sqrt(jnp.abs(waits) + _IMMINENT), dates.first / dates.second])


def _learnt_blur(sight: Sight, view: View, outputs: Array, shifts: Scalar | float) -> tuple[LocalBlur, list[Array]]:
    """Also a list that rounding fills with a bump on each switch: branches that meet with a kink differ around it."""
    counts = [array.heads for array in sight.arrays]
    heads, bumps = outputs.reshape(3 if sight.at_end else 2, sum(counts)), []
    ends = np.cumsum(counts, dtype=int)
    arrays = iter(zip(view.spreads, ends - counts, ends, strict=True))

    def blur(switch: Array, role: Role) -> tuple[Array, Array]:
        spread, first, last = next(arrays)
        shift, width, *bump = heads[:, first:last]
        shift, width = shifts * spread * shift, spread * positive(width)
        if bump and role != "rivals":
            whole = jnp.sqrt(1 + width * width) if role == "soft" else width
            bumps.append(jnp.mean(bump[0] * bell((jnp.ravel(switch) + shift) / whole)))
        return shift.reshape(switch.shape), width.reshape(switch.shape)

    return blur, bumps

"""The form of a model whose equation has events or curves. Its kinks and steps are rounded on their own local scales.

For each switch in `sights`, its distance over its spread is a feature. The spread is also the width over which it is
rounded, up to a learnt shift and factor. With the network's outputs N:

1. u = φ + rise · (residual · N₀ + (φ − mean) · N₁) + bumps, where φ is the rounded initial function at the path's end.
   With jumps, φ is a mixture of that on the paths that have none and on those that have some.
2. From the last dated event to the first, u += chance · (pay + residual · N − u if it stops), where chance is its
   rounded condition.

So u has the right step just before a date, and may jump across it, since the features do.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.form import BaseForm, input_features, positive, share_of_time
from feynkac.model.outlook import Outlook, Remaining
from feynkac.model.rounding import Blur
from feynkac.model.sights import END, Sight, View, rounded_end, rounded_event, view_of
from feynkac.problem.equation import Equation, Point, Scalar
from feynkac.problem.hints import Task

_MOST_CALENDARS = 8
# Scales below 1 make these terms slow to learn, so that they take up less of the labels' noise.
_SHIFTS, _BUMPS = 0.5, 0.2
# Shares of the largest t, below which shifts fade and the root of the wait for a date levels off.
_EARLY, _IMMINENT = 0.01, 1e-4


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
        views = [view_of(outlook, sight, self.deviation) for sight in self.sights]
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
            chance, pay = rounded_event(event, outlook.scope_on_date(event, view.state), blur)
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
            initial = rounded_end(outlook, sight.event, view.state, blur)
            departure += chance * (1 + rise * own[0]) * (initial - self.mean)
            bump += chance * sum(bumps)
        return self.mean + departure + self.residual * (rise * outputs[0] + jnp.sqrt(share) * _BUMPS * bump)

    def outlook(self, equation: Equation, point: Point) -> Outlook:
        return Outlook(equation, point, self.variances, self.follows)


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

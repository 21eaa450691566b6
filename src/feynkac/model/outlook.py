"""Roughly where paths from a point will be later on: a mean and a covariance, from a few steps of the equation.

Nothing here needs to be accurate. It only has to be smooth, cheap and of the right scale, so that a network is left
with a small and slow correction. It has no loops, so that it can be exported.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.rounding import SHARP, CannotRound, Rounding
from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.problem.events import Calendar, Event
from feynkac.problem.formula import Apply, Scope, is_stored, plainly

# Beyond this many states, matrices of them would cost more than the network.
MOST_STATES = 64

# Of one event's `set`, so many are rounded. Each costs another pass through it.
_MOST_SWITCHES = 4
_DYNAMICS = ("drift", "diffusion", "correlation")
# Where a bridge is read: at these shares of its time, and this many of its standard deviations off its line.
_SHARES = (np.arange(8) + 0.5) / 8
_OFFSETS = np.array([-1.4, -0.45, 0.45, 1.4]) / np.sqrt((1.4**2 + 0.45**2) / 2)
# Gauss's rule for a normal number: nodes and weights.
_NODES = [(-(3**0.5), 1 / 6), (0.0, 2 / 3), (3**0.5, 1 / 6)]
# So many jumps are expected on top of the true ones, so that paths with one exist even at a rate of 0.
_RAREST = 1e-6

Jump = Callable[[Scope], tuple[Scalar, State]]
"""A rate, and the change of the state."""


class Moments(NamedTuple):
    mean: State
    covariance: Float[Array, "states states"] | Float[Array, " states"]
    """Only its diagonal where the equation is not followed."""

    def variances(self, gradients: Float[Array, "functions states"]) -> Float[Array, " functions"]:
        """Of functions of the state with these gradients, to first order."""
        moved = gradients * self.covariance if self.covariance.ndim == 1 else _product(gradients, self.covariance)
        return (moved * gradients).sum(axis=1)


class Remaining(NamedTuple):
    """A calendar's dates that still count, as times from now. Those that it lacks are at the horizon."""

    number: Scalar
    first: Scalar
    second: Scalar
    last: Scalar
    first_written: Scalar


def can_follow(equation: Equation) -> bool:
    """Whether a model file holds the dynamics, and they are small enough."""
    stored = all(is_stored(equation.terms[key]) for key in _DYNAMICS if key in equation.terms)
    return stored and equation.dimension <= MOST_STATES


class Outlook:
    """Made while tracing, for one point."""

    def __init__(self, equation: Equation, point: Point, variances: tuple[float, ...], shortest: float):
        """With the `variances` of each component for a unit of time, these stand in for the equation's dynamics."""
        self.equation, self.point, self._variances = equation, point, jnp.array(variances)
        self.horizon = equation.horizon(point) + shortest
        start = equation.start(point)
        self.start = Moments(start, jnp.zeros((len(start),) * (1 if variances else 2)))
        self.remaining = [self._remaining(calendar) for calendar in equation.calendars]

    def scope(self, state: State, elapsed: Scalar | float) -> Scope:
        return self.equation.scope(self.point, state, elapsed)

    @property
    def expected_jumps(self) -> Scalar:
        """By the rates at the start."""
        scope = self.scope(self.start.mean, self.horizon / 2)
        rates = [event.written["rate"](scope) for event in self.equation.jumps if is_stored(event.written["rate"])]
        return self.horizon * sum(jnp.maximum(jnp.reshape(rate, ()), 0.0) for rate in rates)

    def at_end(self, jumped: bool) -> Moments:
        """Of the paths that have no jump, or else of those that have some.

        Of each regular event's dates, the first and the last are met, and all between them are taken at once.
        """
        advance = partial(self._advance, jumps=self._jumps_given_one() if jumped else [])
        regular = [(e, self.remaining[e.calendar or 0]) for e in self.equation.events if e.is_regular]
        moments, now = self.start, jnp.zeros_like(self.horizon)
        if not regular:
            half = self.horizon / 2
            return advance(advance(moments, now, half), half, half)
        first = jnp.stack([dates.first for _, dates in regular]).min()
        last = jnp.stack([jnp.where(dates.number > 0, dates.last, first) for _, dates in regular]).max()
        shares: list[Callable[[Scalar], Scalar]] = [
            lambda number: jnp.minimum(number, 1),
            lambda number: jnp.maximum(number - 2, 0),
            lambda number: jnp.clip(number - 1, 0, 1),
        ]
        for time, share in zip((first, (first + last) / 2, last), shares, strict=True):
            moments, now = advance(moments, now, time - now), time
            for event, dates in regular:
                moments = self._set(event, moments, time, share(dates.number))
        return advance(moments, now, self.horizon - now)

    def before(self, event: Event) -> tuple[Moments, Callable[[State], Scope]]:
        """Just before a dated event next acts, and what its formulas then read at a state."""
        assert event.calendar is not None
        dates = self.remaining[event.calendar]
        moments = self._advance(self.start, jnp.zeros_like(dates.first), dates.first, [])
        for earlier in self.equation.events[: self.equation.events.index(event)]:
            if earlier.is_regular and earlier.calendar == event.calendar:
                moments = self._set(earlier, moments, dates.first, jnp.ones_like(dates.first))
        clocks = self.equation.calendars[event.calendar].clocks(dates.first_written, self.horizon)
        return moments, lambda state: {**self._with_draws(event, state, dates.first), **clocks}

    def vols_on_bridge(self, end: Moments, gradient: State, score: Scalar) -> Float[Array, "shares offsets"]:
        """The noise of a function of the state, on the paths that end `score` standard deviations from its mean.

        It is relative to the noise that `at_end` has read on its way, if there are no regular events.
        """
        start, shares = self.start.mean, _SHARES[:, None].copy()
        direction = _product(gradient[None], end.covariance)[0] / jnp.sqrt(end.variances(gradient[None])[0] + 1e-30)
        scores = score * shares + _OFFSETS * np.sqrt(shares * (1 - shares))
        states = start + shares[..., None] * (end.mean - start) + scores[..., None] * direction

        def variance(state: State, share: Scalar) -> Scalar:
            return Moments(state, self._noise(state, share * self.horizon)).variances(gradient[None])[0] + 1e-30

        on_the_way = variance(start, 0.25) + variance((start + end.mean) / 2, 0.75)  # type: ignore[arg-type]
        ratios = jax.vmap(jax.vmap(variance, (0, None)))(states, jnp.array(_SHARES.tolist())) / (on_the_way / 2)
        return jnp.sqrt(jnp.where(jnp.isfinite(ratios), jnp.clip(ratios, 1e-4, 1e4), 1.0))

    def _remaining(self, calendar: Calendar) -> Remaining:
        written, horizon = calendar.written(self.point), self.horizon
        elapsed = calendar.elapsed(written, horizon)
        counts = self.equation.counts(elapsed, horizon, self.point.dtype)
        number, first = counts.astype(horizon.dtype).sum(), jnp.where(counts, elapsed, horizon).min()
        later = counts & (elapsed > first + self.equation.date_tolerance(self.point.dtype))
        # Of the written dates, the next is the least if they are elapsed times, and else the largest.
        sign = -1 if calendar.as_time_left else 1
        first_written = sign * jnp.where(counts, sign * written, 0.0 if calendar.as_time_left else horizon).min()
        last = jnp.where(number > 0, jnp.where(counts, elapsed, 0.0).max(), horizon)
        return Remaining(number, first, jnp.where(later, elapsed, horizon).min(), last, first_written)

    def _advance(self, moments: Moments, start: Scalar, length: Scalar, jumps: list[Jump]) -> Moments:
        """One step that is exact for each component's own growth or decay, and so stays finite however stiff."""
        if self._variances.size:
            return Moments(moments.mean, moments.covariance + length * self._variances)
        middle, identity = start + length / 2, np.eye(len(moments.mean))

        def trend(state: State) -> State:
            scope = self.scope(state, middle)
            return self.equation.drift(scope) + sum(rate * change for rate, change in (jump(scope) for jump in jumps))

        drift, slopes = _with_jacobian(trend, moments.mean)
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
        rates = jnp.minimum((slopes * identity).sum(axis=1) * length, 3.0)
        duration, lasting = length * _growth(rates), jnp.sqrt(_growth(2 * rates))
        flow = identity + duration[:, None] * slopes
        noise = self._noise(moments.mean, middle)
        for rate, change in (jump(self.scope(moments.mean, middle)) for jump in jumps):
            noise += rate * change[:, None] * change
        noise *= length * lasting[:, None] * lasting
        return Moments(moments.mean + duration * drift, _product(_product(flow, moments.covariance), flow.T) + noise)

    def _jumps_given_one(self) -> list[Jump]:
        """A few typical jumps of each event, at rates that are raised as on the paths that have at least one."""
        factor = 1 / (_growth(-self.expected_jumps) * (self.expected_jumps + _RAREST))

        def jump(event: Event, normal: float, share: float, scope: Scope) -> tuple[Scalar, State]:
            rate = jnp.maximum(jnp.reshape(event.written["rate"](scope), ()), 0.0)
            rate += _RAREST / self.horizon / len(self.equation.jumps)
            return share * factor * rate, event.state_after({**scope, **event.typical(normal)}) - self.equation.stack(
                scope
            )

        events = [event for event in self.equation.jumps if event.sets and all(map(is_stored, event.written.values()))]
        return [partial(jump, event, *node) for event in events for node in (_NODES if event.draws else [(0.0, 1.0)])]

    def _noise(self, state: State, elapsed: Scalar) -> Float[Array, "states states"]:
        """D R Dᵀ, and 0 where that is not finite."""
        equation, scope = self.equation, self.scope(state, elapsed)
        diffusion = jnp.asarray(equation.terms["diffusion"](scope), float)
        if diffusion.ndim < 2:
            columns = np.eye(len(state))[:, equation.noisy] if len(equation.noisy) else np.eye(len(state))
            diffusion = diffusion[..., None] * jnp.asarray(columns)
        correlated = diffusion
        if "correlation" in equation.terms:
            correlation = jnp.asarray(equation.terms["correlation"](scope), float)
            correlated = _product(diffusion, jnp.where(np.eye(equation.noises, dtype=bool), 1.0, correlation))
        noise = _product(correlated, diffusion.T)
        return jnp.where(jnp.isfinite(noise), noise, 0.0)

    def _set(self, event: Event, moments: Moments, elapsed: Scalar, times: Scalar) -> Moments:
        """The event, this many times in a row. Only a state that is added to changes more than once."""
        adds = np.isin(self.equation.owners, event.accumulates)

        def after(state: State, apply: Apply) -> State:
            change = event.state_after(self._with_draws(event, state, elapsed), apply) - state
            return state + jnp.where(adds, times, jnp.minimum(times, 1)) * change

        if self._variances.size:
            return moments._replace(mean=after(moments.mean, plainly))
        mean, slopes = _with_jacobian(_rounded_locally(self.equation, after, moments), moments.mean)
        return Moments(mean, _product(_product(slopes, moments.covariance), slopes.T))

    def _with_draws(self, event: Event, state: State, elapsed: Scalar) -> Scope:
        return {**self.scope(state, elapsed), **event.typical(0.0)}


def _rounded_locally(
    equation: Equation, function: Callable[[State, Apply], State], moments: Moments
) -> Callable[[State], State]:
    """With each switch rounded over its own spread, which is read with the switches before it already rounded."""
    widths: list[Array] = []

    def rounded(state: State) -> tuple[State, list[Array]]:
        switches: list[Array] = []

        def blur(switch: Array) -> tuple[Any, Array]:
            switches.append(switch)
            return (0.0, widths[len(switches) - 1]) if len(switches) <= len(widths) else SHARP

        return function(state, Rounding(equation, equation.noisy_states, blur)), switches

    try:
        shapes = jax.eval_shape(rounded, moments.mean)[1]
    except CannotRound:
        return partial(function, apply=plainly)  # type: ignore[call-arg]
    for shape in shapes[:_MOST_SWITCHES]:
        gradients = jax.jacfwd(lambda state: jnp.ravel(rounded(state)[1][len(widths)]))(moments.mean)
        widths.append(jnp.sqrt(moments.variances(gradients) + 1e-20).reshape(shape.shape))
    return lambda state: rounded(state)[0]


def _with_jacobian(function: Callable[[State], State], state: State) -> tuple[State, Array]:
    return function(state), jax.jacfwd(function)(state)


def _product(left: Any, right: Any) -> Array:
    """Of two small matrices. Mapped over points, a sum of products is several times faster than `@`."""
    return sum(left[:, k, None] * right[k] for k in range(len(right))) if len(right) <= 8 else left @ right  # type: ignore[return-value]


def _growth(rate: Array) -> Array:
    """(exp(rate) − 1) / rate."""
    small = jnp.abs(rate) < 0.02
    return jnp.where(small, 1 + rate / 2 + rate * rate / 6, (jnp.exp(rate) - 1) / jnp.where(small, 1.0, rate))

"""Roughly where paths from a point will be later on: a mean and a covariance, from a few steps of the equation.

Nothing here needs to be accurate. It only has to be smooth, cheap and of the right scale, so that a network is left
with a small and slow correction. It has no loops, so that it can be exported.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.averaging import STEPPING, averaged, gently
from feynkac.model.covariance import Factored, Full, product, totals, variances
from feynkac.model.form import anchor, knows_initial
from feynkac.model.frame import TINY
from feynkac.model.rounding import SHARP, CannotRound, Rounding
from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.problem.events import Calendar, Event
from feynkac.problem.formula import Apply, Scope, is_stored, plainly

Reach = Literal["coupled", "separate", "frozen", "typical"]
"""How much of the equation an outlook follows:

- *coupled*: all of it, with matrices of the states.
- *separate*: each component's own drift, where none reads another component and no event sets one.
- *frozen*: the noise at the start, where following the drift would lead astray.
- *typical*: nothing but one typical variance for each component.
"""

# Of one event's `set`, so many are rounded. Each costs another pass through it.
_MOST_SWITCHES = 4
# Where a bridge is read: at these shares of its time, and this many of its standard deviations off its line.
_SHARES = (np.arange(8) + 0.5) / 8
_OFFSETS = np.array([-1.4, -0.45, 0.45, 1.4]) / np.sqrt((1.4**2 + 0.45**2) / 2)
# Gauss's rule for a normal number: nodes and weights.
_NODES = [(-(3**0.5), 1 / 6), (0.0, 2 / 3), (3**0.5, 1 / 6)]
# So many jumps are expected on top of the true ones, so that paths with one exist even at a rate of 0.
_RAREST = 1e-6

Jump = Callable[[State], tuple[Scalar, State]]
"""A rate, and the change of the state."""


class Moments(NamedTuple):
    mean: State
    covariance: Full | Factored


class Remaining(NamedTuple):
    """A calendar's dates that still count, as times from now. Those that it lacks are at the horizon."""

    number: Scalar
    first: Scalar
    second: Scalar
    last: Scalar
    first_written: Scalar


class Outlook:
    """Made while tracing, for one point."""

    def __init__(self, equation: Equation, point: Point, variances: tuple[float, ...], reach: Reach):
        """`variances` are each component's typical ones for a unit of time."""
        self.equation, self.point, self.variances, self._reach = equation, point, np.array(variances), reach
        # Keeps spreads above 0 at t = 0.
        self.horizon = equation.horizon(point) + TINY * float(equation.box.high[0])
        start = equation.start(point)
        self.start = Moments(start, Full(jnp.zeros((len(start),) * 2)) if reach == "coupled" else Factored(0 * start))
        self._on_next_date: dict[int, Moments] = {}
        self.remaining = [self._remaining(calendar) for calendar in equation.calendars]

    def scope(self, state: State, elapsed: Scalar | float) -> Scope:
        return self.equation.scope(self.point, state, elapsed)

    def deviations(self, moments: Moments) -> State:
        """Of each component. They stay smooth where its noise vanishes."""
        return jnp.sqrt(moments.covariance.diagonal + 1e-12 * self.variances * self.horizon + 1e-36)

    @cached_property
    def _drift(self) -> tuple[State, State | float]:
        """At the start. Also how far each component's own growth takes it, as an exponent, if that is followed."""
        start = self.start.mean
        if self._reach == "typical":
            return 0 * start, 0.0
        read = partial(self._averaged, "drift", self.equation.drift, elapsed=self.horizon / 2, length=self.horizon)
        if self._reach != "separate" or "drift" not in self.equation.terms:
            return read(start), 0.0
        drift, slopes = jax.jvp(read, (start,), (jnp.ones_like(start),))
        return drift, _capped(slopes * self.horizon)

    @property
    def trend(self) -> State:
        """The mean's speed."""
        return self._drift[0] * _growth(self._drift[1])

    @cached_property
    def noise_on_the_way(self) -> Factored:
        """For a unit of time."""
        return self._noise(self._on_the_way, self.horizon / 2, self.horizon)

    @property
    def _on_the_way(self) -> State:
        drift, rates = self._drift
        return self.start.mean + (self._reach == "separate") * self.horizon * drift * _mean_growth(rates)

    def tilt(self, end: Moments, gradient: State, spread: Scalar) -> Scalar:
        """By what share the variance of a function of the state grows, on paths that end one deviation higher."""

        def variance(state: State) -> Scalar:
            return variances(self._noise(state, self.horizon / 2, self.horizon), gradient[None])[0] * self.horizon

        midway = self._on_the_way if self._reach == "separate" else (self.start.mean + end.mean) / 2
        size, slope = jax.jvp(variance, (midway,), (end.covariance.times(gradient[None])[0] / spread,))
        return slope / (size + 0.01 * spread * spread)

    @property
    def expected_jumps(self) -> Scalar:
        """By the rates at the start."""
        stored = [event for event in self.equation.jumps if is_stored(event.written["rate"])]
        return self.horizon * sum(self._rate(event, self.start.mean) for event in stored)

    def discount(self, time: Scalar) -> Scalar | float:
        """Only where killing is the same on every path."""
        equation, killing = self.equation, self.equation.terms.get("killing")
        if killing is None or not is_stored(killing) or killing.reads & {*equation.states}:
            return 1.0
        parts, read = 4 if killing.reads & {"t", "elapsed"} else 1, partial(equation.scalar, "killing")
        rates = [
            self._averaged("killing", read, self.start.mean, time * (k + 0.5) / parts, time / parts)
            for k in range(parts)
        ]
        return jnp.exp(-time / parts * sum(rates))

    def at_end(self, jumped: bool) -> Moments:
        """Of the paths that have no jump, or else of those that have some.

        Of each regular event's dates, the first and the last are met, and all between them are taken at once.
        """
        if self._reach == "separate":
            lasting = jnp.sqrt(self.horizon * _growth(2 * self._drift[1]) / _growth(jnp.maximum(self._drift[1], 0)))
            return Moments(self.start.mean + self.horizon * self.trend, self.noise_on_the_way.scaled(lasting))
        advance = partial(self._advance, jumps=self._jumps_given_one() if jumped else [])
        regular = [(e, self.remaining[e.calendar or 0]) for e in self.equation.events if e.is_regular]
        moments, now = self.start, jnp.zeros_like(self.horizon)
        if self._reach != "coupled" and knows_initial(self.equation):
            moments = moments._replace(mean=anchor(self.equation, self.point))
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

    def before(self, event: Event) -> Moments:
        """Just before a dated event next acts."""
        number, time = event.calendar or 0, self.remaining[event.calendar or 0].first
        if self._reach == "separate":
            drift, rates = self._drift
            mean = self.start.mean + time * drift * _growth(rates * time / self.horizon)
            return Moments(mean, self._noise(self.start.mean, time / 2, time).scaled(jnp.sqrt(time)))
        if number not in self._on_next_date:
            self._on_next_date[number] = self._advance(self.start, jnp.zeros_like(time), time, [])
        moments = self._on_next_date[number]
        for earlier in self.equation.events[: self.equation.events.index(event)]:
            if earlier.is_regular and earlier.calendar == number:
                moments = self._set(earlier, moments, time, jnp.ones_like(time))
        return moments

    def scope_on_date(self, event: Event, state: State) -> Scope:
        """What a dated event's formulas read when it next acts."""
        dates, calendar = self.remaining[event.calendar or 0], self.equation.calendars[event.calendar or 0]
        clocks = calendar.clocks(dates.first_written, self.horizon, self.equation.spent(self.point))
        return {**self._with_draws(event, state, dates.first), **clocks}

    def vols_on_bridge(self, end: Moments, gradient: State, score: Scalar) -> Float[Array, "shares offsets"]:
        """The noise of a function of the state, on the paths that end `score` standard deviations from its mean.

        It is relative to the noise that `at_end` has read on its way, if there are no regular events.
        """
        start, shares = self.start.mean, _SHARES[:, None].copy()
        direction = end.covariance.times(gradient[None])[0] / jnp.sqrt(
            variances(end.covariance, gradient[None]) + 1e-30
        )
        scores = score * shares + _OFFSETS * np.sqrt(shares * (1 - shares))
        states = start + shares[..., None] * (end.mean - start) + scores[..., None] * direction

        def variance(parts: int, state: State, share: Any) -> Scalar:
            noise = self._noise(state, share * self.horizon, self.horizon / parts)
            return variances(noise, gradient[None])[0] + 1e-30

        on_the_way = variance(2, start, 0.25) + variance(2, (start + end.mean) / 2, 0.75)
        ratios = jax.vmap(jax.vmap(partial(variance, len(_SHARES)), (0, None)))(states, jnp.array(_SHARES.tolist())) / (
            on_the_way / 2
        )
        return jnp.sqrt(jnp.where(jnp.isfinite(ratios), jnp.clip(ratios, 1e-4, 1e4), 1.0))

    def _remaining(self, calendar: Calendar) -> Remaining:
        written, horizon, spent = calendar.written(self.point), self.horizon, self.equation.spent(self.point)
        elapsed = calendar.elapsed(written, horizon, spent)
        counts = self.equation.counts(elapsed, horizon, self.point.dtype)
        number, first = counts.astype(horizon.dtype).sum(), jnp.where(counts, elapsed, horizon).min()
        later = counts & (elapsed > first + self.equation.date_tolerance(self.point.dtype))
        # Of the written dates, the next is the least if they are elapsed times, and else the largest.
        sign = -1 if calendar.as_time_left else 1
        first_written = (
            sign * jnp.where(counts, sign * written, 0.0 if calendar.as_time_left else horizon + spent).min()
        )
        last = jnp.where(number > 0, jnp.where(counts, elapsed, 0.0).max(), horizon)
        return Remaining(number, first, jnp.where(later, elapsed, horizon).min(), last, first_written)

    def _advance(self, moments: Moments, start: Scalar, length: Scalar, jumps: list[Jump]) -> Moments:
        """One step that is exact for each component's own growth or decay, and so stays finite however stiff."""
        if not isinstance(moments.covariance, Full):
            return Moments(moments.mean, self.noise_on_the_way.scaled(jnp.sqrt(start + length)))
        middle, identity = start + length / 2, np.eye(len(moments.mean))

        def trend(state: State) -> State:
            drift = self._averaged("drift", self.equation.drift, state, middle, length)
            return drift + sum(rate * change for rate, change in (jump(state) for jump in jumps))

        drift, slopes = _with_jacobian(trend, moments.mean)
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
        rates = _capped((slopes * identity).sum(axis=1) * length)
        duration, lasting = length * _growth(rates), jnp.sqrt(_growth(2 * rates) / _growth(jnp.maximum(rates, 0)))
        flow, on_the_way = identity + duration[:, None] * slopes, length * _mean_growth(rates) * drift
        noise = self._noise(moments.mean + on_the_way, middle, length).matrix
        for rate, change in (jump(moments.mean) for jump in jumps):
            noise += rate * change[:, None] * change
        noise *= length * lasting[:, None] * lasting
        mean = moments.mean + duration * (drift + totals(slopes * (1 - identity) * on_the_way))
        return Moments(mean, Full(product(product(flow, moments.covariance.matrix), flow.T) + noise))

    def _jumps_given_one(self) -> list[Jump]:
        """A few typical jumps of each event, at rates that are raised as on the paths that have at least one."""
        factor = 1 / (_growth(-self.expected_jumps) * (self.expected_jumps + _RAREST))

        def jump(event: Event, normal: float, share: float, state: State) -> tuple[Scalar, State]:
            rate = self._rate(event, state) + _RAREST / self.horizon / len(self.equation.jumps)
            scope = {**self.scope(state, self.horizon / 2), **event.typical(normal)}
            return share * factor * rate, event.state_after(scope) - state

        events = [event for event in self.equation.jumps if event.sets and all(map(is_stored, event.written.values()))]
        return [partial(jump, event, *node) for event in events for node in (_NODES if event.draws else [(0.0, 1.0)])]

    def _rate(self, event: Event, state: State) -> Scalar:
        key = f"events.{self.equation.events.index(event)}.rate"
        rate = self._averaged(key, event.written["rate"], state, self.horizon / 2, self.horizon)
        return jnp.maximum(rate.reshape(()), 0.0)

    def _averaged(
        self, key: str, read: Callable[[Scope, Apply], Any], state: State, elapsed: Scalar, length: Scalar
    ) -> Array:
        """A coefficient, over this length of time and the states that noise typically reaches."""
        terms = [term for name, term in self.equation.written.items() if name.startswith(key)]
        if not any(term.calls(STEPPING) for term in terms):
            return jnp.asarray(read(self.scope(state, elapsed), gently), float)
        reach = np.sqrt(self.variances) * jnp.sqrt(self.horizon) / 2
        scopes = [self.scope(state + side * reach, elapsed + side * length / 2) for side in (-1, 0, 1)]
        return jnp.asarray(averaged(read, *scopes), float)

    def _noise(self, state: State, elapsed: Scalar, length: Scalar) -> Factored:
        """For a unit of time, and 0 where it is not finite."""
        equation, correlation = self.equation, None
        if self._reach == "typical":
            return Factored(jnp.sqrt(jnp.asarray(self.variances.tolist())))
        factor = self._averaged("diffusion", equation.terms["diffusion"], state, elapsed, length)
        factor = jnp.where(jnp.isfinite(factor), factor, 0.0)
        if "correlation" in equation.terms:
            correlation = self._averaged("correlation", equation.terms["correlation"], state, elapsed, length)
        return Factored.of(equation, factor, correlation)

    def _set(self, event: Event, moments: Moments, elapsed: Scalar, times: Scalar) -> Moments:
        """The event, this many times in a row. Only a state that is added to changes more than once."""
        adds = np.isin(self.equation.owners, event.accumulates)

        def after(state: State, apply: Apply) -> State:
            change = event.state_after(self._with_draws(event, state, elapsed), apply) - state
            return state + jnp.where(adds, times, jnp.minimum(times, 1)) * change

        if not isinstance(moments.covariance, Full):
            return moments._replace(mean=after(moments.mean, plainly))
        mean, slopes = _with_jacobian(_rounded_locally(self.equation, after, moments), moments.mean)
        return Moments(mean, Full(product(product(slopes, moments.covariance.matrix), slopes.T)))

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
        widths.append(jnp.sqrt(variances(moments.covariance, gradients) + 1e-20).reshape(shape.shape))
    return lambda state: rounded(state)[0]


def _with_jacobian(function: Callable[[State], State], state: State) -> tuple[State, Array]:
    return function(state), jax.jacfwd(function)(state)


def _capped(rates: Array) -> Array:
    """Growth of more than about e³ in one step is not to be trusted. The cap is smooth, as u is."""
    return rates / jnp.sqrt(jnp.sqrt(1 + jnp.clip(rates / 3, 0, 1e4) ** 4))


def _growth(rate: Any) -> Array:
    """(exp(rate) − 1) / rate."""
    return jnp.where(rate < -50, -1 / jnp.minimum(rate, -50), 1 + rate * _mean_growth(rate))


def _mean_growth(rate: Any) -> Array:
    """(exp(rate) − 1 − rate) / rate²: the mean over a step of how far a unit of drift has moved the state."""
    small = jnp.abs(rate) < 0.2
    series = 1 / 2 + rate * (1 / 6 + rate * (1 / 24 + rate * (1 / 120 + rate * (1 / 720 + rate / 5040))))
    large = jnp.where(small, 1.0, rate)
    return jnp.where(small, series, (jnp.exp(large) - 1 - large) / large**2)

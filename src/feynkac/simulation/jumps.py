"""Events that come at a rate. A step is cut at each jump, so that jumps come at their true times.

Each path waits until its total rate, summed over time, has used up an exponential number. All that is random about a
jump goes by its number on the path and not by the step, so grids of different steps share their jumps.

Jumps that commute with the rest of the path need no times, and are counted and taken all at once.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.special import erfc
from jaxtyping import Array, Float

from feynkac.problem.equation import Equation, Scalar
from feynkac.problem.events import exponential
from feynkac.simulation.grid import Span
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.loops import repeat
from feynkac.simulation.noise import Channel, Normals, Seed, hashed_normals
from feynkac.simulation.stepping import Path, Stepper, either
from feynkac.simulation.structure import UNBIASED, Structure

MAX_JUMPS = 100_000
EXPLODES = f"explodes: a path has had {MAX_JUMPS:,} jumps, which is the limit, at"

# These jumps take their numbers from the path's noise, which is even and can be pushed towards rare outcomes.
# Later ones take theirs from a hash. More make the noise wider, and so dearer.
_LEADING_JUMPS, _MOST_LEADING_NUMBERS = 4, 32


Brownian = tuple[Normals, dict[str, Array]]
"""Standardised increments: the scheme's, and by channel the effects'."""


class Waiting(NamedTuple):
    """What a path keeps between steps."""

    left: Scalar
    """Of the exponential number that ends the wait."""
    jumps: Scalar
    """So far."""


class _Within(NamedTuple):
    """What it keeps within one."""

    path: Path
    waiting: Waiting
    time_left: Scalar
    brownian: Brownian | None
    """Over that time."""
    unfinished: Array


def order(equation: Equation, structure: Structure) -> float:
    """Rates are held from one jump or step to the next, which is exact if nothing but events changes them."""
    moving = {"t", "elapsed", *equation.owners[~structure.still].tolist()}
    return 1 if any(event.written["rate"].reads & moving for event in equation.jumps) else UNBIASED


def channels(equation: Equation, all_at_once: bool) -> list[Channel]:
    if not equation.jumps:
        return []
    leading = 1 if all_at_once else int(np.clip(_MOST_LEADING_NUMBERS // _width(equation), 1, _LEADING_JUMPS))
    return [Channel("jumps", leading * _width(equation)), Seed("seed", 2)]


def _width(equation: Equation) -> int:
    """One jump's numbers: the wait for it, its draws and, if there are several events, the choice among them."""
    return 1 + max(event.width for event in equation.jumps) + (len(equation.jumps) > 1)


class Jumps:
    """Of one path."""

    def __init__(self, stepper: Stepper, leading: Float[Array, " numbers"], seed: Float[Array, "2"]):
        """From the path's normals in the two `channels`."""
        self.stepper, self.equation = stepper, stepper.equation
        self._leading = list(leading.reshape(-1, _width(self.equation)))
        self._seed = list(seed)

    def begin(self) -> Waiting:
        wait = exponential(self._leading[0][0])
        return Waiting(wait, jnp.zeros_like(wait))

    def cross(
        self, path: Path, waiting: Waiting, span: Span, brownian: Brownian | None, first: bool
    ) -> tuple[Path, Waiting]:
        """All the jumps in a span and, if its `brownian` increments are given, the steps between them.

        If it is the `first`, all paths have had as many jumps, which spares work.
        """

        def numbers(index: Array) -> tuple[Any, Array, Scalar]:
            number = (index if first else index + waiting.jumps.astype(index.dtype)).astype(jnp.uint32)
            return self._numbers(number, brownian)

        def advance(within: _Within, given: tuple[Any, Array, Scalar]) -> _Within:
            return self._to_next_jump(within, span, *given)

        within = _Within(path, waiting, span.length, brownian, jnp.array(True))
        within = repeat(advance, within, numbers, lambda within: within.unfinished)
        return within.path, within.waiting

    def all_at_once(self, path: Path) -> Path:
        """One of the path's own normals decides their count, and one the sum of each of their draws' normals.

        A value then depends mostly on these few, in which Sobol points are even. The draws are a bridge to that sum.
        """
        stepper, (of_count, *sums), horizon = self.stepper, self._leading[0], self.stepper.dynamics.horizon
        path, rates = self._rates(path, jnp.zeros_like(horizon), jnp.array(True), horizon)
        count, columns = _poisson(rates.sum() * horizon, of_count), np.arange(len(sums), dtype=np.uint32)

        def jump(now: tuple[Path, Scalar, Array], fresh: Array) -> tuple[Path, Scalar, Array]:
            path, left, sums = now
            share = 1 / jnp.maximum(left, 1)
            normals = share * sums + jnp.sqrt(1 - share) * fresh
            for event, chosen in zip(self.equation.jumps, _choose(rates, normals), strict=True):
                path = stepper.happen(path, event, (left > 0) & chosen, normals, {"elapsed": horizon})
            return path, left - 1, sums - normals

        def fresh(index: Array) -> Array:
            return hashed_normals(self._seed, index.astype(jnp.uint32) * len(sums) + columns)

        first = path, count, jnp.sqrt(count) * self._leading[0][1:]
        return repeat(jump, first, fresh, lambda now: now[1] > 0)[0]

    def _numbers(self, number: Array, like: Any) -> tuple[Any, Array, Scalar]:
        """For the jump of this number: normals to cut the Brownian path with, its own, and the wait for the next."""
        width, (flat, unflatten) = _width(self.equation), ravel_pytree(like)
        stride = width + len(flat)

        def of_jump(number: Array, columns: slice) -> Array:
            found = hashed_normals(self._seed, number * stride + np.arange(width, dtype=np.uint32)[columns])
            for earlier, numbers in enumerate(self._leading):
                found = jnp.where(number == earlier, numbers[columns], found)
            return found

        counters = np.arange(width, stride, dtype=np.uint32)
        fresh = like and unflatten(hashed_normals(self._seed, number * stride + counters))
        return fresh, of_jump(number, slice(1, None)), exponential(of_jump(number + 1, slice(1))[0])

    def _to_next_jump(self, within: _Within, step: Span, fresh: Any, normals: Array, next_wait: Scalar) -> _Within:
        """Or to the step's end, if that comes first."""
        stepper, (path, waiting, time_left, *_) = self.stepper, within

        def clock(time_left: Scalar) -> Scalar:
            return step.at(1 - ratio(time_left, step.length))

        path, rates = self._rates(path, waiting.jumps, within.unfinished, clock(time_left / 2))
        total = rates.sum()
        jumps = within.unfinished & path.alive & (waiting.left < total * time_left)
        length = jnp.where(jumps, ratio(waiting.left, total), time_left)

        span, rest = Span(clock(time_left), clock(time_left - length), length), None
        if within.brownian is not None:
            # A rotation of two independent increments, which is Brownian motion's bridge.
            share = jnp.where(jumps, ratio(length, time_left), 1.0)
            near, far = root(share), root(1 - share)
            own, others = jax.tree.map(lambda whole, fresh: near * whole + far * fresh, within.brownian, fresh)
            rest = jax.tree.map(lambda whole, fresh: far * whole - near * fresh, within.brownian, fresh)
            path = either(
                within.unfinished, stepper.move(path, span, own, others, stepper.scheme.prepare(length)), path
            )

        clocks = {"elapsed": span.end + stepper.dynamics.spent}
        for event, chosen in zip(self.equation.jumps, _choose(rates, normals), strict=True):
            path = stepper.happen(path, event, jumps & chosen, normals, clocks)
        left = jnp.where(within.unfinished, waiting.left - total * length, waiting.left)
        waiting = Waiting(jnp.where(jumps, next_wait, left), waiting.jumps + jumps)
        return _Within(path, waiting, jnp.maximum(time_left - length, 0.0), rest, jumps)

    def _rates(self, path: Path, jumps: Scalar, needed: Array, elapsed: Scalar) -> tuple[Path, Float[Array, " events"]]:
        """A path with a rate that is none, or with too many jumps, ends with a value that is not finite."""
        dynamics, events = self.stepper.dynamics, self.equation.jumps
        rates = rates_at(self.equation, self.equation.scope(dynamics.point, path.state, elapsed))
        negative, undefined = is_negative(rates, dynamics.horizon), jnp.isnan(rates)
        exploded = (jumps >= MAX_JUMPS) | jnp.isinf(rates.max())

        def faults() -> dict[str, Array]:
            causes = {"is negative at": negative, "is not finite at": undefined}
            causes[EXPLODES] = exploded & (rates == rates.max())
            return {
                f"{event.place}.rate {cause}": needed & holds[number]
                for cause, holds in causes.items()
                for number, event in enumerate(events)
            }

        path = self.stepper.note(path, elapsed, faults)
        spoilt = needed & path.alive & (exploded | (negative | undefined).any())
        path = either(
            spoilt, path._replace(weight=0 * elapsed, collected=self.equation.for_each_output(jnp.nan * elapsed)), path
        )
        return path, jnp.maximum(rates, 0.0)


def rates_at(equation: Equation, scope: Any) -> Float[Array, " events"]:
    return jnp.stack([event.intensity(scope) for event in equation.jumps])


def is_negative(rates: Array, horizon: Scalar) -> Array:
    """By more than rounding, which can take a logistic rate just below 0 at its capacity."""
    return rates * horizon < -100 * jnp.finfo(rates.dtype).eps * (1 + jnp.abs(rates).sum() * horizon)


def _poisson(mean: Scalar, normal: Scalar) -> Scalar:
    """The count of the same rank as the normal number."""
    mean = jnp.where(mean < MAX_JUMPS, mean, 0.0)
    rank, any_at_all = erfc(normal * 0.5**0.5) / 2, -jnp.expm1(-mean)
    # Rounding keeps the tail from falling further than this.
    least = 4 * jnp.finfo(mean.dtype).eps * any_at_all

    def tail(now: tuple[Scalar, Scalar, Scalar, Array], number: Scalar) -> tuple[Scalar, Scalar, Scalar, Array]:
        count, log_chance, beyond, more = now
        log_chance += jnp.log(mean / number)
        chance = jnp.exp(log_chance)
        return (
            count + more,
            log_chance,
            beyond - chance,
            more & (rank < beyond - chance) & ((number < mean) | (chance > least)),
        )

    first = jnp.zeros_like(rank), -mean, any_at_all, rank < any_at_all
    return repeat(tail, first, lambda index: (index + 1).astype(mean.dtype), lambda now: now[3])[0]


def _choose(rates: Float[Array, " events"], normals: Array) -> list[Array]:
    """Which event a jump is, each by its share of the total rate."""
    if len(rates) == 1:
        return [jnp.array(True)]
    sums = [rates[0]]
    for rate in rates[1:]:
        sums.append(sums[-1] + rate)
    # Below 1 even after rounding, so that an event whose rate is 0 is never chosen.
    uniform = jnp.minimum(erfc(normals[-1] * -(0.5**0.5)) / 2, 1 - 4 * jnp.finfo(rates.dtype).eps)
    below = [uniform * sums[-1] < each for each in sums]
    return [below[0], *(this & ~before for before, this in pairwise(below))]

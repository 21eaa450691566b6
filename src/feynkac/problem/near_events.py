"""Points beside dates and thresholds, where u has its steps and where few uniform points fall."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches, padded
from feynkac.problem.box import Box
from feynkac.problem.equation import Equation
from feynkac.problem.events import Event
from feynkac.problem.formula import is_missing
from feynkac.problem.region import Draw
from feynkac.problem.sampling import mixed_points, uniform_points

# As shares of the largest t: how near to a date and how far from it. With t up to a year, an hour and four days.
_NEAREST, _FARTHEST = 1e-4, 1e-2
# As a share of the way between two points on either side of a threshold.
_BESIDE_THRESHOLD = 0.03
_TRIALS = 2048
# More buys accuracy just before a date with accuracy between dates.
_TRAINING_SHARE = 0.2


def kinds_near_events(equation: Equation) -> dict[str, Draw]:
    """By name, the ways to draw such points that this equation has. Each draws as many as asked for, or none."""
    kinds: dict[str, Draw] = {}
    if equation.calendars and 0 in equation.box.continuous:
        # More time left to run is earlier.
        kinds |= {
            "before_dates": partial(_beside_dates, equation, 1),
            "after_dates": partial(_beside_dates, equation, -1),
        }
    if any(event.when and not is_missing(event.when) for event in equation.events):
        kinds["thresholds"] = partial(_beside_thresholds, equation)
    return kinds


def training_points(equation: Equation, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    """`mixed_points`, of which a share have moved towards their next date, if a condition or a choice is due."""
    points = mixed_points(box, count, rng)
    calendars = [
        equation.calendars[e.calendar] for e in equation.events if e.calendar is not None and (e.when or e.side)
    ]
    fixed = [calendar.fixed for calendar in calendars if calendar.as_time_left and calendar.fixed is not None]
    if not fixed or 0 not in box.continuous:
        return points
    dates = np.unique(np.clip(np.concatenate([box.low[:1], *fixed]), box.low[0], None))
    rows = np.flatnonzero(rng.random(count) < _TRAINING_SHARE)
    next_dates = dates[np.maximum(np.searchsorted(dates, points[rows, 0]) - 1, 0)]
    points[rows, 0] = next_dates + (points[rows, 0] - next_dates) * rng.uniform(0.02, 1, len(rows)) ** 3
    return points


def dates_at(equation: Equation, point: np.ndarray) -> np.ndarray:
    """The values of t within its range at which a date comes into play. Dates that move with t are not among them."""
    steady = [each.dates.reads.isdisjoint(["t", "horizon"]) for each in equation.calendars]
    if not any(steady) or any(is_missing(each.dates) for each in equation.calendars):
        return np.zeros(0)
    (dates,) = in_batches(_written(equation), point[None], sizes=[128])
    dates = np.unique(dates[np.repeat(steady, [each.size for each in equation.calendars])])
    return dates[(dates > equation.box.low[0]) & (dates <= equation.box.high[0])]


def _beside_dates(equation: Equation, side: int, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    found = _at_dates(equation, side, count, rng)
    return padded(found, count) if len(found) else found


def _at_dates(equation: Equation, side: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points whose t is just above a date, or just below."""
    box = equation.box
    points = uniform_points(box, min(max(count, 128), _TRIALS), rng)
    times = in_batches(_written(equation), points, sizes=[128])
    times = times + side * box.high[0] * np.exp(rng.uniform(np.log(_NEAREST), np.log(_FARTHEST), (len(points), 1)))
    odds = np.where((times > box.low[0]) & (times <= box.high[0]), 1 + rng.random(times.shape), 0)
    points[:, 0] = times[np.arange(len(points)), odds.argmax(axis=1)]
    return points[odds.any(axis=1)]


@lru_cache(maxsize=16)
def _written(equation: Equation) -> Callable[[np.ndarray], Array]:
    return jax.jit(jax.vmap(lambda point: jnp.concatenate([each.written(point) for each in equation.calendars])))


def _beside_thresholds(equation: Equation, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half of them are also just before a date."""
    first, second = uniform_points(box, _TRIALS, rng), uniform_points(box, _TRIALS, rng)
    if "before_dates" in kinds_near_events(equation):
        before = _at_dates(equation, 1, _TRIALS // 2, rng)
        first[: len(before)] = before
    second = np.where(box.strict | (np.arange(len(box.columns)) == 0), first, second)
    shares = in_batches(_crossings(equation), first, second, sizes=[_TRIALS])
    rows, events = np.nonzero(np.isfinite(shares))
    if not rows.size:
        return first[:0]
    # Each event gets about as many points as the others.
    odds = 1 / np.bincount(events)[events]
    chosen = rng.choice(len(rows), count, p=odds / odds.sum())
    rows, shares = rows[chosen], shares[rows[chosen], events[chosen]] + _BESIDE_THRESHOLD * rng.uniform(-1, 1, count)
    return first[rows] + np.clip(shares, 0, 1)[:, None] * (second - first)[rows]


@lru_cache(maxsize=16)
def _crossings(equation: Equation) -> Callable[[np.ndarray, np.ndarray], Array]:
    """Pairs of points → for each condition, how far between them it changes, or NaN."""

    def crossing(event: Event, first: Array, second: Array) -> Array:
        def holds(share: Array) -> Array:
            point = first + share * (second - first)
            return event.holds({**equation.scope(point, equation.start(point), 0.0), **event.typical(0.0)})

        def halve(number: Array, low: Array) -> Array:
            middle = low + 0.5 ** (number + 1.0)
            return jnp.where(holds(middle) == holds(jnp.zeros(())), middle, low)

        differ = holds(jnp.zeros(())) != holds(jnp.ones(()))
        return jnp.where(differ, jax.lax.fori_loop(0, 10, halve, jnp.zeros(())), jnp.nan)

    events = [event for event in equation.events if event.when and not is_missing(event.when)]
    return jax.jit(jax.vmap(lambda first, second: jnp.stack([crossing(event, first, second) for event in events])))

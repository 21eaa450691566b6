"""Calls and puts on an arithmetic average."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market import features as kinds
from feynkac.market.calendars import EACH_WEEK, EACH_WEEKDAY, Calendar
from feynkac.market.products.base import VANILLA, VOL, Calendars, Many, Product, Settlement, Values, by_parity
from feynkac.market.terms import Place, Term, numbers_in, read_words
from feynkac.problem.option import Option, side_of

_A_YEAR = {"continuous": 0, "daily": EACH_WEEKDAY, "weekly": EACH_WEEK}
_A_YEAR |= {"monthly": 12, "quarterly": 4, "semiannual": 2, "annual": 1}
_NOT_GIVEN = -1.0
_SCHEDULE = [
    Term("fixings", 0, words={"continuous": 0, "cont": 0}, or_number=True, default=0.0),
    Term("fixing_frequency", 0, words=_A_YEAR, or_number=True, default=0.0),
    Term("first_fixing", 0, 100, default=_NOT_GIVEN, dates=1),
    Term("past_fixings", 0, default=0.0),
    Term("elapsed", 0, 100, default=0.0, dates=-1),
    Term("average_so_far", default=0.0),
]
# As a share of the time between fixings. A new trade that is this much longer than a whole number of them has no more.
_STUB = 0.1


class Asian(Product):
    """The average is continuous, from now to expiry."""

    name = "asian"
    meanings: Mapping[str, str] = {"t": "maturity", "strike": "strike / spot", "vol": "vol", "carry": "rate - dividend"}
    features = (
        *kinds.NOT_EUROPEAN,
        *kinds.NOT_ONE_ASSET,
        *(kinds.BARRIER, kinds.VANILLA, kinds.OTHER_AVERAGE, kinds.BEGUN_AVERAGE, kinds.DISCRETE_FIXINGS),
    )
    fuller = "asian-fixings", _SCHEDULE

    def list_terms(self) -> list[Term]:
        return [*VANILLA, VOL]

    def inputs(self, trade: Values) -> Values:
        strike, carry = trade["strike"] / trade["spot"], trade["rate"] - trade["dividend"]
        return {"t": trade["maturity"], "strike": strike, "vol": trade["vol"], "carry": carry}

    def forward(self, trade: Values) -> Array:
        growth = (trade["rate"] - trade["dividend"]) * trade["maturity"]
        return trade["spot"] * jnp.exp(growth / 2) * _sinh_ratio(growth / 2)

    def settle(self, trade: Values, value: Array) -> Settlement:
        return by_parity(trade, self.forward(trade), trade["spot"] * value)

    def trade_at(self, inputs: Values) -> Values:
        return {**inputs, "spot": 1.0, "maturity": inputs["t"], "rate": inputs["carry"], "dividend": 0.0}

    def aged(self, trade: Values, time: Array) -> tuple[Values, Array]:
        # The average has begun: what is left is a smaller, fresh option on the rest of it.
        left = 1 - time / jnp.where(trade["maturity"] > 0, trade["maturity"], jnp.inf)
        strike = (trade["strike"] - (1 - left) * trade["spot"]) / left
        return {**trade, "maturity": trade["maturity"] - time, "strike": strike}, left


class AsianWithFixings(Product):
    """What is fixed already only moves the strike of a smaller option on the rest."""

    name = "asian-fixings"
    meanings: Mapping[str, str] = {
        **{"t": "t", "intervals": "fixings", "ends": "1 / fixings", "total_vol": "vol × sqrt(maturity)"},
        **{"waiting": "first_fixing / maturity", "growth": "(rate - dividend) × (maturity - first_fixing)"},
        "z": "the log strike in standard deviations",
    }
    strike_input = "z"
    has_calendar = True
    # Words such as "monthly" in a description can no longer mislead, once columns state the fixings.
    features = (*Asian.features[:-1], kinds.OTHER_FIXINGS)
    option: Option

    def list_terms(self) -> list[Term]:
        return [*VANILLA, VOL, *_SCHEDULE]

    def by_calendar(self, stated: Values, calendars: Calendars, place: Place) -> Many:
        count, frequency = (read_words(term, stated.get(term.name, 0), place) for term in _SCHEDULE[:2])
        first, past = numbers_in(stated, "first_fixing", _NOT_GIVEN), numbers_in(stated, "past_fixings", 0.0)

        @cache
        def fixings(calendar: Calendar | None, count: float, first: float, begun: bool) -> tuple[float, float]:
            if calendar is None or first != _NOT_GIVEN or count > len(calendar.days):
                return count, first
            count = count or _count(np, calendar.periods, begun)
            return count, calendar.even_start(int(count)) / 365 if count > 1 else first

        given = calendars(frequency), count, first, past > 0
        return dict(zip(("fixings", "first_fixing"), np.vectorize(fixings, [float, float])(*given), strict=True))

    def faults(self, trades: Many) -> Iterator[tuple[np.ndarray, str]]:
        count, frequency, first, past, elapsed, average = (trades[term.name] for term in _SCHEDULE)
        maturity, discrete = trades["maturity"], (count > 0) | (frequency > 0)
        begun = np.where(discrete, past > 0, (elapsed > 0) | (past > 0))
        yield (average > 0) & ~begun, "average_so_far needs past_fixings or, if the average is continuous, elapsed"
        yield begun & (average == 0), "the average has begun, so it needs average_so_far"
        yield past % 1 != 0, "past_fixings must be a whole number"
        yield (past > 0) & ~discrete & (maturity > 0), "past_fixings needs fixings, the number that are still to come"
        yield first > maturity, "first_fixing lies after the maturity"
        yield (count == 1) & (first >= 0) & (first < maturity - 1e-9), "a single fixing must be at the maturity"
        yield ~discrete & begun & (first > 0), "a continuous average that has begun has no first_fixing to come"
        yield (
            # Weekends and short months let a few more fit than an even schedule has.
            (frequency > 0) & (count - 1 > (1.04 * maturity + 3 / 365) * frequency),
            "so many fixings do not fit before the maturity; fixings counts only those that are still to come",
        )

    def inputs(self, trade: Values) -> Values:
        trade, most = _scheduled(trade), float(self.problem.box.inputs["intervals"].high)
        count, maturity = trade["count"], trade["maturity"]
        intervals, ends = jnp.where(count > 0, jnp.maximum(count - 1, 1), jnp.inf), 1 / jnp.maximum(count, 2)
        # More fixings than the model has are stood in for by a schedule whose average has the same variance. The part
        # of that variance which the schedule decides goes with (1 − ends)² (1 − 1 / intervals²).
        stretch = jnp.where(intervals > most, jnp.sqrt((1 - intervals**-2) / (1 - most**-2)), 1.0)
        return {
            "t": 1.0,
            "z": 0.0,
            "total_vol": trade["vol"] * jnp.sqrt(maturity),
            "waiting": trade["first"] / maturity,
            "intervals": jnp.minimum(intervals, most),
            "ends": 1 - stretch * (1 - jnp.where(count > 0, ends, 0.0)),
            "growth": (trade["rate"] - trade["dividend"]) * (maturity - trade["first"]),
        }

    def point(self, trade: Values) -> Array:
        return self.option.struck(super().point(trade), _log_strike(trade))

    def forward(self, trade: Values) -> Array:
        return sum(_parts(trade), jnp.zeros(()))

    def settle(self, trade: Values, value: Array) -> Settlement:
        return by_parity(trade, self.forward(trade), _parts(trade)[1] * value, side_of(_log_strike(trade)))

    def trade_at(self, inputs: Values) -> Values:
        trade = {term.name: term.default for term in _SCHEDULE} | {"spot": 1.0, "rate": 0.0, "dividend": 0.0}
        trade |= {"maturity": 1.0, "vol": inputs["total_vol"], "first_fixing": inputs["waiting"]}
        return {**trade, "fixings": inputs["intervals"] + 1, "strike": jnp.exp(inputs["z"] * inputs["total_vol"] / 2)}

    def aged(self, trade: Values, time: Array) -> tuple[Values, float]:
        trade = _scheduled(trade)
        averaged = jnp.where((trade["count"] == 0) & (trade["first"] == 0), time, 0.0)
        moved = {"maturity": trade["maturity"] - time, "first": trade["first"] - (time - averaged)}
        return {**trade, **moved, "done": trade["done"] + averaged, "sum": trade["sum"] + averaged * trade["spot"]}, 1.0


def _scheduled(trade: Values) -> Values:
    """With the `count` of fixings to come, or 0, the time of the `first`, and how many fixings or years are `done`,
    with the `sum` of the asset over those."""
    if "count" in trade:
        return trade
    maturity, frequency, first = trade["maturity"], trade["fixing_frequency"], trade["first_fixing"]
    by_frequency = _count(jnp, maturity * frequency, trade["past_fixings"] > 0)
    by_frequency = jnp.where(first >= 0, jnp.round((maturity - first) * frequency) + 1, by_frequency)
    count = jnp.where(trade["fixings"] > 0, trade["fixings"], jnp.where(frequency > 0, by_frequency, 0.0))
    past = jnp.where(trade["elapsed"] > 0, trade["past_fixings"], 0.0)
    evenly = (maturity + trade["elapsed"]) / jnp.maximum(count + past, 1)
    between = jnp.where(frequency > 0, 1 / jnp.maximum(frequency, 1), evenly)
    first = jnp.where(first >= 0, first, jnp.where(count > 0, jnp.maximum(maturity - (count - 1) * between, 0), 0.0))
    done = jnp.where((count > 0) | (trade["past_fixings"] > 0), trade["past_fixings"], trade["elapsed"])
    first = jnp.where(count == 1, maturity, first)
    return {**trade, "count": count, "first": first, "done": done, "sum": done * trade["average_so_far"]}


def _count(xp: Any, periods: Any, begun: Any) -> Any:
    """Of the fixings to come, with `xp` either NumPy or JAX's."""
    return xp.maximum(xp.ceil(periods - xp.where(begun, 1e-6, _STUB)), 1)


def _parts(trade: Values) -> tuple[Array, Array]:
    """What is fixed of the average, and the forward of the rest."""
    trade, carry = _scheduled(trade), trade["rate"] - trade["dividend"]
    count, first, span = trade["count"], trade["first"], trade["maturity"] - trade["first"]
    step = jnp.where(count > 1, carry * span / jnp.maximum(count - 1, 1), 0.0)
    mean = jnp.exp(carry * (first + span / 2)) * _sinh_ratio((carry * span + step) / 2) / _sinh_ratio(step / 2)
    left = jnp.where(count > 0, count, span)
    # With nothing done and no time left, the average is the spot.
    left = jnp.where(left + trade["done"] > 0, left, 1.0)
    return trade["sum"] / (left + trade["done"]), trade["spot"] * mean * left / (left + trade["done"])


def _log_strike(trade: Values) -> Array:
    """Of the option on the rest. Where the strike is passed already, that is as good as certain to pay."""
    fixed, rest = _parts(trade)
    return jnp.log(jnp.maximum((trade["strike"] - fixed) / rest, 1e-12))


def _sinh_ratio(x: Array) -> Array:
    """sinh(x) / x."""
    small = jnp.abs(x) < 1e-4
    return jnp.where(small, 1 + x * x / 6, jnp.sinh(x) / jnp.where(small, 1.0, x))

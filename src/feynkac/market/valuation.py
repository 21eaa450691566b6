"""All that a model says of a trade, as one compiled program: its price, implied vol, Greeks and error."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac import hardware
from feynkac.market.black import vega
from feynkac.market.desk import Desk, desk_for
from feynkac.market.greeks import differentiate
from feynkac.market.products.base import Values
from feynkac.model.model import Model
from feynkac.networks.protocol import Weights
from feynkac.problem.option import Option

_FEW = 64
# In standard deviations: the stretch of a box's edge whose slope a wing goes on with.
_EDGE = 0.02
INSIDE, IN_A_WING, OUTSIDE = 0, 1, 2
"""Where a trade lies. In a wing, only its strike is beyond the box, and the box counts that in standard deviations."""


class Valuation:
    def __init__(self, model: Model, greeks: bool, wings: bool):
        """With `wings` it takes twice as long, and is meant for the trades that lie in one."""
        self._model, desk = model, desk_for(model.problem)
        function = jax.vmap(partial(_value, desk, model, greeks, wings), (None, 0, None))
        name = ("Greeks" if greeks else "prices") + " in wings" * wings
        self._program = model.program(name, function, model.weights, quick_up_to=_FEW)
        # Each asset's gamma carries a whole gradient.
        assets = max(desk.terms.terms["spot"].assets, 1)
        self.batch = max(1, (1024 if greeks else 2048) * hardware.current().batch // assets)
        self._sizes = [1, min(_FEW, self.batch), self.batch]

    def __call__(self, trades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[trades, results]`, and where each trade lies. One that it does not cover has NaN for every result."""
        found = self._program.over(trades, self._sizes, np.array(self._model.measured().typical_error))
        return found[:, :-1], found[:, -1]


@lru_cache(maxsize=32)
def valuation_for(model: Model, greeks: bool, wings: bool = False) -> Valuation:
    return Valuation(model, greeks, wings)


def _value(desk: Desk, model: Model, greeks: bool, wings: bool, weights: Weights, flat: Array, error: Array) -> Array:
    product, option = desk.product, desk.product.option

    def price(trade: Values) -> tuple[Array, Any]:
        point = product.point(trade)
        value = _in_wing(model, option, weights, point) if option and wings else model.at_point(weights, point)
        return desk.bounded(trade, value), (point, value)

    trade = desk.terms.box.unpack(flat)
    slopes, (point, value) = differentiate(product, price, trade) if greeks else ([], price(trade)[1])
    settled = desk.settled(flat, value, 0.0)
    slopes = product.refined(trade, settled["price"], slopes) if greeks else slopes
    if greeks and product.blacks_vega:
        shift = settled["unit"] * vega(settled["log_strike"], settled["implied_vol"], trade["maturity"], jnp)
        slopes = [jnp.hstack(slopes).at[2].set(jnp.nan_to_num(shift))]
    if option and wings:
        # No label has been there, so all of the time value is in doubt.
        error += value - option.at(point).intrinsic
    results = jnp.hstack([settled["price"], settled["implied_vol"], *slopes, jnp.abs(settled["slope"]) * error])
    misses = model.problem.box.outside(point)
    others = misses.at[option.column].set(False) if option and option.counts_deviations else misses
    place = jnp.where(others.any(), OUTSIDE, jnp.where(misses.any(), IN_A_WING, INSIDE))
    return jnp.append(jnp.where(place > (IN_A_WING if wings else INSIDE), jnp.nan, results), place)


def _in_wing(model: Model, option: Option, weights: Weights, point: Array) -> Array:
    """Beyond the box, the time value goes on as a power of the strike. That is monotone and convex in the strike, and
    is how the wings of a stochastic vol end."""
    box, score = model.problem.box, point[option.column]
    low, high = float(box.low[option.column]), float(box.high[option.column])
    outward, edge = jnp.where(score < low, -1.0, 1.0), jnp.where(score < low, low, high)

    def log_value(score: Array) -> Array:
        there = point.at[option.column].set(score)
        return jnp.log(jnp.maximum(model.at_point(weights, there) - option.at(there).intrinsic, 1e-100))

    inner, outer = jax.vmap(log_value)(jnp.stack([edge - outward * _EDGE, edge]))
    # A put falls at least as fast as its strike, and a call does not rise.
    fall = jnp.maximum((inner - outer) / _EDGE, jnp.where(score < low, option.deviation(point), 0.0))
    return option.at(point).intrinsic + jnp.exp(outer - fall * outward * (score - edge))

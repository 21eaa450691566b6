"""A price's derivatives, by differentiating through the adapter and the network."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.desk import Desk, desk_for, over_rows, vanilla_model
from feynkac.market.products.base import Product, Values
from feynkac.model.model import Model


def greek_names(product: Product) -> list[str]:
    """With several assets, each has its own delta, gamma and vega."""
    assets = product.terms.terms["spot"].assets
    ends = [f"_{index}" for index in range(assets)] if assets else [""]
    return [*(name + end for name in ("delta", "gamma", "vega") for end in ends), "time_decay", "rate_sensitivity"]


def models_of(model: Model) -> list[Model]:
    """One for each leg."""
    return [model, *([vanilla_model()] if desk_for(model.problem).product.vanilla else [])]


def greeks(model: Model, trades: np.ndarray) -> np.ndarray:
    """`[trades, names]`."""
    return _over_trades(desk_for(model.problem), _of_model(model), trades)


def certain_greeks(desk: Desk, trades: np.ndarray) -> np.ndarray:
    """The same for trades with no time or no volatility left. On the strike itself there are none."""
    return _over_trades(desk, _of_certainty(desk), trades)


def _over_trades(desk: Desk, function: Callable[[np.ndarray], Any], trades: np.ndarray) -> np.ndarray:
    return over_rows(function, trades, most=max(1, 512 // max(desk.terms.terms["spot"].assets, 1)))


@lru_cache(maxsize=8)
def _of_model(model: Model) -> Callable[[np.ndarray], Any]:
    desk, models = desk_for(model.problem), models_of(model)

    def price(trade: Values) -> Array:
        legs = zip(models, desk.points_of(trade), strict=True)
        return desk.bounded(trade, jnp.stack([leg.at_point(leg.weights, point) for leg, point in legs]))

    return jax.jit(jax.vmap(lambda flat: _differentiate(desk.product, price, desk.terms.box.unpack(flat))))


@lru_cache(maxsize=8)
def _of_certainty(desk: Desk) -> Callable[[np.ndarray], Any]:
    def of_trade(flat: Array) -> Array:
        trade, product = desk.terms.box.unpack(flat), desk.product
        found = _differentiate(product, product.certain_price, trade)
        # The inner choice turns −0 into 0.
        return jnp.where(product.certain_gain(trade) == 0, jnp.nan, jnp.where(found == 0, 0.0, found))

    return jax.jit(jax.vmap(of_trade))


def _differentiate(product: Product, price: Callable[[Values], Array], trade: Values) -> Array:
    def moved_price(spot: Array, vol: Array, time: Array, rate: Array) -> Array:
        moved, factor = product.aged(product.bumped({**trade, "spot": spot, "rate": rate}, vol), time)
        return factor * price(moved)

    def gradient(spot: Array) -> tuple[Array, ...]:
        return jax.grad(moved_price, (0, 1, 2, 3))(spot, jnp.zeros_like(spot), jnp.zeros(()), trade["rate"])

    spot = jnp.asarray(trade["spot"])
    (delta, *others), change = jax.linearize(gradient, spot)
    gamma = jax.vmap(lambda unit: jnp.vdot(unit, change(unit.reshape(spot.shape))[0]))(jnp.eye(spot.size))
    return jnp.concatenate([jnp.ravel(part) for part in (delta, gamma, *others)])

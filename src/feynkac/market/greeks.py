"""A price's derivatives, by differentiating through the adapter and the network."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.desk import desk_for, over_rows, vanilla_model
from feynkac.market.products.base import Product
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
    assets = desk_for(model.problem).terms.terms["spot"].assets
    return over_rows(_compiled(model), trades, most=max(1, 512 // max(assets, 1)))


@lru_cache(maxsize=8)
def _compiled(model: Model) -> Callable[[np.ndarray], Any]:
    desk, models = desk_for(model.problem), models_of(model)
    product = desk.product

    def of_trade(flat: Array) -> Array:
        trade = desk.terms.box.unpack(flat)

        def price(spot: Array, vol: Array, time: Array, rate: Array) -> Array:
            moved, factor = product.aged(product.bumped({**trade, "spot": spot, "rate": rate}, vol), time)
            legs = zip(models, desk.points_of(moved), strict=True)
            return factor * desk.bounded(moved, jnp.stack([leg.at_point(leg.weights, point) for leg, point in legs]))

        def gradient(spot: Array) -> tuple[Array, ...]:
            return jax.grad(price, (0, 1, 2, 3))(spot, jnp.zeros_like(spot), jnp.zeros(()), trade["rate"])

        spot = jnp.asarray(trade["spot"])
        (delta, *others), change = jax.linearize(gradient, spot)
        gamma = jax.vmap(lambda unit: jnp.vdot(unit, change(unit.reshape(spot.shape))[0]))(jnp.eye(spot.size))
        return jnp.concatenate([jnp.ravel(part) for part in (delta, gamma, *others)])

    return jax.jit(jax.vmap(of_trade))

"""A price's derivatives, by differentiating through the adapter and the network."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.desk import Desk, over_rows
from feynkac.market.products.base import Product, Values


def greek_names(product: Product) -> list[str]:
    """With several assets, each has its own delta, gamma and vega."""
    assets = product.terms.terms["spot"].assets
    ends = [f"_{index}" for index in range(assets)] if assets else [""]
    return [*(name + end for name in ("delta", "gamma", "vega") for end in ends), "time_decay", "rate_sensitivity"]


def differentiate(
    product: Product, price: Callable[[Values], tuple[Array, Any]], trade: Values
) -> tuple[list[Array], Any]:
    """The Greeks of one trade in the order of their names, and what `price` gives beside the price."""

    def moved_price(spot: Array, vol: Array, time: Array, rate: Array) -> tuple[Array, Any]:
        moved, factor = product.aged(product.bumped({**trade, "spot": spot, "rate": rate}, vol), time)
        value, beside = price(moved)
        return factor * value, beside

    spot = jnp.asarray(trade["spot"])
    if not spot.ndim:
        return _forwards(moved_price, spot, trade["rate"])

    def gradient(spot: Array) -> tuple[tuple[Array, ...], Any]:
        unmoved = spot, jnp.zeros_like(spot), jnp.zeros(()), trade["rate"]
        return jax.grad(moved_price, (0, 1, 2, 3), has_aux=True)(*unmoved)

    def along(unit: Array) -> tuple[Array, Any]:
        first, second, beside = jax.jvp(gradient, (spot,), (unit,), has_aux=True)
        return unit @ second[0], (first, beside)

    gamma, ((delta, *others), beside) = jax.vmap(along, out_axes=(0, None))(jnp.eye(spot.size))
    return [delta, gamma, *others], beside


def _forwards(price: Callable[..., tuple[Array, Any]], spot: Array, rate: Array) -> tuple[list[Array], Any]:
    """For one asset. XLA makes code that is five times as fast of this as of a gradient."""
    one = jnp.ones(())

    def delta(spot: Array) -> Array:
        return jax.jvp(lambda spot: price(spot, 0 * one, 0 * one, rate)[0], (spot,), (one,))[1]

    others, beside = jax.jacfwd(lambda moves: price(spot, *moves), has_aux=True)(jnp.array([0, 0, rate]))
    return [*jax.jvp(delta, (spot,), (one,)), others], beside


def certain_greeks(desk: Desk, trades: np.ndarray) -> np.ndarray:
    """`[trades, names]`, where no time or no volatility is left. On the strike itself there are none."""
    return over_rows(_of_certainty(desk), trades, most=max(1, 512 // max(desk.terms.terms["spot"].assets, 1)))


@lru_cache(maxsize=8)
def _of_certainty(desk: Desk) -> Callable[[np.ndarray], Any]:
    def of_trade(flat: Array) -> Array:
        trade, product = desk.terms.box.unpack(flat), desk.product
        found = jnp.hstack(differentiate(product, lambda moved: (product.certain_price(moved), None), trade)[0])
        # The inner choice turns −0 into 0.
        return jnp.where(product.certain_gain(trade) == 0, jnp.nan, jnp.where(found == 0, 0.0, found))

    return jax.jit(jax.vmap(of_trade))

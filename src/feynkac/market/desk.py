"""A product, as compiled functions of many trades."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.market.black import total_vol
from feynkac.market.products import product_for
from feynkac.market.products.base import Values, discount
from feynkac.problem.problem import Problem


def over_rows(function: Callable[..., Any], *columns: np.ndarray, most: int = 512) -> Any:
    """A compiled function of trades, on a small batch for a few and on large ones for many."""
    return in_batches(function, *columns, sizes=[min(most, 32) if len(columns[0]) <= 128 else most])


class Desk:
    def __init__(self, problem: Problem):
        self.product = product_for(problem)
        self.terms, unpack = self.product.terms, self.product.terms.box.unpack
        self._points = jax.jit(jax.vmap(lambda trade: self.product.point(unpack(trade))))
        self._settle = jax.jit(jax.vmap(self.settled))
        self._certain = jax.jit(jax.vmap(lambda trade: self.product.certain_price(unpack(trade))))

    def bounded(self, trade: Values, value: Array) -> Array:
        price, lower, upper = self.product.settle(trade, value)
        return jnp.where(price < lower, lower, jnp.where(price > upper, upper, price))

    def certain_prices(self, trades: np.ndarray) -> np.ndarray:
        return over_rows(self._certain, trades)

    def points(self, trades: np.ndarray) -> np.ndarray:
        return over_rows(self._points, trades)

    def settle(self, trades: np.ndarray, values: np.ndarray, stderr: np.ndarray | float = 0.0) -> dict[str, np.ndarray]:
        """`settled`, for many trades."""
        return over_rows(self._settle, trades, values, np.broadcast_to(stderr, len(trades)))

    def settled(self, flat: Array, value: Array, stderr: Array | float) -> dict[str, Array]:
        """From u and the price's standard error: `price`, its `slope` in u, and `implied_vol`.

        That is NaN where the product has none, or where the time value is lost in the error.
        """
        trade, product = self.terms.box.unpack(flat), self.product
        price = self.bounded(trade, value)
        found = {"price": price, "slope": jax.grad(lambda value: product.settle(trade, value).price)(value)}
        if (forward := product.forward(trade)) is None:
            return found | {"implied_vol": jnp.asarray(product.other_vol(trade, price))}
        # Priced again as the out-of-the-money option, since subtracting the intrinsic value loses digits.
        other = self.bounded({**trade, "right": jnp.where(trade["strike"] < forward, -1, 1)}, value)
        unit, log_strike = discount(trade) * forward, jnp.log(trade["strike"] / forward)
        resolved = other > jnp.maximum(3 * stderr, product.least_time_value * unit)
        spread = total_vol(log_strike, jnp.where(resolved, other / unit, jnp.nan))
        return found | {"implied_vol": spread / jnp.sqrt(trade["maturity"]), "log_strike": log_strike, "unit": unit}


@lru_cache(maxsize=16)
def desk_for(problem: Problem) -> Desk:
    return Desk(problem)

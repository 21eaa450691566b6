"""A product and its legs' problems, as compiled functions of many trades."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.market.black import total_vol
from feynkac.market.products import product_for
from feynkac.market.products.base import Values, discount, point_of
from feynkac.model.model import Model, load_shipped
from feynkac.problem.problem import Problem

# As a share of the forward. The network's error is relative far from the money, but no label resolves less.
_LEAST_TIME_VALUE = 1e-7


@cache
def vanilla_model() -> Model:
    return load_shipped("black-scholes")


def over_rows(function: Callable[..., Any], *columns: np.ndarray, most: int = 512) -> Any:
    """A compiled function of trades, on a small batch for a few and on large ones for many."""
    return in_batches(function, *columns, sizes=[min(most, 32) if len(columns[0]) <= 128 else most])


class Desk:
    def __init__(self, problem: Problem):
        self.product = product_for(problem)
        self.terms = self.product.terms
        self.problems = [problem, *([vanilla_model().problem] if self.product.vanilla else [])]
        self._points = jax.jit(jax.vmap(lambda trade: self.points_of(self.terms.box.unpack(trade))))
        self._settle = jax.jit(jax.vmap(self._settled_with_vol))
        self._certain = jax.jit(jax.vmap(lambda trade: self.product.certain_price(self.terms.box.unpack(trade))))

    def points_of(self, trade: Values) -> list[Array]:
        legs = zip(self.problems, self.product.legs(trade), strict=True)
        return [point_of(problem.box, inputs) for problem, inputs in legs]

    def bounded(self, trade: Values, values: Array) -> Array:
        price, lower, upper = self.product.settle(trade, values)
        return jnp.where(price < lower, lower, jnp.where(price > upper, upper, price))

    def is_certain(self, trades: np.ndarray) -> np.ndarray:
        """Which trades have no time or no volatility left, and so need no model."""
        terms = {name: trades[:, part] for name, part in self.terms.box.slices.items()}
        return (terms["maturity"][:, 0] == 0) | self.product.lacks_noise(terms)

    def certain_prices(self, trades: np.ndarray) -> np.ndarray:
        return over_rows(self._certain, trades)

    def points(self, trades: np.ndarray) -> list[np.ndarray]:
        """For each leg, the trades' points."""
        return over_rows(self._points, trades)

    def settle(self, trades: np.ndarray, values: np.ndarray, stderr: np.ndarray | float = 0.0) -> dict[str, np.ndarray]:
        """`settled` and `implied_vol`, from u `[trades, legs]` and the prices' standard errors."""
        return over_rows(self._settle, trades, values, np.broadcast_to(stderr, len(trades)))

    def _settled_with_vol(self, flat: Array, values: Array, stderr: Array) -> dict[str, Array]:
        settled = self.settled(flat, values)
        return settled | {"implied_vol": self.implied_vol(flat, settled, stderr)}

    def implied_vol(self, flat: Array, settled: dict[str, Array], stderr: Array | float) -> Array:
        """NaN where the product has none, or where the time value is lost in the error."""
        if "time_value" not in settled:
            return jnp.array(jnp.nan)
        value, least = settled["time_value"], jnp.maximum(3 * stderr / settled["unit"], _LEAST_TIME_VALUE)
        spread = total_vol(settled["log_strike"], jnp.where(value > least, value, jnp.nan))
        return spread / jnp.sqrt(self.terms.box.unpack(flat)["maturity"])

    def settled(self, flat: Array, values: Array) -> dict[str, Array]:
        """From each leg's u: `price`, its `slopes` in u and, if there is a forward, what an implied vol needs."""
        trade = self.terms.box.unpack(flat)
        price = self.bounded(trade, values)
        found = {"price": price, "slopes": jax.grad(lambda values: self.product.settle(trade, values).price)(values)}
        if (forward := self.product.forward(trade)) is not None:
            # Priced again as the out-of-the-money option, since subtracting the intrinsic value loses digits.
            other = self.bounded({**trade, "right": jnp.where(trade["strike"] < forward, -1, 1)}, values)
            unit = discount(trade) * forward
            found |= {"log_strike": jnp.log(trade["strike"] / forward), "time_value": other / unit, "unit": unit}
        return found


@lru_cache(maxsize=8)
def desk_for(problem: Problem) -> Desk:
    return Desk(problem)


def models_of(model: Model) -> list[Model]:
    """One for each leg."""
    return [model, *([vanilla_model()] if desk_for(model.problem).product.vanilla else [])]

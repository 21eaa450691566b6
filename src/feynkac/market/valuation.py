"""All that a model says of a trade, as one compiled program: its price, implied vol, Greeks and error."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac import hardware
from feynkac.market.desk import Desk, desk_for, models_of
from feynkac.market.greeks import differentiate
from feynkac.market.products.base import Values
from feynkac.model.model import Model
from feynkac.networks.protocol import Weights

_FEW = 64


class Valuation:
    def __init__(self, model: Model, greeks: bool):
        desk, self._models = desk_for(model.problem), models_of(model)
        function = jax.vmap(partial(_value, desk, self._models, greeks), (None, 0, None))
        name, weights = "Greeks" if greeks else "prices", [leg.weights for leg in self._models]
        self._program = model.program(name, function, weights, quick_up_to=_FEW)
        # Each asset's gamma carries a whole gradient.
        assets = max(desk.terms.terms["spot"].assets, 1)
        self.batch = max(1, (1024 if greeks else 2048) * hardware.current().batch // assets)
        self._sizes = [1, min(_FEW, self.batch), self.batch]

    def __call__(self, trades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[trades, results]`, and which trades lie beyond a box. Those have NaN for every result."""
        errors = np.array([leg.measured().typical_error for leg in self._models])
        found = self._program.over(trades, self._sizes, errors)
        return found[:, :-1], found[:, -1] > 0


@lru_cache(maxsize=16)
def valuation_for(model: Model, greeks: bool) -> Valuation:
    return Valuation(model, greeks)


def _value(desk: Desk, models: list[Model], greeks: bool, weights: list[Weights], flat: Array, errors: Array) -> Array:
    def price(trade: Values) -> tuple[Array, Any]:
        points = desk.points_of(trade)
        values = jnp.stack([leg.at_point(own, at) for leg, own, at in zip(models, weights, points, strict=True)])
        return desk.bounded(trade, values), (points, values)

    trade = desk.terms.box.unpack(flat)
    slopes, (points, values) = differentiate(desk.product, price, trade) if greeks else ([], price(trade)[1])
    settled = desk.settled(flat, values)
    error = jnp.abs(settled["slopes"]) @ errors
    results = jnp.hstack([settled["price"], desk.implied_vol(flat, settled, 0.0), *slopes, error])
    misses = [leg.problem.box.outside(point) for leg, point in zip(models, points, strict=True)]
    beyond = jnp.concatenate(misses).any()
    return jnp.append(jnp.where(beyond, jnp.nan, results), beyond)

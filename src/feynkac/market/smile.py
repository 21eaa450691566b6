"""Implied vols in vol points, as a function of a quote and the parameters, for least squares to fit."""

import copy
import math
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.analysis.fitting import with_gradients
from feynkac.errors import FeynkacError
from feynkac.market.black import implied_vols, total_vol, vega
from feynkac.market.desk import over_rows
from feynkac.market.products import product_for
from feynkac.market.products.base import forwards
from feynkac.market.products.european import European
from feynkac.market.quotes import Quotes
from feynkac.model.model import Model
from feynkac.model.smile_form import SmileForm
from feynkac.networks.protocol import Weights
from feynkac.problem.box import Box, Input

QUOTE = ("spot", "rate", "dividend", "maturity", "moneyness")
"""The first columns of a point. The last of them is the strike over the forward."""

_CHECK_PATHS = 2**15
# Keeps a vol finite where a trial parameter leaves next to no time value.
_LEAST_VALUE = 1e-14


class Smile:
    """A surface for `Fit`. Its points hold a quote and the parameters."""

    misfit = "The model cannot match these quotes"

    def __init__(self, model: Model):
        product = product_for(model.problem)
        if not isinstance(product, European):
            raise FeynkacError(f"fit needs a model of European options, such as heston or sabr, not {product.name}")
        self.model, self.product, shapes = model, product, product.terms.box.inputs
        quote = [Input(name, np.zeros(()), np.ones(())) for name in QUOTE]
        self.box = self._layout = Box([*quote, *(shapes[name] for name in product.parameters)])
        self.deviation = 20.0
        self.can_simulate = model.problem.can_simulate
        self.with_gradients = model.program("smile", with_gradients(self._value), model.weights)
        self._inputs = model.program("smile's inputs", lambda _, points: jax.vmap(self._input)(points), (), 128)
        self._time_values = jax.jit(jax.vmap(product.time_value))
        # The model's error in price, as one in vol at the money and at a middle maturity.
        box, middle = model.problem.box, min(sum(product.maturities) / 2, 5)
        centre: Any = box.from_unit(np.full(len(box.columns), 0.5))
        unit = float(product.option.forward(centre)) if product.option else 1.0
        self.error = 100 * model.measured().typical_error / unit * math.sqrt(2 * math.pi / middle)

    def over(self, ranges: list[Input]) -> "Smile":
        """The same, with these ranges for the parameters."""
        ranged = copy.copy(self)
        ranged.box = Box([*(self._layout.inputs[name] for name in QUOTE), *ranges])
        return ranged

    def points(self, quotes: Quotes, parameters: np.ndarray) -> np.ndarray:
        """Without a spot, there is taken to be no dividend."""
        maturity, value_today = quotes.maturity, quotes.forward * quotes.discount
        spot = np.where(np.isnan(quotes.spot), value_today, quotes.spot)
        points, yields = (
            np.tile(parameters, (len(quotes), 1)),
            -np.log([quotes.discount, value_today / spot]) / maturity,
        )
        points[:, : len(QUOTE)] = np.column_stack([spot, *yields, maturity, quotes.strike / quotes.forward])
        return points

    def _input(self, point: Array) -> Array:
        trade = self._layout.unpack(point)
        return self.product.point({**trade, "strike": trade["moneyness"] * forwards(trade)})

    def inputs(self, points: np.ndarray) -> np.ndarray:
        """The same points in the model's own inputs."""
        return self._inputs.over(points, [128])

    def value(self, point: Array) -> Array:
        return self._value(self.model.weights, point)

    def _value(self, weights: Weights, point: Array) -> Array:
        """Beyond the box, the smile is flat. The caller drops the quotes that end up there."""
        model, box, own = self.model, self.model.problem.box, self._input(point)
        own = jnp.where(own < box.low.copy(), box.low.copy(), jnp.where(own > box.high.copy(), box.high.copy(), own))
        if isinstance(model.form, SmileForm):
            reading = model.form.read(model.problem.task, own)
            outputs = model.network(weights, reading.features.astype(weights["first"].dtype))
            spread = model.form.spread(reading, outputs.astype(own.dtype))
        else:
            log_strike, value = self.product.time_value(own, model.at_point(weights, own))
            spread = total_vol(log_strike, jnp.maximum(value, _LEAST_VALUE))
        return 100 * spread / jnp.sqrt(point[QUOTE.index("maturity")])

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.with_gradients.over(points, [128])[:, 0]

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        from feynkac.estimation.monte_carlo import simulate_points

        inputs, maturity = self.inputs(points), points[:, QUOTE.index("maturity")]
        estimate = simulate_points(self.model.problem.equation, inputs, _CHECK_PATHS, rng=rng, reuse=True)
        log_strike, value = over_rows(self._time_values, inputs, estimate.u)
        vols = implied_vols(log_strike, np.maximum(value, _LEAST_VALUE), maturity)
        scale = over_rows(self._time_values, inputs, estimate.u + estimate.stderr)[1] - value
        # Where noise has taken all of the time value, a vol is as uncertain as the model's is large.
        doubt = np.where(
            value > scale, np.minimum(scale / vega(log_strike, vols, maturity), vols), self.evaluate(points) / 100
        )
        return 100 * vols, 100 * doubt


@lru_cache(maxsize=4)
def smile_for(model: Model) -> Smile:
    return Smile(model)

"""Implied vols in vol points, as a function of a quote and the parameters, for least squares to fit."""

import math
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.analysis.fitting import with_gradients
from feynkac.errors import FeynkacError
from feynkac.market.black import implied_vols, total_vol, vega
from feynkac.market.desk import over_rows
from feynkac.market.products import product_for
from feynkac.market.products.base import point_of
from feynkac.market.products.european import European
from feynkac.model.model import Model
from feynkac.networks.protocol import Weights
from feynkac.problem.box import Box, Input

_CHECK_PATHS = 2**15
# Keeps a vol finite where a trial parameter leaves next to no time value.
_LEAST_VALUE = 1e-14


class Smile:
    """A surface for `Fit`. Its points hold a maturity, a strike over its forward, and the parameters."""

    misfit = "The model cannot match these quotes"

    def __init__(self, model: Model):
        product = product_for(model.problem)
        if not isinstance(product, European):
            raise FeynkacError(f"fit takes European quotes, so it needs heston or black-scholes, not {product.name}")
        self.model, self.product, inputs = model, product, model.problem.box.inputs
        quote = [Input(name, np.zeros(()), np.ones(())) for name in ("maturity", "strike")]
        self.box = Box([*quote, *(inputs[name] for name in product.parameters)])
        # The model's error in price, as one in vol at the money and at the middle maturity.
        self.error = (
            100 * model.measured().typical_error * math.sqrt(4 * math.pi / (inputs["t"].low + inputs["t"].high))
        )
        self.deviation = 20.0
        self.can_simulate = True
        self.with_gradients = model.program("smile", with_gradients(self._value), model.weights)
        self._legs = model.program("smile's legs", lambda _, points: jax.vmap(self._leg)(points), (), 128)
        self._time_values = jax.jit(jax.vmap(lambda at, u: product.time_value(model.problem.box.unpack(at), u)))

    def _leg(self, point: Array) -> Array:
        trade = {**self.box.unpack(point), "spot": 1.0, "rate": 0.0, "dividend": 0.0}
        return point_of(self.model.problem.box, self.product.legs(trade)[0])

    def legs(self, points: np.ndarray) -> np.ndarray:
        """The same points in the model's own inputs."""
        return self._legs.over(points, [128])

    def value(self, point: Array) -> Array:
        return self._value(self.model.weights, point)

    def _value(self, weights: Weights, point: Array) -> Array:
        """Beyond the box's strikes, the smile is flat. The caller drops the quotes that end up there."""
        box, leg = self.model.problem.box, self._leg(point)
        leg = jnp.where(leg < box.low.copy(), box.low.copy(), jnp.where(leg > box.high.copy(), box.high.copy(), leg))
        log_strike, value = self.product.time_value(box.unpack(leg), self.model.at_point(weights, leg))
        return 100 * total_vol(log_strike, jnp.maximum(value, _LEAST_VALUE)) / jnp.sqrt(leg[0])

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.with_gradients.over(points, [128])[:, 0]

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        from feynkac.estimation.monte_carlo import simulate_points

        legs = self.legs(points)
        estimate = simulate_points(self.model.problem.equation, legs, _CHECK_PATHS, rng=rng, reuse=True)
        log_strike, value = over_rows(self._time_values, legs, estimate.u)
        vols = implied_vols(log_strike, np.maximum(value, _LEAST_VALUE), legs[:, 0])
        scale = over_rows(self._time_values, legs, estimate.u + estimate.stderr)[1] - value
        return 100 * vols, 100 * np.minimum(scale / vega(log_strike, vols, legs[:, 0]), vols)


@lru_cache(maxsize=4)
def smile_for(model: Model) -> Smile:
    return Smile(model)

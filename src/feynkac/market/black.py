"""Black's formula as a unit of measure: between an option's time value and its total volatility.

Values are undiscounted, for a forward of 1, and those of the out-of-the-money option.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.model.rounding import normal_cdf

_NEWTON_STEPS = 14
_AT_ONCE = 1024


def _symmetric(distance: Array, spread: Array) -> tuple[Array, Array]:
    """The value over the root of the strike, and its slope in the total volatility."""
    inner, outer = spread / 2 - distance / spread, -spread / 2 - distance / spread
    value = jnp.exp(-distance / 2) * normal_cdf(inner) - jnp.exp(distance / 2) * normal_cdf(outer)
    return value, jnp.exp(-distance / 2 - inner * inner / 2) / math.sqrt(2 * math.pi)


def total_vol(log_strike: Array, value: Array) -> Array:
    """vol · √t, or NaN if no volatility gives this value. It can be differentiated once."""
    # Not abs, whose slope at 0 must agree with the side that callers take for out of the money there.
    distance, target = jnp.where(log_strike < 0, -log_strike, log_strike), jnp.log(value) - log_strike / 2

    def newton(spread: Array, distance: Array, target: Array) -> Array:
        found, slope = _symmetric(distance, spread)
        return spread - (jnp.log(found) - target) * found / slope

    # The value's logarithm is concave, so Newton's steps rise to the root from any start below it.
    far, goal = jax.lax.stop_gradient((distance, target))
    start = jnp.maximum(jnp.exp(goal) * math.sqrt(2 * math.pi), far / jnp.sqrt(-2 * goal))
    spread = jax.lax.fori_loop(0, _NEWTON_STEPS, lambda _, spread: newton(spread, far, goal), start)
    last = newton(spread, distance, target)
    return jnp.where((goal < -far / 2) & (jnp.abs(last - spread) < 1e-6 * spread), last, jnp.nan)


_total_vols = jax.jit(total_vol)


def implied_vols(log_strike: np.ndarray, value: np.ndarray, maturity: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return in_batches(_total_vols, log_strike, value, sizes=[_AT_ONCE]) / np.sqrt(maturity)


def vega(log_strike: np.ndarray, vol: np.ndarray, maturity: np.ndarray) -> np.ndarray:
    spread = vol * np.sqrt(maturity)
    return np.sqrt(maturity / (2 * math.pi)) * np.exp(-((spread / 2 - log_strike / spread) ** 2) / 2)

"""Black's formula, mostly as a unit of measure: between an option's time value and its total volatility.

Values are undiscounted. Unless said otherwise they are for a forward of 1, and those of the out-of-the-money option.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.problem.operations import normal_cdf
from feynkac.problem.option import side_of, time_value
from feynkac.programs import Program

_MOST_STEPS = 14
_AT_ONCE = 1024


def _symmetric(distance: Array, spread: Array) -> tuple[Array, Array]:
    """The value over the root of the strike, and its slope in the total volatility."""
    inner, outer = spread / 2 - distance / spread, -spread / 2 - distance / spread
    value = jnp.exp(-distance / 2) * normal_cdf(inner) - jnp.exp(distance / 2) * normal_cdf(outer)
    return value, jnp.exp(-distance / 2 - inner * inner / 2) / math.sqrt(2 * math.pi)


def black_value(right: Array, forward: Array, strike: Array, spread: Array) -> Array:
    """Of a call or a put on any forward. `spread` is vol · √t, and must be above 0."""
    log_strike = jnp.log(strike / forward)
    intrinsic = jnp.where(right * side_of(log_strike) < 0, right * (forward - strike), 0.0)
    return intrinsic + forward * time_value(log_strike, spread)


def total_vol(log_strike: Array, value: Array) -> Array:
    """vol · √t of one option, or NaN if no volatility gives this value. It can be differentiated once."""
    # Not abs, whose slope at 0 must agree with the side that callers take for out of the money there.
    distance, target = jnp.where(log_strike < 0, -log_strike, log_strike), jnp.log(value) - log_strike / 2
    far, goal = jax.lax.stop_gradient((distance, target))
    possible = goal < -far / 2

    def halley(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """On the value's logarithm. That is concave, so the steps rise to the root from any start below it."""
        spread, _, count = state
        found, slope = _symmetric(far, spread)
        newton = (goal - jnp.log(found)) * found / slope
        bend = far * far / spread**3 - spread / 4 - slope / found
        step = newton / jnp.maximum(1 + newton * bend / 2, 0.5)
        return spread + step, jnp.abs(step) / spread, count + 1

    start = jnp.maximum(jnp.exp(goal) * math.sqrt(2 * math.pi), far / jnp.sqrt(-2 * goal))
    state = start, jnp.where(possible, jnp.ones_like(start), 0), jnp.int32(0)
    spread, _, _ = jax.lax.while_loop(lambda state: (state[1] > 3e-3) & (state[2] < _MOST_STEPS), halley, state)
    # A last step of Newton's carries the derivatives.
    found, slope = _symmetric(distance, spread)
    last = spread - (jnp.log(found) - target) * found / slope
    return jnp.where(possible & (jnp.abs(last - spread) < 1e-6 * spread), last, jnp.nan)


_total_vols = Program(lambda _, *columns: jax.vmap(total_vol)(*columns), (), "total vols", quick_up_to=_AT_ONCE)


def implied_vols(log_strike: np.ndarray, value: np.ndarray, maturity: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return in_batches(_total_vols, log_strike, value, sizes=[_AT_ONCE]) / np.sqrt(maturity)


def vega(log_strike: Any, vol: Any, maturity: Any, xp: Any = np) -> Any:
    """With `xp` either NumPy or JAX's."""
    spread = vol * xp.sqrt(maturity)
    return xp.sqrt(maturity / (2 * math.pi)) * xp.exp(-((spread / 2 - log_strike / spread) ** 2) / 2)

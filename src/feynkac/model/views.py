"""The features that a sight gives at one point."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.covariance import totals
from feynkac.model.frame import Frame
from feynkac.model.local_rounding import common_width, leader
from feynkac.model.outlook import Moments, Outlook
from feynkac.model.rounding import soft_maximum
from feynkac.model.sights import Sight, Switches, look, spreads_of
from feynkac.problem.equation import Equation, Scalar, State

# Scores are read through tanh, once for what is near and once for what is far.
_REACHES = (0.5, 0.15)
# In standard deviations.
_COMMON_MOVES = (-2.0, -1.0, 0.0, 1.0, 2.5)


class View(NamedTuple):
    state: State
    deviations: State
    """The mean and the standard deviation of each component, at the sight."""
    spreads: list[Array]
    features: list[Array]
    by_component: list[Float[Array, " pooled"]]


def view_of(outlook: Outlook, sight: Sight, frame: Frame, pooled: int) -> View:
    seen = look(outlook, sight.event)
    moments, usual = seen.moments, jnp.sqrt(seen.time / frame.longest) * np.array([a.scale for a in sight.arrays])
    switches, spreads, gradients, value = spreads_of(outlook, seen, sight.arrays, list(usual))
    features = [levelled((value - frame.mean) / frame.deviation) if sight.at_end else value[0]]
    own: list[Array] = []
    single = gradients[len(switches) - 1][0] if sight.arrays and sight.arrays[-1].size == 1 else None
    if single is not None and sight.bridged:
        vols = outlook.vols_on_bridge(moments, single, -8 * jnp.tanh(switches[-1][0] / spreads[-1][0] / 8))
        spreads[-1] *= vols.mean()
        features += _bridge_features(vols / vols.mean())
    if single is not None and sight.tilted:
        features.append(levelled(outlook.tilt(moments, single, spreads[-1][0])))
    if pooled and sight.at_end:
        own += _noise_by_component(outlook, moments, pooled, single, spreads[-1][0] if single is not None else 1.0)
    reaches: Any = _REACHES
    if not sight.at_end:
        # The same switch on the date after next, and on the last.
        dates = outlook.remaining[outlook.equation.events[sight.event].calendar or 0]
        reaches = [0.5, 0.5 * jnp.sqrt(seen.time / dates.second), 0.4 * jnp.sqrt(seen.time / outlook.horizon)]
    for array, switch, spread, typical in zip(sight.arrays, switches, spreads, usual, strict=True):
        scores, widths = _scores(array, switch, spread), jnp.log(spread / typical)
        if array.size == pooled:
            own += [*jnp.tanh(jnp.array(reaches)[:, None] * scores), widths]
        if array.role == "rivals" and array.heads < array.size:
            features.append(_leaders_after_moves(scores, spread / common_width(spread)))
        if array.heads < array.size:
            scores, widths = extremes(scores), totals(widths) / len(widths)
        features += [jnp.tanh(jnp.array(reaches)[:, None] * scores), widths]
    return View(moments.mean, outlook.deviations(moments), spreads, features, own)


def extremes(scores: Array) -> Float[Array, "2"]:
    """About the largest and the least, but smooth."""
    return jnp.stack([side * soft_maximum(side * jnp.clip(scores, -1e4, 1e4), 1.0) for side in (1, -1)])


def _scores(array: Switches, switch: Array, spread: Array) -> Array:
    if array.role == "soft":
        return switch / jnp.sqrt(1 + spread * spread)
    return (switch - leader(switch, spread) if array.role == "rivals" else switch) / spread


def _leaders_after_moves(scores: Array, spreads: Array) -> Array:
    """Where the largest of some rivals stands if all move together, as correlated ones do. Another may then lead."""
    standings = (scores + jnp.array(_COMMON_MOVES)[:, None]) * spreads
    return jnp.log(totals(jnp.exp(jnp.clip(2 * standings, -70, 70)))) / 2


def levelled(value: Array) -> Array:
    """Near the value up to about 2, and like its logarithm beyond."""
    side = jnp.where(value < 0, -1.0, 1.0)
    return 2 * side * jnp.log(side * value / 2 + jnp.sqrt(1 + value * value / 4))


def _noise_by_component(
    outlook: Outlook, moments: Moments, pooled: int, gradient: State | None, spread: Scalar | float
) -> list[Array]:
    """How far each is spread and, of a switch with this gradient, its share of the spread and its correlation."""
    deviations, found = outlook.deviations(moments), []
    for part in _pooled_states(outlook.equation, pooled):
        if typical := np.mean(outlook.variances[part]):
            found.append(jnp.log(deviations[part] ** 2 / (typical * outlook.horizon) + 0.01))
        if gradient is not None:
            shares, pulls = gradient * deviations / spread, moments.covariance.times(gradient[None])[0] / spread
            found += [levelled(8 * pooled * shares[part]), (pulls / deviations)[part]]
    return found


def _pooled_states(equation: Equation, pooled: int) -> list[slice]:
    firsts = [equation.owners.tolist().index(name) for name, shape in equation.states.items() if shape == (pooled,)]
    return [slice(first, first + pooled) for first in firsts]


def _bridge_features(vols: Float[Array, "shares offsets"]) -> list[Array]:
    logs = jnp.log(vols)
    by_time = logs.reshape(4, -1, vols.shape[1]).mean(axis=1)
    in_time = vols.mean(axis=1)
    return [by_time, (vols * vols).mean(), (1 / vols).mean(), (in_time * in_time).mean()]

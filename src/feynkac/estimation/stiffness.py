"""Whether a drift is so stiff that the exponential scheme pays."""

from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.batches import in_batches
from feynkac.estimation.simulator import simulator_for
from feynkac.hardware import quick_to_compile
from feynkac.problem.equation import Equation, Point
from feynkac.simulation.linear import ratio
from feynkac.simulation.paths import Parts
from feynkac.simulation.schemes.exponential import Exponential, linearised, relaxed
from feynkac.simulation.structure import UNBIASED, union
from feynkac.simulation.timetable import Points

# Time scales of the fastest decay in one path. An exponential step costs about as much as 16 explicit ones.
_STIFF = 512
_MOST_POINTS = 256
# The fast components are looked at after a few stretches of so many of their time scales.
_SETTLING, _RELAXATIONS = 3, 4.0
# Of the even and the odd part. The scheme corrects for the even one, up to its square.
_MOST_BENDS = 0.1, 0.01


def scheme_for(equation: Equation, points: Points, wanted: str | None, double: bool = True) -> str | None:
    """The `wanted` scheme or, if there is none and the drift at these points calls for it, the exponential one."""
    if wanted or not len(points) or equation.stationary:
        return wanted
    parts = simulator_for(equation, None, double).parts
    structure, scheme = parts.structure, parts.scheme
    if scheme.best_order == UNBIASED or scheme.stride > 1 or not union(structure.drift).states:
        return None
    if not Exponential.applies(equation, structure):
        return None
    points = points[:: -(-len(points) // _MOST_POINTS)].astype(float)
    slopes = np.nan_to_num(in_batches(_slopes(equation), points, sizes=[_MOST_POINTS]), posinf=0.0, neginf=0.0)
    rates = -np.linalg.eigvals(slopes).real.min(axis=1)
    if not (stiff := rates * points[:, 0] > _STIFF).any():
        return None
    bends = in_batches(_bends(parts), points[stiff], _RELAXATIONS / rates[stiff], sizes=[_MOST_POINTS])
    return Exponential.name if (np.quantile(np.nan_to_num(bends), 0.9, axis=0) < _MOST_BENDS).all() else None


@lru_cache(maxsize=16)
def _slopes(equation: Equation) -> Callable[[np.ndarray], jax.Array]:
    def at_start(point: Point) -> jax.Array:
        drift = jax.jacfwd(lambda state: equation.drift(equation.scope(point, state, point[0] / 2)))
        return drift(equation.start(point))

    return quick_to_compile(jax.vmap(at_start))


@lru_cache(maxsize=16)
def _bends(parts: Parts) -> Callable[..., jax.Array]:
    """How far the drift's curvature moves a fast component at two deviations of its noise, as a share of those.

    Unless that is little, the scheme gives it a wrong law, and the same one on every grid.
    """

    def at(point: Point, time: jax.Array) -> jax.Array:
        dynamics, elapsed = parts.dynamics(point), point[0] / 2
        centre = dynamics.start
        for _ in range(_SETTLING):
            centre, flow = relaxed(dynamics, centre, elapsed, time)
        drift, slopes = linearised(dynamics, centre, elapsed)

        def left_out(move: jax.Array) -> jax.Array:
            return flow.duration @ (dynamics.drift(centre + move, elapsed) - drift - slopes @ move)

        up, down = (jax.vmap(left_out, 1)(side * flow.factor) for side in (2, -2))
        # A slow component only adds up what the fast ones do.
        fast = jnp.abs(jnp.diagonal(flow.change)) > 0.1
        reach = jnp.where(fast, 2 * jnp.abs(flow.factor).max(axis=1), 0.0)
        return jnp.stack([ratio(jnp.abs(up + side * down) / 2, reach).max() for side in (1, -1)])

    return quick_to_compile(jax.vmap(at))

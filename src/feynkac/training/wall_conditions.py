"""Holding a model to the conditions on its reflecting walls.

Labels fix u, and say little of its slope just on a wall. So the loss also has a term for the miss in
∂u/∂n = flux − leak · u, which is read as a difference across the wall, on a stock of points that is drawn once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.estimation.simulator import simulator_for
from feynkac.problem.equation import Equation, Point
from feynkac.problem.region import draw_many_inside, movable_walls, with_state
from feynkac.problem.restarted import Restarted
from feynkac.problem.sampling import mixed_points
from feynkac.simulation.linear import ratio, root
from feynkac.training.probing import over_points

_STOCK = 2**14
_NEWTON_STEPS = 8
# Half the width of the difference, as a share of a layer's thickness.
_ACROSS = 0.03


class Crossings(NamedTuple):
    """Of walls. The miss is `slope` · (u outside − u inside) + `level` · (their mean) − `wanted`, in u's units."""

    points: Any
    """`[crossings, 2, columns]`: just outside, and just inside."""
    slope: Any
    level: Any
    wanted: Any
    readings: Any = None

    def misses(self, outside: Array, inside: Array) -> Array:
        """From u at the points, each as `[crossings, *outputs]`."""
        return (self.slope * (outside - inside).T + self.level * (outside + inside).T / 2).T - self.wanted


def draw_crossings(equation: Equation, double: bool, rng: np.random.Generator) -> Crossings | None:
    """None if no reflecting wall is near the box."""
    if not (walls := movable_walls(equation)):
        return None
    original = equation.original if isinstance(equation, Restarted) else equation
    points = draw_many_inside(original, mixed_points, _STOCK, rng).astype(float)
    points = equation.entered(points) if isinstance(equation, Restarted) else points
    parts, box = simulator_for(equation.outputs[0], None, double).parts, equation.box

    def cross(given: tuple[Point, Array]) -> tuple[Crossings, Array, Array, Array]:
        point, unit = given[0], given[1].astype(float)
        dynamics, state = parts.dynamics(point), equation.start(point)
        gap = jax.value_and_grad(lambda state: unit @ walls.gaps(equation.scope(point, state, 0.0)))
        for _ in range(_NEWTON_STEPS):
            value, normal = gap(state)
            state -= ratio(value, normal @ normal) * normal
        normal /= root(normal @ normal)
        pull = dynamics.noise(state, 0.0, dynamics.loading(state, 0.0, normal))
        distance = jnp.abs((state - equation.start(point)) @ normal)
        within = walls.gaps(equation.scope(point, state, 0.0)) + unit >= 0
        usable = within.all() & equation.is_inside(equation.scope(point, state, 0.0)) & (pull @ normal > 0)
        flux, leak = (
            unit @ walls.at_feet(key, lambda _: equation.scope(point, state, 0.0), unit) for key in ("flux", "leak")
        )
        ends = jnp.stack([with_state(equation, point, state + side * ratio(pull, pull @ normal)) for side in (0, 1)])
        return Crossings(ends, None, leak, flux), distance, root(pull @ normal * point[0]), usable

    chosen = rng.integers(walls.count, size=_STOCK)
    found, distances, spreads, usable = over_points(cross, (points, np.eye(walls.count, dtype=bool)[chosen]))
    on_wall, inward = found.points[:, 0], found.points[:, 1] - found.points[:, 0]
    slack = 0.05 * (box.high - box.low)
    usable = usable & ((on_wall >= box.low - slack) & (on_wall <= box.high + slack)).all(axis=1)
    usable &= np.isfinite(found.level) & np.isfinite(found.wanted.reshape(_STOCK, -1)).all(axis=1)
    usable &= equation.stationary | (points[:, 0] > 1e-4 * box.high[0])
    if usable.sum() < _STOCK // 100:
        return None
    # A miss in the slope changes u by that times the thickness of the layer, which is less than the region's size.
    rows = np.flatnonzero(usable)
    own = chosen[rows]
    thickness = (np.bincount(own, distances[rows]) / np.maximum(np.bincount(own), 1))[own] / 2
    thickness = thickness if equation.stationary else np.minimum(thickness, spreads[rows])
    weights, leaks = thickness / (1 + thickness * np.abs(found.level[rows])), found.level[rows]
    ends = on_wall[rows, None] + _ACROSS * np.array([-1, 1])[:, None] * (thickness[:, None] * inward[rows])[:, None]
    return Crossings(ends, weights / (2 * _ACROSS * thickness), weights * leaks, (weights * found.wanted[rows].T).T)

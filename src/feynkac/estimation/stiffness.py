"""Whether a drift is so stiff that the exponential scheme pays."""

from collections.abc import Callable
from functools import lru_cache

import jax
import numpy as np

from feynkac.batches import in_batches
from feynkac.estimation.simulator import simulator_for
from feynkac.hardware import quick_to_compile
from feynkac.problem.equation import Equation, Point
from feynkac.simulation.schemes.exponential import Exponential
from feynkac.simulation.structure import UNBIASED, union
from feynkac.simulation.timetable import Points

# Time scales of the fastest decay in one path. An exponential step costs about as much as 16 explicit ones.
_STIFF = 512
_MOST_POINTS = 256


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
    decays = -np.linalg.eigvals(slopes).real.min(axis=1) * points[:, 0]
    return Exponential.name if decays.max() > _STIFF else None


@lru_cache(maxsize=16)
def _slopes(equation: Equation) -> Callable[[np.ndarray], jax.Array]:
    def at_start(point: Point) -> jax.Array:
        return jax.jacfwd(lambda state: equation.drift(equation.scope(point, state, point[0] / 2)))(
            equation.start(point)
        )

    return quick_to_compile(jax.vmap(at_start))

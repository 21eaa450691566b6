"""Drawing points where there is something to solve: inside the absorbing edge."""

from collections.abc import Callable
from functools import lru_cache

import jax
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.precision import precision
from feynkac.problem.box import Box
from feynkac.problem.equation import Equation

Draw = Callable[[Box, int, np.random.Generator], np.ndarray]

_AT_ONCE = 2048
_LEAST_SHARE = 1e-3


@lru_cache(maxsize=16)
def _test(equation: Equation) -> Callable[[np.ndarray], Array]:
    def inside(point: Array) -> Array:
        return (equation.walls(equation.scope(point, equation.start(point), 0.0)) > 0).all()

    return jax.jit(jax.vmap(inside))


def draw_inside(equation: Equation, draw: Draw, count: int, rng: np.random.Generator) -> np.ndarray:
    """Beyond the edge a model is right by construction, so points there would only flatter its error."""
    if "inside" not in equation.terms:
        return draw(equation.box, count, rng)
    kept, found = [], 0
    while found < count:
        points = draw(equation.box, _AT_ONCE, rng).astype(float)
        with precision(True):
            kept.append(points[np.asarray(_test(equation)(points))] if len(points) else points)
        found += len(kept[-1])
        if found + 30 < _LEAST_SHARE * _AT_ONCE * len(kept):
            raise FeynkacError(
                f"equation.inside holds on less than {_LEAST_SHARE:.1%} of the box; narrow the ranges to the region"
            )
    return np.concatenate(kept)[:count]

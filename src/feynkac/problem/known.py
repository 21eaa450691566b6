"""A solution that the user knows. It serves validation and plots, and the training code may not import it."""

import math
from typing import Any

import jax.numpy as jnp

from feynkac.problem.equation import ONE_NUMBER, Equation, Point, Scalar
from feynkac.problem.formula import wrong_shape


class KnownSolution:
    def __init__(self, equation: Equation, term: Any):
        self._equation, self._term = equation, equation.coefficient("equation.exact", term)
        if math.prod(shape := equation.shape_of(self._term)) != 1:
            raise wrong_shape(self._term, shape, ONE_NUMBER)

    def __call__(self, point: Point) -> Scalar:
        """Beyond the edge it is the boundary value."""
        equation = self._equation
        scope = equation.scope(point, equation.start(point), 0.0)
        value = jnp.asarray(self._term(scope), float).reshape(())
        if "inside" in equation.terms:
            return jnp.where(equation.is_inside(scope), value, equation.scalar("boundary", scope))
        return value

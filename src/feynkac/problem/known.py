"""A solution that the user knows. It serves validation and plots, and the training code may not import it."""

import math
from typing import Any

import jax.numpy as jnp

from feynkac.problem.equation import Equation, Point, Scalar
from feynkac.problem.formula import wrong_shape
from feynkac.problem.shapes import ONE_NUMBER


class KnownSolution:
    def __init__(self, equation: Equation, term: Any):
        self._equation, self._term = equation, equation.coefficient("equation.exact", term)
        shape, whole = equation.shape_of(self._term), equation.whole
        if (shape if math.prod(shape) != 1 else ()) != whole.shape:
            wanted = f"a list of {whole.shape[0]}, one for each output" if whole.shape else ONE_NUMBER
            raise wrong_shape(self._term, shape, wanted)
        self._own = whole.outputs.index(equation) if equation is not whole else ...

    def __call__(self, point: Point) -> Scalar:
        """Beyond an absorbing wall it is that wall's value, and beyond a reflecting one it is u on that wall."""
        equation = self._equation
        scope = equation.scope(point, equation.start(point), 0.0)
        if equation.reflecting:
            scope = equation.scope(point, equation.reflecting.nearest_within(point, equation.start(point), 0.0), 0.0)
        value = equation.whole.for_each_output(self._term(scope))[self._own]
        if "inside" in equation.terms:
            return jnp.where(equation.is_inside(scope), value, equation.scalar("boundary", scope))
        return value

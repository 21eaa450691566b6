"""Functions that ONNX lacks, or that onnxruntime has only in float32, from those that it has in float64."""

import math
from collections.abc import Sequence
from functools import cache

from numpy.polynomial import chebyshev
from scipy.special import erfcx

from feynkac.model.export.graph import Graph, Tensor

# With this centre, the terms of erfc's series fall to float64's rounding by this degree.
_CENTRE, _DEGREE = 3.75, 22
# Below ½, where 1 − erfc would lose digits, the next term of erf's Taylor series is under 1e-17 of the sum.
_TAYLOR = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]


@cache
def _series() -> list[float]:
    """(1 + 2x) exp(x²) erfc(x) in powers of (x − centre) / (x + centre). It stays near 1 for all x ≥ 0."""
    ratio = chebyshev.chebpts1(_DEGREE + 1)
    x = _CENTRE * (1 + ratio) / (1 - ratio)
    return chebyshev.cheb2poly(chebyshev.chebfit(ratio, (1 + 2 * x) * erfcx(x), _DEGREE)).tolist()


def _polynomial(graph: Graph, coefficients: Sequence[float], x: Tensor) -> Tensor:
    total: Tensor | float = coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = graph.apply("Add", graph.apply("Mul", total, x), coefficient)
    return graph.apply("Add", graph.apply("Mul", total, x), coefficients[0])


def erfc(graph: Graph, x: Tensor) -> Tensor:
    """Keeps its relative accuracy in the tail, where 1 − erf is 0."""
    apply = graph.apply
    size = apply("Abs", x)
    # Written so that an infinite x gives 1.
    ratio = apply("Sub", 1, apply("Div", 2 * _CENTRE, apply("Add", size, _CENTRE)))
    scaled = apply("Div", _polynomial(graph, _series(), ratio), apply("Add", apply("Add", size, size), 1))
    tail = apply("Mul", scaled, apply("Exp", apply("Neg", apply("Mul", x, x))))
    return apply("Where", apply("Less", x, 0), apply("Sub", 2, tail), tail)


def erf(graph: Graph, x: Tensor) -> Tensor:
    apply = graph.apply
    near = apply("Mul", x, _polynomial(graph, _TAYLOR, apply("Mul", x, x)))
    return apply("Where", apply("Less", apply("Abs", x), 0.5), near, apply("Sub", 1, erfc(graph, x)))


def cosh(graph: Graph, x: Tensor) -> Tensor:
    growth = graph.apply("Exp", graph.apply("Abs", x))
    return graph.apply("Add", graph.apply("Mul", growth, 0.5), graph.apply("Div", 0.5, growth))


def sinh(graph: Graph, x: Tensor) -> Tensor:
    """A difference of exponentials would cancel near 0."""
    return graph.apply("Mul", graph.apply("Tanh", x), cosh(graph, x))


def cos(graph: Graph, x: Tensor) -> Tensor:
    """As sin 2x / (2 sin x), which keeps its relative accuracy near the zeros, where sin(x + π/2) would not."""
    sine = graph.apply("Sin", x)
    quotient = graph.apply("Div", graph.apply("Sin", graph.apply("Add", x, x)), graph.apply("Add", sine, sine))
    return graph.apply("Where", graph.apply("Less", graph.apply("Abs", x), 1e-9), 1, quotient)


def tan(graph: Graph, x: Tensor) -> Tensor:
    return graph.apply("Div", graph.apply("Sin", x), cos(graph, x))

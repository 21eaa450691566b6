"""Adapters from a desk's terms onto the built-in problems, and the choice among them."""

from functools import cache, lru_cache
from typing import Any

from feynkac.errors import FeynkacError, abridge
from feynkac.market.products.base import Product
from feynkac.market.products.baskets import Basket, WorstOf
from feynkac.market.products.european import BlackScholes, Heston
from feynkac.market.products.path_dependent import Asian, Barrier
from feynkac.problem.formula import Formula
from feynkac.problem.loading import builtin_problem
from feynkac.problem.problem import Problem

_PRODUCTS: tuple[type[Product], ...] = (BlackScholes, Heston, Asian, Barrier, Basket, WorstOf)


def _equation(problem: Problem) -> dict[str, Any]:
    """All that makes u what it is: no ranges, no sizes, no training."""

    def spelt(term: Any) -> Any:
        if not isinstance(term, Formula):
            return None
        return term.expression, {name: definition.expression for name, definition in term.definitions.items()}

    return {
        "states": list(problem.equation.states),
        "inputs": {name: len(input.shape) for name, input in problem.box.inputs.items()},
        "formulas": {key: spelt(term) for key, term in (problem.equation.terms | problem.equation.reaction).items()},
        "events": len(problem.equation.events),
        "starts": {name: spelt(start) for name, start in problem.equation.starts.items()},
    }


@cache
def _builtin_equation(name: str) -> dict[str, Any]:
    return _equation(builtin_problem(name))


@lru_cache(maxsize=16)
def product_for(problem: Problem) -> Product:
    """The adapter whose built-in problem has this equation."""
    equation = _equation(problem)
    for product in _PRODUCTS:
        if product.meanings.keys() == problem.box.inputs.keys() and equation == _builtin_equation(product.name):
            if fixed := [problem.columns[i] for i in range(len(problem.columns)) if i not in problem.box.free]:
                raise FeynkacError(f"this problem fixes {abridge(fixed)}, and Greeks need a range for every input")
            return product(problem)
    raise FeynkacError(
        f"market takes {abridge(product.name for product in _PRODUCTS)}, or a copy of one with other ranges, "
        "constants or [training]; this equation is none of them, so use eval, simulate or calibrate"
    )

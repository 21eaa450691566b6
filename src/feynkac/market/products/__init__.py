"""Adapters from a desk's terms onto problems, and the choice among them by the tag in `[market]`."""

from functools import cache, lru_cache
from typing import Any

from feynkac.errors import FeynkacError, abridge, suggest
from feynkac.market.products.american import American
from feynkac.market.products.asian import Asian, AsianWithFixings
from feynkac.market.products.autocallable import Autocallable
from feynkac.market.products.barrier import Barrier
from feynkac.market.products.base import Product
from feynkac.market.products.baskets import Basket, WorstOf
from feynkac.market.products.european import BlackScholes, OwnModel
from feynkac.market.products.smiles import Bates, Heston, Sabr
from feynkac.problem.formula import Formula
from feynkac.problem.loading import builtin_problem
from feynkac.problem.option import Option
from feynkac.problem.problem import Problem

# Version 0.2.0 printed these, and saved their models, with no tag.
_ONCE_UNTAGGED: tuple[type[Product], ...] = (BlackScholes, Heston, Asian, Barrier, Basket, WorstOf)
_PRODUCTS: tuple[type[Product], ...] = (*_ONCE_UNTAGGED, American, AsianWithFixings, Autocallable, Bates, Sabr)
_TAGGED = {each.name: each for each in _PRODUCTS}


@lru_cache(maxsize=16)
def product_for(problem: Problem) -> Product:
    if (tag := problem.document.market.product) is None:
        return OwnModel(problem) if problem.task.option else _by_equation(problem)
    if tag not in _TAGGED:
        raise FeynkacError(f"market.product: there is no product {tag}; {suggest(tag, _TAGGED)}")
    return _TAGGED[tag](problem)


def _by_equation(problem: Problem) -> Product:
    for product in _ONCE_UNTAGGED:
        if _equation(problem) == _equation(builtin := _builtin(product.name)):
            if product is Heston:
                return Heston(problem, Option(problem.equation, builtin.document.market))
            return product(problem)
    raise FeynkacError(
        "this problem has no [market] table, so market cannot tell what u is the price of; give it option, forward and "
        f"strike, or product = one of {abridge(_TAGGED)}"
    )


_builtin = cache(builtin_problem)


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
        "events": len(problem.equation.events) + len(problem.document.walls),
        "starts": {name: spelt(start) for name, start in problem.equation.starts.items()},
    }

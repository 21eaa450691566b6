"""The shapes of an equation's coefficients, and whether they fit together."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from feynkac.errors import FeynkacError, located
from feynkac.problem.formula import ByState, Coefficient, Scope, evaluate, is_missing, wrong_shape
from feynkac.problem.operations import Value, describe_shape
from feynkac.problem.outputs import PAYMENTS

if TYPE_CHECKING:
    from feynkac.problem.equation import Equation

ONE_NUMBER = "one number (reduce it with sum, mean, max or an index)"


def payments(equation: "Equation") -> dict[Coefficient, tuple[int, ...]]:
    """The terms that may have an entry for each output, with their shapes."""
    terms = equation.terms | equation.reaction
    found = {terms[key]: shape for key, shape in equation.shapes.items() if key in PAYMENTS}
    return payments_on_walls(equation) | found | {event.pay: event.pay_shape for event in equation.events if event.pay}


def payments_on_walls(equation: "Equation") -> dict[Coefficient, tuple[int, ...]]:
    kinds = (equation.absorbing, "value"), (equation.reflecting, "flux")
    return {term: equation.shape_of(term) for walls, key in kinds if walls for term in walls.terms(key)}


def check_fits_state(equation: "Equation", term: Coefficient, shape: tuple[int, ...], name: str) -> None:
    if math.prod(shape) != 1 and shape != equation.states[name]:
        as_state = f" or {describe_shape(equation.states[name])}" if equation.states[name] else ""
        raise wrong_shape(term, shape, f"a number{as_state}, as {name} is")


def term_shapes(equation: "Equation") -> Mapping[str, tuple[int, ...]]:
    def every_definition(scope: Scope) -> Value:
        scope = dict(scope)
        for name, definition in equation.definitions.items():
            with located(definition.place):
                scope[name] = evaluate(definition.expression, scope)
        return 0.0

    equation.shape_of(every_definition, u=())
    present = {key: term for key, term in (equation.terms | equation.reaction).items() if not is_missing(term)}
    for table in (term for term in present.values() if isinstance(term, ByState)):
        for name, part in table.parts.items():
            check_fits_state(equation, part, equation.shape_of(part), name)
    return {key: equation.shape_of(term, u=()) for key, term in present.items()}


def check_shapes(equation: "Equation") -> None:
    n, m = equation.dimension, equation.noises
    for key, shape in equation.shapes.items():
        if key == "drift":
            stacked = (len(equation.states), *next(iter(equation.states.values())))
            alike = len(set(equation.states.values())) == 1
            fits = shape in ((), (n,)) or (alike and shape in (stacked, stacked[1:]) and math.prod(shape) == n)
            wanted = f"a number or shape [{n}], one entry for each state"
        elif key == "diffusion":
            fits = shape in ((), (n,), (n, m))
            wanted = f"a number, shape [{n}] for a diagonal, or shape [{n}, noises]"
        elif key == "correlation":
            fits = shape in ((), (m, m)) or "diffusion" not in equation.shapes
            wanted = f"a number or shape [{m}, {m}], as there are {m} noises"
        else:
            fits, wanted = key in ("inside", *PAYMENTS) or math.prod(shape) == 1, ONE_NUMBER
        if not fits:
            raise wrong_shape((equation.terms | equation.reaction)[key], shape, wanted)
    for term in equation.reflecting.terms("leak") if equation.reflecting else ():
        if math.prod(shape := equation.shape_of(term)) != 1:
            raise wrong_shape(term, shape, ONE_NUMBER)
    if equation.shape and (equation.has_choices or equation.reacts):
        raise FeynkacError(
            "with exercise, a choice to stop or a term that reads u, there is only one output; reduce "
            f"{next(term.place for term, shape in payments(equation).items() if shape == equation.shape)} to one number"
        )

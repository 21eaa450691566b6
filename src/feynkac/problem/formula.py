"""Coefficients, written as formulas or as Python functions, and their evaluation on named values."""

import inspect
from collections.abc import Callable, Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.errors import FeynkacError, located, suggest
from feynkac.problem import operations
from feynkac.problem.operations import Value
from feynkac.problem.syntax import Expression, parse

Scope = Mapping[str, Value]
Apply = Callable[..., Value]
"""`apply(expression, *values of its arguments)`: the meaning given to one operation."""


def absent() -> None:
    """Stands for a coefficient that was a Python function when its model was saved."""


def plainly(expression: Expression, *arguments: Value) -> Value:
    return operations.apply(expression.operation, *arguments)


def evaluate(expression: Expression, scope: Scope, apply: Apply = plainly) -> Value:
    match expression.operation:
        case "number":
            return np.float64(expression.number)
        case "name":
            return scope[expression.name]
        case "omitted":
            return None
    arguments = []
    for argument in expression.arguments:
        arguments.append(evaluate(argument, scope, apply))
    if expression.operation == "slice":
        ends = [None if end is None else operations.whole_numbers(end, "an index") for end in arguments]
        return slice(*ends)
    return apply(expression, *arguments)


class Coefficient:
    """A function of named values."""

    def __init__(self, place: str, names: Iterable[str], known: Iterable[str], definitions: "Definitions"):
        self.place = place
        known, pending = list(known), set(names)
        for name in sorted(pending.difference(known, definitions)):
            raise FeynkacError(f"{place}: unknown name {name}; {suggest(name, [*known, *definitions])}")
        self.definitions: dict[str, Formula] = {}
        """The definitions that it needs, in their order."""
        for name, definition in reversed(definitions.items()):
            if name in pending:
                self.definitions = {name: definition, **self.definitions}
                pending |= definition.expression.names
        self.reads = frozenset(pending.difference(definitions))
        """The inputs, clocks and constants that it reads, directly or through definitions."""

    def __call__(self, scope: Scope, apply: Apply = plainly) -> Value:
        scope = self.define(scope, apply)
        with located(self.place):
            return self._compute(scope, apply)

    def define(self, scope: Scope, apply: Apply = plainly) -> Scope:
        scope = dict(scope)
        for name, definition in self.definitions.items():
            with located(definition.place):
                scope[name] = evaluate(definition.expression, scope, apply)
        return scope

    def _compute(self, scope: Scope, apply: Apply) -> Value:
        raise FeynkacError(
            "this was a Python function, which a model file cannot hold; "
            "pass the problem again with load_model(path, problem=...)"
        )


class Formula(Coefficient):
    def __init__(self, place: str, text: str, known: Iterable[str], definitions: "Definitions"):
        with located(place):
            self.expression = parse(text)
        super().__init__(place, self.expression.names, known, definitions)

    def _compute(self, scope: Scope, apply: Apply) -> Value:
        return evaluate(self.expression, scope, apply)


class Function(Coefficient):
    """A JAX function whose arguments are named after the values that it reads."""

    def __init__(self, place: str, function: Callable[..., Value], known: Iterable[str], definitions: "Definitions"):
        known = list(known)
        self.function = function
        self.arguments: list[str] = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise FeynkacError(f"{place}: give the function one named argument for each input that it reads")
            if parameter.default is parameter.empty or name in known or name in definitions:
                self.arguments.append(name)
        super().__init__(place, self.arguments, known, definitions)

    def _compute(self, scope: Scope, apply: Apply) -> Value:
        # The elapsed time may be a plain 0, which has none of an array's methods.
        given = {name: jnp.asarray(value) if type(value := scope[name]) is float else value for name in self.arguments}
        try:
            return jnp.asarray(self.function(**given), float)
        except (jax.errors.JAXTypeError, TypeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise FeynkacError(f"JAX cannot trace the function (write it with jax.numpy): {cause}") from error


Definitions = dict[str, Formula]

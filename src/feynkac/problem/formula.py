"""Coefficients, written as formulas or as Python functions, and their evaluation on named values."""

import inspect
import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.errors import FeynkacError, located, suggest
from feynkac.problem import operations
from feynkac.problem.operations import Value, describe_shape
from feynkac.problem.syntax import Expression, parse

Scope = Mapping[str, Value]
Apply = Callable[..., Value]
"""`apply(expression, *values of its arguments)`: the meaning given to one operation."""


def absent() -> None:
    """Stands for a coefficient that was a Python function when its model was saved."""


def plainly(expression: Expression, *arguments: Value) -> Value:
    operation = expression.operation
    if operation == "interp2" and not expression.arguments[0].names & {"t", "elapsed"}:
        operation = "interp2 from y"
    return operations.apply(operation, *arguments)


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

    @property
    def operations(self) -> int:
        """Roughly, for the cost of a path."""
        return 10

    def calls(self, functions: Container[str]) -> bool:
        """Whether it is a formula that uses any of these."""
        return False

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

    @property
    def operations(self) -> int:
        return sum(1 for each in (self, *self.definitions.values()) for _ in each.expression.walk())

    def calls(self, functions: Container[str]) -> bool:
        formulas = self, *self.definitions.values()
        return any(node.operation in functions for each in formulas for node in each.expression.walk())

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


class Listed(Coefficient):
    """Numbers, of which there may be more than a formula could spell."""

    def __init__(self, place: str, numbers: Any):
        super().__init__(place, (), (), {})
        self._numbers = numbers

    def _compute(self, scope: Scope, apply: Apply) -> Value:
        return np.array(self._numbers, float)


class ByState(Coefficient):
    """A drift or a diagonal diffusion, with a part for each state that has any. Its value is over all states."""

    def __init__(self, place: str, parts: Mapping[str, Coefficient], states: Mapping[str, tuple[int, ...]]):
        super().__init__(place, (), (), {})
        self.parts, self._states = parts, states
        self.reads = frozenset(name for part in parts.values() for name in part.reads)

    def __call__(self, scope: Scope, apply: Apply = plainly) -> Value:
        return stacked({name: part(scope, apply) for name, part in self.parts.items()}, self._states)


Definitions = dict[str, Formula]


def stacked(values: Scope, states: Mapping[str, tuple[int, ...]]) -> jax.Array:
    """One vector over all states, with 0 for those that have no value."""
    parts = [jnp.ravel(jnp.asarray(values.get(name, 0.0), float)) for name in states]
    sizes = map(math.prod, states.values())
    return jnp.concatenate([jnp.broadcast_to(part, (size,)) for part, size in zip(parts, sizes, strict=True)])


def is_missing(term: Coefficient) -> bool:
    """Whether it needs a Python function that was not stored."""
    return any(map(is_missing, term.parts.values())) if isinstance(term, ByState) else type(term) is Coefficient


def is_stored(term: Coefficient) -> bool:
    """Whether a model file holds all of it."""
    return all(map(is_stored, term.parts.values())) if isinstance(term, ByState) else isinstance(term, Formula | Listed)


def wrong_shape(term: Coefficient, shape: tuple[int, ...], wanted: str) -> FeynkacError:
    return FeynkacError(f"{term.place}: it has {describe_shape(shape)}, but must be {wanted}")

"""All that makes u what it is: inputs, states and coefficients."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.errors import FeynkacError, located
from feynkac.precision import precision
from feynkac.problem.box import Box, read_input, read_shape
from feynkac.problem.fingerprints import Fingerprints, differing, take_fingerprints
from feynkac.problem.formula import (
    Apply,
    Coefficient,
    Definitions,
    Formula,
    Function,
    Scope,
    absent,
    evaluate,
    plainly,
)
from feynkac.problem.operations import Value, describe_shape
from feynkac.problem.schema import Document
from feynkac.problem.syntax import Expression

MAX_STATES = 5_000
CLOCKS = ("t", "elapsed", "horizon")
ONE_NUMBER = "one number (reduce it with sum, mean, max or an index)"

Point = Float[Array, " columns"]
"""Every column of every input: t, then states, then parameters."""
State = Float[Array, " states"]
"""All states, stacked."""
Scalar = Float[Array, ""]
Time = Scalar | float


class Equation:
    """∂u/∂t = ½ trace(D R Dᵀ ∇²u) + drift · ∇u − killing · u + source, with u(x, 0) = initial(x)."""

    def __init__(self, document: Document):
        self._constants = {**document.constants, "pi": math.pi}
        self.parameters = list(document.parameters)
        self.box = self._read_box(document)
        self.columns = self.box.columns
        self.names = list(dict.fromkeys([*self.box.inputs, *document.state, *self._constants, *CLOCKS]))
        """All that a formula may read, beside definitions."""
        self.definitions: Definitions = {}
        for name, text in document.definitions.items():
            self.definitions[name] = Formula(f"definitions.{name}", text, self.names, self.definitions)
        self.terms = {
            key: self.coefficient(f"equation.{key}", term)
            for key, term in document.equation
            if term is not None and key != "exact"
        }
        self.starts = {
            name: Formula(f"state.{name}.start", entry.start, self.names, self.definitions)
            for name, entry in document.state.items()
            if entry.start is not None
        }
        self._check_reads()
        inside = self.terms.get("inside")
        self._gaps = _gaps(inside.expression, self.definitions) if isinstance(inside, Formula) else []
        self.reads_horizon = any("horizon" in term.reads for term in (*self.terms.values(), *self.starts.values()))
        self.states = {name: self._state_shape(name, document) for name in document.state}
        """The shape of each state, in stacking order."""
        self.dimension = sum(map(math.prod, self.states.values()))
        if self.dimension > MAX_STATES:
            raise FeynkacError(f"state: there are {self.dimension:,} components; the limit is {MAX_STATES:,}")
        self.shapes = self._term_shapes()
        diffusion = self.shapes.get("diffusion", ())
        self.noises = diffusion[1] if len(diffusion) == 2 else self.dimension
        self._check_shapes()

    def coefficient(self, place: str, term: Any) -> Coefficient:
        """A formula or a Python function that may read this equation's names."""
        if term is absent:
            return Coefficient(place, (), self.names, {})
        if callable(term):
            return Function(place, term, self.names, self.definitions)
        return Formula(place, term, self.names, self.definitions)

    @property
    def constants(self) -> Scope:
        return {name: np.array(value, float) for name, value in self._constants.items()}

    @property
    def functions(self) -> list[str]:
        """The keys of the coefficients that are not formulas."""
        return [key for key, term in self.terms.items() if not isinstance(term, Formula)]

    @property
    def can_simulate(self) -> bool:
        """False for a loaded model whose coefficients were Python functions."""
        return all(isinstance(term, Formula | Function) for term in self.terms.values())

    @property
    def along_paths(self) -> dict[str, Coefficient]:
        """The coefficients that are read before a path's end."""
        return {key: term for key, term in self.terms.items() if key != "initial"}

    @property
    def payoff_only_columns(self) -> np.ndarray:
        """The positions of the free columns that matter only at a path's end, as a strike does."""
        read = {name for term in (*self.along_paths.values(), *self.starts.values()) for name in term.reads}
        unread = [self.box.positions[name].ravel() for name in self.parameters if name not in read]
        return np.intersect1d(np.concatenate([np.zeros(0, int), *unread]), self.box.free)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """What the Python functions computed when they were first used."""
        keys = [key for key, term in self.terms.items() if isinstance(term, Function)]
        return take_fingerprints(self, keys) if keys else {}

    def check_unchanged(self) -> None:
        """Refuse functions that read something that has changed since. What was compiled from them would be stale."""
        first = self.fingerprints
        if first and (keys := differing(first, take_fingerprints(self, list(first)))):
            raise FeynkacError(
                f"the Python function for {' and '.join(keys)} computes something else than when this problem was "
                "first used; restore what it reads, or make a new Problem"
            )

    def horizon(self, point: Point) -> Scalar:
        """The t of a query. An equation that may divide by it is read as its limit at t = 0."""
        return point[0] + 1e-12 * self.box.high[0] if self.reads_horizon else point[0]

    def start(self, point: Point) -> State:
        """The stacked state at which this point's paths start."""
        scope = {**self.constants, **self.box.unpack(point)}
        scope["t"] = scope["horizon"] = self.horizon(point)
        parts = [
            jnp.broadcast_to(self.starts[name](scope), shape) if name in self.starts else scope[name]
            for name, shape in self.states.items()
        ]
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def scope(self, point: Point, state: State, elapsed: Time) -> Scope:
        """All that a coefficient may read on a path from `point` that is at `state` after time `elapsed`."""
        scope = {**self.constants, **self.box.unpack(point)}
        horizon, offset = self.horizon(point), 0
        for name, shape in self.states.items():
            scope[name] = state[offset : (offset := offset + math.prod(shape))].reshape(shape)
        return scope | {"horizon": horizon, "elapsed": elapsed, "t": jnp.maximum(horizon - elapsed, 0.0)}

    def scalar(self, key: str, scope: Scope, apply: Apply = plainly) -> Scalar:
        """A coefficient that is one number, 0 if the equation lacks it."""
        return jnp.asarray(self.terms[key](scope, apply) if key in self.terms else 0.0, float).reshape(())

    def drift(self, scope: Scope, apply: Apply = plainly) -> State:
        drift = self.terms["drift"](scope, apply) if "drift" in self.terms else 0.0
        return jnp.broadcast_to(jnp.ravel(jnp.asarray(drift, float)), (self.dimension,))

    def walls(self, scope: Scope) -> Float[Array, " walls"]:
        """One number for each comparison in `inside`, positive inside and 0 on the edge."""
        inside = self.terms["inside"]
        scope = inside.define(scope)
        with located(inside.place):
            return jnp.concatenate([jnp.ravel(evaluate(gap, scope)) for gap in self._gaps])

    def shape_of(self, term: Callable[[Scope], Value], **extra: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a coefficient, which may also read arrays with these names and shapes."""

        def at(point: Point) -> Value:
            arrays = {name: jnp.full(shape, point[0]) for name, shape in extra.items()}
            return term({**self.scope(point, self.start(point), point[0]), **arrays})

        return self._traced_shape(at)

    def _traced_shape(self, compute: Callable[[Point], Value]) -> tuple[int, ...]:
        point = jax.ShapeDtypeStruct((len(self.columns),), np.float64)
        with precision(True):
            return jax.eval_shape(lambda point: jnp.asarray(compute(point)), point).shape

    def _read_box(self, document: Document) -> Box:
        constants, inputs = self.constants, []
        sections = {"time": {"t": document.time.t}, "state": document.state, "parameters": document.parameters}
        for section, entries in sections.items():
            for name, entry in entries.items():
                with located(f"{section}.{name}"):
                    if entry.start is None:
                        inputs.append(read_input(name, entry, constants))
                    elif section != "state":
                        raise FeynkacError("only a state can have a start")
                    elif entry.range is not None or entry.value is not None:
                        raise FeynkacError("a state with a start is no input, so it takes no range or value")
        time = inputs[0]
        if time.shape or time.low < 0 or time.high == 0:
            raise FeynkacError("time.t: t is one number, whose range starts at 0 or later and ends after 0")
        return Box(inputs)

    def _check_reads(self) -> None:
        for start in self.starts.values():
            if others := sorted(start.reads & {*self.starts, "elapsed"}):
                raise FeynkacError(f"{start.place}: a start is a formula of inputs, and {others[0]} is not one")
        if "t" in self.terms["initial"].reads:
            raise FeynkacError("equation.initial: t is always 0 here; write horizon for the t of the query")
        if "boundary" in self.terms and "inside" not in self.terms:
            raise FeynkacError("equation.boundary: there is no edge for it to hold on; give inside too")

    def _state_shape(self, name: str, document: Document) -> tuple[int, ...]:
        if name not in self.starts:
            return self.box.inputs[name].shape
        found = self._traced_shape(
            lambda point: self.starts[name]({**self.constants, **self.box.unpack(point), "horizon": point[0]})
        )
        with located(f"state.{name}"):
            shape = read_shape(document.state[name], self.constants) or found
            if found not in ((), shape):
                raise FeynkacError(f"start has {describe_shape(found)}, but shape is {list(shape)}")
        return shape

    def _term_shapes(self) -> Mapping[str, tuple[int, ...]]:
        def every_definition(scope: Scope) -> Value:
            scope = dict(scope)
            for name, definition in self.definitions.items():
                with located(definition.place):
                    scope[name] = evaluate(definition.expression, scope)
            return 0.0

        self.shape_of(every_definition)
        return {key: self.shape_of(term) for key, term in self.terms.items() if type(term) is not Coefficient}

    def _check_shapes(self) -> None:
        n, m = self.dimension, self.noises
        for key, shape in self.shapes.items():
            if key == "drift":
                stacked = (len(self.states), *next(iter(self.states.values())))
                alike = len(set(self.states.values())) == 1
                fits = shape in ((), (n,)) or (alike and shape in (stacked, stacked[1:]) and math.prod(shape) == n)
                wanted = f"a number or shape [{n}], one entry for each state"
            elif key == "diffusion":
                fits = shape in ((), (n,), (n, m))
                wanted = f"a number, shape [{n}] for a diagonal, or shape [{n}, noises]"
            elif key == "correlation":
                fits = shape in ((), (m, m)) or "diffusion" not in self.shapes
                wanted = f"a number or shape [{m}, {m}], as there are {m} noises"
            else:
                fits, wanted = key == "inside" or math.prod(shape) == 1, ONE_NUMBER
            if not fits:
                raise wrong_shape(self.terms[key], shape, wanted)


def wrong_shape(term: Coefficient, shape: tuple[int, ...], wanted: str) -> FeynkacError:
    return FeynkacError(f"{term.place}: it has {describe_shape(shape)}, but must be {wanted}")


def _gaps(region: Expression, definitions: Definitions) -> list[Expression]:
    """The smooth formulas that are positive just where `region` holds."""
    gaps, pending, seen = [], [region], set()
    while pending:
        part = pending.pop(0)
        if part.operation == "and":
            pending.extend(part.arguments)
        elif part.name in definitions:
            if part.name not in seen:
                pending.append(definitions[part.name].expression)
            seen.add(part.name)
        elif part.operation in ("<", "<=", ">", ">="):
            gaps.append(Expression("-", part.arguments if ">" in part.operation else part.arguments[::-1]))
        else:
            raise FeynkacError(
                'equation.inside: write comparisons with < or >, joined by "and", as in "x > 0 and x < 1"'
            )
    return gaps

"""A parametric family of Kolmogorov equations."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.precision import precision
from feynkac.problem.box import MAX_COLUMNS, Box, read_input, read_shape
from feynkac.problem.fingerprints import Fingerprints, differing, take_fingerprints
from feynkac.problem.formula import (
    Apply,
    Coefficient,
    Definitions,
    Formula,
    Function,
    Scope,
    evaluate,
    located,
    plainly,
)
from feynkac.problem.operations import Value, describe_shape
from feynkac.problem.schema import read_document
from feynkac.problem.syntax import KEYWORDS, Expression

MAX_STATES = 5_000
CLOCKS = ("t", "elapsed", "horizon")
TRAINING_FORMULAS = {"output": ["network"], "features": [], "weight": ["u"]}
"""The formulas of `[training]`, each with the names that only it may read."""
_RESERVED = (*CLOCKS, *KEYWORDS, "pi", "network", "u", "stderr")

Term = str | float | Sequence[Any] | Callable[..., Any]
"""A coefficient: a formula, numbers, or a JAX function whose arguments are named after inputs."""


def absent() -> None:
    """Stands for a coefficient that was a Python function when its model was saved."""


class Problem:
    """The equation ∂u/∂t = ½ trace(D R Dᵀ ∇²u) + drift · ∇u − killing · u + source, u(x, 0) = initial(x).

    D is `diffusion` and R is `correlation`. The arguments are the sections of a problem file and the keys
    of its `[equation]`; `time` may be just the range of t.
    """

    def __init__(
        self,
        *,
        time: Any,
        state: Mapping[str, Any],
        initial: Term,
        diffusion: Term,
        drift: Term | None = None,
        correlation: Term | None = None,
        killing: Term | None = None,
        source: Term | None = None,
        exact: Term | None = None,
        inside: str | None = None,
        boundary: str | float | None = None,
        parameters: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        definitions: Mapping[str, str] | None = None,
        training: Mapping[str, Any] | None = None,
        description: str = "",
    ):
        equation = {
            "drift": drift,
            "diffusion": diffusion,
            "correlation": correlation,
            "killing": killing,
            "source": source,
            "initial": initial,
            "inside": inside,
            "boundary": boundary,
            "exact": exact,
        }
        self.document = read_document(
            {
                "description": description,
                "constants": constants or {},
                "time": time if isinstance(time, Mapping) and "t" in time else {"t": time},
                "state": state,
                "parameters": parameters or {},
                "definitions": definitions or {},
                "equation": {key: term for key, term in equation.items() if term is not None},
                "training": training or {},
            }
        )
        self.description = description
        self._check_names()
        self.box = self._read_box()
        self._read_formulas()
        self._read_states()
        self._check_shapes()
        if (self.document.training.reuse or 1) > 1 and not self.late_columns.size:
            raise FeynkacError("training.reuse: paths can be reused only over parameters that initial alone reads")

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Problem":
        """The problem that a parsed problem file describes."""
        read_document(data)
        return cls(**{key: value for key, value in data.items() if key != "equation"}, **data["equation"])

    def to_dict(self) -> dict[str, Any]:
        """The problem as a problem file holds it. Python functions are left out; see `functions`."""
        return self.document.model_dump(exclude_defaults=True, exclude={"equation": set(self.functions)})

    def difference_from(self, data: Mapping[str, Any], functions: Iterable[str], prints: Fingerprints) -> str | None:
        """How this differs from the problem with this `to_dict`, `functions` and `fingerprints`, if it does."""

        def essence(data: Mapping[str, Any]) -> list[Any]:
            orders = [list(data.get(section, ())) for section in ("state", "parameters")]
            return [*orders, {**data, "description": "", "equation": {**data["equation"], "exact": ""}}]

        if essence(data) != essence(self.to_dict()) or {*functions, "exact"} != {*self.functions, "exact"}:
            return "another problem or other constants"
        self.check_unchanged()
        if keys := differing(prints, self.fingerprints):
            return f"another problem, whose Python function for {' and '.join(keys)} computed something else"
        return None

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """What the Python functions computed when they were first used."""
        keys = [key for key, term in self.terms.items() if isinstance(term, Function) and key != "exact"]
        return take_fingerprints(self, keys) if keys else {}

    def check_unchanged(self) -> None:
        """Refuse functions that read something that has changed since. What was compiled from them would be stale."""
        first = self.fingerprints
        if first and (keys := differing(first, take_fingerprints(self, list(first)))):
            raise FeynkacError(
                f"the Python function for {' and '.join(keys)} computes something else than when this problem was "
                "first used; restore what it reads, or make a new Problem"
            )

    @property
    def constants(self) -> Scope:
        return {name: np.array(value, float) for name, value in {**self.document.constants, "pi": math.pi}.items()}

    @property
    def functions(self) -> list[str]:
        """The keys of the coefficients that are not formulas."""
        return [key for key, term in self.terms.items() if not isinstance(term, Formula)]

    @property
    def columns(self) -> list[str]:
        """The name of every component of every input, as a table spells it."""
        return self.box.columns

    @property
    def late_columns(self) -> np.ndarray:
        """The positions of the free columns that matter only at a path's end, as a strike does."""
        along = [term for key, term in self.terms.items() if key not in ("initial", "exact", *TRAINING_FORMULAS)]
        read = {name for term in (*along, *self.starts.values()) for name in term.reads}
        late = [self.box.positions[name].ravel() for name in self.document.parameters if name not in read]
        return np.intersect1d(np.concatenate([np.zeros(0, int), *late]), self.box.free)

    def __repr__(self) -> str:
        return f"<Problem in {', '.join(self.box.inputs)}: {self.description or 'no description'}>"

    def horizon(self, point: Array) -> Array:
        """The t of a query. An equation that may divide by it is read as its limit at t = 0."""
        return point[0] + 1e-12 * self.box.high[0] if self.reads_horizon else point[0]

    def start(self, point: Array) -> Array:
        """The stacked state at which this point's paths start."""
        scope = {**self.constants, **self.box.unpack(point)}
        scope["t"] = scope["horizon"] = self.horizon(point)
        parts = [
            jnp.broadcast_to(self.starts[name](scope), shape) if name in self.starts else scope[name]
            for name, shape in self.states.items()
        ]
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def scope(self, point: Array, state: Array, elapsed: Array | float) -> Scope:
        """All that a coefficient may read on a path from `point` that is at `state` after time `elapsed`."""
        scope = {**self.constants, **self.box.unpack(point)}
        horizon, offset = self.horizon(point), 0
        for name, shape in self.states.items():
            scope[name] = state[offset : (offset := offset + math.prod(shape))].reshape(shape)
        return scope | {"horizon": horizon, "elapsed": elapsed, "t": jnp.maximum(horizon - elapsed, 0.0)}

    def scalar(self, key: str, scope: Scope, apply: Apply = plainly) -> Array:
        """A coefficient that is one number, 0 if the equation lacks it."""
        return jnp.asarray(self.terms[key](scope, apply) if key in self.terms else 0.0, float).reshape(())

    def drift(self, scope: Scope, apply: Apply = plainly) -> Array:
        drift = self.terms["drift"](scope, apply) if "drift" in self.terms else 0.0
        return jnp.broadcast_to(jnp.ravel(jnp.asarray(drift, float)), (self.dimension,))

    def walls(self, scope: Scope) -> Array:
        """One number for each comparison in `inside`, positive inside and 0 on the edge."""
        inside = self.terms["inside"]
        scope = inside.define(scope)
        with located(inside.place):
            return jnp.concatenate([jnp.ravel(evaluate(gap, scope)) for gap in self._gaps])

    def exact(self, point: Array) -> Array:
        """The known solution, for validation and plots only. Beyond the edge it is the boundary value."""
        scope = self.scope(point, self.start(point), 0.0)
        value = self.scalar("exact", scope)
        if "inside" in self.terms:
            return jnp.where((self.walls(scope) > 0).all(), value, self.scalar("boundary", scope))
        return value

    @property
    def has_exact(self) -> bool:
        return isinstance(self.terms.get("exact"), Formula | Function)

    @property
    def can_simulate(self) -> bool:
        """False for a loaded model whose coefficients were Python functions."""
        return all(isinstance(term, Formula | Function) for key, term in self.terms.items() if key != "exact")

    def _check_names(self) -> None:
        sections: dict[str, str] = {}
        for section in ("constants", "state", "parameters", "definitions"):
            for name in getattr(self.document, section):
                if not re.fullmatch(r"[^\W\d]\w{0,63}", name):
                    raise FeynkacError(f"{section}.{name[:70]}: a name is a letter, then letters, digits or _")
                if name in _RESERVED:
                    raise FeynkacError(f"{section}.{name}: the name {name} is reserved; choose another")
                if sections.setdefault(name, section) != section:
                    raise FeynkacError(f"{section}.{name}: the name is already used in [{sections[name]}]")

    def _read_box(self) -> Box:
        document, constants, inputs = self.document, self.constants, []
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

    def _read_formulas(self) -> None:
        document = self.document
        known = list(dict.fromkeys([*self.box.inputs, *document.state, *self.constants, *CLOCKS]))
        self.definitions: Definitions = {}
        for name, text in document.definitions.items():
            self.definitions[name] = Formula(f"definitions.{name}", text, known, self.definitions)
        self.terms: dict[str, Coefficient] = {}
        for key, term in document.equation:
            place = f"equation.{key}"
            if term is absent:
                self.terms[key] = Coefficient(place, (), known, {})
            elif callable(term):
                self.terms[key] = Function(place, term, known, self.definitions)
            elif term is not None:
                self.terms[key] = Formula(place, term, known, self.definitions)
        self._read_training(known)
        self.starts = {
            name: Formula(f"state.{name}.start", entry.start, known, self.definitions)
            for name, entry in document.state.items()
            if entry.start is not None
        }
        for start in self.starts.values():
            for name in sorted(start.reads & {*self.starts, "elapsed"}):
                raise FeynkacError(f"{start.place}: a start is a formula of inputs, and {name} is not one")
        if "t" in self.terms["initial"].reads:
            raise FeynkacError("equation.initial: t is always 0 here; write horizon for the t of the query")
        if "boundary" in self.terms and "inside" not in self.terms:
            raise FeynkacError("equation.boundary: there is no edge for it to hold on; give inside too")
        inside = self.terms.get("inside")
        self._gaps = _gaps(inside.expression, self.definitions) if isinstance(inside, Formula) else []
        self.reads_horizon = any(
            "horizon" in term.reads for key, term in [*self.terms.items(), *self.starts.items()] if key != "exact"
        )

    def _read_training(self, known: list[str]) -> None:
        training = self.document.training
        for key, extra in TRAINING_FORMULAS.items():
            if text := getattr(training, key):
                self.terms[key] = Formula(f"training.{key}", text, [*known, *extra], self.definitions)
        if training.output and "network" not in self.terms["output"].reads:
            raise FeynkacError("training.output: the formula must read network")
        if training.outputs and not training.output:
            raise FeynkacError("training.outputs: there is no formula to read them; give output too")

    def _shape_of(self, compute: Callable[[Array], Value]) -> tuple[int, ...]:
        point = jax.ShapeDtypeStruct((len(self.columns),), np.float64)
        with precision(True):
            return jax.eval_shape(lambda point: jnp.asarray(compute(point)), point).shape

    def _read_states(self) -> None:
        def start_shape(name: str) -> tuple[int, ...]:
            found = self._shape_of(
                lambda point: self.starts[name]({**self.constants, **self.box.unpack(point), "horizon": point[0]})
            )
            with located(f"state.{name}"):
                shape = read_shape(self.document.state[name], self.constants) or found
                if found not in ((), shape):
                    raise FeynkacError(f"start has {describe_shape(found)}, but shape is {list(shape)}")
            return shape

        self.states = {
            name: start_shape(name) if name in self.starts else self.box.inputs[name].shape
            for name in self.document.state
        }
        """The shape of each state, in stacking order."""
        self.dimension = sum(map(math.prod, self.states.values()))
        if self.dimension > MAX_STATES:
            raise FeynkacError(f"state: there are {self.dimension:,} components; the limit is {MAX_STATES:,}")

    def _check_shapes(self) -> None:
        def shape_of(term: Callable[[Scope], Value]) -> tuple[int, ...]:
            def at(point: Array) -> Value:
                network = jnp.full(self.document.training.outputs or (), point[0])
                return term({**self.scope(point, self.start(point), point[0]), "network": network, "u": point[0]})

            return self._shape_of(at)

        def every_definition(scope: Scope) -> Value:
            scope = dict(scope)
            for name, definition in self.definitions.items():
                with located(definition.place):
                    scope[name] = evaluate(definition.expression, scope)
            return 0.0

        shape_of(every_definition)
        shapes = {key: shape_of(term) for key, term in self.terms.items() if type(term) is not Coefficient}
        shapes.pop("inside", None)
        self.features = math.prod(shapes["features"]) if "features" in shapes else len(self.box.free)
        """How many numbers describe a point to the network."""
        n = self.dimension
        diffusion = shapes.get("diffusion", ())
        m = self.noises = diffusion[1] if len(diffusion) == 2 else n
        for key, shape in shapes.items():
            if key == "drift":
                stacked = (len(self.states), *next(iter(self.states.values())))
                alike = len(set(self.states.values())) == 1
                fits = shape in ((), (n,)) or (alike and shape in (stacked, stacked[1:]) and math.prod(shape) == n)
                wanted = f"a number or shape [{n}], one entry for each state"
            elif key == "diffusion":
                fits = shape in ((), (n,), (n, m))
                wanted = f"a number, shape [{n}] for a diagonal, or shape [{n}, noises]"
            elif key == "features":
                fits, wanted = len(shape) < 2 and self.features <= MAX_COLUMNS, "a list of numbers"
            elif key == "correlation":
                fits = shape in ((), (m, m)) or "diffusion" not in shapes
                wanted = f"a number or shape [{m}, {m}], as there are {m} noises"
            else:
                fits, wanted = math.prod(shape) == 1, "one number (reduce it with sum, mean, max or an index)"
            if not fits:
                raise FeynkacError(f"{self.terms[key].place}: it has {describe_shape(shape)}, but must be {wanted}")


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

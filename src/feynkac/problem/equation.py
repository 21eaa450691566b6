"""All that makes u what it is: inputs, states and coefficients."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.errors import FeynkacError, located, suggest
from feynkac.precision import precision
from feynkac.problem import curves
from feynkac.problem.box import Box, read_input, read_shape
from feynkac.problem.events import read_events
from feynkac.problem.fingerprints import Fingerprints, differing, take_fingerprints
from feynkac.problem.formula import (
    Apply,
    ByState,
    Coefficient,
    Definitions,
    Formula,
    Function,
    Scope,
    absent,
    is_missing,
    is_stored,
    plainly,
    stacked,
)
from feynkac.problem.names import CLOCKS, NO_HORIZON
from feynkac.problem.operations import Value, describe_shape
from feynkac.problem.outputs import PAYMENTS, shape_of_solution, with_one_output
from feynkac.problem.schema import Document, Entry
from feynkac.problem.shapes import check_shapes, payments, payments_on_walls, term_shapes
from feynkac.problem.stationary import check_stationary
from feynkac.problem.walls import Walls, comparisons, entries_of, gaps_of, short_form

MAX_STATES = 5_000
_MAY_READ_U = ("killing", "source")
_NO_TIME = "time is missing; give it, or leave out equation.initial too for the stationary solution"

Point = Float[Array, " columns"]
"""Every column of every input: t, then states, then parameters."""
State = Float[Array, " states"]
"""All states, stacked."""
Scalar = Float[Array, ""]
Time = Scalar | float


class Equation:
    """∂u/∂t = ½ trace(D R Dᵀ ∇²u) + drift · ∇u − killing · u + source, with u(x, 0) = initial(x).

    What reads u itself is kept apart: the `reaction`, `exercise` and the events that are a choice. Paths on their own
    follow the linear equation that is left.
    """

    def __init__(self, document: Document, whole: "Equation | None" = None):
        """For one of several outputs, `whole` is the equation of them all."""
        self.document, self._whole = document, whole
        self.stationary = document.time is None
        """Whether there is no horizon, so that paths run until they are stopped."""
        self.reads_horizon = False
        self._constants = {**document.constants, "pi": math.pi}
        self.parameters = list(document.parameters)
        self.box = self._read_box(document)
        self.columns = self.box.columns
        self.names = list(dict.fromkeys([*self.box.inputs, *document.state, *self._constants, *CLOCKS]))
        """All that a formula may read, beside definitions."""
        self.definitions: Definitions = {}
        for name, text in document.definitions.items():
            self.definitions[name] = Formula(f"definitions.{name}", text, [*self.names, "u"], self.definitions)
        self.starts = {
            name: Formula(f"state.{name}.start", entry.start, self.names, self.definitions)
            for name, entry in document.state.items()
            if entry.start is not None
        }
        for start in self.starts.values():
            if others := sorted(start.reads & {*self.starts, "elapsed", "u"}):
                raise FeynkacError(f"{start.place}: a start is a formula of inputs, and {others[0]} is not one")
        self.states = {name: self._state_shape(name, document) for name in document.state}
        """The shape of each state, in stacking order."""
        self.dimension = sum(map(math.prod, self.states.values()))
        if self.dimension > MAX_STATES:
            raise FeynkacError(f"state: there are {self.dimension:,} components; the limit is {MAX_STATES:,}")
        self.owners = np.repeat(list(self.states), [math.prod(shape) for shape in self.states.values()])
        """The name of the state that each component belongs to."""
        given: dict[str, Any] = {key: term for key, term in document.equation if term is not None and key != "exact"}
        absorbing, reflecting = entries_of(document)
        self.absorbing = Walls(self, absorbing) if absorbing else None
        """Those of `[[walls]]`. They also make `inside` and `boundary`."""
        self.reflecting = Walls(self, reflecting) if reflecting else None
        given |= short_form(list(absorbing.values())) if absorbing else {}
        if self.stationary == ("initial" in given):
            raise FeynkacError(_NO_TIME if self.stationary else "equation.initial is missing")
        self.terms = {
            key: self._read_term(key, term) for key, term in (given | {"initial": given.get("initial", "0")}).items()
        }
        self.terms.setdefault("diffusion", self._read_term("diffusion", {}))
        """The keys of `[equation]`, but for the `reaction`. The diffusion is always there."""
        self.reaction = {
            key: self.terms.pop(key) for key in _MAY_READ_U if key in given and "u" in self.terms[key].reads
        }
        """`killing` and `source`, if they read u."""
        self._check_reads()
        # Before `boundary`, which joins the walls' values, would fail on lists of different lengths.
        shape_of_solution(payments_on_walls(self), document.outputs)
        self.shapes = term_shapes(self)
        self.events, self.calendars = read_events(self, document.events)
        self.jumps = [event for event in self.events if event.rate and not event.side]
        self.dated_choices = [event for event in self.events if event.side and not event.rate]
        self.random_choices = [event for event in self.events if event.side and event.rate]
        self.reads_horizon = any("horizon" in term.reads for term in (*self.written.values(), *self.starts.values()))
        self.noisy = self._noisy_components()
        """If the diffusion is by state, the components that its noises drive."""
        diffusion = self.shapes.get("diffusion", ())
        self.noises = len(self.noisy) or (diffusion[1] if len(diffusion) == 2 else self.dimension)
        self.shape = shape_of_solution(payments(self), document.outputs)
        """Of u."""
        check_shapes(self)
        if self.stationary:
            check_stationary(self)

    def coefficient(self, place: str, term: Any, *own_names: str) -> Coefficient:
        """A formula or a Python function that may read this equation's names, and its own."""
        if term is absent:
            return Coefficient(place, (), self.names, {})
        if callable(term):
            found: Coefficient = Function(place, term, [*self.names, *own_names], self.definitions)
        else:
            found = Formula(place, term, [*self.names, *own_names, "u"], self.definitions)
        if "u" in found.reads and "u" not in own_names:
            raise FeynkacError(f"{place}: it reads u, which only source and killing may")
        return found

    @cached_property
    def written(self) -> dict[str, Coefficient]:
        """Every formula and function of `[equation]` and the events but dates, by keys such as `events.0.pay`."""
        found: dict[str, Coefficient] = {}
        for key, term in (self.terms | self.reaction).items():
            found |= (
                {f"{key}.{name}": each for name, each in term.parts.items()}
                if isinstance(term, ByState)
                else {key: term}
            )
        for number, event in enumerate(self.events):
            found |= {f"events.{number}.{key}": term for key, term in event.written.items()}
        return found | (self.reflecting.written if self.reflecting else {})

    @property
    def whole(self) -> "Equation":
        return self._whole or self

    @cached_property
    def outputs(self) -> list["Equation"]:
        """The equation of each output."""
        if not self.shape:
            return [self]
        lists = {term.place for term, shape in payments(self).items() if shape == self.shape}
        lists -= {"equation.boundary"} if self.absorbing else set()
        return [Equation(with_one_output(self.document, lists, k), self) for k in range(self.shape[0])]

    def for_each_output(self, value: Value) -> Array:
        value = jnp.asarray(value, float)
        return jnp.broadcast_to(value.reshape(()) if value.size == 1 else value, self.shape)

    @property
    def constants(self) -> Scope:
        return {name: np.array(value, float) for name, value in self._constants.items()}

    @property
    def functions(self) -> list[str]:
        """The keys of the coefficients that are not formulas."""
        return [key for key, term in self.written.items() if not is_stored(term)]

    @property
    def missing(self) -> list[str]:
        """Of a loaded model, the keys of the coefficients that were Python functions."""
        return [key for key, term in self.written.items() if is_missing(term)]

    @property
    def can_simulate(self) -> bool:
        return not self.missing

    @property
    def along_paths(self) -> list[Coefficient]:
        """The coefficients that are read all along a path."""
        terms = [term for key, term in self.terms.items() if key != "initial"]
        terms += self.reflecting.written.values() if self.reflecting else ()
        return [*terms, *self.reaction.values(), *(event.rate for event in self.events if event.rate)]

    @property
    def has_choices(self) -> bool:
        """Whether someone may choose when to stop."""
        return "exercise" in self.terms or any(event.side for event in self.events)

    @property
    def reacts(self) -> bool:
        """Whether u changes at a rate that reads u."""
        return bool(self.reaction or self.random_choices)

    @property
    def reads_solution(self) -> bool:
        """If so, paths alone do not give u."""
        return self.has_choices or self.reacts

    @property
    def payoff_only_columns(self) -> np.ndarray:
        """The positions of the free columns that matter only at a path's end, as a strike does."""
        unread = [self.box.positions[name].ravel() for name in self._payoff_only]
        return np.intersect1d(np.concatenate([np.zeros(0, int), *unread]), self.box.free)

    @property
    def pays_boundary_last(self) -> bool:
        """Whether `boundary` reads such a column. Paths then keep only their weight on it, until their end."""
        return "boundary" in self.terms and not self.terms["boundary"].reads.isdisjoint(self._payoff_only)

    @cached_property
    def _payoff_only(self) -> list[str]:
        if self.reads_solution:
            return []
        steady = "boundary" in self.terms and self.terms["boundary"].reads.isdisjoint(["t", "elapsed", *self.states])
        earlier = [term for key, term in self.written.items() if key not in ("initial", "boundary")[: 1 + steady]]
        earlier += [*self.starts.values(), *(calendar.dates for calendar in self.calendars)]
        read = {name for term in earlier for name in term.reads}
        return [name for name in self.parameters if name not in read and not self.box.inputs[name].fixed]

    @cached_property
    def noisy_states(self) -> frozenset[str]:
        """Those that chance may spread, directly or through others. A flag that conditions set is not one."""
        diffusion, drift = self.terms["diffusion"], self.terms.get("drift")
        listed = {name for name, input in self.box.inputs.items() if input.values}
        found = set(diffusion.parts) if isinstance(diffusion, ByState) else {*self.states} - listed
        movers = list(drift.parts.items()) if isinstance(drift, ByState) else [(n, drift) for n in self.states if drift]
        for event in self.events:
            movers += event.sets.items()
            by_chance = {*event.draws, *(self.states if event.rate or event.when else ())}
            found |= {name for name, term in event.sets.items() if term.reads & by_chance} - listed
        while fresh := {name for name, term in movers if term.reads & found} - found - listed:
            found |= fresh
        return frozenset(found)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """What the Python functions computed when they were first used."""
        keys = [key for key, term in self.written.items() if isinstance(term, Function)]
        return take_fingerprints(self, keys) if keys else {}

    @property
    def curve_hint(self) -> str:
        """To end a message about a value that is not finite."""
        uses_curves = any(term.calls(curves.FUNCTIONS) for term in self.written.values())
        return "; a curve is not finite where its knots or edges fall" * uses_curves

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

    def spent(self, point: Point) -> Time:
        """What `elapsed` reads where this point's paths start."""
        return 0.0

    def start(self, point: Point) -> State:
        """The stacked state at which this point's paths start."""
        scope = {**self.constants, **self.box.unpack(point)}
        scope["t"] = scope["horizon"] = self.horizon(point)
        return self.stack(scope | {name: start(scope) for name, start in self.starts.items()})

    def stack(self, values: Scope) -> State:
        return stacked(values, self.states)

    def date_tolerance(self, dtype: Any) -> float:
        """Times that are closer than this are one date. It allows for nine decimals, and for rounding to `dtype`."""
        longest = float(self.box.high[0])
        return max(2e-9 * max(longest, min(1000 * longest, 1)), 4 * float(np.finfo(dtype).eps) * longest)

    def counts(self, elapsed: Any, horizon: Any, dtype: Any) -> Any:
        """Which dates lie after a path's start, up to and including its end."""
        tolerance = self.date_tolerance(dtype)
        return (elapsed > tolerance) & (elapsed <= horizon + tolerance) & (horizon > tolerance)

    def scope(self, point: Point, state: State, elapsed: Time) -> Scope:
        """All that a coefficient may read on a path from `point` that is at `state` after time `elapsed`."""
        scope = {**self.constants, **self.box.unpack(point)}
        horizon, offset = self.horizon(point), 0
        for name, shape in self.states.items():
            scope[name] = state[offset : (offset := offset + math.prod(shape))].reshape(shape)
        return scope | {"horizon": horizon, "elapsed": elapsed, "t": jnp.maximum(horizon - elapsed, 0.0)}

    def scalar(self, key: str, scope: Scope, apply: Apply = plainly) -> Scalar:
        """A coefficient that is one number, or a payment with one for each output. 0 if the equation lacks it."""
        value = jnp.asarray(self.terms[key](scope, apply) if key in self.terms else 0.0, float)
        return self.for_each_output(value) if key in PAYMENTS else value.reshape(())

    def final(self, scope: Scope) -> Scalar:
        """u at t = 0."""
        return self._or_exercise(self.scalar("initial", scope), scope)

    def on_wall(self, scope: Scope, apply: Apply = plainly) -> Scalar:
        """What a path gets that runs into a wall. It can exercise just before."""
        return self._or_exercise(self.scalar("boundary", scope, apply), scope)

    def on_walls(self, point: Point, feet: Array, times: Array, apply: Apply = plainly) -> Array:
        """The same for each absorbing wall, at its own row of these states and times."""
        scope_at = partial(self.scope, point)
        if self.absorbing is None:
            return jax.vmap(lambda *foot: self.on_wall(scope_at(*foot), apply))(feet, times)
        values = self.absorbing.at_feet("value", scope_at, feet, times, apply=apply)
        return jax.vmap(lambda value, *foot: self._or_exercise(value, scope_at(*foot)))(values, feet, times)

    def _or_exercise(self, value: Scalar, scope: Scope) -> Scalar:
        return jnp.maximum(value, self.scalar("exercise", scope)) if "exercise" in self.terms else value

    def growth(self, scope: Scope, u: Scalar, normals: Float[Array, " draws"]) -> Scalar:
        """All of ∂u/∂t that reads u. The normals make the draws of choices that come at a rate."""
        rates = {key: jnp.asarray(term({**scope, "u": u}), float).reshape(()) for key, term in self.reaction.items()}
        total = rates.get("source", 0.0) - rates.get("killing", 0.0) * u
        for event in self.random_choices:
            own = {**scope, **event.drawn(normals)}
            gain = event.side * jnp.maximum(event.side * (event.payment(own) - u), 0.0)
            total += event.intensity(scope) * jnp.where(event.holds(own), gain, 0.0)
        return total

    def drift(self, scope: Scope, apply: Apply = plainly) -> State:
        drift = self.terms["drift"](scope, apply) if "drift" in self.terms else 0.0
        return jnp.broadcast_to(jnp.ravel(jnp.asarray(drift, float)), (self.dimension,))

    def walls(self, scope: Scope) -> Float[Array, " walls"]:
        """One number for each absorbing wall, positive inside and 0 on it."""
        return self.absorbing.gaps(scope) if self.absorbing else gaps_of(cast(Formula, self.terms["inside"]), scope)

    def is_inside(self, scope: Scope) -> Array | bool:
        return (self.walls(scope) > 0).all() if "inside" in self.terms else True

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
        clock = {"t": document.time.t} if document.time else {NO_HORIZON: Entry(value=1)}
        sections = {"time": clock, "state": document.state, "parameters": document.parameters}
        for section, entries in sections.items():
            for name, entry in entries.items():
                with located(f"{section}.{name}"):
                    if entry.start is None:
                        inputs.append(read_input(name, entry, constants))
                    elif section != "state":
                        raise FeynkacError("only a state can have a start")
                    elif (entry.range, entry.value, entry.values) != (None,) * 3:
                        raise FeynkacError("a state with a start is no input, so it takes no range or value")
        time = inputs[0]
        if time.shape or time.low < 0 or time.high == 0:
            raise FeynkacError("time.t: t is one number, whose range starts at 0 or later and ends after 0")
        return Box(inputs)

    def _read_term(self, key: str, term: Any) -> Coefficient:
        place = f"equation.{key}"
        if not isinstance(term, dict):
            return self.coefficient(place, term, *["u"] * (key in _MAY_READ_U))
        if unknown := [name for name in term if name not in self.states]:
            raise FeynkacError(f"{place}: there is no state {unknown[0]}; {suggest(unknown[0], self.states)}")
        parts = {name: self.coefficient(f"{place}.{name}", term[name]) for name in self.states if name in term}
        return ByState(place, parts, self.states)

    def _noisy_components(self) -> np.ndarray:
        diffusion = self.terms["diffusion"]
        if not isinstance(diffusion, ByState):
            return np.zeros(0, int)
        if not diffusion.parts and "correlation" in self.terms:
            raise FeynkacError("equation.correlation: there is no noise to correlate; give diffusion too")
        # With no diffusion there is one idle noise, so that no array is empty.
        return np.flatnonzero(np.isin(self.owners, list(diffusion.parts))) if diffusion.parts else np.zeros(1, int)

    def _check_reads(self) -> None:
        if isinstance(inside := self.terms.get("inside"), Formula):
            comparisons(inside)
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
            shape = read_shape(document.state[name].shape, self.constants) or found
            if found not in ((), shape):
                raise FeynkacError(f"start has {describe_shape(found)}, but shape is {list(shape)}")
        return shape

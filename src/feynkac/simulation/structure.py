"""What can be proved about a problem's coefficients from their operations, for every state and input."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Equation
from feynkac.simulation.graph import JUMPS, Graph, Node, TooLarge, compute

UNBIASED = math.inf
"""The weak order of a part whose steps may have any length."""

_MOST_OPERATIONS = 1_500_000
_KEYS = ("drift", "diffusion", "correlation", "killing", "source")
_ANY_DEGREE = 0b1111


@dataclass(frozen=True, slots=True)
class Dependence:
    """How a number depends on the state and on the time along a path."""

    degrees: int = 0
    """Bit k is set if it may have a term of degree k in the state. Bit 3 stands for all else."""
    states: int = 0
    """Bit i is set if it may depend on component i."""
    clock: bool = False

    def __or__(self, other: "Dependence") -> "Dependence":
        return Dependence(self.degrees | other.degrees, self.states | other.states, self.clock or other.clock)

    @property
    def affine(self) -> bool:
        return self.degrees <= 0b11 and not self.clock

    @property
    def constant(self) -> bool:
        return not self.states and not self.clock


Facts = Callable[[Any], Dependence]
"""Of a graph's node, or of a constant."""


def union(parts: Iterable[Dependence]) -> Dependence:
    return reduce(Dependence.__or__, parts, Dependence())


def pattern(rows: list[Dependence]) -> np.ndarray:
    """Which rows may depend on which components."""
    return np.array([[row.states >> column & 1 for column in range(len(rows))] for row in rows], bool)


def separate(rows: list[Dependence]) -> bool:
    """Whether each row depends on no component but its own."""
    return all(row.states in (0, 1 << i) for i, row in enumerate(rows))


@dataclass(frozen=True)
class Structure:
    drift: list[Dependence]
    diffusion: list[Dependence]
    """One entry for each row."""
    correlation: Dependence
    killing: Dependence
    source: Dependence
    diagonal: bool
    """Whether each component has a noise of its own, before correlation."""
    operations: int
    """Roughly how many operations one evaluation of all coefficients takes, beside those that all paths share."""
    rooted: tuple[int, ...] = ()
    """For each polynomial whose root is a factor of its own component's noise, that component."""
    radicands: Callable[[Array, Array], Array] | None = None
    """Those polynomials at a point, with every component set to one number."""
    jumping: frozenset[str] = frozenset()
    """The coefficients that may jump as the state moves."""
    variance: int | None = None
    """The component, if there is one, whose root times a constant is every entry of the diffusion, and in which the
    drift is affine, while no coefficient reads another. That is so once the `logarithmic` ones are in logarithms."""
    logarithmic: tuple[int, ...] = ()
    dying: tuple[int, ...] = ()
    """The rooted components whose noise and drift both vanish at 0, so that they stay there once they reach it."""

    @property
    def still(self) -> np.ndarray:
        """Which components have neither drift nor noise, so that only events change them."""
        rows = zip(self.drift, self.diffusion, strict=True)
        return np.array([not (drift.degrees or noise.degrees) for drift, noise in rows])


def coefficients(equation: Equation, point: Array, state: Array, elapsed: Array) -> list[Array]:
    """In the order of `_KEYS`."""
    scope = equation.scope(point, state, elapsed)
    matrices = [equation.terms[key](scope) if key in equation.terms else 0.0 for key in ("diffusion", "correlation")]
    scalars = [equation.scalar(key, scope) for key in ("killing", "source")]
    return [equation.drift(scope), *(jnp.asarray(matrix, float) for matrix in matrices), *scalars]


def analyse(equation: Equation) -> Structure:
    n = equation.dimension
    try:
        graph = graph_of(equation, partial(coefficients, equation))
    except TooLarge:
        return _from_names(equation)

    point, state, elapsed = graph.inputs
    fact = facts_of(graph)
    drift, diffusion, correlation, killing, source = graph.outputs
    rows = diffusion if diffusion.ndim == 2 else np.broadcast_to(diffusion, (n,))[:, None]
    diagonal = diffusion.ndim < 2 or (
        diffusion.shape == (n, n) and all(i == j or not fact(e).degrees for (i, j), e in np.ndenumerate(rows))
    )
    roots = _vanishing_roots(graph.needed(diffusion.flat), fact)
    polynomials = []
    for i, row in enumerate(rows):
        # A bound is where all of a component's own noise vanishes.
        factors = [roots.get(entry, frozenset()) for entry in row if fact(entry).degrees]
        shared = frozenset.intersection(*factors) if factors else frozenset()
        polynomials += (
            [node for node in graph.needed(shared) if node in shared and fact(node).states == 1 << i] if shared else []
        )
    needed = graph.needed(polynomials)

    def radicands(at: Array, component: Array) -> Array:
        values = dict.fromkeys(state, component) | {elapsed.item(): jnp.zeros_like(component)}
        values |= {leaf: at[i] for i, leaf in enumerate(point) if leaf in needed}
        compute(needed, values)
        return jnp.stack([values[polynomial] for polynomial in polynomials])

    rooted = tuple(fact(polynomial).states.bit_length() - 1 for polynomial in polynomials)
    variance, logarithmic = _variance_and_logarithms(equation, graph, fact, rows, rooted)
    moving = sum(1 << i for i, row in enumerate(rows) if any(fact(entry).degrees for entry in (drift[i], *row)))
    return Structure(
        drift=[fact(entry) for entry in drift],
        diffusion=[union(map(fact, row)) for row in rows],
        correlation=union(map(fact, correlation.flat)),
        killing=fact(killing.item()),
        source=union(map(fact, source.flat)),
        diagonal=diagonal,
        operations=sum(bool(fact(node).states) for node in graph.nodes) + rows.size,
        rooted=rooted,
        radicands=radicands if polynomials else None,
        jumping=frozenset(
            key
            for key, output in zip(_KEYS, graph.outputs, strict=True)
            if any(node.operation in JUMPS and fact(node).states & moving for node in graph.needed(output.flat))
        ),
        variance=variance,
        logarithmic=logarithmic,
        dying=tuple(
            i
            for i, polynomial in zip(rooted, polynomials, strict=True)
            if not (fact(polynomial).degrees | fact(drift[i]).degrees) & 1 and fact(drift[i]).states in (0, 1 << i)
        ),
    )


def _variance_and_logarithms(
    equation: Equation, graph: Graph, fact: Facts, rows: np.ndarray, rooted: tuple[int, ...]
) -> tuple[int | None, tuple[int, ...]]:
    """See `Structure.variance`. A component has a logarithm if its own drift and noise are proportional to it."""
    if len(set(rooted)) != 1:
        return None, ()
    variance, drift, logarithmic = 1 << rooted[0], graph.outputs[0], []
    powers = _powers(graph.nodes, fact, ~variance)
    for i, row in enumerate(rows):
        entries = [entry for entry in (drift[i], *row) if fact(entry).degrees]
        if others := union(map(fact, entries)).states & ~variance:
            if others != 1 << i or any(powers.get(entry) != 1 for entry in entries):
                return None, ()
            logarithmic.append(i)
    if logarithmic:
        at_one = np.isin(np.arange(len(rows)), logarithmic)
        graph = graph_of(equation, lambda at, x, time: coefficients(equation, at, jnp.where(at_one, 1.0, x), time))
        fact = facts_of(graph)
    drift, diffusion = graph.outputs[:2]
    powers = _powers(graph.nodes, fact, variance)
    rooted_noise = all(powers.get(entry) == 0.5 for entry in diffusion.flat if fact(entry).degrees)
    return (rooted[0], tuple(logarithmic)) if rooted_noise and union(map(fact, drift)).affine else (None, ())


def facts_of(graph: Graph) -> Facts:
    _, state, elapsed = graph.inputs
    leaves = {leaf: Dependence(0b10, 1 << i) for i, leaf in enumerate(state)}
    return propagate(graph, leaves | {elapsed.item(): Dependence(0b01, clock=True)})


def graph_of(equation: Equation, function: Callable[[Array, Array, Array], Any]) -> Graph:
    """Of a function of a point, a state and the time elapsed."""
    shapes = [(len(equation.columns),), (equation.dimension,), ()]
    arguments = (jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in shapes)
    return Graph(function, *arguments, limit=_MOST_OPERATIONS)


def propagate(graph: Graph, facts: dict[Node, Dependence]) -> Facts:
    """Add every node to `facts`, which holds the leaves that vary. The result looks up a node or a constant."""

    def fact(entry: Any) -> Dependence:
        return facts[entry] if isinstance(entry, Node) else Dependence(int(entry != 0))

    for node in graph.nodes:
        if node not in facts:
            facts[node] = _derive(node, [fact(argument) for argument in node.arguments])
    return fact


def _from_names(equation: Equation) -> Structure:
    """What the names that coefficients read show, for an equation that is too large to take apart."""
    n = equation.dimension

    def of(key: str) -> Dependence:
        reads = equation.terms[key].reads if key in equation.terms else frozenset()
        moves, clock = bool(reads & {*equation.states}), bool(reads & {"t", "elapsed"})
        return Dependence(_ANY_DEGREE if moves else 0b01, ((1 << n) - 1) * moves, clock)

    drift, diffusion, *others = map(of, _KEYS)
    diagonal = len(equation.shapes["diffusion"]) < 2
    return Structure([drift] * n, [diffusion] * n, others[0], others[1], others[2], diagonal, _MOST_OPERATIONS)


def _times(left: int, right: int) -> int:
    product = reduce(int.__or__, (left << k for k in range(4) if right >> k & 1), 0)
    return product if product < 0b1000 else _ANY_DEGREE


def _derive(node: Node, arguments: list[Dependence]) -> Dependence:
    whole, degrees = union(arguments), [argument.degrees for argument in arguments]
    if not whole.states:
        found = 0b01
    elif node.operation in ("add", "sub", "neg"):
        found = whole.degrees
    elif node.operation == "mul":
        found = _times(*degrees)
    elif node.operation == "square" or (node.operation == "integer_pow" and node.parameters["y"] == 2):
        found = _times(degrees[0], degrees[0])
    elif (node.operation == "integer_pow" and node.parameters["y"] == 1) or (
        node.operation == "div" and not arguments[1].states
    ):
        found = degrees[0]
    elif node.operation == "select_n" and not arguments[0].states:
        found = union(arguments[1:]).degrees
    else:
        found = _ANY_DEGREE
    return Dependence(found, whole.states, whole.clock)


def _powers(nodes: list[Node], fact: Facts, states: int) -> dict[Any, float]:
    """The exponent of each node that is a power of these components, times what reads none of them. Else NaN."""
    powers: dict[Any, float] = {}
    for node in nodes:
        # A literal 0 goes with any power, as in max(v, 0).
        parts = [powers.get(argument, 0.0) for argument in node.arguments if fact(argument).degrees] or [0.0]
        if fact(node).clock:
            powers[node] = math.nan
        elif not fact(node).states & states:
            powers[node] = 0.0
        elif node.operation == "leaf":
            powers[node] = 1.0
        elif node.operation in ("mul", "div"):
            powers[node] = parts[0] + parts[-1] * (1 if node.operation == "mul" else -1)
        elif node.operation == "sqrt" or (node.operation == "pow" and node.arguments[1] == 0.5):
            powers[node] = 0.5 if parts[0] == 1 else math.nan
        else:
            alike = node.operation in ("add", "sub", "neg") or (node.operation == "max" and len(parts) == 1)
            powers[node] = parts[0] if alike and parts[0] == parts[-1] else math.nan
    return powers


def _vanishing_roots(nodes: list[Node], fact: Facts) -> dict[Any, frozenset[Node]]:
    """For each node, the polynomials of degree 1 or 2 in one component that make it vanish like their root."""
    zeros: dict[Any, frozenset[Node]] = {}
    roots: dict[Any, frozenset[Node]] = {}
    for node in nodes:
        for found in (zeros, roots):
            parts = [found.get(argument, frozenset()) for argument in node.arguments]
            positive_part = node.operation == "max" and not all(fact(each).degrees for each in node.arguments)
            if node.operation == "mul" or positive_part:
                found[node] = parts[0] | parts[1]
            elif node.operation in ("add", "sub"):
                found[node] = parts[0] & parts[1]
            elif node.operation in ("div", "neg", "abs", "integer_pow"):
                found[node] = parts[0]
            elif node.operation in ("sqrt", "pow"):
                found[node] = zeros.get(node.arguments[0], frozenset())
        if fact(node).degrees <= 0b111 and fact(node).states.bit_count() == 1:
            zeros[node] = frozenset([node])
    return roots

"""What can be proved about events, as `structure` does for the coefficients."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.problem.equation import Equation
from feynkac.problem.formula import Scope
from feynkac.simulation.graph import Node, TooLarge
from feynkac.simulation.structure import Dependence, Structure, coefficients, facts_of, graph_of, propagate, union


def sole_components(
    equation: Equation, structure: Structure, read: Callable[[Scope], Array], proportional: bool = False
) -> np.ndarray | None:
    """If each entry of a vector is affine in just one moving component, or even `proportional` to it, those."""
    try:
        graph = graph_of(equation, lambda *arguments: read(equation.scope(*arguments)))
    except TooLarge:
        return None
    leaves = zip(graph.inputs[1], structure.still, strict=True)
    fact = propagate(graph, {leaf: Dependence(0b10, 1 << i) for i, (leaf, still) in enumerate(leaves) if not still})
    facts = [fact(entry) for entry in graph.outputs[0]]
    if all(each.affine and each.states.bit_count() == 1 and not (proportional and each.degrees & 1) for each in facts):
        return np.array([each.states.bit_length() - 1 for each in facts])
    return None


def is_affine(equation: Equation, read: Callable[[Scope], Array]) -> bool:
    """Whether each entry of a vector is affine in the state, and reads no clock."""
    try:
        graph = graph_of(equation, lambda *arguments: read(equation.scope(*arguments)))
    except TooLarge:
        return False
    return union(map(facts_of(graph), graph.outputs[0])).affine


def jumps_commute(equation: Equation) -> bool:
    """Whether it makes no difference when in a step the jumps come, so that they can all be taken at its end.

    So it is if they come at constant rates, and each only shifts a state that no coefficient reads, or scales one
    whose own coefficients are proportional to it and that no other reads.
    """
    if not equation.jumps or "inside" in equation.terms or equation.reflecting:
        return False
    along_path = {"t", "elapsed", *equation.states}
    for event in equation.jumps:
        if event.pay or event.stop or any(term.reads & along_path for term in (event.rate, event.when) if term):
            return False
    try:
        return all(_commutes(equation, name) for name in {name for event in equation.jumps for name in event.sets})
    except TooLarge:
        return False


def _commutes(equation: Equation, name: str) -> bool:
    events = [event for event in equation.jumps if name in event.sets]
    if any(event.sets[name].reads & ({"t", "elapsed", *equation.states} - {name}) for event in events):
        return False
    own = np.flatnonzero(equation.owners == name).tolist()

    def terms(point: Array, state: Array, elapsed: Array) -> list[Array]:
        scope = equation.scope(point, state, elapsed)
        # Any number that varies will do for the draws.
        after = [e.state_after({**scope, **e.drawn(jnp.full(e.width, elapsed))})[own[0] : own[-1] + 1] for e in events]
        return [*coefficients(equation, point, state, elapsed), jnp.stack(after)]

    graph = graph_of(equation, terms)
    leaves = graph.inputs[1]
    fact = propagate(graph, {leaves[i]: Dependence(0b10, 1 << i) for i in own})
    drift, diffusion, *others, after = graph.outputs
    if any(fact(entry).states for output in others for entry in output.flat):
        return False
    rows = diffusion if diffusion.ndim == 2 else np.broadcast_to(diffusion, drift.shape)[:, None]
    facts = [union(map(fact, (drift[i], *row))) for i, row in enumerate(rows)]
    jumped = [(i, entry) for row in after for i, entry in zip(own, row, strict=True)]

    def is_shifted(entry: Any, leaf: Node) -> bool:
        if entry is leaf or not isinstance(entry, Node) or entry.operation not in ("add", "sub"):
            return entry is leaf
        first, second = entry.arguments
        kept, added = (second, first) if entry.operation == "add" and fact(second).states else (first, second)
        return is_shifted(kept, leaf) and not fact(added).states

    def is_proportional(found: Dependence, i: int) -> bool:
        return (found.degrees, found.states) in ((0, 0), (0b10, 1 << i))

    if all(is_shifted(entry, leaves[i]) for i, entry in jumped):
        return not union(facts).states
    scaled = all(is_proportional(fact(entry), i) for i, entry in jumped)
    return scaled and all(is_proportional(each, i) if i in own else not each.states for i, each in enumerate(facts))

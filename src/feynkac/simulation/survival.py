"""Smoothing an event that stops paths at a threshold, by conditioning each step on survival.

Along one direction of a step's noise, an exact scheme crosses each of the condition's thresholds at a known place. So
the step is taken twice, once among the paths that stop and once among those that go on, and each is weighted by its
chance (Glasserman and Staum 2001). The mean is the same, and a path's value no longer jumps.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.problem.conditions import INEQUALITIES, by_component, gap
from feynkac.problem.equation import Equation, Scalar, State
from feynkac.problem.events import Event
from feynkac.problem.formula import Apply, Formula, Scope, evaluate, plainly
from feynkac.problem.syntax import Expression
from feynkac.simulation.event_structure import sole_components
from feynkac.simulation.grid import Span
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.noise import Normals
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.exact import Straight
from feynkac.simulation.structure import Structure

# Noise of more standard deviations than this is taken as it is, since ranks have few digits left out there.
_CORE = 4.5
# With more, steps are so short that the smoothed value is still steep, and its noise falls by less than its cost rises.
_MOST_DATES = 32


class Branch(NamedTuple):
    chance: Scalar
    normals: Normals


@dataclass(frozen=True)
class Thresholds:
    """A condition that holds where `every` one of some comparisons does, or else where any does."""

    event: Event
    when: Formula
    every: bool
    gaps: list[Expression]
    """Each entry is affine in one component that noise moves."""
    components: np.ndarray
    steady: list[Expression]
    """The parts that read no such component."""

    def read(self, expressions: list[Expression], scope: Scope) -> Float[Array, " entries"]:
        return _entries(self.when, expressions, scope, self.event.apply)


def find_thresholds(equation: Equation, structure: Structure, scheme: type[Scheme]) -> Thresholds | None:
    """Of the first event that stops paths, if it can be smoothed and that pays."""
    if equation.jumps or equation.reflecting or not issubclass(scheme, Straight):
        return None
    # With several noises, a second branch or another condition's steps cost more than smoothing gains.
    if equation.noises > 1 and any(event.pay or (event.when and not event.stop) for event in equation.events):
        return None
    changed: set[str] = set()
    for event in equation.events:
        when = event.when
        if event.stop and isinstance(when, Formula) and when.reads.isdisjoint({*changed, *event.draws}):
            few = equation.calendars[event.calendar or 0].size <= _MOST_DATES
            return _take_apart(event, when, structure) if few else None
        changed |= event.sets.keys()
    return None


def _take_apart(event: Event, when: Formula, structure: Structure) -> Thresholds | None:
    equation = event.equation
    moving = {*equation.owners[~structure.still].tolist()}
    moving |= {name for name, definition in equation.definitions.items() if definition.reads & moving}
    gaps, steady, kinds, pending = [], [], set(), [by_component(when.expression, equation.definitions)]
    while pending:
        part = pending.pop()
        if not part.names & moving:
            steady.append(part)
        elif part.operation in INEQUALITIES:
            gaps.append(gap(part))
        elif part.operation in ("and", "all", "or", "any"):
            kinds.add(part.operation in ("and", "all"))
            pending += part.arguments
        else:
            return None
    if not gaps or len(kinds) > 1:
        return None
    components = sole_components(equation, structure, lambda scope: _entries(when, gaps, scope, plainly))
    return None if components is None else Thresholds(event, when, kinds == {True}, gaps, components, steady)


def _entries(when: Formula, expressions: list[Expression], scope: Scope, apply: Apply) -> Float[Array, " entries"]:
    scope = when.define(scope, apply)
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(evaluate(each, scope, apply)) for each in expressions)])


class Survival:
    """Made while tracing, for one point."""

    def __init__(self, thresholds: Thresholds, scheme: Straight):
        self.thresholds, self.scheme, dynamics = thresholds, scheme, scheme.dynamics
        read = np.isin(np.arange(dynamics.equation.dimension), thresholds.components)
        # The direction that raises all those components alike, as far as their correlation allows.
        pull = jnp.where(read, ratio(scheme.unit, root(dynamics.variance(scheme.unit, 0.0))), 0.0)
        direction = dynamics.loading(scheme.unit, 0.0, pull)
        self.direction = ratio(direction, root(direction @ direction))
        self.response = scheme.response(self.direction)[thresholds.components]

    def split(
        self, state: State, span: Span, normals: Normals, prepared: Any, due: Array, clocks: Scope
    ) -> tuple[Branch, Branch]:
        """The branch that stops and the one that goes on. If nothing is known, the second is the step as it is."""
        along = normals[0] @ self.direction
        across = normals[0] - along * self.direction
        low, high, known = self._interval(state, span, across, prepared, clocks)
        edge, (rank, low, high) = math.erf(_CORE * 0.5**0.5), map(_rank, (along, low, high))
        share, size = (rank + edge) / (2 * edge), high - low
        outside = share * (2 * edge - size) - edge
        within = size / (2 * edge), low + share * size
        beyond = 1 - size / (2 * edge), jnp.where(outside < low, outside, outside + size)
        stops, goes_on = (within, beyond) if self.thresholds.every else (beyond, within)
        known &= due & (jnp.abs(along) < _CORE)

        def branch(chance: Scalar, rank: Scalar, otherwise: float) -> Branch:
            value = jnp.where(known, _score(jnp.clip(rank, -edge, edge)), along)
            return Branch(
                jnp.where(known, jnp.maximum(chance, 0.0), otherwise), (across + value * self.direction)[None]
            )

        return branch(*stops, 0.0), branch(*goes_on, 1.0)

    def _interval(
        self, state: State, span: Span, across: Array, prepared: Any, clocks: Scope
    ) -> tuple[Scalar, Scalar, Array]:
        """Along the direction, where every comparison holds, or else where none does. Also whether that is known."""
        thresholds, scheme, dynamics = self.thresholds, self.scheme, self.scheme.dynamics
        components, still = thresholds.components, dynamics.structure.still

        def scope(moving: Scalar) -> Scope:
            return {**dynamics.equation.scope(dynamics.point, jnp.where(still, state, moving), span.end), **clocks}

        zero = jnp.zeros_like(span.length)
        offsets, slopes = jax.jvp(lambda x: thresholds.read(thresholds.gaps, scope(x)), (zero,), (zero + 1,))
        needed, side = scheme.noise_to_reach(state, components, ratio(-offsets, slopes), span, prepared)
        roots = (needed - scheme.response(across)[components]) / self.response
        rising = jnp.sign(slopes) * side * jnp.sign(self.response) * (1 if thresholds.every else -1)
        low, high = jnp.where(rising > 0, roots, -_CORE).max(), jnp.where(rising < 0, roots, _CORE).min()
        known = ((rising != 0) & (roots == roots)).all() & (span.length > 0)
        if thresholds.steady:
            holds = thresholds.read(thresholds.steady, scope(zero)) != 0
            known &= holds.all() if thresholds.every else ~holds.any()
        low = jnp.clip(low, -_CORE, _CORE)
        return low, jnp.clip(high, low, _CORE), known


def _rank(score: Array) -> Array:
    """From −1 to 1, evenly for a standard normal number."""
    return jax.lax.erf(score * 0.5**0.5)


def _score(rank: Array) -> Array:
    # As a quotient, which XLA stores instead of computing it again for every reader.
    return jax.lax.erf_inv(rank) / jnp.where(rank == rank, 0.5**0.5, 1.0)

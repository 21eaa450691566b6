"""Absorbing walls. Each step is weighted by the chance that the Brownian bridge between its ends stayed inside."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.problem.equation import Equation, Scalar, State, Time
from feynkac.problem.walls import ByWall
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.event_structure import sole_components
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.schemes.exact import Geometric, Normal
from feynkac.simulation.structure import UNBIASED, Structure, separate, union

# As good as infinite and as 0, and their quotient is safe to square in single precision.
_FAR, _INSTANT = 1e9, 1e-18
# Schemes keep a component just off a root's zero, by less than this.
_EXTINCT = 1e-24
_MOST_COMPARED = 16


class Edge(NamedTuple):
    """How a state lies to each wall."""

    gap: ByWall
    """The wall's own formula, positive inside."""
    distance: ByWall
    """In standard deviations of a unit of time."""
    foot: Float[Array, "walls states"]
    """Where noise would most likely hit the wall."""


class Absorption(Effect):
    # With fewer, the errors from a wall's curvature and from the time of the hit can cancel on all coarse grids alike.
    fewest_steps = 8
    work = 50
    sees_only_formulas = True

    @staticmethod
    def applies(equation: Equation) -> bool:
        return "inside" in equation.terms

    @staticmethod
    def order(equation: Equation, structure: Structure) -> float:
        """The bridge's chance is exact for one flat wall. Then only the time and the place of a hit could matter."""
        boundary = equation.terms.get("boundary")
        steady = boundary is None or (
            boundary.reads.isdisjoint(["t", "elapsed", *equation.states]) and "killing" not in equation.terms
        )
        plain = steady and "source" not in equation.terms and not equation.events and not equation.reads_solution
        return UNBIASED if plain and _across_flat_wall(equation, structure) is not None else 1

    def __init__(self, dynamics: Dynamics):
        super().__init__(dynamics)
        equation, structure = dynamics.equation, dynamics.structure
        geometric = Geometric.applies(equation, structure)
        self._in_logarithm = _across_flat_wall(equation, structure) if geometric else None
        self._vol_wanders = not separate(structure.diffusion)
        at_zero = sole_components(equation, structure, equation.walls, proportional=True) if structure.dying else None
        self._dying = at_zero if at_zero is not None and np.isin(at_zero, structure.dying).all() else None

    def begin(self, outcome: Outcome) -> tuple[Outcome, Edge]:
        outcome, edge = self.after_jump(outcome, 0.0, None)
        return outcome._replace(factor=jnp.asarray(outcome.goes_on, outcome.state.dtype), goes_on=True), edge

    def after_jump(self, outcome: Outcome, elapsed: Time, memory: Edge | None) -> tuple[Outcome, Edge]:
        edge = self._measure(outcome.state, elapsed)
        inside = (edge.gap > 0).all()
        if self.dynamics.equation.pays_boundary_last:
            return outcome._replace(goes_on=inside, absorbed=jnp.where(inside, 0.0, 1.0)), edge
        beyond = jnp.where(inside, 0.0, self.dynamics.scalar("boundary", outcome.state, elapsed))
        return outcome._replace(goes_on=inside, earned=beyond), edge

    def act(self, step: Step, outcome: Outcome, memory: Edge) -> tuple[Outcome, Edge]:
        span, edge = step.span, self._measure(outcome.state, step.span.end)
        if self._walls_move:
            # A wall may have jumped since the last step's end, and then takes a path where it stands.
            memory = self._measure(step.before, span.start)
            inside = memory.gap > 0
            memory = Edge(
                inside * memory.gap, inside * memory.distance, jnp.where(inside[:, None], memory.foot, step.before)
            )
        chance, share, foot = _crossing(memory, edge, span.length, self._vol_wanders)
        if self._dying is not None:
            # A scheme takes such a component to 0 as often as it should. A bridge would count those paths twice.
            chance = jnp.where((edge.gap > 0) & (jnp.abs(outcome.state[self._dying]) > _EXTINCT), 0.0, 1.0)
            share = jnp.full_like(chance, 0.5)
            foot = jnp.where(self._dying[:, None] == np.arange(len(step.before)), 0.0, outcome.state)
        lasted, survival = share * span.length, jnp.prod(1 - chance)
        first = _being_first(chance, memory.distance) if self._has_corners(len(chance)) else chance

        def on_hit(values: Float[Array, "*outputs walls"]) -> Array:
            return (1 - survival) * ratio(jnp.where(first > 1e-12, first * values, 0.0).sum(axis=-1), first.sum())

        paid, discounts = lasted * jnp.asarray(outcome.source)[..., None], jnp.exp(-lasted * outcome.killing)
        if self.dynamics.equation.pays_boundary_last:
            outcome = outcome._replace(absorbed=on_hit(discounts))
        else:
            paid += discounts * self.dynamics.equation.on_walls(self.dynamics.point, foot, span.at(share)).T
        # Coefficients need not exist beyond the edge, so nothing is taken from a step that ends there.
        goes_on = survival != 0
        earned = jnp.where(goes_on, survival * outcome.earned, 0.0) + on_hit(paid)
        return outcome._replace(
            factor=survival * outcome.factor, earned=earned, goes_on=goes_on & outcome.goes_on
        ), edge

    def _has_corners(self, walls: int) -> bool:
        """Whether walls with different values may meet, and are few enough to compare in pairs."""
        equation, boundary = self.dynamics.equation, self.dynamics.equation.terms.get("boundary")
        varies = boundary is not None and not boundary.reads.isdisjoint(equation.states)
        return varies and self._dying is None and equation.dimension > 1 and 1 < walls <= _MOST_COMPARED

    @property
    def _walls_move(self) -> bool:
        return bool(self.dynamics.equation.terms["inside"].reads & {"t", "elapsed"})

    def _measure(self, state: State, elapsed: Time) -> Edge:
        dynamics = self.dynamics

        def gaps(x: State) -> ByWall:
            return dynamics.equation.walls(dynamics.equation.scope(dynamics.point, x, elapsed))

        if self._dying is not None:
            return Edge(gaps(state), jnp.zeros(len(self._dying)), jnp.zeros((len(self._dying), len(state))))

        def one(unit: ByWall, gap: Scalar) -> tuple[Scalar, State]:
            def loading(x: State) -> Array:
                return dynamics.loading(x, elapsed, jax.grad(lambda x: unit @ gaps(x))(x))

            here = loading(state)
            variance = here @ here
            foot = state - ratio(gap, variance) * dynamics.noise(state, elapsed, here)
            if (i := self._in_logarithm) is not None:
                vol = root(variance) * _over_its_logarithm(ratio(foot[i] - state[i], state[i]))
            else:
                # Noise that varies on the way to the wall is best read halfway there.
                halfway = (loading((state + foot) / 2) ** 2).sum()
                vol = root(jnp.where((halfway > variance / 4) & (halfway < 4 * variance), halfway, variance))
            return jnp.where(jnp.abs(gap) < _FAR * vol, ratio(gap, vol), _FAR * jnp.sign(gap)), foot

        gap = gaps(state)
        return Edge(gap, *jax.vmap(one)(jnp.eye(len(gap)), gap))


def _across_flat_wall(equation: Equation, structure: Structure) -> int | None:
    """The component that alone decides a single, still wall, if it or its logarithm is a Brownian motion with drift."""
    brownian = Normal.applies(equation, structure) and not union(structure.drift).states
    if not (brownian or Geometric.applies(equation, structure)) or equation.terms["inside"].reads & {"t", "elapsed"}:
        return None
    components = sole_components(equation, structure, equation.walls)
    return int(components[0]) if components is not None and len(components) == 1 else None


def _over_its_logarithm(change: Scalar) -> Scalar:
    """change / log(1 + change). It is 0 for a level that a geometric motion cannot reach."""
    usable = (change > -1) & (change != 0)
    return jnp.where(usable, change / jnp.log1p(jnp.where(usable, change, 1.0)), change == 0)


def _being_first(chances: ByWall, distances: ByWall) -> ByWall:
    """The chance that a step hits each wall before any other.

    Of two that it hits, a Brownian motion meets one first as often as the angle that it takes up at their corner.
    """
    distances = jnp.maximum(distances, 0.0)
    lead = ratio(distances[:, None] - distances, distances[:, None] + distances)
    # Within 0.005 of ½ + 2 / π · atan(lead), and much quicker.
    later = 0.5 + lead * (0.625 - 0.125 * lead * lead)
    return chances * jnp.prod(1 - (1 - np.eye(len(chances))) * chances * later, axis=1)


def _crossing(
    before: Edge, after: Edge, length: Scalar, vol_wanders: bool
) -> tuple[ByWall, ByWall, Float[Array, "walls states"]]:
    """For each wall: the chance that the bridge between two states hit it, how far into the step, and where."""
    scale = jax.lax.rsqrt(jnp.maximum(length, _INSTANT))
    first, last = scale * before.distance, scale * after.distance
    exponent = 2 * jnp.maximum(first * last, 0.0)
    if vol_wanders:
        # Other states move the noise's size. The step's variance is then that of a size that changes evenly.
        change = jnp.clip(ratio(after.gap * before.distance, before.gap * after.distance), 1e-9, 1e9)
        exponent *= jnp.where(exponent > 0, 3 / (1 + change + 1 / change), 1.0)
    chance = jnp.where(after.gap > 0, jnp.exp(-exponent), 1.0)
    # A bridge that hits does so, on average, after a·Mills(a + b) of the step; this is Boyd's bound on Mills.
    both = first + jnp.abs(last)
    mills = math.pi / ((math.pi - 1) * both + jnp.sqrt(both * both + 2 * math.pi))
    share = ratio(before.gap, before.gap + jnp.abs(after.gap)) * both * mills
    return chance, share, before.foot + share[:, None] * (after.foot - before.foot)

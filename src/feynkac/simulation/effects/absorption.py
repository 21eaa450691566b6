"""Absorbing walls. Each step is weighted by the chance that the Brownian bridge between its ends stayed inside."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from feynkac.problem.equation import Equation, Scalar, State, Time
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.linear import ratio, root

# As good as infinite and as 0, and their quotient is safe to square in single precision.
_FAR, _INSTANT = 1e9, 1e-18

ByWall = Float[Array, " walls"]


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

    @staticmethod
    def applies(equation: Equation) -> bool:
        return "inside" in equation.terms

    def begin(self, outcome: Outcome) -> tuple[Outcome, Edge]:
        outcome, edge = self.after_jump(outcome, 0.0, None)
        return outcome._replace(factor=jnp.asarray(outcome.goes_on, outcome.state.dtype), goes_on=True), edge

    def after_jump(self, outcome: Outcome, elapsed: Time, memory: Edge | None) -> tuple[Outcome, Edge]:
        edge = self._measure(outcome.state, elapsed)
        inside = (edge.gap > 0).all()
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
        chance, share, foot = _crossing(memory, edge, span.length)
        boundary = jax.vmap(lambda x, s: self.dynamics.scalar("boundary", x, span.at(s)))(foot, share)
        lasted = share * span.length
        on_hit = lasted * outcome.source + jnp.exp(-lasted * outcome.killing) * boundary
        on_hit = ratio(jnp.where(chance > 1e-12, chance * on_hit, 0.0).sum(), chance.sum())
        survival = jnp.prod(1 - chance)
        # Coefficients need not exist beyond the edge, so nothing is taken from a step that ends there.
        goes_on = survival != 0
        earned = jnp.where(goes_on, survival * outcome.earned, 0.0) + (1 - survival) * on_hit
        return outcome._replace(
            factor=survival * outcome.factor, earned=earned, goes_on=goes_on & outcome.goes_on
        ), edge

    @property
    def _walls_move(self) -> bool:
        return bool(self.dynamics.equation.terms["inside"].reads & {"t", "elapsed"})

    def _measure(self, state: State, elapsed: Time) -> Edge:
        dynamics = self.dynamics

        def gaps(x: State) -> ByWall:
            return dynamics.equation.walls(dynamics.equation.scope(dynamics.point, x, elapsed))

        def one(unit: ByWall, gap: Scalar) -> tuple[Scalar, State]:
            def loading(x: State) -> Array:
                return dynamics.loading(x, elapsed, jax.grad(lambda x: unit @ gaps(x))(x))

            here = loading(state)
            variance = here @ here
            foot = state - ratio(gap, variance) * dynamics.noise(state, elapsed, here)
            # Noise that varies on the way to the wall is best read halfway there.
            halfway = (loading((state + foot) / 2) ** 2).sum()
            vol = root(jnp.where((halfway > variance / 4) & (halfway < 4 * variance), halfway, variance))
            return jnp.where(jnp.abs(gap) < _FAR * vol, ratio(gap, vol), _FAR * jnp.sign(gap)), foot

        gap = gaps(state)
        return Edge(gap, *jax.vmap(one)(jnp.eye(len(gap)), gap))


def _crossing(before: Edge, after: Edge, length: Scalar) -> tuple[ByWall, ByWall, Float[Array, "walls states"]]:
    """For each wall: the chance that the bridge between two states hit it, how far into the step, and where."""
    scale = jax.lax.rsqrt(jnp.maximum(length, _INSTANT))
    first, last = scale * before.distance, scale * after.distance
    chance = jnp.where(after.gap > 0, jnp.exp(-2 * jnp.maximum(first * last, 0.0)), 1.0)
    # A bridge that hits does so, on average, after a·Mills(a + b) of the step; this is Boyd's bound on Mills.
    both = first + jnp.abs(last)
    mills = math.pi / ((math.pi - 1) * both + jnp.sqrt(both * both + 2 * math.pi))
    share = ratio(before.gap, before.gap + jnp.abs(after.gap)) * both * mills
    return chance, share, before.foot + share[:, None] * (after.foot - before.foot)

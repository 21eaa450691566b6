"""The Feynman-Kac functional: the number along one path whose mean is u."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jaxtyping import Array

from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.effects import effects_of
from feynkac.simulation.effects.base import Outcome, Step
from feynkac.simulation.grid import Grid, Index
from feynkac.simulation.loops import call, loop
from feynkac.simulation.noise import Channel, Noise, Normals
from feynkac.simulation.schemes import choose_scheme
from feynkac.simulation.structure import UNBIASED, Structure

Result = TypeVar("Result")


class Path(NamedTuple):
    state: State
    weight: Scalar | None = None
    """The discount so far, times the chance of not having ended. None if there are no effects."""
    collected: Scalar | None = None
    """What effects have added to u so far."""
    memories: tuple[Any, ...] = ()
    """One for each effect."""


class Parts:
    """The scheme, the effects and the noise that an equation's paths are made of, and what they declare together."""

    def __init__(self, equation: Equation, structure: Structure, scheme: str | None):
        self.equation, self.structure = equation, structure
        self.scheme, self.effects = choose_scheme(equation, structure, scheme), effects_of(equation)
        intervals, width = self.scheme.draws(equation, structure)
        self.noise = Noise(intervals, [Channel("scheme", width), *(c for each in self.effects for c in each.channels)])
        self.effects_order = min((each.order(equation, structure) for each in self.effects), default=UNBIASED)
        self.order = min(self.scheme.order(equation, structure), self.effects_order)
        """The weak order that can be relied on."""
        self.fewest_steps = max((each.fewest_steps for each in self.effects), default=1)
        self.work = self.scheme.work(equation, structure) + sum(each.work for each in self.effects)
        self.numbers = self.scheme.numbers(equation, structure)

    def dynamics(self, point: Point) -> Dynamics:
        return Dynamics(self.equation, self.structure, point)


class Follower:
    """Follows the paths of one point on one grid. What all of them share is worked out once."""

    def __init__(self, parts: Parts, dynamics: Dynamics, grid: Grid):
        self.dynamics, self.grid, self.noise = dynamics, grid, parts.noise
        self.scheme, self.effects = parts.scheme(dynamics), [effect(dynamics) for effect in parts.effects]
        self.prepared = None if grid.length is None else self.scheme.prepare(grid.length)

    def follow(
        self, normals: Callable[[Index], Normals], mirror: Array | None, finish: Callable[[Path], Result]
    ) -> Result:
        """`finish` of the path whose step i is driven by `normals(i)`, reflected along the unit vector `mirror`."""

        def advance(path: Path, given: tuple[Any, Normals]) -> Path:
            return self._advance(path, *given, mirror)

        def feed(index: Index) -> tuple[Any, Normals]:
            return self.grid.ends(index), normals(index)

        path = self._begin()
        if self.grid.steps is None:
            return call(lambda given: finish(advance(path, given)), feed(jnp.int32(0)))
        return call(finish, loop(self.grid.steps, advance, path, feed))

    def _begin(self) -> Path:
        if not self.effects:
            return Path(self.dynamics.start)
        outcome, memories = Outcome(self.dynamics.start), []
        for effect in self.effects:
            outcome, memory = effect.begin(outcome)
            memories.append(memory)
        one = jnp.ones((), outcome.state.dtype)
        return Path(outcome.state, one * outcome.factor, one * outcome.earned, tuple(memories))

    def _advance(self, path: Path, ends: Any, normals: Normals, mirror: Array | None) -> Path:
        span, (own, others) = self.grid.span(ends), self.noise.split(normals)
        if mirror is not None:
            own -= (own @ mirror)[:, None] * (2 * mirror)
        prepared = self.scheme.prepare(span.length) if self.grid.length is None else self.prepared
        outcome = Outcome(self.scheme.step(path.state, span, own, prepared))
        if path.weight is None or path.collected is None:
            return Path(outcome.state)
        step, memories = Step(span, path.state, others), []
        for effect, memory in zip(self.effects, path.memories, strict=True):
            outcome, memory = effect.act(step, outcome, memory)
            memories.append(memory)
        if outcome.goes_on is True:
            collected = path.collected + path.weight * outcome.earned
            return Path(outcome.state, path.weight * outcome.factor, collected, tuple(memories))
        # A path that has ended stays put, whatever its coefficients come to afterwards.
        alive = path.weight != 0
        goes_on = alive & outcome.goes_on
        return Path(
            jnp.where(goes_on, outcome.state, path.state),
            jnp.where(goes_on, path.weight * outcome.factor, 0.0),
            path.collected + jnp.where(alive, path.weight * outcome.earned, 0.0),
            tuple(memories),
        )


def path_value(dynamics: Dynamics, path: Path) -> Scalar:
    """The functional on a path that has ended."""
    value = dynamics.scalar("initial", path.state, dynamics.horizon)
    if path.weight is None or path.collected is None:
        return value
    return path.collected + jnp.where(path.weight != 0, path.weight * value, 0.0)

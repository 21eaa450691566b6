"""Reflecting walls. A path is pushed back along A n by as much as its Brownian bridge went beyond the wall.

That is exact for a flat wall and constant coefficients (Lépingle 1995), and of weak order 1 otherwise (Gobet 2001).
The push, measured along the normal, is the path's local time: `flux` is earned on it, and `leak` discounts by it.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.problem.equation import Equation, Scalar, State, Time
from feynkac.problem.events import exponential
from feynkac.problem.walls import ByWall
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.event_structure import is_affine, sole_components
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.noise import Channel
from feynkac.simulation.schemes.exact import Normal
from feynkac.simulation.structure import UNBIASED, Structure, union

# After the first push, a curved wall or a corner may leave the path a little outside.
_FURTHER_PUSHES = 2


class Contact(NamedTuple):
    """How a step meets each wall."""

    variances: ByWall
    """Of its gap, for a unit of time."""
    feet: Float[Array, "walls states"]
    directions: Float[Array, "walls states"]
    """The push that widens its gap by 1. For walls across the axes, only its one entry that is not 0."""
    slopes: ByWall
    """The length of its gap's gradient."""


class Reflection(Effect):
    fewest_steps = 8
    work = 60

    @staticmethod
    def applies(equation: Equation) -> bool:
        return equation.reflecting is not None

    @classmethod
    def noise(cls, equation: Equation, structure: Structure) -> tuple[Channel, ...]:
        assert equation.reflecting
        return () if _folds(equation, structure) else (Channel("reflection", equation.reflecting.count),)

    @staticmethod
    def order(equation: Equation, structure: Structure) -> float:
        walls, terms = equation.reflecting, equation.terms
        assert walls
        varying = walls.reads("flux", "leak") & {"t", "elapsed", *equation.states}
        timed = ("killing" in terms and walls.terms("flux")) or ("source" in terms and walls.terms("leak"))
        if varying or timed or "inside" in terms or not (structure.killing | structure.source).constant:
            return 1
        if not _is_brownian(equation, structure) or not is_affine(equation, walls.gaps):
            return 1
        axes = _axes(equation, structure)
        apart = axes is not None and len(set(axes)) == len(axes) and not (walls.terms("flux") and walls.terms("leak"))
        return UNBIASED if walls.count == 1 or apart or _folds(equation, structure) else 1

    def __init__(self, dynamics: Dynamics):
        super().__init__(dynamics)
        equation, structure = dynamics.equation, dynamics.structure
        assert equation.reflecting
        self.walls, self._axes, self._folds = (
            equation.reflecting,
            _axes(equation, structure),
            _folds(equation, structure),
        )

    def begin(self, outcome: Outcome) -> tuple[Outcome, None]:
        return self.after_jump(outcome, 0.0, None)

    def after_jump(self, outcome: Outcome, elapsed: Time, memory: None) -> tuple[Outcome, None]:
        return outcome._replace(state=self.walls.nearest_within(self.dynamics.point, outcome.state, elapsed)), None

    def act(self, step: Step, outcome: Outcome, memory: None) -> tuple[Outcome, None]:
        span, state = step.span, outcome.state
        if self._folds:
            return outcome._replace(state=self._folded(state)), None
        first, last = self._gaps(step.before, span.start), self._gaps(state, span.end)
        contact = self._contact(step, state) if self._axes is None else self._contact_on_axes(step, state)
        # The least gap on the bridge between the two, which one exponential number gives.
        spread = 2 * span.length * contact.variances * exponential(step.noise["reflection"])
        depths = jnp.maximum(root((first - last) ** 2 + spread) - first - last, 0.0) / 2
        total = 0 * depths
        for _ in range(1 + _FURTHER_PUSHES):
            state, total = state + self._push(depths, contact), total + depths
            depths = jnp.maximum(-self._gaps(state, span.end), 0.0)
        return self._paid(outcome._replace(state=state), ratio(total, contact.slopes), contact, span.at(0.5)), None

    def _gaps(self, state: State, elapsed: Time) -> ByWall:
        return self.walls.gaps(self.dynamics.equation.scope(self.dynamics.point, state, elapsed))

    def _slopes_on_axes(self, state: State, elapsed: Time) -> tuple[ByWall, ByWall]:
        """The gaps, and the slope of each in its own component."""
        return jax.jvp(partial(self._gaps, elapsed=elapsed), (state,), (jnp.ones_like(state),))

    def _contact(self, step: Step, after: State) -> Contact:
        dynamics, span = self.dynamics, step.span

        def one(unit: ByWall, gap: Scalar) -> Contact:
            gradient = jax.grad(lambda state, elapsed: unit @ self._gaps(state, elapsed))
            before, there = (
                dynamics.loading(step.before, span.start, gradient(step.before, span.start)),
                gradient(after, span.end),
            )
            foot = after - ratio(gap, there @ there) * there
            normal = gradient(foot, span.end)
            pull = dynamics.noise(foot, span.end, dynamics.loading(foot, span.end, normal))
            # Where no noise crosses the wall, the drift is held back along the normal.
            pull = jnp.where(pull @ normal > 0, pull, normal)
            return Contact(before @ before, foot, ratio(pull, pull @ normal), root(normal @ normal))

        return jax.vmap(one)(jnp.eye(self.walls.count), self._gaps(after, span.end))

    def _contact_on_axes(self, step: Step, after: State) -> Contact:
        """In time and memory that grow like the walls alone, unless `flux` or `leak` reads the state."""
        assert self._axes is not None
        gaps, slopes = self._slopes_on_axes(after, step.span.end)
        variances = self.dynamics.variance(step.before, step.span.start)[self._axes] * slopes * slopes
        feet = after - ratio(gaps, slopes)[:, None] * np.eye(len(after))[self._axes]
        return Contact(variances, feet, ratio(jnp.ones_like(slopes), slopes), jnp.abs(slopes))

    def _push(self, depths: ByWall, contact: Contact) -> State:
        if self._axes is not None:
            return (depths * contact.directions) @ np.eye(self.dynamics.equation.dimension)[self._axes]
        # A wall that is far away need not have a foot.
        return jnp.where(depths[:, None] > 0, depths[:, None] * contact.directions, 0.0).sum(axis=0)

    def _paid(self, outcome: Outcome, local_times: ByWall, contact: Contact, elapsed: Scalar) -> Outcome:
        def total(key: str) -> Array:
            scope_at = partial(self.dynamics.equation.scope, self.dynamics.point, elapsed=elapsed)
            rates = self.walls.at_feet(key, scope_at, contact.feet).T
            return jnp.where(local_times > 0, local_times * rates, 0.0).sum(axis=-1)

        mean_discount: Array | float = 1.0
        if self.walls.terms("leak"):
            leaked = total("leak")
            mean_discount = jnp.where(leaked == 0, 1.0, ratio(-jnp.expm1(-leaked), leaked))
            outcome = outcome._replace(factor=outcome.factor * jnp.exp(-leaked))
        return (
            outcome._replace(earned=outcome.earned + mean_discount * total("flux"))
            if self.walls.terms("flux")
            else outcome
        )

    def _folded(self, state: State) -> State:
        """Without drift, a free path's mirror image is a reflected path, however often it has crossed the region."""
        assert self._axes is not None
        gaps, slopes = self._slopes_on_axes(jnp.zeros_like(state), 0.0)
        own, levels = self._axes == np.arange(len(state))[:, None], ratio(-gaps, slopes)
        low = jnp.where(own & (slopes > 0), levels, -jnp.inf).max(axis=1)
        high = jnp.where(own & (slopes < 0), levels, jnp.inf).min(axis=1)
        between = jnp.isfinite(high - low) & (high > low)
        period, origin = jnp.where(between, 2 * (high - low), 1.0), jnp.where(between, low, 0.0)
        folded = state + 2 * jnp.maximum(low - state, 0.0) - 2 * jnp.maximum(state - high, 0.0)
        return jnp.where(
            between, origin + jnp.abs(state - origin - period * jnp.floor((state - origin) / period + 0.5)), folded
        )


def _is_brownian(equation: Equation, structure: Structure) -> bool:
    return Normal.applies(equation, structure) and not union(structure.drift).states


def _axes(equation: Equation, structure: Structure) -> np.ndarray | None:
    """If each wall is flat and lies across one component that has a noise of its own, those components."""
    assert equation.reflecting
    if not structure.diagonal or ("correlation" in equation.terms and equation.noises > 1):
        return None
    axes = sole_components(equation, structure, equation.reflecting.gaps)
    reads_still = equation.reflecting.reads("inside") & {*equation.owners[structure.still].tolist()}
    return None if reads_still else axes


def _folds(equation: Equation, structure: Structure) -> bool:
    # By all outputs together, so that each has the same noise.
    walls = equation.whole.reflecting
    assert walls
    if (
        walls.terms("flux")
        or walls.terms("leak")
        or "inside" in equation.terms
        or not _is_brownian(equation, structure)
    ):
        return False
    axes = None if walls.reads("inside") & {"t", "elapsed"} else _axes(equation, structure)
    return axes is not None and not union(structure.drift[axis] for axis in axes).degrees

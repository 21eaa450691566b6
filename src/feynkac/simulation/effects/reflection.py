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
from feynkac.simulation.grid import Span
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.noise import Channel
from feynkac.simulation.schemes.exact import Normal
from feynkac.simulation.structure import UNBIASED, Structure, union

# After the first push, a curved wall or a corner may leave the path a little outside.
_FURTHER_PUSHES = 2


class Contact(NamedTuple):
    """How a step meets each wall. Lengths are along its normal."""

    first: ByWall
    last: ByWall
    """The distances at the step's two ends, which are negative beyond the wall."""
    variances: ByWall
    """Of that distance, for a unit of time."""
    feet: Float[Array, "walls states"]
    directions: Float[Array, "walls states"]
    """The push that adds 1 to the distance. For walls across the axes, only its one entry that is not 0."""
    slopes: ByWall
    """Of the gap, on the wall."""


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
        contact = self._contact(step, state) if self._axes is None else self._contact_on_axes(step, state)
        # The least distance on the bridge between the two ends, which one exponential number gives.
        first, last = contact.first, contact.last
        spread = 2 * span.length * contact.variances * exponential(step.noise["reflection"])
        depths = jnp.maximum(root((first - last) ** 2 + spread) - first - last, 0.0) / 2
        local_times = 0 * depths
        for _ in range(1 + _FURTHER_PUSHES):
            state, local_times = state + self._push(depths, contact), local_times + depths
            depths = ratio(jnp.maximum(-self._gaps(state, span.end), 0.0), contact.slopes)
        return self._paid(outcome._replace(state=state), local_times, contact, span), None

    def _gaps(self, state: State, elapsed: Time) -> ByWall:
        return self.walls.gaps(self.dynamics.equation.scope(self.dynamics.point, state, elapsed))

    def _slopes_on_axes(self, state: State, elapsed: Time) -> tuple[ByWall, ByWall]:
        """The gaps, and the slope of each in its own component."""
        return jax.jvp(partial(self._gaps, elapsed=elapsed), (state,), (jnp.ones_like(state),))

    def _contact(self, step: Step, after: State) -> Contact:
        dynamics, span = self.dynamics, step.span

        def one(unit: ByWall) -> Contact:
            gap = jax.value_and_grad(lambda state, elapsed: unit @ self._gaps(state, elapsed))
            (first, before), (last, there) = gap(step.before, span.start), gap(after, span.end)
            foot = after - ratio(last, there @ there) * there
            normal = gap(foot, span.end)[1]
            slope, loading = root(normal @ normal), dynamics.loading(step.before, span.start, before)

            def distance(gap: Scalar, gradient: State) -> Scalar:
                """By the mean slope on the way to the wall, which is exact for a sphere."""
                own = root(gradient @ gradient)
                return ratio(2 * gap, own + jnp.clip(slope, own / 2, 2 * own))

            pull = dynamics.noise(foot, span.end, dynamics.loading(foot, span.end, normal))
            # Where no noise crosses the wall, the drift is held back along the normal.
            pull = jnp.where(pull @ normal > 0, pull, normal)
            variance, direction = ratio(loading @ loading, before @ before), slope * ratio(pull, pull @ normal)
            return Contact(distance(first, before), distance(last, there), variance, foot, direction, slope)

        return jax.vmap(one)(jnp.eye(self.walls.count))

    def _contact_on_axes(self, step: Step, after: State) -> Contact:
        """In time and memory that grow like the walls alone, unless `flux` or `leak` reads the state."""
        assert self._axes is not None
        gaps, slopes = self._slopes_on_axes(after, step.span.end)
        first, last = (ratio(each, jnp.abs(slopes)) for each in (self._gaps(step.before, step.span.start), gaps))
        feet = after - ratio(gaps, slopes)[:, None] * np.eye(len(after))[self._axes]
        variances = self.dynamics.variance(step.before, step.span.start)[self._axes]
        return Contact(first, last, variances, feet, jnp.sign(slopes), jnp.abs(slopes))

    def _push(self, depths: ByWall, contact: Contact) -> State:
        if self._axes is not None:
            return (depths * contact.directions) @ np.eye(self.dynamics.equation.dimension)[self._axes]
        # A wall that is far away need not have a foot.
        return jnp.where(depths[:, None] > 0, depths[:, None] * contact.directions, 0.0).sum(axis=0)

    def _paid(self, outcome: Outcome, local_times: ByWall, contact: Contact, span: Span) -> Outcome:
        def total(key: str) -> Array:
            scope_at = partial(self.dynamics.equation.scope, self.dynamics.point, elapsed=span.at(0.5))
            rates = self.walls.at_feet(key, scope_at, contact.feet).T
            return jnp.where(local_times > 0, local_times * rates, 0.0).sum(axis=-1)

        # Pushes come halfway through the step, on average.
        mean_discount = jnp.exp(-span.length / 2 * self.dynamics.scalar("killing", outcome.state, span.end))
        if self.walls.terms("leak"):
            leaked = total("leak")
            mean_discount *= jnp.where(leaked == 0, 1.0, ratio(-jnp.expm1(-leaked), leaked))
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

"""The compiled parts of a stage: the stretch of a path up to where the model is next read."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from feynkac import hardware
from feynkac.estimation.kernel import mirror_for
from feynkac.estimation.simulator import simulator_for
from feynkac.problem.equation import Point, Scalar
from feynkac.problem.operations import erf
from feynkac.problem.restarted import Restarted
from feynkac.simulation.carry import Carry, carry
from feynkac.simulation.grid import StageGrid
from feynkac.simulation.jumps import rates_at
from feynkac.simulation.pace import pace
from feynkac.simulation.paths import Follower
from feynkac.simulation.stepping import Path, offer_sides

# At least about this share of a fan's paths jump. More leave fewer to measure the diffusion.
_JUMPING = 0.25


class End(NamedTuple):
    """Of a path's stage. Any leading axes are those of the paths."""

    state: Any
    weight: Any
    collected: Any
    offers: tuple[Any, ...]
    final: Any
    """u at that state, if t were 0."""

    def worth(self, xp: Any, sides: list[int], onward: Any) -> Any:
        """With the best choices, if u is `onward` where the stage ends. `xp` is NumPy or JAX's."""
        value = self.collected + xp.where(self.weight != 0, self.weight * onward, 0.0)
        for side, offer in zip(sides[::-1], self.offers[::-1], strict=True):
            value = xp.maximum(value, offer) if side > 0 else xp.minimum(value, offer)
        return value


class Fan(NamedTuple):
    """Many paths from one point. A path's *guess* is its worth if u is `final` where it ends."""

    ends: End
    weights: Any
    guesses: Any
    """These three are of the first few paths. Guesses are less the `centre`."""
    centre: Any
    """The guess on a path without noise."""
    mean: Any
    mass: Any
    """Over all paths, the means of the weighted guesses less the `centre`, and of the weights."""


class StageKernel:
    def __init__(self, equation: Restarted, scheme: str | None, double: bool):
        self.equation, self.simulator = equation, simulator_for(equation, scheme, double)
        self.sides = offer_sides(equation)
        self.draws = max((event.width for event in equation.events if event.rate), default=0)
        """How many normals `growth` and `carry` take."""
        compile = partial(jax.jit, compiler_options=hardware.compiler_options(side_by_side=True))
        self.single = compile(jax.vmap(self._single))
        """Points, lengths, due dates and normals → the `End` of one path for each."""
        self.fans = compile(self._fans, static_argnames="kept")
        self.growth = compile(jax.vmap(self._growth))
        """Points, u and normals → `Equation.growth` and its slope in u."""
        self.carry = compile(jax.vmap(self._carry))
        self.pace = compile(jax.vmap(lambda point: pace(self.simulator.parts.dynamics(point))))

    def _follower(self, point: Point, length: Scalar, due: Array, intervals: int) -> Any:
        """A function from a path's normals to its `End`."""
        parts, each = self.simulator.parts, self.simulator.noise.parts
        dynamics = parts.dynamics(point)
        follower = Follower(parts, dynamics, StageGrid(dynamics.horizon, length, intervals // each, due))
        mirror = mirror_for(follower)

        def finish(path: Path) -> End:
            final = self.equation.final(self.equation.scope(point, path.state, dynamics.horizon))
            if path.weight is None:
                return End(path.state, jnp.ones_like(final), jnp.zeros_like(final), (), final)
            return End(path.state, path.weight, path.collected, path.offers, final)

        return lambda normals: follower.follow(
            lambda i: jax.lax.dynamic_slice_in_dim(normals, i * each, each), mirror, finish
        )

    def _single(self, point: Point, length: Scalar, due: Array, normals: Float[Array, "intervals width"]) -> End:
        return self._follower(point, length, due, len(normals))(normals)

    def _fans(
        self,
        points: Float[Array, "groups points columns"],
        lengths: Float[Array, "groups points"],
        due: Float[Array, "groups points calendars"],
        normals: Float[Array, "groups intervals width paths"],
        weights: Float[Array, "groups paths"],
        kept: int,
    ) -> Fan:
        """The second half of the paths mirrors the first. Half of those that are `kept` come from each."""

        def first(array: Array) -> Array:
            return array.reshape(2, -1, *array.shape[1:])[:, : kept // 2].reshape(kept, *array.shape[1:])

        def of_point(normals: Array, weights: Array, point: Point, length: Scalar, due: Array) -> Fan:
            if self.equation.jumps:
                normals, ratios = self._with_more_jumps(point, length, normals)
                weights *= ratios
            with_centre = jnp.concatenate([normals, jnp.zeros_like(normals[..., :1])], axis=-1)
            ends = jax.vmap(self._follower(point, length, due, len(normals)), -1)(with_centre)
            guesses = ends.worth(jnp, self.sides, ends.final)
            centre = jnp.where(jnp.isfinite(guesses[-1]), guesses[-1], 0.0)
            guesses = guesses[:-1] - centre
            ends = jax.tree.map(lambda array: first(array[:-1]), ends)
            return Fan(ends, first(weights), first(guesses), centre, guesses @ weights / len(weights), weights.mean())

        return jax.vmap(jax.vmap(of_point, (None, None, 0, 0, 0)))(normals, weights, points, lengths, due)

    def _with_more_jumps(self, point: Point, length: Scalar, normals: Array) -> tuple[Array, Array]:
        """Few paths of a short stage would jump, so a fixed share are made to. Also the weights that make up for it."""
        rate = rates_at(self.equation, self.equation.scope(point, self.equation.start(point), 0.0)).sum()
        chance = jnp.clip(-jnp.expm1(-rate * length), 1e-6, _JUMPING)
        column, root = self.simulator.noise.first_column("jumps"), len(normals) ** 0.5
        wait = normals[:, column].sum(axis=0) / root
        # Folded, so that a path and its mirror image jump alike.
        rank = jnp.clip(erf(jnp.abs(wait) * 0.5**0.5), 1e-6, 1 - 1e-6)
        ratios = jnp.where(rank < _JUMPING, chance / _JUMPING, (1 - chance) / (1 - _JUMPING))
        rank = jnp.where(rank < _JUMPING, rank * ratios, 1 - (1 - rank) * ratios)
        return normals.at[:, column].add((jax.scipy.special.ndtri(rank) - wait) / root), ratios

    def _growth(self, point: Point, u: Scalar, normals: Array) -> tuple[Scalar, Scalar]:
        scope = self.equation.scope(point, self.equation.start(point), 0.0)
        return jax.jvp(lambda u: self.equation.growth(scope, u, normals), (u,), (jnp.ones_like(u),))

    def _carry(self, point: Point, normals: Array) -> Carry:
        return carry(self.simulator.parts.dynamics(point), normals)


@lru_cache(maxsize=80)
def stage_kernel(equation: Restarted, scheme: str | None, double: bool) -> StageKernel:
    """Shared, so that what it has compiled is too."""
    return StageKernel(equation, scheme, double)

"""The compiled part of a simulation: points and normals in, values of paths out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac import hardware
from feynkac.problem.equation import Scalar
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import DatedGrid, EvenGrid, GradedGrid, Grid, Index
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.loops import call
from feynkac.simulation.paths import Follower, Parts, path_value
from feynkac.simulation.stepping import Path
from feynkac.simulation.structure import UNBIASED

# Paths that advance together: enough to hide the cost of a call, few enough to stay in the cache.
_VECTOR = 4096
# Numbers in one array of those paths' states or diffusion matrices.
_MOST_NUMBERS = 2**21

Groups = Float[Array, "groups points columns"]
Normals = Float[Array, "groups intervals width paths"]
Times = Float[Array, "groups points times 1+calendars"]
"""Without entries on an even grid."""
Reduce = Callable[[Scalar, Float[Array, " paths"], Any], Any]
"""A point's value at its start, its paths' values and its group's weights → its result."""


class Kernel:
    """A group's points share their normals. Each run of `reuse` of them also shares its paths.

    With `turned`, the noise is reflected so that its first coordinate matters most.
    """

    def __init__(self, parts: Parts, device: hardware.Hardware):
        self.parts, self._device = parts, device
        light = parts.effects_order == UNBIASED and parts.scheme.light
        light = light and not (parts.equation.events or parts.equation.reflecting or "inside" in parts.equation.terms)
        compile = partial(jax.jit, static_argnames=("turned", "reuse"))
        alone, side_by_side = (hardware.compiler_options(light, shared) for shared in (False, True))
        values = partial(self._run, lambda start, values, _: (start, values))
        self.means = compile(partial(self._run, _mean), compiler_options=side_by_side)
        """Weighted means `[groups, points, *outputs]`. All else here takes an equation with one output."""
        self.values = compile(values, compiler_options=alone)
        """The initial function at the start `[groups, points]`, and each path's value `[groups, points, paths]`."""
        self.values_over_box = compile(values, compiler_options=side_by_side)
        """The same for a measurement on many points, whose calls keep every core busy."""

    def _run(
        self,
        reduce: Reduce,
        points: Groups,
        normals: Normals,
        weights: Array | None,
        times: Times,
        steps: Array,
        turned: bool,
        reuse: int,
    ) -> Any:
        """`steps` is one count for all groups, or one for each. Then groups with 0, which are padding, cost nothing."""

        def of_group(steps: Index, group: tuple[Array, Array, Array | None, Array]) -> Any:
            points, normals, weights, times = group
            count = None if len(normals) == self.parts.noise.parts else steps

            def of_run(run: Array, times: Array) -> Any:
                return self._of_run(partial(_reduced, reduce, weights), run, normals, times, count, turned)

            found = jax.vmap(of_run)(points.reshape(-1, reuse, points.shape[-1]), times[::reuse])
            return jax.tree.map(lambda array: array.reshape(len(points), *array.shape[2:]), found)

        groups = points, normals, weights, times
        together = min(self._paths_together() * reuse // (points.shape[1] * normals.shape[-1]), len(points))
        if steps.ndim == 0:
            return jax.lax.map(partial(of_group, steps), groups, batch_size=together if together > 1 else None)
        size = math.gcd(len(points), 1 << max(together, 1).bit_length() - 1)
        batches = jax.tree.map(lambda array: array.reshape(len(array) // size, size, *array.shape[1:]), (steps, groups))
        found = jax.lax.map(lambda batch: jax.vmap(partial(of_group, batch[0].max()))(batch[1]), batches)
        return jax.tree.map(lambda array: array.reshape(len(points), *array.shape[2:]), found)

    def _paths_together(self) -> int:
        fitting = _MOST_NUMBERS * self._device.memory // self.parts.numbers
        return min(_VECTOR * self._device.vector, fitting)

    def _of_run(
        self, result: Callable[..., Any], run: Array, normals: Array, times: Array, steps: Index | None, turned: bool
    ) -> Any:
        parts, intervals = self.parts, self.parts.noise.parts
        dynamics = parts.dynamics(run[0])
        grid: Grid = DatedGrid(dynamics.horizon, steps, times) if len(times) else EvenGrid(dynamics.horizon, steps)
        if parts.scheme.stiff and steps is not None and not len(times):
            grid = GradedGrid(dynamics.horizon, steps)
        follower = Follower(parts, dynamics, grid)
        mirror = mirror_for(follower) if turned else None

        def on_path(finish: Callable[[Path], Any], normals: Array) -> Any:
            return follower.follow(
                lambda i: jax.lax.dynamic_slice_in_dim(normals, i * intervals, intervals), mirror, finish
            )

        if len(run) == 1:
            values = jax.vmap(partial(on_path, partial(path_value, dynamics)), in_axes=-1)(normals)
            return jax.tree.map(lambda array: array[None], result(dynamics, values))
        ends = jax.vmap(partial(on_path, lambda path: path._replace(memories=(), of_scheme=None)), -1, -1)(normals)

        def at_point(point: Array) -> Any:
            own = parts.dynamics(point)

            def value(path: Path) -> Scalar:
                return path_value(own, path._replace(state=parts.sharing.moved(path.state, dynamics.start, own.start)))

            return result(own, jax.vmap(partial(call, value), -1)(ends))

        return jax.vmap(at_point)(run)


def _reduced(reduce: Reduce, weights: Array | None, dynamics: Dynamics, values: Array) -> Any:
    start = dynamics.scalar("initial", dynamics.start, dynamics.horizon)
    return reduce(jnp.where(jnp.isfinite(start), start, 0.0), values, weights)


def _mean(start: Scalar, values: Array, weights: Array) -> Scalar:
    """Weights multiply only the departure from the starting value, which is small when t is."""
    # As a product, not a sum: XLA fuses a sum with all before it into code that is 30 times slower.
    return start + (values - start).T @ weights / len(weights)


def mirror_for(follower: Follower) -> Array | None:
    """A reflection that turns the first noise, where Sobol points are most even, the way that matters most.

    Any reflection leaves the noise's law as it is, so a poor guess costs only variance.
    """
    if follower.noise.channels[0].width == 1 or not follower.scheme.rotation_invariant:
        return None
    dynamics = follower.dynamics
    # Between reflecting walls no one direction matters most.
    if dynamics.equation.reflecting:
        return None
    even = jnp.ones(dynamics.equation.noises) / dynamics.equation.noises**0.5
    reach = 2 * jnp.sqrt(dynamics.horizon) * dynamics.noise(dynamics.start, 0.0, even)
    # A payoff is often flat at the start, so its slope is also read on either side.
    probes = dynamics.start + np.array([[0.0], [1.0], [-1.0]]) * reach
    slopes = jax.vmap(jax.grad(lambda x: dynamics.scalar("initial", x, dynamics.horizon).sum()))(probes)
    loadings = jnp.nan_to_num(
        jax.vmap(follower.scheme.loading, (0, None))(slopes, follower.prepared), posinf=0.0, neginf=0.0
    )
    sizes = jnp.abs(loadings).max(axis=1)
    here_first = sizes * np.array([1e3, 1.0, 1.0])
    direction = jnp.where(sizes.max() > 0, ratio(loadings[jnp.argmax(here_first)], sizes.max()), 1.0)
    direction = ratio(direction, root(direction @ direction))
    direction = direction.at[0].add(jnp.where(direction[0] < 0, -1.0, 1.0))
    return direction / jnp.sqrt(direction @ direction)

"""Means of the functional over many paths, for many points at once."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac import hardware
from feynkac.batches import in_batches
from feynkac.cores import in_parallel
from feynkac.estimation import sobol_noise as noise
from feynkac.estimation.costs import step_seconds
from feynkac.estimation.time_scales import stiffness, variation_in_time
from feynkac.precision import precision
from feynkac.problem.equation import Equation
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import EvenGrid
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.loops import call
from feynkac.simulation.paths import Follower, Parts, Path, path_value
from feynkac.simulation.structure import UNBIASED, analyse

# Paths that advance together: enough to hide the cost of a call, few enough to stay in the cache.
_VECTOR = 4096
_MOST_NORMALS = 2**22
_CACHED_NORMALS = 2**18


class Simulator:
    """A problem with a scheme and a floating-point precision."""

    def __init__(self, equation: Equation, scheme: str | None, double: bool):
        self.equation, self.double = equation, double
        self.dtype = np.float64 if double else np.float32
        with precision(double):
            self.structure = structure = analyse(equation)
        self.made_of = made_of = Parts(equation, structure, scheme)
        self.scheme, self.order, self.dynamics = made_of.scheme, made_of.order, made_of.dynamics
        self.parts, self.noises = made_of.noise.parts, made_of.noise.width
        self.unbiased = self.order == UNBIASED
        self.hardware = hardware.current()
        self.seconds = step_seconds(made_of, double, self.hardware)
        self._fewest = jax.jit(lambda points: jax.lax.map(self._time_scales, points))
        options = hardware.for_light_steps() if made_of.effects_order == UNBIASED and self.scheme.light else None
        self._kernel = jax.jit(self._means, static_argnames=("refined", "reuse"), compiler_options=options)

    def means(
        self, points: np.ndarray, paths: int, steps: Sequence[int], rng: np.random.Generator, reuse: int = 1
    ) -> np.ndarray:
        """Unbiased means `[step counts, groups, points]` over `paths` paths, for points `[groups, points, :]`.

        A group's points share their noise, and groups are independent. The same paths are run with each of
        the step counts, which must divide the largest. `paths` is a power of 2. Each run of `reuse` points must
        differ only in the problem's late columns, and is served by one set of paths.
        """
        groups, sharing, _ = points.shape
        # Noise is quicker to make on the device, but compiled for each count of intervals. Exact schemes have one.
        single = max(steps) * self.parts == 1
        on_device = single or self.hardware != hardware.CPU
        block = min(paths, 2048 if single and sharing == 1 and paths >= 2048 else 512 if sharing == reuse else 256)
        total, blocks = min(paths, noise.MAX_PATHS), paths // block
        shape, seed = (max(steps) * self.parts, self.noises, block), int(rng.integers(2**63))
        shifts = noise.draw_shifts(groups * paths // total, shape[0] * self.noises, rng)
        # Few distinct shapes mean few compilations.
        rows = next(rows for rows in (1, 128, 1024, 2**13, 2**20) if rows >= max(steps) * self.parts)
        rows = min(rows, max(2**13, max(steps) * self.parts))
        fitting = (_CACHED_NORMALS if single else _MOST_NORMALS) / (rows * self.noises * block)
        sets = 2 ** int(np.log2(np.clip(fitting * self.hardware.memory, 1, 32 * self.hardware.memory)))

        def run(first: int) -> np.ndarray:
            jobs = np.minimum(np.arange(first, first + sets), groups * blocks - 1)
            group, (shift, number) = jobs // blocks, np.divmod(jobs, total // block)
            own, detail = noise.Shifts(shifts.bits[shift], shifts.widths[shift]), np.random.default_rng([seed, first])
            with precision(self.double):
                fine, weights = noise.quasi_random(own, number, shape, total, detail, self.dtype, on_device)
                results = []
                for count in steps:
                    padded = noise.padded(self.made_of.noise.coarsen(fine, max(steps) // count), rows)
                    results.append(self.run(points[group], padded, weights, count, reuse=reuse))
            return np.stack(results)

        results = np.concatenate(in_parallel(run, range(0, groups * blocks, sets)), axis=1)
        with np.errstate(all="ignore"):
            return results[:, : groups * blocks].reshape(len(steps), groups, blocks, sharing).mean(2, np.float64)

    def labels(
        self, points: np.ndarray, paths: int, steps: int, rng: np.random.Generator, reuse: int = 1, plain: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means `[groups, points]` and their weights, from one call on one thread.

        The means are unbiased only as a weighted sample, but quieter than `means` gives for so few paths.
        With `plain`, they are ordinary Monte Carlo.
        """
        groups, intervals = len(points), steps * self.parts
        with precision(self.double):
            if plain:
                normals = noise.pseudo_random(
                    noise.seed_words(rng), (groups, intervals, self.noises, paths), self.dtype
                )
                weights = np.ones((groups, paths), self.dtype)
            else:
                shifts, shape = noise.draw_shifts(groups, intervals * self.noises, rng), (intervals, self.noises, paths)
                normals, weights = noise.quasi_random(
                    shifts, np.zeros(groups, int), shape, paths, rng, self.dtype, True
                )
        weights = np.asarray(weights)
        mass = weights.mean(axis=1, keepdims=True)
        means = self.run(points, normals, weights / mass, steps, refined=not plain, reuse=reuse)
        return means, np.broadcast_to(mass, means.shape)

    def run(
        self,
        points: np.ndarray,
        normals: np.ndarray | Array,
        weights: np.ndarray,
        steps: int,
        refined: bool = True,
        reuse: int = 1,
    ) -> np.ndarray:
        """Weighted means `[groups, points]` on given normals `[groups, intervals, noises, paths]`."""
        with precision(self.double):
            arguments = points.astype(self.dtype, copy=False), normals, weights, np.int32(steps)
            return np.asarray(self._kernel(*arguments, refined=refined, reuse=reuse))

    def _means(self, points: Array, normals: Array, weights: Array, steps: Array, refined: bool, reuse: int) -> Array:
        count = None if normals.shape[1] == self.parts else steps

        def mean(dynamics: Dynamics, values: Array, weights: Array) -> Array:
            # Weights multiply only the departure from the starting value, which is small when t is.
            base = dynamics.scalar("initial", dynamics.start, dynamics.horizon)
            base = jnp.where(jnp.isfinite(base), base, 0.0)
            # As a product, not a sum: XLA fuses a sum with all before it into code that is 30 times slower.
            return base + (values - base) @ weights / len(weights)

        def of_run(run: Array, normals: Array, weights: Array) -> Array:
            dynamics = self.dynamics(run[0])
            follower = Follower(self.made_of, dynamics, EvenGrid(dynamics.horizon, count))
            mirror = _mirror(follower) if refined and self.noises > 1 and self.scheme.rotation_invariant else None

            def on_path(finish: Callable[[Path], Any], normals: Array) -> Any:
                def of_step(i: Array) -> Array:
                    return jax.lax.dynamic_slice_in_dim(normals, i * self.parts, self.parts)

                return follower.follow(of_step, mirror, finish)

            if reuse == 1:
                values = jax.vmap(partial(on_path, partial(path_value, dynamics)), in_axes=-1)(normals)
                return mean(dynamics, values, weights)
            ends = jax.vmap(partial(on_path, lambda path: path._replace(memories=())), -1, -1)(normals)

            def at_point(point: Array) -> Array:
                own = self.dynamics(point)
                return mean(own, jax.vmap(partial(call, partial(path_value, own)), -1)(ends), weights)

            return jax.vmap(at_point)(run)

        def of_group(group: tuple[Array, Array, Array]) -> Array:
            runs = group[0].reshape(-1, reuse, points.shape[-1])
            return jax.vmap(of_run, in_axes=(0, None, None))(runs, *group[1:]).ravel()

        most = _MOST_NORMALS * self.hardware.memory // (self.equation.dimension * self.noises)
        vector = min(_VECTOR * self.hardware.vector, max(_VECTOR, most))
        together = vector * reuse // (points.shape[1] * normals.shape[-1])
        batch = min(together, len(points)) if together > 1 else None
        return jax.lax.map(of_group, (points, normals, weights), batch_size=batch)

    def fewest_steps(self, points: np.ndarray) -> np.ndarray:
        """For each point, a power of 2 below which coarse runs could agree with each other and still be wrong."""
        if self.unbiased:
            return np.ones(len(points), int)
        least = in_batches(self._fewest, points.astype(self.dtype), sizes=[64], double=self.double)
        return 2 ** np.ceil(np.log2(np.clip(np.nan_to_num(least, nan=1.0, posinf=1.0), 1, 2**40))).astype(int)

    def _time_scales(self, point: Array) -> Array:
        dynamics = self.dynamics(point)
        stride = self.scheme.stride if self.made_of.effects_order == UNBIASED else 1
        least = 1.0 if self.scheme.best_order == UNBIASED else stiffness(dynamics) / stride
        return jnp.fmax(jnp.fmax(least, variation_in_time(dynamics)), self.made_of.fewest_steps)


@lru_cache(maxsize=16)
def simulator_for(equation: Equation, scheme: str | None, double: bool) -> Simulator:
    """A simulator that is shared, so that what it has compiled is too."""
    return Simulator(equation, scheme, double)


def _mirror(follower: Follower) -> Array:
    """A reflection that turns the first noise, where Sobol points are most even, the way that matters most.

    Any reflection leaves the noise's law as it is, so a poor guess costs only variance.
    """
    dynamics = follower.dynamics
    even = jnp.ones(dynamics.equation.noises) / dynamics.equation.noises**0.5
    reach = 2 * jnp.sqrt(dynamics.horizon) * dynamics.noise(dynamics.start, 0.0, even)
    # A payoff is often flat at the start, so its slope is also read on either side.
    probes = dynamics.start + np.array([[0.0], [1.0], [-1.0]]) * reach
    slopes = jax.vmap(jax.grad(lambda x: dynamics.scalar("initial", x, dynamics.horizon)))(probes)
    loadings = jnp.nan_to_num(
        jax.vmap(follower.scheme.loading, (0, None))(slopes, follower.prepared), posinf=0.0, neginf=0.0
    )
    sizes = jnp.abs(loadings).max(axis=1)
    here_first = sizes * np.array([1e3, 1.0, 1.0])
    direction = jnp.where(sizes.max() > 0, ratio(loadings[jnp.argmax(here_first)], sizes.max()), 1.0)
    direction = ratio(direction, root(direction @ direction))
    direction = direction.at[0].add(jnp.where(direction[0] < 0, -1.0, 1.0))
    return direction / jnp.sqrt(direction @ direction)

"""Means of the functional over many paths, for many points at once."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac import hardware
from feynkac.cores import in_parallel
from feynkac.precision import precision
from feynkac.problem.problem import Problem
from feynkac.simulation import noise
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.functional import Path, follow, path_value
from feynkac.simulation.linear import ratio, root
from feynkac.simulation.loops import call
from feynkac.simulation.schemes import Scheme, choose_scheme
from feynkac.simulation.structure import analyse, separate
from feynkac.simulation.time_scales import stiffness, variation_in_time

# Paths that advance together: enough to hide the cost of a call, few enough to stay in the cache.
_VECTOR = 4096
_MOST_NORMALS = 2**22
_CACHED_NORMALS = 2**18
# With fewer, the errors from a wall's curvature and from the time of the hit can cancel on all coarse grids alike.
_STEPS_BESIDE_WALLS = 8


class Simulator:
    """A problem with a scheme and a floating-point precision."""

    def __init__(self, problem: Problem, scheme: str | None, double: bool):
        self.problem, self.double = problem, double
        self.dtype = np.float64 if double else np.float32
        with precision(double):
            self.structure = structure = analyse(problem)
        self.scheme = choose_scheme(problem, structure, scheme)
        self.parts, self.noises = self.scheme.draws(problem, structure)
        terms = problem.terms
        steady = structure.killing.constant and structure.source.constant
        steady &= "inside" not in terms and not ("killing" in terms and "source" in terms)
        self._stride = self.scheme.stride if steady else 1
        self.exact = self.scheme.order is None and steady
        """Whether one step has no bias at all."""
        entangled = problem.dimension > 1 and (
            "correlation" in terms or not (structure.diagonal and separate(structure.diffusion))
        )
        self.order = 1 if "inside" in terms or (structure.rooted and entangled) else self.scheme.order or 2
        """The weak order that can be relied on."""
        work = self.scheme.work(problem, structure) + 4 * self.noises + 50 * ("inside" in terms)
        self.hardware = hardware.current()
        nanoseconds = (2 + work * (0.14 if problem.dimension <= 16 else 0.4)) * (1 + double)
        self.seconds = 1e-9 * nanoseconds / self.hardware.path_speed
        """About what one step of one path takes on one core or GPU. It is not timed, so that plans are repeatable."""
        self._fewest = jax.jit(lambda points: jax.lax.map(self._time_scales, points))
        options = hardware.for_light_steps() if steady and self.scheme.name in ("exact", "affine") else None
        self._kernel = jax.jit(self._means, static_argnames=("refined", "reuse"), compiler_options=options)

    def dynamics(self, point: Array) -> Dynamics:
        return Dynamics(self.problem, self.structure, point)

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
                    padded = noise.padded(noise.coarsen(fine, max(steps) // count), rows)
                    results.append(self.run(points[group], padded, weights, count, reuse=reuse))
            return np.stack(results)

        results = np.concatenate(in_parallel(run, range(0, groups * blocks, sets)), axis=1)
        with np.errstate(all="ignore"):
            return results[:, : groups * blocks].reshape(len(steps), groups, blocks, sharing).mean(2, np.float64)

    def labels(
        self, points: np.ndarray, paths: int, steps: int, rng: np.random.Generator, reuse: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means `[groups, points]` and their weights, from one call on one thread.

        The means are unbiased only as a weighted sample, but quieter than `means` gives for so few paths.
        With one path, they are plain Monte Carlo.
        """
        groups, intervals = len(points), steps * self.parts
        with precision(self.double):
            if paths == 1:
                normals = noise.pseudo_random(noise.seed_words(rng), (groups, intervals, self.noises, 1), self.dtype)
                weights = np.ones((groups, 1), self.dtype)
            else:
                shifts, shape = noise.draw_shifts(groups, intervals * self.noises, rng), (intervals, self.noises, paths)
                normals, weights = noise.quasi_random(
                    shifts, np.zeros(groups, int), shape, paths, rng, self.dtype, True
                )
        weights = np.asarray(weights)
        mass = weights.mean(axis=1, keepdims=True)
        means = self.run(points, normals, weights / mass, steps, refined=paths > 1, reuse=reuse)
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
            scheme = self.scheme(dynamics, dynamics.horizon / steps)
            mirror = _mirror(scheme) if refined and self.noises > 1 and scheme.turnable else None

            def on_path(finish: Callable[[Path], Any], normals: Array) -> Any:
                def of_step(i: Array) -> Array:
                    return jax.lax.dynamic_slice_in_dim(normals, i * self.parts, self.parts)

                return follow(scheme, count, of_step, mirror, finish)

            if reuse == 1:
                values = jax.vmap(partial(on_path, partial(path_value, dynamics)), in_axes=-1)(normals)
                return mean(dynamics, values, weights)
            ends = jax.vmap(partial(on_path, lambda path: path._replace(edge=None)), -1, -1)(normals)

            def at_point(point: Array) -> Array:
                own = self.dynamics(point)
                return mean(own, jax.vmap(partial(call, partial(path_value, own)), -1)(ends), weights)

            return jax.vmap(at_point)(run)

        def of_group(group: tuple[Array, Array, Array]) -> Array:
            runs = group[0].reshape(-1, reuse, points.shape[-1])
            return jax.vmap(of_run, in_axes=(0, None, None))(runs, *group[1:]).ravel()

        most = _MOST_NORMALS * self.hardware.memory // (self.problem.dimension * self.noises)
        vector = min(_VECTOR * self.hardware.vector, max(_VECTOR, most))
        together = vector * reuse // (points.shape[1] * normals.shape[-1])
        batch = min(together, len(points)) if together > 1 else None
        return jax.lax.map(of_group, (points, normals, weights), batch_size=batch)

    def fewest_steps(self, points: np.ndarray) -> np.ndarray:
        """For each point, a power of 2 below which coarse runs could agree with each other and still be wrong."""
        if self.exact:
            return np.ones(len(points), int)
        padded = np.resize(points.astype(self.dtype), (-(-len(points) // 64), 64, points.shape[1]))
        with precision(self.double):
            least = np.concatenate([self._fewest(part) for part in padded])[: len(points)]
        return 2 ** np.ceil(np.log2(np.clip(np.nan_to_num(least, nan=1.0, posinf=1.0), 1, 2**40))).astype(int)

    def _time_scales(self, point: Array) -> Array:
        dynamics = self.dynamics(point)
        least = jnp.fmax(stiffness(dynamics) / self._stride if self.scheme.order else 1.0, variation_in_time(dynamics))
        return jnp.fmax(least, _STEPS_BESIDE_WALLS if "inside" in self.problem.terms else 1)


@lru_cache(maxsize=16)
def simulator_for(problem: Problem, scheme: str | None, double: bool) -> Simulator:
    """A simulator that is shared, so that what it has compiled is too."""
    return Simulator(problem, scheme, double)


def _mirror(scheme: Scheme) -> Array:
    """A reflection that turns the first noise, where Sobol points are most even, the way that matters most.

    Any reflection leaves the noise's law as it is, so a poor guess costs only variance.
    """
    dynamics = scheme.dynamics
    even = jnp.ones(dynamics.problem.noises) / dynamics.problem.noises**0.5
    reach = 2 * jnp.sqrt(dynamics.horizon) * dynamics.noise(dynamics.start, 0.0, even)
    # A payoff is often flat at the start, so its slope is also read on either side.
    probes = dynamics.start + np.array([[0.0], [1.0], [-1.0]]) * reach
    slopes = jax.vmap(jax.grad(lambda x: dynamics.scalar("initial", x, dynamics.horizon)))(probes)
    loadings = jnp.nan_to_num(jax.vmap(scheme.loading)(slopes), posinf=0.0, neginf=0.0)
    sizes = jnp.abs(loadings).max(axis=1)
    here_first = sizes * np.array([1e3, 1.0, 1.0])
    direction = jnp.where(sizes.max() > 0, ratio(loadings[jnp.argmax(here_first)], sizes.max()), 1.0)
    direction = ratio(direction, root(direction @ direction))
    direction = direction.at[0].add(jnp.where(direction[0] < 0, -1.0, 1.0))
    return direction / jnp.sqrt(direction @ direction)

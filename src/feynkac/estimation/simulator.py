"""Many paths for many points at once, in batches of a few shapes, since each new shape is compiled anew."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from feynkac import hardware
from feynkac.batches import padded
from feynkac.cores import in_parallel
from feynkac.estimation import sobol_noise
from feynkac.estimation.costs import noise_seconds, step_seconds
from feynkac.estimation.kernel import Kernel
from feynkac.precision import precision
from feynkac.problem.equation import Equation
from feynkac.simulation.noise import Increments
from feynkac.simulation.paths import Parts
from feynkac.simulation.structure import UNBIASED, analyse
from feynkac.simulation.timetable import Times, Timetable, TooFewSteps, padded_times, subdivided

Groups = Float[np.ndarray, "groups points columns"]
"""A group's points share their noise, and groups are independent."""

# Normals in one call. A single step's are read once, and are best kept within the cache.
_MOST_NORMALS, _CACHED_NORMALS = 2**22, 2**18
_EXACT_ROWS = (1, 16, 48, 128)
# Beyond this, a product with a matrix costs more than the steps themselves.
_LONGEST_AVERAGE = 512


class Layout(NamedTuple):
    """The shape of one call's normals: `[sets, rows, width, block]`."""

    sets: int
    rows: int
    """The intervals, padded."""
    block: int
    """Paths in a set."""


class Proposal(Protocol):
    """Another law to draw the noise from."""

    @property
    def centre(self) -> float:
        """The value of a typical path. Only departures from it are weighted."""

    def move(self, increments: Increments, rng: np.random.Generator) -> tuple[Increments, np.ndarray]:
        """Standard increments → those of this law, and each path's weight."""


@dataclass(frozen=True)
class Sample:
    """What the paths of each point came to. All but `means` are of the finest grid."""

    means: Float[np.ndarray, "grids groups points"]
    least: Float[np.ndarray, "groups points"]
    most: Float[np.ndarray, "groups points"]
    moments: Float[np.ndarray, "2 groups points"]
    """The 2-norm and the 4-norm of the paths' weighted departures from their mean."""
    layout: Layout


class Simulator:
    """An equation with a scheme and a floating-point precision."""

    def __init__(self, equation: Equation, scheme: str | None, double: bool):
        self.equation, self.double = equation, double
        self.dtype = np.float64 if double else np.float32
        with precision(double):
            self.parts = Parts(equation, analyse(equation), scheme)
        self.scheme, self.noise = self.parts.scheme, self.parts.noise
        self.timetable = Timetable(equation, self.parts.structure)
        # Steps do not meet a jump in time that only probes can see.
        self.order = min(self.parts.order, 1) if self.timetable.probed else self.parts.order
        self.unbiased = self.order == UNBIASED
        self.hardware = hardware.current()
        self.seconds = step_seconds(self.parts, double, self.hardware)
        self.sample_seconds = self.seconds + noise_seconds(self.parts, self.hardware)
        """A step of a label's path, whose noise many points share, and one of a path with noise of its own."""
        self._kernel = Kernel(self.parts, self.hardware)

    def means(
        self, points: Groups, paths: int, steps: Sequence[int], rng: np.random.Generator, reuse: int = 1
    ) -> Float[np.ndarray, "grids groups points"]:
        return self.sample(points, paths, steps, rng, reuse).means

    def sample(
        self,
        points: Groups,
        paths: int,
        steps: Sequence[int],
        rng: np.random.Generator,
        reuse: int = 1,
        proposal: Proposal | None = None,
    ) -> Sample:
        """Run the same `paths` paths, a power of 2, with each of the step counts, which must divide each other.

        Each run of `reuse` points must differ only in payoff-only columns, and is served by one set of paths. Counts
        that are too few to meet every date are raised.
        """
        try:
            coarsest = self.times(points, min(steps))
        except TooFewSteps as error:
            factor = -(-error.needed // min(steps))
            return self.sample(points, paths, [factor * count for count in steps], rng, reuse, proposal)
        (groups, sharing, _), finest = points.shape, max(steps)
        layout = self.layout(paths, finest, sharing, reuse, groups)
        total, blocks = min(paths, sobol_noise.MAX_PATHS), paths // layout.block
        # Noise is quicker to make on the device, but compiled for each shape. Exact schemes need only a few.
        padded_on_device = proposal is None and len(steps) == 1 and self._has_few_exact_steps(finest)
        on_device = padded_on_device or (proposal is None and self.hardware != hardware.CPU)
        intervals = finest * self.noise.parts
        shape = layout.rows if padded_on_device else intervals, self.noise.width, layout.block
        matrix, seed = self._construction(intervals, shape[0]), int(rng.integers(2**63))
        shifts = sobol_noise.draw_shifts(groups * paths // total, shape[0] * shape[1], rng)

        def run(first: int) -> np.ndarray:
            jobs = np.arange(first, min(first + layout.sets, groups * blocks))
            if on_device:
                jobs = padded(jobs, layout.sets)
            group, (shift, number) = jobs // blocks, np.divmod(jobs, total // layout.block)
            own = sobol_noise.Shifts(shifts.bits[shift], shifts.widths[shift])
            detail = np.random.default_rng([seed, first])
            with precision(self.double):
                fine, weights = sobol_noise.quasi_random(
                    own, number, shape, total, detail, self.dtype, on_device, matrix
                )
            if proposal:
                fine, ratios = proposal.move(fine, detail)
                weights = weights * ratios
            means = []
            for count in steps:
                times = subdivided(coarsest[group], count // min(steps))
                increments = self.noise.coarsen(fine, finest // count)
                start, values = self.values(points[group], increments, times, layout, reuse, count)
                found = _summary(proposal.centre if proposal else start, values, np.asarray(weights), count == finest)
                means.append(found[0])
                if count == finest:
                    spread = found[1:]
            return np.stack([*means, *spread])

        found = np.concatenate(in_parallel(run, range(0, groups * blocks, layout.sets)), axis=1)
        *means, least, most, second, fourth = found[:, : groups * blocks].reshape(-1, groups, blocks, sharing)
        with np.errstate(all="ignore"):
            moments = np.stack([norm(second, 2, axis=1), norm(fourth, 4, axis=1)])
            return Sample(np.mean(means, axis=2), least.min(axis=1), most.max(axis=1), moments, layout)

    def layout(self, paths: int, steps: int, sharing: int = 1, reuse: int = 1, groups: int = 1) -> Layout:
        intervals, width, memory = steps * self.noise.parts, self.noise.width, self.hardware.memory
        # Padding saves compilations and costs memory, of which wide noise has none to spare.
        sizes: tuple[int, ...] = (1, 128, 1024, 8192) if width <= 64 else (1, 32, 128, 512, 2048)
        few = self._has_few_exact_steps(steps)
        rows = next((rows for rows in (_EXACT_ROWS if few else sizes) if rows >= intervals), intervals)
        block = _best_block(paths, few and sharing == 1, sharing // reuse)
        fitting = 2 * _MOST_NORMALS * memory / max(rows * width, 2 * self.parts.numbers * sharing // reuse)
        block = min(block, paths, _power_of_2(max(fitting, 2)))
        sets = (_CACHED_NORMALS if rows == 1 else _MOST_NORMALS) / (rows * width * block)
        most = _most_sets(rows == 1, sharing, groups)
        return Layout(_power_of_2(np.clip(sets * memory, 1, most * memory)), rows, block)

    def _has_few_exact_steps(self, steps: int) -> bool:
        intervals = steps * self.noise.parts
        return intervals == 1 or (self.unbiased and intervals <= _EXACT_ROWS[-1] and self.noise.width <= 8)

    def _construction(self, intervals: int, rows: int) -> np.ndarray | None:
        """None for a bridge with no padding."""
        mean_first = self.parts.averages and 1 < intervals <= _LONGEST_AVERAGE
        if not mean_first and rows == intervals:
            return None
        return sobol_noise.construction(intervals, rows, mean_first, self.dtype)

    def times(self, points: Groups, steps: int) -> Times:
        """The ends of each point's steps, or nothing if they are evenly spaced."""
        if not self.timetable.uneven:
            return np.zeros((*points.shape[:2], 0, 1))
        flat = points.reshape(-1, points.shape[-1])
        # Replicates repeat their points, often one after another.
        fresh = np.append(True, (flat[1:] != flat[:-1]).any(axis=1))
        times = self.timetable.times(flat[fresh], steps)[np.cumsum(fresh) - 1]
        return times.reshape(*points.shape[:2], *times.shape[1:])

    def values(
        self, points: Groups, increments: Any, times: np.ndarray, layout: Layout, reuse: int = 1, steps: int = 0
    ) -> tuple[Float[np.ndarray, "groups points"], Float[np.ndarray, "groups points paths"]]:
        """The initial function at each start, and each path's value, for up to the layout's sets of groups.

        `steps` is needed only if the increments are padded.
        """
        steps, used = steps or increments.shape[1] // self.noise.parts, len(points)
        counts = np.where(np.arange(layout.sets) < used, steps, 0).astype(np.int32)
        points, times = padded(points, layout.sets), padded(times, layout.sets)
        if times.size:
            times = padded_times(times, max(layout.rows // self.noise.parts, steps))
        with precision(self.double):
            normals = sobol_noise.with_zeros(increments, layout.sets, layout.rows)
            arguments = points.astype(self.dtype, copy=False), normals, None, times.astype(self.dtype), counts
            kernel = self._kernel.values_over_box if points.shape[1] > reuse else self._kernel.values
            start, values = kernel(*arguments, turned=True, reuse=reuse)
        return np.asarray(start)[:used], np.asarray(values)[:used]

    def labels(
        self, points: Groups, paths: int, steps: int, rng: np.random.Generator, reuse: int = 1, plain: bool = False
    ) -> tuple[Float[np.ndarray, "groups points"], Float[np.ndarray, "groups points"]]:
        """Means and their weights, from one call on one thread.

        The means are unbiased only as a weighted sample, but quieter than `means` gives for so few paths.
        With `plain`, they are ordinary Monte Carlo.
        """
        try:
            times = self.times(points, steps)
        except TooFewSteps as error:
            # With room to spare, since each count is compiled anew.
            return self.labels(points, paths, steps * -(-error.needed // steps), rng, reuse, plain)
        groups, shape = len(points), (steps * self.noise.parts, self.noise.width, paths)
        with precision(self.double):
            if plain:
                normals = sobol_noise.pseudo_random(sobol_noise.seed_words(rng), (groups, *shape), self.dtype)
                weights = np.ones((groups, paths), self.dtype)
            else:
                # An option's implied vol is as much at stake far from the money as at it.
                tails_of = self.equation.noises if self.equation.document.market.option else 0
                shifts = sobol_noise.draw_shifts(groups, shape[0] * shape[1], rng, tails_of)
                blocks = np.zeros(groups, int)
                matrix = self._construction(shape[0], shape[0])
                normals, weights = sobol_noise.quasi_random(shifts, blocks, shape, paths, rng, self.dtype, True, matrix)
        weights = np.asarray(weights)
        mass = weights.mean(axis=1, keepdims=True)
        means = self.run(points, normals, weights / mass, steps, not plain, reuse, times)
        return means, np.broadcast_to(mass, means.shape[:2])

    def run(
        self,
        points: Groups,
        normals: Any,
        weights: np.ndarray,
        steps: int,
        turned: bool = True,
        reuse: int = 1,
        times: np.ndarray | None = None,
    ) -> Float[np.ndarray, "groups points"]:
        """Weighted means on given normals `[groups, intervals, width, paths]`."""
        times = (self.times(points, steps) if times is None else times).astype(self.dtype)
        with precision(self.double):
            arguments = points.astype(self.dtype, copy=False), normals, weights, times, np.int32(steps)
            return np.asarray(self._kernel.means(*arguments, turned=turned, reuse=reuse))


def _best_block(paths: int, few_steps: bool, runs: int) -> int:
    """Paths in a set: more make fewer calls, and fewer stay in the cache. `runs` of points share each path's noise."""
    if runs > 1:
        return 256
    # A few exact steps are so little work that calls cost most of the time.
    return 2048 if few_steps and paths >= 2048 else 512


def _most_sets(one_step: bool, sharing: int, groups: int) -> int:
    """Sets in a call. Two cores can share the 32 of a query with many steps. With one step, calls cost the most."""
    if sharing > 1:
        return 32
    if not one_step:
        return 16
    return 128 if groups >= 256 else 32


def _summary(centre: Any, values: np.ndarray, weights: np.ndarray, in_full: bool) -> list[np.ndarray]:
    """The mean of each set and point, and if `in_full` the rest of a `Sample`. Only departures are weighted."""
    with np.errstate(all="ignore"):
        departures = values - np.asarray(centre, values.dtype)[..., None]
        shift = np.einsum("spn,sn->sp", departures, weights).astype(float) / weights.shape[1]
        if not in_full:
            return [centre + shift]
        departures -= shift[..., None].astype(values.dtype) if np.ndim(centre) else 0
        departures *= weights[:, None]
        # Scaled first, since the fourth power of a rare event's weight would underflow.
        scale = np.maximum(departures.max(axis=-1), -departures.min(axis=-1)) + np.finfo(values.dtype).tiny
        departures /= scale[..., None]
        departures *= departures
        moments = np.sqrt(departures.sum(axis=-1)), np.einsum("spn,spn->sp", departures, departures) ** 0.25
        return [centre + shift, values.min(axis=-1), values.max(axis=-1), *(scale * each for each in moments)]


def norm(values: np.ndarray, power: int, axis: int) -> np.ndarray:
    """The root of the sum of this power of numbers of 0 or more, however small or large they are."""
    scale = values.max(axis=axis, keepdims=True) + np.finfo(float).tiny
    return scale.squeeze(axis) * ((values / scale) ** power).sum(axis=axis) ** (1 / power)


def _power_of_2(at_most: float) -> int:
    return 2 ** int(np.log2(at_most))


@lru_cache(maxsize=80)
def simulator_for(equation: Equation, scheme: str | None, double: bool) -> Simulator:
    """A simulator that is shared, so that what it has compiled is too."""
    return Simulator(equation, scheme, double)

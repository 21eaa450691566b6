"""The fewest steps at which grids can be compared at all. Coarser ones could agree with each other and all be wrong."""

from dataclasses import dataclass
from functools import lru_cache

import jax
import numpy as np

from feynkac.batches import in_batches
from feynkac.errors import NumericalError
from feynkac.estimation.layers import Layers
from feynkac.estimation.pilot import LEGS, ORDINARY, Sighting, pilot_for
from feynkac.estimation.simulator import Simulator
from feynkac.problem.equation import Point, Scalar
from feynkac.simulation.pace import stiffness
from feynkac.simulation.structure import UNBIASED, union
from feynkac.simulation.timetable import Points

MAX_STEPS = 4096

# Steps follow the stiffness that paths meet this share of the time. The rest shows as bias, or as a path that blows up.
_USUAL = 0.9
# A drift that jumps has no time scale, so the steps that it asks for have a limit of their own.
_MOST_FOR_CHATTER = 256
# Where the noise jumps, the bias is still far from its slow rate on coarser grids, and their gaps understate it.
_FEWEST_AT_HALF_ORDER = 32
_NUMBERS_AT_ONCE = 2**22
_STIFF = "the drift is too stiff"


@dataclass(frozen=True)
class Resolution:
    """For each point."""

    steps: np.ndarray
    """A power of 2."""
    order: np.ndarray
    """The weak order to rely on. An edge that steps do not resolve acts as a jump does."""


def resolution(simulator: Simulator, points: Points) -> Resolution:
    """Refuses points that need more than `MAX_STEPS`."""
    if simulator.unbiased:
        return Resolution(np.ones(len(points), int), np.full(len(points), UNBIASED))
    parts = np.array_split(points, -(-len(points) * simulator.equation.dimension * 1000 // _NUMBERS_AT_ONCE))
    steps, order = map(np.concatenate, zip(*(_judge_for(simulator)(part) for part in parts if len(part)), strict=True))
    steps = np.where(order < 1, np.maximum(steps, _FEWEST_AT_HALF_ORDER), steps)
    return Resolution(2 ** np.ceil(np.log2(steps)).astype(int), order)


def steps_for_layers(simulator: Simulator, points: Points, stages: int) -> np.ndarray:
    """What thin layers alone need, if paths without a horizon are followed for the points' t, in so many stages."""
    judge = _judge_for(simulator)
    if not judge.layers.possible:
        return np.ones(len(points))
    longest, _ = judge.layers.longest_steps(points, pilot_for(simulator)(points, LEGS * stages))
    with np.errstate(divide="ignore"):
        steps = np.maximum(np.nan_to_num(points[:, 0] / longest / 2), 1)
    if steps.max() > MAX_STEPS:
        raise NumericalError(
            f"{judge.layers.names} has too thin a layer where paths go, at "
            f"{simulator.equation.box.describe(points[steps.argmax()])}; make it wider"
        )
    return steps


class _Judge:
    def __init__(self, simulator: Simulator):
        self.simulator, parts = simulator, simulator.parts
        self.layers = Layers(simulator.equation)
        self._explicit = parts.scheme.best_order != UNBIASED and not parts.scheme.stiff
        self._stride = parts.scheme.stride if parts.effects_order == UNBIASED else 1
        self._at_start = jax.jit(lambda points: jax.lax.map(self._stiffness_at_start, points))
        structure = parts.structure
        varies = not union(structure.drift).affine or (
            parts.scheme.general and not structure.rooted and self._noise_moves
        )
        self._needs_pilot = self.layers.possible or (self._explicit and varies)

    @property
    def _noise_moves(self) -> bool:
        return bool(union(self.simulator.parts.structure.diffusion).states)

    def __call__(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        simulator = self.simulator
        steps = np.maximum(simulator.timetable.fewest_steps(points), simulator.parts.fewest_steps)
        self._check(points, steps, "a coefficient changes too often in time")
        order = np.full(len(points), float(simulator.order))
        if self._explicit and not self._needs_pilot:
            at_start = in_batches(self._at_start, points.astype(float), sizes=[1 if len(points) < 8 else 64])
            steps = np.fmax(steps, np.nan_to_num(at_start, posinf=1.0) / self._stride)
            self._check(points, steps, _STIFF)
        if not self._needs_pilot:
            return steps, order
        seen, along_paths = self._along_paths(points, int(np.ceil(steps.max())))
        if self.layers.possible:
            longest, steep = self.layers.longest_steps(points, seen)
            with np.errstate(divide="ignore"):
                # An uneven grid's longest steps are up to twice the mean.
                for_layers = np.nan_to_num((1 + simulator.timetable.uneven) * points[:, 0] / longest / 2)
            self._check(points, for_layers, f"{self.layers.names} has too thin a layer where paths go")
            steps = np.maximum(steps, for_layers)
            # A layer that steps have only just resolved has not yet let the scheme reach its order.
            order[for_layers > 1] = np.minimum(order[for_layers > 1], 1)
            order[steep] = np.minimum(order[steep], 0.5 if self._noise_moves else 1)
        if self._explicit:
            self._check(points, along_paths, f"{_STIFF} where paths go")
            steps = np.maximum(steps, along_paths)
        return steps, order

    def _stiffness_at_start(self, point: Point) -> Scalar:
        dynamics = self.simulator.parts.dynamics(point)
        return dynamics.horizon * stiffness(dynamics, dynamics.start, 0.0)

    def _along_paths(self, points: Points, steps: int) -> tuple[Sighting, np.ndarray]:
        """Pilot paths with steps enough for the stiffness that they meet, and how many each point needs."""
        steps = max(steps, LEGS)
        while True:
            seen = pilot_for(self.simulator)(points, steps)
            with np.errstate(all="ignore"):
                durations = LEGS * np.gradient(seen.elapsed[:, ORDINARY], axis=-1)
                chatter = np.minimum(seen.chatter[:, ORDINARY] * durations, _MOST_FOR_CHATTER)
                counts = np.fmax(seen.rate[:, ORDINARY] * durations, chatter).reshape(len(points), -1)
            usual = np.quantile(np.nan_to_num(counts, posinf=1e30), _USUAL, axis=1)
            at_start = np.nan_to_num(seen.rate[:, 0, 0] * durations[:, 0, 0], posinf=1.0)
            needed = np.maximum(usual, at_start) if self._explicit else np.ones(len(points))
            failed = ~np.isfinite(seen.state[:, ORDINARY]).all(axis=(1, 2, 3))
            if steps >= MAX_STEPS or not (failed | (needed > 1.5 * steps)).any():
                # Paths that fail even so are left to the simulation, which finds out why.
                return seen, np.where(failed, at_start, needed)
            steps = min(4 * steps, MAX_STEPS)

    def _check(self, points: Points, steps: np.ndarray, cause: str) -> None:
        if steps.max() > MAX_STEPS:
            count = f"about {steps.max():,.0f}" if steps.max() < 1e12 else "far more"
            raise NumericalError(
                f"{cause}, at {self.simulator.equation.box.describe(points[steps.argmax()])}: it needs {count} time "
                f"steps, and the limit is {MAX_STEPS:,}; shorten t, or make the coefficient change more slowly"
            )


@lru_cache(maxsize=16)
def _judge_for(simulator: Simulator) -> _Judge:
    return _Judge(simulator)

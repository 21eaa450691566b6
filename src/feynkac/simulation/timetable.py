"""Where a path's steps must end: on every switch in time, and often enough within every pulse and wave."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.batches import in_batches
from feynkac.errors import NumericalError
from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.simulation.graph import TooLarge
from feynkac.simulation.profiles import Cells, Profile, TooManyCells
from feynkac.simulation.structure import Structure

MAX_CELLS = 4096

Points = Float[np.ndarray, "points columns"]

_MOST_OPERATIONS = 500_000
_CELLS_AT_ONCE = 2**21
_PROBES = 2**14
# A bump between two steps' ends counts if it is this share of the coefficient's whole range.
_NOTICED = 0.02


class Timetable:
    """For the coefficients that read a clock. A state with a constant drift and no noise is one. Others are held."""

    def __init__(self, equation: Equation, structure: Structure):
        self.equation, self._profile = equation, None
        rows = zip(structure.drift, structure.diffusion, strict=True)
        self._ticking = np.array(
            [bool(drift.constant and drift.degrees and not noise.degrees) for drift, noise in rows]
        )
        owners = np.repeat(list(equation.states), [math.prod(shape) for shape in equation.states.values()])
        clocks = {"t", "elapsed", *owners[self._ticking].tolist()}
        self._keys = [key for key, term in equation.along_paths.items() if term.reads & clocks]
        self.probed = False
        """Whether they are beyond interval arithmetic, so that only probes can show how they vary."""
        self._probe = jax.jit(lambda points: jax.lax.map(self._steps_by_probes, points))
        if self._keys:
            try:
                profile = Profile(self._on_line, len(equation.columns) + 1, 1, _MOST_OPERATIONS)
                self.probed = profile.opaque
                self._profile = profile if profile.switches or profile.shaping or profile.knots.size else None
            except TooLarge:
                self.probed = True

    @property
    def uneven(self) -> bool:
        """Whether steps follow `times`. If not, they are evenly spaced."""
        return self._profile is not None

    @property
    def has_dates(self) -> bool:
        return bool(self._profile and (self._profile.switches or self._profile.knots.size))

    def fewest_steps(self, points: Points) -> np.ndarray:
        fewest = np.ones(len(points), int)
        if self.uneven:
            # A few points first, so that a refusal does not wait for all.
            self._cells(points[:8])
            parts = np.array_split(points, -(-len(points) * MAX_CELLS // _CELLS_AT_ONCE))
            fewest = np.concatenate([np.bincount(self._cells(part).line) for part in parts])
        return np.maximum(fewest, in_batches(self._probe, points, sizes=[1, 16])) if self.probed else fewest

    def times(self, points: Points, steps: int) -> Float[np.ndarray, "points steps+1"]:
        """Raises `TooFewSteps` unless each cell can have one.

        Half of the others go to the cells evenly and half by their length, so that all are refined as `steps` grows.
        """
        cells = self._cells(points)
        counts = np.bincount(cells.line)
        if counts.max() > steps:
            raise TooFewSteps(int(counts.max()))
        ranks = np.arange(len(cells.line)) - (np.cumsum(counts) - counts)[cells.line]
        own = counts[cells.line]

        def spare_before(rank: np.ndarray, place: np.ndarray) -> np.ndarray:
            return np.round((rank / own + place) / 2 * (steps - own)).astype(int)

        each = 1 + spare_before(ranks + 1, cells.high) - spare_before(ranks, cells.low)
        within = np.arange(each.sum()) - np.repeat(np.cumsum(each) - each, each)
        shares = np.repeat(cells.low, each) + within * np.repeat((cells.high - cells.low) / each, each)
        return self._horizons(points)[:, None] * np.column_stack([shares.reshape(-1, steps), np.ones(len(points))])

    def _horizons(self, points: Points) -> np.ndarray:
        return np.asarray(self.equation.horizon(points.T), float)  # type: ignore[arg-type]

    def _cells(self, points: Points) -> Cells:
        assert self._profile
        horizons, knots = self._horizons(points)[:, None], self._profile.knots
        # A table may be read by the time elapsed or by the time left. A long one is left to the probes.
        with np.errstate(all="ignore"):
            shares = (knots if len(knots) < MAX_CELLS // 4 else knots[:0]) / horizons
        fixed, ends = np.column_stack([points, np.zeros(len(points))]), np.stack([0 * horizons, horizons])
        try:
            return self._profile.cells(fixed, ends, MAX_CELLS, np.hstack([shares, 1 - shares]))
        except TooManyCells as error:
            raise NumericalError(
                f"{' or '.join(f'equation.{key}' for key in self._keys)} changes too often in time at "
                f"{self.equation.box.describe(points[error.line])}: it needs more than {MAX_CELLS:,} time steps; "
                "shorten t, or put the mean of a fast oscillation in its place"
            ) from error

    def _on_line(self, fixed: Array, elapsed: Float[Array, "1"]) -> list[Array]:
        """The last of `fixed` is a 0 that is added to the state. Else a fixed start could make a term drop out."""
        return self._coefficients(fixed[:-1], self.equation.start(fixed[:-1]) + fixed[-1], elapsed[0])

    def _coefficients(self, point: Point, state: State, elapsed: Scalar) -> list[Array]:
        equation = self.equation
        if self._ticking.any():
            state += jnp.where(self._ticking, elapsed * equation.drift(equation.scope(point, state, 0.0)), 0.0)
        scope = equation.scope(point, state, elapsed)
        # Without its floor at 0, so that a switch on t is seen to be affine.
        scope = {**scope, "t": scope["horizon"] - elapsed}
        return [
            jnp.ravel(equation.walls(scope) if key == "inside" else equation.terms[key](scope)) for key in self._keys
        ]

    def _steps_by_probes(self, point: Point) -> Array:
        """The power of 2 from which on no probe lies far outside the values at the ends of its step."""

        def summary(share: Array) -> Array:
            # A little off the start, where a factor of the state may vanish.
            state = 1.01 * self.equation.start(point) + 1e-4
            values = self._coefficients(point, state, share * self.equation.horizon(point))
            return jnp.stack([value @ np.cos(np.arange(len(value))) for value in values])

        probes = jax.lax.map(summary, _jittered(), batch_size=256)
        nodes = jax.lax.map(summary, np.linspace(0, 1, MAX_CELLS + 1), batch_size=256)
        allowed, fewest = _NOTICED * (probes.max(axis=0) - probes.min(axis=0)), jnp.ones((), int)
        for steps in 2 ** np.arange(MAX_CELLS.bit_length()):
            ends, within = nodes[:: MAX_CELLS // steps], probes.reshape(steps, _PROBES // steps, -1)
            above = within.max(axis=1) - jnp.maximum(ends[:-1], ends[1:])
            below = jnp.minimum(ends[:-1], ends[1:]) - within.min(axis=1)
            fewest = jnp.where((jnp.maximum(above, below) > allowed).any(), 2 * steps, fewest)
        return fewest


class TooFewSteps(Exception):
    def __init__(self, needed: int):
        self.needed = needed


def subdivided(times: np.ndarray, factor: int) -> np.ndarray:
    """With each step cut into equal parts."""
    if factor == 1 or not times.size:
        return times
    inner = times[..., :-1, None] + np.diff(times)[..., None] * (np.arange(factor) / factor)
    return np.concatenate([inner.reshape(*times.shape[:-1], -1), times[..., -1:]], axis=-1)


@cache
def _jittered() -> np.ndarray:
    return (np.arange(_PROBES) + np.random.default_rng(0).random(_PROBES)) / _PROBES

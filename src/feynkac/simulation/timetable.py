"""Where a path's steps must end: on every date and switch in time, and often enough within every pulse and wave."""

from functools import cache
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.batches import in_batches
from feynkac.errors import NumericalError
from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.problem.formula import Formula
from feynkac.problem.walls import gaps_of
from feynkac.simulation.dates import Dates, Due
from feynkac.simulation.graph import JUMPS, TooLarge
from feynkac.simulation.profiles import Cells, Profile, TooManyCells
from feynkac.simulation.structure import Structure

MAX_CELLS = 4096

Points = Float[np.ndarray, "points columns"]
Times = Float[np.ndarray, "*points steps+1 1+calendars"]
"""At the ends of steps: the time elapsed, and each calendar's date as written, or NaN if it has none there."""

_MOST_OPERATIONS = 500_000
_CELLS_AT_ONCE = 2**21
_PROBES = 2**14
# A bump between two steps' ends counts if it is this share of the coefficient's whole range.
_NOTICED = 0.02
# What a reaction reads for u. At 0 or 1 it often vanishes.
_ANY_U = 0.731


class Timetable:
    """For the coefficients that read a clock. A state with a constant drift and no noise is one. Others are held."""

    def __init__(self, equation: Equation, structure: Structure):
        self.equation, self._profile = equation, None
        rows = zip(structure.drift, structure.diffusion, strict=True)
        self._ticking = np.array(
            [bool(drift.constant and drift.degrees and not noise.degrees) for drift, noise in rows]
        )
        self._dates = Dates(equation) if equation.calendars else None
        clocks = {"t", "elapsed", *equation.owners[self._ticking].tolist()}
        self._terms = [term for term in equation.along_paths if term.reads & clocks]
        self.probed = False
        """Whether they are beyond interval arithmetic, so that only probes can show how they vary."""
        self._probe = jax.jit(lambda points: jax.lax.map(self._steps_by_probes, points))
        if self._terms:
            try:
                profile = Profile(self._on_line, len(equation.columns) + 1, 1, _MOST_OPERATIONS)
                self.probed = profile.opaque
                self._profile = profile if profile.switches or profile.shaping or profile.knots.size else None
            except TooLarge:
                self.probed = True

    @property
    def uneven(self) -> bool:
        """Whether steps follow `times`. If not, they are evenly spaced."""
        return bool(self._profile or self._dates)

    @property
    def follows_coefficients(self) -> bool:
        """Whether any has a switch, a pulse or a wave in time."""
        return self._profile is not None

    @property
    def jumps_in_time(self) -> bool:
        """Whether a coefficient may, so that a step must tell one side of that time from the other."""
        profile = self._profile
        return bool(profile and (any(node.operation in JUMPS for node in profile.switches) or profile.knots.size))

    def fewest_steps(self, points: Points) -> np.ndarray:
        fewest = np.ones(len(points), int)
        if self.uneven:
            # A few points first, so that a refusal does not wait for all.
            if self._profile:
                self._cells(points[:8])
            parts = np.array_split(points, -(-len(points) * MAX_CELLS // _CELLS_AT_ONCE))
            fewest = np.concatenate([np.bincount(self._cells(part)[0].line) for part in parts])
        return np.maximum(fewest, in_batches(self._probe, points, sizes=[1, 16])) if self.probed else fewest

    def times(self, points: Points, steps: int) -> Times:
        """Raises `TooFewSteps` unless each cell can have one.

        Half of the others go to the cells evenly and half by their length, so that all are refined as `steps` grows.
        """
        cells, due = self._cells(points)
        counts = np.bincount(cells.line)
        if counts.max() > steps:
            raise TooFewSteps(int(counts.max()))
        ranks, own = cells.ranks, counts[cells.line]

        def spare_before(rank: np.ndarray, place: np.ndarray) -> np.ndarray:
            return np.round((rank / own + place) / 2 * (steps - own)).astype(int)

        each = 1 + spare_before(ranks + 1, cells.high) - spare_before(ranks, cells.low)
        within = np.arange(each.sum()) - np.repeat(np.cumsum(each) - each, each)
        shares = np.repeat(cells.low, each) + within * np.repeat((cells.high - cells.low) / each, each)
        times = np.full((len(points), steps + 1, 1 + due.shape[1]), np.nan)
        times[:, :-1, 0], times[:, -1, 0] = shares.reshape(-1, steps), 1
        times[..., 0] *= self._horizons(points)[:, None]
        times[cells.line, np.cumsum(each) - steps * cells.line, 1:] = due
        return times

    def longest_cell(self, points: Points) -> float:
        """The most time that passes without a date or a switch, on any of their paths."""
        cells = self._cells(points)[0]
        return float(((cells.high - cells.low) * points[cells.line, 0]).max())

    def first_cells(self, points: Points) -> tuple[np.ndarray, Due]:
        """The time until each point's first date, switch or end, and what is then due."""
        lengths, due = points[:, 0], np.zeros((len(points), 0))
        if self._dates:
            lengths, due = self._dates.first(points, lengths)
        if self._profile is None:
            return lengths, due
        cells, tolerance = self._cells_of_coefficients(points), self.equation.date_tolerance(points.dtype)
        ends, switches = cells.high * points[cells.line, 0], np.full(len(points), np.inf)
        np.minimum.at(switches, cells.line, np.where(ends > tolerance, ends, np.inf))
        sooner = switches < lengths - tolerance
        return np.where(sooner, switches, lengths), np.where(sooner[:, None], np.nan, due)

    def _horizons(self, points: Points) -> np.ndarray:
        return np.asarray(self.equation.horizon(points.T), float)  # type: ignore[arg-type]

    def _cells(self, points: Points) -> tuple[Cells, Due]:
        cells = self._cells_of_coefficients(points)
        if self._dates is None:
            return cells, np.zeros((len(cells.line), 0))
        cells, due = self._dates.cut(points, self._horizons(points), cells)
        if (counts := np.bincount(cells.line)).max() > MAX_CELLS:
            places = " and ".join(calendar.dates.place for calendar in self.equation.calendars)
            raise NumericalError(
                f"{places}: a path from {self.equation.box.describe(points[counts.argmax()])} meets "
                f"{counts.max():,} dates, and the limit is {MAX_CELLS:,}; shorten t, or watch a barrier all the time "
                "with inside"
            )
        return cells, due

    def _cells_of_coefficients(self, points: Points) -> Cells:
        if self._profile is None:
            return Cells(np.arange(len(points)), np.zeros(len(points)), np.ones(len(points)))
        horizons, knots = self._horizons(points)[:, None], self._profile.knots
        # A table may be read by the time elapsed or by the time left. A long one is left to the probes.
        with np.errstate(all="ignore"):
            knots = knots if len(knots) < MAX_CELLS // 4 else knots[:0]
            spent = np.reshape(self.equation.spent(points.T), (-1, 1))  # type: ignore[arg-type]
            shares = np.hstack([(knots - spent) / horizons, 1 - knots / horizons])
        fixed, ends = np.column_stack([points, np.zeros(len(points))]), np.stack([0 * horizons, horizons])
        try:
            return self._profile.cells(fixed, ends, MAX_CELLS, shares)
        except TooManyCells as error:
            raise NumericalError(
                f"{' or '.join(term.place for term in self._terms)} changes too often in time at "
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
        scope = {**scope, "t": equation.horizon(point) - elapsed, "u": np.float64(_ANY_U)}
        inside = equation.terms.get("inside")
        walls = [inside, *(equation.reflecting.terms("inside") if equation.reflecting else ())]
        return [
            jnp.ravel(gaps_of(cast(Formula, term), scope) if term in walls else term(scope)) for term in self._terms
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


def subdivided(times: Times, factor: int) -> Times:
    """With each step cut into equal parts."""
    if factor == 1 or not times.size:
        return times
    elapsed = times[..., 0]
    inner = elapsed[..., :-1, None] + np.diff(elapsed)[..., None] * (np.arange(factor) / factor)
    finer = np.full((*times.shape[:-2], factor * (times.shape[-2] - 1) + 1, times.shape[-1]), np.nan)
    finer[..., :-1, 0], finer[..., ::factor, :] = inner.reshape(*elapsed.shape[:-1], -1), times
    return finer


def padded_times(times: Times, steps: int = MAX_CELLS) -> Times:
    """With room for a multiple of these steps, since each shape is compiled anew."""
    return np.pad(times, [*[(0, 0)] * (times.ndim - 2), (0, -(times.shape[-2] - 1) % steps), (0, 0)])


@cache
def _jittered() -> np.ndarray:
    return (np.arange(_PROBES) + np.random.default_rng(0).random(_PROBES)) / _PROBES

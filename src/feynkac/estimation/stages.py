"""Where a path's next stage ends, and what u comes to over it if the model is right from there on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.batches import in_batches, padded
from feynkac.errors import FeynkacError
from feynkac.estimation import sobol_noise
from feynkac.estimation.stage_kernel import End, Fan, StageKernel
from feynkac.precision import precision
from feynkac.simulation.dates import Due, Points

# Rows in a call of the model or of a single path, and paths in a call of fans. More would leave the cache.
_ROWS, _FAN_PATHS, _MANY_STEPS = 1024, 8192, 32
# As a share of the largest t, how long before a date with a draw the last chance to exercise is.
_EVE = 2e-5
# A guess that follows the model less well than this is not worth its own noise. More than that is chance.
_SLOPES = 0.0, 1.25


class Standing(NamedTuple):
    """What a model says of some points."""

    values: np.ndarray
    exercise: np.ndarray
    """−∞ if the equation has none."""
    stops: np.ndarray
    """Where it exercises."""


class Stage(NamedTuple):
    """One for each of some paths."""

    points: Points
    lengths: np.ndarray
    due: Due

    def where(self, rows: np.ndarray) -> "Stage":
        return Stage(*(part[rows] for part in self))

    def cut(self, most: np.ndarray) -> "Stage":
        early = most < self.lengths
        return Stage(self.points, np.where(early, most, self.lengths), np.where(early[:, None], np.nan, self.due))


@dataclass(frozen=True)
class Fanning:
    """The paths that estimate a stage's mean. Each count is a power of 2."""

    steps: int
    """Of the scheme."""
    nodes: int
    """These end on the model."""
    cheap: int
    """The nodes and more paths, which end on a guess at the model. They are its control variate."""
    midway: int
    """These end at evenly spread times within the stage, where they read the rates that depend on u."""
    carries: bool
    """Whether `carry` is among those. If not, `exercise` counts only at the stage's ends."""
    sharing: int = 1
    """So many points in a row have the same noise."""
    shortest: float = 0.0
    """However fast the model makes a reaction seem, stages take this long."""


class Stages:
    def __init__(
        self,
        kernel: StageKernel,
        model: Callable[[np.ndarray], Any] | None,
        fanning: Fanning,
        fewer_rows: tuple[int, ...] = (),
    ):
        """`model` gives the three columns of a `Standing` for a batch of points. Calls also come in the sizes
        `fewer_rows`, each of which is compiled anew.
        """
        self.kernel, self.equation, self._model, self.fanning = kernel, kernel.equation, model, fanning
        self.simulator = simulator = kernel.simulator
        self.noise_shape = fanning.steps * simulator.noise.parts, simulator.noise.width
        self._sizes = [*fewer_rows, _ROWS * simulator.hardware.batch]

    def batched(self, function: Callable[..., Any], *columns: np.ndarray) -> Any:
        narrowed = (column.astype(self.simulator.dtype, copy=False) for column in columns)
        return in_batches(function, *narrowed, sizes=self._sizes, double=self.simulator.double)

    def read(self, points: Points) -> Standing:
        assert self._model
        found = self.batched(self._model, points) if len(points) else np.zeros((0, 3))
        return Standing(found[:, 0].astype(float), found[:, 1].astype(float), found[:, 2] > 0)

    def plan(self, points: Points, longest: np.ndarray | float) -> Stage:
        """Up to the next date or switch in time, or over an even share of the time until then.

        Without a horizon, `longest` is a multiple of each point's `pace`, here and wherever stages are planned.
        """
        if self.equation.stationary:
            return Stage(
                points, longest * self.batched(self.kernel.pace, points).astype(float), np.zeros((len(points), 0))
            )
        equation, (lengths, due) = self.equation, self.simulator.timetable.first_cells(points)
        dated = [(e, ~np.isnan(due[:, e.calendar])) for e in equation.events if e.calendar is not None]
        eve, drawing = _EVE * float(equation.box.high[0]), np.zeros(len(points), bool)
        for event, acts in reversed(dated):
            if event.side and (acts & drawing).any():
                raise FeynkacError(
                    f"{event.place}: this choice would foresee what a later event on its date draws; put that event "
                    "first, or give it a slightly later date"
                )
            drawing |= acts & bool(event.draws)
        early = drawing & (lengths > 2 * eve) & ("exercise" in equation.terms)
        shares = np.maximum(np.ceil(lengths / longest - 1e-6), 1)
        return Stage(points, (lengths - eve * early) / shares, np.where((early | (shares > 1))[:, None], np.nan, due))

    def follow(self, stage: Stage, normals: np.ndarray) -> End:
        """One path for each point."""
        return self.batched(self.kernel.single, *stage, normals)

    def worn_out(self, end: End, uniforms: np.ndarray) -> End:
        """Without a horizon, a path with a weight below 1 ends with the chance that it has lost, and else has 1 again.

        The mean is the same, and no path has to be cut off.
        """
        if not self.equation.stationary:
            return end
        return end._replace(weight=np.where(end.weight < 1, (uniforms < end.weight).astype(float), end.weight))

    def growth(self, points: Points, values: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also its slope in u."""
        return self.batched(self.kernel.growth, points, values, normals)

    def expect(self, stage: Stage, values: np.ndarray, seed: int, halved: bool = False) -> np.ndarray:
        """Without bias, for any `values` of u at the points; good ones make it quieter.

        If `halved`, the same paths take half the steps.
        """
        rng = np.random.default_rng(seed)
        fan, normals, weights = self._fans(stage, rng, halved)
        groups = np.arange(len(values)) // self.fanning.sharing
        # Where the stage ends at t = 0, the guess is the truth.
        means = values + fan.mean + (fan.centre - values) * fan.mass
        before_end = stage.lengths < stage.points[:, 0] - self.equation.date_tolerance(float)
        if (rows := np.flatnonzero(before_end | self.equation.stationary)).size:
            ongoing = jax.tree.map(lambda array: array[rows], fan)
            means[rows] = self._on_model(stage.where(rows), values[rows], ongoing, groups[rows])
        if self.fanning.midway:
            count = self.fanning.midway
            means += self._midway(stage, _first(normals, count)[groups], _first(weights, count)[groups], rng)
        return means

    def _fans(self, stage: Stage, rng: np.random.Generator, halved: bool) -> tuple[Fan, np.ndarray, np.ndarray]:
        """Also each group's normals and weights."""
        fanning, simulator, count = self.fanning, self.simulator, len(stage.points)
        # Without a horizon, most calls serve the last few paths, and would be mostly padding.
        paths = _FAN_PATHS // (8 if self.equation.stationary and fanning.steps >= _MANY_STEPS else 1)
        fitting = paths * simulator.hardware.memory // (fanning.cheap * fanning.sharing)
        groups = int(np.clip(fitting, 1, max(_ROWS // 4 // fanning.sharing, 1)))
        size, shape, found = groups * fanning.sharing, (*self.noise_shape, fanning.cheap), []
        for first in range(0, count, size):
            parts = [padded(part[first : first + size], size).astype(simulator.dtype) for part in stage]
            shifts = sobol_noise.draw_shifts(groups, shape[0] * shape[1], rng)
            with precision(simulator.double):
                normals, weights = sobol_noise.quasi_random(
                    shifts, np.zeros(groups, int), shape, fanning.cheap, rng, simulator.dtype, True
                )
                normals = simulator.noise.coarsen(np.asarray(normals), 2) if halved else normals
                grouped = (part.reshape(groups, fanning.sharing, *part.shape[1:]) for part in parts)
                fan = self.kernel.fans(*grouped, normals, weights, kept=fanning.nodes)
            fan = jax.tree.map(lambda array: np.asarray(array).reshape(size, *array.shape[2:]), fan)
            found.append((fan, _first(np.asarray(normals), fanning.nodes), np.asarray(weights)))
        fan, normals, weights = jax.tree.map(lambda *arrays: np.concatenate(arrays), *found)
        return jax.tree.map(lambda array: array[:count], fan), normals, weights

    def _on_model(self, stage: Stage, values: np.ndarray, fan: Fan, groups: np.ndarray) -> np.ndarray:
        ends, weights, starts = fan.ends, fan.weights, stage.points.astype(self.simulator.dtype)
        points = self.equation.moved(starts[:, None], stage.lengths[:, None], ends.state)
        onward, alive = np.zeros(weights.shape), ends.weight != 0
        onward[alive] = self.read(points[alive]).values
        departures = weights * (ends.worth(np, self.kernel.sides, onward) - values[:, None])
        means = values + departures.mean(axis=1)
        if self.fanning.cheap == self.fanning.nodes:
            return means
        usable = np.isfinite(fan.mean)
        guesses = np.where(usable[:, None], weights * fan.guesses, 0.0)
        misses = np.where(usable, guesses.mean(axis=1) - fan.mean, 0.0)
        return means - _slopes(departures, guesses, groups) * misses

    def _midway(self, stage: Stage, normals: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The integral of the rates over the stage. With its place in the Sobol sequence, a path gets its time."""
        (rows, count), sharing = weights.shape, self.fanning.sharing
        places = np.concatenate([np.arange(0, count, 2), np.arange(1, count, 2)]) / count
        shares = (places + np.repeat(rng.random((-(-rows // sharing), 1)), sharing, axis=0)[:rows]) % 1
        due = np.full((rows * count, stage.due.shape[1]), np.nan)
        short = Stage(np.repeat(stage.points, count, axis=0), (stage.lengths[:, None] * shares).ravel(), due)
        ends = self.follow(short, np.moveaxis(normals, -1, 1).reshape(rows * count, *normals.shape[1:3]))
        points = self.equation.moved(short.points, short.lengths, ends.state)
        standing, draws = self.read(points), rng.standard_normal((len(points), self.kernel.draws))
        rates = np.zeros(len(points))
        if self.equation.reacts:
            rates += self.growth(points, standing.values, draws)[0]
        if self.fanning.carries and standing.stops.any():
            rates[standing.stops] += self._carry(points[standing.stops], draws[standing.stops])
        earned = np.where(ends.weight != 0, ends.weight * rates, 0.0).reshape(rows, count)
        return stage.lengths * (weights * earned).mean(axis=1)

    def _carry(self, points: Points, draws: np.ndarray) -> np.ndarray:
        rates, chances, landings = self.batched(self.kernel.carry, points, draws)
        if chances.size:
            landed = self.equation.moved(points[:, None], np.zeros(1), landings).reshape(-1, points.shape[1])
            rates = rates - (chances * self.read(landed).values.reshape(chances.shape)).sum(axis=1)
        # Where waiting gains, the model is wrong to stop. Draws make a rate noisy, and then its sign says little.
        return rates if self.kernel.draws else np.maximum(rates, 0)


def _first(array: np.ndarray, count: int) -> np.ndarray:
    """Along the last axis, of paths whose second half mirrors the first."""
    return array.reshape(*array.shape[:-1], 2, -1)[..., : count // 2].reshape(*array.shape[:-1], count)


def _slopes(departures: np.ndarray, guesses: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """How a mean's noise follows that of its guesses, as two halves of the nodes show it.

    Each row gets the slope of rows with other noise than its own, so that it causes no bias.
    """
    halves = (each.reshape(len(each), 2, 2, -1).sum(axis=(1, 3)) for each in (departures, guesses))
    own, guessed = (np.nan_to_num(each[:, 0] - each[:, 1]).astype(float) for each in halves)
    odd = groups % 2
    slopes = np.bincount(odd, own * guessed, 2) / (np.bincount(odd, guessed * guessed, 2) + 1e-300)
    return np.clip(slopes, *_SLOPES)[1 - odd]

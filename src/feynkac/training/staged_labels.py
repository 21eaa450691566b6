"""Labels that read the model, frozen at its weights when a chunk begins. They depend on those and on the seed alone."""

import math
from collections.abc import Callable, Generator
from functools import partial
from itertools import count
from typing import Any, cast

import jax
import numpy as np

from feynkac.cores import WORKERS, in_parallel
from feynkac.errors import NumericalError
from feynkac.estimation.stage_kernel import stage_kernel
from feynkac.estimation.stages import Fanning, Stages
from feynkac.estimation.walks import Leg, walk, wander
from feynkac.model.restarted_form import RestartedForm, learnt_task, of_output, reading_seconds, standings
from feynkac.networks.protocol import Weights
from feynkac.problem.box import Box
from feynkac.problem.hints import Task
from feynkac.problem.near_events import training_points
from feynkac.problem.region import Draw, draw_many_inside
from feynkac.problem.restarted import Restarted
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.training.labels import Chunk
from feynkac.training.plan import Plan
from feynkac.training.team import Team

# The share of training paths that have wandered off from the box before their first label.
_WANDERED = 0.5
# How far they have at most, without a horizon.
_WANDERED_STAGES = 2
# Points that share the noise of their fans.
_SHARING = 4
# A chunk that takes longer leaves the frozen model too far behind.
_MOST_STEPS, _MOST_SECONDS = 32, 0.4
_STOCK = 1024
# With a stiff drift, this share of the starts have their t shrunk by up to this factor.
_EARLY_SHARE, _EARLIEST = 0.5, 1e-4
# A point weighs as much more as an error there grows, up to this factor.
_MOST_GROWTH = 100
# A label costs far more than learning from it, so it is learnt so many times. More passes fit its noise.
_PASSES = 4
# Labels this many deviations from the mean are of no solution that planning has seen.
_WILD = 1e8


def path_points(
    stages: Stages, longest: float, draw: Draw, box: Box, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A `Draw` for the restarted equation: points of the original's, some of which have moved on along a path."""
    equation = stages.equation
    points = equation.entered(draw_many_inside(equation.original, draw, count, rng))
    most = _WANDERED_STAGES if equation.stationary else points[:, 0]
    return wander(stages, points, most * rng.random(count) * (rng.random(count) < _WANDERED), longest, rng)


class StagedLabels:
    def __init__(self, task: Task, plan: Plan, devices: int, frozen: Callable[[], Weights]):
        """`frozen` gives the weights of the moment."""
        labels, form = plan.labels, cast(RestartedForm, plan.form)
        assert labels.staging
        self.task, self.staging, self.frame, self._frozen = learnt_task(task, form), labels.staging, form.frame, frozen
        self.equation = cast(Restarted, self.task.equation)
        tasks = self.task.outputs
        forms = [of_output(form, number) for number in range(len(tasks))] if self.equation.shape else [form]
        self._kernels = [stage_kernel(own.equation, labels.scheme, labels.double) for own in tasks]
        self._standings = [standings(*own, plan.network) for own in zip(tasks, forms, strict=True)]
        staging, self.batch = self.staging, -(-plan.batch // devices)
        self._fanning = Fanning(
            labels.time_steps, labels.paths, staging.cheap, staging.midway, form.exercises, _SHARING, staging.shortest
        )
        seconds = (labels.paths + staging.midway) * reading_seconds(plan.network)
        wanted = max(min(_MOST_STEPS * self.batch, _MOST_SECONDS / seconds), self.batch)
        self._paths = 256 if wanted >= 512 * staging.in_a_row else 128
        self._walks = 2 * math.ceil(wanted / (2 * self._paths * staging.in_a_row))
        self.batches = self._walks * self._paths * staging.in_a_row // self.batch
        self.steps = self.batches * _PASSES
        """Optimiser steps that one chunk serves."""

    def stages(self, weights: Weights) -> list[Stages]:
        """For each output."""
        pairs = zip(self._kernels, self._standings, strict=True)
        return [Stages(kernel, partial(read, weights), self._fanning) for kernel, read in pairs]

    def chunk(self, weights: Weights, seed: int, number: int, rank: int = 0) -> Chunk:
        """With leading axes `[steps, batch]`."""
        stages, rng = self.stages(weights), np.random.default_rng([seed, 1, number, rank])
        shares = [len(share) for share in np.array_split(range(self._walks), min(WORKERS, self._walks))]
        jobs = in_parallel(
            lambda job: self._labelled(stages, shares[job], [seed, 5, number, rank, job]), range(len(shares))
        )
        points, values, masses = map(np.concatenate, zip(*jobs, strict=True))
        if (wild := ~(np.abs(values - self.frame.mean) < _WILD * self.frame.deviation)).any():
            where = self.equation.box.describe(points[wild.nonzero()[0][0]])
            raise NumericalError(f"the solution blows up, so no model was saved: it grows without bound at {where}")
        rows, dtype = rng.permutation(len(values))[: self.batches * self.batch], stages[0].simulator.dtype
        chunk = Chunk(
            points[rows].astype(dtype), values[rows].astype(dtype), (masses[rows] / masses.mean()).astype(dtype)
        )
        return jax.tree.map(lambda a: a.reshape(self.batches, self.batch, *a.shape[1:]), chunk)

    def _labelled(self, outputs: list[Stages], walks: int, seed: list[int]) -> tuple[np.ndarray, ...]:
        stages = outputs[0]
        rng, staging, stock = np.random.default_rng(seed), self.staging, np.zeros((0, len(self.equation.columns)))
        draw = partial(path_points, stages, staging.longest, self._starts)

        def fresh(count: int) -> np.ndarray:
            nonlocal stock
            if len(stock) < count:
                stock = np.concatenate([stock, draw(self.equation.box, _STOCK, rng)])
            taken, stock = stock[:count], stock[count:]
            return taken

        found: list[tuple[np.ndarray, ...]] = []
        for _ in range(walks):
            done = walk(stages, fresh(self._paths), staging.longest, rng, staging.in_a_row, fresh)
            labels = [
                np.concatenate([leg.standing.values for leg in each.legs]) + np.concatenate(each.errors())
                for each in (done, *(done.seen_by(other, rng) for other in outputs[1:]))
            ]
            points, masses = zip(*((leg.stage.points, self._masses(leg)) for leg in done.legs), strict=True)
            found.append(
                (np.concatenate(points), np.stack(labels, -1).reshape(-1, *self.equation.shape), np.concatenate(masses))
            )
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def _starts(self, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
        points = training_points(self.equation.original, box, count, rng)
        if self._kernels[0].simulator.scheme.stiff:
            # u changes most while the fast components relax, which few uniform times would show.
            early = rng.random(count) < _EARLY_SHARE
            points[early, 0] = np.maximum(points[early, 0] * _EARLIEST ** rng.random(early.sum()), box.low[0])
        return points

    def _masses(self, leg: Leg) -> np.ndarray:
        """An error beside an unstable level of u grows, until the largest t or until u has left that level."""
        if not self.equation.reacts or self.equation.stationary:
            return np.ones(len(leg.paths))
        slopes = np.maximum(leg.slopes, 1e-30)
        fading = np.exp(-slopes * (self.frame.longest - leg.stage.points[:, 0]))
        return 1 / np.clip(fading + np.abs(leg.rates) / (slopes * self.frame.deviation), 1 / _MOST_GROWTH, 1)

    def stream(
        self, seed: int, first: int, team: Team, read: Callable[[np.ndarray], Any]
    ) -> Generator[tuple[Chunk, ...], None, None]:
        """From number `first` on, a chunk for each own device. Each has to wait until the last is learnt."""
        for number in count(first):
            chunks = [self.chunk(self._frozen(), seed, number, rank) for rank in team.own]
            rng = np.random.default_rng([seed, 6, number])
            yield tuple(self._passes(chunk._replace(readings=read(chunk.points)), rng) for chunk in chunks)

    def _passes(self, chunk: Chunk, rng: np.random.Generator) -> Chunk:
        size = self.batches * self.batch
        rows = np.concatenate([rng.permutation(size) for _ in range(_PASSES)]).reshape(self.steps, self.batch)
        return jax.tree.map(lambda array: np.reshape(np.asarray(array), (size, *array.shape[2:]))[rows], chunk)


class StagedMonitor:
    """A cheap running estimate of the error, from two whole paths at each of some fixed points."""

    _POINTS = 128
    # A shorter run has had no chance to settle.
    _FEWEST_STEPS = 1000
    # What a step of Newton's method leaves in doubt, over the size of u.
    _UNSETTLED = 3.0
    # Of the points. Below it the report speaks for them, and a solution with both bounds cannot have blown up.
    _SHARE, _SHARE_IF_BOUNDED = 0.01, 0.1

    def __init__(self, source: StagedLabels, seed: int):
        self.source, self.rng, equation = source, np.random.default_rng([seed, 3]), source.equation
        self.points = equation.entered(draw_many_inside(equation.original, uniform_points, self._POINTS, self.rng))
        self._readings, self._latest = count(), 0.0

    @np.errstate(all="ignore")
    def read(self, weights: Weights) -> float:
        """The scaled error, or the least that so few paths could show. Long paths are walked less often."""
        if next(self._readings) % max(self.source.staging.in_a_row // 4, 1):
            return self._latest
        pairs = zip(self.source.stages(weights), np.ravel(self.source.frame.deviation), strict=True)
        self._latest = float(min(max(self._rms_error(stages) / deviation for stages, deviation in pairs), _WILD))
        return self._latest

    def _rms_error(self, stages: Stages) -> float:
        done = walk(stages, np.tile(self.points, (2, 1)), self.source.staging.longest, self.rng)
        first, second = (done.values() - done.legs[0].standing.values).reshape(2, -1)
        products = first * second
        square = np.nan_to_num(max(products.mean(), products.std() / self._POINTS**0.5), nan=np.inf)
        return math.sqrt(square)

    @np.errstate(all="ignore")
    def check_settled(self, weights: Weights, steps: int) -> None:
        """Refuse a model that Newton's method would take anywhere, as it does where there is no solution."""
        source, equation = self.source, self.source.equation
        if not equation.reacts or steps < self._FEWEST_STEPS:
            return
        points = equation.entered(draw_many_inside(equation.original, mixed_points, 2 * self._POINTS, self.rng))
        done = walk(source.stages(weights)[0], np.tile(points, (4, 1)), source.staging.longest, self.rng)
        doubts = np.median((done.values(extra=done.curvatures()) - done.values()).reshape(4, -1), axis=0)
        sizes = source.frame.deviation + np.abs(done.legs[0].standing.values[: len(points)] - source.frame.mean)
        unsettled, bounded = ~(doubts < self._UNSETTLED * sizes), None not in (source.frame.least, source.frame.most)
        if unsettled.mean() > (self._SHARE_IF_BOUNDED if bounded else self._SHARE):
            where = equation.box.describe(points[unsettled][points[unsettled, 0].argmin()])
            raise NumericalError(
                f"training does not settle at {where}, so no model was saved: the solution blows up there, or small "
                "changes in u grow too fast to follow; shorten t, or narrow the ranges"
            )

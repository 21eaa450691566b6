"""Spending a budget on a plan: steps, readings, checkpoints and Ctrl-C, up to a validated model."""

import logging
import math
import time as clock
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from feynkac.errors import NumericalError, located
from feynkac.files import PathLike
from feynkac.interrupts import Interruption
from feynkac.model.model import Model
from feynkac.model.record import TrainingRecord
from feynkac.model.smile_form import SmileForm
from feynkac.networks.protocol import Weights
from feynkac.precision import precision
from feynkac.problem.hints import Task
from feynkac.problem.out_of_the_money import out_of_the_money
from feynkac.training.checkpoint import Position, checkpoint_path, write_checkpoint
from feynkac.training.descent import Descent
from feynkac.training.endings import Interrupted, OutOfTime, unfinished_path
from feynkac.training.examiner import Examiner
from feynkac.training.labels import Chunk, LabelSource
from feynkac.training.monitor import Monitor
from feynkac.training.recipes import WARM_UP_STEPS, recipe_for
from feynkac.training.smiles import near_the_money, on_both_scales
from feynkac.training.staged_labels import StagedLabels, StagedMonitor
from feynkac.training.team import Team

log = logging.getLogger("feynkac")

_READINGS = 40
# In a row, each of which halves the rate.
_MOST_SETBACKS = 10
_CHECKPOINT_SECONDS = 5.0
_HURRIED_VALIDATION_SECONDS = 2.0


@dataclass(frozen=True)
class Progress:
    share: float
    """How much of the budget is spent, from 0 to 1."""
    seconds: float
    steps: int
    error: float
    """A running estimate of the scaled error. It may overstate a small one, and does not see time-step bias."""


class Loop:
    def __init__(
        self,
        task: Task,
        examiner: Examiner,
        team: Team,
        position: Position,
        arrays: list[np.ndarray],
        weights: Weights | None,
        started: float,
        output: PathLike | None,
        progress: Callable[[Progress], None] | None,
        interruption: Interruption,
    ):
        """`arrays` are a checkpoint's state, if there is one. Else training starts from `weights`, if given."""
        self.task, self.examiner, self.team = task, examiner, team
        self.position, self.output, self.progress = position, output, progress
        self.settings, self.plan = position.settings, position.plan
        self.origin = started - position.seconds
        self.step, self.seconds, self.curve = position.step, position.seconds, list(position.curve)
        self.recipe, plan = recipe_for(self.settings), self.plan
        self.source: LabelSource | StagedLabels
        self.monitor: Monitor | StagedMonitor
        if plan.labels.staging:
            self.source = StagedLabels(task, plan, len(team.devices), lambda: team.local(self.state.weights))
            self.descent = Descent(self.source.task, plan, self.recipe, team, self.source.batches)
            self.monitor = StagedMonitor(self.source, self.settings.seed)
        else:
            sampler, restrike = self.recipe.sampler(task.equation), None
            if isinstance(plan.form, SmileForm):
                task = out_of_the_money(task)
                sampler, restrike = partial(on_both_scales, sampler), partial(near_the_money, task, plan.form)
            sizes = plan.batch, plan.network.work, len(team.devices)
            self.source = LabelSource(task.equation, plan.labels, *sizes, sampler, self.recipe.plain_paths, restrike)
            self.descent = Descent(task, plan, self.recipe, team, self.source.steps)
            self.monitor = Monitor(self.source, self.descent, self.settings.seed)
        state = self.descent.initial_state(None if arrays else weights)
        self.state = team.replicate(jax.tree.unflatten(jax.tree.structure(state), arrays) if arrays else state)
        self.interruption, self.stopped, self.full_steps = interruption, False, position.full_steps
        self.setbacks = 0

    @property
    def share(self) -> float:
        return self.settings.progress(self.step, self.seconds)

    @property
    def weights(self) -> Weights:
        return self.team.local(self.state.average | self.state.statistics)

    @property
    def starved(self) -> bool:
        """Whether a budget of time was spent before the steps added up to a warm-up."""
        return not self.settings.steps and self.full_steps < WARM_UP_STEPS / 2

    @property
    def mostly_prepared(self) -> bool:
        """Whether most of a budget of time was gone before the first step."""
        return not self.settings.steps and bool(self.curve) and self.curve[0][0] > self.settings.seconds / 2

    def finish(self) -> Model:
        self.interruption.check()
        self.interruption.deferred = True
        model = self._descend()
        finished = model is not None or not self.starved
        # An unfinished model takes the output's name only if no file has it.
        vacant = self.output is not None and not Path(self.output).exists()
        self.team.together(self._checkpoint)
        if model is None:
            if isinstance(monitor := self.monitor, StagedMonitor) and not self.stopped:
                self.team.by_leader(lambda: monitor.check_settled(self.weights, self.step), None)
            model = self._model()
            # Should the reference fail, an unmeasured model is better than none.
            self._save(model, self.output if vacant else None)
            # With a margin, since a reference is simulated in whole batches.
            allowed = 0.75 * max(min(self.settings.seconds, 15.0), _HURRIED_VALIDATION_SECONDS, self.seconds / 4)
            if self.stopped or not finished:
                allowed = _HURRIED_VALIDATION_SECONDS
            with located("the model is trained, but its error could not be measured"):
                self.examiner.validate(model, allowed, self.settings.seed)
        self.stopped = bool(self.team.largest(self.interruption.requested)[0])
        if finished and self.mostly_prepared and not model.measured().scaled_error < (self.settings.target or 0):
            finished = not self.examiner.is_outdone(model, self.output)
        if self.stopped or not finished:
            return self._end_unfinished(model, vacant)
        self._save(model, self.output)
        # After a missed target, the run can be resumed with a larger budget.
        if self.output is not None and model.measured().scaled_error < (self.settings.target or math.inf):
            checkpoint_path(self.output).unlink(missing_ok=True)
        return model

    def _end_unfinished(self, model: Model, vacant: bool) -> Model:
        path = None if self.output is None else Path(self.output) if vacant else unfinished_path(self.output)
        model.training = replace(model.training, interrupted=self.stopped)
        self._save(model, path)
        if self.stopped:
            raise Interrupted(model, path)
        if self.team.largest(path is not None)[0]:
            raise OutOfTime(model, path)
        log.warning("%s Allow more time.", OutOfTime(model, path))
        return model

    def _save(self, model: Model, path: PathLike | None) -> None:
        self.team.together(lambda: None if path is None else model.save(path))

    def _tick(self) -> bool:
        """Read the clock and Ctrl-C, on which all processes must agree, and say whether training goes on."""
        self.seconds, stopped = self.team.largest(clock.perf_counter() - self.origin, self.interruption.requested)
        self.stopped = bool(stopped)
        return not self.step or not (self.share >= 1 or self.stopped)

    def _descend(self) -> Model | None:
        """Train until the budget is spent. Returns a validated model only if it meets the target sooner."""
        saved, next_reading, next_trial, pace = -math.inf, 0.0, 0.0, 0.0
        # A run that goes on from a model does not repeat that model's labels.
        first = self.step // self.source.steps + self.plan.earlier.steps
        stream = self.source.stream(self.settings.seed, first, self.team, self.descent.read)
        with closing(stream):
            while self._tick():
                before = self.seconds
                self._advance(self.team.together(lambda: next(stream)), pace)
                self._tick()
                pace = min(self.seconds - before, 2 * pace + 0.01) / self.source.steps
                if self.seconds > saved + _CHECKPOINT_SECONDS:
                    self.team.together(self._checkpoint)
                    saved = self.seconds
                if self.share < min(next_reading, 1):
                    continue
                next_reading = self.share + 1 / _READINGS
                error, target = self.team.by_leader(self._read, float), self.settings.target
                self.curve.append((self.seconds, self.step, error))
                if target and error < target and self.seconds > next_trial and self.share < 1:
                    model = self._model()
                    if self.examiner.meets(model, target, max(5.0, self.seconds / 4), self.settings.seed + self.step):
                        return model
                    self._tick()
                    next_trial = 1.5 * self.seconds
        return None

    def _advance(self, chunks: tuple[Chunk, ...], pace: float) -> None:
        points = chunks[0].points
        ahead = np.arange(len(points))
        shares = self.settings.progress(self.step + ahead, self.seconds + pace * ahead)
        rates = self.plan.rate * self.recipe.schedule(self.plan, self.step + ahead, shares)
        count = min(len(points), (self.settings.steps or 2**62) - self.step)
        with precision(self.plan.labels.double):
            batches = self.team.spread(chunks)
        self.state, sound = self.descent.advance(self.state, batches, rates, self.step, count)
        self.setbacks = 0 if sound else self.setbacks + 1
        if not sound:
            self._check_recoverable(chunks[0], self.step + count)
        self.step += count
        self.full_steps += float(rates[:count].sum()) / self.plan.rate

    def _check_recoverable(self, chunk: Chunk, next_step: int) -> None:
        """After steps were taken back. The weights are then good ones, so a fault that remains is the problem's."""
        flat, labels, _, readings = jax.tree.map(lambda each: np.concatenate(np.asarray(each)), chunk)
        bad = ~np.isfinite(self.descent.predict(self.weights, flat, readings))
        if bad.any():
            where = self.descent.task.equation.box.describe(flat[bad.nonzero()[0][0]])
            cause = f"initial, boundary, features or output is not finite at {where}"
        elif self.setbacks >= _MOST_SETBACKS or self.setbacks * self.source.steps >= next_step >= (
            self.settings.steps or math.inf
        ):
            largest = f"{np.abs(labels).max():.3g}"
            cause = f"the weights overflowed on labels as large as {largest}; lower the rate, or narrow the ranges"
            cause += ", and keep training.weight finite and 0 or more" * bool(self.task.hints.weight)
        else:
            return
        raise NumericalError(f"training stopped at step {self.step}, and saved no model: {cause}")

    def _read(self) -> float:
        error = self.monitor.read(self.weights)
        if self.progress:
            self.progress(Progress(min(self.share, 1.0), self.seconds, self.step, error))
        return error

    def _checkpoint(self) -> None:
        if self.output is not None:
            position = replace(
                self.position, step=self.step, seconds=self.seconds, curve=self.curve, full_steps=self.full_steps
            )
            write_checkpoint(checkpoint_path(self.output), position, self.team.local(self.state))

    def _model(self) -> Model:
        plan, settings = self.plan, self.settings
        record = TrainingRecord(
            settings.recipe,
            settings.seed,
            plan.labels,
            plan.batch,
            settings.target,
            self.step,
            self.seconds,
            self.stopped,
            list(self.curve),
            {name: version(name) for name in ("feynkac", "jax", "numpy", "scipy")},
            plan.earlier,
        )
        return self.examiner.model(self.weights, record)

"""Ways to train: each says where points lie, how labels are made, and how the optimiser moves."""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

import numpy as np
import optax

from feynkac.model.restarted_form import RestartedForm
from feynkac.problem.equation import Equation
from feynkac.problem.hints import Task
from feynkac.problem.near_events import training_points
from feynkac.problem.region import Draw
from feynkac.problem.sampling import uniform_points
from feynkac.training.plan import Plan, Start, default_plan, make_plan, paper_plan
from feynkac.training.settings import Settings
from feynkac.training.soap import scale_by_soap
from feynkac.training.staged_plan import needs_stages, staged_plan

WARM_UP_STEPS = 50


class Recipe(ABC):
    plain_paths: ClassVar[bool]
    """Whether a label's paths are pseudo-random and its own, with no variance reduction."""
    reads_hints: ClassVar[bool]
    """Whether it takes the file's `weight`, and holds u to the conditions on reflecting walls."""

    def __init__(self, settings: Settings):
        self.settings = settings

    @abstractmethod
    def sampler(self, equation: Equation) -> Draw: ...

    @abstractmethod
    def plan(self, task: Task, start: Start | None = None) -> Plan: ...

    @abstractmethod
    def averaging(self, plan: Plan) -> float:
        """Over what last share of the steps the saved weights are averaged."""

    @abstractmethod
    def optimiser(self, plan: Plan, chunk_steps: int) -> optax.GradientTransformationExtraArgs:
        """Gradients → directions to descend along. Its update is given the `step`."""

    @abstractmethod
    def schedule(self, plan: Plan, steps: np.ndarray, progress: np.ndarray) -> np.ndarray:
        """The learning rate as a share of its largest, at these steps and shares of the budget."""


class DefaultRecipe(Recipe):
    plain_paths = False
    reads_hints = True

    _DECAYING_SHARE = 0.9
    # Staged labels are learnt several times, and over a longer run their noise adds up to a random walk that saturates
    # the units, unless weights decay. With other labels a decay costs accuracy.
    _LONG_SECONDS, _WEIGHT_DECAY = 600, 0.02

    def sampler(self, equation: Equation) -> Draw:
        return partial(training_points, equation)

    def plan(self, task: Task, start: Start | None = None) -> Plan:
        staged = isinstance(start.form, RestartedForm) if start else needs_stages(task, self.settings)
        return make_plan(task, self.settings, start, staged_plan if staged else default_plan)

    def averaging(self, plan: Plan) -> float:
        # A batch is small where paths are dear. Their noise is then the limit, and a longer mean has less of it.
        return 0.2 if plan.batch <= 64 and self.settings.seconds >= 30 else 0.05

    def optimiser(self, plan: Plan, chunk_steps: int) -> optax.GradientTransformationExtraArgs:
        if not plan.labels.staging or self.settings.seconds <= self._LONG_SECONDS:
            return scale_by_soap(chunk_steps)
        return optax.chain(scale_by_soap(chunk_steps), optax.add_decayed_weights(self._WEIGHT_DECAY))

    def schedule(self, plan: Plan, steps: np.ndarray, progress: np.ndarray) -> np.ndarray:
        # A long run ends limited by the labels' noise, which the low tail of a square averages out. A short run
        # ends limited by its steps, and does better on a straight line.
        power = np.clip((plan.earlier.seconds + self.settings.seconds) / 30, 1, 2)
        warm_up = np.minimum((steps + 1) / WARM_UP_STEPS, 1)
        return warm_up * np.clip((1 - progress) / self._DECAYING_SHARE, 0, 1) ** power


class PaperRecipe(Recipe):
    """The method of Berner, Dablander and Grohs."""

    plain_paths = True
    reads_hints = False

    # Their runs have six or seven stages of 4,000 steps.
    _STAGES, _DECAY, _WEIGHT_DECAY = 7, 0.4, 0.01

    def sampler(self, equation: Equation) -> Draw:
        return uniform_points

    def plan(self, task: Task, start: Start | None = None) -> Plan:
        return make_plan(task, self.settings, start, paper_plan)

    def averaging(self, plan: Plan) -> float:
        return 0.0

    def optimiser(self, plan: Plan, chunk_steps: int) -> optax.GradientTransformationExtraArgs:
        return optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(self._WEIGHT_DECAY))

    def schedule(self, plan: Plan, steps: np.ndarray, progress: np.ndarray) -> np.ndarray:
        return (self.settings.decay or self._DECAY) ** np.floor(self._STAGES * progress)


_RECIPES: dict[str, type[Recipe]] = {"default": DefaultRecipe, "paper": PaperRecipe}


def recipe_for(settings: Settings) -> Recipe:
    return _RECIPES[settings.recipe](settings)

"""Making a model of trained weights and measuring it. The loop goes through this, and so never holds the problem."""

from pathlib import Path

import numpy as np

from feynkac.errors import FeynkacError, NumericalError
from feynkac.files import PathLike
from feynkac.model.accuracy import Accuracy
from feynkac.model.model import Model, load_model
from feynkac.model.record import TrainingRecord
from feynkac.networks.protocol import Weights
from feynkac.problem.problem import Problem
from feynkac.problem.sampling import mixed_points
from feynkac.training.plan import Plan
from feynkac.training.team import Team
from feynkac.validation.validate import measure

# Runs that differ only in their seed end within a factor of 2 of each other.
_FAR_BETTER = 3


class Examiner:
    def __init__(self, problem: Problem, plan: Plan, team: Team):
        self._problem, self._plan, self._team = problem, plan, team

    def model(self, weights: Weights, record: TrainingRecord) -> Model:
        model, box = Model(self._problem, self._plan.network, self._plan.form, weights, record), self._problem.box
        points = mixed_points(box, 2048, np.random.default_rng(0))
        failed = ~np.isfinite(model.evaluate(points))
        if failed.any():
            where = box.describe(points[failed.nonzero()[0][0]])
            raise NumericalError(f"the model is not finite at {where}, so it was not saved")
        return model

    def validate(self, model: Model, seconds: float, seed: int, use_exact: bool = True) -> None:
        seconds = min(seconds, self._team.longest_wait)
        model.accuracy = self._team.by_leader(lambda: measure(model, seconds, seed, use_exact)[0], Accuracy)

    def meets(self, model: Model, target: float, seconds: float, seed: int) -> bool:
        """By simulation, so that a known solution has no say in when training ends. It serves the record afterwards."""
        self.validate(model, seconds, seed, use_exact=False)
        met = model.measured().scaled_error < target
        if met and self._problem.known:
            self.validate(model, seconds, seed)
        return met

    def is_outdone(self, model: Model, path: PathLike | None) -> bool:
        """Whether the file holds a far better model of the same problem."""

        def compare() -> bool:
            try:
                old = load_model(Path(path or ""), self._problem).measured()
            except FeynkacError:
                return False
            return _FAR_BETTER * old.scaled_error < model.measured().scaled_error

        return self._team.by_leader(compare, bool)

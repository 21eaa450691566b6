"""Everything that a run needs to go on as if it had never stopped."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import TypeAdapter, ValidationError

from feynkac.errors import FeynkacError
from feynkac.files import PathLike
from feynkac.model import storage
from feynkac.problem.fingerprints import Fingerprints
from feynkac.problem.problem import Problem
from feynkac.training.descent import State
from feynkac.training.plan import Plan, Start
from feynkac.training.recipes import recipe_for
from feynkac.training.settings import Settings


@dataclass(frozen=True)
class Position:
    """How far a run has come, and on what."""

    problem: dict[str, Any]
    functions: list[str]
    settings: Settings
    plan: Plan
    step: int = 0
    seconds: float = 0.0
    curve: list[tuple[float, int, float]] = field(default_factory=list)
    full_steps: float = math.inf
    """The steps so far, each counted by its share of the largest learning rate. Infinite if unknown."""
    fingerprints: Fingerprints = field(default_factory=dict)

    @classmethod
    def at_start(cls, problem: Problem, settings: Settings, start: Start | None) -> "Position":
        plan = recipe_for(settings).plan(problem.task, start)
        fingerprints = problem.equation.fingerprints
        return cls(problem.to_dict(), problem.functions, settings, plan, full_steps=0, fingerprints=fingerprints)

    def check_problem(self, problem: Problem, whose: str, remedy: str) -> None:
        if difference := problem.difference_from(self.problem, self.functions, self.fingerprints):
            raise FeynkacError(f"{whose} {difference}; {remedy}")


def checkpoint_path(output: PathLike) -> Path:
    return Path(f"{output}.checkpoint")


def write_checkpoint(path: Path, position: Position, state: State) -> None:
    arrays = {str(number): array for number, array in enumerate(jax.tree.leaves(state))}
    storage.write(path, "checkpoint", asdict(position), arrays)


def read_checkpoint(path: Path, problem: Problem, given: dict[str, Any]) -> tuple[Position, list[np.ndarray]]:
    """The position and the state's arrays. Of the `given` settings, only budget and target may be new."""
    found, arrays = storage.read(path, "checkpoint")
    try:
        position = TypeAdapter(Position).validate_python(found)
    except ValidationError as error:
        raise FeynkacError(f"{path}: another release of feynkac wrote this checkpoint") from error
    position.check_problem(problem, f"{path} belongs to", "train without resuming")
    for name, value in given.items():
        before = getattr(position.settings, name)
        if name not in ("time", "steps", "target") and value != before:
            raise FeynkacError(f"{path} was trained with {name} = {before}, not {value}; keep that, or do not resume")
    if given.keys() & {"time", "steps"}:
        given = {"time": None, "steps": None, **given}
    position = replace(position, settings=replace(position.settings, **given))
    return position, [arrays[str(number)] for number in range(len(arrays))]

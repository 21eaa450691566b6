"""Everything that a run needs to go on as if it had never stopped."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import TypeAdapter, ValidationError

from feynkac.errors import FeynkacError
from feynkac.files import PathLike
from feynkac.model import storage
from feynkac.problem.problem import Problem
from feynkac.training.descent import State
from feynkac.training.plan import Plan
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
    if not problem.solves_as(position.problem, position.functions):
        raise FeynkacError(f"{path} belongs to another problem or other constants; train without resuming")
    for name, value in given.items():
        before = getattr(position.settings, name)
        if name not in ("time", "steps", "target") and value != before:
            raise FeynkacError(f"{path} was trained with {name} = {before}, not {value}; keep that, or do not resume")
    if given.keys() & {"time", "steps"}:
        given = {"time": None, "steps": None, **given}
    position = replace(position, settings=replace(position.settings, **given))
    return position, [arrays[str(number)] for number in range(len(arrays))]

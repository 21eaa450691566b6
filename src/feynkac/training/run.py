"""Starting a training run, or resuming one."""

import logging
import time as clock
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 (loads the BLAS behind JAX's QR, so that its threads can be limited)
from threadpoolctl import threadpool_limits

from feynkac.errors import FeynkacError, suggest
from feynkac.files import PathLike, check_writable
from feynkac.model.model import Model, load_model
from feynkac.problem.problem import Problem
from feynkac.training.checkpoint import Position, checkpoint_path, read_checkpoint
from feynkac.training.loop import Loop, Progress
from feynkac.training.plan import make_plan
from feynkac.training.settings import Settings
from feynkac.training.team import Team

log = logging.getLogger("feynkac")


def train(
    problem: Problem,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Model:
    """Train one network for the whole family, and measure its error.

    `settings` are the fields of `Settings`, such as `time`, `steps`, `target` and `seed`. With `output`, the
    model is saved there, and a checkpoint beside it lets `resume` continue a run that was stopped.

    All devices that JAX sees share the work. After `jax.distributed.initialize`, every process makes this same
    call and gets the model, and process 0 alone writes files and reports progress.
    """
    started = clock.perf_counter()
    if not isinstance(problem, Problem):
        raise FeynkacError(f"train takes a Problem, such as load_problem gives, not {type(problem).__name__}")
    known = [field.name for field in fields(Settings)]
    for name in settings.keys() - set(known):
        raise FeynkacError(f"there is no setting {name}; {suggest(name, known)}")
    given = {name: value for name, value in settings.items() if value is not None}
    chosen = Settings(**given)
    if output is None and resume:
        raise FeynkacError("resume needs the output path of the run to continue")
    team = Team()
    arrays: list[np.ndarray] = []

    def begin() -> Position | None:
        """None if there is nothing left to do."""
        if output is None:
            return Position(problem.to_dict(), problem.functions, chosen, make_plan(problem, chosen))
        check_writable(output)
        check_writable(checkpoint := checkpoint_path(output))
        if resume and checkpoint.exists():
            position, arrays[:] = read_checkpoint(checkpoint, problem, given)
            log.info("Resuming at step %d, after %.0f s.", position.step, position.seconds)
            return position
        if resume and _finished(output, problem, chosen):
            log.info("%s has already had this much training.", output)
            return None
        if resume:
            log.info("There is no checkpoint, so training starts from the beginning.")
        position = Position(problem.to_dict(), problem.functions, chosen, make_plan(problem, chosen))
        if checkpoint.exists():
            log.warning("An unfinished run's checkpoint is kept as %s.", checkpoint.replace(f"{checkpoint}.old"))
        return position

    # BLAS threads that wait by spinning would take a core from the simulation.
    with threadpool_limits(1), team.watching():
        team.meet()
        position = team.led(begin, Position | None)
        if position is None:
            with team.leaders_file(Path(output or "")) as path:
                return team.together(lambda: load_model(path, problem))
        team.together(lambda: _check_same(problem, position))
        return Loop(problem, team, position, arrays, started, output if team.leads else None, progress).finish()


def _check_same(problem: Problem, position: Position) -> None:
    if not problem.solves_as(position.problem, position.functions):
        raise FeynkacError("this process has another problem or other constants than process 0")


def _finished(output: PathLike, problem: Problem, settings: Settings) -> bool:
    """Whether resuming would only do the work of the model at `output` again."""
    try:
        model = load_model(Path(output), problem)
    except FeynkacError:
        return False
    done = model.training
    reached = model.accuracy and model.accuracy.scaled_error < (settings.target or 0)
    spent = model.accuracy and settings.progress(done.steps, done.seconds) >= 1
    used = {"scheme": done.labels.scheme, "sde_steps": done.labels.time_steps, "batch": done.batch}
    alike = all(getattr(settings, name) in (None, value) for name, value in used.items())
    alike &= (settings.recipe, settings.seed, settings.network) == (done.recipe, done.seed, model.network.layout)
    return bool(alike and (reached or spent))

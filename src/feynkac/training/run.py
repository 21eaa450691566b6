"""Starting a training run, or resuming one."""

import logging
import time as clock
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 (loads the BLAS behind JAX's QR, so that its threads can be limited)
from threadpoolctl import threadpool_limits

from feynkac.errors import FeynkacError, suggest
from feynkac.files import PathLike, check_writable, reserved, writing
from feynkac.forks import check_not_forked
from feynkac.interrupts import Interruption, watching_interrupts
from feynkac.model.model import Model, load_model
from feynkac.model.record import Earlier
from feynkac.model.summary import derived
from feynkac.problem.problem import Problem
from feynkac.training.checkpoint import Position, checkpoint_path, read_checkpoint
from feynkac.training.examiner import Examiner
from feynkac.training.loop import Loop, Progress
from feynkac.training.plan import Plan, Start
from feynkac.training.settings import Settings
from feynkac.training.team import Team

log = logging.getLogger("feynkac")

# About what a model and two checkpoints take, the second while it replaces the first.
_BYTES_A_WEIGHT = 64


def train(
    problem: Problem,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    start: Model | None = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Model:
    """Train one network for the whole family, and measure its error.

    `settings` are the fields of `Settings`, such as `time`, `steps`, `target` and `seed`. With `output`, the
    model is saved there, and a checkpoint beside it lets `resume` continue a run that was stopped. A run that
    does not finish raises `Interrupted` or `OutOfTime`, and never replaces an existing file.

    With `start`, training goes on from that model, whose problem may differ from this one in its ranges.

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
    chosen, earlier = Settings(**given), None if start is None else _start_from(start, problem, given)
    if output is None and resume:
        raise FeynkacError("resume needs the output path of the run to continue")
    problem.equation.check_unchanged()
    check_not_forked()
    team = Team()
    arrays: list[np.ndarray] = []
    # BLAS threads that wait by spinning would take a core from the simulation.
    with watching_interrupts() as interruption, threadpool_limits(1), team.watching(), ExitStack() as locks:

        def begin() -> Position | None:
            if output is None:
                return Position.at_start(problem, chosen, earlier)
            locks.enter_context(reserved(output))
            position, arrays[:] = _begin(problem, chosen, earlier, given, output, resume, interruption)
            return position

        team.meet()
        position = team.by_leader(begin, Position | None)
        if position is None:
            with team.leaders_file(Path(output or "")) as path:
                return team.together(lambda: load_model(path, problem))
        team.together(lambda: position.check_problem(problem, "process 0 has", "give all processes the same"))
        own_output = output if team.leads else None
        examiner = Examiner(problem, position.plan, team)
        if team.leads and not arrays:
            _announce(problem, position.plan)
        weights = None if start is None else start.weights
        loop = Loop(
            problem.task, examiner, team, position, arrays, weights, started, own_output, progress, interruption
        )
        model = loop.finish()
    if team.leads and (verdict := model.measured().verdict):
        log.warning("%s", verdict)
    return model


def _announce(problem: Problem, plan: Plan) -> None:
    for name, text in derived(problem.equation, plan.form, plan.labels).items():
        log.info("%s: %s", name, text)


def _start_from(model: Model, problem: Problem, given: dict[str, Any]) -> Start:
    if not isinstance(model, Model):
        raise FeynkacError(f"start takes a Model, such as load_model gives, not {type(model).__name__}")
    old, new = model.problem.to_dict(), problem.to_dict()
    for section in old.keys() & new.keys() & {"time", "state", "parameters"}:
        for name, entry in old[section].items():
            if "range" in entry and "range" in new[section].get(name, {}):
                entry["range"] = new[section][name]["range"]
    same_inputs = model.problem.columns == problem.columns and np.array_equal(model.problem.box.free, problem.box.free)
    if not same_inputs or problem.difference_from(old, model.problem.functions, {}):
        raise FeynkacError(
            "training can go on only from a model whose problem differs from this one in nothing but the ends of its "
            "ranges; `feynkac show MODEL` prints that problem"
        )
    if given.get("recipe", "default") != model.training.recipe:
        raise FeynkacError(f"that model was trained with the {model.training.recipe} recipe, so go on with the same")
    if given.get("network", model.network.layout) != model.network.layout or "q" in given:
        raise FeynkacError("a run that goes on from a model keeps its network, so leave out network and q")
    return Start(model.network, model.form, model.training.in_all)


def _begin(
    problem: Problem,
    settings: Settings,
    start: Start | None,
    given: dict[str, Any],
    output: PathLike,
    resume: bool,
    interruption: Interruption,
) -> tuple[Position | None, list[np.ndarray]]:
    """Where the run starts, with its state's arrays if it resumes. None if there is nothing left to do."""
    check_writable(checkpoint := checkpoint_path(output))
    if resume and checkpoint.exists():
        position, arrays = read_checkpoint(checkpoint, problem, given)
        log.info("Resuming at step %d, after %.0f s.", position.step, position.seconds)
        return position, arrays
    if resume and _finished(output, problem, settings, start):
        log.info("%s has already had this much training.", output)
        return None, []
    if resume:
        log.info("There is no checkpoint, so training starts from the beginning.")
    position = Position.at_start(problem, settings, start)
    check_writable(output, _BYTES_A_WEIGHT * position.plan.network.size)
    interruption.check()
    if checkpoint.exists():
        with writing(old := f"{checkpoint}.old"):
            log.warning("An unfinished run's checkpoint is kept as %s.", checkpoint.replace(old))
    return position, []


def _finished(output: PathLike, problem: Problem, settings: Settings, start: Start | None) -> bool:
    """Whether resuming would only do the work of the model at `output` again."""
    try:
        model = load_model(Path(output))
    except FeynkacError:
        return False
    if problem.difference_from(model.problem.to_dict(), model.problem.functions, {}):
        return False
    if difference := problem.difference_from(problem.to_dict(), problem.functions, model.fingerprints):
        raise FeynkacError(f"{output} was trained on {difference}; train without resuming")
    done = model.training
    reached = model.accuracy and model.accuracy.scaled_error < (settings.target or 0)
    spent = model.accuracy and settings.progress(done.steps, done.seconds) >= 1
    used = {"scheme": done.labels.scheme, "sde_steps": done.labels.time_steps, "batch": done.batch}
    alike = all(getattr(settings, name) in (None, value) for name, value in used.items())
    layout, earlier = (start.network.layout, start.earlier) if start else (settings.network, Earlier())
    alike &= (settings.recipe, settings.seed, layout, earlier) == (
        done.recipe,
        done.seed,
        model.network.layout,
        done.earlier,
    )
    return bool(alike and (reached or spent))

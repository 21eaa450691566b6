"""Commands that make and inspect models."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from feynkac.cli.shared import (
    Json,
    ModelFile,
    Output,
    Scheme,
    SdeSteps,
    Set,
    Source,
    answer,
    is_model,
    open_model,
    open_problem,
    protect,
)
from feynkac.errors import FeynkacError
from feynkac.files import reserved
from feynkac.interrupts import watching_interrupts

if TYPE_CHECKING:
    from feynkac.model.accuracy import Accuracy

ReferenceTime = Annotated[
    float, Option("--time", help="Seconds for a simulated reference. More shows a smaller error.")
]
FreshSeed = Annotated[int | None, Option("--seed", help="By default, new points each time.")]


def _record(accuracy: "Accuracy") -> dict[str, Any]:
    return asdict(accuracy) | {"main_cause": accuracy.main_cause, "outputs": list(map(_record, accuracy.outputs))}


def list_builtins(output: Output = None, as_json: Json = False) -> None:
    """List the built-in problems, and which of them come trained."""
    from feynkac.model.model import shipped_models
    from feynkac.problem.loading import list_problems

    problems = list_problems()
    width = max(map(len, problems))
    lines = [f"{name:{width}}  {text}" for name, text in problems.items()]
    answer(
        output, as_json, "\n".join([*lines, "", f"Shipped as trained models: {', '.join(shipped_models())}"]), problems
    )


def show(
    source: Source,
    shipped: Annotated[bool, Option("--model", help="Show the shipped model of this name, not its problem.")] = False,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Print a problem file to copy, or what a model holds."""
    from feynkac.model import summary
    from feynkac.problem.loading import problem_text
    from feynkac.problem.names import NO_HORIZON

    protect(output, source)
    if not (shipped or is_model(source)):
        answer(output, as_json, problem_text(source), open_problem(source, None).to_dict())
        return
    model = open_model(source)
    facts = "\n".join(f"{name}: {text}" for name, text in summary.facts(model).items())
    text = f"{summary.problem_text(model)}\n{facts}\n\n{model.accuracy or 'Its error was never measured.'}"
    answer(
        output, as_json, text, model.description() | {"columns": [c for c in model.problem.columns if c != NO_HORIZON]}
    )


def train(
    problem: Annotated[str, Argument(metavar="PROBLEM", help="A problem file or a built-in name.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    time: Annotated[float | None, Option(help="Seconds to train, compilation included.  [default: 120]")] = None,
    steps: Annotated[int | None, Option(help="Optimiser steps, in place of --time. Repeatable exactly.")] = None,
    target: Annotated[float | None, Option(help="Stop at this scaled error. A miss exits with 1.")] = None,
    seed: Annotated[int | None, Option(help="The seed of the random numbers.  [default: 0]")] = None,
    changes: Set = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint beside the model file.")] = False,
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Go on from this finished model, on any ranges.")
    ] = None,
    recipe: Annotated[str | None, Option(help="default, or paper for the published method.")] = None,
    scheme: Scheme = None,
    sde_steps: SdeSteps = None,
    network: Annotated[str | None, Option(help="multilevel, no-residuals or feedforward.")] = None,
    batch: Annotated[int | None, Option(help="Points in each optimiser step.")] = None,
    rate: Annotated[float | None, Option(help="The largest learning rate.")] = None,
    q: Annotated[int | None, Option("--q", help="With --recipe paper: the width over the number of inputs.")] = None,
    decay: Annotated[float | None, Option(help="With --recipe paper: the rate's factor at each stage.")] = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="With several processes: where process 0 listens.")
    ] = None,
    processes: Annotated[int | None, Option(help="How many processes train together.")] = None,
    process: Annotated[int | None, Option(help="Which of them this is, from 0.")] = None,
    as_json: Json = False,
) -> None:
    """Train a model of a whole family, measure its error and save it."""
    protect(output, problem, start)
    if [coordinator, processes, process].count(None) not in (0, 3):
        raise FeynkacError("--coordinator, --processes and --process go together")
    settings: dict[str, Any] = {"time": time, "steps": steps, "target": target, "seed": seed, "recipe": recipe}
    settings |= {"scheme": scheme, "sde_steps": sde_steps, "network": network, "batch": batch, "rate": rate}
    settings |= {"q": q, "decay": decay}
    starved = None
    try:
        with watching_interrupts() as interruption:
            from feynkac.cli.progress import progress_display
            from feynkac.training import cluster, endings, run

            if coordinator is not None and processes is not None and process is not None:
                cluster.join(coordinator, processes, process)
            family, earlier = open_problem(problem, changes), None if start is None else open_model(start)
            interruption.check()
        try:
            with progress_display() as progress:
                model = run.train(family, output=output, resume=resume, start=earlier, progress=progress, **settings)
        except endings.OutOfTime as error:
            model, starved = error.model, error
    except KeyboardInterrupt as stop:
        state = str(stop) or f"Stopped, and {output} is as it was."
        print(f"{state} To continue, run the same command with --resume.", file=sys.stderr)
        raise Exit(130) from stop
    accuracy, target = model.measured(), target or model.training.target
    if not process:
        answer(None, as_json, str(accuracy), _record(accuracy))
        remedy = "To continue, run the same command with --resume and a larger --time."
        print(f"{starved} {remedy}" if starved else f"Saved {output}.", file=sys.stderr)
    missed = target and not accuracy.scaled_error < target
    if missed:
        hidden = " The reference's noise may hide a smaller error; see validate --time." * accuracy.upper_bound
        print(
            f"The scaled error of {accuracy.scaled_error:.2e} misses the target of {target:g}.{hidden}", file=sys.stderr
        )
    if missed or starved or accuracy.no_better_than:
        raise Exit(1)


def validate(
    model: ModelFile,
    time: ReferenceTime = 15,
    seed: FreshSeed = None,
    save: Annotated[bool, Option("--save", help="Store the new record in the model file.")] = False,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Measure a model's error on fresh points."""
    from feynkac.model.model import is_shipped
    from feynkac.validation.validate import validate

    protect(output, model)
    if save and is_shipped(model):
        raise FeynkacError(f"{model} is a shipped model, which --save cannot change")
    with reserved(model) if save else nullcontext():
        loaded = open_model(model)
        loaded.accuracy = accuracy = validate(loaded, time, seed)
        if save:
            loaded.save(model)
    answer(output, as_json, str(accuracy), _record(accuracy))


def report(
    model: ModelFile,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")],
    time: ReferenceTime = 15,
    seed: FreshSeed = None,
) -> None:
    """Write one self-contained HTML page on a model's error."""
    from feynkac.plots.report import report

    protect(output, model)
    report(open_model(model), output, time, seed)
    print(f"Wrote {output}.", file=sys.stderr)

"""The paper's four families with default settings, for each seed and as the median."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
from curves import curve
from harness import exact, paper_error, parser, read_reference, show, train

import feynkac
from feynkac.estimation.simulator import Simulator
from feynkac.estimation.steps import replicated
from feynkac.problem.sampling import kinds_of, structured_points, uniform_points

SECONDS = {"black-scholes-put": 120, "affine-basket-put": 300, "heat-paraboloid": 120, "heat-gaussian": 120}


def references(problem, options, structured=True):
    """Points and values: the solution on uniform points, with equal components and with diagonal matrices.

    Where there is no exact solution, also the paper's reference of 25 Euler steps.
    """
    rng, count = np.random.default_rng(1), 10_000 if problem.known else 256 if options.scale > 0.02 else 16
    sets = {"uniform": uniform_points(problem.box, count, rng)}
    sets |= {kind: structured_points(problem.box, count, rng, kind) for kind in kinds_of(problem.box)[2:] * structured}
    if problem.known:
        return {kind: (points, exact(problem, points)) for kind, points in sets.items()}
    columns = {"uniform": "reference", "euler25": "reference_euler25"} if options.basket else {}
    found = {kind: read_reference(options.basket, problem, column) for kind, column in columns.items()}
    for kind, points in (sets | {"euler25": sets["uniform"]}).items():
        scheme, paths, steps = ("euler", 512 * count, 25) if kind == "euler25" else (None, 256 * count, 16)
        if kind not in found:
            found[kind] = (
                points,
                replicated(Simulator(problem.equation, scheme, False), points, 1, paths, [steps], rng)[0, 0],
            )
    return found


def errors(model, truths):
    return {kind: paper_error(model.evaluate(points), truth) for kind, (points, truth) in truths.items()}


def measure(name, options):
    problem, rows = feynkac.load_problem(name), []
    truths, seconds = references(problem, options), (options.seconds or SECONDS[name]) * options.scale
    points, truth = truths["uniform"]
    for seed in range(options.seeds):
        with curve(f"{name}-0", problem, truths) if "euler25" in truths and not seed else nullcontext():
            model, run = train(name, f"{name}-{seed}", "--time", seconds, "--seed", seed)
        worst = np.max(np.abs(model.evaluate(points) - truth) / (1 + np.abs(truth)))
        figures = {"worst": worst, "reported": model.accuracy.paper_error, "megabytes": run.megabytes}
        rows.append({"seconds": seconds, "with_validation": run.seconds, **errors(model, truths), **figures})
        show(f"{name}-{seed}", **rows[-1], steps=model.training.steps)
    show(f"{name}, median", **{key: np.median([row[key] for row in rows]) for key in rows[0]})


def basket_parser(description):
    options = parser(description)
    text = "CSV of basket points with the columns reference and reference_euler25; else they are simulated"
    options.add_argument("--basket", type=Path, help=text)
    return options


if __name__ == "__main__":
    options = basket_parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--seconds", type=float, help="the same training time for every family")
    arguments = options.parse_args()
    for name in arguments.names or SECONDS:
        measure(name, arguments)

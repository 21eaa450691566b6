"""The paper's four families with default settings, beside its own recipe in the same wall time."""

from pathlib import Path

import numpy as np
from harness import exact, paper_error, parser, read_reference, show, train

import feynkac
from feynkac.problem.sampling import kinds_of, structured_points, uniform_points
from feynkac.simulation.simulator import Simulator
from feynkac.simulation.steps import replicated

# Seconds; the paper's q, rate and decay; and the batch sizes to try for its recipe.
FAMILIES = {
    "black-scholes-put": (60, 5, 0.01, 0.25, (512, 2048, 8192)),
    "affine-basket-put": (300, 5, 0.001, 0.4, (128, 512, 2048)),
    "heat-paraboloid": (300, 4, 0.001, 0.4, (64, 256, 1024)),
    "heat-gaussian": (300, 4, 0.001, 0.4, (64, 256, 1024)),
}


def references(problem, basket_file):
    """Points and true values: uniform, with equal components, and with diagonal matrices."""
    rng, count = np.random.default_rng(1), 10_000 if problem.has_exact else 256
    sets = {"uniform": uniform_points(problem.box, count, rng)}
    sets |= {kind: structured_points(problem.box, count, rng, kind) for kind in kinds_of(problem.box)[2:]}
    if problem.has_exact:
        return {kind: (points, exact(problem, points)) for kind, points in sets.items()}
    given = {"uniform": read_reference(basket_file, problem)} if basket_file else {}
    simulator = Simulator(problem, None, False)
    return {
        kind: given.get(kind) or (points, replicated(simulator, points, 1, 2**15, [16], rng)[0, 0])
        for kind, points in sets.items()
    }


def measure(name, scale, basket_file):
    seconds, q, rate, decay, batches = FAMILIES[name]
    seconds *= scale
    problem = feynkac.load_problem(name)
    truths = references(problem, basket_file)

    def error(model, kind="uniform"):
        points, truth = truths[kind]
        return paper_error(model.evaluate(points), truth)

    model, run = train(name, name, "--time", seconds)
    show(
        name,
        seconds=model.training.seconds,
        with_validation=run.seconds,
        megabytes=run.megabytes,
        **{kind: error(model, kind) for kind in truths},
        reported=model.accuracy.paper_error,
        time_steps=model.training.labels.time_steps,
    )

    def paper(batch, time):
        options = ["--q", q, "--rate", rate, "--decay", decay, "--batch", batch, "--time", time]
        return train(name, f"{name}-paper", "--recipe", "paper", *options)

    trials = {batch: error(paper(batch, max(seconds / 15, 15))[0]) for batch in batches}
    batch = min(trials, key=trials.get)
    baseline, run = paper(batch, seconds)
    show(
        f"{name} --recipe paper",
        **{f"trial of {batch}": found for batch, found in trials.items()},
        batch=batch,
        megabytes=run.megabytes,
        uniform=error(baseline),
        ratio=error(baseline) / error(model),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--basket", type=Path, help="CSV of basket points with a reference column; else simulated")
    arguments = options.parse_args()
    for name in arguments.names or FAMILIES:
        measure(name, arguments.scale, arguments.basket)

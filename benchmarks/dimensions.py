"""The cost of a fixed error against the dimension, with default settings."""

import math

import numpy as np
from harness import exact, paper_error, parser, show, train

import feynkac
from feynkac.problem.sampling import uniform_points


def scaled_error(values, truth):
    return float(np.sqrt(np.mean((values - truth) ** 2)) / truth.std())


CASES = {
    "heat-paraboloid": (paper_error, 0.01, (1, 2, 5, 10, 15, 20, 30)),
    "heat-gaussian": (scaled_error, 0.02, (10, 30, 100, 300, 1000)),
}
_COSTS = ("seconds", "steps", "points", "paths", "weights")


def cheapest(name, dimension, measure, target, steps):
    """Whole runs with twice the steps each time, until one reaches the target. None of them reads the truth."""
    problem = feynkac.load_problem(name, {"d": dimension})
    points = uniform_points(problem.box, 4096, np.random.default_rng(1))
    truth = exact(problem, points)
    while True:
        model, run = train(name, "dimension", "--set", f"d={dimension}", "--steps", steps)
        if (error := measure(model.evaluate(points), truth)) <= target:
            break
        steps *= 2
    done = model.training
    costs = done.seconds, steps, steps * done.batch, steps * done.batch * done.labels.paths, model.network.size
    figures = {"d": dimension, "inputs": len(problem.columns), "error": error, "megabytes": run.megabytes}
    return figures | dict(zip(_COSTS, costs, strict=True))


def sweep(name, scale):
    measure, target, dimensions = CASES[name]
    rows = []
    for dimension in dimensions[: max(2, math.ceil(scale * len(dimensions)))]:
        steps = rows[-1]["steps"] if rows else 16
        rows.append(cheapest(name, dimension, measure, target / min(scale, 1), steps))
        show(f"{name}, d = {dimension}", **rows[-1])
    logs = {key: np.log([row[key] for row in rows]) for key in rows[0]}
    show(f"{name} dimensions", exponents={key: np.polyfit(logs["d"], logs[key], 1)[0] for key in _COSTS}, rows=rows)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    for name in arguments.names or CASES:
        sweep(name, arguments.scale)

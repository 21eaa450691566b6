"""The path engine on every built-in and benchmark problem: seeded results, label throughput and `simulate` times.

`--pins FILE` writes the seeded results that tests/estimation/test_pins.py holds the engine to.
"""

import json
from pathlib import Path

import numpy as np
from harness import PROBLEMS, fastest, parser, show

import feynkac
from feynkac.estimation.simulator import simulator_for
from feynkac.model.record import Labels
from feynkac.problem.sampling import uniform_points
from feynkac.training.labels import LabelSource

LINEAR = [name for name in feynkac.list_problems() if not feynkac.load_problem(name).equation.reads_solution]
SOURCES = {name: name for name in LINEAR} | {path.stem: path for path in sorted(PROBLEMS.glob("*"))}


def label_source(problem, batch, double=False):
    simulator = simulator_for(problem.equation, None, False)
    reuse = problem.document.training.reuse or 1
    return LabelSource(
        problem.equation, Labels(simulator.scheme.name, 1 if simulator.unbiased else 48, 64, double, 0, reuse), batch
    )


def queries(problem, count):
    return dict(zip(problem.columns, uniform_points(problem.box, count, np.random.default_rng(1)).T, strict=True))


def seeded(problem):
    estimate = feynkac.simulate(problem, queries(problem, 2), paths=2048)
    found = {name: getattr(estimate, name).tolist() for name in ("u", "stderr", "paths", "time_steps")}
    # Later jumps are seeded by a normal's last bits, which in single precision differ between processors.
    source = label_source(problem, 32, double=bool(problem.equation.jumps))
    return found | {"labels": source.chunk(0, 0).values.ravel()[:16].tolist()}


def timed(name, scale):
    problem = feynkac.load_problem(SOURCES[name])
    one, several = queries(problem, 1), queries(problem, 16 if scale >= 1 else 2)
    source, repeats = label_source(problem, 256), 12 if scale >= 1 else 1
    show(
        name,
        cold_seconds=fastest(lambda: feynkac.simulate(problem, one), 1),
        one_row_seconds=fastest(lambda: feynkac.simulate(problem, one), repeats),
        table_seconds=fastest(lambda: feynkac.simulate(problem, several), min(repeats, 2)),
        labels_a_second=source.size / fastest(lambda: source.chunk(0, 0), repeats + 1),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--pins", type=Path)
    arguments = options.parse_args()
    names = arguments.names or SOURCES
    if arguments.pins:
        lines = [f"{json.dumps(name)}: {json.dumps(seeded(feynkac.load_problem(SOURCES[name])))}" for name in names]
        arguments.pins.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        for name in names:
            timed(name, arguments.scale)

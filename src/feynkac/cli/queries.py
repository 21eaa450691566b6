"""Commands that answer each row of a table."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from feynkac.cli.shared import (
    At,
    Decimal,
    Json,
    ModelFile,
    Scheme,
    SdeSteps,
    Seed,
    Set,
    SheetName,
    Source,
    TableOutput,
    is_model,
    open_model,
    open_problem,
    protect,
    values_at,
)
from feynkac.errors import FeynkacError
from feynkac.names import by_output, split_names
from feynkac.options import check_whole
from feynkac.tables.dialect import Dialect

if TYPE_CHECKING:
    from feynkac.problem.box import Box
    from feynkac.tables.reading import Table

TableFile = Annotated[
    str | None,
    Argument(metavar="[TABLE]", help="CSV, TSV, Parquet or a workbook, or - for standard input.", show_default=False),
]
Prefix = Annotated[str, Option(help="Put this in front of the results' column names.", show_default=False)]


def table_or_pipe(table: str | None, at: list[str] | None) -> str | None:
    """With neither a table nor --at, a table is awaited from a pipe."""
    return "-" if table is None and not at and not sys.stdin.isatty() else table


def _queries(box: "Box", table: str | None, at: list[str] | None, dialect: Dialect) -> "Table | None":
    from feynkac.tables.reading import read_table

    source = table_or_pipe(table, at)
    return None if source is None else read_table(source, box.columns, replace(dialect, flags=box.flags))


def evaluate(
    model: ModelFile,
    table: TableFile = None,
    at: At = None,
    derivative: Annotated[
        list[str] | None, Option(metavar="NAME[,NAME]", help="Also give this first or second derivative.")
    ] = None,
    exercise: Annotated[
        bool, Option("--exercise", help="Also say whether to stop: 1 if that makes u larger, -1 if smaller, else 0.")
    ] = False,
    outside: Annotated[str, Option(help="For a row outside the trained box: error, nan or simulate.")] = "error",
    sheet: SheetName = None,
    decimal: Decimal = None,
    prefix: Prefix = "",
    output: TableOutput = None,
    as_json: Json = False,
) -> None:
    """Append a model's values and derivatives to a table."""
    import numpy as np

    from feynkac.tables.queries import answer_table

    protect(output, model, table)
    loaded = open_model(model)
    box, requests = loaded.problem.box, []
    results = loaded.result_names([]) + by_output("stderr", loaded.shape) * (outside == "simulate")
    for text in derivative or ():
        positions = [box.locate_continuous(name) for name in split_names(text)]
        if len(positions) > 2:
            raise FeynkacError(f"--derivative takes one or two names, not {text}")
        requests.append(positions)
        results += loaded.result_names(positions)
    results += ["exercise"] * exercise
    first_uses = {name: index for index, name in reversed(list(enumerate(results)))}
    kept = sorted(first_uses.values())

    def answer(points: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        values, stderr = loaded.guarded(points, [], outside, place)
        columns = [values, stderr] if outside == "simulate" else [values]
        columns += [loaded.guarded(points, each, outside, place)[0].reshape(len(points), -1) for each in requests]
        columns += [loaded.choices(points, outside, place)] if exercise else []
        return np.column_stack(columns)[:, kept]

    names = [prefix + results[index] for index in kept]
    queries = _queries(box, table, at, Dialect(sheet, decimal))
    answer_table(box, queries, values_at(box, at), names, answer, output, as_json)


def simulate(
    source: Source,
    table: TableFile = None,
    at: At = None,
    paths: Annotated[
        int | None, Option(help="At least this many paths for each row.  [default: 16384, or fewer if very slow]")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="An absolute 95% bound on noise and time-step bias together.")
    ] = None,
    seed: Seed = 0,
    changes: Set = None,
    scheme: Scheme = None,
    sde_steps: SdeSteps = None,
    sheet: SheetName = None,
    decimal: Decimal = None,
    prefix: Prefix = "",
    output: TableOutput = None,
    as_json: Json = False,
) -> None:
    """Append Monte Carlo values to a table, with no box. For early exercise or a semilinear equation, give a model."""
    import numpy as np

    from feynkac.estimation.monte_carlo import simulate_points
    from feynkac.model.simulating import simulate_model
    from feynkac.tables.queries import answer_table

    protect(output, source, table)
    problem, rng = open_problem(source, changes), np.random.default_rng(check_whole("seed", seed, 0))
    run = partial(simulate_points, problem.equation)
    if problem.equation.reads_solution and is_model(source):
        run = partial(simulate_model, open_model(source))
    results = ["u", "stderr", *["lower", "upper"] * problem.equation.has_choices]

    def answer(points: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        estimate = run(points, paths, tolerance, rng, scheme, sde_steps, place)
        return np.column_stack([getattr(estimate, name) for name in results])

    names = [prefix + column for name in results for column in by_output(name, problem.equation.shape)]
    queries = _queries(problem.box, table, at, Dialect(sheet, decimal))
    answer_table(problem.box, queries, values_at(problem.box, at), names, answer, output, as_json)

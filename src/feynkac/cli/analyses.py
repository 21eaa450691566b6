"""Commands that use a model of a whole family."""

import re
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feynkac.cli.shared import (
    At,
    Decimal,
    Json,
    ModelFile,
    Of,
    Output,
    Picture,
    Seed,
    SheetName,
    answer,
    open_model,
    pairs,
    protect,
    values_at,
)
from feynkac.names import by_output
from feynkac.tables.dialect import Dialect

if TYPE_CHECKING:
    from feynkac.analysis.calibration import Calibration
    from feynkac.problem.box import Box

Vary = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=LAW",
        help="uniform(low,high), normal(mean,sd), lognormal(mu,sigma), bernoulli(p) or samples(FILE).",
    ),
]
Samples = Annotated[int, Option(help="How many points to draw.")]
Truncate = Annotated[bool, Option("--truncate", help="Cut distributions off at the trained box instead of refusing.")]


def _draw(result: Any, picture: Path | None) -> None:
    if picture is not None:
        from feynkac.plots.results import plot_result

        plot_result(result, picture)


def _distributions(box: "Box", texts: list[str] | None, output: Path | None, dialect: Dialect) -> dict[str, Any]:
    """The `--vary` options, with one table for each file of samples."""
    from feynkac.tables.reading import read_table

    vary: dict[str, Any] = pairs("--vary", texts)
    tables = {}
    for name, text in vary.items():
        if match := re.fullmatch(r"samples?\(\s*(.+?)\s*\)", text):
            protect(output, match[1])
            if (path := Path(match[1]).resolve()) not in tables:
                tables[path] = read_table(match[1], box.columns, replace(dialect, flags=box.flags)).whole().numbers
            vary[name] = tables[path]
    return vary


def _record(result: "Calibration") -> dict[str, Any]:
    record = asdict(result)
    if result.posterior:
        del record["posterior"]["samples"]
    return record


def calibrate(
    model: ModelFile,
    table: Annotated[
        str,
        Argument(
            metavar="TABLE", help="Inputs, observed u and optionally sd, or u_0, sd_0 and so on; - for standard input."
        ),
    ],
    fit: Annotated[
        list[str] | None, Option(metavar="NAMES", help="What to fit. By default, the parameters that the table lacks.")
    ] = None,
    at: At = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Fit each value of this column on its own.")] = None,
    posterior: Annotated[bool, Option("--posterior", help="Also sample the posterior.")] = False,
    check: Annotated[bool, Option(help="Simulate at the fitted parameters.")] = True,
    starts: Annotated[int | None, Option(help="How many starting points to try.")] = None,
    seed: Seed = 0,
    sheet: SheetName = None,
    decimal: Decimal = None,
    picture: Picture = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Fit inputs to observed values of u."""
    from feynkac.analysis.calibration import calibrate
    from feynkac.tables.queries import row_place
    from feynkac.tables.reading import read_table
    from feynkac.tables.writing import as_text

    protect(output, model, table)
    loaded = open_model(model)
    box = loaded.problem.box
    # Not every row need observe every output.
    of_outputs = {*by_output("u", loaded.shape), *by_output("sd", loaded.shape)} - {"u", "sd"}
    opened = read_table(table, {*box.columns, "u", "sd", *of_outputs}, Dialect(sheet, decimal, box.flags), of_outputs)
    whole = opened.whole()
    columns: dict[str, Any] = dict(whole.numbers)
    for name, cells in zip(opened.header, whole.cells, strict=True):
        if name not in whole.numbers:
            columns[str(name)] = [str(as_text(cell)).strip() for cell in cells]
    result = calibrate(
        loaded,
        columns,
        ",".join(fit) if fit else None,
        group=group,
        at=values_at(box, at),
        posterior=posterior,
        check=check,
        starts=starts,
        seed=seed,
        place=row_place(opened, whole.rows),
    )
    if isinstance(result, dict):
        text = "\n\n".join(f"{group} = {key}\n\n{each}" for key, each in result.items())
        answer(output, as_json, text, {"groups": {key: _record(each) for key, each in result.items()}})
    else:
        answer(output, as_json, str(result), _record(result))
    _draw(result, picture)


def uncertainty(
    model: ModelFile,
    vary: Vary = None,
    at: At = None,
    of: Of = None,
    samples: Samples = 2**16,
    truncate: Truncate = False,
    seed: Seed = 0,
    sheet: SheetName = None,
    decimal: Decimal = None,
    picture: Picture = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Push distributions of inputs through a model."""
    from feynkac.analysis.uncertainty import uncertainty

    protect(output, model)
    loaded = open_model(model).output(of)
    box = loaded.problem.box
    vary_by_name, held = _distributions(box, vary, output, Dialect(sheet, decimal)), values_at(box, at)
    result = uncertainty(loaded, vary_by_name, held, samples=samples, truncate=truncate, seed=seed)
    answer(output, as_json, str(result), asdict(result))
    _draw(result, picture)


def sensitivity(
    model: ModelFile,
    vary: Vary = None,
    at: At = None,
    of: Of = None,
    components: Annotated[bool, Option("--components", help="One index for each component of an array.")] = False,
    samples: Samples = 2**14,
    truncate: Truncate = False,
    seed: Seed = 0,
    sheet: SheetName = None,
    decimal: Decimal = None,
    picture: Picture = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Sobol indices of the inputs that are not fixed."""
    from feynkac.analysis.sobol import sensitivity

    protect(output, model)
    loaded = open_model(model).output(of)
    box = loaded.problem.box
    vary_by_name, held = _distributions(box, vary, output, Dialect(sheet, decimal)), values_at(box, at)
    result = sensitivity(
        loaded, vary_by_name, held, components=components, samples=samples, truncate=truncate, seed=seed
    )
    answer(output, as_json, str(result), asdict(result))
    _draw(result, picture)


def plot(
    model: ModelFile,
    over: Annotated[str, Option(metavar="NAME[,NAME]", help="One input for a slice, or two for a surface.")],
    output: Annotated[Path, Option("--output", "-o", help="The .png, .svg or .pdf to write.")],
    at: At = None,
    of: Of = None,
    derivative: Annotated[str | None, Option(metavar="NAME[,NAME]", help="Draw this derivative instead of u.")] = None,
    compare: Annotated[str | None, Option(help="exact or simulate: draw these values beside the model's.")] = None,
) -> None:
    """Draw a slice or a surface. Inputs without --at lie at the centre of their range."""
    from feynkac.plots.slices import plot

    protect(output, model)
    loaded = open_model(model).output(of)
    plot(loaded, over, values_at(loaded.problem.box, at), derivative=derivative or (), compare=compare, output=output)
    print(f"Wrote {output}.", file=sys.stderr)

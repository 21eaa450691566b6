"""The arguments that several commands take, and the ways that they answer."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feynkac.display import to_json
from feynkac.errors import FeynkacError
from feynkac.files import check_writable

if TYPE_CHECKING:
    from feynkac.model.model import Model
    from feynkac.problem.box import Box
    from feynkac.problem.problem import Problem


def _writable(path: Path | None) -> Path | None:
    if path is not None:
        check_writable(path)
    return path


def _not_a_table(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise FeynkacError(f"cannot write {path}: this result is text or JSON, not a table; name it .txt or .json")
    return _writable(path)


def _picture(path: Path | None) -> Path | None:
    if path is not None:
        from feynkac.plots.figures import check_picture

        check_picture(path)
    return path


ModelFile = Annotated[str, Argument(metavar="MODEL", help="A model file, or the name of a shipped model.")]
Source = Annotated[str, Argument(metavar="PROBLEM_OR_MODEL", help="A problem file, a built-in name or a model file.")]
Output = Annotated[
    Path | None, Option("--output", "-o", callback=_not_a_table, help="Write here instead of to standard output.")
]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", callback=_writable, help="Write to this .csv, .tsv, .xlsx, .parquet or .json file."),
]
Picture = Annotated[Path | None, Option("--plot", callback=_picture, help="Also draw it, to .png, .svg or .pdf.")]
SheetName = Annotated[
    str | None, Option("--sheet", metavar="NAME", help="Read this sheet of a workbook, even a hidden one.")
]
Decimal = Annotated[
    str | None, Option(metavar="point|comma", help="The table's decimal mark, if its numbers do not show it.")
]
Of = Annotated[int | None, Option("--of", metavar="NUMBER", help="Which of several outputs to use, counted from 0.")]
Json = Annotated[bool, Option("--json", help="Give one JSON object.")]
Seed = Annotated[int, Option(help="The seed of the random numbers.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one of the problem's constants.")]
At = Annotated[
    list[str] | None,
    Option("--at", metavar="NAME=VALUE", help="One value for an input or column. An array takes one number or a list."),
]
Scheme = Annotated[
    str | None,
    Option(help="exact, affine, square-root, second-order, exponential or euler. By default, the best that applies."),
]
SdeSteps = Annotated[
    int | None,
    Option(help="Time steps on each path or, without [time], in each stage. By default, chosen by their bias."),
]


def pairs(option: str, texts: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise FeynkacError(f"{option} takes NAME=VALUE, not {text!r}")
        if name in found:
            raise FeynkacError(f"{option} gives {name} twice")
        found[name] = value
    return found


def numbers(option: str, texts: Iterable[str] | None) -> dict[str, Any]:
    """Each value is a number, or a list of numbers with or without its outer brackets."""
    found = {}
    for name, text in pairs(option, texts).items():
        try:
            values = json.loads(text) if text.startswith("[") else [float(part) for part in text.split(",")]
        except (ValueError, RecursionError) as error:
            raise FeynkacError(f"{option} {name}: {text[:40]!r} is not a number or a list of numbers") from error
        found[name] = values if len(values) != 1 or text.startswith("[") else values[0]
    return found


def values_at(box: "Box", texts: Iterable[str] | None) -> dict[str, Any]:
    """The `--at` values, checked to be one value for each column."""
    given = numbers("--at", texts)
    for position, value in box.assign(given).items():
        if value.ndim:
            raise FeynkacError(
                f"--at gives {box.columns[position]} several values; use a table for that, or a decimal point"
            )
    return given


def is_model(source: str) -> bool:
    """Whether a file starts as safetensors does: with a length in eight bytes, which no text has."""
    try:
        with Path(source).open("rb") as file:
            return source.endswith(".safetensors") or file.read(8)[4:] == bytes(4)
    except OSError:
        return source.endswith(".safetensors")


def open_model(source: str) -> "Model":
    from feynkac.model.model import is_shipped, load_model
    from feynkac.problem.loading import list_problems

    a_problem = source.endswith(".toml") or source in list_problems()
    if a_problem and not is_model(source) and not is_shipped(source):
        raise FeynkacError(f"{source} is a problem, not a model; make one with: feynkac train PROBLEM -o MODEL")
    return load_model(source)


def open_problem(source: str, changes: list[str] | None) -> "Problem":
    """The problem in a problem file, or the one that a model was trained on."""
    from feynkac.problem.loading import load_problem

    if not is_model(source):
        return load_problem(source, numbers("--set", changes))
    if changes:
        raise FeynkacError("--set changes a problem file's constants; a model's are settled")
    return open_model(source).problem


def protect(output: Path | None, *sources: str | None) -> None:
    """Refuse an output that would replace a file that the command reads."""
    for source in sources:
        if output is not None and source and output.exists() and Path(source).exists() and output.samefile(source):
            raise FeynkacError(f"cannot write {output}: this command reads it; choose another name")


def answer(output: Path | None, as_json: bool, text: str, data: dict[str, Any]) -> None:
    from feynkac.tables.writing import destination

    as_json = as_json or (output is not None and output.suffix.lower() == ".json")
    with destination(output) as file:
        # A file's name, which a result may quote, need not be valid text.
        file.write(((to_json(data) if as_json else text.rstrip("\n")) + "\n").encode(errors="replace"))

"""Reading problem files, the built-in ones among them."""

import io
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feynkac.errors import FeynkacError, located, suggest
from feynkac.files import PathLike
from feynkac.problem.problem import Problem

MAX_BYTES = 1_000_000
_BUILTIN = Path(__file__).with_name("builtin")


def list_problems() -> dict[str, str]:
    """The name and description of each built-in problem."""
    return {path.stem: builtin_data(path.stem)["description"] for path in sorted(_BUILTIN.glob("*.toml"))}


def builtin_problem(name: str) -> Problem:
    """The built-in problem, whatever file may have its name."""
    return load_problem(_BUILTIN / f"{name}.toml")


def builtin_data(name: str) -> dict[str, Any]:
    """Its file's tables, which are far quicker to read than the problem is to build."""
    return tomllib.loads(problem_text(_BUILTIN / f"{name}.toml"))


def problem_text(source: PathLike) -> str:
    """The text of a problem file, or of the built-in problem of that name."""
    path = Path(source)
    try:
        if not path.exists() or path.is_dir():
            names = list_problems()
            if str(source) not in names:
                raise FeynkacError(
                    f"{source}: no such file, and no built-in problem of that name; {suggest(str(source), names)}"
                )
            path = _BUILTIN / f"{source}.toml"
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise FeynkacError(f"{source}: a problem file may have at most {MAX_BYTES:,} bytes")
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise FeynkacError(f"cannot read {source}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FeynkacError(f"{source}: a problem file is UTF-8 text, and this is not") from error


def load_problem(source: PathLike, constants: Mapping[str, float] | None = None) -> Problem:
    """Read a problem file or a built-in problem, with new values for some of its `[constants]`."""
    text = problem_text(source)
    with located(str(source)):
        try:
            data = tomllib.loads(text)
        except ValueError as error:
            raise FeynkacError(f"not valid TOML: {error}") from error
        except RecursionError as error:
            raise FeynkacError("lists are nested too deeply") from error
        known = data["constants"] if isinstance(data.get("constants"), dict) else {}
        for name, value in (constants or {}).items():
            if name not in known:
                raise FeynkacError(f"there is no constant {name} to set; {suggest(name, known)}")
            known[name] = value
        return Problem.from_dict(data)

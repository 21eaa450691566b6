"""The keys and types of a problem file."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, StrictStr, ValidationError

from feynkac.errors import FeynkacError, suggest

MAX_NAMES = 500


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        return value
    if np.asarray(value).dtype.kind in "mM":
        raise ValueError("expected a number, not a time with a unit")
    return value.tolist()


def _numbers(value: Any, depth: int = 0) -> Any:
    """A number, or nested lists of numbers, as plain Python values."""
    value = _listed(value)
    if isinstance(value, list | tuple) and value and depth < 8:
        items = [_numbers(item, depth + 1) for item in value]
        if len({np.shape(item) for item in items}) > 1:
            raise ValueError("its lists have different lengths")
        return items
    if not _is_number(value) or not abs(value) < 1e300:
        raise ValueError(f"expected a finite number, not {value!r:.40}")
    return value


def _formula(value: Any) -> Any:
    """Numbers and lists stand for the formula that spells them."""
    value = _listed(value)
    if isinstance(value, list | tuple):
        return "[" + ", ".join(str(_formula(item)) for item in value) + "]"
    if isinstance(value, str):
        return value
    if not _is_number(value):
        raise ValueError(f"expected a formula in quotes, not {value!r:.40}")
    return repr(_numbers(value))


def _entry(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {"value": value} if _is_number(value) else {"range": value}


Numbers = Annotated[Any, BeforeValidator(_numbers)]
Text = Annotated[str, BeforeValidator(_formula)]
Term = Annotated[str | Callable[..., Any], BeforeValidator(lambda v: v if callable(v) else _formula(v))]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Entry(Section):
    range: Numbers = None
    value: Numbers = None
    start: Text | None = None
    shape: list[StrictInt | StrictStr] | None = Field(default=None, max_length=6)
    scale: Literal["linear", "log"] = "linear"


Input = Annotated[Entry, BeforeValidator(_entry)]


class Time(Section):
    t: Input


class Equation(Section):
    initial: Term
    diffusion: Term
    drift: Term | None = None
    correlation: Term | None = None
    killing: Term | None = None
    source: Term | None = None
    exact: Term | None = None
    inside: Text | None = None
    boundary: Text | None = None


class Training(Section):
    output: Text | None = None
    outputs: StrictInt | None = Field(default=None, ge=1, le=64)
    features: Text | None = None
    weight: Text | None = None
    reuse: StrictInt | None = Field(default=None, ge=1, le=64)
    width: StrictInt | None = Field(default=None, ge=2, le=4096)
    batch: StrictInt | None = Field(default=None, ge=2, le=2**20)
    paths: StrictInt | None = Field(default=None, ge=2, le=2**16)
    sde_steps: StrictInt | None = Field(default=None, ge=1, le=4096)
    rate: float | None = Field(default=None, gt=0, le=1)


class Document(Section):
    description: str = ""
    constants: dict[str, Numbers] = Field({}, max_length=MAX_NAMES)
    time: Time
    state: dict[str, Input] = Field(min_length=1, max_length=MAX_NAMES)
    parameters: dict[str, Input] = Field({}, max_length=MAX_NAMES)
    definitions: dict[str, Text] = Field({}, max_length=MAX_NAMES)
    equation: Equation
    training: Training = Training()


def read_document(data: dict[str, Any]) -> Document:
    """Check a problem's keys and types, reporting the first fault."""
    try:
        return Document.model_validate(data)
    except RecursionError as error:
        raise FeynkacError("lists are nested too deeply") from error
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the better clue.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        *parents, key = (str(part) for part in fault["loc"])
        place = ".".join([*parents, key])
        if fault["type"] == "extra_forbidden":
            sections: dict[tuple[str, ...], type[Section]] = {
                (): Document,
                ("time",): Time,
                ("equation",): Equation,
                ("training",): Training,
            }
            known = sections.get(tuple(parents), Entry).model_fields
            raise FeynkacError(f"{place}: unknown key; {suggest(key, known)}") from error
        if fault["type"] == "missing":
            raise FeynkacError(f"{place} is missing") from error
        if "shape" in parents[2:]:
            raise FeynkacError(f"{'.'.join(parents[:3])}: sizes are whole numbers or constants' names") from error
        cause = "expected a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
        raise FeynkacError(f"{place}: {cause.removeprefix('Value error, ')}") from error

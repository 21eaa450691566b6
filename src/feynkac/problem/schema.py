"""The keys and types of a problem file."""

from collections.abc import Callable
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, StrictStr, ValidationError

from feynkac.errors import FeynkacError, suggest

MAX_NAMES = 500
MAX_EVENTS = 100
MAX_WALLS = 32
MAX_OUTPUTS = 32


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _listed(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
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


def _term(value: Any) -> Any:
    return value if callable(value) else _formula(value)


def _term_or_table(value: Any) -> Any:
    if not isinstance(value, dict):
        return _term(value)
    table = {}
    for name, part in value.items():
        try:
            table[str(name)] = _term(part)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    return table


def _dates(value: Any) -> Any:
    """A list of numbers stays one, since it may be longer than a formula."""
    value = _listed(value)
    if callable(value):
        raise ValueError("dates are numbers or a formula, not a Python function")
    if not isinstance(value, list | tuple):
        value = value if isinstance(value, str) else [value]
    if not value:
        raise ValueError("there are no dates")
    if any(isinstance(item, date) for item in value):
        raise ValueError("dates are numbers in the units of t, such as years, and not days of the calendar")
    if not all(map(_is_number, value)):
        return _formula(value)
    if not all(abs(item) < 1e300 for item in value):
        raise ValueError("the dates are not finite")
    return _numbers(value)


def _stop(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in ("max", "min"):
        return value.lower()
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f'expected true, false, "max" or "min", not {value!r:.40}; a condition goes under when')
    return bool(value)


def _stored_formula(value: Any) -> Any:
    if callable(value):
        raise ValueError("it is part of the model, so write it as a formula and not as a Python function")
    return _formula(value)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _entry(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {"value": value} if _is_number(value) else {"range": value}


Numbers = Annotated[Any, BeforeValidator(_numbers)]
Text = Annotated[str, BeforeValidator(_formula)]
Term = Annotated[str | Callable[..., Any], BeforeValidator(_term)]
TermOrTable = Annotated[Any, BeforeValidator(_term_or_table)]
Dates = Annotated[Any, BeforeValidator(_dates)]
Shape = Annotated[list[StrictInt | StrictStr] | None, Field(max_length=6)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Entry(Section):
    range: Numbers = None
    value: Numbers = None
    values: Numbers = None
    start: Text | None = None
    shape: Shape = None
    scale: Literal["linear", "log"] = "linear"


Input = Annotated[Entry, BeforeValidator(_entry)]


class Time(Section):
    t: Input


class Equation(Section):
    initial: Term | None = None
    diffusion: TermOrTable = None
    drift: TermOrTable = None
    correlation: Term | None = None
    killing: Term | None = None
    source: Term | None = None
    exact: Term | None = None
    inside: Text | None = None
    boundary: Text | None = None
    exercise: Annotated[str, BeforeValidator(_stored_formula)] | None = None


class Wall(Section):
    inside: Text
    value: Text | None = None
    flux: Text | None = None
    leak: Text | None = None


class Draw(Section):
    law: Literal["normal", "uniform", "exponential"]
    shape: Shape = None


class Event(Section):
    t: Dates = None
    elapsed: Dates = None
    rate: Term | None = None
    when: Term | None = None
    draw: dict[str, Annotated[Draw, BeforeValidator(lambda v: v if isinstance(v, dict) else {"law": v})]] = {}
    pay: Term | None = None
    set: dict[str, Term] = {}
    stop: Annotated[bool | Literal["max", "min"], BeforeValidator(_stop)] = False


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


class Market(Section):
    product: Annotated[str | None, BeforeValidator(_lower)] = None
    option: Annotated[Literal["put", "call", "out-of-the-money"] | None, BeforeValidator(_lower)] = None
    forward: Text | None = None
    strike: str | None = None
    deviation: Text | None = None


class Document(Section):
    description: str = ""
    constants: dict[str, Numbers] = Field({}, max_length=MAX_NAMES)
    outputs: StrictInt | None = Field(default=None, ge=2, le=MAX_OUTPUTS)
    time: Time | None = None
    state: dict[str, Input] = Field(min_length=1, max_length=MAX_NAMES)
    parameters: dict[str, Input] = Field({}, max_length=MAX_NAMES)
    definitions: dict[str, Text] = Field({}, max_length=MAX_NAMES)
    equation: Equation = Equation()
    walls: list[Wall] = Field([], max_length=MAX_WALLS)
    events: list[Event] = Field([], max_length=MAX_EVENTS)
    market: Market = Market()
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
        raise FeynkacError(_describe(fault)) from error


_LISTS = {"events": "one event may have many dates", "walls": "one inside may have many comparisons"}


def _describe(fault: Any) -> str:
    *parents, key = (str(part) for part in fault["loc"])
    place = _place([*parents, key])
    if fault["type"] == "extra_forbidden":
        return f"{place}: unknown key; {suggest(key, _section(parents).model_fields)}"
    if fault["type"] == "missing":
        return f"{place} is missing"
    if "shape" in parents[2:]:
        return f"{_place(parents[: parents.index('shape', 2) + 1])}: sizes are whole numbers or constants' names"
    if place in _LISTS and fault["type"] == "too_long":
        return f"{place}: there are more than {fault['ctx']['max_length']}, which is the limit; {_LISTS[place]}"
    if place in _LISTS:
        return f"{place}: expected a list of tables; write [[{place}]]"
    cause = "expected a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
    return f"{place}: {cause.removeprefix('Value error, ')}"


def _place(keys: list[str]) -> str:
    if keys[0] in _LISTS and len(keys) > 1:
        keys = [f"{keys[0]}[{keys[1]}]", *keys[2:]]
    return ".".join(keys)


def _section(keys: list[str]) -> type[Section]:
    if keys[:1] == ["walls"]:
        return Wall
    if keys[:1] == ["events"]:
        return Event if len(keys) == 2 else Draw
    sections: dict[str, type[Section]] = {"": Document, "time": Time, "equation": Equation}
    sections |= {"market": Market, "training": Training}
    return sections.get(".".join(keys), Entry)

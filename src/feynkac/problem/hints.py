"""What a problem file's `[training]` table says about how to learn u. None of it changes u."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from feynkac.errors import FeynkacError
from feynkac.problem.box import MAX_COLUMNS
from feynkac.problem.equation import Equation
from feynkac.problem.formula import Formula, wrong_shape
from feynkac.problem.option import Option, read_option
from feynkac.problem.shapes import ONE_NUMBER


@dataclass(frozen=True)
class Hints:
    """Each is None unless the file gives it. docs/problems.md says what they mean."""

    output: Formula | None
    features: Formula | None
    weight: Formula | None
    outputs: int | None
    reuse: int | None
    width: int | None
    batch: int | None
    paths: int | None
    sde_steps: int | None
    rate: float | None

    @property
    def gives_form(self) -> bool:
        return bool(self.output or self.features)


@dataclass(frozen=True, eq=False)
class Task:
    """All that training may know of a problem."""

    equation: Equation
    hints: Hints
    features: int
    """How many numbers describe a point to the network."""
    option: Option | None

    @property
    def learns_smile(self) -> bool:
        """Whether the network learns an option's implied vol."""
        return self.option is not None and self.hints.output is None

    @property
    def outputs(self) -> list["Task"]:
        return [read_task(each) for each in self.equation.outputs]


@lru_cache(maxsize=256)
def read_task(equation: Equation) -> Task:
    table = equation.document.training

    def formula(key: str, *own_names: str) -> Formula | None:
        text = getattr(table, key)
        return cast(Formula, equation.coefficient(f"training.{key}", text, *own_names)) if text else None

    formulas: dict[str, Any] = {
        "output": formula("output", "network"),
        "features": formula("features"),
        "weight": formula("weight", "u"),
    }
    hints = Hints(**(dict(table) | formulas))
    if hints.output and "network" not in hints.output.reads:
        raise FeynkacError("training.output: the formula must read network")
    if equation.shape and (hints.output or hints.weight):
        raise FeynkacError("training: output and weight are for a single output; with several, leave them out")
    if hints.outputs and not hints.output:
        raise FeynkacError("training.outputs: there is no formula to read them; give output too")
    if (hints.reuse or 1) > 1 and not equation.payoff_only_columns.size:
        raise FeynkacError("training.reuse: paths can be reused only over parameters that initial alone reads")
    for each in filter(None, (hints.output, hints.weight)):
        shape = equation.shape_of(each, network=(hints.outputs,) if hints.outputs else (), u=())
        if math.prod(shape) != 1:
            raise wrong_shape(each, shape, ONE_NUMBER)
    if hints.features is None:
        return Task(equation, hints, len(equation.box.free), read_option(equation))
    shape = equation.shape_of(hints.features)
    if len(shape) > 1 or math.prod(shape) > MAX_COLUMNS:
        raise wrong_shape(hints.features, shape, "a list of numbers")
    return Task(equation, hints, math.prod(shape), read_option(equation))

"""The form of several outputs. Each has a form and scales of its own, and one pass of one network serves them all."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import Field

from feynkac.model.box_forms import AnchoredForm, FreeForm, OutputForm, PaperForm
from feynkac.model.form import Reading
from feynkac.model.frame import Frame
from feynkac.model.local_form import LocalForm
from feynkac.problem.equation import Point
from feynkac.problem.hints import Task, read_task

Single = Annotated[LocalForm | AnchoredForm | FreeForm | OutputForm | PaperForm, Field(discriminator="kind")]


@dataclass(frozen=True)
class Frames(Frame):
    """Its mean and deviation have an entry for each output."""

    parts: tuple[Frame, ...] = ()

    def bounded(self, value: Array) -> Array:
        return jnp.stack([frame.bounded(value[number]) for number, frame in enumerate(self.parts)])


@dataclass(frozen=True)
class SeveralForm:
    forms: tuple[Single, ...]
    picked: int | None = None
    """If there is one, u is that output alone, and the task is that output's."""
    kind: Literal["several"] = "several"

    @property
    def frame(self) -> Frame:
        frames = tuple(form.frame for form in self.forms)
        if self.picked is not None:
            return frames[self.picked]
        scales: Any = np.array([(frame.mean, frame.deviation) for frame in frames]).T
        return Frames(frames[0].low, frames[0].high, scales[0], scales[1], cut=frames[0].cut, parts=frames)

    @property
    def outputs(self) -> int:
        return sum(form.outputs for form in self.forms)

    def inputs(self, task: Task) -> int:
        own = sum(len(form.derived.centres) for form in self.forms[1:] if isinstance(form, LocalForm))
        return own + self.forms[0].inputs(_tasks(task)[0])

    def read(self, task: Task, point: Point) -> Reading:
        """All features of the first output come last, after what the others derive from their own formulas."""
        tasks, features = _tasks(task), []
        readings = [form.read(own, point) for form, own in zip(self.forms, tasks, strict=True)]
        for form, own, reading in list(zip(self.forms, tasks, readings, strict=True))[1:]:
            if isinstance(form, LocalForm):
                features.append(reading.features[form.features.size(own) :][: len(form.derived.centres)])
        emphases = jnp.stack([jnp.asarray(reading.emphasis, point.dtype) for reading in readings])
        return Reading(
            jnp.concatenate([*features, readings[0].features]), emphases, [each.details for each in readings]
        )

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Array:
        heads = jnp.split(outputs, np.cumsum([form.outputs for form in self.forms[:-1]]))

        def one(number: int) -> Array:
            own = reading._replace(details=reading.details[number])
            return self.forms[number].combine(_tasks(task)[number], point, own, heads[number])

        return jnp.stack([one(number) for number in range(len(heads))]) if self.picked is None else one(self.picked)


def _tasks(task: Task) -> list[Task]:
    return read_task(task.equation.whole).outputs

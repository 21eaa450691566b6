"""What a network is told of a point's inputs."""

import math
from dataclasses import dataclass
from typing import Literal, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.frame import TINY, Frame
from feynkac.problem.equation import Equation, Point
from feynkac.problem.formula import Scope
from feynkac.problem.hints import Task

# log s lets the network follow a stiff equation's first moments, down to about this share s of the largest t.
_EARLIEST = 1e-3
# A scale below 1 makes these terms slow to learn, so that they take up less of the labels' noise.
_SQUARES = 0.2


class Features(Protocol):
    @property
    def kind(self) -> str:
        """Its tag in a file."""

    def size(self, task: Task) -> int: ...

    def read(self, task: Task, frame: Frame, point: Point) -> Float[Array, " features"]: ...


@dataclass(frozen=True)
class Raw:
    """Each input, scaled."""

    kind: Literal["raw"] = "raw"

    def size(self, task: Task) -> int:
        return len(task.equation.box.free)

    def read(self, task: Task, frame: Frame, point: Point) -> Array:
        return frame.scaled(task.equation.box, point, task.equation.box.free)


@dataclass(frozen=True)
class Expanded:
    """Each scaled input, its square, √s and log s."""

    kind: Literal["expanded"] = "expanded"
    pooled: int = 0
    """Arrays of this many exchangeable components are left to `by_component`."""

    def size(self, task: Task) -> int:
        return 2 * len(self._columns(task.equation)) + 2

    def read(self, task: Task, frame: Frame, point: Point) -> Array:
        scaled, share = frame.scaled(task.equation.box, point, self._columns(task.equation)), frame.share(point)
        times = jnp.stack([(jnp.sqrt(share) - 2 / 3) * math.sqrt(18), (jnp.log(share + _EARLIEST) + 1) / 2])
        return jnp.concatenate([with_squares(scaled), times])

    def by_component(self, equation: Equation, frame: Frame, point: Point) -> list[Float[Array, " pooled"]]:
        """Each pooled input, and each constant that tells the components apart."""
        box, shape = equation.box, (self.pooled,)
        arrays = [name for name, each in box.inputs.items() if each.shape == shape and np.ptp([each.low, each.high])]
        constants = [each for each in equation.constants.values() if each.shape == shape and np.ptp(each)]
        found = [frame.scaled(box, point, box.positions[name], alike=True) for name in arrays]
        return found + [jnp.asarray((each - each.mean()) / each.std()) for each in constants]

    def _columns(self, equation: Equation) -> np.ndarray:
        box = equation.box
        pooled = [box.positions[name] for name, each in box.inputs.items() if each.shape == (self.pooled,)]
        return np.setdiff1d(box.free, pooled).astype(int)


@dataclass(frozen=True)
class Written:
    """The `features` of the problem's own `[training]` table, and their squares."""

    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    """The mean and the standard deviation of each."""
    kind: Literal["written"] = "written"

    def size(self, task: Task) -> int:
        return 2 * task.features

    def read(self, task: Task, frame: Frame, point: Point) -> Array:
        return with_squares((written_features(task, point) - jnp.array(self.centres)) / jnp.array(self.spreads))


def with_squares(scaled: Array) -> Array:
    return jnp.concatenate([scaled, (scaled * scaled - 1) * _SQUARES])


def training_scope(equation: Equation, point: Point) -> Scope:
    """What the formulas of `[training]` read. t is kept above 0, so that they may divide by it."""
    time = point[0] + TINY * float(equation.box.high[0])
    return {**equation.scope(point, equation.start(point), 0.0), "t": time, "horizon": time + equation.spent(point)}


def written_features(task: Task, point: Point) -> Array:
    assert task.hints.features
    return jnp.ravel(jnp.asarray(task.hints.features(training_scope(task.equation, point)), float))

"""Forms whose switches and walls have one scale for the whole box. N are the network's outputs."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from feynkac.model.features import Expanded, Raw, Written, training_scope
from feynkac.model.form import MOST_SEPARATE, Reading, anchor_scope, bell, positive, rise
from feynkac.model.frame import Frame
from feynkac.model.rounding import rounded_initial
from feynkac.problem.equation import Point, Scalar
from feynkac.problem.hints import Task

# A scale below 1 makes these terms slow to learn, so that they take up less of the labels' noise.
_BUMPS = 0.2


@dataclass(frozen=True)
class _OfFeatures:
    frame: Frame
    features: Raw | Expanded | Written

    def inputs(self, task: Task) -> int:
        return self.features.size(task)

    def read(self, task: Task, point: Point) -> Reading:
        return Reading(self.features.read(task, self.frame, point))


@dataclass(frozen=True)
class PaperForm(_OfFeatures):
    """u = N₀."""

    kind: Literal["paper"] = "paper"

    @property
    def outputs(self) -> int:
        return 1

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        return outputs[0]


@dataclass(frozen=True)
class OutputForm(_OfFeatures):
    """The problem's own formula of N."""

    outputs: int
    kind: Literal["output"] = "output"

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        assert task.hints.output
        network = outputs if task.hints.outputs else outputs[0]
        value = task.hints.output({**training_scope(task.equation, point), "network": network})
        return jnp.asarray(value, float).reshape(())


@dataclass(frozen=True)
class _Walled(_OfFeatures):
    walls: tuple[float, ...]
    """How far noise typically moves each wall's formula by the largest t. If not at all, u may jump at that wall."""

    def _drawn_to_walls(self, task: Task, point: Point, value: Scalar, outputs: Array) -> Scalar:
        if not self.walls:
            return value
        scope = task.equation.scope(point, task.equation.start(point), 0.0)
        gaps, boundary = task.equation.walls(scope), task.equation.on_wall(scope)
        scales = jnp.array([scale or 1.0 for scale in self.walls])
        widths = jnp.sqrt(self.frame.share(point)) * scales * positive(outputs[-len(self.walls) :])
        distances = jnp.where(jnp.array(self.walls) > 0, jnp.clip(gaps / widths, 0, 8), 8.0)
        nearness = 1 - jnp.prod(jax.scipy.special.erf(distances * math.sqrt(0.5)))
        return value + nearness * (jnp.where(jnp.isfinite(boundary), boundary, self.frame.mean) - value)


@dataclass(frozen=True)
class FreeForm(_Walled):
    """u = mean + deviation · N₀, for an initial function that cannot be rounded."""

    kind: Literal["free"] = "free"

    @property
    def outputs(self) -> int:
        return 1 + len(self.walls)

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        return self._drawn_to_walls(task, point, self.frame.mean + self.frame.deviation * outputs[0], outputs)


@dataclass(frozen=True)
class AnchoredForm(_Walled):
    """u = φ + rise · (residual · N₀ + (φ − mean) · N₁) + bumps, where φ is `initial`, rounded over learnt widths."""

    residual: float
    """The typical size of u − φ at the largest t."""
    switches: tuple[float, ...]
    """For each switch of the initial function, how far it typically moves by the largest t."""
    kind: Literal["anchored"] = "anchored"

    @property
    def outputs(self) -> int:
        return 3 + 3 * len(self.switches) + len(self.walls)

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        share, used, bumps = self.frame.share(point), 0, []
        root, heads = jnp.sqrt(share), outputs[3 : 3 + 3 * len(self.switches)].reshape(3, -1)

        def blur(switch: Array) -> tuple[Array, Array]:
            nonlocal used
            shape = switch.shape if switch.size <= MOST_SEPARATE else ()
            part = slice(used, used := used + math.prod(shape))
            scale, (shift, width, bump) = (
                jnp.array(self.switches[part]).reshape(shape),
                heads[:, part].reshape(3, *shape),
            )
            shift, width = share * scale * shift, root * scale * positive(width)
            # Two branches that meet with a kink differ by order √s around it, which the rise is too small for.
            bumps.append(jnp.mean(bump * bell((switch + shift) / width)))
            return shift, width

        initial = rounded_initial(task.equation, anchor_scope(task.equation, point), blur)
        change = self.residual * outputs[0] + (initial - self.frame.mean) * outputs[1]
        value = initial + rise(share, outputs[2]) * change + root * self.residual * sum(bumps) * _BUMPS
        return self._drawn_to_walls(task, point, value, outputs)

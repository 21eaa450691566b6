"""How a network's outputs make u. Training fits this function, and a model file stores its constants.

With s = t / (the largest t) and the network's outputs N:

- *anchored*: u = φ + a(s) (residual · N₀ + (φ − mean) · N₁), where φ is the initial function, rounded over
  learnt widths that grow like √s, and a(s) rises from 0 at a learnt rate. Each wall draws u to its boundary
  value over such a width too.
- *free*: u = mean + deviation · N₀, with the same walls, for an initial function that cannot be rounded.
- *output*: the problem's own formula of N.
- *paper*: u = N₀.

An equation with events or curves has the form in `local_form` instead.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.model.rounding import rounded_initial
from feynkac.networks.multilevel import Network, Weights
from feynkac.problem.equation import Equation
from feynkac.problem.formula import Scope
from feynkac.problem.hints import Task

Kind = Literal["anchored", "free", "output", "paper"]

MOST_SEPARATE = 8
"""An array of more switches than this shares one shift and one width."""

# Keeps widths and roots of s above 0, and is far below any t that can be told from 0.
_TINY = 1e-16
# log s lets the network follow a stiff equation's first moments, down to about this s.
_EARLIEST = 1e-3
# Scales below 1 make these terms slow to learn, so that they take up less of the labels' noise.
_SQUARES = _BUMPS = 0.2


class BaseForm(ABC):
    """What all forms share: the walls, and u at t = 0."""

    mean: float
    deviation: float
    walls: tuple[float, ...]

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def inputs(self, task: Task) -> int: ...

    @abstractmethod
    def read(self, task: Task, point: Array) -> Any:
        """All that needs no network, as a tree of arrays. The network reads its `features`."""

    @abstractmethod
    def interior(self, task: Task, point: Array, reading: Any, outputs: Array) -> Array:
        """u at one point, as if there were no walls."""

    def combine(self, task: Task, point: Array, reading: Any, outputs: Array) -> Array:
        """u at one point, from the network's outputs there."""
        equation, value = task.equation, self.interior(task, point, reading, outputs)
        if "inside" not in equation.terms:
            return value
        scope, share = equation.scope(point, equation.start(point), 0.0), share_of_time(equation, point)
        gaps, boundary = equation.walls(scope), equation.scalar("boundary", scope)
        if self.walls:
            scales = jnp.array([scale or 1.0 for scale in self.walls])
            widths = jnp.sqrt(share) * scales * positive(outputs[-len(self.walls) :])
            distances = jnp.where(jnp.array(self.walls) > 0, jnp.clip(gaps / widths, 0, 8), 8.0)
            nearness = 1 - jnp.prod(jax.scipy.special.erf(distances * math.sqrt(0.5)))
            value += nearness * (jnp.where(jnp.isfinite(boundary), boundary, self.mean) - value)
        return jnp.where((gaps > 0).all(), value, boundary)

    def value(self, task: Task, network: Network, weights: Weights, point: Array) -> Array:
        """u at one point. The network runs in its weights' precision, and all else in the point's."""
        equation, reading = task.equation, self.read(task, point)
        outputs = network(weights, reading.features.astype(weights["first"].dtype))
        value = self.combine(task, point, reading, outputs.astype(point.dtype))
        if not knows_initial(equation):
            return value
        scope = anchor_scope(equation, point)
        initial = equation.scalar("initial", scope)
        if "inside" in equation.terms:
            initial = jnp.where((equation.walls(scope) > 0).all(), initial, equation.scalar("boundary", scope))
        # At t = 0 the value is the initial function's, and the derivatives are their limits from t > 0.
        exactly = jax.lax.stop_gradient(initial) + (value - jax.lax.stop_gradient(value))
        return jnp.where((point[0] == 0) & jnp.isfinite(initial), exactly, value)


class _Reading(NamedTuple):
    features: Array


@dataclass(frozen=True)
class Form(BaseForm):
    kind: Kind
    mean: float = 0.0
    deviation: float = 1.0
    residual: float = 1.0
    """The typical size of u − φ at the largest t."""
    switches: tuple[float, ...] = ()
    """For each switch of the initial function, how far it typically moves by the largest t."""
    walls: tuple[float, ...] = ()
    """The same for each wall. It is 0 if no noise carries paths across, since u may then jump there."""
    heads: int = 1
    """How many outputs the problem's own formula reads."""
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    """The mean and the standard deviation of each of the problem's own features, if it has any."""

    @property
    def outputs(self) -> int:
        return (3 + 3 * len(self.switches) if self.kind == "anchored" else self.heads) + len(self.walls)

    def inputs(self, task: Task) -> int:
        if self.kind == "paper":
            return len(task.equation.box.free)
        return 2 * task.features + (0 if task.hints.features else 2)

    def read(self, task: Task, point: Array) -> _Reading:
        """The problem's own features, with their squares, replace those of the inputs."""
        if self.centres:
            scaled = (own_features(task, point) - jnp.array(self.centres)) / jnp.array(self.spreads)
            return _Reading(jnp.concatenate([scaled, (scaled * scaled - 1) * _SQUARES]))
        return _Reading((_scaled if self.kind == "paper" else input_features)(task.equation, point))

    def interior(self, task: Task, point: Array, reading: _Reading, outputs: Array) -> Array:
        if self.kind == "paper":
            return outputs[0]
        if self.kind == "output" and task.hints.output:
            network = outputs if task.hints.outputs else outputs[0]
            value = task.hints.output({**training_scope(task.equation, point), "network": network})
            return jnp.asarray(value, float).reshape(())
        if self.kind == "free":
            return self.mean + self.deviation * outputs[0]
        return self._anchored(task, point, outputs, share_of_time(task.equation, point))

    def _anchored(self, task: Task, point: Array, outputs: Array, share: Array) -> Array:
        root, used = jnp.sqrt(share), 0
        heads = outputs[3 : 3 + 3 * len(self.switches)].reshape(3, -1)
        bumps = []

        def blur(switch: Array) -> tuple[Array, Array]:
            nonlocal used
            shape = switch.shape if switch.size <= MOST_SEPARATE else ()
            part = slice(used, used := used + math.prod(shape))
            scale, (shift, width, bump) = (
                jnp.array(self.switches[part]).reshape(shape),
                heads[:, part].reshape(3, *shape),
            )
            shift, width = share * scale * shift, root * scale * positive(width)
            # Two branches that meet with a kink differ by order √s around it, which a(s) is too small for.
            bumps.append(jnp.mean(bump * jnp.exp(-(jnp.clip((switch + shift) / width, -12, 12) ** 2) / 2)))
            return shift, width

        initial = rounded_initial(task.equation, anchor_scope(task.equation, point), blur)
        # The rate lets a stiff equation leave φ behind long before the largest t.
        rate = positive(outputs[2] - 1)
        rise = share * (1 + rate) / (1 + share * rate)
        change = self.residual * outputs[0] + (initial - self.mean) * outputs[1]
        return initial + rise * change + root * self.residual * sum(bumps) * _BUMPS


def input_features(equation: Equation, point: Array) -> Array:
    """Each input with mean 0 and variance 1, then their squares, √s and log s."""
    scaled, share = _scaled(equation, point), share_of_time(equation, point)
    times = jnp.stack([(jnp.sqrt(share) - 2 / 3) * math.sqrt(18), (jnp.log(share + _EARLIEST) + 1) / 2])
    return jnp.concatenate([scaled, (scaled * scaled - 1) * _SQUARES, times])


def _scaled(equation: Equation, point: Array) -> Array:
    return (equation.box.to_unit(point) - 0.5) * math.sqrt(12)


def knows_initial(equation: Equation) -> bool:
    """Whether a model file holds all that it takes to compute u at t = 0."""
    needed = {"initial", "drift"} if equation.starts and equation.reads_horizon else {"initial"}
    return needed.isdisjoint(key.partition(".")[0] for key in equation.functions)


def anchor_scope(equation: Equation, point: Array) -> Scope:
    """Where the initial function is read. A running average needs its first instant to have a value."""
    state = equation.start(point)
    if equation.starts and equation.reads_horizon:
        started = jnp.concatenate(
            [jnp.full(math.prod(shape), name in equation.starts) for name, shape in equation.states.items()]
        )
        state += jnp.where(started, equation.horizon(point) * equation.drift(equation.scope(point, state, 0.0)), 0.0)
    return equation.scope(point, state, 0.0)


def training_scope(equation: Equation, point: Array) -> Scope:
    """What the formulas of `[training]` read. t is kept above 0, so that they may divide by it."""
    time = share_of_time(equation, point) * equation.box.high[0]
    return {**equation.scope(point, equation.start(point), 0.0), "t": time, "horizon": time}


def own_features(task: Task, point: Array) -> Array:
    assert task.hints.features
    return jnp.ravel(jnp.asarray(task.hints.features(training_scope(task.equation, point)), float))


def loss_weight(task: Task, point: Array, value: Array) -> Array:
    """NaN in place of a negative weight, which would reward an error."""
    assert task.hints.weight
    weight = jnp.asarray(task.hints.weight({**training_scope(task.equation, point), "u": value}), float).reshape(())
    return jnp.where(weight < 0, jnp.nan, weight)


def share_of_time(equation: Equation, point: Array) -> Array:
    return point[0] / equation.box.high[0] + _TINY


def positive(output: Array) -> Array:
    """exp, levelled off far out so that no output can make it overflow."""
    return jnp.exp(12 * jnp.tanh(output / 12))

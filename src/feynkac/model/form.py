"""How a network's outputs make u. Training fits this function, and a model file stores its constants.

With s = t / (the largest t) and the network's outputs N:

- *anchored*: u = φ + a(s) (residual · N₀ + (φ − mean) · N₁), where φ is the initial function, rounded over
  learnt widths that grow like √s, and a(s) rises from 0 at a learnt rate. Each wall draws u to its boundary
  value over such a width too.
- *free*: u = mean + deviation · N₀, with the same walls, for an initial function that cannot be rounded.
- *output*: the problem's own formula of N.
- *paper*: u = N₀.
"""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.model.rounding import rounded_initial
from feynkac.networks.multilevel import Network, Weights
from feynkac.problem.formula import Scope
from feynkac.problem.problem import Problem

Kind = Literal["anchored", "free", "output", "paper"]

MOST_SEPARATE = 8
"""An array of more switches than this shares one shift and one width."""

# Keeps widths and roots of s above 0, and is far below any t that can be told from 0.
_TINY = 1e-16
# log s lets the network follow a stiff equation's first moments, down to about this s.
_EARLIEST = 1e-3
# Scales below 1 make these terms slow to learn, so that they take up less of the labels' noise.
_SQUARES = _BUMPS = 0.2


@dataclass(frozen=True)
class Form:
    kind: Kind
    mean: float = 0.0
    deviation: float = 1.0
    residual: float = 1.0
    """The typical size of u − φ at the largest t."""
    switches: tuple[float, ...] = ()
    """For each switch of the initial function, how far it typically moves by the largest t."""
    walls: tuple[float, ...] = ()
    """The same for each wall."""
    heads: int = 1
    """How many outputs the problem's own formula reads."""
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    """The mean and the standard deviation of each of the problem's own features, if it has any."""

    @property
    def outputs(self) -> int:
        return (3 + 3 * len(self.switches) if self.kind == "anchored" else self.heads) + len(self.walls)

    def inputs(self, problem: Problem) -> int:
        if self.kind == "paper":
            return len(problem.box.free)
        return 2 * problem.features + (0 if "features" in problem.terms else 2)

    def features(self, problem: Problem, point: Array) -> Array:
        """Each input with mean 0 and variance 1, then their squares, √s and log s.

        The problem's own features, with their squares, replace all of these.
        """
        if self.centres:
            scaled = (own_features(problem, point) - jnp.array(self.centres)) / jnp.array(self.spreads)
            return jnp.concatenate([scaled, (scaled * scaled - 1) * _SQUARES])
        scaled = (problem.box.to_unit(point) - 0.5) * math.sqrt(12)
        if self.kind == "paper":
            return scaled
        share = _share(problem, point)
        times = jnp.stack([(jnp.sqrt(share) - 2 / 3) * math.sqrt(18), (jnp.log(share + _EARLIEST) + 1) / 2])
        return jnp.concatenate([scaled, (scaled * scaled - 1) * _SQUARES, times])

    def combine(self, problem: Problem, point: Array, outputs: Array) -> Array:
        """u at one point, from the network's outputs there."""
        scope, share = problem.scope(point, problem.start(point), 0.0), _share(problem, point)
        if self.kind == "paper":
            value = outputs[0]
        elif self.kind == "output":
            network = outputs if problem.document.training.outputs else outputs[0]
            value = problem.scalar("output", {**training_scope(problem, point), "network": network})
        elif self.kind == "free":
            value = self.mean + self.deviation * outputs[0]
        else:
            value = self._anchored(problem, point, outputs, share)
        if "inside" not in problem.terms:
            return value
        gaps, boundary = problem.walls(scope), problem.scalar("boundary", scope)
        if self.walls:
            widths = jnp.sqrt(share) * jnp.array(self.walls) * _positive(outputs[-len(self.walls) :])
            nearness = 1 - jnp.prod(jax.scipy.special.erf(jnp.clip(gaps / widths, 0, 8) * math.sqrt(0.5)))
            value += nearness * (jnp.where(jnp.isfinite(boundary), boundary, self.mean) - value)
        return jnp.where((gaps > 0).all(), value, boundary)

    def _anchored(self, problem: Problem, point: Array, outputs: Array, share: Array) -> Array:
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
            shift, width = share * scale * shift, root * scale * _positive(width)
            # Two branches that meet with a kink differ by order √s around it, which a(s) is too small for.
            bumps.append(jnp.mean(bump * jnp.exp(-(jnp.clip((switch + shift) / width, -12, 12) ** 2) / 2)))
            return shift, width

        initial = rounded_initial(problem, anchor_scope(problem, point), blur)
        # The rate lets a stiff equation leave φ behind long before the largest t.
        rate = _positive(outputs[2] - 1)
        rise = share * (1 + rate) / (1 + share * rate)
        change = self.residual * outputs[0] + (initial - self.mean) * outputs[1]
        return initial + rise * change + root * self.residual * sum(bumps) * _BUMPS

    def value(self, problem: Problem, network: Network, weights: Weights, point: Array) -> Array:
        """u at one point. The network runs in its weights' precision, and all else in the point's."""
        features = self.features(problem, point).astype(weights["first"].dtype)
        value = self.combine(problem, point, network(weights, features).astype(point.dtype))
        if not knows_initial(problem):
            return value
        scope = anchor_scope(problem, point)
        initial = problem.scalar("initial", scope)
        if "inside" in problem.terms:
            initial = jnp.where((problem.walls(scope) > 0).all(), initial, problem.scalar("boundary", scope))
        # At t = 0 the value is the initial function's, and the derivatives are their limits from t > 0.
        exactly = jax.lax.stop_gradient(initial) + (value - jax.lax.stop_gradient(value))
        return jnp.where((point[0] == 0) & jnp.isfinite(initial), exactly, value)


def knows_initial(problem: Problem) -> bool:
    """Whether a model file holds all that it takes to compute u at t = 0."""
    needed = {"initial", "drift"} if problem.starts and problem.reads_horizon else {"initial"}
    return not needed.intersection(problem.functions)


def anchor_scope(problem: Problem, point: Array) -> Scope:
    """Where the initial function is read. A running average needs its first instant to have a value."""
    state = problem.start(point)
    if problem.starts and problem.reads_horizon:
        started = jnp.concatenate(
            [jnp.full(math.prod(shape), name in problem.starts) for name, shape in problem.states.items()]
        )
        state += jnp.where(started, problem.horizon(point) * problem.drift(problem.scope(point, state, 0.0)), 0.0)
    return problem.scope(point, state, 0.0)


def training_scope(problem: Problem, point: Array) -> Scope:
    """What the formulas of `[training]` read. t is kept above 0, so that they may divide by it."""
    time = _share(problem, point) * problem.box.high[0]
    return {**problem.scope(point, problem.start(point), 0.0), "t": time, "horizon": time}


def own_features(problem: Problem, point: Array) -> Array:
    return jnp.ravel(jnp.asarray(problem.terms["features"](training_scope(problem, point)), float))


def loss_weight(problem: Problem, point: Array, value: Array) -> Array:
    """NaN in place of a negative weight, which would reward an error."""
    weight = problem.scalar("weight", {**training_scope(problem, point), "u": value})
    return jnp.where(weight < 0, jnp.nan, weight)


def _share(problem: Problem, point: Array) -> Array:
    return point[0] / problem.box.high[0] + _TINY


def _positive(output: Array) -> Array:
    """exp, levelled off far out so that no output can make it overflow."""
    return jnp.exp(12 * jnp.tanh(output / 12))

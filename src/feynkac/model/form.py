"""How a network's outputs make u. Training fits this function, and a model file stores its constants."""

import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from feynkac.model.frame import Frame
from feynkac.networks.protocol import Network, Weights
from feynkac.problem.equation import Equation, Point, Scalar, State
from feynkac.problem.formula import Scope
from feynkac.problem.hints import Task
from feynkac.problem.region import movable_walls, with_state

MOST_SEPARATE = 8
"""An array of more switches or walls than this shares its learnt shift and width."""
_ROUNDING = 1e-12


class Reading(NamedTuple):
    """All that a form works out for one point without the network."""

    features: Float[Array, " features"]
    emphasis: Scalar | float = 1.0
    """The point's weight in the loss."""
    details: Any = None
    """A tree of arrays, for the form's own use."""


class Form(Protocol):
    @property
    def kind(self) -> str:
        """Its tag in a file."""

    @property
    def frame(self) -> Frame: ...

    @property
    def outputs(self) -> int: ...

    def inputs(self, task: Task) -> int: ...

    def read(self, task: Task, point: Point) -> Reading: ...

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        """u at a point within the walls, from the network's outputs there."""


def solution(task: Task, form: Form, network: Network, weights: Weights, point: Point) -> Scalar:
    """u at any point of the box."""
    point = within_walls(task.equation, form.frame, point)
    return with_final(task.equation, point, later(task, form, network, weights, point))


def within_walls(equation: Equation, frame: Frame, point: Point) -> Point:
    """A path that starts beyond a reflecting wall is put on it at once."""
    if not (frame.cut and (walls := movable_walls(equation))):
        return point
    return with_state(equation, point, walls.nearest_within(point, equation.start(point), 0.0))


def later(task: Task, form: Form, network: Network, weights: Weights, point: Point) -> Scalar:
    """u for t > 0. The network runs in its weights' precision, and all else in the point's."""
    equation, reading = task.equation, form.read(task, point)
    outputs = network(weights, reading.features.astype(weights["first"].dtype))
    value = form.frame.bounded(form.combine(task, point, reading, outputs.astype(point.dtype)))
    return _or_boundary(equation, equation.scope(point, equation.start(point), 0.0), value)


def with_final(equation: Equation, point: Point, value: Scalar) -> Scalar:
    """At t = 0 the value is the initial function's, and the derivatives are their limits from t > 0."""
    if not knows_initial(equation):
        return value
    scope = anchor_scope(equation, point)
    final = _or_boundary(equation, scope, equation.final(scope))
    exactly = jax.lax.stop_gradient(final) + (value - jax.lax.stop_gradient(value))
    return jnp.where((point[0] == 0) & jnp.isfinite(final), exactly, value)


def _or_boundary(equation: Equation, scope: Scope, value: Scalar) -> Scalar:
    if "inside" not in equation.terms:
        return value
    value_there = jnp.where(equation.is_inside(scope), value, equation.scalar("boundary", scope))
    if equation.absorbing is None:
        return value_there
    # On one of `[[walls]]`, derivatives are those from within, which give the flux through it.
    on_wall = (equation.walls(scope) > -_ROUNDING).all()
    return jnp.where(on_wall, jax.lax.stop_gradient(value_there) + (value - jax.lax.stop_gradient(value)), value_there)


def knows_initial(equation: Equation) -> bool:
    """Whether a model file holds all that it takes to compute u at t = 0."""
    needed = {"initial", "drift"} if equation.starts and equation.reads_horizon else {"initial"}
    return needed.isdisjoint(key.partition(".")[0] for key in equation.functions)


def anchor(equation: Equation, point: Point) -> State:
    """Where the initial function is read. A running average needs its first instant to have a value."""
    state = equation.start(point)
    if equation.starts and equation.reads_horizon:
        started = jnp.concatenate(
            [jnp.full(math.prod(shape), name in equation.starts) for name, shape in equation.states.items()]
        )
        state += jnp.where(started, equation.horizon(point) * equation.drift(equation.scope(point, state, 0.0)), 0.0)
    return state


def anchor_scope(equation: Equation, point: Point) -> Scope:
    return equation.scope(point, anchor(equation, point), 0.0)


def positive(output: Array) -> Array:
    """exp, levelled off far out so that no output can make it overflow."""
    return jnp.exp(12 * jnp.tanh(output / 12))


def rise(share: Scalar, output: Scalar) -> Scalar:
    """From 0 to 1 with the share of the largest t. Its learnt rate lets a stiff equation leave `initial` early."""
    rate = positive(output - 1)
    return share * (1 + rate) / (1 + share * rate)


def bell(score: Array) -> Array:
    return jnp.exp(-(jnp.clip(score, -12, 12) ** 2) / 2)

"""The form of a solution that its own equation reads: another form, on the `Restarted` equation.

With `exercise` g, that form gives a smooth function C, and u = g + ρ(C − g). ρ is 0 up to −s, rises from there as a
square, and soon is its argument. So u is never below g, its slope is continuous where it leaves g, and its curvature
jumps there. The network also gives s.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import Field

from feynkac import hardware
from feynkac.model.box_forms import AnchoredForm, FreeForm, OutputForm
from feynkac.model.choices import choice, exercises_at
from feynkac.model.form import Form, Reading, later, positive, solution, with_final, within_walls
from feynkac.model.frame import Frame
from feynkac.model.local_form import LocalForm
from feynkac.model.several_form import SeveralForm
from feynkac.model.views import levelled
from feynkac.networks.multilevel import Multilevel
from feynkac.networks.protocol import Network, Weights
from feynkac.problem.equation import Point, Scalar
from feynkac.problem.hints import Task
from feynkac.problem.restarted import Restart, Restarted, restarted

# s at the largest t if the network's output is 0, as a share of the deviation of u.
_JOIN = 0.3
# Paths go far beyond the box. Features are levelled off from about this many standard deviations on.
_FAR = 4.0

Inner = Annotated[LocalForm | AnchoredForm | FreeForm | OutputForm | SeveralForm, Field(discriminator="kind")]


@dataclass(frozen=True)
class RestartedForm:
    """Its methods take the restarted task and its points, unless they say otherwise."""

    inner: Inner
    restart: Restart
    exercises: bool
    kind: Literal["restarted"] = "restarted"

    @property
    def frame(self) -> Frame:
        return self.inner.frame

    @property
    def outputs(self) -> int:
        return self.inner.outputs + self.exercises

    def inputs(self, task: Task) -> int:
        return self.inner.inputs(task)

    def read(self, task: Task, point: Point) -> Reading:
        reading = self.inner.read(task, point)
        features = reading.features
        if task.equation.stationary:
            # There they may go any number of times as far.
            return reading._replace(features=_FAR / 2 * levelled(2 / _FAR * features))
        return reading._replace(features=features * jax.lax.rsqrt(jnp.sqrt(1 + (features / _FAR) ** 2)))

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        smooth = self.inner.combine(task, point, reading, outputs[: self.inner.outputs])
        if not self.exercises:
            return smooth
        equation, share = task.equation, self.frame.share(point)
        pay = equation.scalar("exercise", equation.scope(point, equation.start(point), 0.0))
        scale = _JOIN * self.frame.deviation
        # Where the pay is worthless, and on a wall, there is nothing to join.
        join = share * positive(outputs[-1]) * self.frame.above_least(pay, scale * jnp.sqrt(share))
        if isinstance(self.inner, LocalForm) and self.inner.walls:
            join *= jnp.prod(jnp.tanh(reading.details[1].distances))
        join = scale * (join + 1e-9)
        beyond = jnp.clip((smooth - pay) / join + 1, 0, 20)
        held = smooth + join * jnp.exp(-beyond - beyond * beyond / 4)
        return jnp.where((beyond > 0) & (held > pay), held, pay)

    def answer(self, task: Task, network: Network, weights: Weights, point: Point) -> Scalar:
        """u at a point of the original task."""
        along = restarted(task, self.restart)
        point = within_walls(task.equation, self.frame, point)
        value = later(along, self, network, weights, cast(Restarted, along.equation).enter(point))
        return with_final(task.equation, point, value)

    def standing(self, task: Task, network: Network, weights: Weights, point: Point) -> Array:
        """u, what exercising gives or −∞, and 1 where the model exercises."""
        value = later(task, self, network, weights, point)
        if not self.exercises:
            return jnp.stack([value, -jnp.inf, 0.0])
        return jnp.stack([value, *exercises_at(cast(Restarted, task.equation), self.frame, point, value)])

    def choice(self, task: Task, network: Network, weights: Weights, point: Point) -> Scalar:
        """See `choices.choice`. It takes a point of the original task."""
        along = restarted(task, self.restart)
        equation = cast(Restarted, along.equation)
        return choice(equation, self.frame, partial(solution, along, self, network, weights), equation.enter(point))


def inner_form(form: Form) -> Any:
    """What a restarted form wraps, and any other form itself."""
    return form.inner if isinstance(form, RestartedForm) else form


def with_inner(form: Form, inner: Any) -> Any:
    return replace(form, inner=inner) if isinstance(form, RestartedForm) else inner


def of_output(form: Form, number: int) -> Any:
    """From a form of several outputs."""
    return with_inner(form, replace(inner_form(form), picked=number))


def picked_output(form: Form) -> int | None:
    """Which of several outputs this form stands for, if for one."""
    inner = inner_form(form)
    return inner.picked if isinstance(inner, SeveralForm) else None


def learnt_task(task: Task, form: Form) -> Task:
    """The one whose points the network reads."""
    return restarted(task, form.restart) if isinstance(form, RestartedForm) else task


@lru_cache(maxsize=80)
def standings(task: Task, form: RestartedForm, network: Network) -> Callable[[Weights, Array], Array]:
    """`standing` for many points. It is shared, so that training and validation compile it once."""
    return jax.jit(
        jax.vmap(lambda weights, point: form.standing(task, network, weights, point), (None, 0)),
        compiler_options=hardware.compiler_options(side_by_side=True),
    )


def reading_seconds(network: Multilevel) -> float:
    """About what a path's end and `standing` there take, on one core or GPU."""
    return 1e-9 * (200 + network.work / 25 + 8 * network.inputs) / hardware.current().network_speed

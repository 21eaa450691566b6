"""What every effect offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, Float

from feynkac.problem.equation import Equation, Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Channel
from feynkac.simulation.structure import Structure

Number = Scalar | float


class Step(NamedTuple):
    """What is known of a step before any effect has acted."""

    span: Span
    before: State
    noise: Mapping[str, Float[Array, " width"]]
    """The effects' own standard normals, by channel."""


class Outcome(NamedTuple):
    """What a step comes to, for a path whose weight at its start is 1."""

    state: State
    factor: Number = 1.0
    """On the path's weight: the discount, and the chance of going on."""
    earned: Number = 0.0
    """Added to u."""
    absorbed: Number = 0.0
    """The weight on `boundary`, in place of earning it, if the equation `pays_boundary_last`."""
    goes_on: Array | bool = True
    """If not, the path ends with what it has earned. Its state and factor then need not be finite."""
    killing: Number = 0.0
    source: Number = 0.0
    """These two rates at the step's start, for an effect that ends the path within the step."""


class Effect(ABC):
    """Made while tracing, for one point. It may carry a *memory*, any tree of arrays, from step to step."""

    channels: ClassVar[tuple[Channel, ...]] = ()
    fewest_steps: ClassVar[int] = 1
    """With fewer, grids could agree with each other and still be wrong."""
    sees_only_formulas: ClassVar[bool] = False
    """Whether it leaves the state alone, and reads it only through the equation. Else starts cannot share paths."""
    work: ClassVar[int] = 0
    """Roughly its operations in a step, beside those of the coefficients."""

    def __init__(self, dynamics: Dynamics):
        self.dynamics = dynamics

    @staticmethod
    @abstractmethod
    def applies(equation: Equation) -> bool: ...

    @classmethod
    def noise(cls, equation: Equation, structure: Structure) -> tuple[Channel, ...]:
        """Its `channels`, unless their widths depend on the equation."""
        return cls.channels

    @staticmethod
    def order(equation: Equation, structure: Structure) -> float:
        """The weak order. Only `UNBIASED` lets a simulation skip measuring its bias."""
        return 1

    def begin(self, outcome: Outcome) -> tuple[Outcome, Any]:
        """What happens at the path's start, and the first memory."""
        return outcome, None

    def after_jump(self, outcome: Outcome, elapsed: Scalar, memory: Any) -> tuple[Outcome, Any]:
        """What happens when an event may have set the state."""
        return outcome, memory

    @abstractmethod
    def act(self, step: Step, outcome: Outcome, memory: Any) -> tuple[Outcome, Any]: ...

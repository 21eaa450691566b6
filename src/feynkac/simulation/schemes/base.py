"""What every scheme offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from jax import Array

from feynkac.problem.problem import Problem
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.structure import Structure


class Scheme(ABC):
    """Steps of one length for the SDE of one point. What a whole path can share is worked out once."""

    name: ClassVar[str]
    order: ClassVar[int | None]
    """The weak order, or None if a step of any length is exact."""
    turnable: ClassVar[bool] = True
    """Whether its normals act alike, so that turning them towards what matters most can pay."""
    stride: ClassVar[int] = 1
    """How many of the drift's time scales one step may span."""

    def __init__(self, dynamics: Dynamics, length: Array):
        self.dynamics, self.length = dynamics, length

    @staticmethod
    def applies(problem: Problem, structure: Structure) -> bool:
        return True

    @staticmethod
    def draws(problem: Problem, structure: Structure) -> tuple[int, int]:
        """The shape of one step's normals: the parts that it cuts the step into, and the noises."""
        return 1, problem.noises

    @staticmethod
    def work(problem: Problem, structure: Structure) -> int:
        """Roughly how many operations one step takes."""
        return structure.operations + 2 * problem.dimension

    @abstractmethod
    def step(self, state: Array, elapsed: Array, normals: Array) -> Array:
        """The state one step later. `normals` are the standardised Brownian increments of its parts."""

    def loading(self, gradient: Array) -> Array:
        """How each noise moves a function of the state with this gradient, near the start."""
        return self.dynamics.loading(self.dynamics.start, 0.0, gradient)

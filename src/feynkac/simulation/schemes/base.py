"""What every scheme offers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from jaxtyping import Array, Float

from feynkac.problem.equation import Equation, Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import Span
from feynkac.simulation.noise import Normals
from feynkac.simulation.structure import Structure, separate, union


class Scheme(ABC):
    """Steps of any length for the SDE of one point."""

    name: ClassVar[str]
    best_order: ClassVar[float]
    """The weak order on smooth coefficients, or `UNBIASED` if a step of any length is exact."""
    rotation_invariant: ClassVar[bool] = True
    """Whether its normals act alike, so that turning them towards what matters most can pay."""
    stride: ClassVar[int] = 1
    """How many of the drift's time scales one step may span."""
    general: ClassVar[bool] = False
    """Whether it applies to all coefficients, and so knows nothing of how the noise grows with the state."""
    stiff: ClassVar[bool] = False
    """Whether it is stable with steps of any length. It costs so much more that only `stiff_scheme` chooses it."""
    light: ClassVar[bool] = False
    """Whether a step is little but sums and products."""

    def __init__(self, dynamics: Dynamics):
        self.dynamics = dynamics

    @staticmethod
    def applies(equation: Equation, structure: Structure) -> bool:
        return True

    @classmethod
    def order(cls, equation: Equation, structure: Structure) -> float:
        """The weak order on these coefficients. Near a root's zero, correlation is kept to first order only."""
        if structure.jumping & {"drift", "diffusion", "correlation"}:
            return 0.5 if structure.jumping & {"diffusion", "correlation"} else 1
        own_noises = "correlation" not in equation.terms and structure.diagonal and separate(structure.diffusion)
        return 1 if structure.rooted and equation.dimension > 1 and not own_noises else cls.best_order

    @staticmethod
    def draws(equation: Equation, structure: Structure) -> tuple[int, int]:
        """The shape of one step's normals: the parts that it cuts the step into, and their width."""
        return 1, equation.noises

    @staticmethod
    def work(equation: Equation, structure: Structure) -> int:
        """Roughly how many operations one step takes."""
        return structure.operations + 2 * equation.dimension

    @staticmethod
    def numbers(equation: Equation, structure: Structure) -> int:
        """The size of the largest array that each path has of its own."""
        own_matrix = union([*structure.diffusion, structure.correlation]).states
        simple = structure.diagonal and separate(structure.diffusion) and not structure.correlation.states
        return max(equation.dimension, equation.noises) ** (2 if own_matrix and not simple else 1)

    def prepare(self, length: Scalar) -> Any:
        """What all paths share in a step of this length. On an even grid it is worked out once."""
        return None

    @abstractmethod
    def step(self, state: State, span: Span, normals: Normals, prepared: Any) -> State:
        """The state at the span's end. `normals` are the standardised Brownian increments of its parts."""

    def first_memory(self) -> Any:
        """For `step_to_end`. None if the scheme has no use for knowing that only a path's end is read."""
        return None

    def step_to_end(self, state: State, memory: Any, span: Span, normals: Normals, prepared: Any) -> tuple[State, Any]:
        """A step after which the state has the right law, although not jointly with its past."""
        return self.step(state, span, normals, prepared), memory

    def loading(self, gradient: State, prepared: Any) -> Float[Array, " width"]:
        """How each noise moves a function of the state with this gradient, near the start."""
        return self.dynamics.loading(self.dynamics.start, 0.0, gradient)

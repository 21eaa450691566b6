"""What happens to a path after each step of its scheme. CONTRIBUTING.md shows how to add an effect."""

from feynkac.problem.equation import Equation
from feynkac.simulation.effects.absorption import Absorption
from feynkac.simulation.effects.base import Effect
from feynkac.simulation.effects.killing import Killing
from feynkac.simulation.effects.reflection import Reflection
from feynkac.simulation.effects.source import Source
from feynkac.simulation.effects.valid_correlation import ValidCorrelation

# They act in this order, and each sees the outcome of those before it.
EFFECTS: list[type[Effect]] = [
    Reflection,
    Killing,
    Source,
    Absorption,
    ValidCorrelation,
]


def effects_of(equation: Equation) -> list[type[Effect]]:
    return [effect for effect in EFFECTS if effect.applies(equation)]

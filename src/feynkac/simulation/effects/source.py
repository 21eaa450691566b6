"""Earning at the rate `source`, by the trapezoid rule."""

from feynkac.problem.equation import Equation
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.structure import UNBIASED, Structure


class Source(Effect):
    sees_only_formulas = True

    @staticmethod
    def applies(equation: Equation) -> bool:
        return "source" in equation.terms

    @staticmethod
    def order(equation: Equation, structure: Structure) -> float:
        if structure.source.constant and "killing" not in equation.terms:
            return UNBIASED
        return 1 if "source" in structure.jumping else 2

    def act(self, step: Step, outcome: Outcome, memory: None) -> tuple[Outcome, None]:
        first = self.dynamics.scalar("source", step.before, step.span.start)
        last = self.dynamics.scalar("source", outcome.state, step.span.end)
        earned = step.span.length / 2 * (first + outcome.factor * last)
        return outcome._replace(earned=outcome.earned + earned, source=first), None

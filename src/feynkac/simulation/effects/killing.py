"""Discounting at the rate `killing`, by the trapezoid rule."""

import jax.numpy as jnp

from feynkac.problem.equation import Equation
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.structure import UNBIASED, Structure


class Killing(Effect):
    sees_only_formulas = True

    @staticmethod
    def applies(equation: Equation) -> bool:
        return "killing" in equation.terms

    @staticmethod
    def order(equation: Equation, structure: Structure) -> float:
        if structure.killing.constant:
            return UNBIASED
        return 1 if "killing" in structure.jumping else 2

    def act(self, step: Step, outcome: Outcome, memory: None) -> tuple[Outcome, None]:
        first = self.dynamics.scalar("killing", step.before, step.span.start)
        last = self.dynamics.scalar("killing", outcome.state, step.span.end)
        discount = jnp.exp(-step.span.length / 2 * (first + last))
        return outcome._replace(factor=outcome.factor * discount, killing=first), None

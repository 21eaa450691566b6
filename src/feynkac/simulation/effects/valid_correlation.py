"""Spoils a path that reaches a correlation that is none, so that it is refused instead of being run on a nearby one."""

import jax.numpy as jnp

from feynkac.problem.equation import Equation
from feynkac.simulation.effects.base import Effect, Outcome, Step
from feynkac.simulation.structure import UNBIASED, Structure


class ValidCorrelation(Effect):
    sees_only_formulas = True

    @staticmethod
    def applies(equation: Equation) -> bool:
        correlation = equation.terms.get("correlation")
        return bool(correlation and equation.noises > 1 and correlation.reads & {*equation.states, "t", "elapsed"})

    @staticmethod
    def order(equation: Equation, structure: Structure) -> float:
        return UNBIASED

    def act(self, step: Step, outcome: Outcome, memory: None) -> tuple[Outcome, None]:
        valid = self.dynamics.has_valid_correlation(step.before, step.span.start)
        return outcome._replace(earned=jnp.where(valid, outcome.earned, jnp.nan)), None

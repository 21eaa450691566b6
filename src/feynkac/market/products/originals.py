"""How an edited copy of a built-in problem differs from its original."""

from functools import lru_cache

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.precision import precision
from feynkac.problem.equation import Equation
from feynkac.problem.fingerprints import differing, take_fingerprints
from feynkac.problem.loading import builtin_data
from feynkac.problem.problem import Problem

_FORMULAS = ("definitions", "equation")


@lru_cache(maxsize=16)
def changes_to_equation(problem: Problem, name: str) -> list[str]:
    """What makes u another function than in the built-in of this name. Other ranges or spellings change nothing."""
    original, copy = builtin_data(name), problem.to_dict()
    if _starts(copy["state"]) != _starts(original["state"]):
        return ["state"]
    if added := sorted(copy.keys() & {"events", "walls"}):
        return added
    if all(copy.get(table, {}) == original.get(table, {}) for table in _FORMULAS):
        return []
    inputs = {table: copy[table] for table in ("constants", "time", "state", "parameters") if table in copy}
    try:
        restored = Problem.from_dict(inputs | {table: original.get(table, {}) for table in _FORMULAS})
    except FeynkacError:
        return ["inputs"]
    ours, theirs = problem.equation, restored.equation
    if unmatched := ours.written.keys() ^ theirs.written.keys():
        return sorted(unmatched)
    return differing(*(take_fingerprints(each, list(each.written)) for each in (theirs, ours)))


def scales_with(equation: Equation, state: str) -> bool:
    """Whether, from a start twice as high, this state's drift and noise are twice as large, and no other's change."""
    point = equation.box.from_unit(np.full((1, len(equation.columns)), 0.37))[0]
    factors = np.where(equation.owners == state, 2.0, 1.0)
    with precision(True):
        scopes = [equation.scope(point, equation.start(point) * each, point[0] / 2) for each in (1, factors)]
        for term in (equation.terms[key] for key in ("drift", "diffusion") if key in equation.terms):
            once, twice = (np.transpose(term(scope)) for scope in scopes)
            if not np.allclose(factors * once, twice, rtol=1e-9, atol=0):
                return False
    return True


def _starts(states: dict[str, dict]) -> dict[str, str | None]:
    return {name: entry.get("start") for name, entry in states.items()}

"""How an edited copy of a built-in problem differs from its original."""

from feynkac.errors import FeynkacError
from feynkac.problem.fingerprints import differing, take_fingerprints
from feynkac.problem.loading import builtin_data
from feynkac.problem.problem import Problem

_FORMULAS = ("definitions", "equation")


def changes_to_equation(problem: Problem, name: str) -> list[str]:
    """What makes u another function than in the built-in of this name. Other ranges or spellings change nothing."""
    original, copy = builtin_data(name), problem.to_dict()
    if _starts(copy["state"]) != _starts(original["state"]):
        return ["state"]
    if added := sorted(copy.keys() & {"events", "walls"}):
        return added
    if all(copy.get(table) == original[table] for table in _FORMULAS):
        return []
    inputs = {table: copy[table] for table in ("constants", "time", "state", "parameters") if table in copy}
    try:
        restored = Problem.from_dict(inputs | {table: original[table] for table in _FORMULAS})
    except FeynkacError:
        return ["inputs"]
    ours, theirs = problem.equation, restored.equation
    if unmatched := ours.written.keys() ^ theirs.written.keys():
        return sorted(unmatched)
    return differing(*(take_fingerprints(each, list(each.written)) for each in (theirs, ours)))


def _starts(states: dict[str, dict]) -> dict[str, str | None]:
    return {name: entry.get("start") for name, entry in states.items()}

"""Running a traced JAX function by other rules than JAX's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Literal

Rule = Callable[[JaxprEqn, list[Any]], Sequence[Any]]
"""One operation and its operands → its results."""

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")


def walk(closed: Any, arguments: Sequence[Any], rule: Rule, constants: Sequence[Any] | None = None) -> list[Any]:
    """The results of a closed jaxpr, with calls inlined. Literals are NumPy arrays, as constants are unless given."""
    jaxpr = getattr(closed, "jaxpr", closed)
    if constants is None:
        pairs = zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
        constants = [np.asarray(constant, variable.aval.dtype) for variable, constant in pairs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]  # type: ignore[attr-defined]

    for operation in jaxpr.eqns:
        operands, given = [read(atom) for atom in operation.invars], operation.params
        if operation.primitive.name in _CALLS:
            results: Sequence[Any] = walk(given.get("jaxpr") or given["call_jaxpr"], operands, rule)
        else:
            results = rule(operation, operands)
        values.update(zip(operation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]

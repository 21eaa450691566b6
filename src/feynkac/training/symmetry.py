"""Whether the components of an equation's arrays are exchangeable, so that u does not depend on their order.

Each formula is made of analytic pieces. If a piece agrees with its permuted self at random points, it does so
everywhere. So beside the formulas' values, the arguments of all their switches are compared, taken or not.
"""

from collections import Counter
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.model.covariance import Factored
from feynkac.problem.equation import Equation
from feynkac.problem.formula import Scope, is_stored, plainly
from feynkac.problem.operations import COMPARISONS, Value
from feynkac.problem.sampling import uniform_points
from feynkac.problem.syntax import Expression
from feynkac.training.probing import over_points

# With fewer components, a network learns their symmetry at less cost than pooling has.
_FEWEST = 4
_PROBES, _TOLERANCE = 16, 1e-9
_NOT_ANALYTIC = (*COMPARISONS, "max", "min", "abs", "clip", "where", "floor", "interp", "interp2", "piecewise", "sort")


def exchangeable_components(equation: Equation, rng: np.random.Generator) -> int:
    """The length of the arrays that can be permuted together, or 0. It is the commonest length among the inputs."""
    if equation.whole.shape:
        return _of_all_outputs(equation.whole)
    return _exchangeable(equation, rng)


@lru_cache(maxsize=4)
def _of_all_outputs(whole: Equation) -> int:
    """They share a network, so it pools only what each of them allows."""
    rng = np.random.default_rng(0)
    count = _exchangeable(whole.outputs[0], rng)
    return count if count and all(_exchangeable(each, rng) for each in whole.outputs[1:]) else 0


def _exchangeable(equation: Equation, rng: np.random.Generator) -> int:
    box = equation.box
    lengths = Counter(each.shape[0] for each in box.inputs.values() if len(each.shape) == 1 and not each.fixed)
    count = max(lengths, key=lambda length: length * lengths[length], default=0)
    if count < _FEWEST or not all(map(is_stored, equation.written.values())):
        return 0

    def both(probe: tuple[Array, Array, Array]) -> tuple[list[Array], list[Array]]:
        point, normals, order = probe
        start = equation.start(point)
        state = start + 0.1 * normals[0] * jnp.where(start == 0, 1.0, start)
        scope = {**equation.scope(point, state, 0.37 * point[0]), **_draws(equation, normals[1]), "u": normals[1, 0]}
        permuted = _permuted(scope, order)
        places = _permuted(equation.scope(point, jnp.arange(len(state), dtype=float), 0.0), order)
        moved = equation.stack(places).astype(int)
        return _readings(equation, scope, normals[1], moved), _readings(
            equation, permuted, normals[1][moved], jnp.arange(len(state))
        )

    # A swap and a cycle generate all permutations, and random ones test more at once.
    orders = [np.r_[1, 0, 2:count], np.roll(np.arange(count), 1), *(rng.permutation(count) for _ in range(_PROBES - 2))]
    normals = rng.standard_normal((_PROBES, 2, equation.dimension))
    first, second = over_points(both, (uniform_points(box, _PROBES, rng), normals, np.array(orders)))
    return count if all(map(_agree, first, second)) else 0


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    slack = _TOLERANCE * np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=slack, equal_nan=True)


def _draws(equation: Equation, normals: Array) -> Scope:
    return {
        name: value
        for event in equation.events
        for name, value in event.drawn(jnp.sin(normals[0] * np.arange(1, event.width + 1))).items()
    }


def _permuted(scope: Scope, order: Array) -> Scope:
    return {name: jnp.asarray(each)[order] if np.shape(each) == order.shape else each for name, each in scope.items()}


def _readings(equation: Equation, scope: Scope, direction: Array, moved: Array) -> list[Array]:
    """All that makes u. What has an entry for each component of the state is put in the order `moved`."""
    pieces: list[Array] = []

    def noting(expression: Expression, *arguments: Value) -> Value:
        if expression.operation in _NOT_ANALYTIC:
            # A comparison's two sides may be those of another, as in a list of them.
            pieces.extend(jnp.sort(jnp.ravel(jnp.asarray(each, float))) for each in arguments)
        return plainly(expression, *arguments)

    def read(term: Any) -> Array:
        return jnp.asarray(term(scope, noting), float)

    terms = equation.terms
    noise = Factored.of(
        equation, read(terms["diffusion"]), read(terms["correlation"]) if "correlation" in terms else None
    )
    by_state = [equation.drift(scope, noting), noise.times(direction[None])[0]]
    by_state.append(equation.stack({name: read(start) for name, start in equation.starts.items()}))
    by_state += [event.state_after(scope, noting) for event in equation.events]
    numbers = [term for key, term in terms.items() if key not in ("drift", "diffusion", "correlation")]
    numbers += [term for event in equation.events for term in (event.rate, event.when, event.pay) if term]
    numbers += [term for walls in (equation.absorbing, equation.reflecting) if walls for term in walls.written.values()]
    numbers += [calendar.dates for calendar in equation.calendars]
    values = [jnp.sort(jnp.ravel(read(term))) for term in (*numbers, *equation.reaction.values())]
    return [*(each[moved] for each in by_state), *values, *pieces]

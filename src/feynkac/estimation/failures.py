"""Finding out why paths gave values that are not finite."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from feynkac.errors import NumericalError
from feynkac.estimation.simulator import Simulator
from feynkac.precision import precision
from feynkac.problem.equation import Point, State
from feynkac.simulation.grid import DatedGrid
from feynkac.simulation.schemes.bounds import Bounds

_KEYS = ("drift", "diffusion", "correlation", "killing", "source")
_PATHS, _MOST_NUMBERS = 1024, 2**16
_FINE, _INVALID_CORRELATION, _STEP = 0, -1, -2


class _Fate(NamedTuple):
    """For each path, up to the first step in which any fails."""

    fault: Any
    """`_FINE`, another of those codes, or the number from 1 of the coefficient that was not finite."""
    state: Any
    """The last one, or the one at the fault."""
    elapsed: Any
    overflowed: Any


def check_curable(simulator: Simulator, point: np.ndarray, steps: int, finest: int) -> None:
    """Refuse a point whose paths failed with these steps, unless a few paths show that finer ones help."""
    while steps < finest:
        steps = min(8 * steps, finest)
        fate, _ = _follow(simulator, point, steps, 1.0)
        if not fate.fault.any():
            return
    raise explain_failure(simulator, point, steps)


def explain_failure(simulator: Simulator, point: np.ndarray, steps: int) -> NumericalError:
    """Follow paths from a point whose mean was not finite, to name what failed first."""
    equation = simulator.equation
    origin, keys = f"on a path from {equation.box.describe(point)}", [key for key in _KEYS if key in equation.terms]
    # Wider noise meets a rare fault with few paths.
    for width in (1.0, 1.4, 2.0):
        fate, ends_well = _follow(simulator, point, steps, width)
        if fate.fault.any():
            path = (fate.fault != _FINE).argmax()
            fault, state, when = fate.fault[path], fate.state[path], f"elapsed = {fate.elapsed[path]:.3g}"
            if fault == _INVALID_CORRELATION:
                return NumericalError(
                    f"equation.correlation is not a valid correlation at the state {_brief(state)}, reached at {when} "
                    f"{origin}; keep it within bounds wherever paths go, as tanh does"
                )
            if fate.overflowed[path] or np.abs(state).max() > 1e4 * max(np.abs(point).max(), 1):
                return NumericalError(
                    f"the equation explodes: {origin}, the state runs to infinity near {when} with {steps} time steps; "
                    "shorten the range of t or check the drift's growth"
                )
            what = "drift or diffusion is not finite near" if fault == _STEP else f"{keys[fault - 1]} is not finite at"
            return NumericalError(f"equation.{what} the state {_brief(state)}, reached at {when} {origin}")
        if not ends_well.all():
            state = _brief(fate.state[ends_well.argmin()])
            return NumericalError(f"equation.initial is not finite at the state {state}, reached {origin}")
    return NumericalError(
        f"the value is not finite {origin}: a rare path explodes, or killing, source or boundary overflows"
    )


def _follow(simulator: Simulator, point: np.ndarray, steps: int, width: float) -> tuple[_Fate, np.ndarray]:
    """The fates of some paths whose noise is `width` times as large, and whether `initial` is finite at their ends."""
    times = simulator.times(point[None, None], steps)[0, 0]
    times = times if times.size else np.linspace(0, simulator.equation.horizon(point), steps + 1)  # type: ignore[arg-type]
    times = np.pad(times, (0, -len(times) % 4097))
    with precision(simulator.double):
        arguments = point.astype(simulator.dtype), times.astype(simulator.dtype), steps, width
        return jax.device_get(_compiled(simulator)(*arguments))


@lru_cache(maxsize=4)
def _compiled(simulator: Simulator) -> Any:
    equation, noise = simulator.equation, simulator.noise
    terms = [equation.terms[key] for key in _KEYS if key in equation.terms]
    paths = int(np.clip(_MOST_NUMBERS // simulator.parts.numbers, 8, _PATHS))

    def run(point: Point, times: Array, steps: Array, width: Array) -> tuple[_Fate, Array]:
        dynamics = simulator.parts.dynamics(point)
        scheme, grid = simulator.scheme(dynamics), DatedGrid(dynamics.horizon, steps, times)

        def advance(fate: _Fate, normals: Array, index: Array) -> _Fate:
            span, state = grid.span(grid.ends(index)), fate.state
            at = Bounds.of(dynamics).holding(state).clip(state)
            moved: State = scheme.step(state, span, normals, scheme.prepare(span.length))
            faults = [~jnp.isfinite(term(equation.scope(point, at, span.start))).all() for term in terms]
            faults += [~dynamics.has_valid_correlation(at, span.start), ~jnp.isfinite(moved).all()]
            fault = jnp.select(faults, [*range(1, len(terms) + 1), _INVALID_CORRELATION, _STEP], _FINE)
            if "inside" in equation.terms:
                moved = jnp.where((equation.walls(equation.scope(point, moved, span.end)) <= 0).any(), state, moved)
            state = jnp.where(fault == _FINE, moved, state)
            return _Fate(fault.astype(jnp.int32), state, span.start, jnp.isinf(moved).any())

        def step(carry: tuple[Array, _Fate]) -> tuple[Array, _Fate]:
            index, fates = carry
            key = jax.random.fold_in(jax.random.key(0), index)
            normals = width * jax.random.normal(key, (paths, noise.parts, noise.channels[0].width), point.dtype)
            return index + 1, jax.vmap(advance, (0, 0, None))(fates, normals, index)

        starts = jnp.tile(dynamics.start, (paths, 1))
        fates = _Fate(jnp.zeros(paths, jnp.int32), starts, jnp.zeros(paths, point.dtype), jnp.zeros(paths, bool))
        _, fates = jax.lax.while_loop(lambda now: (now[0] < steps) & ~now[1].fault.any(), step, (jnp.int32(0), fates))
        return fates, jax.vmap(lambda x: jnp.isfinite(dynamics.scalar("initial", x, dynamics.horizon)))(fates.state)

    return jax.jit(run)


def _brief(state: np.ndarray) -> str:
    return np.array2string(state, precision=4, threshold=8, separator=", ")

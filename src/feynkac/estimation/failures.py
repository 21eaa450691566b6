"""Finding out why paths gave values that are not finite."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from feynkac.batches import in_batches
from feynkac.errors import NumericalError
from feynkac.estimation.simulator import Simulator
from feynkac.problem.equation import Point
from feynkac.simulation.grid import DatedGrid
from feynkac.simulation.jumps import EXPLODES
from feynkac.simulation.paths import Follower
from feynkac.simulation.stepping import INVALID_CORRELATION, OVERFLOW, Fault, Path
from feynkac.simulation.timetable import Points, padded_times

_PATHS, _MOST_NUMBERS = 1024, 2**16
# Enough to meet an explosion that many paths have, and so few that running up to the limit on jumps is quick.
_PATHS_FOR_JUMPS, _POINTS_FOR_JUMPS, _STEPS_FOR_JUMPS = 16, 16, 16


class _Fates(NamedTuple):
    """Each has the leading axes `[points, paths]`."""

    fault: Fault
    end: np.ndarray
    ends_well: np.ndarray
    """Whether `initial` is finite there, if it is read."""


def check_curable(simulator: Simulator, point: np.ndarray, steps: int, finest: int) -> None:
    """Refuse a point whose paths failed with these steps, unless a few paths show that finer ones help."""
    while steps < finest:
        steps = min(8 * steps, finest)
        if not _witness(simulator, _PATHS)(point[None], steps, 1.0).fault.cause.any():
            return
    raise explain_failure(simulator, point, steps)


def check_jumps(simulator: Simulator, points: Points) -> None:
    """Refuse jumps that explode. Many paths would take long to show it, since each runs up to the limit."""
    if simulator.equation.stationary:
        return
    if not any(event.written["rate"].reads & {*simulator.equation.states} for event in simulator.equation.jumps):
        return
    witness, steps = _witness(simulator, _PATHS_FOR_JUMPS), 1 if simulator.unbiased else _STEPS_FOR_JUMPS
    for first in range(0, len(points), _POINTS_FOR_JUMPS):
        some = points[first : first + _POINTS_FOR_JUMPS]
        fault = witness(some, steps, 1.0).fault
        exploding = [number + 1 for number, cause in enumerate(witness.causes) if cause.endswith(EXPLODES)]
        if (exploded := np.isin(fault.cause, exploding)).any():
            row, path = np.argwhere(exploded)[0]
            raise witness.explain(some[row], Fault(*(part[row, path] for part in fault)), steps)


def explain_failure(simulator: Simulator, point: np.ndarray, steps: int) -> NumericalError:
    """Follow paths from a point whose mean was not finite, to name what failed first."""
    witness, origin = _witness(simulator, _PATHS), f"on a path from {simulator.equation.box.describe(point)}"
    # Wider noise meets a rare fault with few paths.
    for width in (1.0, 1.4, 2.0):
        fault, end, ends_well = jax.tree.map(lambda array: array[0], witness(point[None], steps, width))
        if fault.cause.any():
            path = np.where(fault.cause > 0, fault.elapsed, np.inf).argmin()
            return witness.explain(point, Fault(*(part[path] for part in fault)), steps)
        if not ends_well.all():
            state, hint = _brief(end[ends_well.argmin()]), simulator.equation.curve_hint
            return NumericalError(f"equation.initial is not finite at the state {state}, reached {origin}{hint}")
    return NumericalError(
        f"the value is not finite {origin}: a rare path explodes, or killing, source or boundary overflows"
    )


class _Witness:
    """Follows a few paths that record their first fault."""

    def __init__(self, simulator: Simulator, paths: int):
        self.simulator, self.paths = simulator, int(np.clip(_MOST_NUMBERS // simulator.parts.numbers, 8, paths))
        self.causes: list[str] = []
        self._run = jax.jit(jax.vmap(self._follow, (0, 0, None, None)))

    def __call__(self, points: Points, steps: int, width: float) -> _Fates:
        """With at least these steps, and noise that is `width` times as large."""
        simulator = self.simulator
        steps = max(steps, int(simulator.timetable.fewest_steps(points).max()))
        times = padded_times(simulator.timetable.times(points, steps)).astype(simulator.dtype)
        sizes = [1 if self.paths > _PATHS_FOR_JUMPS else _POINTS_FOR_JUMPS]
        columns = points.astype(simulator.dtype), times
        return in_batches(lambda *rows: self._run(*rows, steps, width), *columns, sizes=sizes, double=simulator.double)

    def explain(self, point: np.ndarray, fault: Fault, steps: int) -> NumericalError:
        cause, state = self.causes[int(fault.cause) - 1], np.asarray(fault.state)
        origin, when = f"on a path from {self.simulator.equation.box.describe(point)}", f"elapsed = {fault.elapsed:.3g}"
        far_out = np.abs(state).max() > 1e4 * max(np.abs(point).max(), 1)
        if cause == OVERFLOW or (far_out and cause.startswith("equation.") and cause != INVALID_CORRELATION):
            return NumericalError(
                f"the equation explodes: {origin}, {OVERFLOW} {when} with {steps} time steps; "
                "shorten the range of t or check the drift's growth"
            )
        remedy = "; keep it within bounds wherever paths go, as tanh does" * (cause == INVALID_CORRELATION)
        remedy += "; shorten t, or put a diffusion in place of so many jumps" * cause.endswith(EXPLODES)
        remedy += self.simulator.equation.curve_hint * ("not finite" in cause)
        return NumericalError(f"{cause} the state {_brief(state)}, reached at {when} {origin}{remedy}")

    def _follow(self, point: Point, times: Array, steps: Array, width: Array) -> _Fates:
        parts = self.simulator.parts
        dynamics, shape = parts.dynamics(point), (parts.noise.parts, parts.noise.width)
        follower = Follower(parts, dynamics, DatedGrid(dynamics.horizon, steps, times), self.causes)

        def finish(path: Path) -> tuple[Fault | None, Array, Array]:
            ends_well = jnp.isfinite(dynamics.scalar("initial", path.state, dynamics.horizon))
            return path.fault, path.state, ends_well | ~path.alive

        def one(key: Array) -> _Fates:
            def normals(index: Array) -> Array:
                return width * jax.random.normal(jax.random.fold_in(key, index), shape, point.dtype)

            return _Fates(*follower.follow(normals, None, finish))  # type: ignore[arg-type]

        return jax.vmap(one)(jax.random.split(jax.random.key(0), self.paths))


@lru_cache(maxsize=8)
def _witness(simulator: Simulator, paths: int) -> _Witness:
    return _Witness(simulator, paths)


def _brief(state: np.ndarray) -> str:
    return np.array2string(state, precision=4, threshold=8, separator=", ")

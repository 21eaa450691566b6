"""Monte Carlo estimates of u at given points, with an error that covers noise and time steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError, NumericalError
from feynkac.estimation.bias import StepBias
from feynkac.estimation.checks import check_points, explain_failure
from feynkac.estimation.simulator import Simulator, simulator_for
from feynkac.estimation.steps import MAX_STEPS
from feynkac.options import check_positive, check_whole
from feynkac.problem.equation import Equation
from feynkac.problem.problem import Problem

DEFAULT_PATHS = 2**14
MAX_PATHS = 2**31

_REPLICATES = 32
_STUDENT = 2.04
"""The 97.5% quantile of Student's law for that many replicates."""
# With a given number of paths, a bias that remains after this many steps is reported instead of removed.
_PATIENCE = 256
_ROWS_AT_ONCE = 1024
_LONGEST_RUN = 64
_WORK_AT_ONCE = 2**18


@dataclass(frozen=True)
class Estimate:
    """Monte Carlo values, in the shape of the query."""

    u: np.ndarray
    stderr: np.ndarray
    """Sampling noise and the measured time-step bias together."""
    paths: np.ndarray
    time_steps: np.ndarray


def simulate(
    problem: Problem,
    table: Mapping[str, ArrayLike] | Any = None,
    /,
    *,
    paths: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    scheme: str | None = None,
    sde_steps: int | None = None,
    **inputs: ArrayLike,
) -> Estimate:
    """Estimate u by Monte Carlo, with no network and no box.

    Give `paths` for each point (16,384 by default) or `tolerance`, an absolute 95% bound on sampling noise
    and time-step bias together. Inputs come by name or as a table, as for a model.
    """
    if not isinstance(problem, Problem):
        raise FeynkacError(f"simulate takes a Problem, such as model.problem, not {type(problem).__name__}")
    equation = problem.equation
    points = equation.box.gather(equation.box.merge(table, inputs))
    flat = points.reshape(-1, points.shape[-1])
    found = simulate_points(
        equation, flat, paths, tolerance, np.random.default_rng(check_whole("seed", seed, 0)), scheme, sde_steps
    )
    return Estimate(*(column.reshape(points.shape[:-1]) for column in vars(found).values()))


def simulate_points(
    equation: Equation,
    points: np.ndarray,
    paths: int | None = None,
    tolerance: float | np.ndarray | None = None,
    rng: np.random.Generator | None = None,
    scheme: str | None = None,
    steps: int | None = None,
    place: Callable[[int], str] = lambda row: f"point {row}",
    reuse: bool = False,
) -> Estimate:
    """`tolerance` may be one for each point. With `reuse`, points that differ only in late columns share paths."""
    if paths is not None and tolerance is not None:
        raise FeynkacError("give paths or a tolerance, not both")
    if tolerance is not None and not isinstance(tolerance, np.ndarray):
        check_positive("tolerance", tolerance)
    if steps is not None:
        check_whole("sde_steps", steps, 1, MAX_STEPS)
    wanted = DEFAULT_PATHS if paths is None else check_whole("paths", paths, 1, MAX_PATHS)
    each = 2 ** max(1, (-(-wanted // _REPLICATES) - 1).bit_length())
    equation.check_unchanged()
    _check_query(equation, points, place)
    simulator, rng = simulator_for(equation, scheme, True), rng or np.random.default_rng(0)
    runs = _runs(equation, points) if reuse and len(points) else np.arange(len(points))[:, None]
    found = np.empty((4, len(points)))
    for first in range(0, len(runs), _ROWS_AT_ONCE):
        rows = runs[first : first + _ROWS_AT_ONCE]
        allowed = None if tolerance is None else np.broadcast_to(tolerance, len(points))[rows]
        found[:, rows] = _refine(simulator, points[rows], each, allowed, steps, rng)
    return Estimate(found[0], found[1], *found[2:].astype(int))


def _runs(equation: Equation, points: np.ndarray) -> np.ndarray:
    """Rows `[runs, length]` that can share their paths. A short run repeats its rows."""
    _, kinds, counts = np.unique(
        np.delete(points, equation.payoff_only_columns, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    length = min(2 ** int(np.ceil(np.log2(counts.mean()))), _LONGEST_RUN)
    alike = np.split(np.argsort(kinds, kind="stable"), np.cumsum(counts)[:-1])
    return np.concatenate([np.resize(rows, (-(-len(rows) // length), length)) for rows in alike])


def _check_query(equation: Equation, points: np.ndarray, place: Callable[[int], str]) -> None:
    box = equation.box
    for row, column in np.argwhere(box.outside(points) & (box.low == box.high))[:1]:
        raise FeynkacError(f"{place(row)}: {box.complain(points[row], column)}")
    for row in np.flatnonzero(points[:, 0] < 0)[:1]:
        raise FeynkacError(f"{place(row)}: t = {points[row, 0]:g} is negative")
    if len(points):
        check_points(equation, points)


def _refine(
    simulator: Simulator,
    runs: np.ndarray,
    each: int,
    tolerance: np.ndarray | None,
    fixed_steps: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Raise each run's steps and paths until its errors are small enough: `[u, stderr, paths, steps]`."""
    adaptive, points = fixed_steps is None and not simulator.unbiased, runs[:, 0]
    paths, steps = np.full(len(runs), each), np.full(len(runs), fixed_steps or 1)
    if adaptive:
        steps = 4 * np.maximum(simulator.fewest_steps(points), 2)
        for row in np.flatnonzero(steps > 4 * MAX_STEPS)[:1]:
            raise NumericalError(
                f"the drift is too stiff to simulate at {simulator.equation.box.describe(points[row])}"
            )
    (u, stderr), pending = np.empty((2, *runs.shape[:2])), np.arange(len(runs))
    while pending.size:
        # The finest first and a few at a time, so that one point shows an explosion before all have paid for it.
        lead = pending[steps[pending].argmax()]
        count, level = int(paths[lead]), int(steps[lead])
        rows = pending[(paths[pending] == count) & (steps[pending] == level)][
            : max(1, _WORK_AT_ONCE // (count * level))
        ]
        u[rows], noise, bias, real = _measure(simulator, runs[rows], count, level, adaptive, rng)
        stderr[rows] = np.hypot(noise, bias)
        failed = ~np.isfinite(stderr[rows]).all(axis=1)
        if failed.any() and (not adaptive or level >= MAX_STEPS):
            raise explain_failure(simulator, points[rows[failed.argmax()]], level)

        if tolerance is None:
            settled = bias <= 0.01 * np.abs(u[rows]) + noise
            coarse = real & (bias > noise / 2 + 1e-9 * np.abs(u[rows])) & ((level < _PATIENCE) | ~settled)
            finer, more, excess = coarse.any(axis=1), np.zeros(len(rows), bool), 2 * bias / np.maximum(noise, 1e-300)
        else:
            shortfalls, excess = (_STUDENT * noise + bias) / tolerance[rows], 3 * bias / tolerance[rows]
            finer = ((shortfalls > 1) & real & (excess > 1)).any(axis=1)
            more = (shortfalls > 1).any(axis=1) & ~finer & ~failed
            shortfall = shortfalls[more].max(axis=1)
            paths[rows[more]] *= 2 ** np.clip(np.ceil(2 * np.log2(shortfall)), 1, 4).astype(int)
            for row in rows[more][count * _REPLICATES * shortfall > MAX_PATHS][:1]:
                raise NumericalError(
                    f"a tolerance of {tolerance[row, 0]:g} needs more than {MAX_PATHS:,} paths at "
                    f"{simulator.equation.box.describe(points[row])}; allow a larger one"
                )
        for row in rows[finer & (level >= 2 * MAX_STEPS)][:1]:
            raise NumericalError(
                f"the time-step bias is still {bias[rows == row].max():.2g} with {level} steps at "
                f"{simulator.equation.box.describe(points[row])}: the equation explodes, or the tolerance is too small"
            )
        finer |= failed
        steps[rows[finer]] *= np.where(excess[finer].max(axis=1) < 2**simulator.order, 2, 4)
        pending = np.setdiff1d(pending, rows[~finer & ~more])
    return np.stack(np.broadcast_arrays(u, stderr, paths[:, None] * _REPLICATES, steps[:, None]))


def _measure(
    simulator: Simulator, runs: np.ndarray, paths: int, steps: int, adaptive: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The mean, its standard error, its bias, and whether that bias stands out from its own noise."""
    levels, length = [steps, steps // 2, steps // 4] if adaptive else [steps], runs.shape[1]
    means = simulator.means(np.repeat(runs, _REPLICATES, axis=0), paths, levels, rng, length)
    means = means.reshape(len(levels), len(runs), _REPLICATES, length).swapaxes(-1, -2)
    with np.errstate(all="ignore"):
        u, noise = means[0].mean(axis=-1), means[0].std(axis=-1, ddof=1) / _REPLICATES**0.5
        if not adaptive:
            return u, noise, np.zeros_like(u), np.zeros(u.shape, bool)
        bias = StepBias.of(np.moveaxis(means, -1, 1), 2, simulator.order)
        return u, noise, bias.of_finest, bias.is_clear

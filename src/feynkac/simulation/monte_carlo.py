"""Monte Carlo estimates of u at given points, with an error that covers noise and time steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError, NumericalError
from feynkac.options import check_positive, check_whole
from feynkac.problem.problem import Problem
from feynkac.simulation.checks import check_points, explain_failure
from feynkac.simulation.simulator import Simulator, simulator_for
from feynkac.simulation.steps import MAX_STEPS

DEFAULT_PATHS = 2**14
MAX_PATHS = 2**31

_REPLICATES = 32
_STUDENT = 2.04
"""The 97.5% quantile of Student's law for that many replicates."""
# With a given number of paths, a bias that remains after this many steps is reported instead of removed.
_PATIENCE = 256
_ROWS_AT_ONCE = 1024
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
    points = problem.box.gather(problem.box.merge(table, inputs))
    flat = points.reshape(-1, points.shape[-1])
    found = simulate_points(
        problem, flat, paths, tolerance, np.random.default_rng(check_whole("seed", seed, 0)), scheme, sde_steps
    )
    return Estimate(*(column.reshape(points.shape[:-1]) for column in vars(found).values()))


def simulate_points(
    problem: Problem,
    points: np.ndarray,
    paths: int | None = None,
    tolerance: float | None = None,
    rng: np.random.Generator | None = None,
    scheme: str | None = None,
    steps: int | None = None,
    place: Callable[[int], str] = lambda row: f"point {row}",
) -> Estimate:
    if paths is not None and tolerance is not None:
        raise FeynkacError("give paths or a tolerance, not both")
    if tolerance is not None:
        check_positive("tolerance", tolerance)
    if steps is not None:
        check_whole("sde_steps", steps, 1, MAX_STEPS)
    wanted = DEFAULT_PATHS if paths is None else check_whole("paths", paths, 1, MAX_PATHS)
    each = 2 ** max(1, (-(-wanted // _REPLICATES) - 1).bit_length())
    _check_query(problem, points, place)
    simulator, rng = simulator_for(problem, scheme, True), rng or np.random.default_rng(0)
    parts = [
        _refine(simulator, points[first : first + _ROWS_AT_ONCE], each, tolerance, steps, rng)
        for first in range(0, len(points), _ROWS_AT_ONCE)
    ]
    u, stderr, counts, levels = np.concatenate([np.empty((4, 0)), *parts], axis=1)
    return Estimate(u, stderr, counts.astype(int), levels.astype(int))


def _check_query(problem: Problem, points: np.ndarray, place: Callable[[int], str]) -> None:
    box = problem.box
    for row, column in np.argwhere(box.outside(points) & (box.low == box.high))[:1]:
        raise FeynkacError(f"{place(row)}: {box.complain(points[row], column)}")
    for row in np.flatnonzero(points[:, 0] < 0)[:1]:
        raise FeynkacError(f"{place(row)}: t = {points[row, 0]:g} is negative")
    if len(points):
        check_points(problem, points)


def _refine(
    simulator: Simulator,
    points: np.ndarray,
    each: int,
    tolerance: float | None,
    fixed_steps: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Raise each point's steps and paths until its error is small enough: `[u, stderr, paths, steps]`."""
    adaptive = fixed_steps is None and not simulator.exact
    paths, steps = np.full(len(points), each), np.full(len(points), fixed_steps or 1)
    if adaptive:
        steps = 4 * np.maximum(simulator.fewest_steps(points), 2)
        for row in np.flatnonzero(steps > 4 * MAX_STEPS)[:1]:
            raise NumericalError(f"the drift is too stiff to simulate at {simulator.problem.box.describe(points[row])}")
    u, stderr, pending = np.empty(len(points)), np.empty(len(points)), np.arange(len(points))
    while pending.size:
        # The finest first and a few at a time, so that one point shows an explosion before all have paid for it.
        lead = pending[steps[pending].argmax()]
        count, level = int(paths[lead]), int(steps[lead])
        rows = pending[(paths[pending] == count) & (steps[pending] == level)][
            : max(1, _WORK_AT_ONCE // (count * level))
        ]
        u[rows], noise, bias, real = _measure(simulator, points[rows], count, level, adaptive, rng)
        stderr[rows] = np.hypot(noise, bias)
        failed = ~np.isfinite(stderr[rows])
        if failed.any() and (not adaptive or level >= MAX_STEPS):
            raise explain_failure(simulator, points[rows[failed.argmax()]], level)

        if tolerance is None:
            settled = bias <= 0.01 * np.abs(u[rows]) + noise
            finer = real & (bias > noise / 2 + 1e-9 * np.abs(u[rows])) & ((level < _PATIENCE) | ~settled)
            more, excess = np.zeros_like(finer), 2 * bias / np.maximum(noise, 1e-300)
        else:
            missed = _STUDENT * noise + bias > tolerance
            finer = missed & real & (bias > tolerance / 3)
            more, excess = missed & ~finer & ~failed, 3 * bias / tolerance
            shortfall = (_STUDENT * noise[more] + bias[more]) / tolerance
            paths[rows[more]] *= 2 ** np.clip(np.ceil(2 * np.log2(shortfall)), 1, 4).astype(int)
            for row in rows[more][count * _REPLICATES * shortfall > MAX_PATHS][:1]:
                raise NumericalError(
                    f"a tolerance of {tolerance:g} needs more than {MAX_PATHS:,} paths at "
                    f"{simulator.problem.box.describe(points[row])}; allow a larger one"
                )
        for row in rows[finer & (level >= 2 * MAX_STEPS)][:1]:
            raise NumericalError(
                f"the time-step bias is still {bias[rows == row][0]:.2g} with {level} steps at "
                f"{simulator.problem.box.describe(points[row])}: the equation explodes, or the tolerance is too small"
            )
        finer |= failed
        steps[rows[finer]] *= np.where(excess[finer] < 2**simulator.order, 2, 4)
        pending = np.setdiff1d(pending, rows[~finer & ~more])
    return np.stack([u, stderr, paths * _REPLICATES, steps])


def _measure(
    simulator: Simulator, points: np.ndarray, paths: int, steps: int, adaptive: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The mean, its standard error, its bias, and whether that bias stands out from its own noise."""
    levels = [steps, steps // 2, steps // 4] if adaptive else [steps]
    means = simulator.means(np.repeat(points, _REPLICATES, axis=0)[:, None], paths, levels, rng)
    means = means.reshape(len(levels), len(points), _REPLICATES)
    with np.errstate(all="ignore"):
        u, noise = means[0].mean(axis=-1), means[0].std(axis=-1, ddof=1) / _REPLICATES**0.5
        if not adaptive:
            return u, noise, np.zeros_like(u), np.zeros(len(u), bool)
        # One gap can vanish by chance, so the coarser one is carried down at the scheme's rate as well.
        gaps = np.diff(means, axis=0) / np.array([1, 2**simulator.order])[:, None, None]
        size, doubt = np.abs(gaps.mean(axis=-1)), gaps.std(axis=-1, ddof=1) / _REPLICATES**0.5
        return u, noise, size.max(axis=0) / (2**simulator.order - 1), (size > 2.5 * doubt).any(axis=0)

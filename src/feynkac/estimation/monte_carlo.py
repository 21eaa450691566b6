"""Monte Carlo estimates of u at given points, with an error that covers noise and time steps."""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.estimation.checks import check_points
from feynkac.estimation.failures import check_jumps
from feynkac.estimation.measurement import REPLICATES
from feynkac.estimation.refinement import MAX_PATHS, Refinement
from feynkac.estimation.resolution import MAX_STEPS
from feynkac.estimation.simulator import simulator_for
from feynkac.estimation.stationary import simulate_stationary
from feynkac.estimation.stiffness import scheme_for
from feynkac.options import check_positive, check_whole
from feynkac.problem.equation import Equation

DEFAULT_PATHS = 2**14

# By the cost model, a default run has fewer paths than that if they would take longer than this.
_DEFAULT_SECONDS, _FEWEST_BY_DEFAULT = 20.0, 1024
_ROWS_AT_ONCE = 1024
_LONGEST_RUN = 64


@dataclass(frozen=True)
class Estimate:
    """Monte Carlo values, in the shape of the query, with a last axis if there are several outputs."""

    u: np.ndarray
    stderr: np.ndarray
    """Sampling noise, the measured time-step bias and a bound on what no path saw, together."""
    paths: np.ndarray
    time_steps: np.ndarray
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    """Where one may choose when to stop, u lies between these. Their noise and time-step bias are included."""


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
    """`tolerance` may be one for each point. With `reuse`, points share paths where their columns allow it."""
    if equation.reads_solution:
        raise FeynkacError(
            "this equation reads its own solution, so its paths need a model; train first, and then simulate the model"
        )
    if equation.shape:
        # With one seed, all outputs have the same paths wherever they need the same steps.
        seed = int((rng or np.random.default_rng(0)).integers(2**63))
        parts = [
            astuple(simulate_points(one, points, paths, tolerance, np.random.default_rng(seed), scheme, steps, place))
            for one in equation.outputs
        ]
        return Estimate(*(np.stack(columns, axis=-1) for columns in list(zip(*parts, strict=True))[:4]))
    check_options(paths, tolerance, steps)
    wanted = DEFAULT_PATHS if paths is None else int(paths)
    each = 2 ** max(1, (-(-wanted // REPLICATES) - 1).bit_length())
    check_query(equation, points, place)
    points = equation.box.snapped(points)
    rng = rng or np.random.default_rng(0)
    if equation.stationary:
        return Estimate(*simulate_stationary(equation, points, each * REPLICATES, tolerance, rng, scheme, steps))
    simulator = simulator_for(equation, scheme_for(equation, points, scheme), True)
    check_jumps(simulator, points)
    runs = _runs(equation, points) if reuse and len(points) else np.arange(len(points))[:, None]
    found = np.empty((4, len(points)))
    for first in range(0, len(runs), _ROWS_AT_ONCE):
        rows = runs[first : first + _ROWS_AT_ONCE]
        allowed = None if tolerance is None else np.broadcast_to(tolerance, len(points))[rows]
        refinement = Refinement(simulator, points[rows], each, allowed, steps, rng)
        if paths is None:
            refinement.spend_at_most(_DEFAULT_SECONDS, _FEWEST_BY_DEFAULT)
        refinement.run()
        found[:2, rows] = refinement.u, refinement.stderr
        found[2, rows], found[3, rows] = refinement.paths[:, None] * REPLICATES, refinement.steps[:, None]
    return Estimate(found[0], found[1], *found[2:].astype(int))


def _runs(equation: Equation, points: np.ndarray) -> np.ndarray:
    """Rows `[runs, length]` that can share their paths. A short run repeats its rows."""
    _, kinds, counts = np.unique(
        np.delete(points, equation.payoff_only_columns, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    length = min(2 ** int(np.ceil(np.log2(counts.mean()))), _LONGEST_RUN)
    alike = np.split(np.argsort(kinds, kind="stable"), np.cumsum(counts)[:-1])
    return np.concatenate([np.resize(rows, (-(-len(rows) // length), length)) for rows in alike])


def check_options(paths: int | None, tolerance: float | np.ndarray | None, steps: int | None) -> None:
    if paths is not None and tolerance is not None:
        raise FeynkacError("give paths or a tolerance, not both")
    if tolerance is not None and not isinstance(tolerance, np.ndarray):
        check_positive("tolerance", tolerance)
    if steps is not None:
        check_whole("sde_steps", steps, 1, MAX_STEPS)
    if paths is not None:
        check_whole("paths", paths, 1, MAX_PATHS)


def check_query(equation: Equation, points: np.ndarray, place: Callable[[int], str]) -> None:
    equation.check_unchanged()
    box = equation.box
    if (moved := box.outside(points) & box.strict).any():
        row, column = np.argwhere(moved)[0]
        raise FeynkacError(f"{place(row)}: {box.complain(points[row], column)}")
    if (negative := points[:, 0] < 0).any():
        row = int(negative.argmax())
        raise FeynkacError(f"{place(row)}: t = {points[row, 0]:g} is negative")
    if len(points):
        check_points(equation, points)

"""Monte Carlo values without a horizon. Each path runs on three grids, which measures the bias of their steps."""

from functools import lru_cache
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.cores import in_parallel
from feynkac.errors import NumericalError
from feynkac.estimation.bias import StepBias
from feynkac.estimation.lifetimes import infinite_mean
from feynkac.estimation.measurement import REPLICATES, STUDENT
from feynkac.estimation.stage_kernel import stage_kernel
from feynkac.estimation.whole_lives import Lives, fewest_steps, follow_to_end, time_scales
from feynkac.problem.equation import Equation
from feynkac.problem.hints import read_task
from feynkac.problem.restarted import Restart, Restarted, restarted
from feynkac.problem.sampling import uniform_points
from feynkac.simulation.dates import Points

# Of a path. Each is about as long as the fastest relaxation.
_MOST_STAGES = 20_000
# In a stage, on the finest grid.
_FIRST_STEPS, _MOST_STEPS = 16, 1024
# A few paths first show quickly whether paths stop at all. They must do so this many times sooner than the limit.
_SCOUTS, _MARGIN = 16, 4
_PATHS_AT_ONCE, _NORMALS_AT_ONCE, _MOST_PATHS = 2**14, 2**24, 2**24
# A standard error can be trusted if this many paths carry the variance. A mean cannot if one path is this share of it.
_CARRYING, _ONE_PATH = 14, 1 / 16
# In local time scales at the start.
_VERY_LONG = 100


class Found(NamedTuple):
    u: np.ndarray
    stderr: np.ndarray
    paths: np.ndarray
    time_steps: np.ndarray


class _Measurement(NamedTuple):
    u: np.ndarray
    noise: np.ndarray
    bias: np.ndarray
    bias_is_clear: np.ndarray
    steps: np.ndarray


def simulate_stationary(
    equation: Equation,
    points: Points,
    paths: int,
    tolerance: np.ndarray | float | None,
    rng: np.random.Generator,
    scheme: str | None,
    steps: int | None,
) -> Found:
    """Steps are raised until their bias is under half the noise or, with a `tolerance`, a third of that.

    `steps` fixes those of a stage.
    """
    along = cast(Restarted, restarted(read_task(equation), Restart(aged=False)).equation)
    found = np.zeros((4, len(points)))
    if not len(points):
        return Found(*found)
    paths_of = _Paths(along, scheme, rng)
    points = along.entered(points)
    paths_of.scout(points)
    counts, fineness = np.full(len(points), paths), np.full(len(points), steps or _FIRST_STEPS)
    if not steps:
        fineness = np.maximum(fineness, 4 * 2 ** np.ceil(np.log2(fewest_steps(paths_of.kernel, points)))).astype(int)
    pending = np.ones(len(points), bool)
    allowed = np.broadcast_to(np.inf if tolerance is None else tolerance, len(points))
    while pending.any():
        lead = pending.argmax()
        rows = np.flatnonzero(pending & (counts == counts[lead]) & (fineness == fineness[lead]))
        rows = rows[: max(1, 16 * _PATHS_AT_ONCE // counts[lead])]
        grids = [steps] if steps else [fineness[lead] // factor for factor in (1, 2, 4)]
        seen = paths_of.measure(points[rows], int(counts[lead]), grids)
        found[:, rows] = seen.u, np.hypot(seen.noise, seen.bias), counts[rows], seen.steps
        shortfalls = (STUDENT * seen.noise + seen.bias) / allowed[rows]
        coarse = seen.bias > seen.noise / 2 if tolerance is None else (shortfalls > 1) & (3 * seen.bias > allowed[rows])
        finer = coarse & seen.bias_is_clear & (fineness[rows] < _MOST_STEPS)
        more = (shortfalls > 1) & ~finer
        if (hopeless := more & (counts[rows] * shortfalls**2 > _MOST_PATHS)).any():
            raise NumericalError(
                f"a tolerance of {allowed[rows][hopeless][0]:g} needs more than {_MOST_PATHS:,} paths at "
                f"{along.box.describe(points[rows][hopeless][0])}; allow a larger one"
            )
        fineness[rows[finer]] *= 4
        counts[rows[more]] *= 2 ** np.clip(np.ceil(2 * np.log2(shortfalls[more])), 1, 6).astype(int)
        pending[rows] = finer | more
    return Found(found[0], found[1], *found[2:].astype(int))


class _Paths:
    def __init__(self, equation: Restarted, scheme: str | None, rng: np.random.Generator):
        self.equation, self.rng, self.kernel = equation, rng, stage_kernel(equation, scheme, True)

    def scout(self, points: Points) -> None:
        for first in range(0, len(points), _PATHS_AT_ONCE // _SCOUTS):
            starts = np.repeat(points[first : first + _PATHS_AT_ONCE // _SCOUTS], _SCOUTS, axis=0)
            follow_to_end(self.kernel, starts, [_FIRST_STEPS // 4], _MOST_STAGES // _MARGIN, self.rng)

    def measure(self, points: Points, count: int, grids: list[int]) -> _Measurement:
        seed, total, simulator = int(self.rng.integers(2**63)), len(points) * count, self.kernel.simulator
        fitting = _NORMALS_AT_ONCE // (grids[0] * simulator.noise.parts * simulator.noise.width)
        size = max(min(_PATHS_AT_ONCE, total // 2, fitting), 1)

        def run(first: int) -> Lives:
            starts = points[np.arange(first, min(first + size, total)) // count]
            return follow_to_end(self.kernel, starts, grids, _MOST_STAGES, np.random.default_rng([seed, first]))

        parts = zip(*in_parallel(run, range(0, total, size)), strict=True)
        lives = Lives(*(np.hstack(each).reshape(*each[0].shape[:-1], len(points), count) for each in parts))
        means = lives.values.reshape(len(grids), len(points), REPLICATES, -1).mean(axis=-1).swapaxes(1, 2)
        noise = np.hypot(lives.values[0].std(axis=1, ddof=1) / count**0.5, self._unseen(points, lives))
        bias, is_clear = np.zeros(len(points)), np.zeros(len(points), bool)
        if len(grids) > 1:
            gaps = StepBias.of(means, 2, min(simulator.order, 1))
            bias, is_clear = gaps.of_finest, gaps.is_clear
        steps = np.ceil(grids[0] * lives.stages.mean(axis=1))
        return _Measurement(means[0].mean(axis=0), noise, bias, is_clear, steps)

    def _unseen(self, points: Points, lives: Lives) -> np.ndarray:
        """A standard error for what few paths or none have met. Refuses a mean that may not exist."""
        values, times, count = lives.values[0], lives.times, lives.times.shape[1]
        departures = np.abs(values - np.median(values, axis=1, keepdims=True))
        largest = departures.max(axis=1)
        squares = (departures / (largest[:, None] + 1e-300)) ** 2
        few = (squares.sum(axis=1) ** 2 < _CARRYING * (squares**2).sum(axis=1)) & (largest > 0)
        once, rates = _largest_payments(self.equation, points)
        # A rare payment is bounded below. Nothing bounds what a very long or a very heavy path can collect.
        longest = np.maximum(_ONE_PATH / 4 * times.sum(axis=1), _VERY_LONG * time_scales(self.kernel, points))
        unbounded = (times.max(axis=1) > longest) | (lives.heaviest.max(axis=1) > 2)
        if (
            wild := few & unbounded & (largest > _ONE_PATH * np.maximum(departures.sum(axis=1), count * once / 8))
        ).any():
            raise infinite_mean(self.equation, points[wild.argmax()])
        reach = np.abs(values.mean(axis=1)) + once + rates * times.mean(axis=1)
        # After no hit in n paths, 3 / n bounds the chance with 95% confidence, which is two standard errors.
        return np.where(times.any(axis=1), (1.5 * reach + 2 * few * largest) / count, 0.0)


def _largest_payments(equation: Restarted, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """With each point's parameters and anywhere in the box: the largest single payment, and the largest source."""
    states = uniform_points(equation.box, 64, np.random.default_rng(0))[:, equation.state_columns]
    return in_batches(lambda rows: _payments(equation)(rows, states), points, sizes=[16])


@lru_cache(maxsize=16)
def _payments(equation: Restarted) -> jax.stages.Wrapped:
    def at(point: Array, state: Array) -> tuple[Array, Array]:
        scope, once = equation.scope(point, state, 0.0), [jnp.zeros(1)]
        once += [event.payment({**scope, **event.typical(1.0)})[None] for event in equation.events]
        if "inside" in equation.terms:
            count = len(equation.walls(scope))
            once.append(equation.on_walls(point, jnp.tile(state, (count, 1)), jnp.zeros(count)))
        if walls := equation.reflecting:
            width = (equation.box.high - equation.box.low)[equation.state_columns].max()
            once.append(width * walls.at_feet("flux", lambda _: scope, jnp.zeros(walls.count)))
        return jnp.nanmax(jnp.abs(jnp.concatenate(once))), jnp.abs(equation.scalar("source", scope))

    def largest(point: Array, states: Array) -> tuple[Array, ...]:
        return tuple(jnp.nan_to_num(each, posinf=0.0).max() for each in jax.vmap(at, (None, 0))(point, states))

    return jax.jit(jax.vmap(largest, (0, None)))

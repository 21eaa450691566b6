"""Monte Carlo values without a horizon. Paths go on from stage to stage until each has stopped, and none is cut off.

Each runs on three grids with the same noise, which measures the bias of their steps.
"""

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
from feynkac.estimation.lifetimes import check_lifetime
from feynkac.estimation.measurement import REPLICATES
from feynkac.estimation.stage_kernel import stage_kernel
from feynkac.estimation.stages import Fanning, Stages
from feynkac.problem.equation import Equation
from feynkac.problem.hints import read_task
from feynkac.problem.restarted import Restart, Restarted, restarted
from feynkac.problem.sampling import uniform_points
from feynkac.simulation.dates import Points

MOST_STAGES = 20_000
"""Of a path. Each is about as long as the fastest relaxation."""

# In a stage, on the finest grid.
_FIRST_STEPS, _MOST_STEPS = 16, 1024
# A path that is worth less than this goes on with that chance, at this weight.
_WORN = 0.05
# A few paths first show quickly whether paths stop at all. They must do so this many times sooner than the limit.
_SCOUTS, _MARGIN = 16, 4
_PATHS_AT_ONCE, _MOST_PATHS = 2**14, 2**26
# A standard error can be trusted if this many paths carry the variance.
_CARRYING = 14
_STUDENT = 2.04
# The last few paths go on for long, in calls of this size.
_LAST_ROWS = 64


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
    pending, allowed = (
        np.ones(len(points), bool),
        np.broadcast_to(np.inf if tolerance is None else tolerance, len(points)),
    )
    while pending.any():
        lead = pending.argmax()
        rows = np.flatnonzero(pending & (counts == counts[lead]) & (fineness == fineness[lead]))
        rows = rows[: max(1, 16 * _PATHS_AT_ONCE // counts[lead])]
        grids = [steps] if steps else [fineness[lead] // factor for factor in (1, 2, 4)]
        seen = paths_of.measure(points[rows], int(counts[lead]), grids)
        found[:, rows] = seen.u, np.hypot(seen.noise, seen.bias), counts[rows], seen.steps
        shortfalls = (_STUDENT * seen.noise + seen.bias) / allowed[rows]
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
            self._follow(starts, [_FIRST_STEPS // 4], MOST_STAGES // _MARGIN, self.rng)

    def measure(self, points: Points, count: int, grids: list[int]) -> _Measurement:
        seed, total = int(self.rng.integers(2**63)), len(points) * count
        size = min(_PATHS_AT_ONCE, total // 2)

        def run(first: int) -> np.ndarray:
            starts = points[np.arange(first, min(first + size, total)) // count]
            return self._follow(starts, grids, MOST_STAGES, np.random.default_rng([seed, first]))

        *values, times, stages = np.hstack(in_parallel(run, range(0, total, size))).reshape(-1, len(points), count)
        means = np.reshape(values, (len(grids), len(points), REPLICATES, -1)).mean(axis=-1).swapaxes(1, 2)
        u, nothing = means[0].mean(axis=0), np.zeros(len(points))
        noise = np.hypot(values[0].std(axis=1, ddof=1) / count**0.5, self._unseen(points, values[0], times))
        bias = StepBias.of(means, 2, min(self.kernel.simulator.order, 1)) if len(grids) > 1 else None
        steps = np.ceil(grids[0] * stages.mean(axis=1))
        return _Measurement(
            u, noise, bias.of_finest if bias else nothing, bias.is_clear if bias else nothing > 0, steps
        )

    def _unseen(self, points: Points, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """A standard error for what few paths or none have met. Refuses a mean that may not exist."""
        count, departures = values.shape[1], values - np.median(values, axis=1, keepdims=True)
        largest = np.abs(departures).max(axis=1)
        squares = (departures / (largest[:, None] + 1e-300)) ** 2
        few = (squares.sum(axis=1) ** 2 < _CARRYING * (squares**2).sum(axis=1)) & (largest > 0)
        once, rates = _largest_payments(self.equation, points)
        reach = np.abs(values.mean(axis=1)) + once + rates * times.mean(axis=1)
        if (wild := few & (largest > count / 16 * np.maximum(np.abs(departures).mean(axis=1), once / 8))).any():
            raise NumericalError(
                f"the mean at {self.equation.box.describe(points[wild.argmax()])} rests on a few very long paths, and "
                "may be infinite; close the region with a wall far out, or give killing or [time]"
            )
        # After no hit in n paths, 3 / n bounds the chance with 95% confidence, which is two standard errors.
        return np.where(times.any(axis=1), (1.5 * reach + 2 * few * largest) / count, 0.0)

    def _follow(self, starts: Points, grids: list[int], most: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of each path's value on each grid, and of its time and its number of stages on the finest."""
        equation, noise, count = self.equation, self.kernel.simulator.noise, len(starts)
        stages = [Stages(self.kernel, None, Fanning(steps, 0, 0, 0, False), (_LAST_ROWS,)) for steps in grids]
        found, paths = np.zeros((len(grids) + 2, count)), np.arange(count)
        points, weights = [starts] * len(grids), np.ones((len(grids), count))
        for number in range(most + 1):
            check_lifetime(equation, points[0][weights[0] != 0] if number < most else points[0], number, most)
            # As the normals of one set of paths, which is how grids are coupled.
            normals = rng.standard_normal((1, *stages[0].noise_shape, len(paths)), np.float32)
            uniforms = rng.random(len(paths))
            for grid, own in enumerate(stages):
                stage, alive = own.plan(points[grid], 1.0), weights[grid] != 0
                end = own.follow(stage, np.moveaxis(noise.coarsen(normals, grids[0] // grids[grid])[0], -1, 0))
                found[grid, paths] += np.where(alive, weights[grid] * end.collected, 0.0)
                if not grid:
                    found[-2:, paths] += (
                        alive
                        * (end.state != stage.points[:, equation.state_columns]).any(axis=1)
                        * np.stack([stage.lengths, alive])
                    )
                points[grid] = np.where(
                    alive[:, None], equation.moved(stage.points, stage.lengths, end.state), stage.points
                )
                weight = np.where(alive, weights[grid] * end.weight, 0.0)
                weights[grid] = np.where(weight < _WORN, _WORN * (uniforms * _WORN < weight), weight)
            if (
                failed := ~np.isfinite(found[:, paths].sum(axis=0) + weights.sum(axis=0) + np.sum(points, axis=(0, 2)))
            ).any():
                raise NumericalError(
                    f"the value is not finite on a path from {equation.box.describe(starts[paths[failed.argmax()]])}: "
                    "it explodes or meets a formula that is not finite, or negative killing or leak outgrows its end"
                )
            if not (kept := weights.any(axis=0)).any():
                break
            paths, weights, points = paths[kept], weights[:, kept], [each[kept] for each in points]
        return found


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

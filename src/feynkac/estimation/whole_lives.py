"""Paths without a horizon, followed from stage to stage until each has stopped. None is cut off."""

from typing import NamedTuple

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation.lifetimes import check_lifetime
from feynkac.estimation.resolution import steps_for_layers
from feynkac.estimation.stage_kernel import StageKernel
from feynkac.estimation.stages import Fanning, Stages
from feynkac.simulation.dates import Points

# A path whose weight is under this share of what its first stage left goes on with that chance, at this weight.
_WORN = 0.05
# The last few paths go on for long, in calls of this size.
_LAST_ROWS = 64
# Thin layers are looked for along so many local time scales.
_SEARCHED = 16


class Lives(NamedTuple):
    """What each path came to. All but its `values` are of the finest grid."""

    values: np.ndarray
    """`[grids, paths]`."""
    times: np.ndarray
    stages: np.ndarray
    heaviest: np.ndarray
    """The largest weight that it had."""


def follow_to_end(kernel: StageKernel, starts: Points, grids: list[int], most: int, rng: np.random.Generator) -> Lives:
    """With the same noise on all `grids`, which are the steps in a stage. A path may have the `most` stages."""
    equation, noise, count = kernel.equation, kernel.simulator.noise, len(starts)
    stages = [Stages(kernel, None, Fanning(steps, 0, 0, 0, False), (_LAST_ROWS,)) for steps in grids]
    lives, paths, floors = Lives(np.zeros((len(grids), count)), *np.zeros((3, count))), np.arange(count), np.ones(count)
    points, weights = np.stack([starts] * len(grids)), np.ones((len(grids), count))
    for number in range(most + 1):
        check_lifetime(equation, points[weights != 0], number, most)
        # Laid out as one set of paths, which is how noise is coarsened.
        normals = rng.standard_normal((1, *stages[0].noise_shape, len(paths)), np.float32)
        for grid, own in enumerate(stages):
            stage, alive = own.plan(points[grid], 1.0), weights[grid] != 0
            end = own.follow(stage, np.moveaxis(noise.coarsen(normals, grids[0] // grids[grid])[0], -1, 0))
            lives.values[grid, paths] += np.where(alive, weights[grid] * end.collected, 0.0)
            if not grid:
                moved = alive & (end.state != stage.points[:, equation.state_columns]).any(axis=1)
                lives.times[paths] += moved * stage.lengths
                lives.stages[paths] += moved
            points[grid, alive] = equation.moved(stage.points, stage.lengths, end.state)[alive]
            weights[grid] = np.where(alive, weights[grid] * end.weight, 0.0)
        if (failed := ~np.isfinite(lives.values[:, paths] + weights + points.sum(axis=2)).all(axis=0)).any():
            raise NumericalError(
                f"the value is not finite on a path from {equation.box.describe(starts[paths[failed.argmax()]])}: "
                "it explodes or meets a formula that is not finite, or negative killing or leak outgrows its end"
            )
        lives.heaviest[paths] = np.maximum(lives.heaviest[paths], weights[0])
        if not number:
            floors = _WORN * np.minimum(weights.max(axis=0), 1)
        survives = rng.random(len(paths)) * floors[paths] < weights
        weights = np.where(weights < floors[paths], floors[paths] * survives, weights)
        if not (kept := weights.any(axis=0)).any():
            break
        paths, weights, points = paths[kept], weights[:, kept], points[:, kept]
    return lives


def time_scales(kernel: StageKernel, points: Points) -> np.ndarray:
    return Stages(kernel, None, Fanning(1, 0, 0, 0, False)).plan(points, 1.0).lengths


def fewest_steps(kernel: StageKernel, points: Points) -> np.ndarray:
    """In a local time scale, so that no thin layer near these points falls between two steps."""
    with_horizons = points.astype(float)
    with_horizons[:, 0] = _SEARCHED * time_scales(kernel, points)
    return steps_for_layers(kernel.simulator, with_horizons, _SEARCHED) / _SEARCHED

"""A rough solution for staged labels, from single paths that are each solved as if known in advance.

It sets the scales of a model, and shows how fast a reaction is and whether it blows up.
"""

from typing import NamedTuple

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation.lifetimes import check_lifetime
from feynkac.estimation.stage_kernel import End
from feynkac.estimation.stages import Stage, Stages
from feynkac.estimation.walks import MOST_STAGES, REACTION_SHARE

MAX_STAGES = 1024
_PATHS = 8
_REACTION_STAGES = (16, 128, 1024)


class Rough(NamedTuple):
    values: np.ndarray
    reaction_stages: np.ndarray
    """About how many stages the reaction asks for on a path from each point."""


def rough_solution(stages: Stages, points: np.ndarray, longest: float, rng: np.random.Generator) -> Rough:
    equation = stages.equation
    for count in _REACTION_STAGES if equation.reacts else (1,):
        starts = np.repeat(points, _PATHS, axis=0)
        lengths = np.clip(starts[:, 0] / count, 100 * equation.date_tolerance(float), longest)
        if equation.stationary:
            lengths = np.full(len(starts), longest * min(_REACTION_STAGES[0] / count, 1))
        values, needed, steepest = (each.reshape(-1, _PATHS) for each in _along_paths(stages, starts, lengths, rng))
        if np.median(steepest, axis=1).max() < REACTION_SHARE:
            break
    if (exploding := (steepest >= REACTION_SHARE).all(axis=1)).any():
        where = equation.box.describe(points[np.flatnonzero(exploding)[points[exploding, 0].argmin()]])
        raise NumericalError(f"the solution blows up before it reaches {where}; shorten t, or narrow the ranges")
    needed = np.median(needed, axis=1)
    if needed.max() > MAX_STAGES:
        raise NumericalError(
            f"the solution blows up, or source or killing changes too fast with u, at "
            f"{equation.box.describe(points[needed.argmax()])}: a path needs over {MAX_STAGES:,} stages; shorten t"
        )
    usable = np.isfinite(values) & (steepest < REACTION_SHARE)
    if not usable.any(axis=1).all():
        where = equation.box.describe(points[usable.any(axis=1).argmin()])
        raise NumericalError(f"the value is not finite on paths from {where}: they explode, or a formula fails")
    return Rough(np.where(usable, values, 0).sum(axis=1) / usable.sum(axis=1), needed)


def _along_paths(
    stages: Stages, points: np.ndarray, longest: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each path's value, the stages that its reaction asks for, and the most that it grows over one as an exponent."""
    equation, paths = stages.equation, np.arange(len(points))
    legs: list[tuple[np.ndarray, Stage, End, np.ndarray]] = []
    values, needed, steepest = np.zeros((3, len(points)))
    while len(paths):
        stage = stages.plan(points, longest[paths])
        end = stages.follow(stage, rng.standard_normal((len(paths), *stages.noise_shape), np.float32))
        points = equation.moved(points, stage.lengths, end.state)
        if equation.stationary:
            end = stages.worn_out(end, rng.random(len(paths)))
            check_lifetime(equation, points, len(legs), MOST_STAGES)
        goes_on = (points[:, 0] > 0) & (end.weight != 0)
        legs.append((paths, stage._replace(points=stage.points.astype(np.float32)), end._replace(state=None), goes_on))
        paths, points = paths[goes_on], points[goes_on]
    with np.errstate(all="ignore"):
        for paths, stage, end, goes_on in reversed(legs):
            values[paths] = end.worth(np, stages.kernel.sides, np.where(goes_on, values[paths], end.final))
            if equation.stationary and "exercise" in equation.terms:
                values[paths] = np.maximum(values[paths], end.final)
            if equation.reacts:
                draws = rng.standard_normal((len(paths), stages.kernel.draws))
                rates, slopes = stages.growth(stage.points, values[paths], draws)
                exponents = stage.lengths * np.nan_to_num(slopes)
                # Implicit where u decays, so that a stiff reaction stays stable.
                values[paths] += stage.lengths * rates / (1 - np.minimum(exponents, 0))
                needed[paths] += np.abs(exponents) / REACTION_SHARE
                steepest[paths] = np.maximum(steepest[paths], exponents)
    return values, needed, steepest

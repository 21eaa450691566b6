"""Training on a European option: its rough vol, a check of what `[market]` claims, and strikes near the money."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import ndtri

from feynkac.batches import in_batches
from feynkac.errors import FeynkacError
from feynkac.estimation.steps import replicated
from feynkac.hardware import quick_to_compile
from feynkac.model.frame import Frame
from feynkac.model.local_form import Standards
from feynkac.model.smile_form import WIDE, SmileForm
from feynkac.problem.box import Box
from feynkac.problem.hints import Task
from feynkac.problem.option import Contract
from feynkac.problem.region import Draw, draw_inside
from feynkac.problem.sampling import mixed_points, uniform_points
from feynkac.training.labels import LabelSource
from feynkac.training.probing import over_points
from feynkac.training.scales import standard_scales

_EVEN_SHARE, _LOG_SHARE = 0.55, 0.25
# As a share of the largest t.
_SHORTEST = 1e-3
# This share of the points have a strike that is normal with so many deviations. The others keep the box in sight.
_NEAR_SHARE, _REACH = 0.8, 2.0
# In deviations: a put, either side of the money, and a call.
_CHECKED = np.array([-2, -1e-3, 1e-3, 2])
# Of the value at the money, and of the points. Heavy tails can make a few points miss by more than their noise shows.
_SLACK, _MOST_MISSES = 0.01, 0.25
_AT_ONCE = 2048


def on_both_scales(draw: Draw, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    """A smile has finer detail where t or a vol is small, and larger errors where they are large. So some entries of a
    wide range are drawn again: evenly if its scale is logarithmic, and else evenly in the logarithm."""
    points, lows = draw(box, count, rng), np.append(max(box.low[0], _SHORTEST * box.high[0]), box.low[1:])
    for column in box.continuous:
        low, high = lows[column], box.high[column]
        if 0 < WIDE * low < high:
            rows = np.flatnonzero(rng.random(count) < (_EVEN_SHARE if box.log[column] else _LOG_SHARE))
            shares = rng.random(len(rows))
            points[rows, column] = low + (high - low) * shares if box.log[column] else low * (high / low) ** shares
    return points


def near_the_money(task: Task, form: SmileForm, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Most of the points get a new strike, unless that lies beyond the box."""
    assert task.option
    # Where paths read the strike, points that share them must keep it.
    if task.option.counts_deviations or task.option.column not in task.equation.payoff_only_columns:
        return points
    moved, _ = _struck(task, form, points, _REACH * rng.standard_normal(len(points)))
    kept = (rng.random(len(points)) > _NEAR_SHARE) | task.equation.box.outside(moved).any(axis=1)
    return np.where(kept[:, None], points, moved)


def fit_smile_form(task: Task, frame: Frame, source: LabelSource, rng: np.random.Generator) -> SmileForm:
    assert task.option
    form, draw = SmileForm(frame), partial(on_both_scales, mixed_points)
    if not task.option.counts_deviations:
        form = replace(form, level=_level(task, form, source, source.draw(draw, source.size, rng), rng))
    _check_claims(task, form, source, rng)
    points = near_the_money(task, form, draw_inside(task.equation, draw, _AT_ONCE, rng).astype(float), rng)
    features = over_points(partial(form.survey, task), points)
    return replace(form, standards=Standards(*standard_scales(task, points, features)))


def _level(task: Task, form: SmileForm, source: LabelSource, points: np.ndarray, rng: Any) -> tuple[float, ...]:
    """By regression on one chunk of labels at the money."""

    def at_the_money(point: Array) -> tuple[Array, ...]:
        assert task.option
        return task.option.struck(point, 0 * point[0]), task.option.forward(point), form.level_terms(task, point)

    points, forwards, terms = over_points(at_the_money, points.astype(float))
    if (bad := ~(forwards > 0)).any():
        where = task.equation.box.describe(points[bad.argmax()])
        raise FeynkacError(f"market.forward: it must be above 0, but is {forwards[bad][0]:g} at {where}")
    values = source.simulate(points, rng).values / forwards
    usable = (values > 0) & (values < 1) & (points[:, 0] > 0)
    if usable.mean() < 0.5:
        raise FeynkacError("market: at the money, u does not lie between 0 and the forward, as an option's price does")
    vols, terms = 2 * ndtri((1 + values[usable].astype(float)) / 2) / np.sqrt(points[usable, 0]), terms[usable]
    # A little ridge, since the terms come in equal pairs and the points in runs.
    normal = terms.T @ terms + 1e-4 * len(terms) * np.eye(terms.shape[1])
    return tuple(np.linalg.solve(normal, terms.T @ np.log(vols + 1e-6)).tolist())


def _check_claims(task: Task, form: SmileForm, source: LabelSource, rng: np.random.Generator) -> None:
    """A time value is the same on either side of the money, and falls from there towards 0."""
    points = np.repeat(draw_inside(task.equation, uniform_points, 32, rng).astype(float), len(_CHECKED), axis=0)
    points, contracts = _struck(task, form, points, np.resize(_CHECKED, len(points)))
    means = replicated(source.simulator, points, 4, 512, [source.labels.time_steps], rng)[0] - contracts.intrinsic
    put, below, above, call = means.reshape(len(means), -1, len(_CHECKED)).transpose(2, 0, 1)
    excesses = np.stack([above - below, below - above, put - 0.8 * below, call - 0.8 * above, -put, -call])
    allowed = 3 * excesses.std(axis=1, ddof=1) + _SLACK * np.abs(below.mean(axis=0))
    misses = ~(excesses.mean(axis=1) <= allowed).all(axis=0)
    if misses.mean() > _MOST_MISSES:
        where = task.equation.box.describe(points[len(_CHECKED) * misses.argmax() + 1])
        raise FeynkacError(
            f"market: u is not the undiscounted price of this option on this forward, for instance near {where}; "
            "check option, check that forward is the asset's mean at expiry, and leave out any discounting"
        )


def _struck(task: Task, form: SmileForm, points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Contract]:
    """With strikes so many deviations from the forward."""
    return in_batches(_striking(task, form.frame, form.level), points.astype(float), scores, sizes=[_AT_ONCE])


@lru_cache(maxsize=16)
def _striking(task: Task, frame: Frame, level: tuple[float, ...]) -> Any:
    def struck(point: Array, score: Array) -> tuple[Array, Contract]:
        assert task.option
        point = task.option.struck(point, score * SmileForm(frame, level).details(task, point).deviation)
        return point, task.option.at(point)

    return quick_to_compile(jax.vmap(struck))

"""The points on which a model's error is measured."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.estimation.simulator import simulator_for
from feynkac.model.model import Model
from feynkac.problem.near_events import kinds_near_events
from feynkac.problem.region import draw_inside, pulled_inside
from feynkac.problem.sampling import kinds_of, structured_points, uniform_points

# One batch of points for a simulated reference. Fewer points leave more paths for each.
_UNIFORM, _OF_EACH_KIND = 256, 32
_CANDIDATES = 2**16


class Points(NamedTuple):
    points: np.ndarray
    kinds: np.ndarray
    """For each point, "uniform" or its kind of structure."""
    weights: np.ndarray
    """With which the points of one kind stand for all of it. Their mean is about 1."""


def draw_points(model: Model, batches: int, rng: np.random.Generator) -> Points:
    equation = model.problem.equation
    uniform, weights = _uniform(model, batches * _UNIFORM, rng)
    sets = {"uniform": uniform}
    for kind in kinds_of(equation.box):
        # A region such as a ball holds no corner and no face, so such points move in to just within its walls.
        sets[kind] = pulled_inside(equation, structured_points(equation.box, batches * _OF_EACH_KIND, rng, kind), rng)
    for kind, draw in kinds_near_events(equation).items():
        # The box may hold no date or threshold.
        if len(draw(equation.box, 1, rng)):
            with suppress(FeynkacError):
                sets[kind] = draw_inside(equation, draw, batches * _OF_EACH_KIND, rng)
    sets = {kind: points for kind, points in sets.items() if len(points)}
    kinds = np.repeat(list(sets), [len(points) for points in sets.values()])
    return Points(np.concatenate(list(sets.values())), kinds, np.append(weights, np.ones(len(kinds) - len(weights))))


def _uniform(model: Model, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points that, with their weights, are uniform in the box.

    A switch or pulse in time makes a step in u where t reaches it. Most of the error lies on that step, which few
    uniform points would meet. So half of the points are then drawn by how fast the model changes with t.
    """
    equation = model.problem.equation
    double = model.training.labels.double
    if 0 not in equation.box.continuous or not (
        equation.can_simulate and simulator_for(equation, None, double).timetable.follows_coefficients
    ):
        return draw_inside(equation, uniform_points, count, rng), np.ones(count)
    candidates = draw_inside(equation, uniform_points, max(4 * count, _CANDIDATES // len(equation.columns)), rng)
    slopes = np.nan_to_num(np.abs(model.evaluate(candidates, np.zeros(1, int))[:, 0]), posinf=0.0)
    odds = (1 + slopes / slopes.mean()) / 2 if slopes.any() else np.ones(len(slopes))
    # Evenly along t, so that each stretch of it gets its due share.
    order = np.argsort(candidates[:, 0])
    ranks = (rng.permutation(count) + rng.random()) / count * odds.sum()
    chosen = order[np.minimum(np.searchsorted(np.cumsum(odds[order]), ranks), len(order) - 1)]
    return candidates[chosen], 1 / odds[chosen]

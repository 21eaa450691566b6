"""Measuring a model's error on fresh points."""

import math
import secrets
import time as clock
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.estimation.monte_carlo import simulate_points
from feynkac.estimation.steps import robust_scale
from feynkac.model.accuracy import Accuracy, Errors, Structured, WorstPoint
from feynkac.model.model import Model
from feynkac.options import check_positive, check_whole
from feynkac.problem.box import Box
from feynkac.problem.problem import Problem
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import kinds_of, structured_points, uniform_points
from feynkac.validation.derivatives import derivative_errors
from feynkac.validation.reference import Reference, SimulatedReference, exact_values, label_bias, masked_by_noise, rms

# One batch of points for a simulated reference. Fewer points leave more paths for each.
_UNIFORM, _OF_EACH_KIND = 256, 32
_MOST_BATCHES = 8
_BATCHES_WITH_EXACT = 40
_SHARE_FOR_VALUES = 0.7


@dataclass(frozen=True)
class Comparison:
    """A model beside its reference, point by point."""

    points: np.ndarray
    kinds: np.ndarray
    """For each point, "uniform" or its kind of structure."""
    model: np.ndarray
    reference: np.ndarray
    noise: np.ndarray
    squared_bias: np.ndarray
    unseen: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.model - self.reference

    def __getitem__(self, rows: np.ndarray) -> "Comparison":
        return Comparison(*(column[rows] for column in vars(self).values()))


def validate(model: Model, time: float = 15, seed: int | None = None) -> Accuracy:
    """Measure the error against `exact` or, lacking it, against a simulation of about `time` seconds.

    The simulation has other noise and finer steps than the training had. More time lets it show a smaller error.
    """
    return measure(model, time, seed)[0]


def measure(model: Model, seconds: float, seed: int | None, use_exact: bool = True) -> tuple[Accuracy, Comparison]:
    model.problem.equation.check_unchanged()
    deadline = clock.perf_counter() + check_positive("time", seconds)
    seed = secrets.randbits(32) if seed is None else check_whole("seed", seed, 0)
    # Training draws from the streams 0 to 3 of its seed.
    rng, problem = np.random.default_rng([seed, 4]), model.problem
    reference = None if problem.known and use_exact else SimulatedReference(model, seconds, rng)
    if reference is None:
        whole = _against_exact(model, rng)
    else:
        whole = _against_simulation(model, reference, deadline - (1 - _SHARE_FOR_VALUES) * seconds, rng)

    uniform = whole[whole.kinds == "uniform"]
    deviation = robust_scale(uniform.reference) or 1.0

    def errors(part: Comparison) -> Errors:
        return _errors(problem.box, part, deviation)

    kinds = {kind: errors(whole[whole.kinds == kind]) for kind in kinds_of(problem.box) if kind in whole.kinds}
    accuracy = Accuracy(
        **vars(errors(uniform)),
        structured=Structured(**vars(errors(whole[whole.kinds != "uniform"])), kinds=kinds),
        derivatives=derivative_errors(model, reference, deadline, rng),
        reference="exact" if reference is None else "simulation",
        deviation=deviation,
        seed=seed,
    )
    return accuracy, whole


def _draw(problem: Problem, batches: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    sets = {"uniform": draw_inside(problem.equation, uniform_points, batches * _UNIFORM, rng)}
    for kind in kinds_of(problem.box):
        # A region such as a ball holds no corner and no face. Its structured points are then taken as they come.
        sets[kind] = structured_points(problem.box, batches * _OF_EACH_KIND, rng, kind)
        with suppress(FeynkacError):
            sets[kind] = draw_inside(problem.equation, partial(structured_points, kind=kind), len(sets[kind]), rng)
    return np.concatenate(list(sets.values())), np.repeat(list(sets), [len(points) for points in sets.values()])


def _compare(model: Model, points: np.ndarray, kinds: np.ndarray, reference: Reference) -> Comparison:
    return Comparison(points, kinds, model.evaluate(points), *vars(reference).values())


def _against_exact(model: Model, rng: np.random.Generator) -> Comparison:
    problem, labels = model.problem, model.training.labels
    points, kinds = _draw(problem, int(np.clip(20_000 // len(problem.columns), 2, _BATCHES_WITH_EXACT)), rng)
    values = exact_values(problem, points)
    nothing = np.zeros(len(points))
    squared_bias = np.full(len(points), (labels.bias or 0.0) ** 2)
    if labels.chosen_by_user and problem.can_simulate:
        some = np.concatenate([np.flatnonzero(kinds == kind)[:64] for kind in np.unique(kinds)])
        measured = label_bias(model, points[some], values[some], 0.0, 2048, rng)
        for kind in np.unique(kinds):
            squared_bias[kinds == kind] = measured[kinds[some] == kind].mean()
    return _compare(model, points, kinds, Reference(values, nothing, squared_bias, nothing))[np.isfinite(values)]


def _against_simulation(
    model: Model, reference: SimulatedReference, deadline: float, rng: np.random.Generator
) -> Comparison:
    """Raise the paths until the error shows clearly or the time is up, then spend what is left on more points."""
    (points, kinds), paths = _draw(model.problem, 1, rng), reference.fewest_paths
    batches = [_compare(model, points, kinds, reference(points, paths))]
    while len(batches) < _MOST_BATCHES:
        affordable = reference.affordable(len(points), deadline - clock.perf_counter())
        uniform = batches[0][kinds == "uniform"]
        if rms(uniform.noise) > 0.2 * rms(uniform.errors) and affordable > paths:
            # A short trial gives the pace, which the first call's compilation hid. Then all the time is spent.
            paths = affordable if affordable <= 16 * paths else 4 * paths
            batches = [_compare(model, points, kinds, reference(points, paths))]
        elif affordable >= paths and not masked_by_noise(uniform.errors, uniform.noise):
            more = _draw(model.problem, 1, rng)
            batches.append(_compare(model, *more, reference(more[0], paths)))
        else:
            break
    whole = Comparison(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))
    return _with_rare_paths(model, whole, rng)


def _with_rare_paths(model: Model, whole: Comparison, rng: np.random.Generator) -> Comparison:
    """Simulate again, with importance sampling, where paths that were never drawn could change the figures."""
    reference, noise = whole.reference.copy(), np.hypot(whole.noise, whole.unseen)
    # Of the others, all together add less than a twentieth to the mean square error.
    order = np.argsort(whole.unseen)
    rows = order[np.cumsum(np.minimum(whole.unseen[order], 1e100) ** 2) > np.sum(whole.errors**2) / 20]
    if rows.size:
        estimate = simulate_points(model.problem.equation, whole.points[rows], rng=rng)
        reference[rows], noise[rows] = estimate.u, estimate.stderr
    return replace(whole, reference=reference, noise=noise)


def _errors(box: Box, part: Comparison, deviation: float) -> Errors:
    sizes = np.abs(part.errors)
    worst = [
        WorstPoint(
            {box.columns[i]: float(part.points[row, i]) for i in box.free},
            float(part.model[row]),
            float(part.reference[row]),
            float(sizes[row]),
        )
        for row in np.argsort(-sizes)[: 5 if len(box.free) <= 20 else 2]
    ]
    return Errors(
        points=len(sizes),
        scaled_error=rms(sizes) / deviation,
        paper_error=float(np.mean(sizes / (1 + np.abs(part.reference)))),
        mean_error=float(sizes.mean()),
        rms_error=rms(sizes),
        p99_error=float(np.quantile(sizes, 0.99)),
        max_error=float(sizes.max()),
        time_step_bias=math.sqrt(max(part.squared_bias.mean(), 0.0)),
        reference_noise=rms(part.noise),
        upper_bound=masked_by_noise(part.errors, part.noise),
        worst_points=worst,
    )

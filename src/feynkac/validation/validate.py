"""Measuring a model's error on fresh points."""

import math
import secrets
import time as clock
from dataclasses import dataclass, replace

import jax
import numpy as np

from feynkac.arrays import rms
from feynkac.batches import in_batches
from feynkac.estimation.monte_carlo import simulate_points
from feynkac.estimation.steps import robust_scale
from feynkac.model.accuracy import Accuracy, Errors, Structured, WorstPoint
from feynkac.model.model import Model
from feynkac.options import check_positive, check_whole
from feynkac.problem.box import Box
from feynkac.validation.derivatives import derivative_errors
from feynkac.validation.points import Points, draw_points
from feynkac.validation.reference import Reference, SimulatedReference, exact_values, label_bias, masked_by_noise
from feynkac.validation.staged_reference import StagedReference, reference_for

_MOST_BATCHES = 8
_BATCHES_WITH_EXACT = 40
_SHARE_FOR_VALUES = 0.7
_SMALL_ERROR = 0.02


@dataclass(frozen=True)
class Comparison:
    """A model beside its reference, point by point."""

    points: np.ndarray
    kinds: np.ndarray
    weights: np.ndarray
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
    """With several outputs, the comparison is that of the worst."""
    model.problem.equation.check_unchanged()
    if model.shape:
        seconds, seed = check_positive("time", seconds) / model.shape[0], secrets.randbits(32) if seed is None else seed
        parts = [measure(model.output(number), seconds, seed, use_exact) for number in range(model.shape[0])]
        worst, whole = max(parts, key=lambda part: (bool(part[0].no_better_than), part[0].scaled_error))
        return replace(worst, outputs=[part[0] for part in parts]), whole
    deadline = clock.perf_counter() + check_positive("time", seconds)
    seed = secrets.randbits(32) if seed is None else check_whole("seed", seed, 0)
    # Training draws from the streams 0 to 3 of its seed.
    rng, problem = np.random.default_rng([seed, 4]), model.problem
    reference, bracket = None if problem.known and use_exact else reference_for(model, seconds, rng), None
    soon = deadline - (1 - _SHARE_FOR_VALUES) * seconds
    if reference is None:
        whole = _against_exact(model, seconds, rng)
    elif isinstance(reference, SimulatedReference):
        whole = _against_simulation(model, reference, soon, rng)
    else:
        drawn = draw_points(model, 1, rng)
        found, bracket = reference.at(drawn, soon)
        whole = _compare(model, drawn, found)

    uniform = whole[whole.kinds == "uniform"]
    deviation = robust_scale(uniform.reference, uniform.weights) or 1.0

    def errors(part: Comparison) -> Errors:
        found = _errors(problem.box, part, deviation)
        return replace(found, upper_bound=True) if bracket else found

    kinds = {
        kind: errors(whole[whole.kinds == kind]) for kind in dict.fromkeys(whole.kinds.tolist()) if kind != "uniform"
    }
    accuracy = Accuracy(
        **vars(errors(uniform)),
        structured=Structured(**vars(errors(whole[whole.kinds != "uniform"])), kinds=kinds),
        derivatives=derivative_errors(model, reference, deadline, rng),
        reference="exact" if reference is None else "simulation",
        deviation=deviation,
        seed=seed,
        no_better_than=_trivial_match(model, uniform, deviation),
        bracket=bracket,
    )
    return accuracy, whole


def _trivial_match(model: Model, uniform: Comparison, deviation: float) -> str | None:
    """What needs no training, and yet has about the model's error or less. A small error is good in any case."""

    def error(values: np.ndarray | float) -> float:
        squares = (values - uniform.reference) ** 2 - uniform.noise**2
        return math.sqrt(max(np.average(np.nan_to_num(squares, nan=np.inf), weights=uniform.weights), 0.0))

    equation, own = model.problem.equation, error(uniform.model)
    is_constant = deviation < 1e-5 * np.abs(uniform.reference).max()
    if is_constant or own < _SMALL_ERROR * deviation or masked_by_noise(uniform.errors, uniform.noise):
        return None
    trivial: dict[str, np.ndarray | float] = {"a constant": np.average(uniform.reference, weights=uniform.weights)}
    if "boundary" in equation.terms:
        boundary = jax.vmap(lambda at: equation.scalar("boundary", equation.scope(at, equation.start(at), 0.0)))
        trivial["its own boundary formula"] = in_batches(jax.jit(boundary), uniform.points, sizes=[2048])
    return next((name for name, values in trivial.items() if own > 0.9 * error(values)), None)


def _compare(model: Model, drawn: Points, reference: Reference) -> Comparison:
    return Comparison(*drawn, model.evaluate(drawn.points), *vars(reference).values())


def _against_exact(model: Model, seconds: float, rng: np.random.Generator) -> Comparison:
    problem, labels = model.problem, model.training.labels
    drawn = draw_points(model, int(np.clip(20_000 // len(problem.columns), 2, _BATCHES_WITH_EXACT)), rng)
    points, kinds, _ = drawn
    values = exact_values(problem, points)
    nothing = np.zeros(len(points))
    squared_bias = np.full(len(points), (labels.bias or 0.0) ** 2)
    stationary = problem.equation.stationary
    if problem.can_simulate and (stationary or (labels.chosen_by_user and not labels.staging)):
        some = np.concatenate([np.flatnonzero(kinds == kind)[:64] for kind in np.unique(kinds)])
        if stationary:
            measured = StagedReference(model, seconds, rng).squared_bias(points[some])
        else:
            measured = label_bias(model, points[some], values[some], 0.0, 2048, rng)
        for kind in np.unique(kinds):
            squared_bias[kinds == kind] = measured[kinds[some] == kind].mean()
    return _compare(model, drawn, Reference(values, nothing, squared_bias, nothing))[np.isfinite(values)]


def _against_simulation(
    model: Model, reference: SimulatedReference, deadline: float, rng: np.random.Generator
) -> Comparison:
    """Raise the paths until the error shows clearly or the time is up, then spend what is left on more points."""
    drawn, paths = draw_points(model, 1, rng), reference.fewest_paths
    (points, kinds, _), kept = drawn, 0
    batches = [_compare(model, drawn, first := reference(points, paths))]
    while len(batches) < _MOST_BATCHES:
        affordable = reference.affordable(len(points), deadline - clock.perf_counter())
        uniform = batches[0][kinds == "uniform"]
        if rms(uniform.noise) > 0.2 * rms(uniform.errors) and affordable >= max(paths // 2, reference.fewest_paths):
            # Short trials give the pace, which the first call's compilation hid. Then all the time is spent.
            before, paths = paths, affordable if affordable <= 16 * paths else 4 * paths
            kept = kept + before if paths <= before else 0
            fresh = reference(points, paths)
            first = first.pooled_with(fresh, kept / (kept + paths)) if kept else fresh
            batches[0] = _compare(model, drawn, first)
        elif affordable >= paths and not masked_by_noise(uniform.errors, uniform.noise):
            more = draw_points(model, 1, rng)
            batches.append(_compare(model, more, reference(more.points, paths)))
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

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=part.weights))

    return Errors(
        points=len(sizes),
        scaled_error=math.sqrt(mean(sizes**2)) / deviation,
        paper_error=mean(sizes / (1 + np.abs(part.reference))),
        mean_error=mean(sizes),
        rms_error=math.sqrt(mean(sizes**2)),
        p99_error=float(np.quantile(sizes, 0.99, weights=part.weights, method="inverted_cdf")),
        max_error=float(sizes.max()),
        time_step_bias=math.sqrt(max(mean(part.squared_bias), 0.0)),
        reference_noise=math.sqrt(mean(part.noise**2)),
        upper_bound=masked_by_noise(*(np.sqrt(part.weights) * each for each in (part.errors, part.noise))),
        worst_points=worst,
    )

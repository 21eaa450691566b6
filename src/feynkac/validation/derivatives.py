"""Errors of a model's first derivatives in every input, and of its second derivatives in the state."""

import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.arrays import rms
from feynkac.estimation.simulator import simulator_for
from feynkac.estimation.steps import SHARING
from feynkac.hardware import quick_to_compile
from feynkac.model.accuracy import EARLY_SHARE, DerivativeErrors
from feynkac.model.model import Model
from feynkac.precision import precision
from feynkac.problem.box import Box
from feynkac.problem.region import draw_inside
from feynkac.validation.reference import REPLICATES, masked_by_noise, mean_and_variance
from feynkac.validation.staged_reference import AnyReference

# Half the width of a difference, as a share of the range. The model is differenced alike, so it adds no bias.
_BUMP = 0.03
_MOST_HALVINGS = 12
_TRIPLES = SHARING // 3


def derivative_errors(
    model: Model, reference: AnyReference | None, deadline: float, rng: np.random.Generator
) -> dict[str, DerivativeErrors]:
    box = model.problem.box
    names = [name for name, input in box.inputs.items() if not input.fixed and not input.values]
    if not names:
        return {}
    count = 4096 // len(names) if reference is None else _TRIPLES * max(1, min(8, 40 // len(names)))
    columns = np.concatenate([rng.choice(box.locate_free(name), count) for name in names])
    centres = draw_inside(model.problem.equation, _away_from_faces, len(columns), rng)
    along = np.arange(len(box.columns)) == columns[:, None]
    if reference is None:
        assert model.problem.known
        found = _directional(partial(model.at_point, model.weights), centres, along)
        truth, noise = _directional(model.problem.known, centres, along), np.zeros((2, len(centres)))
    else:
        triples = _triples(model, centres, along)
        places = triples[np.arange(len(columns)), :, columns]
        found = _differences(model.evaluate(triples.reshape(-1, len(box.columns))).reshape(-1, 3), places)
        truth, noise = _simulated(reference, triples, places, found, deadline)

    errors = {}
    for order, keys in enumerate(("du_d{0}", "d2u_d{0}_d{0}")):
        for index, name in enumerate(names):
            rows = np.arange(index * count, (index + 1) * count)
            rows = rows[np.isfinite(truth[order, rows])]
            if rows.size and (order == 0 or name in model.problem.equation.states):
                miss, doubt = found[order, rows] - truth[order, rows], noise[order, rows]
                size = rms(truth[order, rows]) or rms(miss) or 1.0
                errors[keys.format(name)] = DerivativeErrors(
                    rms(miss) / size, float(np.abs(miss).mean()), rms(miss), rms(doubt), masked_by_noise(miss, doubt)
                )
    return errors


def _triples(model: Model, centres: np.ndarray, along: np.ndarray) -> np.ndarray:
    """Each centre between two neighbours. u jumps across a date, so those that straddle one move closer."""
    equation = model.problem.equation
    timetable = simulator_for(equation, None, model.training.labels.double).timetable
    box, unit, bumps = equation.box, np.zeros_like(centres), np.full((len(centres), 1, 1), _BUMP)
    with precision(True):
        unit[:, box.free] = jax.jit(jax.vmap(box.to_unit))(centres)
    for _ in range(_MOST_HALVINGS):
        bumped = box.from_unit(unit[:, None] + bumps * np.array([-1, 0, 1])[:, None] * along[:, None])
        triples = np.where(along[:, None], bumped, centres[:, None])
        if not equation.calendars:
            break
        dates = timetable.fewest_steps(triples.reshape(-1, len(box.columns))).reshape(-1, 3)
        straddling = np.ptp(dates, axis=1) > 0
        if not straddling.any():
            break
        bumps[straddling] /= 2
    return triples


def _away_from_faces(box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    unit = rng.uniform(_BUMP, 1 - _BUMP, (count, len(box.columns)))
    unit[:, 0] = rng.uniform(EARLY_SHARE, 1 - _BUMP, count)
    return box.from_unit(unit)


def _directional(function: Callable[[Array], Array], points: np.ndarray, along: np.ndarray) -> np.ndarray:
    """First and second derivatives `[2, points]`, each point in its own column."""

    def both(point: Array, direction: Array) -> Array:
        return jnp.stack(jax.jvp(lambda at: jax.jvp(function, (at,), (direction,))[1], (point,), (direction,)))

    with precision(True):
        return np.asarray(quick_to_compile(jax.vmap(both, out_axes=1))(points, along.astype(float)))


def _differences(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """First and second differences `[2, ..., triples]` of values `[..., triples, 3]` at uneven places."""
    slopes, width = np.diff(values) / np.diff(places), places[:, 2] - places[:, 0]
    return np.stack([(values[..., 2] - values[..., 0]) / width, 2 * (slopes[..., 1] - slopes[..., 0]) / width])


def _simulated(
    reference: AnyReference, triples: np.ndarray, places: np.ndarray, found: np.ndarray, deadline: float
) -> tuple[np.ndarray, np.ndarray]:
    """Differences by simulation and their standard errors. A triple lies in one group, so it shares its noise."""
    groups = triples.reshape(-1, 3 * _TRIPLES, triples.shape[-1])
    points = np.pad(groups, [(0, 0), (0, SHARING - 3 * _TRIPLES), (0, 0)], "edge").reshape(-1, triples.shape[-1])
    paths = reference.fewest_paths
    while True:
        started = time.perf_counter()
        means = reference.on_common_noise(points, REPLICATES, paths)
        values = means.reshape(len(means), -1, SHARING)[..., : 3 * _TRIPLES].reshape(len(means), -1, 3)
        truth, variance = mean_and_variance(_differences(values, places).swapaxes(0, 1))
        room = (deadline - time.perf_counter()) / (time.perf_counter() - started)
        if room < 2 or np.all(np.median(np.sqrt(variance) / (np.abs(found - truth) + 1e-300), axis=1) < 0.05):
            return truth, np.sqrt(variance)
        paths *= 2 ** min(int(np.log2(room)), 4)

"""Bounds on what lies between the paths that were drawn, such as a payoff on a very small target."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.estimation.layers import profile_in_state
from feynkac.estimation.pilot import LEGS, pilot_for
from feynkac.estimation.simulator import Simulator
from feynkac.problem.equation import Equation
from feynkac.problem.events import Event
from feynkac.simulation.graph import JUMPS, TooLarge
from feynkac.simulation.profiles import Profile
from feynkac.simulation.timetable import Points

LEAST = 1e-300
"""What is too small for any float to tell from 0 is still not known to be 0."""

# After no hit in n paths, 3 / n bounds the chance with 95% confidence, which is two standard errors.
_HITS_IN_A_STDERR = 1.5
_KEYS = ("initial", "source", "killing", "inside", "boundary")
# A spike that this many paths meet shows in their scatter.
_SEEN = 32
_MOST_DIMENSIONS, _MOST_BOXES, _MOST_CUTS = 3, 256, 100
# How much denser paths are at the centre of the pilot paths' box than on average, along each axis.
_CROWDING = 2.5
# In standard deviations of a draw, and in widths of the pilot paths' box.
_FAR_DRAW, _FAR_JUMPS = 5.0, 4
_MOST_OPERATIONS = 200_000


def reach_near_paths(simulator: Simulator, points: Points, values: np.ndarray, steps: int) -> np.ndarray:
    """How far from `values` a path's value could be, within a box around the pilot paths. It may be NaN.

    It is 0 only if nothing is random.
    """
    equation = simulator.equation
    if not (equation.events or _pays_on_reflection(equation)) and not any(
        equation.terms[key].reads & {*equation.states} for key in _KEYS if key in equation.terms
    ):
        return np.zeros(len(points))
    states = pilot_for(simulator)(points, steps).state
    random = np.nan_to_num(np.ptp(states, axis=1), nan=1.0).any(axis=(1, 2))
    random |= any(event.rate or event.draws for event in equation.events)
    low, high = np.fmin.reduce(states, axis=(1, 2)), np.fmax.reduce(states, axis=(1, 2))
    reach = _reach(equation, points, values, np.stack([low - (high - low) / 2, high + (high - low) / 2]))
    if equation.jumps:
        # Probes cannot find a rare run of jumps, so nothing says that paths stay near the pilots.
        span = high - low
        for box in (np.stack([low - _FAR_JUMPS * span, high + _FAR_JUMPS * span]), _everywhere(equation, len(points))):
            wider = _reach(equation, points, values, box)
            reach = np.where(wider < 1e50, np.fmax(reach, wider), reach)
    return np.where(random, np.maximum(reach, LEAST), 0.0)


def _everywhere(equation: Equation, count: int) -> np.ndarray:
    return np.full((2, count, equation.dimension), 1e150) * np.array([-1, 1])[:, None, None]


def reach_anywhere(equation: Equation, point: np.ndarray, value: float) -> float:
    """The same over all states, which is not finite unless the functional is bounded."""
    reach = _reach(equation, point[None], np.array([value]), _everywhere(equation, 1)).item()
    return reach if reach < 1e50 else np.inf


def bound(reach: Any, paths: float) -> Any:
    """A standard error for what this many ordinary paths did not meet."""
    return np.where(reach > 0, np.maximum(_HITS_IN_A_STDERR * reach / paths, LEAST), reach)


def _reach(equation: Equation, points: Points, values: np.ndarray, box: np.ndarray) -> np.ndarray:
    """About how far from `values` a path's value could be that stays in the `box`: `[2, points, states]`."""
    keys = tuple(key for key in _KEYS if key in equation.terms)
    if (profile := profile_in_state(equation, keys, clock_moves=True)) is None:
        return np.full(len(points), np.nan)
    times = np.stack([0 * points[:, :1], points[:, :1]])
    ranges = dict(zip(keys, profile.ranges(points, np.concatenate([box, times], axis=-1)), strict=True))
    with np.errstate(all="ignore"):
        spread = {key: high - low for key, (low, high) in ranges.items()}
        reach = spread["initial"] + points[:, 0] * (spread.get("source", 0) + np.abs(values) * spread.get("killing", 0))
        if equation.events:
            reach += _reach_of_events(
                equation, points, np.concatenate([box, times], axis=-1), ranges["initial"], values
            )
        if _pays_on_reflection(equation):
            reach += _reach_of_reflection(equation, points, box, np.abs(ranges["initial"]).max(axis=0) + np.abs(values))
        if "inside" not in ranges:
            return reach
        # Either the wall may be what no path reached, or the end.
        fates = np.concatenate([ranges.get("boundary", 0 * ranges["initial"]), ranges["initial"]])
        return reach + np.where(ranges["inside"][0] > 0, 0.0, np.abs(fates - values).max(axis=0))


def _pays_on_reflection(equation: Equation) -> bool:
    return bool(equation.reflecting and (equation.reflecting.terms("flux") or equation.reflecting.terms("leak")))


def _reach_of_reflection(equation: Equation, points: Points, box: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What a leak could take of u, which has these `sizes`, and what flux adds over a push across the `box`."""
    walls = equation.reflecting
    assert walls

    def largest_flux(point: Array) -> Array:
        start = equation.start(point)
        gaps, gradients = walls.with_gradients(point, start, 0.0)
        feet = start - (gaps / (gradients * gradients).sum(axis=1))[:, None] * gradients
        return jnp.nanmax(jnp.abs(walls.at_feet("flux", lambda foot: equation.scope(point, foot, 0.0), feet)))

    fluxes = in_batches(jax.vmap(largest_flux), points.astype(float), sizes=[len(points)])
    return sizes * bool(walls.terms("leak")) + fluxes * np.linalg.norm(box[1] - box[0], axis=-1)


def _reach_of_events(
    equation: Equation, points: Points, box: np.ndarray, initial: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """What they could pay or cut off, other than on the paths that were seen. The `box` ends with the time."""
    reach = np.zeros(len(points))
    for event in equation.events:
        if (profile := _profile_of_event(event)) is None:
            return reach + np.nan
        normals = np.array([-_FAR_DRAW, _FAR_DRAW])[:, None, None] * np.ones((len(points), event.width))
        acts, paid = profile.ranges(points, np.concatenate([box, normals], axis=-1))
        if event.calendar is None:
            acts[0], paid = 0.0, np.stack([np.minimum(paid[0], 0), np.maximum(paid[1], 0)])
        dates = 1 if event.stop or event.calendar is None else equation.calendars[event.calendar].size
        reach += dates * (paid[1] - paid[0])
        if event.stop:
            reach += np.where(acts[0] == acts[1], 0.0, np.abs(values) + np.abs(initial).max(axis=0))
    return reach


@lru_cache(maxsize=128)
def _profile_of_event(event: Event) -> Profile | None:
    """Of whether it acts and of what it pays, as the state, the time and the normals of its draws move."""
    equation = event.equation

    def terms(point: Array, moving: Array) -> list[Array]:
        state, (elapsed,), normals = jnp.split(moving, [equation.dimension, equation.dimension + 1])
        scope = {**equation.scope(point, state, elapsed), **event.drawn(normals)}
        acts = event.holds(scope)
        return [acts.astype(float), jnp.where(acts, event.payment(scope), 0.0)]

    try:
        return Profile(terms, len(equation.columns), equation.dimension + 1 + event.width, _MOST_OPERATIONS)
    except TooLarge:
        return None


def mass_of_spikes(simulator: Simulator, points: Points, steps: int, paths: int) -> np.ndarray:
    """What spikes of `initial` and `source` could add to the mean, if they are too small for these paths to meet."""
    equation, found = simulator.equation, np.zeros(len(points))
    if equation.dimension > _MOST_DIMENSIONS:
        return found
    for key in {"initial", "source"} & equation.terms.keys():
        profile = profile_in_state(equation, (key,))
        if profile is None or not _can_spike(profile, equation.dimension):
            continue
        at_end, pilots = key == "initial", pilot_for(simulator)(points, steps).state
        for row, (point, states) in enumerate(zip(points, pilots, strict=True)):
            visited = states[:, LEGS] if at_end else states.reshape(-1, equation.dimension)
            chance, mass = _search(profile, np.append(point, point[0] if at_end else point[0] / 2), visited)
            if chance * paths * (1 if at_end else steps) < _SEEN:
                found[row] += mass * (1 if at_end else point[0]) * _CROWDING**equation.dimension
    return found


def _can_spike(profile: Profile, dimension: int) -> bool:
    """It takes a window of switches, or a curved argument of a jump, an exponential or a quotient."""
    jumps = [node for node in profile.switches if node.operation in JUMPS]
    # Beyond two states, quotients are common in payoffs and dear to search.
    peaking = ("exp", "div") if dimension <= 2 else ("exp",)
    bent = [*jumps, *(node for node in profile.shaping if node.operation in peaking)]
    return len(profile.switches) > (1 if jumps else 2) or not all(map(profile.has_straight_arguments, bent))


def _search(profile: Profile, fixed: np.ndarray, visited: np.ndarray) -> tuple[float, float]:
    """Branch and bound in the box around the `visited` states, for values far outside those that they have.

    Returns the share of the box where there may be such values, and the mean of their excess over all of it.
    """
    visited = visited[np.isfinite(visited).all(axis=1)]
    if not len(visited):
        return 0.0, 0.0

    def ranges(boxes: np.ndarray) -> np.ndarray:
        return profile.ranges(np.tile(fixed, (boxes.shape[1], 1)), boxes)[0]

    usual = ranges(np.stack([visited, visited]))[0]

    def excess(boxes: np.ndarray) -> np.ndarray:
        low, high = ranges(boxes)
        with np.errstate(all="ignore"):
            return np.maximum(high - usual.max(), usual.min() - low) - np.ptp(usual)

    boxes, cuts = np.stack([visited.min(axis=0), visited.max(axis=0)])[:, None], np.zeros(visited.shape[1], int)
    axes = np.flatnonzero(np.ptp(visited, axis=0) > 0)
    boxes = boxes[:, excess(boxes) > 0]
    while 0 < boxes.shape[1] <= _MOST_BOXES and axes.size and cuts.sum() < _MOST_CUTS:
        options = [halves[:, excess(halves) > 0] for halves in (_halved(boxes, axis) for axis in axes.tolist())]
        # The cut that rules out most, or else the one along the axis that has had the fewest.
        best = min(range(len(axes)), key=lambda option: (options[option].shape[1], cuts[axes[option]]))
        boxes, cuts[axes[best]] = options[best], cuts[axes[best]] + 1
    share, heights = 0.5 ** cuts.sum(), excess(boxes)
    # A pole shows in the paths' own tails.
    return share * len(heights), share * float(heights[np.isfinite(heights)].sum())


def _halved(boxes: np.ndarray, axis: int) -> np.ndarray:
    lower, upper = boxes.copy(), boxes.copy()
    lower[1, :, axis] = upper[0, :, axis] = boxes[:, :, axis].mean(axis=0)
    return np.concatenate([lower, upper], axis=1)

"""Bounds on what lies between the paths that were drawn, such as a payoff on a very narrow window."""

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation.layers import find_bumps, profile_in_state
from feynkac.estimation.pilot import LEGS, pilot_for
from feynkac.estimation.simulator import Simulator
from feynkac.simulation.graph import JUMPS
from feynkac.simulation.intervals import bounds_of
from feynkac.simulation.profiles import Cells, TooManyCells
from feynkac.simulation.timetable import Points

# After no hit in n paths, 3 / n bounds the chance with 95% confidence, which is two standard errors.
_HITS_IN_A_STDERR = 1.5
# What is too small for any float to tell from 0 is still not known to be 0.
LEAST = 1e-300


def bound_on_constant_samples(
    simulator: Simulator, points: Points, values: np.ndarray, steps: int, paths: int
) -> np.ndarray:
    """A standard error for points whose paths and probes all gave one value. It is 0 only if nothing is random.

    It is from the range that the functional's terms have over a box around the pilot paths.
    """
    equation = simulator.equation
    keys = tuple(key for key in ("initial", "source", "killing", "inside", "boundary") if key in equation.terms)
    if not any(equation.terms[key].reads & {*equation.states} for key in keys):
        return np.zeros(len(points))
    states, profile = pilot_for(simulator)(points, steps).state, profile_in_state(equation, keys)
    random = np.nan_to_num(np.ptp(states, axis=1), nan=1.0).any(axis=(1, 2))
    ranges = {}
    with np.errstate(all="ignore"):
        low, high = np.fmin.reduce(states, axis=(1, 2)), np.fmax.reduce(states, axis=(1, 2))
        ends = np.stack([low - (high - low) / 2, high + (high - low) / 2])
        for number, key in enumerate(keys):
            ranges[key] = np.full((2, len(points)), np.nan)
            if profile:
                entries, lines = list(profile.outputs[number].flat), np.arange(len(points))
                fixed = np.column_stack([points, points[:, 0] / 2])
                found = profile.bounds(fixed, ends, Cells(lines, 0.0 * lines, 1.0 + 0 * lines), entries)
                each = np.array([np.broadcast_arrays(lines, *bounds_of(entry, found))[1:] for entry in entries])
                ranges[key] = np.stack([each[:, 0].min(axis=0), each[:, 1].max(axis=0)])
        spreads = {key: high - low for key, (low, high) in ranges.items()}
        reach = spreads["initial"] + points[:, 0] * (
            spreads.get("source", 0) + np.abs(values) * spreads.get("killing", 0)
        )
        if "inside" in ranges:
            at_wall = np.abs(ranges.get("boundary", np.zeros((2, 1))) - values).max(axis=0)
            reach += np.where(ranges["inside"][0] > 0, 0.0, at_wall)
    if (unknown := random & ~np.isfinite(reach)).any():
        row = unknown.argmax()
        raise NumericalError(
            f"all {paths:,} paths give {values[row]:g} at {equation.box.describe(points[row])}, and nothing bounds "
            "what they did not reach; widen what initial or the walls single out, or use more paths"
        )
    return np.where(random, np.maximum(_HITS_IN_A_STDERR * reach / paths, LEAST), 0.0)


def mass_of_spikes(simulator: Simulator, points: Points, steps: int, paths: int) -> np.ndarray:
    """What spikes of the initial function add to the mean, if they are too narrow for that many paths to meet.

    They are looked for between the ends of pilot paths, which can work only in few dimensions.
    """
    equation, found = simulator.equation, np.zeros(len(points))
    profile = profile_in_state(equation, ("initial",)) if equation.dimension <= 2 else None
    if profile is None:
        return found
    window = len(profile.switches) > 2 or (
        len(profile.switches) > 1 and any(s.operation in JUMPS for s in profile.switches)
    )
    if not (window or not all(map(profile.has_straight_arguments, profile.shaping))):
        return found
    last = pilot_for(simulator)(points, steps).state[:, :, LEGS]
    ends = np.stack([last, np.roll(last, 1, axis=1)]).reshape(2, -1, equation.dimension)
    fixed = np.repeat(np.column_stack([points, points[:, 0]]), last.shape[1], axis=0)
    try:
        cells = profile.cells(fixed, ends, 256)
    except TooManyCells:
        return found  # A fast wave, which every path meets.
    (bumps,) = find_bumps(profile, fixed, ends, cells, list(profile.outputs[0].flat))
    return np.where(bumps.width * paths < 32, bumps.height * bumps.width, 0.0).reshape(len(points), -1).max(axis=1)

"""What paths cost in time. Nothing is timed, so that plans are repeatable."""

import math
from functools import lru_cache

import jax
import numpy as np

from feynkac.hardware import Hardware
from feynkac.precision import precision
from feynkac.problem.equation import Equation
from feynkac.problem.sampling import mixed_points
from feynkac.simulation.jumps import MAX_JUMPS, rates_at
from feynkac.simulation.paths import Parts
from feynkac.simulation.structure import UNBIASED

_OPERATIONS_A_NORMAL = 4
_SECONDS_A_NORMAL = 8e-9
# Up to this many states, a step is rewritten on single numbers, which vectorises better.
_FEW_STATES = 16
_USUAL_STEPS = 16
_NANOSECONDS_A_BARE_JUMP = 2


def step_seconds(parts: Parts, double: bool, hardware: Hardware) -> float:
    """About what one step of one path takes on one core or GPU."""
    work = parts.work + _OPERATIONS_A_NORMAL * parts.noise.width
    nanoseconds = 2 + work * (0.14 if parts.equation.dimension <= _FEW_STATES else 0.4)
    if parts.equation.jumps:
        steps = 1 if parts.order == UNBIASED and not parts.dated else _USUAL_STEPS
        jumps = float(np.quantile(expected_jumps(parts.equation), 0.9)) / steps
        # Paths that run together all wait for the one that has the most.
        rounds = 2 + jumps + 3 * math.sqrt(jumps)
        nanoseconds += rounds * (_NANOSECONDS_A_BARE_JUMP if parts.jumps_commute else nanoseconds)
    return 1e-9 * nanoseconds * (2 if double else 1) / hardware.path_speed


def noise_seconds(parts: Parts, hardware: Hardware) -> float:
    """About what it takes to draw one step's normals for a path that shares them with no other."""
    return _SECONDS_A_NORMAL * parts.noise.parts * parts.noise.width / hardware.path_speed


@lru_cache(maxsize=16)
def expected_jumps(equation: Equation) -> np.ndarray:
    """On the paths of some points all over the box, by their rates at the start. Without a horizon, in a stage."""
    if equation.stationary:
        return np.ones(1)

    def expected(point: jax.Array) -> jax.Array:
        return point[0] * rates_at(equation, equation.scope(point, equation.start(point), point[0] / 2)).sum()

    with precision(True):
        counts = jax.jit(jax.vmap(expected))(mixed_points(equation.box, 1024, np.random.default_rng(0)).astype(float))
    return np.clip(np.nan_to_num(np.asarray(counts)), 0, MAX_JUMPS)

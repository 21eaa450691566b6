"""What paths cost in time. Nothing is timed, so that plans are repeatable."""

from feynkac.hardware import Hardware
from feynkac.simulation.paths import Parts

_OPERATIONS_A_NORMAL = 4
_SECONDS_A_NORMAL = 8e-9
# Up to this many states, a step is rewritten on single numbers, which vectorises better.
_FEW_STATES = 16


def step_seconds(parts: Parts, double: bool, hardware: Hardware) -> float:
    """About what one step of one path takes on one core or GPU."""
    work = parts.work + _OPERATIONS_A_NORMAL * parts.noise.width
    nanoseconds = 2 + work * (0.14 if parts.equation.dimension <= _FEW_STATES else 0.4)
    return 1e-9 * nanoseconds * (2 if double else 1) / hardware.path_speed


def noise_seconds(parts: Parts, hardware: Hardware) -> float:
    """About what it takes to draw one step's normals for a path that shares them with no other."""
    return _SECONDS_A_NORMAL * parts.noise.parts * parts.noise.width / hardware.path_speed

"""What can still be said of a mean when importance sampling has not found the paths that carry it."""

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation import blind_spots
from feynkac.estimation.importance import UNPUSHED, Mixture, tail_index
from feynkac.estimation.measurement import Measurement
from feynkac.estimation.simulator import Simulator

# With a heavier tail, a mean settles so slowly that it cannot be told from one that does not exist.
_LEAST_TAIL_INDEX = 1.3
# A value counts as growing without bound at this many times its range around ordinary paths.
_FAR_BEYOND = 10


def bound_on_the_rest(
    simulator: Simulator,
    point: np.ndarray,
    steps: int,
    found: Measurement,
    mixture: Mixture,
    probed_mass: float,
    rng: np.random.Generator,
) -> float:
    """A standard error for what a point's measurement lacks. Only paths that were not pushed say how rare that is."""
    u, seen = found.u.item(), (found.most - found.least).item()
    reach = blind_spots.reach_anywhere(simulator.equation, point, u)
    if not np.isfinite(reach):
        near = blind_spots.reach_near_paths(simulator, point[None], found.u[0], steps).item()
        # Heavy weights alone, on values that stay in bounds, are a poor proposal and no infinite mean.
        grows = not seen <= _FAR_BEYOND * max(near, abs(mixture.centre)) < np.inf
        if grows and tail_index(simulator, point, steps, found.layout, mixture, rng) < _LEAST_TAIL_INDEX:
            raise NumericalError(
                f"the mean rests on a handful of paths at {simulator.equation.box.describe(point)}, even with "
                "importance sampling: its tail is so heavy that it is infinite or nearly so"
            )
        reach = 0.0 if grows else max(near, seen)
    bound = float(blind_spots.bound(reach, found.paths * UNPUSHED))
    if probed_mass:
        # Probes have met it. It is taken to lie no nearer than 1 / √2 of their distance.
        estimate = max(probed_mass, abs(u - mixture.centre), found.noise.item(), found.bias.item())
        bound = min(bound, np.sqrt(reach * estimate))
    # A heavy tail has more to come than its largest path so far.
    return max(bound + 2 * found.largest.item(), 0.0 if seen else probed_mass, blind_spots.LEAST)

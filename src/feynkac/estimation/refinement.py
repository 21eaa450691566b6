"""Raising the steps and paths of queries until their errors are small enough, and true."""

import logging
from itertools import count
from typing import Any

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation import blind_spots, tails
from feynkac.estimation.failed_search import bound_on_the_rest
from feynkac.estimation.failures import check_curable, explain_failure
from feynkac.estimation.importance import Mixture, fit_mixture
from feynkac.estimation.measurement import REPLICATES, ROUNDING, STUDENT, Measurement, measure
from feynkac.estimation.resolution import MAX_STEPS, resolution
from feynkac.estimation.simulator import Groups, Layout, Simulator

log = logging.getLogger("feynkac")

MAX_PATHS = 2**31

# With a given number of paths, a bias that remains after this many steps is reported instead of removed.
_PATIENCE = 256
_MOST_STEPS = 4 * MAX_STEPS
_WORK_AT_ONCE = 2**18
# Under importance sampling, paths are raised until the error is this share of what they add, or cost this much.
_RARE_SHARE, _RARE_SECONDS, _RARE_PATHS = 0.03, 4.0, 512
# How often they are raised while a few of them still carry the mean.
_RARE_ATTEMPTS = 2


class Refinement:
    """Of runs of points `[runs, length, columns]`, each of which shares its paths. Results are `[runs, length]`."""

    def __init__(
        self,
        simulator: Simulator,
        runs: Groups,
        paths: int,
        tolerance: np.ndarray | None,
        fixed_steps: int | None,
        rng: np.random.Generator,
    ):
        """`paths` is for each replicate."""
        self.simulator, self.runs, self.points, self.tolerance, self.rng = simulator, runs, runs[:, 0], tolerance, rng
        self.adaptive = fixed_steps is None and not simulator.unbiased
        self.paths, self.steps = np.full(len(runs), paths), np.full(len(runs), fixed_steps or 1)
        self.order = np.full(len(runs), float(simulator.order))
        if self.adaptive:
            needed = resolution(simulator, self.points)
            self.steps, self.order = 4 * np.maximum(needed.steps, 2), needed.order
        elif simulator.timetable.uneven:
            self.steps = np.maximum(self.steps, simulator.timetable.fewest_steps(self.points))
        self.u, self.stderr = np.zeros((2, *runs.shape[:2]))
        self.unseen, self._beyond = np.zeros((2, *runs.shape[:2]))
        """A bound on what no path has seen, which ends up in `stderr`, and what probes found."""
        self._probed = np.zeros(len(runs), bool)

    def spend_at_most(self, seconds: float, fewest: int) -> None:
        """Halve the paths of each run, down to the `fewest`, until its first measurement takes no longer."""
        for row in np.flatnonzero(self._seconds(slice(None)) > seconds):
            while self._seconds(row) > seconds and self.paths[row] * REPLICATES > fewest:
                self.paths[row] //= 2

    def run(self) -> None:
        pending, rare = np.ones(len(self.runs), bool), []
        while pending.any():
            rows = self._next_rows(np.flatnonzero(pending))
            found = self._measure(rows, None)
            is_rare = self._is_rare(rows, found)
            rare += [(row, found.layout) for row in rows[is_rare]]
            pending[rows] = ~self._adjust(rows, found, is_rare)
        for row, layout in rare:
            self._sample_by_importance(row, layout)
        self.stderr = np.hypot(self.stderr, self.unseen)

    def _next_rows(self, pending: np.ndarray) -> np.ndarray:
        """The finest first and a few at a time, so that one point shows an explosion before all have paid for it."""
        lead = pending[self.steps[pending].argmax()]
        alike = (self.paths[pending] == self.paths[lead]) & (self.steps[pending] == self.steps[lead])
        return pending[alike][: max(1, _WORK_AT_ONCE // (self.paths[lead] * self.steps[lead]))]

    def _grids(self, row: int) -> list[int]:
        steps = int(self.steps[row])
        return [steps, steps // 2, steps // 4] if self.adaptive else [steps]

    def _measure(self, rows: np.ndarray, mixture: Mixture | None) -> Measurement:
        paths, grids = int(self.paths[rows[0]]), self._grids(rows[0])
        return measure(self.simulator, self.runs[rows], paths, grids, self.order[rows], self.rng, mixture)

    def _is_rare(self, rows: np.ndarray, found: Measurement) -> np.ndarray:
        """Which runs need importance sampling. What it cannot help with goes into `unseen`."""
        few = found.rests_on_few
        fresh = ~self._probed[rows] & np.isfinite(found.u + found.bias).all(axis=1)
        self._probed[rows[fresh]] = True
        beyond = np.zeros_like(found.u)
        if fresh.any():
            beyond[fresh] = self._look_beyond(rows[fresh], found, fresh)
            self._beyond[rows] = np.maximum(self._beyond[rows], beyond)
        if self.runs.shape[1] == 1:
            lost = beyond < ROUNDING * np.abs(found.u)
            self.unseen[rows] += np.where(lost, beyond, 0.0)
            # Where the grids are still far apart, steps come first, and the probes are run again on finer ones.
            too_coarse = (found.bias_is_clear & (found.bias > 1000 * np.maximum(found.largest, beyond)))[:, 0]
            rare = (few | ((beyond > found.noise / 2) & ~lost))[:, 0]
            self._probed[rows[rare & too_coarse]] = False
            return rare & ~too_coarse
        # Shared paths cannot be pushed to suit each of their points.
        self.unseen[rows] = np.fmax(self.unseen[rows], beyond + np.where(few, 2 * found.largest, 0.0))
        return np.zeros(len(rows), bool)

    def _look_beyond(self, rows: np.ndarray, found: Measurement, part: np.ndarray) -> np.ndarray:
        """What probes find for these rows, which are that `part` of the measurement's."""
        simulator, runs, grids = self.simulator, self.runs[rows], self._grids(rows[0])
        paths, least, most = found.paths, found.least[part], found.most[part]
        limits = (least, most), found.noise[part] / 2, runs.shape[1]
        beyond = tails.unseen_mass(simulator, runs, [grids[-1], grids[0]], paths, found.layout, *limits)
        unseen, steps = np.zeros(beyond.shape), grids[-1]
        constant = (least == most) & (beyond == 0) & (runs[..., 0] > 0)
        if constant.any():
            unseen[constant] = self._bound_on_unreached(runs[constant], least[constant], steps, paths)
            if (unseen > blind_spots.LEAST).any():
                where = simulator.equation.box.describe(runs[unseen > blind_spots.LEAST][0])
                log.warning("All paths gave one value at %s, so its stderr is a bound on what they missed.", where)
        if (varying := least < most).any():
            unseen[varying] = blind_spots.mass_of_spikes(simulator, runs[varying], steps, paths)
        self.unseen[rows] = unseen
        return beyond

    def _bound_on_unreached(self, points: np.ndarray, values: np.ndarray, steps: int, paths: int) -> np.ndarray:
        bounds = blind_spots.bound(blind_spots.reach_near_paths(self.simulator, points, values, steps), paths)
        if not np.isfinite(bounds).all():
            row = np.isfinite(bounds).argmin()
            raise NumericalError(
                f"all paths give {values[row]:g} at {self.simulator.equation.box.describe(points[row])}, and nothing "
                "bounds what they did not reach; widen what initial or the walls single out, or use more paths"
            )
        return bounds

    def _adjust(self, rows: np.ndarray, found: Measurement, set_aside: np.ndarray) -> np.ndarray:
        """Record a measurement, and raise the steps or paths of the rows that need it. Returns which are done."""
        self.u[rows], self.stderr[rows] = found.u, np.hypot(found.noise, found.bias)
        failed = ~np.isfinite(self.stderr[rows]).all(axis=1) & ~set_aside
        if failed.any():
            self._check_failure(rows[failed.argmax()])
        if self.tolerance is None and not self.adaptive:
            return np.ones(len(rows), bool)
        if self.tolerance is None:
            finer, excess = self._against_noise(rows, found)
            more = np.zeros(len(rows), bool)
        else:
            finer, excess, more = self._against_tolerance(rows, found, failed | set_aside)
        finer &= ~set_aside
        if (stuck := finer & (self.steps[rows] >= _MOST_STEPS)).any():
            row, bias = rows[stuck.argmax()], found.bias[stuck.argmax()].max()
            raise NumericalError(
                f"the time-step bias is still {bias:.2g} with {self.steps[row]} steps at {self._where(row)}: "
                "the equation explodes, or the tolerance is too small"
            )
        finer |= failed
        factors = np.where(excess.max(axis=1) < 2 ** self.order[rows], 2, 4)
        self.steps[rows[finer]] = np.minimum(self.steps[rows] * factors, _MOST_STEPS)[finer]
        return ~finer & ~more

    def _check_failure(self, row: int) -> None:
        steps = int(self.steps[row])
        if not self.adaptive or steps >= MAX_STEPS:
            raise explain_failure(self.simulator, self.points[row], steps)
        check_curable(self.simulator, self.points[row], steps, MAX_STEPS)

    def _against_noise(self, rows: np.ndarray, found: Measurement) -> tuple[np.ndarray, np.ndarray]:
        """Which runs need finer steps for their bias to be under half their noise, and by what factor it is over."""
        size, noise, bias = np.abs(found.u), found.noise, found.bias
        settled = (bias <= 0.01 * size + noise) & (self.steps[rows, None] >= _PATIENCE)
        settled |= (bias <= 0.002 * (found.most - found.least)) & (self.steps[rows, None] >= _MOST_STEPS)
        coarse = found.bias_is_clear & (bias > noise / 2 + 1e-9 * size) & ~settled
        return coarse.any(axis=1), 2 * bias / np.maximum(noise, 1e-300)

    def _against_tolerance(
        self, rows: np.ndarray, found: Measurement, passed_over: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same against a third of the tolerance. The other runs that miss it get more paths."""
        assert self.tolerance is not None
        tolerance = self.tolerance[rows]
        shortfalls = (STUDENT * np.hypot(found.noise, self.unseen[rows]) + found.bias) / tolerance
        excess = 3 * found.bias / tolerance
        finer = ((shortfalls > 1) & found.bias_is_clear & (excess > 1)).any(axis=1)
        more = (shortfalls > 1).any(axis=1) & ~finer & ~passed_over
        shortfall = shortfalls[more].max(axis=1)
        if (hopeless := self.paths[rows[more]] * REPLICATES * shortfall > MAX_PATHS).any():
            row = rows[more][hopeless.argmax()]
            raise NumericalError(
                f"a tolerance of {self.tolerance[row, 0]:g} needs more than {MAX_PATHS:,} paths at {self._where(row)}; "
                "allow a larger one"
            )
        self.paths[rows[more]] *= 2 ** np.clip(np.ceil(2 * np.log2(shortfall)), 1, 4).astype(int)
        # What paths could not see may show with more of them.
        self._probed[rows[more & self.unseen[rows].any(axis=1)]] = False
        return finer, excess, more

    def _sample_by_importance(self, row: int, layout: Layout) -> None:
        rows, paths = np.array([row]), int(self.paths[row]) * REPLICATES
        mixture = fit_mixture(self.simulator, self.points[row], int(self.steps[row]), paths, layout, self.rng)
        if self._seconds(row) * _RARE_PATHS / self.paths[row] < _RARE_SECONDS:
            self.paths[row] = max(self.paths[row], _RARE_PATHS)
        for attempt in count():
            found = self._measure(rows, mixture)
            failed = found.rests_on_few.item() or found.least.item() == found.most.item()
            noise, added = found.noise.item(), abs(found.u.item() - mixture.centre)
            # So small a share of a path's own value is not worth a second round.
            tiny = max(added, self._beyond[row].item()) < ROUNDING**2 * min((found.most - found.least).item(), 1)
            spent = 4 * self._seconds(row) > _RARE_SECONDS or tiny
            if failed and (spent or attempt >= _RARE_ATTEMPTS):
                break
            if not failed:
                steps, done = self.steps[row], self._adjust(rows, found, np.zeros(1, bool)).item()
                if not done and (self.tolerance is not None or not spent):
                    continue
                self.steps[row] = steps
                # Where signs cancel, a mean near its centre has no relative error to reach.
                if spent or self.tolerance is not None or not noise > _RARE_SHARE * added > 0.1 * noise:
                    break
            self.paths[row] *= 4
        if failed:
            self._settle_for_bound(row, found, mixture)

    def _settle_for_bound(self, row: int, found: Measurement, mixture: Mixture) -> None:
        simulator, point, steps = self.simulator, self.points[row], int(self.steps[row])
        self.u[row], self.stderr[row] = found.u[0], np.hypot(found.noise, found.bias)[0]
        if not np.isfinite(self.stderr[row]).all():
            raise explain_failure(simulator, point, steps)
        self.unseen[row] += bound_on_the_rest(simulator, point, steps, found, mixture, self._beyond[row, 0], self.rng)
        if self.tolerance is not None and 2 * np.hypot(self.unseen, self.stderr)[row] > self.tolerance[row]:
            raise NumericalError(
                f"a tolerance of {self.tolerance[row, 0]:g} cannot be met at {self._where(row)}: too few paths reach "
                f"what the mean rests on, and that could be {2 * self.unseen[row, 0]:.2g}; allow a larger one"
            )

    def _seconds(self, rows: Any) -> Any:
        """By the cost model, for one measurement."""
        steps = self.steps[rows] * (1.75 if self.adaptive else 1)
        return steps * self.paths[rows] * REPLICATES * self.simulator.sample_seconds

    def _where(self, row: int) -> str:
        return self.simulator.equation.box.describe(self.points[row])

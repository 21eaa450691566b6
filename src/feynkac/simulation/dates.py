"""The dates of events on many points' paths, worked out before any path is run."""

import jax
import numpy as np
from jaxtyping import Float

from feynkac.batches import in_batches
from feynkac.errors import FeynkacError
from feynkac.problem.equation import Equation
from feynkac.simulation.profiles import Cells

Points = Float[np.ndarray, "points columns"]
Due = Float[np.ndarray, "cells calendars"]
"""Each calendar's date at the end of each cell, as it was written. NaN where it has none."""


class Dates:
    def __init__(self, equation: Equation):
        self.equation = equation
        self._written = [jax.jit(jax.vmap(calendar.written)) for calendar in equation.calendars]
        sizes = [calendar.size for calendar in equation.calendars]
        self._owners = np.repeat(np.arange(len(sizes)), sizes)

    def cut(self, points: Points, horizons: np.ndarray, cells: Cells) -> tuple[Cells, Due]:
        """These cells of the points' paths, cut again on each date that counts."""
        tolerance = self.equation.date_tolerance(points.dtype)
        written, elapsed = map(np.hstack, zip(*self._by_calendar(points, horizons), strict=True))
        others = np.full((len(points), np.bincount(cells.line).max()), np.inf)
        others[cells.line, cells.ranks] = cells.high * horizons[cells.line]
        times = np.hstack([elapsed, others])
        order = np.argsort(times, axis=1, kind="stable")
        times = np.take_along_axis(times, order, axis=1)
        with np.errstate(invalid="ignore"):
            fresh = np.isfinite(times) & (np.diff(times, axis=1, prepend=-np.inf) > tolerance)
        line, cell = np.nonzero(fresh)[0], np.cumsum(fresh).reshape(fresh.shape) - 1
        last = np.append(np.diff(line) > 0, True)
        high = np.where(last, 1.0, times[fresh] / np.maximum(horizons[line], 1e-300))

        due = np.full((len(line), len(self._written)), np.nan)
        rows, columns = np.nonzero(np.isfinite(times) & (order < len(self._owners)))
        dates = order[rows, columns]
        due[cell[rows, columns], self._owners[dates]] = written[rows, dates]
        return Cells(line, np.where(np.roll(last, 1), 0.0, np.roll(high, 1)), high), due

    def first(self, points: Points, horizons: np.ndarray) -> tuple[np.ndarray, Due]:
        """For each point, the time to its next date or else to its horizon, and what is then due."""
        tolerance, rows, nearest = self.equation.date_tolerance(points.dtype), np.arange(len(points)), []
        for written, elapsed in self._by_calendar(points, horizons):
            elapsed = np.where(elapsed > tolerance, elapsed, np.inf)
            columns = elapsed.argmin(axis=1)
            nearest.append((written[rows, columns], elapsed[rows, columns]))
        written, elapsed = np.transpose(nearest, (1, 2, 0))
        waits = np.minimum(elapsed.min(axis=1), horizons)
        return waits, np.where(elapsed <= waits[:, None] + tolerance, written, np.nan)

    def _by_calendar(self, points: Points, horizons: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Its dates in order, as written and as times since the start. Those are infinite if they do not count."""
        found, spent = [], np.reshape(self.equation.spent(points.T), (-1, 1))  # type: ignore[arg-type]
        for calendar, compute in zip(self.equation.calendars, self._written, strict=True):
            if calendar.fixed is None:
                written = np.sort(in_batches(compute, points.astype(float), sizes=[1, 64, 1024]), axis=1)
            else:
                written = np.broadcast_to(np.sort(calendar.fixed), (len(points), calendar.size))
            if not (finite := np.isfinite(written).all(axis=1)).all():
                where = self.equation.box.describe(points[finite.argmin()])
                raise FeynkacError(f"{calendar.dates.place}: the dates are not finite at {where}")
            written = written[:, ::-1] if calendar.as_time_left else written
            elapsed = calendar.elapsed(written, horizons[:, None], spent)
            counts = self.equation.counts(elapsed, horizons[:, None], points.dtype)
            elapsed = np.where(counts, np.minimum(elapsed, horizons[:, None]), np.inf)
            found.append((written, _apart(elapsed, 2 * self.equation.date_tolerance(points.dtype))))
        return found


def _apart(elapsed: np.ndarray, least: float) -> np.ndarray:
    """A date that a calendar lists twice counts twice, as two that come ever closer do. So the first moves a little."""
    steps = least * np.arange(elapsed.shape[1])
    latest = np.minimum.accumulate((elapsed - steps)[:, ::-1], axis=1)[:, ::-1] + steps
    return np.where(np.isfinite(elapsed) & (latest < elapsed - least / 4), np.maximum(latest, 0.0), elapsed)

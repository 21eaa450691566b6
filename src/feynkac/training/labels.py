"""Training data: fresh points with simulated values, in chunks that depend only on the seed and their number."""

from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac import hardware
from feynkac.cores import WORKERS
from feynkac.estimation.failures import explain_failure
from feynkac.estimation.simulator import simulator_for
from feynkac.model.record import Labels
from feynkac.problem.equation import Equation
from feynkac.problem.region import Draw, draw_many_inside
from feynkac.problem.sampling import mixed_points
from feynkac.training.team import Team

# Points that share one draw of noise. Sharing saves drawing it, and costs little while a batch has several draws.
_SHARING = 32
_MOST_STEPS = 32
# These keep a chunk's memory small, and its time short enough to meet a deadline.
_MOST_NUMBERS = 2**22
_MOST_SECONDS = 0.4


class Chunk(NamedTuple):
    points: Any
    values: Any
    masses: Any
    """Each value's weight in a mean or a loss."""
    readings: Any = None
    """What the form works out for each point without the network."""


def network_seconds(weights: int) -> float:
    """About what training takes for one point, on one core or GPU."""
    return 1e-9 * (1000 + weights / 2) / hardware.current().network_speed


class LabelSource:
    def __init__(
        self,
        equation: Equation,
        labels: Labels,
        batch: int,
        weights: int = 0,
        devices: int = 1,
        sampler: Draw = mixed_points,
        plain_paths: bool = False,
        restrike: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None,
    ):
        """The batch is shared out among the devices, rounded up to whole runs of points. See also `Recipe`.

        `restrike` moves the points of a chunk, in none but the columns in which those of a run may differ.
        """
        self.sampler, self.plain_paths, self._restrike = sampler, plain_paths, restrike
        batch = -(-batch // (devices * labels.reuse)) * labels.reuse
        self.equation, self.labels, self.batch = equation, labels, batch
        self.simulator = simulator = simulator_for(equation, labels.scheme, labels.double)
        self.sharing = 1 if plain_paths else min(max(_SHARING, 16 * labels.reuse), batch & -batch)
        path_steps = labels.paths * labels.time_steps
        numbers = 3 * len(equation.columns) + path_steps * simulator.noise.parts * simulator.noise.width // self.sharing
        seconds = path_steps * simulator.seconds / labels.reuse + network_seconds(weights)
        most = min(_MOST_NUMBERS * simulator.hardware.memory // numbers, _MOST_SECONDS // seconds)
        self.steps = int(np.clip(most // batch, 1, _MOST_STEPS))
        """Optimiser steps that one chunk serves."""
        self.size = self.steps * batch

    def draw(self, draw: Draw, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points in runs that can reuse one set of paths."""
        equation, reuse = self.equation, self.labels.reuse
        points = draw_many_inside(equation, draw, count // reuse, rng)
        if reuse > 1:
            points, own = np.repeat(points, reuse, axis=0), self.simulator.parts.sharing.columns
            points[:, own] = draw(equation.box, count, rng)[:, own]
        return points

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> Chunk:
        """One label for each of a chunk's points, as `draw` orders them."""
        steps, reuse = self.labels.time_steps, self.labels.reuse
        groups = points.reshape(-1, self.sharing, points.shape[-1])
        # A rare path can outrun a step that suits all others. Shorter steps tell that from a true explosion.
        largest = 0.0
        for factor in (1,) if self.simulator.unbiased else (1, 2, 8):
            found = self.simulator.labels(groups, self.labels.paths, factor * steps, rng, reuse, self.plain_paths)
            values, masses = found[0].reshape(len(points), *self.equation.shape), np.ravel(found[1])
            sizes = np.abs(values, dtype=float)
            wild = ~np.isfinite(values)
            # A sharp peak of the solution is as high with shorter steps, where a blown-up path is not.
            if not wild.any() and not self.simulator.unbiased and not largest / 100 < sizes.max() < 100 * largest:
                usual, largest = np.quantile(sizes, 0.99, axis=0), sizes.max()
                wild = (sizes / 1e6 > usual) & (usual > 0)
            if not wild.any():
                return Chunk(points, values, masses)
        row, output = np.argwhere(wild.reshape(len(points), -1))[0]
        simulator = simulator_for(self.equation.outputs[output], self.labels.scheme, self.labels.double)
        raise explain_failure(simulator, points[row], factor * steps)

    def chunk(self, seed: int, number: int, rank: int = 0) -> Chunk:
        """Labelled points, with leading axes `[steps, batch]`. Each device's rank has points and noise of its own."""
        rng = np.random.default_rng([seed, 1, number, rank])
        points = self.draw(self.sampler, self.size, rng)
        points = (self._restrike(points, rng) if self._restrike else points).astype(self.simulator.dtype)
        return jax.tree.map(lambda a: a.reshape(self.steps, self.batch, *a.shape[1:]), self.simulate(points, rng))

    def stream(
        self, seed: int, first: int, team: Team, read: Callable[[np.ndarray], Any]
    ) -> Generator[tuple[Chunk, ...], None, None]:
        """From number `first` on, a chunk for each own device, made ahead on other threads while the network trains.

        This thread makes a chunk itself whenever it would have to wait, so every core has one job at a time.
        """
        devices = len(team.own)

        def make(job: int) -> Chunk:
            rank = team.own[job % devices]
            # The first device is left unnamed, so that what planning has compiled for it is used.
            with jax.default_device(team.devices[rank]) if job % devices else nullcontext():
                chunk = self.chunk(seed, job // devices, rank)
                return chunk._replace(readings=read(chunk.points))

        def take(job: int) -> Chunk:
            for later in range(job + len(ahead), job + 2 * max(WORKERS, devices) + 1):
                ahead[later] = pool.submit(make, later)
            for later, future in ahead.items():
                if not ahead[job].done() and future.cancel():
                    ahead[later] = Future()
                    ahead[later].set_result(make(later))
            return ahead.pop(job).result()

        pool = ThreadPoolExecutor(max(WORKERS - 1, devices))
        ahead: dict[int, Future[Chunk]] = {}
        try:
            for job in count(first * devices, devices):
                yield tuple(take(job + device) for device in range(devices))
        finally:
            pool.shutdown(cancel_futures=True)

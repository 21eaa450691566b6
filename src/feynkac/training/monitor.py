"""A cheap running estimate of the error, from labels alone."""

import math

import jax
import numpy as np

from feynkac.batches import padded
from feynkac.estimation.steps import robust_scale
from feynkac.networks.protocol import Weights
from feynkac.problem.sampling import uniform_points
from feynkac.training.descent import Descent
from feynkac.training.labels import LabelSource

_POINTS = 128


class Monitor:
    """Fixed points, whose simulated values are refined by one more chunk of labels at each reading.

    It shares the labels' time steps, so it does not see their bias. The final validation does.
    """

    def __init__(self, source: LabelSource, descent: Descent, seed: int):
        self.source, self.descent, self.rng = source, descent, np.random.default_rng([seed, 3])
        count = max(source.sharing, min(_POINTS, source.size // source.sharing // 2 * source.sharing))
        self.points = source.draw(uniform_points, count, self.rng).astype(source.simulator.dtype)
        # In the shape of a chunk, for which reading is compiled anyway.
        readings = descent.read(padded(self.points, source.size).reshape(source.steps, source.batch, -1))
        self._readings = jax.tree.map(lambda each: np.reshape(each, (source.size, *each.shape[2:]))[:count], readings)
        self.origin, self.sums, self.replicates = np.zeros(1), np.zeros((3, count, math.prod(source.equation.shape))), 0

    def read(self, weights: Weights) -> float:
        """The scaled error of the worst output, or the least that the labels so far could show."""
        predicted = (
            self.descent.predict(weights, self.points, self._readings).astype(float).reshape(len(self.points), -1)
        )
        size, count = self.source.size, len(self.points)
        for _ in range(1 if self.replicates else 2):
            chunk = self.source.simulate(padded(self.points, size), self.rng)
            values, masses = (
                part[: size - size % count].reshape(size // count, count, -1).astype(float) for part in chunk[1:3]
            )
            self.origin = self.origin if self.replicates else values[0]
            self.sums += [(masses * (values - self.origin) ** power).sum(axis=0) for power in range(3)]
            self.replicates += len(values)
        mean, square = self.sums[1:] / self.sums[0]
        noise = np.mean(square - mean**2, axis=0) / (self.replicates - 1)
        excess = np.mean((predicted - self.origin - mean) ** 2, axis=0) - noise
        scales = [robust_scale(values) or 1.0 for values in (self.origin + mean).T]
        return float(np.max(np.sqrt(np.maximum(np.maximum(excess, noise / 4), 0.0)) / scales))

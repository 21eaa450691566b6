"""Reflecting walls in the local form.

Where `initial` does not meet a wall's condition, u bends to it in a layer that grows like the root of t. The network is
told each layer's shape and gives its height. Training holds u to the condition itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.covariance import totals
from feynkac.model.form import bell
from feynkac.model.frame import Frame
from feynkac.model.outlook import Outlook
from feynkac.model.walls import WallScales, gaps_and_gradients
from feynkac.problem.operations import normal_cdf
from feynkac.problem.walls import ByWall

# Of so many walls that are not pooled, each layer is a feature.
_MOST_FEATURES = 128


class Layers(NamedTuple):
    distances: ByWall
    """In standard deviations over the point's time."""
    pushes: ByWall
    """The mean local time of a Brownian motion on each wall, which is about 1 at most."""


@dataclass(frozen=True)
class ReflectingWalls(WallScales):
    def layers(self, outlook: Outlook, frame: Frame) -> Layers:
        assert outlook.equation.reflecting
        gaps, gradients = gaps_and_gradients(outlook, outlook.equation.reflecting.gaps, outlook.start.mean)
        variances = self._variances(jnp.maximum(gaps, 0.0), gradients, outlook.noise_on_the_way.times(gradients))
        time, age = self._time(outlook, frame)
        distances = jnp.where(np.array(self.vols) > 0, jnp.clip(gaps / jnp.sqrt(variances * time), -1, 12), 12.0)
        return Layers(
            distances, age * (bell(distances) - np.sqrt(2 * np.pi).item() * distances * normal_cdf(-distances))
        )

    def features(self, layers: Layers, pooled: int) -> tuple[list[Array], list[Float[Array, " pooled"]]]:
        """Those of the point, and those of each component."""
        by_wall = [layers.pushes, jnp.tanh(layers.distances)]
        if self.heads == len(self.vols):
            return by_wall, []
        if self._is_by_component(pooled):
            return [totals(layers.pushes)], [row for each in by_wall for row in each.reshape(-1, pooled)]
        return [layers.pushes if len(self.vols) <= _MOST_FEATURES else totals(layers.pushes)], []

"""A network that cannot tell the order of exchangeable components, and so learns as much from each as from all.

One small network reads each component's own features, beside those of the point. The Multilevel network then reads
the logarithms of the means of its outputs' exponentials. These span means, sums of powers and soft extremes.
"""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.networks.multilevel import Multilevel
from feynkac.networks.protocol import Weights

# Of the small network. Its cost is that of a layer for every component.
_WIDTH = 16


@dataclass(frozen=True)
class Pooled(Multilevel):
    components: int = 1
    own: int = 0
    """How many features each component has. They are the last inputs, one feature after another."""
    kind: Literal["pooled"] = "pooled"  # type: ignore[assignment]

    @property
    def _shared(self) -> int:
        return self.inputs - self.components * self.own

    @property
    def _entering(self) -> int:
        return self._shared + _WIDTH

    @property
    def work(self) -> int:
        return self.size + self.components * _WIDTH * (self.own + 2 * _WIDTH)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        small = {"each": (self.own + 1 + self._shared, _WIDTH), "mixing": (_WIDTH + self.own, _WIDTH)}
        return super().shapes() | small

    def initialise(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        arrays = super().initialise(rng)
        sizes: dict[str, Any] = {
            "each": np.repeat([self.own, 9 * self._shared], [self.own, 1 + self._shared])[:, None],
            "mixing": _WIDTH + self.own,
        }
        for name, fan_in in sizes.items():
            arrays[name] = (1.5 * rng.uniform(-1, 1, arrays[name].shape) / np.sqrt(fan_in)).astype(np.float32)
        return arrays

    def forward(self, weights: Weights, features: Array, training: bool) -> tuple[Array, Weights]:
        shared, leading = features[..., : self._shared], features.shape[:-1]
        # With the components first, their mean is one product with a vector.
        own = jnp.moveaxis(features[..., self._shared :].reshape(*leading, self.own, self.components), -1, 0)
        of_own, shift, of_shared = jnp.split(weights["each"], [self.own, self.own + 1])
        hidden = own @ of_own + (shared @ of_shared + shift[0])
        logs = jnp.clip(jnp.concatenate([jax.nn.silu(hidden), own], axis=-1) @ weights["mixing"], -30, 30)
        means = jnp.full(self.components, 1 / self.components, logs.dtype) @ jnp.exp(logs).reshape(self.components, -1)
        pooled = jnp.log(means).reshape(*leading, _WIDTH)
        return super().forward(weights, jnp.concatenate([shared, pooled], axis=-1), training)

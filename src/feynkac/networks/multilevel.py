"""The Multilevel network of Berner, Dablander and Grohs (2020), its ablations and its smooth form.

Level l is a chain of 2^l hidden layers. After its layer i it adds what the next deeper level has after
its layer 2i, so the shallowest level's output sums them all.
"""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.networks.protocol import Weights

Layout = Literal["multilevel", "no-residuals", "feedforward"]
LAYOUTS = ("multilevel", "no-residuals", "feedforward")

_EPSILON = 1e-8
_MOMENTUM = 0.1
# The linear term has one weight for each input, and at full scale the optimiser's steps would shake it.
_DIRECT = 0.1


@dataclass(frozen=True)
class Multilevel:
    inputs: int
    width: int
    levels: int
    outputs: int = 1
    layout: Layout = "multilevel"
    smooth: bool = True
    """SiLU after a shift, and a linear term. Otherwise ReLU after batch normalisation, as in the paper."""
    kind: Literal["multilevel"] = "multilevel"

    @property
    def _entering(self) -> int:
        """How many numbers its first layers read."""
        return self.inputs

    @property
    def depths(self) -> list[int]:
        """The number of hidden layers in each chain."""
        return [2**self.levels] if self.layout == "feedforward" else [2**level for level in range(self.levels)]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every trained array. Row j of `shift` and `scale` serves the j-th hidden layer."""
        chains, layers = len(self.depths), sum(self.depths)
        shapes = {
            "first": (self._entering, chains * self.width),
            "hidden": (layers - chains, self.width, self.width),
            "last": (chains * self.width, self.outputs),
            "bias": (chains, self.outputs),
            "shift": (layers, self.width),
        }
        return shapes | ({"direct": (self._entering, self.outputs)} if self.smooth else {"scale": (layers, self.width)})

    def statistics_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of batch normalisation's running averages, which are stored but not trained."""
        return {} if self.smooth else dict.fromkeys(("mean", "variance"), (sum(self.depths), self.width))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    @property
    def work(self) -> int:
        """About the multiplications for one point."""
        return self.size

    def initialise(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        shapes = self.shapes() | self.statistics_shapes()
        arrays = {name: np.full(shape, float(name in ("scale", "variance"))) for name, shape in shapes.items()}
        for name in ("first", "hidden", "last"):
            fan_in = self._entering if name == "first" else self.width
            arrays[name] = rng.uniform(-1, 1, shapes[name]) / math.sqrt(fan_in)
        if self.smooth:
            # SiLU halves a small signal, which √3 makes up for. Small outputs start u at the initial function.
            arrays["hidden"] *= math.sqrt(3)
            arrays["last"] *= 0.01
            arrays["shift"] = rng.uniform(-0.5, 0.5, shapes["shift"])
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    def __call__(self, weights: Weights, features: Array) -> Array:
        """`[..., inputs]` → `[..., outputs]`."""
        return self.forward(weights, features, training=False)[0]

    def forward(self, weights: Weights, features: Array, training: bool) -> tuple[Array, Weights]:
        """The outputs and, when training with batch normalisation, the new running averages."""
        moments: dict[int, tuple[Array, Array]] = {}

        def activate(layer: int, hidden: Array) -> Array:
            if self.smooth:
                return jax.nn.silu(hidden + weights["shift"][layer])
            if training:
                mean, variance = moments[layer] = hidden.mean(axis=0), hidden.var(axis=0)
            else:
                mean, variance = weights["mean"][layer], weights["variance"][layer]
            scale = weights["scale"][layer] * jax.lax.rsqrt(variance + _EPSILON)
            return jax.nn.relu((hidden - mean) * scale + weights["shift"][layer])

        entries = jnp.split(features @ weights["first"], len(self.depths), axis=-1)
        matrices, layers = iter(jnp.unstack(weights["hidden"])), iter(range(sum(self.depths)))
        ends: list[Array] = []
        deeper: list[Array] = []
        for hidden, depth in zip(reversed(entries), reversed(self.depths), strict=True):
            chain = []
            for i in range(1, depth):
                hidden = activate(next(layers), hidden) @ next(matrices)
                if deeper and self.layout == "multilevel":
                    hidden += deeper[2 * i - 1]
                chain.append(hidden)
            ends.append(activate(next(layers), hidden))
            deeper = chain
        outputs = jnp.concatenate(ends, axis=-1) @ weights["last"] + weights["bias"].sum(axis=0)
        if self.smooth:
            outputs += features @ weights["direct"] * _DIRECT
        batch = {name: [moments[j][k] for j in sorted(moments)] for k, name in enumerate(("mean", "variance"))}
        return outputs, {
            name: (1 - _MOMENTUM) * weights[name] + _MOMENTUM * jnp.stack(rows) for name, rows in batch.items() if rows
        }

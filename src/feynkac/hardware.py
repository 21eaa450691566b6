"""The sizes of work that suit the device that JAX uses. Nothing is timed, so that plans are repeatable."""

from dataclasses import dataclass
from functools import cache

import jax


@dataclass(frozen=True)
class Hardware:
    """Every figure is a factor on what suits one CPU core."""

    path_speed: int = 1
    network_speed: int = 1
    batch: int = 1
    """On the points in an optimiser step or an evaluation."""
    memory: int = 1
    """On the numbers held at once."""
    vector: int = 1
    """On the paths that advance together."""


CPU = Hardware()
# Estimates from a data-centre GPU's memory bandwidth and the cost of launching a kernel; they are not tuned.
GPU = Hardware(path_speed=200, network_speed=30, batch=8, memory=16, vector=512)


def current() -> Hardware:
    return CPU if jax.default_backend() == "cpu" else GPU


@cache
def for_light_steps() -> dict[str, bool] | None:
    """Options for XLA's older CPU code. It is up to four times faster on sums and products, and slower on all else."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return None  # XLA's options come and go between releases.
    return options

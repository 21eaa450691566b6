"""The sizes of work that suit the device that JAX uses. Nothing is timed, so that plans are repeatable."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax

from feynkac.cores import CORES, WORKERS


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
# Generously, what one CPU's sizes hold at once, with all worker threads busy.
_BYTES_OF_CPU_SIZES = 2 * 2**30


def current() -> Hardware:
    return CPU if jax.default_backend() == "cpu" else _own_gpu()


@cache
def _own_gpu() -> Hardware:
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices()]
    return gpu_with(min(limits))


def gpu_with(free_bytes: int) -> Hardware:
    """Sizes within the memory that JAX may use on the device, which is often far less than the host has."""
    memory = 2 ** int(math.log2(min(max(free_bytes / _BYTES_OF_CPU_SIZES, 1), GPU.memory)))
    return replace(GPU, memory=memory, batch=min(GPU.batch, 2 * memory), vector=GPU.vector * memory // GPU.memory)


def compiler_options(light: bool = False, side_by_side: bool = False) -> dict[str, Any]:
    """For hot loops on a CPU. XLA's default leaves half of an AVX-512 register empty, which costs paths a third.

    Its older code is up to four times faster on `light` steps, of sums and products, and slower on all else. Where
    threads run `side_by_side` on every core, splitting a loop among cores as well costs another third.
    """
    wanted: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if light:
        wanted["xla_cpu_use_fusion_emitters"] = False
    if side_by_side and CORES == WORKERS:
        wanted["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


def quick_options() -> dict[str, Any]:
    """For what runs so little that compiling takes the longer. XLA's older code is made in half the time."""
    older = "xla_cpu_use_fusion_emitters"
    wanted: dict[str, Any] = {older: False} if _is_known(older, False) else {"xla_backend_optimization_level": 0}
    wanted["xla_cpu_enable_concurrency_optimized_scheduler"] = False
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


def quick_to_compile(function: Callable[..., Any]) -> Any:
    return jax.jit(function, compiler_options=quick_options() | {"xla_backend_optimization_level": 0})


@cache
def _is_known(option: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: 0).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True

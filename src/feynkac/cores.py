"""How many threads simulate and train side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 8)


def in_parallel(function: Callable[[int], Result], jobs: Sequence[int]) -> list[Result]:
    """`function` of each job, in order. A single job saves the start of a thread."""
    if len(jobs) <= 1:
        return list(map(function, jobs))
    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(function, jobs))


def reserve_threads() -> None:
    """Make XLA's thread pool large enough for every worker. It has no effect once JAX has computed anything.

    A running computation can hold two of the pool's threads, one of them only waiting. With XLA's default of one
    thread for each core, labels and optimiser then take turns on two cores, and training is a third slower.
    """
    os.environ.setdefault("PJRT_NPROC", str(max(CORES, 2 * WORKERS)))

"""Running a compiled function on any number of rows, although each new shape would be compiled anew."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from feynkac.cores import in_parallel
from feynkac.precision import precision


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """Filled up to `count` by repeating them, so that the padding is as valid as they are."""
    return rows if len(rows) == count else np.resize(rows, (count, *rows.shape[1:]))


def in_batches(
    function: Callable[..., Any], *columns: np.ndarray, sizes: Sequence[int], double: bool = True, threads: bool = False
) -> Any:
    """`function(*columns)`, whose results are arrays with one entry for each row, or trees of them.

    It is called on batches of the first of `sizes` that holds all rows, or else of the last.
    """
    count = len(columns[0])
    size = next((size for size in sizes if size >= count), sizes[-1])

    def run(first: int) -> Any:
        with precision(double):
            return function(*(padded(column[first : first + size], size) for column in columns))

    def fetched(first: int) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[: count - first], run(first))

    firsts = range(0, max(count, 1), size)
    parts = in_parallel(fetched, firsts) if threads else list(map(fetched, firsts))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

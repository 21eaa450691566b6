"""Working through any number of rows in pieces, since each new shape is compiled anew and memory is finite."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from feynkac.cores import in_parallel
from feynkac.precision import precision


class Rows:
    """Blocks of columns whose leading axes broadcast. They are laid side by side only a piece at a time."""

    def __init__(self, blocks: list[tuple[slice, np.ndarray]], filler: np.ndarray):
        """Each block has its columns and their numbers `[..., columns]`. Other columns are those of the `filler`."""
        self.blocks, self._filler = blocks, filler
        shapes = {array.shape[:-1] for _, array in blocks}
        self.shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def whole(self) -> np.ndarray:
        """`[*shape, columns]`."""
        return self._laid_out(self.shape, self.blocks)

    def piece(self, first: int, most: int) -> np.ndarray:
        """`[rows, columns]`."""
        if len(self) <= most:
            return self.whole().reshape(len(self), len(self._filler))
        last = min(first + most, len(self))
        index = np.unravel_index(np.arange(first, last), self.shape) if len(self.shape) > 1 else slice(first, last)
        blocks = [(part, np.broadcast_to(array, (*self.shape, array.shape[-1]))[index]) for part, array in self.blocks]
        return self._laid_out((last - first,), blocks)

    def column(self, position: int) -> np.ndarray:
        """`[rows]`, of a column that was given."""
        part, array = next(block for block in self.blocks if block[0].start <= position < block[0].stop)
        return np.broadcast_to(array[..., position - part.start], self.shape).ravel()

    def _laid_out(self, shape: tuple[int, ...], blocks: list[tuple[slice, np.ndarray]]) -> np.ndarray:
        rows = np.empty((*shape, len(self._filler)))
        if sum(array.shape[-1] for _, array in blocks) < len(self._filler):
            rows[...] = self._filler
        for part, array in blocks:
            rows[..., part] = array
        return rows

    def answered(self, answer: Callable[[np.ndarray, int], np.ndarray], most: int) -> np.ndarray:
        """`answer(piece, its first row)` for pieces of `most` rows, side by side. The result is `[*shape, ...]`."""
        found = answer(self.piece(0, most), 0)
        if len(self) > most:
            start, found = found, np.empty((len(self), *found.shape[1:]))
            found[:most] = start

            def fill(first: int) -> None:
                found[first : first + most] = answer(self.piece(first, most), first)

            in_parallel(fill, range(most, len(self), most))
        return found.reshape(self.shape + found.shape[1:])


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """Filled up to `count` by repeating them, so that the padding is as valid as they are."""
    if len(rows) < count <= 2 * len(rows):
        return np.concatenate([rows, rows[: count - len(rows)]])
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

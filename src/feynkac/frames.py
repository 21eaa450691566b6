"""Tables in Python: dicts of arrays, and the frames of pandas, Polars and Arrow."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError

Table = Mapping[str, ArrayLike] | Any
"""Keyed by inputs' or columns' names."""


def as_mapping(table: Table) -> Any:
    """A table that has `keys` and `items`, or None for None."""
    if table is None or hasattr(table, "keys"):
        return table
    if not hasattr(table, "__arrow_c_stream__"):
        raise FeynkacError(
            f"a table is a dict of arrays, or a pandas, Polars or Arrow frame, not {type(table).__name__}"
        )
    import polars

    return {column.name: _as_array(column) for column in polars.DataFrame(table)}


def _as_array(column: Any) -> np.ndarray:
    """A column of equally long lists becomes a matrix, which is how an array input is given."""
    import polars

    if isinstance(column.dtype, polars.List) and not column.has_nulls() and column.list.len().n_unique() == 1:
        column = column.list.to_array(len(column[0]))
    return column.to_numpy()


def indexed_like(table: Table, results: np.ndarray, names: Sequence[str]) -> Any:
    """For a pandas frame, one result for each row as a Series on its index, and one for each name as a frame."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(table, pandas.DataFrame):
        return results
    if len(names) == 1 and results.shape == (len(table),):
        return pandas.Series(results, table.index, name=names[0])
    if results.shape == (len(table), len(names)):
        return pandas.DataFrame(results, table.index, list(names))
    return results

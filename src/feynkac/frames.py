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


def is_pandas(table: Table) -> bool:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def indexed_like(table: Any, results: np.ndarray, names: Sequence[str]) -> Any:
    """For a pandas frame, one result for each row as a Series on its index, and one for each name as a frame."""
    if not is_pandas(table):
        return results
    pandas = sys.modules["pandas"]
    if len(names) == 1 and results.shape == (len(table),):
        return pandas.Series(results, table.index, name=names[0])
    if results.shape == (len(table), len(names)):
        return pandas.DataFrame(results, table.index, list(names))
    return results

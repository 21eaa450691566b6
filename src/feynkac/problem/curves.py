"""Curves and grids in formulas.

Each is a sum over all its pieces, with no search and no indexing. So its kinks and steps are plain to the proofs of
structure, it has a derivative in every knot, and it can be exported.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError

FUNCTIONS = ("interp", "interp2", "piecewise")

Value = Any
Between = Callable[[Value, Value, Value], Value]
"""A number and two ends → the number, held between them."""


def interp(xp: Any, x: Value, xs: Value, ys: Value, clip: Between) -> Value:
    """Linear between the knots, and flat beyond them. `xp` is NumPy or JAX's."""
    _check_knots("interp", "xs", xs, 2)
    if np.shape(ys) != np.shape(xs):
        raise FeynkacError(f"interp needs one of ys for each of xs, but has shape {list(np.shape(ys))} for {len(xs)}")
    return ys[0] + _passed(xp, x, xs, clip) @ (ys[1:] - ys[:-1])


def interp2(xp: Any, x: Value, y: Value, xs: Value, ys: Value, grid: Value, clip: Between, x_first: bool) -> Value:
    """Bilinear, where `grid[i, j]` is the value at `xs[i]` and `ys[j]`.

    It is quickest if the axis that comes first is the one that all paths share, such as time.
    """
    _check_knots("interp2", "xs", xs, 2)
    _check_knots("interp2", "ys", ys, 2)
    if np.shape(grid) != (len(xs), len(ys)):
        raise FeynkacError(
            f"interp2 needs a grid of shape [{len(xs)}, {len(ys)}], with a row for each of xs, "
            f"not {list(np.shape(grid))}"
        )
    if not x_first:
        x, y, xs, ys, grid = y, x, ys, xs, grid.T
    row = grid[0] + _passed(xp, x, xs, clip) @ (grid[1:] - grid[:-1])
    return row[..., 0] + (_passed(xp, y, ys, clip) * (row[..., 1:] - row[..., :-1])) @ np.ones(len(ys) - 1)


def piecewise(xp: Any, x: Value, edges: Value, values: Value, at_least: Callable[[Value, Value], Value]) -> Value:
    """Constant between the edges, each of which belongs to the piece on its right."""
    edges = edges if np.ndim(edges) else edges[None]
    _check_knots("piecewise", "edges", edges, 1)
    if np.shape(values) != (len(edges) + 1,):
        raise FeynkacError(
            f"piecewise needs one more value than edges, so {len(edges) + 1}, but has shape {list(np.shape(values))}"
        )
    beyond = at_least(xp.asarray(x)[..., None], edges)
    ones = np.ones((*np.shape(x), 1))
    within = xp.concatenate([ones, beyond], axis=-1) - xp.concatenate([beyond, 0 * ones], axis=-1)
    return within @ values + (xp.where((edges[1:] < edges[:-1]).any(), np.nan, 0.0) if len(edges) > 1 else 0.0)


def _passed(xp: Any, x: Value, knots: Value, clip: Between) -> Value:
    """On a last axis, the share of each piece that lies below x."""
    lengths = knots[1:] - knots[:-1]
    # Knots that are inputs may coincide, which makes a step.
    inverse = 1 / xp.maximum(lengths, 1e-12 * (knots[-1] - knots[0]) + 1e-30)
    shares = clip((xp.asarray(x)[..., None] - knots[:-1]) * inverse, np.float64(0), np.float64(1))
    return shares + xp.where(lengths < 0, np.nan, 0.0)


def _check_knots(function: str, name: str, knots: Value, fewest: int) -> None:
    if np.ndim(knots) != 1 or len(knots) < fewest:
        raise FeynkacError(f"{function} needs {name} as a list of {fewest} or more numbers")
    if isinstance(knots, np.ndarray) and not (np.diff(knots) > 0).all():
        place = int((np.diff(knots) > 0).argmin())
        raise FeynkacError(f"{function} needs rising {name}, but {knots[place + 1]:g} follows {knots[place]:g}")

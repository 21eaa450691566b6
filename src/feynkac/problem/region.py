"""Drawing points where there is something to solve: within the walls."""

from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.errors import FeynkacError
from feynkac.hardware import quick_to_compile
from feynkac.problem.box import Box
from feynkac.problem.equation import Equation
from feynkac.problem.sampling import uniform_points
from feynkac.problem.walls import Walls

Draw = Callable[[Box, int, np.random.Generator], np.ndarray]

_AT_ONCE = 2048
_LEAST_SHARE, _CHEAP_SHARE = 1e-3, 0.1
_STOCK, _MOVES = 1024, 12
# A point that is pulled in ends within this power of ½ of its way from the wall.
_HALVINGS = 5


def movable_walls(equation: Equation) -> Walls | None:
    """The reflecting walls, if the states that they read are free inputs.

    u beyond them is then u at another point of the box, on them. Else it has to be learnt there as anywhere.
    """
    box, walls = equation.box, equation.reflecting
    states = walls.reads("inside") & {*equation.states} if walls else frozenset()
    free = all(name in box.inputs and np.isin(box.positions[name], box.continuous).all() for name in states)
    return walls if free else None


def has_outside(equation: Equation) -> bool:
    return "inside" in equation.terms or movable_walls(equation) is not None


def is_cut(equation: Equation) -> bool:
    """Whether a part of the box lies beyond such walls, as far as its corners and random points show."""
    if not (walls := movable_walls(equation)):
        return False
    box, rng = equation.box, np.random.default_rng(0)
    unit = rng.random((_AT_ONCE, len(box.columns)))
    unit[::2] = unit[::2].round()
    gaps = jax.vmap(lambda point: walls.gaps(equation.scope(point, equation.start(point), 0.0)))
    return bool((in_batches(quick_to_compile(gaps), box.from_unit(unit), sizes=[_AT_ONCE]) < 0).any())


def with_state(equation: Equation, point: Array, state: Array) -> Array:
    """The point whose inputs among the states have these values."""
    scope = equation.scope(point, state, 0.0)
    parts = equation.box.slices.items()
    return jnp.concatenate([jnp.ravel(scope[name]) if name in equation.states else point[part] for name, part in parts])


@lru_cache(maxsize=16)
def _least_gap(equation: Equation) -> Callable[[np.ndarray], Array]:
    def least(point: Array) -> Array:
        scope, found = equation.scope(point, equation.start(point), 0.0), jnp.inf
        if walls := movable_walls(equation):
            # A point on a reflecting wall is within it.
            found = walls.gaps(scope).min() + 1e-300  # type: ignore[assignment]
        return jnp.minimum(found, equation.walls(scope).min()) if "inside" in equation.terms else jnp.asarray(found)

    return jax.jit(jax.vmap(least))


def wall_gaps(equation: Equation, points: np.ndarray) -> np.ndarray:
    """For each point, a number that is above 0 within the walls and passes through 0 on them."""
    if not has_outside(equation) or not len(points):
        return np.ones(len(points))
    return in_batches(_least_gap(equation), points.astype(float), sizes=[_AT_ONCE])


def is_inside(equation: Equation, points: np.ndarray) -> np.ndarray:
    return wall_gaps(equation, points) > 0


def draw_inside(equation: Equation, draw: Draw, count: int, rng: np.random.Generator) -> np.ndarray:
    """Beyond the edge a model is right by construction, so points there would only flatter its error."""
    if not has_outside(equation):
        return draw(equation.box, count, rng)
    kept, found = [], 0
    while found < count:
        points = draw(equation.box, _AT_ONCE, rng).astype(float)
        kept.append(points[is_inside(equation, points)])
        found += len(kept[-1])
        if found + 30 < _LEAST_SHARE * _AT_ONCE * len(kept):
            place = "walls: inside" if equation.document.walls else "equation.inside"
            raise FeynkacError(
                f"{place} holds on less than {_LEAST_SHARE:.1%} of the box; narrow the ranges to the region"
            )
    return np.concatenate(kept)[:count]


def draw_many_inside(equation: Equation, draw: Draw, count: int, rng: np.random.Generator) -> np.ndarray:
    """For training. Where few draws would land inside, most points instead wander off from a stock of uniform ones."""
    if not has_outside(equation) or (stock := _stock(equation)) is None:
        return draw_inside(equation, draw, count, rng)
    points, read = draw(equation.box, count, rng).astype(float), _columns_of_walls(equation)
    rows = np.flatnonzero(~is_inside(equation, points))
    wandering = points[rows]
    wandering[:, read] = stock[rng.integers(len(stock), size=len(rows))][:, read]
    # Metropolis moves, which keep the law uniform within the walls.
    for _ in range(_MOVES):
        moved, columns = wandering.copy(), rng.choice(read, len(rows))
        moved[np.arange(len(rows)), columns] = uniform_points(equation.box, len(rows), rng)[
            np.arange(len(rows)), columns
        ]
        wandering = np.where(is_inside(equation, moved)[:, None], moved, wandering)
    points[rows] = wandering
    return points


def pulled_inside(equation: Equation, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each point beyond a wall moves in a line towards a random one inside, until it is a little way within."""
    if not has_outside(equation):
        return points
    read = np.setdiff1d(_columns_of_walls(equation), list(equation.box.choices))
    outer, inner = points.astype(float), points.astype(float)
    rows = np.flatnonzero(~is_inside(equation, points))
    inner[np.ix_(rows, _columns_of_walls(equation))] = draw_inside(equation, uniform_points, max(len(rows), 1), rng)[
        : len(rows), _columns_of_walls(equation)
    ]
    outer = np.where(np.isin(np.arange(points.shape[1]), read), outer, inner)
    for _ in range(_HALVINGS):
        inside = is_inside(equation, middle := (inner + outer) / 2)[:, None]
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    return inner


def _columns_of_walls(equation: Equation) -> np.ndarray:
    """The free ones that decide whether a point is inside."""
    names = equation.terms["inside"].reads if "inside" in equation.terms else frozenset()
    names |= equation.reflecting.reads("inside") if equation.reflecting else frozenset()
    names = names.union(*(start.reads for name, start in equation.starts.items() if name in names))
    inputs = [name for name in equation.box.inputs if name in names or (name == "t" and "horizon" in names)]
    columns = [equation.box.positions[name].ravel() for name in inputs]
    return np.intersect1d(np.concatenate([np.zeros(0, int), *columns]), equation.box.free)


@lru_cache(maxsize=16)
def _stock(equation: Equation) -> np.ndarray | None:
    """None if enough of the box is inside for drawing again to be cheap."""
    rng = np.random.default_rng(0)
    if is_inside(equation, uniform_points(equation.box, _AT_ONCE, rng)).mean() > _CHEAP_SHARE:
        return None
    return draw_inside(equation, uniform_points, _STOCK, rng)

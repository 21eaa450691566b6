"""Thin layers: places in the state where a coefficient leaves its surroundings and comes back, between two steps."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from feynkac.estimation.pilot import Sighting
from feynkac.problem.equation import Equation
from feynkac.simulation.graph import TooLarge
from feynkac.simulation.intervals import bounds_of
from feynkac.simulation.profiles import Cells, Ends, Profile, TooManyCells
from feynkac.simulation.timetable import Points

_KEYS = ("drift", "diffusion", "correlation", "killing", "source")
_MOST_OPERATIONS = 200_000
_MOST_CELLS = 2048
# Lines × operations that are looked at in one go. Large equations are looked at on fewer lines.
_MOST_WORK = 2**21
# As shares of a line: a bump narrower than this is thin, and a cell shorter than this shows a steep edge.
_THIN, _STEEP = 1 / 4, 1 / 32
# A bump in the drift matters if it makes a barrier of this many times the temperature.
_BARRIER = 0.1
_NEXT_TO_NOTHING, _CELLS_AT_A_POLE = 2.0**-26, 4


class Bumps(NamedTuple):
    """For each line, how one number exceeds the range of its values at the line's ends."""

    height: np.ndarray
    width: np.ndarray
    """Of one bump, as a share of the line."""
    level: np.ndarray
    """The number's size at the ends."""


@lru_cache(maxsize=16)
def profile_in_state(equation: Equation, keys: tuple[str, ...], clock_moves: bool = False) -> Profile | None:
    """Of these terms, or None if it would be too large. The point is fixed and the state moves.

    The elapsed time comes after the one or the other. The key "outside" stands for whether each wall is passed.
    """

    def terms(fixed: Array, moving: Array) -> list[Array]:
        point, state = fixed[: len(equation.columns)], moving[: equation.dimension]
        scope = equation.scope(point, state, moving[-1] if clock_moves else fixed[-1])
        readers: dict[str, Any] = {**equation.terms, "inside": equation.walls, "drift": equation.drift}
        readers["outside"] = lambda scope: equation.walls(scope) < 0
        return [jnp.asarray(readers[key](scope), float) for key in keys]

    try:
        sizes = len(equation.columns) + (not clock_moves), equation.dimension + clock_moves
        return Profile(terms, sizes[0], sizes[1], _MOST_OPERATIONS)
    except TooLarge:
        return None


def find_bumps(profile: Profile, fixed: np.ndarray, ends: Ends, cells: Cells, entries: list[object]) -> list[Bumps]:
    """For each of these entries of the profile's outputs."""
    count = len(fixed)
    lines, middles = np.arange(count), (cells.low + cells.high) / 2
    places = np.concatenate([np.zeros(count), np.ones(count), middles])
    bounds = profile.bounds(fixed, ends, Cells(np.concatenate([lines, lines, cells.line]), places, places), entries)
    found, first_of_line = [], cells.low == 0
    for entry in entries:
        first, last, within = np.split(np.broadcast_to(bounds_of(entry, bounds)[0], places.shape), [count, 2 * count])
        with np.errstate(all="ignore"):
            excess = np.maximum(
                within - np.maximum(first, last)[cells.line], np.minimum(first, last)[cells.line] - within
            )
            excess = np.where(np.isfinite(excess) & (excess > 1e-9 * np.abs(within)), excess, 0.0)
            rises = np.maximum(excess - np.where(first_of_line, 0.0, np.roll(excess, 1)), 0.0)
            width = np.bincount(cells.line, excess * (cells.high - cells.low)) / np.bincount(cells.line, rises)
        height = np.maximum.reduceat(excess, np.flatnonzero(first_of_line))
        found.append(Bumps(height, np.where(height > 0, width, 1.0), np.fmax(np.abs(first), np.abs(last))))
    return found


class Layers:
    def __init__(self, equation: Equation):
        self.equation = equation
        self.keys = tuple(
            key for key in _KEYS if key in equation.terms and equation.terms[key].reads & {*equation.states}
        )
        walls = profile_in_state(equation, ("outside",)) if "inside" in equation.terms else None
        # Without a horizon, stages shorten by themselves beside a curved wall.
        walls = None if equation.stationary else walls
        curved = bool(walls and not all(map(walls.has_straight_arguments, walls.switches)))
        self.keys += ("outside",) * curved
        self._profile = profile = profile_in_state(equation, self.keys) if self.keys else None
        self.possible = bool(profile and (profile.shaping or len(profile.switches) > 1 or curved))
        """Polynomials, roots and a single switch have none. A curved wall may be a small obstacle."""

    @property
    def names(self) -> str:
        return " or ".join("inside" if key == "outside" else key for key in self.keys)

    def longest_steps(self, points: Points, seen: Sighting) -> tuple[np.ndarray, np.ndarray]:
        """For each point: the longest step that misses no layer that matters, and whether it has a steep edge."""
        assert self._profile
        longest, steep = np.full(len(points), np.inf), np.zeros(len(points), bool)
        most = max(_MOST_WORK // self._profile.size, 16)
        owner, path, leg = np.nonzero(np.isfinite(seen.state[:, :, :-1] + seen.state[:, :, 1:]).all(axis=-1))
        if len(owner) > max(most, 32 * len(points)):
            chosen = np.random.default_rng(0).permutation(len(owner))[: max(most, 32 * len(points))]
            owner, path, leg = owner[chosen], path[chosen], leg[chosen]
        for first in range(0, len(owner), min(most, 1024)):
            part = slice(first, first + min(most, 1024))
            before, after = (Sighting(*(each[owner[part], path[part], leg[part] + k] for each in seen)) for k in (0, 1))
            lengths, edges = self._on_legs(points[owner[part]], before, after)
            np.minimum.at(longest, owner[part], lengths)
            np.logical_or.at(steep, owner[part], edges)
        return longest, steep

    def _on_legs(self, points: Points, before: Sighting, after: Sighting) -> tuple[np.ndarray, np.ndarray]:
        profile, longest = self._profile, np.full(len(points), np.inf)
        assert profile
        fixed, ends = np.column_stack([points, before.elapsed]), np.stack([before.state, after.state])
        try:
            cells = profile.cells(fixed, ends, _MOST_CELLS)
        except TooManyCells as error:
            longest[error.line] = 0.0
            return longest, longest == 0
        steep = np.bincount(cells.line, cells.high - cells.low < _STEEP) > 2
        # One or two cells cannot hold a thin bump.
        if np.bincount(cells.line).max() < 3:
            return longest, steep
        moving = [
            (key, index, entry)
            for key, output in zip(self.keys, profile.outputs, strict=True)
            for index, entry in enumerate(output.flat)
            if profile.moves(entry)
        ]
        # A pilot can jump a pole that true paths never reach. Whether steps cope with one shows in their bias.
        at_pole = np.bincount(cells.line, cells.high - cells.low < _NEXT_TO_NOTHING) >= _CELLS_AT_A_POLE
        all_bumps = find_bumps(profile, fixed, ends, cells, [entry for *_, entry in moving])
        for (key, index, entry), bumps in zip(moving, all_bumps, strict=True):
            if (thin := (bumps.width < (1 if key == "outside" else _THIN)) & ~at_pole).any():
                read = profile.moving_inputs(entry)
                if key == "drift" and self.equation.stationary:
                    # Legs are then so short that the top of any smooth bump looks thin.
                    widths = bumps.width * np.linalg.norm((after.state - before.state)[:, read], axis=1)
                    thin &= 2 * bumps.height * widths > _BARRIER * before.variance[:, index]
                longest[thin] = np.fmin(longest, _longest_step(key, index, bumps, read, before, after))[thin]
        return longest, steep


def _longest_step(key: str, index: int, bumps: Bumps, read: list[int], before: Sighting, after: Sighting) -> np.ndarray:
    """Either steps resolve the layer, or noise samples it fairly and a step within it does little."""
    duration = after.elapsed - before.elapsed
    width = bumps.width * np.linalg.norm((after.state - before.state)[:, read], axis=1)
    if key == "diffusion":
        # A shallow bump, such as the tip of a knot in a curve, changes the noise no faster than a wider one would.
        width *= np.fmax(1, bumps.level / np.maximum(2 * bumps.height, 1e-300))
    variance = np.minimum(before.variance, after.variance)
    spread, speed = (
        variance[:, read].mean(axis=1),
        np.minimum(*(np.abs(e.drift[:, read]).max(1) for e in (before, after))),
    )
    with np.errstate(all="ignore"):
        resolving = np.fmin(width**2 / spread, width / speed)
        harmless = {
            "drift": lambda: variance[:, index] / bumps.height**2 / 4,
            "outside": lambda: np.inf,
            "killing": lambda: 1 / bumps.height / 4,
            # The source enters linearly, so a fair sample of it is unbiased, if any step meets the layer at all.
            "source": lambda: np.where(bumps.width > 1e-3, np.inf, 0.0),
        }.get(key, lambda: np.where(bumps.height < bumps.level / 20, np.inf, 0.0))()
        sampled_fairly = spread > speed**2 * duration / 4
        return np.fmax(resolving, np.where(sampled_fairly, harmless, 0.0))

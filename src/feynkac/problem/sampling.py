"""Random points in a box: uniform ones, and the structured ones that people type.

In high dimension a uniform draw never has equal components, a diagonal matrix or many entries at the
ends of their ranges, and a network that has not seen such points is wrong on them.
"""

import numpy as np

from feynkac.problem.box import Box, Input

_KINDS = ("corners", "faces", "equal", "diagonal")


def uniform_points(box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    return box.from_unit(rng.random((count, len(box.columns))))


def kinds_of(box: Box) -> list[str]:
    """The kinds of structured point that this box has."""
    arrays = [input for input in box.inputs.values() if not input.fixed and input.low.size > 1]
    has = {"equal": bool(arrays), "diagonal": any(map(_is_square, arrays))}
    return [kind for kind in _KINDS if has.get(kind, True)]


def structured_points(box: Box, count: int, rng: np.random.Generator, kind: str) -> np.ndarray:
    """Points of one kind, for measuring errors. Time stays above 0, where a model is right by construction."""
    unit = rng.random((count, len(box.columns)))
    times = unit[:, 0].copy()
    if kind == "faces":
        unit[np.arange(count), rng.choice(box.free, count)] = rng.integers(2, size=count)
    for name, input in box.inputs.items():
        part = unit[:, box.slices[name]]
        equal = (rng.random((count, 1)) < 0.5) | (kind == "equal")
        if kind != "faces":
            part[:] = np.where(equal, part[:, :1], part)
        if kind == "corners":
            part[:] = part.round()
        if kind == "diagonal" and _is_square(input):
            part[:] = np.where(_on_diagonal(input, count, rng), part, _nearest_zero(input))
    if box.low[0] == 0:
        unit[:, 0] = np.where(unit[:, 0] == 0, times, unit[:, 0])
    return box.from_unit(unit)


def mixed_points(box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points to train on: mostly uniform, with a share on and around every kind of structured point."""
    unit = rng.random((count, len(box.columns)), np.float32)
    chosen = np.flatnonzero(rng.random(count) < _STRUCTURED_SHARE)
    for name, input in box.inputs.items():
        if not input.fixed:
            unit[chosen, box.slices[name]] = _cluster(input, unit[chosen, box.slices[name]], rng)
    return box.from_unit(unit)


# More buys accuracy on structured points with accuracy on uniform ones.
_STRUCTURED_SHARE = 0.25


def _cluster(input: Input, part: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = len(part)
    centre, spread, mode, pattern, share = rng.random((5, count, 1))
    # Draws overshoot and are clipped, so that the ends themselves are drawn.
    centre, spread = np.clip(1.2 * centre - 0.1, 0, 1), np.clip(1.5 * spread - 0.5, 0, 1)
    if input.low.size == 1:
        # The model is the initial function at t = 0, so nothing is learnt there.
        return np.where((centre == 0) & (input.name == "t") & (input.low == 0), part, centre)
    clustered = centre + spread * (part - centre)
    stretched = np.clip(0.5 + (part - share) / (1.001 - spread) ** 2, 0, 1)
    part = np.select([mode < 0.65, mode < 0.8], [clustered, stretched], part)
    keep = (pattern > 0.08) | (rng.random(part.shape, np.float32) < share**2)
    if _is_square(input):
        keep &= (pattern < 0.7) | _on_diagonal(input, count, rng)
    return np.where(keep, part, _nearest_zero(input))


def _is_square(input: Input) -> bool:
    return len(input.shape) > 1 and min(input.shape[-2:]) > 1


def _on_diagonal(input: Input, count: int, rng: np.random.Generator) -> np.ndarray:
    """Masks `[count, size]`. A stack of matrices is diagonal in its last two axes or, half the time, in all."""
    index = np.indices(input.shape).reshape(len(input.shape), -1)
    return np.where(rng.random((count, 1)) < 0.5, index[-1] == index[-2], (index == index[0]).all(axis=0))


def _nearest_zero(input: Input) -> np.ndarray:
    """Where in each component's range the value nearest to 0 lies."""
    return np.clip(-input.low / np.where(input.high > input.low, input.high - input.low, 1), 0, 1).ravel()

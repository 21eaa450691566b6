"""A model along one input or over two, beside a reference."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError, abridge
from feynkac.files import PathLike
from feynkac.model.model import Model
from feynkac.names import derivative_name, split_names
from feynkac.options import check_choice
from feynkac.plots.figures import MODEL, REFERENCE, SHADE, check_picture, new_figure, save
from feynkac.problem.box import Box
from feynkac.validation.spot_checks import exact_at, simulated_at


def plot(
    model: Model,
    over: str | Sequence[str],
    at: Mapping[str, ArrayLike] | None = None,
    *,
    derivative: str | Sequence[str] = (),
    compare: str | None = None,
    output: PathLike | None = None,
) -> Figure:
    """Draw u, or its `derivative` in one or two columns, over one input (a slice) or two (a surface).

    An array in `over` moves all its components together. Inputs that are not `at` a value lie at the centre
    of their range. `compare` is "exact" or "simulate", and adds those values, and the model's difference from them.
    """
    check_picture(output)
    box, names, wanted = model.problem.box, split_names(over), split_names(derivative)
    if len(names) not in (1, 2) or len(wanted) > 2:
        raise FeynkacError("plot over one or two inputs, and take a derivative in at most two")
    if compare is not None:
        check_choice("compare", compare, ("exact", "simulate"))
    positions = []
    for name in wanted:
        first, *rest = box.locate_continuous(name)
        if rest:
            raise FeynkacError(f"{name} is an array; take the derivative in one column, such as {box.columns[first]}")
        positions.append(int(first))
    base, settled = box.fill(at or {})
    moving = [int(position) for name in names for position in box.locate_free(name)]
    for position in moving:
        if position in settled or moving.count(position) > 1:
            raise FeynkacError(f"{box.columns[position]} is plotted over, so it cannot be given again")

    if len(names) == 1:
        figure = new_figure(6.5, 5.2 if compare else 4)
        rows = figure.subplots(2, sharex=True, height_ratios=(3, 1)) if compare else None
        axes, below = (figure.add_subplot(), None) if rows is None else rows
        draw_slice(axes, below, model, base, names[0], positions, compare)
    else:
        figure = _surface(model, base, names, positions, compare)
    figure.suptitle(textwrap.fill(held(box, base, moving), 80), fontsize=10)
    return save(figure, output)


def held(box: Box, base: np.ndarray, moving: Sequence[int]) -> str:
    """The values of all that does not move."""
    parts = []
    for name, part in box.slices.items():
        positions = [i for i in range(part.start, part.stop) if i in box.free and i not in moving]
        if len(positions) == part.stop - part.start and np.ptp(base[part]) == 0:
            parts.append(f"{name} = {base[part.start]:.4g}")
        else:
            parts += [f"{box.columns[i]} = {base[i]:.4g}" for i in positions]
    return f"at {abridge(parts)}" if parts else ""


def _grid(box: Box, base: np.ndarray, names: Sequence[str], count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Points on a grid, and each axis's coordinate at them."""
    lines = [_shares(box, name, count) for name in names]
    points, coordinates = np.tile(base, (math.prod(map(len, lines)), 1)), []
    for name, unit in zip(names, np.meshgrid(*lines), strict=True):
        positions = box.locate_free(name)
        points[:, positions] = box.from_unit(unit.reshape(-1, 1), positions)
        coordinates.append(points[:, positions[0]].reshape(unit.shape))
    return points, coordinates


def _shares(box: Box, name: str, count: int) -> np.ndarray:
    """Of the way along one axis."""
    if values := _listed(box, name):
        return (np.arange(values) + 0.5) / values
    # At t = 0 itself a kink's second derivative is infinite, and many closed forms divide by zero.
    return np.linspace(0.01 if name == "t" and box.low[0] == 0 else 0, 1, count)


def _listed(box: Box, name: str) -> int:
    """How many values an input has, if it takes only some."""
    return len(box.choices.get(int(box.locate_free(name)[0]), ()))


def _values(model: Model, points: np.ndarray, positions: Sequence[int]) -> np.ndarray:
    return model.evaluate(points, *map(np.array, positions))


def _label_axis(axes: Axes, axis: str, box: Box, name: str) -> None:
    first, *rest = box.locate_free(name)
    label = f"{box.columns[first]}, with all of {name} in step" if rest else name
    axes.set(**{f"{axis}label": label, f"{axis}scale": "log" if box.log[first] else "linear"})


def draw_slice(
    axes: Axes,
    below: Axes | None,
    model: Model,
    base: np.ndarray,
    name: str,
    positions: Sequence[int],
    compare: str | None,
) -> None:
    """Draw the model on `axes` and, with `compare`, its difference from the reference on `below`."""
    box = model.problem.box
    points, (line,) = _grid(box, base, [name], 301)
    values = _values(model, points, positions)
    style = "s" if _listed(box, name) else "-"
    axes.plot(line, values, style, color=MODEL, label="model")
    axes.set_ylabel(derivative_name([box.columns[i] for i in positions]))
    axes.grid(alpha=0.25)
    _label_axis(below or axes, "x", box, name)
    if below is None:
        return
    if compare == "exact":
        truth = exact_at(model, points, positions)
        axes.plot(line, truth, "." if _listed(box, name) else "--", color=REFERENCE, label="exact")
        below.plot(line, values - truth, style, color=MODEL)
    else:
        points, truth, noise = simulated_at(model, points[:: max(len(points) // 15, 1)], positions)
        line, values = points[:, box.locate_free(name)[0]], _values(model, points, positions)
        axes.errorbar(line, truth, 2 * noise, fmt="o", ms=3.5, color=REFERENCE, label="Monte Carlo, 95%")
        below.errorbar(line, values - truth, 2 * noise, fmt="o", ms=3, color=MODEL, ecolor=REFERENCE)
    below.axhline(0, color=SHADE, linewidth=0.8)
    below.set_ylabel("difference")
    axes.legend()


def _surface(
    model: Model, base: np.ndarray, names: Sequence[str], positions: Sequence[int], compare: str | None
) -> Figure:
    box = model.problem.box
    label = derivative_name([box.columns[i] for i in positions])
    points, mesh = _grid(box, base, names, 81)
    panels = [("model", mesh, _values(model, points, positions))]
    if compare:
        points, mesh = _grid(box, base, names, 81 if compare == "exact" else 11)
        if compare == "exact":
            truth = exact_at(model, points, positions)
        else:
            points, truth, _ = simulated_at(model, points, positions)
        title = "exact" if compare == "exact" else "Monte Carlo"
        panels += [(title, mesh, truth), (f"model − {title}", mesh, _values(model, points, positions) - truth)]
    figure = new_figure(4.4 * len(panels) + 1.2, 4.2)
    for index, (title, mesh, values) in enumerate(panels):
        axes, surface = figure.add_subplot(1, len(panels), index + 1), values.reshape(mesh[0].shape)
        if index == 2:
            most = np.nanmax(np.abs(values))
            image = axes.pcolormesh(*mesh, surface, cmap="RdBu_r", vmin=-most, vmax=most, rasterized=True)
        else:
            low, high = np.quantile(panels[0][2], [0, 1] if not positions else [0.005, 0.995])
            smooth = not any(_listed(box, name) for name in names)
            shading: Any = "gouraud" if smooth else "nearest"
            image = axes.pcolormesh(*mesh, surface, vmin=low, vmax=high, shading=shading, rasterized=True)
            if smooth:
                axes.contour(
                    *mesh, surface, np.unique(np.linspace(low, high, 11)[1:-1]), colors="white", linewidths=0.5
                )
        figure.colorbar(image, label=label)
        axes.set_title(title, fontsize=10)
        for axis, name in zip("xy", names, strict=True):
            _label_axis(axes, axis, box, name)
    return figure

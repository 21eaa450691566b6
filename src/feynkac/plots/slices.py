"""A model along one input or over two, beside a reference."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from feynkac.files import PathLike
from feynkac.model.model import Model
from feynkac.names import split_names
from feynkac.options import check_choice
from feynkac.plots.figures import EXERCISE, MODEL, REFERENCE, SHADE, check_picture, new_figure, save
from feynkac.plots.views import View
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
    if compare is not None:
        check_choice("compare", compare, ("exact", "simulate"))
    view = View.of(model.output(None), split_names(over), at or {}, split_names(derivative))
    if len(view.over) == 1:
        figure = new_figure(6.5, 5.2 if compare else 4)
        rows = figure.subplots(2, sharex=True, height_ratios=(3, 1)) if compare else None
        axes, below = (figure.add_subplot(), None) if rows is None else rows
        draw_slice(axes, below, view, compare)
    else:
        figure = _surface(view, compare)
    figure.suptitle(textwrap.fill(view.held(), 80), fontsize=10)
    return save(figure, output)


def draw_slice(axes: Axes, below: Axes | None, view: View, compare: str | None, mark_base: bool = False) -> None:
    """Draw the model on `axes` and, with `compare`, its difference from the reference on `below`."""
    points, (line,) = view.grid(301)
    values, style = view.values(points), "-" if view.is_smooth else "s"
    axes.plot(line, values, style, color=MODEL, label="model")
    for start, end in view.stretches_beyond_walls(points):
        axes.axvspan(start, end, color=SHADE, alpha=0.2, linewidth=0)
    for number, (start, end) in enumerate(view.stretches(points, view.stops(points))):
        axes.axvspan(start, end, color=EXERCISE, alpha=0.15, linewidth=0, label=None if number else "exercise")
        axes.legend()
    for date in view.dates(0):
        axes.axvline(date, color=SHADE, linestyle=":", linewidth=0.8)
    axes.set_ylabel(view.quantity)
    axes.grid(alpha=0.25)
    (below or axes).set(xlabel=view.label(0), xscale=view.scale(0))
    if below is None:
        return
    if compare == "exact":
        truth = exact_at(view.model, points, view.positions)
        axes.plot(line, truth, "--" if view.is_smooth else ".", color=REFERENCE, label="exact")
        below.plot(line, values - truth, style, color=MODEL)
    else:
        points = view.grid(16)[0]
        if mark_base:
            points = np.vstack([points, view.base])
            below.axvline(view.base[view.column(0)], color=REFERENCE, linewidth=0.8)
        points, truth, noise = simulated_at(view.model, points, view.positions)
        line, values = points[:, view.column(0)], view.values(points)
        axes.errorbar(line, truth, 2 * noise, fmt="o", ms=3.5, color=REFERENCE, label="Monte Carlo, 95%")
        below.errorbar(line, values - truth, 2 * noise, fmt="o", ms=3, color=MODEL, ecolor=REFERENCE)
    below.axhline(0, color=SHADE, linewidth=0.8)
    below.set_ylabel("difference")
    axes.legend()


def _surface(view: View, compare: str | None) -> Figure:
    points, mesh = view.grid(81)
    panels = [("model", mesh, view.values(points))]
    of_panels = [points]
    gaps, (low, high), levels = view.gaps(points), view.ends(panels[0][2]), view.levels(panels[0][2])
    boundary = view.exercise_boundary(points, mesh[0].shape) if view.is_smooth else np.zeros((0, 2))
    if compare:
        points, coarse = view.grid(81 if compare == "exact" else 11)
        if compare == "exact":
            truth = exact_at(view.model, points, view.positions)
        else:
            points, truth, _ = simulated_at(view.model, points, view.positions)
        of_panels += [points, points]
        title = "exact" if compare == "exact" else "Monte Carlo"
        panels += [(title, coarse, truth), (f"model − {title}", coarse, view.values(points) - truth)]
    figure = new_figure(4.4 * len(panels) + 1.2, 4.2)
    for index, ((title, grid, values), shown) in enumerate(zip(panels, of_panels, strict=True)):
        axes, surface = figure.add_subplot(1, len(panels), index + 1), values.reshape(grid[0].shape)
        axes.set(xlabel=view.label(0), xscale=view.scale(0), ylabel=view.label(1), yscale=view.scale(1))
        axes.set_title(title, fontsize=10)
        if index == 2:
            most = np.nanmax(np.abs(values))
            image = axes.pcolormesh(*grid, surface, cmap="RdBu_r", vmin=-most, vmax=most, rasterized=True)
        else:
            shading: Any = "gouraud" if view.is_smooth else "nearest"
            image = axes.pcolormesh(*grid, surface, vmin=low, vmax=high, shading=shading, rasterized=True)
            if view.is_smooth:
                _mark_surface(axes, view, mesh, gaps.reshape(mesh[0].shape))
                within = np.where(view.gaps(shown).reshape(surface.shape) < 0, np.nan, surface)
                _contours(axes, grid, within, levels[(levels > low) & (levels < high)])
        if boundary.size:
            axes.plot(*boundary.T, color=EXERCISE, linewidth=2, label="exercise boundary")
            axes.legend(fontsize=8)
        figure.colorbar(image, label=view.quantity)
    return figure


def _contours(axes: Axes, grid: list[np.ndarray], surface: np.ndarray, levels: np.ndarray) -> None:
    if levels.size:
        lines = axes.contour(*grid, surface, levels, colors="white", linewidths=0.5)
        for label in axes.clabel(lines, fmt="%.8g", fontsize=8):
            label.set_path_effects([withStroke(linewidth=1.2, foreground="#333")])


def _mark_surface(axes: Axes, view: View, mesh: list[np.ndarray], gaps: np.ndarray) -> None:
    """Grey beyond the walls, and dotted at dates."""
    if (gaps < 0).any():
        axes.contourf(*mesh, gaps, [-np.inf, 0], colors=["#d9d9d9"], zorder=2.5)
    for axis, line in enumerate([axes.axvline, axes.axhline]):
        for date in view.dates(axis):
            line(date, color="white", linestyle=":", linewidth=0.8)

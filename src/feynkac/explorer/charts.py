"""A view as a curve or as a contour map, each of which can be redrawn in place."""

from typing import Any

import numpy as np
from bokeh.models import ColorBar, ColumnDataSource, HoverTool, LinearColorMapper, Range1d, SaveTool
from bokeh.palettes import Category10, viridis
from bokeh.plotting import figure
from bokeh.plotting.contour import contour_data

from feynkac.plots.figures import EXERCISE, MODEL, REFERENCE, SHADE
from feynkac.plots.views import View

# Both fit one batch of the model.
_ON_A_CURVE, _ON_A_SIDE = 301, 45
_PIN_COLOURS = Category10[10][2:]


class Chart:
    """It serves the views that differ from its first only in what is held."""

    def __init__(self, view: View):
        self.save = SaveTool(filename="view.png")
        self.figure: Any = figure(
            tools=["box_zoom", "reset", self.save],
            active_drag=None,
            height=460,
            sizing_mode="stretch_width",
            toolbar_location="above",
            x_axis_type=view.scale(0),
            y_axis_type=view.scale(1) if len(view.over) == 2 else "linear",
            x_axis_label=view.label(0),
            y_axis_label=view.label(1) if len(view.over) == 2 else view.quantity,
            name="chart",
        )
        self.figure.toolbar.logo = None
        self.figure.axis.axis_label_text_font_style = "normal"
        self.table: dict[str, np.ndarray] = {}
        """What is drawn, by column."""
        self._dates = [_source("at", name="dates"), _source("at")]

    def _add_dates(self, colour: str) -> None:
        self.figure.vspan(x="at", source=self._dates[0], line_color=colour, line_dash="dotted")
        self.figure.hspan(y="at", source=self._dates[1], line_color=colour, line_dash="dotted")

    def draw(self, view: View) -> None:
        for axis in range(len(view.over)):
            _update(self._dates[axis], at=view.dates(axis))


class Curve(Chart):
    def __init__(self, view: View):
        super().__init__(view)
        self._line, self._walls = _source("x", "y", name="curve"), _source("start", "end", name="walls")
        self._pins = _source("xs", "ys", "colour", "label", name="pins")
        self._simulated = _source("x", "y", "low", "high", name="simulated")
        plot, self._pinned = self.figure, dict[str, np.ndarray]()
        plot.vstrip(x0="start", x1="end", source=self._walls, fill_color=SHADE, fill_alpha=0.2, line_color=None)
        self._stops = _source("start", "end", name="exercise")
        plot.vstrip(x0="start", x1="end", source=self._stops, fill_color=EXERCISE, fill_alpha=0.15, line_color=None)
        self._add_dates(SHADE)
        plot.multi_line("xs", "ys", source=self._pins, color="colour", line_dash="dashed", legend_field="label")
        plot.legend.update(visible=False, background_fill_alpha=0.7, label_text_font_size="11px")
        if view.is_smooth:
            line = plot.line("x", "y", source=self._line, color=MODEL, line_width=2.5)
        else:
            line = plot.scatter("x", "y", source=self._line, color=MODEL, marker="square", size=9)
        plot.segment("x", "low", "x", "high", source=self._simulated, color=REFERENCE, line_width=1.5)
        plot.scatter("x", "y", source=self._simulated, color=REFERENCE, size=6)
        plot.x_range.range_padding = 0.02
        tips = [(view.over[0], "@x{%.6g}"), (view.quantity, "@y{%.6g}")]
        formats: Any = {"@x": "printf", "@y": "printf"}
        plot.add_tools(HoverTool(renderers=[line], tooltips=tips, formatters=formats, mode="vline", visible=False))

    def draw(self, view: View) -> None:
        super().draw(view)
        points, (line,) = view.grid(_ON_A_CURVE)
        values, (starts, ends) = view.values(points), view.stretches_beyond_walls(points).T
        self._line.data = {"x": line, "y": values}
        _update(self._walls, start=starts, end=ends)
        starts, ends = view.stretches(points, view.stops(points)).T
        _update(self._stops, start=starts, end=ends)
        self.show_simulated(*np.zeros((3, 0)))
        self.table = {view.box.columns[view.column(0)]: line, view.quantity: values, **self._pinned}

    def pin(self, view: View) -> None:
        """Keep the curve that is drawn. The oldest pin goes when the colours run out."""
        changes = ", ".join(f"{name} = {value:g}" for name, value in view.changes().items())
        pinned = self._pinned | {f"{view.quantity} at {changes or 'the centre'}": np.array(self._line.data["y"])}
        self._show_pins(dict(list(pinned.items())[-len(_PIN_COLOURS) :]))

    def unpin(self) -> None:
        self._show_pins({})

    def _show_pins(self, pinned: dict[str, np.ndarray]) -> None:
        self.table = {name: column for name, column in self.table.items() if name not in self._pinned} | pinned
        self._pinned, self.figure.legend.visible = pinned, bool(pinned)
        self._pins.data = {
            "xs": [self._line.data["x"]] * len(pinned),
            "ys": list(pinned.values()),
            "colour": list(_PIN_COLOURS[: len(pinned)]),
            "label": [label if len(label) < 48 else label[:46] + "…" for label in pinned],
        }

    def show_simulated(self, line: np.ndarray, values: np.ndarray, stderr: np.ndarray) -> None:
        _update(self._simulated, x=line, y=values, low=values - 2 * stderr, high=values + 2 * stderr)


class Map(Chart):
    def __init__(self, view: View):
        super().__init__(view)
        self._bands, self._lines = _source("xs", "ys", "level", name="bands"), _source("xs", "ys")
        self._walls, self._labels = _source("xs", "ys", name="walls"), _source("x", "y", "text", name="labels")
        plot, self._colours = self.figure, LinearColorMapper(palette=viridis(2))
        colour = {"field": "level", "transform": self._colours}
        plot.multi_polygons("xs", "ys", source=self._bands, fill_color=colour, line_color=None)
        plot.multi_line("xs", "ys", source=self._lines, color="white", line_width=0.7)
        plot.multi_polygons("xs", "ys", source=self._walls, fill_color="#d9d9d9", line_color=SHADE)
        self._boundary = _source("x", "y", name="exercise")
        plot.line("x", "y", source=self._boundary, color=EXERCISE, line_width=3)
        self._add_dates("white")
        style = {"text_font_size": "11px", "background_fill_color": "white", "background_fill_alpha": 0.8}
        plot.text("x", "y", "text", source=self._labels, anchor="center", padding=1, border_radius=3, **style)
        plot.add_layout(ColorBar(color_mapper=self._colours, title=view.quantity, height=10), "below")
        x, y = view.grid(2)[1]
        plot.x_range, plot.y_range, plot.grid.visible = Range1d(x.min(), x.max()), Range1d(y.min(), y.max()), False

    def draw(self, view: View) -> None:
        super().draw(view)
        points, mesh = view.grid(_ON_A_SIDE)
        values, gaps = view.values(points), view.gaps(points).reshape(mesh[0].shape)
        levels = view.levels(values)
        margin = 1e-6 * (levels[1] - levels[0])
        surface = np.clip(values, levels[0] + margin, levels[-1] - margin).reshape(gaps.shape)
        found: Any = contour_data(*mesh, surface, levels)
        bands, lines = found.fill_data, found.line_data
        self._colours.update(palette=viridis(len(levels) - 1), low=levels[0], high=levels[-1])
        self._bands.data = {"xs": bands.xs, "ys": bands.ys, "level": (levels[1:] + levels[:-1]) / 2}
        self._lines.data = {"xs": lines.xs, "ys": lines.ys}
        self._labels.data = _labels(lines.xs, lines.ys, levels)
        if (gaps < 0).any():
            beyond: Any = contour_data(*mesh, gaps, [2 * np.nanmin(gaps), 0], want_line=False)
            self._walls.data = {"xs": beyond.fill_data.xs, "ys": beyond.fill_data.ys}
        else:
            _update(self._walls, xs=np.zeros(0), ys=np.zeros(0))
        x, y = view.exercise_boundary(points, gaps.shape).T
        _update(self._boundary, x=x, y=y)
        columns = [view.column(0), view.column(1)]
        self.table = {view.box.columns[column]: points[:, column] for column in columns} | {view.quantity: values}


def _labels(xs: list[np.ndarray], ys: list[np.ndarray], levels: np.ndarray) -> dict[str, Any]:
    """One on each contour. Neighbours get theirs at different shares of their length, so that they seldom touch."""
    found: dict[str, list[Any]] = {"x": [], "y": [], "text": []}
    for index, (x, y, level) in enumerate(zip(xs, ys, levels, strict=True)):
        if (drawn := np.flatnonzero(np.isfinite(x))).size:
            at = drawn[int(len(drawn) * (0.35, 0.5, 0.65)[index % 3])]
            for column, entry in zip(found.values(), (x[at], y[at], f"{level + 0:.8g}"), strict=True):
                column.append(entry)
    return found


def _source(*columns: str, name: str | None = None) -> ColumnDataSource:
    return ColumnDataSource({column: [] for column in columns}, name=name)


def _update(source: ColumnDataSource, **columns: np.ndarray) -> None:
    """Only if they differ, since each change is a message to the browser."""
    if any(len(source.data[name]) != len(new) or (source.data[name] != new).any() for name, new in columns.items()):
        source.data = dict(columns)

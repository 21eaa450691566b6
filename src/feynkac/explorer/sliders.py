"""A slider and a number box for each input."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from bokeh.layouts import column, row
from bokeh.models import NumericInput, Select, Slider

from feynkac.problem.box import Box

# A browser is slow to lay out many more widgets than this many inputs have.
_ON_A_PAGE = 10
_TOGETHER = "all"


class Sliders:
    """They move `point`, and call `moved` when they have."""

    def __init__(self, box: Box, moved: Callable[[], None]):
        self.point = box.fill({})[0]
        self._box, self._moved, self._on_axes = box, moved, set[int]()
        names = [name for name, input in box.inputs.items() if not input.fixed]
        parts = [names[first : first + _ON_A_PAGE] for first in range(0, len(names), _ON_A_PAGE)]
        self._pages = {f"{part[0]} to {part[-1]}": part for part in parts}
        pager = Select(title="Inputs", options=list(self._pages), value=next(iter(self._pages)), name="page")
        pager.visible = len(parts) > 1
        pager.on_change("value", lambda attribute, old, page: self._show(page))
        self._rows = column(sizing_mode="stretch_width")
        self.layout = column(pager, self._rows, sizing_mode="stretch_width")
        self._show(pager.value)

    def _show(self, page: str) -> None:
        self._shown = [_Control(self._box, name, self.point, self._moved) for name in self._pages[page]]
        self._rows.children = [control.layout for control in self._shown]
        self.rest(self._on_axes)

    def rest(self, on_axes: Collection[int]) -> None:
        """Grey out what is plotted over."""
        self._on_axes = set(on_axes)
        for control in self._shown:
            control.rest(self._on_axes)


class _Control:
    """For one input. The slider holds a share of the way through its range, so it is logarithmic where that is."""

    def __init__(self, box: Box, name: str, point: np.ndarray, moved: Callable[[], None]):
        self._box, self._name, self._point, self._moved = box, name, point, moved
        self._positions, self._on_axes, self._echoing = box.locate_free(name), set[int](), False
        self._slider = Slider(start=0, end=1, step=0.002, value=0.5, show_value=False, tooltips=False)
        self._slider.update(bar_color="#8fb3dc", sizing_mode="stretch_width", name=f"slider {name}")
        self._number = NumericInput(mode="float", width=88, align="end", name=f"number {name}")
        self._slider.on_change("value", self._slid)
        self._number.on_change("value", self._typed)
        self.layout = row(self._slider, self._number, sizing_mode="stretch_width")
        if len(self._positions) > 1:
            options = [_TOGETHER, *(box.columns[position] for position in self._positions)]
            part = Select(options=options, value=_TOGETHER, width=84, align="end", name=f"part {name}")
            part.on_change("value", self._chosen)
            self.layout.children.insert(1, part)
        self._describe()

    def rest(self, on_axes: set[int]) -> None:
        self._on_axes = on_axes
        self._number.disabled = on_axes.issuperset(self._positions.tolist())
        self._slider.styles = {"opacity": "0.35", "pointer-events": "none"} if self._number.disabled else {}

    def _chosen(self, attribute: str, old: str, part: str) -> None:
        self._positions = self._box.locate_free(self._name if part == _TOGETHER else part)
        self.rest(self._on_axes)
        self._describe()

    def _describe(self) -> None:
        box, first = self._box, self._positions[0]
        name = self._name if len(self._positions) > 1 else box.columns[first]
        kind = f", {len(box.choices[first])} values" if first in box.choices else ", log" * bool(box.log[first])
        self._slider.title = f"{name}  ({box.low[first]:g} to {box.high[first]:g}{kind})"
        self._echo(slider=True)

    def _slid(self, attribute: str, old: Any, share: float) -> None:
        if not self._echoing:
            values = self._box.from_unit(np.full(len(self._positions), share), self._positions)
            # To as many decimals as tell the slider's steps apart.
            decimals = 3 - np.floor(np.log10(self._box.stretch(values, self._positions))).astype(int)
            self._set(np.array(list(map(round, values.tolist(), decimals.tolist()))), slider=False)

    def _typed(self, attribute: str, old: Any, value: float | None) -> None:
        if not self._echoing:
            self._set(self._point[self._positions] if value is None else np.full(len(self._positions), value), True)

    def _set(self, values: np.ndarray, slider: bool) -> None:
        """To the nearest values that the model takes."""
        box, positions = self._box, self._positions
        if (choices := box.choices.get(positions[0])) is not None:
            values = choices[np.abs(values[:, None] - choices).argmin(axis=1)]
        self._point[positions] = np.clip(values, box.low[positions], box.high[positions])
        self._echo(slider)
        self._moved()

    def _echo(self, slider: bool) -> None:
        """Show the point in the widgets. The box is empty for components that differ."""
        values, self._echoing = self._point[self._positions], True
        self._number.value = float(f"{values[0]:.10g}") if np.ptp(values) == 0 else None
        if slider:
            self._slider.value = float(self._box.shares(values, self._positions).mean())
        self._echoing = False

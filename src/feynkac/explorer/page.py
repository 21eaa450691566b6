"""One visitor's page: its widgets, and what each does."""

import csv
import io
import shlex
import threading
from functools import partial
from typing import Any

import numpy as np
from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import Button, CustomJS, Div, Select

from feynkac.errors import FeynkacError
from feynkac.explorer.charts import Curve, Map
from feynkac.explorer.sliders import Sliders
from feynkac.model.model import Model
from feynkac.names import by_output, derivative_name
from feynkac.plots.views import View
from feynkac.validation.spot_checks import simulated_at

_NONE = "–"
_SIMULATED_POINTS = 12
_WRAPPING = {"flex-wrap": "wrap"}
_TEMPLATE = """{% block postamble %}<meta name="viewport" content="width=device-width, initial-scale=1">
<style>html, body { height: auto; } body { max-width: 1240px; margin: 0 auto; padding: 8px; }</style>{% endblock %}"""
_DOWNLOAD = """
const link = document.createElement("a")
link.href = URL.createObjectURL(new Blob([cb_obj.tags[1]], {type: "text/csv"}))
link.download = "view.csv"
link.click()
"""


class Page:
    def __init__(self, model: Model, name: str, document: Document):
        self._whole, self._model, self._name, self._document = model, model.output(0), name, document
        self._waiting = False
        self._sliders = Sliders(model.problem.box, self._moved)
        self._error, self._status = _text("error"), _text("status")
        self._command = _text("command", {"font-family": "monospace", "background": "#f3f3f3", "padding": "6px"})
        self._stage = column(sizing_mode="stretch_width")
        heading = _text("heading", {"font-size": "18px", "font-weight": "600"})
        heading.text = model.problem.description or name
        choices, buttons = self._choices(), self._buttons()
        left = [choices, self._stage, buttons, self._status]
        sides = [
            column(*left, styles={"flex": "3 1 520px", "min-width": "0"}),
            column(self._sliders.layout, styles={"flex": "1 1 330px", "min-width": "0"}),
        ]
        self._rebuild()
        document.title, document.template = "feynkac explore", _TEMPLATE
        body = row(*sides, sizing_mode="stretch_width", styles=_WRAPPING | {"column-gap": "16px"})
        document.add_root(column(heading, body, self._error, self._command, sizing_mode="stretch_width"))

    def _choices(self) -> Any:
        box = self._model.problem.box
        names = [name for name, input in box.inputs.items() if not input.fixed]
        axes = list(dict.fromkeys([*names, *(box.columns[position] for position in box.free)]))
        smooth = [name for name in axes if box.locate_free(name)[0] not in box.choices]
        columns = [_NONE, *(box.columns[position] for position in box.continuous)]
        options = {"Over": axes, "And over": [_NONE, *smooth], "Derivative in": columns, "And in": columns}
        self._selects = [Select(title=t, name=t, options=o, value=o[0], width=160) for t, o in options.items()]
        self._selects[0].value = next((name for name in names if name != "t" and name in smooth), names[0])
        outputs = by_output("u", self._whole.shape)
        self._output = Select(title="Output", name="Output", options=outputs, value=outputs[0], width=90)
        shown = [self._output] * bool(self._whole.shape) + self._selects
        for select in shown:
            select.on_change("value", lambda attribute, old, new: self._rebuild())
        return row(*shown, sizing_mode="stretch_width", styles=_WRAPPING)

    def _buttons(self) -> Any:
        labels = "Check by simulation", "Pin", "Clear pins", "Save CSV", "Save PNG"
        buttons = self._check, self._pin, self._unpin, self._csv, png = [Button(label=t, name=t) for t in labels]
        self._check.button_type = "primary"
        self._check.on_click(self._simulate)
        self._pin.on_click(lambda: self._chart.pin(self._view) if isinstance(self._chart, Curve) else None)
        self._unpin.on_click(lambda: self._chart.unpin() if isinstance(self._chart, Curve) else None)
        self._csv.on_click(self._send_table)
        self._csv.js_on_change("tags", CustomJS(code=_DOWNLOAD))
        self._saving = CustomJS(code='tool.do.emit("save")')
        png.js_on_click(self._saving)
        self._simulating = False
        return row(*buttons, sizing_mode="stretch_width", styles=_WRAPPING)

    def _rebuild(self) -> None:
        """A new chart, for other axes or another quantity."""
        self._model = self._whole.output(self._output.options.index(self._output.value))
        box = self._model.problem.box
        first, second, *derivative = (select.value for select in self._selects)
        positions = [box.locate(name).item() for name in derivative if name != _NONE]
        view, note = View(self._model, self._sliders.point, [first], positions), ""
        if second != _NONE:
            both = View(self._model, view.base, [first, second], positions)
            if both.is_smooth and len(set(both.moving)) == len(both.moving):
                view = both
            else:
                note = "A map needs two different inputs, each with a whole range."
        self._view, self._chart = view, Curve(view) if len(view.over) == 1 else Map(view)
        self._sliders.rest(view.moving)
        self._error.text = _error_of(view)
        self._draw()
        self._stage.children, self._saving.args = [self._chart.figure], {"tool": self._chart.save}
        if not note and self._model.problem.equation.has_choices:
            note = "Pink marks where to exercise, or its boundary on a map."
        self._status.text = note
        self._enable()

    def _enable(self) -> None:
        self._pin.disabled = self._unpin.disabled = isinstance(self._chart, Map)
        self._check.disabled = self._pin.disabled or self._simulating or not self._model.problem.can_simulate

    def _moved(self) -> None:
        """Moves that arrive while one is waiting are drawn with it."""
        if not self._waiting:
            self._waiting = True
            self._document.add_next_tick_callback(self._redraw)

    def _redraw(self) -> None:
        self._waiting = False
        self._document.hold("combine")
        try:
            self._draw()
        finally:
            self._document.unhold()

    def _draw(self) -> None:
        self._view = View(self._model, self._sliders.point.copy(), self._view.over, self._view.positions)
        self._chart.draw(self._view)
        self._command.text, self._status.text = self._command_for(self._view), ""

    def _command_for(self, view: View, *more: str) -> str:
        words = ["feynkac", "plot", self._name, "--over", ",".join(view.over)]
        if self._whole.shape:
            words += ["--of", view.model.quantity.removeprefix("u_")]
        if view.positions:
            words += ["--derivative", ",".join(view.box.columns[position] for position in view.positions)]
        words += [word for name, value in view.changes().items() for word in ("--at", f"{name}={value!r}")]
        return shlex.join([*words, *more, "-o", "view.png"])

    def _simulate(self) -> None:
        def work(view: View) -> None:
            found: Any = "it stopped unexpectedly"
            try:
                found = simulated_at(view.model, view.grid(_SIMULATED_POINTS)[0], view.positions)
            except FeynkacError as error:
                found = str(error)
            finally:
                self._document.add_next_tick_callback(partial(self._simulated, view, found))

        self._simulating, self._status.text = True, "Simulating…"
        self._enable()
        threading.Thread(target=work, args=(self._view,), daemon=True).start()

    def _simulated(self, view: View, found: tuple[np.ndarray, ...] | str) -> None:
        self._simulating = False
        self._enable()
        if isinstance(found, str):
            self._status.text = f"The simulation failed: {found}."
        elif view is not self._view or not isinstance(self._chart, Curve):
            self._status.text = "The view has changed since the simulation began, so check again."
        else:
            points, values, stderr = found
            self._chart.show_simulated(points[:, view.column(0)], values, stderr)
            misses = np.abs(view.values(points) - values)
            self._status.text = (
                f"The model is at most {misses.max():.2g} from these Monte Carlo points. "
                f"Their bars are 95% intervals, of ± {2 * stderr[misses.argmax()]:.2g} at that one."
            )
            self._command.text = self._command_for(view, "--compare", "simulate")

    def _send_table(self) -> None:
        table, text = self._chart.table, io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([table, *np.column_stack(list(table.values())).tolist()])
        # The count makes it a change, even if the table is the same.
        self._csv.tags = [(self._csv.tags or [0])[0] + 1, text.getvalue()]


def _text(name: str, styles: dict[str, str] | None = None) -> Div:
    """It shows markup and mathematics as they are written."""
    style: Any = {"overflow-wrap": "anywhere", **(styles or {})}
    return Div(render_as_text=True, disable_math=True, sizing_mode="stretch_width", name=name, styles=style)


def _error_of(view: View) -> str:
    accuracy, box = view.model.accuracy, view.box
    if accuracy is None:
        return "This model's error was never measured."
    inputs = {position: name for name, part in box.slices.items() for position in range(part.start, part.stop)}
    name = derivative_name([inputs[position] for position in view.positions])
    found, of = accuracy.derivatives.get(name), "its own RMS"
    if not view.positions:
        found, of = accuracy, "its standard deviation"  # type: ignore[assignment]
    if found is None:
        return f"The error of {view.quantity} was not measured. That of u is {accuracy.rms_error:.2g} over the box."
    bound = "at most " if found.upper_bound else ""
    share = f"{100 * found.scaled_error:.2g}% of {of}"
    return f"Over the whole box, the RMS error of {name} is {bound}{found.rms_error:.2g}, or {share}."

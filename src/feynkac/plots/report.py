"""One self-contained HTML page on how good a model is."""

import base64
import io
import math
import secrets
from dataclasses import dataclass, field
from html import escape

import numpy as np
from matplotlib.figure import Figure

from feynkac.batches import padded
from feynkac.display import as_html
from feynkac.files import PathLike, check_writable, replacing
from feynkac.model import summary
from feynkac.model.accuracy import Accuracy
from feynkac.model.model import Model
from feynkac.options import check_positive
from feynkac.plots.figures import MODEL, REFERENCE, SHADE, new_figure
from feynkac.plots.slices import draw_slice
from feynkac.plots.views import View
from feynkac.validation.validate import Comparison, measure

_MOST_PANELS, _CANDIDATES = 6, 48
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
img { max-width: 100%; }
pre { background: #f5f5f5; padding: 1rem; overflow-x: auto; font-size: 14px; }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 1rem 0; }
th, td { padding: 0.2rem 0.8rem; border-bottom: 1px solid #eee; }
td + td + td { white-space: nowrap; }
"""


@dataclass(frozen=True)
class Report:
    """A notebook shows it as the page."""

    title: str
    body: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self.body

    def save(self, output: PathLike) -> None:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        head += f"<title>{escape(self.title)}</title><style>{_STYLE}</style>"
        with replacing(output) as scratch:
            page = f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{self.body}\n</body></html>\n'
            scratch.write_text(page, "utf-8")


def report(model: Model, output: PathLike | None = None, time: float = 15, seed: int | None = None) -> Report:
    """Validate the model afresh, as `validate` does, and make the page. With `output`, it is saved there."""
    if output is not None:
        check_writable(output)
    check_positive("time", time)
    title, sections, errors = model.problem.description or "A feynkac model", [], []
    outputs = [model.output(number) for number in range(math.prod(model.shape))]
    seed = secrets.randbits(32) if seed is None else seed
    for one in outputs:
        accuracy, comparison = measure(one, time / len(outputs), seed)
        sections += [f"<h1>Output {one.quantity}</h1>"] * bool(model.shape) + _sections(one, accuracy, comparison)
        errors.append(accuracy.scaled_error)
    facts = [*map(list, summary.facts(model).items()), ["Validation seed", str(seed)]]
    parts = [
        f"<h1>{escape(title)}</h1>",
        *sections,
        "<h2>Training</h2>",
        _image(_curve(model, max(errors)), "The error during training"),
        as_html([facts]),
        "<h2>Problem</h2>",
        f"<pre>{escape(summary.problem_text(model))}</pre>",
    ]
    found = Report(title, "\n".join(parts))
    if output is not None:
        found.save(output)
    return found


def _sections(model: Model, accuracy: Accuracy, comparison: Comparison) -> list[str]:
    """On the error of one output."""
    against = "the exact solution" if accuracy.reference == "exact" else "a simulation with other noise and finer steps"
    bound = "at most " if accuracy.upper_bound else ""
    headline = (
        f"On fresh points, against {against}, the RMS error is {bound}{accuracy.rms_error:.2g}. That is "
        f"{bound}{100 * accuracy.scaled_error:.2g}% of the solution's standard deviation in the box."
    )
    worst = [["inputs", "model", "reference", "error"]]
    for point in sorted(accuracy.worst_points + accuracy.structured.worst_points, key=lambda point: -point.error)[:5]:
        worst.append([point.where, f"{point.model:.6g}", f"{point.reference:.6g}", f"{point.error:.2e}"])
    return [
        as_html([headline]),
        "<h2>Error</h2>",
        as_html([accuracy.table(), *accuracy.notes()]),
        _image(_distribution(comparison), "The distribution of the error"),
        "<h2>Where the error lies</h2>",
        _image(_whereabouts(model, comparison), "The error against each input"),
        as_html([worst]),
        "<h2>Derivatives</h2>",
        as_html([accuracy.derivative_table()]),
        *(_slices(model, comparison) if model.problem.can_simulate else []),
    ]


def _image(figure: Figure, description: str) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def _distribution(comparison: Comparison) -> Figure:
    figure, uniform = new_figure(9, 3.2), comparison.kinds == "uniform"
    left, right = figure.subplots(1, 2)
    errors = comparison.errors[uniform]
    left.hist(errors, 50, range=np.quantile(errors, [0.005, 0.995]), color=MODEL)
    left.set(xlabel="model − reference, on uniform points", ylabel="points")
    left.ticklabel_format(axis="x", scilimits=(-2, 3))
    sets = [
        ("uniform", errors, MODEL),
        ("structured", comparison.errors[~uniform], REFERENCE),
        ("reference's noise", comparison.noise, SHADE),
    ]
    for label, values, colour in sets:
        if values.any():
            sizes = np.sort(np.abs(values))[::-1][: max(1, int(0.95 * np.count_nonzero(values)))]
            right.loglog(sizes, np.arange(1, len(sizes) + 1) / len(values), color=colour, label=label)
            right.legend()
    right.set(xlabel="size of the error", ylabel="share of points with more")
    return figure


def _whereabouts(model: Model, comparison: Comparison) -> Figure:
    """The inputs along which the error varies most, and the solution itself."""
    box, uniform = model.problem.box, comparison[comparison.kinds == "uniform"]
    sizes = np.abs(uniform.errors)

    def trend(values: np.ndarray) -> np.ndarray:
        return np.array(
            [[np.median(values[rows]), sizes[rows].mean()] for rows in np.array_split(np.argsort(values), 10)]
        )

    columns = sorted(box.free, key=lambda i: -trend(uniform.points[:, i])[:, 1].std())[: _MOST_PANELS - 1]
    panels = [(box.columns[i], uniform.points[:, i], box.log[i]) for i in sorted(columns)] + [
        ("u", uniform.reference, False)
    ]
    rows = -(-len(panels) // 3)
    figure = new_figure(9, 2.6 * rows)
    for index, (name, values, log) in enumerate(panels):
        axes = figure.add_subplot(rows, 3, index + 1)
        axes.plot(values[:2000], sizes[:2000], ".", ms=2, color=MODEL, alpha=0.4)
        axes.plot(*trend(values).T, color=REFERENCE)
        axes.set(xlabel=name, xscale="log" if log else "linear", ylabel="" if index % 3 else "|error| and its mean")
        axes.ticklabel_format(axis="y", scilimits=(-2, 3))
    return figure


def _slices(model: Model, comparison: Comparison) -> list[str]:
    box = model.problem.box
    names = [name for name, input in box.inputs.items() if not input.fixed][:_MOST_PANELS]
    lively = liveliest(model, np.vstack([box.fill({})[0], comparison.points[:_CANDIDATES]]), names)
    worst = comparison.points[np.nanargmax(np.abs(comparison.errors))]
    slopes = np.abs(model.evaluate(worst[None], box.free)[0]) * (box.high - box.low)[box.free]
    steepest = [box.columns[position] for position in box.free[np.argsort(-slopes)[:2]]]
    return [
        "<h2>Slices against Monte Carlo</h2>",
        as_html([f"Each moves one input away from a point where u varies, {View(model, lively, []).held()}."]),
        _image(_panels(model, lively, names, False), "Slices of the model beside simulated values"),
        as_html([f"These pass through the worst point, which is marked, {View(model, worst, []).held()}."]),
        _image(_panels(model, worst, steepest, True), "Slices through the worst point"),
    ]


def liveliest(model: Model, candidates: np.ndarray, names: list[str]) -> np.ndarray:
    """The point whose slices vary most, all together. The first is kept unless another does twice as well."""
    lines = np.array([[_line(View(model, base, [name])) for name in names] for base in candidates])
    spans = np.ptp(model.evaluate(lines.reshape(-1, lines.shape[-1])).reshape(lines.shape[:-1]), axis=-1)
    scores = np.log(spans + 1e-3 * np.nanmax(spans) + 1e-300).mean(axis=1)
    scores[0] += np.log(2)
    return candidates[np.nan_to_num(scores, nan=-np.inf).argmax()]


def _line(view: View) -> np.ndarray:
    return padded(view.grid(16)[0][:16], 16)


def _panels(model: Model, base: np.ndarray, names: list[str], mark_base: bool) -> Figure:
    rows = -(-len(names) // 2)
    figure = new_figure(9, 3.6 * rows)
    cells = figure.add_gridspec(rows, min(2, len(names)))
    for index, name in enumerate(names):
        axes, below = cells[index].subgridspec(2, 1, height_ratios=(2, 1)).subplots(sharex=True, squeeze=False).flat
        draw_slice(axes, below, View(model, base, [name]), "simulate", mark_base)
    return figure


def _curve(model: Model, final: float) -> Figure:
    figure = new_figure(9, 3)
    axes = figure.subplots()
    seconds, _, errors = np.reshape(model.training.curve, (-1, 3)).T
    axes.plot(seconds, errors, ".-", color=MODEL, label="estimated from labels, whose noise can overstate it")
    axes.plot(model.training.seconds, final, "o", color=REFERENCE, label="validated")
    axes.set(xlabel="seconds", ylabel="scaled error", yscale="log" if final else "linear")
    axes.legend()
    return figure

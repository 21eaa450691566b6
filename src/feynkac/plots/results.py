"""Pictures of a calibration, an uncertainty and a sensitivity."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from feynkac.analysis.calibration import Calibration
from feynkac.analysis.sobol import Sensitivity
from feynkac.analysis.uncertainty import Uncertainty
from feynkac.errors import FeynkacError
from feynkac.files import PathLike
from feynkac.market.result import MarketFit
from feynkac.names import by_output
from feynkac.plots.figures import MODEL, REFERENCE, SHADE, new_figure, save
from feynkac.plots.smiles import smiles

_MOST_BARS = 20
_MOST_PARAMETERS = 6


def plot_result(
    result: Calibration | dict[object, Calibration] | Uncertainty | Sensitivity, output: PathLike | None = None
) -> Figure:
    """Draw what `calibrate`, `market.fit`, `uncertainty` or `sensitivity` returned."""
    match result:
        case MarketFit():
            return save(smiles(result), output)
        case Calibration():
            return save(_calibration(result), output)
        case dict():
            return save(_groups(result), output)
        case Uncertainty():
            return save(_uncertainty(result), output)
        case Sensitivity():
            return save(_sensitivity(result), output)
    raise FeynkacError(f"cannot plot a {type(result).__name__}")


def _calibration(result: Calibration) -> Figure:
    samples = list(result.posterior.samples.items())[:_MOST_PARAMETERS] if result.posterior else []
    fitted, residuals = (each.reshape(len(each), -1) for each in (result.fitted, result.residuals))
    names = by_output("u", result.fitted.shape[1:])
    observed = [number for number, name in enumerate(names) if not result.outputs or name in result.outputs]
    figure = new_figure(9, 1.5 + 2.5 * (len(observed) + bool(samples)))
    rows = figure.add_gridspec(len(observed) + bool(samples))
    for row, number in enumerate(observed):
        left, right = rows[row].subgridspec(1, 2).subplots(squeeze=False).flat
        own, misses, name = fitted[:, number], residuals[:, number], names[number]
        ends, rmse = [np.nanmin(own), np.nanmax(own)], result.outputs[name].rmse if result.outputs else result.rmse
        left.plot(ends, ends, color=SHADE, linewidth=0.8)
        left.plot(own, own + misses, "o", ms=3, color=MODEL)
        left.set(xlabel=f"fitted {name}", ylabel=f"observed {name}")
        right.axhspan(-rmse, rmse, color=SHADE, alpha=0.2, label=f"RMSE {rmse:.3g}")
        right.plot(own, misses, "o", ms=3, color=MODEL)
        right.set(xlabel=f"fitted {name}", ylabel="observed − fitted")
        right.legend()
    below: Any = rows[-1].subgridspec(1, len(samples)).subplots(squeeze=False).flat if samples else []
    for axes, (name, draws) in zip(below, samples, strict=True):
        axes.hist(draws.ravel(), 40, color=MODEL)
        axes.axvline(result.parameters[name].value, color=REFERENCE)
        axes.set(xlabel=f"posterior of {name}", yticks=[])
        axes.locator_params("x", nbins=4)
    shown = list(result.parameters.items())[:_MOST_PARAMETERS]
    title = ",  ".join(f"{name} = {p.value:.5g} ± {p.stderr:.2g}" for name, p in shown)
    figure.suptitle(title + "\nNo parameters fit these data" * (not result.fits), fontsize=10, wrap=True)
    return figure


def _groups(results: dict[object, Calibration]) -> Figure:
    names = list(next(iter(results.values())).parameters)[:_MOST_PARAMETERS]
    figure = new_figure(8, 1.2 + 2 * len(names))
    for axes, name in zip(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0], names, strict=True):
        for place, result in enumerate(results.values()):
            found, sound = result.parameters[name], result.fits and name not in result.at_bounds
            if math.isinf(found.stderr):
                axes.axvline(place, color=SHADE, linestyle=":")
            else:
                axes.errorbar(
                    place, found.value, 2 * found.stderr, fmt="o" if sound else "x", color=MODEL if sound else REFERENCE
                )
        axes.set_ylabel(f"{name}, 95%")
        axes.grid(alpha=0.25)
    figure.suptitle("×: no fit, or at a bound.  Dotted line: not identifiable.", fontsize=9)
    every = math.ceil(len(results) / _MOST_BARS)
    labels = [str(key).encode(errors="replace").decode()[:24] for key in results][::every]
    axes.set_xticks(range(0, len(results), every), labels, rotation=45, ha="right", parse_math=False)
    return figure


def _uncertainty(result: Uncertainty) -> Figure:
    figure = new_figure(6.5, 4)
    axes, edges = figure.subplots(), np.array(result.histogram.edges)
    axes.axvspan(result.quantiles[0.025], result.quantiles[0.975], color=SHADE, alpha=0.15, label="central 95%")
    axes.stairs(result.histogram.counts / (result.samples * np.diff(edges)), edges, fill=True, color=MODEL)
    axes.axvline(result.mean, color="black", linewidth=1, label=f"mean {result.mean:.6g}, sd {result.sd:.3g}")
    error = result.model_error
    axes.axvspan(
        result.mean - error, result.mean + error, color=REFERENCE, alpha=0.5, label=f"model error ± {error:.2g}"
    )
    axes.set(xlabel="u", ylabel="density", ymargin=0.3)
    axes.legend()
    return figure


def _sensitivity(result: Sensitivity) -> Figure:
    names = sorted(result.total, key=lambda name: result.total[name].value)[-_MOST_BARS:]
    figure = new_figure(6.5, 1.6 + 0.45 * len(names))
    axes, rows = figure.subplots(), np.arange(len(names))
    for offset, label, indices, colour in [
        (0.2, "first order", result.first_order, MODEL),
        (-0.2, "total", result.total, REFERENCE),
    ]:
        value, low, high = np.array([[indices[name].value, indices[name].low, indices[name].high] for name in names]).T
        axes.barh(rows + offset, value, 0.38, xerr=np.abs([value - low, high - value]), color=colour, label=label)
    axes.set_yticks(rows, [name + " (below model error)" * (name in result.below_model_error) for name in names])
    some = f", the largest {len(names)} of {len(result.total)}" if len(names) < len(result.total) else ""
    axes.set(xlabel=f"share of the variance of u{some}", xlim=(0, None))
    figure.legend(loc="outside upper center", ncols=2)
    return figure

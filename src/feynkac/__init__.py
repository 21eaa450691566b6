"""One neural network for a whole parametric family of Kolmogorov PDEs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feynkac import cache  # noqa: F401 (it notes the time, before any other module is read)
from feynkac.cores import reserve_threads
from feynkac.forks import watch_forks

if TYPE_CHECKING:
    from feynkac import market
    from feynkac.analysis.calibration import Calibration, calibrate
    from feynkac.analysis.sobol import Sensitivity, sensitivity
    from feynkac.analysis.uncertainty import Uncertainty, uncertainty
    from feynkac.errors import FeynkacError, NumericalError
    from feynkac.estimation.monte_carlo import Estimate
    from feynkac.explorer.start import explore
    from feynkac.model.accuracy import Accuracy
    from feynkac.model.export.writing import export
    from feynkac.model.model import Model, load_model
    from feynkac.model.simulating import simulate
    from feynkac.plots.report import report
    from feynkac.plots.results import plot_result
    from feynkac.plots.slices import plot
    from feynkac.problem.loading import list_problems, load_problem
    from feynkac.problem.problem import Problem
    from feynkac.tables.quotes import read_quotes
    from feynkac.tables.trades import read_curve
    from feynkac.training.endings import Interrupted, OutOfTime
    from feynkac.training.run import train
    from feynkac.validation.validate import validate

reserve_threads()
watch_forks()

# Modules load on first use, so that `feynkac --help` does not wait for JAX.
_MODULES = {
    "analysis.calibration": ("Calibration", "calibrate"),
    "analysis.sobol": ("Sensitivity", "sensitivity"),
    "analysis.uncertainty": ("Uncertainty", "uncertainty"),
    "errors": ("FeynkacError", "NumericalError"),
    "explorer.start": ("explore",),
    "model.accuracy": ("Accuracy",),
    "model.export.writing": ("export",),
    "model.model": ("Model", "load_model"),
    "plots.report": ("report",),
    "plots.results": ("plot_result",),
    "plots.slices": ("plot",),
    "problem.loading": ("list_problems", "load_problem"),
    "problem.problem": ("Problem",),
    "estimation.monte_carlo": ("Estimate",),
    "model.simulating": ("simulate",),
    "tables.quotes": ("read_quotes",),
    "tables.trades": ("read_curve",),
    "training.endings": ("Interrupted", "OutOfTime"),
    "training.run": ("train",),
    "validation.validate": ("validate",),
}

__all__ = [
    "Accuracy",
    "Calibration",
    "Estimate",
    "FeynkacError",
    "Interrupted",
    "Model",
    "NumericalError",
    "OutOfTime",
    "Problem",
    "Sensitivity",
    "Uncertainty",
    "calibrate",
    "explore",
    "export",
    "list_problems",
    "load_model",
    "load_problem",
    "market",
    "plot",
    "plot_result",
    "read_curve",
    "read_quotes",
    "report",
    "sensitivity",
    "simulate",
    "train",
    "uncertainty",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("feynkac")
    if name == "market":
        return import_module("feynkac.market")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"feynkac.{module}"), name)
    raise AttributeError(f"module 'feynkac' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

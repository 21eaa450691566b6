"""The record of a model's measured error."""

from dataclasses import dataclass, field
from typing import Literal

from feynkac.display import Block, Displayed
from feynkac.errors import abridge

EARLY_SHARE = 0.05
"""Derivatives of a kink grow without bound as t falls, so this first share of its range is left out."""


@dataclass(frozen=True)
class WorstPoint:
    inputs: dict[str, float]
    model: float
    reference: float
    error: float

    @property
    def where(self) -> str:
        return abridge((f"{name} = {value:.4g}" for name, value in self.inputs.items()), most=8)


@dataclass(frozen=True)
class Errors:
    """Errors on one set of points, in the solution's units unless said otherwise."""

    points: int
    scaled_error: float
    """The RMS error over the solution's standard deviation in the whole box."""
    paper_error: float
    """The mean of |error| / (1 + |u|). It depends on units, and serves to compare with the paper."""
    mean_error: float
    rms_error: float
    p99_error: float
    max_error: float
    time_step_bias: float
    """The RMS distance from the solution to what the training labels converge to."""
    reference_noise: float
    """The RMS standard error of the reference."""
    upper_bound: bool
    """Whether that noise hides the model's error, which is then smaller than these figures."""
    worst_points: list[WorstPoint]


@dataclass(frozen=True)
class Structured(Errors):
    """Errors on all the points that people type, and on each kind of them."""

    kinds: dict[str, Errors]


@dataclass(frozen=True)
class DerivativeErrors:
    """Errors of one derivative, away from t = 0. For an array, each point takes a component at random."""

    scaled_error: float
    """The RMS error over the derivative's own RMS."""
    mean_error: float
    rms_error: float
    reference_noise: float
    upper_bound: bool


@dataclass(frozen=True)
class Bracketing:
    """How a model lies to the brackets of a stopping problem, on uniform points."""

    mean_width: float
    """With noise and time-step bias."""
    share_inside: float
    least_rms_error: float
    """The distance to the brackets, which the true error is no less than."""


@dataclass(frozen=True)
class Accuracy(Errors, Displayed):
    """Errors on uniform points, with those on structured points and those of derivatives."""

    structured: Structured
    derivatives: dict[str, DerivativeErrors]
    reference: Literal["exact", "simulation"]
    deviation: float
    """The solution's standard deviation in the box."""
    seed: int
    no_better_than: str | None = None
    """What comes about as close to the solution with no training at all, if anything does."""
    bracket: Bracketing | None = None
    """If there is one, each error is the distance to a bracket's farther end."""
    outputs: list["Accuracy"] = field(default_factory=list)
    """With several outputs, the record of each. All other figures are those of the worst."""

    @property
    def verdict(self) -> str | None:
        if self.no_better_than is None:
            return None
        return f"This model is no better than {self.no_better_than}. Train for longer, or narrow the ranges."

    @property
    def main_cause(self) -> str:
        # The bias is measured on the reference's paths, so it says nothing where their noise hides it or the error.
        shows = not self.upper_bound and self.time_step_bias > max(0.6 * self.rms_error, self.reference_noise)
        return "time steps" if shows else "network"

    @property
    def typical_error(self) -> float:
        """The RMS error to expect in use, where arrays often have equal components or are diagonal."""
        typed = [errors for kind, errors in self.structured.kinds.items() if kind in ("equal", "diagonal")]
        return max(errors.rms_error for errors in (self, *typed))

    def table(self) -> list[list[str]]:
        """The figures as rows of text, under a row of headings."""
        sets: dict[str, Errors] = {"uniform": self, **self.structured.kinds}
        names = "scaled_error mean_error rms_error p99_error max_error paper_error time_step_bias reference_noise"
        rows = [
            ["", *(kind.replace("_", " ") for kind in sets)],
            ["points", *(f"{errors.points:,}" for errors in sets.values())],
        ]
        for name in names.split():
            cells = [_figure(getattr(e, name), e.upper_bound and "error" in name) for e in sets.values()]
            rows.append([name.replace("_", " "), *cells])
        return rows

    def derivative_table(self) -> list[list[str]]:
        rows = [["", "scaled error", "mean error", "rms error", "reference noise"]]
        for name, e in self.derivatives.items():
            figures = [_figure(figure, e.upper_bound) for figure in (e.scaled_error, e.mean_error, e.rms_error)]
            rows.append([name, *figures, _figure(e.reference_noise, False)])
        return rows

    def notes(self) -> list[str]:
        notes = [self.verdict] if self.verdict else []
        bounds = [errors.upper_bound for errors in (self, *self.structured.kinds.values())]
        if found := self.bracket:
            notes.append(
                "A figure after <= is an upper bound: the distance to the farther end of a bracket on the solution.\n"
                f"Brackets are {found.mean_width:.2e} wide on average, and {found.share_inside:.0%} of them hold the "
                f"model's value. Its RMS error is at least {found.least_rms_error:.2e}."
            )
        elif any(bounds) or any(errors.upper_bound for errors in self.derivatives.values()):
            notes.append("A figure after <= is an upper bound: the reference's noise hides the model's error.")
        if self.derivatives:
            notes.append(
                f"Derivatives leave out the outer 3% of each range, and the earliest {EARLY_SHARE:.0%} of any t."
            )
        if self.main_cause == "time steps":
            notes.append("Time steps are the main cause of the error, so longer training with them will not help.")
        worst = max(self.worst_points + self.structured.worst_points, key=lambda point: point.error)
        return [*notes, f"Worst point: {worst.model:.6g} instead of {worst.reference:.6g} at {worst.where}"]

    def blocks(self) -> list[Block]:
        if self.outputs:
            return [block for k, part in enumerate(self.outputs) for block in (f"Output u_{k}", *part.blocks())]
        against = "the exact solution" if self.reference == "exact" else "a simulation with other noise and steps"
        against = "brackets from the model's stopping rule and its martingale" if self.bracket else against
        tables = [self.table(), *([self.derivative_table()] if self.derivatives else [])]
        return [f"Error on fresh points, against {against}:", *tables, "\n".join(self.notes())]


def _figure(value: float, bound: bool) -> str:
    return f"{'<= ' if bound else ''}{value:.2e}" if value else "0"

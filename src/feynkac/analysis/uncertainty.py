"""The distribution of u when inputs are uncertain."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import qmc

from feynkac.analysis.distributions import Distribution, scenario
from feynkac.display import Block, Displayed
from feynkac.model.model import Model
from feynkac.options import check_whole
from feynkac.validation.spot_checks import error_near

_LEVELS = (0.01, 0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975, 0.99)
_PIECE = 4096


@dataclass(frozen=True)
class Histogram:
    edges: list[float]
    counts: list[int]


@dataclass(frozen=True)
class Uncertainty(Displayed):
    mean: float
    sd: float
    quantiles: dict[float, float]
    histogram: Histogram
    model_error: float
    """The network's RMS error, checked on some of the draws. It does not average out of `mean`."""
    below_model_error: bool
    """Whether u varies less than that, so that the spread may be the network's own."""
    outside: float
    """The share of the inputs' distribution that lies outside the trained box, and was left out."""
    samples: int

    def blocks(self) -> list[Block]:
        rows = [["mean", f"{self.mean:.8g}"], ["sd", f"{self.sd:.4g}"]]
        rows += [[f"{100 * level:g}% quantile", f"{value:.8g}"] for level, value in self.quantiles.items()]
        rows += [["model error", f"{self.model_error:.2g}"], ["outside the box", f"{100 * self.outside:.2g}%"]]
        counts = np.reshape(self.histogram.counts, (-1, 4)).sum(axis=1)
        bars = [
            f"  {edge:>14.8g}  {'#' * round(40 * count / counts.max())}"
            for edge, count in zip(self.histogram.edges[::4], counts, strict=False)
        ]
        note = "u varies less than the model's error, so this spread may be the network's own."
        return [rows, "\n".join(bars), *[note] * self.below_model_error]


def uncertainty(
    model: Model,
    vary: Mapping[str, Distribution],
    at: Mapping[str, ArrayLike] | None = None,
    *,
    samples: int = 2**16,
    truncate: bool = False,
    seed: int = 0,
) -> Uncertainty:
    """Push the distributions in `vary` through the model, with the other inputs `at` given values.

    More than 0.1% of probability outside the trained box is refused, unless `truncate` conditions on the box.
    `samples` is rounded up to a power of 2.
    """
    model = model.output(None)
    inputs = scenario(model.problem.box, at or {}, vary, truncate, for_sobol=False)
    count = 2 ** (check_whole("samples", samples, 2, 2**24) - 1).bit_length()
    engine, piece = qmc.Sobol(len(inputs.factors), rng=check_whole("seed", seed, 0)), min(count, _PIECE)
    values = np.concatenate([model.evaluate(inputs.points(engine.random(piece))) for _ in range(count // piece)])
    error = error_near(model, inputs.points(engine.random(32)))
    least = 1e-9 * np.abs(values).max()
    counts, edges = np.histogram(values, 48, (values.min() - least, values.max() + least))
    return Uncertainty(
        mean=float(values.mean()),
        sd=float(values.std()),
        quantiles=dict(zip(_LEVELS, np.quantile(values, _LEVELS).tolist(), strict=True)),
        histogram=Histogram(edges.tolist(), counts.tolist()),
        model_error=error,
        below_model_error=bool(values.std() < error),
        outside=inputs.outside,
        samples=count,
    )

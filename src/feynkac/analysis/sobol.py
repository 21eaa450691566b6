"""Sobol indices: which inputs the variance of u comes from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from feynkac.analysis.distributions import Distribution, scenario
from feynkac.display import Block, Displayed
from feynkac.model.model import Model
from feynkac.options import check_whole
from feynkac.validation.spot_checks import error_near

# Independent scramblings. Their spread gives intervals, which a bootstrap would overstate for Sobol points.
_REPLICATES = 8


@dataclass(frozen=True)
class Index:
    """An index with a 95% interval for sampling noise, widened by the network's error."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4f} [{self.low:.4f}, {self.high:.4f}]"


@dataclass(frozen=True)
class Sensitivity(Displayed):
    first_order: dict[str, Index]
    total: dict[str, Index]
    sd: float
    """The standard deviation of u that the indices share out."""
    model_error: float
    below_model_error: list[str]
    """The inputs whose whole effect is smaller than the network's error."""
    outside: float
    """The share of the inputs' distribution that lies outside the trained box, and was left out."""

    def blocks(self) -> list[Block]:
        rows = [["", "first order", "total"]]
        rows += [[name, str(self.first_order[name]), str(index)] for name, index in self.total.items()]
        notes = [f"u has a standard deviation of {self.sd:.4g}; the model's error is {self.model_error:.2g}."]
        if self.below_model_error:
            notes.append(f"Below that error, so not to be told from none: {', '.join(self.below_model_error)}.")
        if self.outside:
            notes.append(f"{100 * self.outside:.2g}% of the distribution lies outside the box and is left out.")
        return [rows, "\n".join(notes)]


def sensitivity(
    model: Model,
    vary: Mapping[str, Distribution] | None = None,
    at: Mapping[str, ArrayLike] | None = None,
    *,
    components: bool = False,
    samples: int = 2**14,
    truncate: bool = False,
    seed: int = 0,
) -> Sensitivity:
    """First-order and total indices of every input that is not held `at` a value.

    Inputs that `vary` does not name are uniform in their range. An array has one index for all of it, unless
    `components` asks for one for each. `samples` is rounded up to a power of 2.
    """
    model = model.output(None)
    box = model.problem.box
    inputs = scenario(box, at or {}, vary or {}, truncate, for_sobol=True)
    names = np.array(
        [box.columns[f.positions[0]] if components and len(f.positions) == 1 else f.name for f in inputs.factors]
    )
    groups = {
        name: np.concatenate([inputs.factors[i].positions for i in np.flatnonzero(names == name)])
        for name in dict.fromkeys(names.tolist())
    }
    count = 2 ** (check_whole("samples", samples, 64, 2**22) // _REPLICATES - 1).bit_length()
    rng, found, variances = np.random.default_rng(check_whole("seed", seed, 0)), [], []
    for _ in range(_REPLICATES):
        halves = np.hsplit(stats.qmc.Sobol(2 * len(names), rng=rng).random(count), 2)
        first, second = map(inputs.points, halves)
        mixed = [
            model.evaluate(np.where(np.isin(np.arange(len(box.columns)), part), second, first))
            for part in groups.values()
        ]
        values = {
            "f_A": model.evaluate(first)[None],
            "f_B": model.evaluate(second)[None],
            "f_AB": np.array(mixed)[:, None],
        }
        variances.append(np.var([values["f_A"], values["f_B"]]))
        # SciPy fails on one output with one index, so the output is given twice.
        with np.errstate(all="ignore"):
            result = stats.sobol_indices(func={key: np.repeat(v, 2, axis=-2) for key, v in values.items()}, n=count)
        found.append([np.reshape(part, (2, -1))[0] for part in (result.first_order, result.total_order)])

    sd, error = float(np.sqrt(np.mean(variances))), error_near(model, first[:32])
    value = np.clip(np.mean(found, axis=0), 0, 1)
    margin = stats.t.ppf(0.975, _REPLICATES - 1) * stats.sem(found, axis=0)
    # An effect of size sd·√index is known only to within the network's error.
    blur = error / sd if sd else 1.0
    low = np.maximum(np.sqrt(np.maximum(value - margin, 0)) - blur, 0) ** 2
    high = np.minimum(np.sqrt(value + margin) + blur, 1) ** 2
    first_order, total = (
        {name: Index(*map(float, figures)) for name, *figures in zip(groups, *order, strict=True)}
        for order in zip(value, low, high, strict=True)
    )
    faint = [name for name, index in total.items() if sd * index.value**0.5 <= error]
    return Sensitivity(first_order, total, sd, error, faint, inputs.outside)

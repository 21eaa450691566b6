"""Distributions of inputs, restricted to the trained box."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from feynkac.arrays import as_numbers
from feynkac.errors import FeynkacError, abridge, located, suggest
from feynkac.problem.box import Box

Distribution = Any
"""Text such as "normal(0.3, 0.02)", a frozen SciPy distribution, an array of samples, or a table of them."""

# With more than this share outside the box, the 1% and 99% quantiles would feel its loss.
MOST_OUTSIDE = 1e-3

_FAMILIES = {
    "uniform": "low, high",
    "normal": "mean, sd",
    "lognormal": "mean of the log, sd of the log",
    "bernoulli": "chance of 1",
}


@dataclass(frozen=True)
class Factor:
    """Columns that one uniform number decides."""

    name: str
    """The input or column as the user named it."""
    positions: np.ndarray
    quantile: Callable[[np.ndarray], np.ndarray]
    """Uniform numbers `[n]` → values `[n, positions]`."""


@dataclass(frozen=True)
class Scenario:
    """Independent factors, and one value for every other column."""

    base: np.ndarray
    factors: list[Factor]
    outside: float
    """The probability that was cut away because it lies outside the box."""

    def points(self, uniform: np.ndarray) -> np.ndarray:
        points = np.tile(self.base, (len(uniform), 1))
        for factor, numbers in zip(self.factors, uniform.T, strict=True):
            points[:, factor.positions] = factor.quantile(numbers).reshape(len(uniform), -1)
        return points


def parse(text: str) -> Any:
    match = re.fullmatch(r"\s*([\w-]+)\s*\(([^()]*)\)\s*", text)
    if not match:
        forms = "; ".join(f"{name}({arguments})" for name, arguments in _FAMILIES.items())
        raise FeynkacError(f"cannot read {text!r}; write one of {forms}")
    family = re.sub("[-_]", "", match[1].lower())
    if family not in _FAMILIES:
        raise FeynkacError(f"there is no distribution {match[1]}; {suggest(family, _FAMILIES)}")
    if family == "bernoulli":
        with suppress(ValueError):
            if 0 <= float(match[2]) <= 1:
                return stats.bernoulli(float(match[2]))
        raise FeynkacError("bernoulli takes one number from 0 to 1: the chance of 1")
    try:
        first, second = map(float, match[2].split(","))
    except ValueError as error:
        raise FeynkacError(f"{family} takes two numbers: {_FAMILIES[family]}") from error
    width = second - first if family == "uniform" else second
    if not (math.isfinite(first) and 0 < width < math.inf):
        raise FeynkacError(f"{text} needs " + ("low below high" if family == "uniform" else "an sd above 0"))
    if family == "lognormal":
        return stats.lognorm(width, scale=math.exp(min(first, 700)))
    return (stats.uniform if family == "uniform" else stats.norm)(first, width)


def scenario(
    box: Box, at: Mapping[str, ArrayLike], vary: Mapping[str, Distribution], truncate: bool, *, for_sobol: bool
) -> Scenario:
    """Sobol indices need independent inputs, and take those that are not mentioned as uniform in the box."""
    base, settled = box.fill(at)
    factors, masses, samples = [], {}, {}
    # Columns of one table, and arrays of one length, are rows of one sample and keep their dependence.
    tables: dict[Any, list[str]] = {}
    for name, given in vary.items():
        positions = box.locate_free(name)
        for position in settled.intersection(positions.tolist()):
            raise FeynkacError(f"{box.columns[position]} is given twice")
        settled.update(positions.tolist())
        with located(name):
            law = parse(given) if isinstance(given, str) else given
            if not hasattr(law, "ppf"):
                samples[name] = _samples(box, name, law)
                tables.setdefault(("table", id(law)) if hasattr(law, "keys") else len(law), []).append(name)
                continue
            for position in positions:
                if position in box.choices:
                    chances = _chances(box, position, law)
                    masses[box.columns[position]] = chances.sum()
                    factors.append(Factor(name, np.array([position]), partial(_among, box.choices[position], chances)))
                    continue
                if hasattr(law, "pmf") and isinstance(given, str):
                    raise FeynkacError(f"{given} is for an input with values, and this one has a range")
                below, upto = law.cdf([np.nextafter(box.low[position], -np.inf), box.high[position]])
                masses[box.columns[position]] = upto - below
                factors.append(Factor(name, np.array([position]), partial(_between, law.ppf, below, upto)))

    for names in tables.values():
        positions = np.concatenate([box.locate_free(name) for name in names])
        rows = np.hstack([samples[name] for name in names])
        inside = ((rows >= box.low[positions]) & (rows <= box.high[positions])).all(axis=1)
        masses[" and ".join(names)] = inside.mean()
        if not for_sobol:
            factors.append(Factor(names[0], positions, partial(_pick, rows[inside])))
            continue
        _refuse_dependence({name: samples[name] for name in names})
        factors += [Factor(name, box.locate_free(name), partial(_pick, samples[name][inside])) for name in names]

    outside = 1 - math.prod(masses.values())
    if not outside < (1 - 1e-6 if truncate else MOST_OUTSIDE):
        worst = min(masses, key=lambda name: masses[name])
        i = box.positions.get(worst, np.zeros(0))
        span = f" [{box.low[i]:g}, {box.high[i]:g}]" if i.ndim == 0 else ""
        raise FeynkacError(
            f"{outside:.2%} of the distribution lies outside the trained box, most of all that of {worst}{span}; "
            "change it or train on a wider range" + ", or ask to truncate it to the box" * (not truncate)
        )
    rest = [position for position in box.free if position not in settled]
    if rest and not for_sobol:
        raise FeynkacError(f"no value or distribution is given for {abridge(box.columns[i] for i in rest)}")
    for name, part in box.slices.items():
        for alone in (np.array([i]) for i in rest if part.start <= i < part.stop):
            factors.append(Factor(name, alone, partial(_uniform, box, alone)))
    if not factors:
        raise FeynkacError("nothing varies; give at least one input a distribution")
    return Scenario(base, sorted(factors, key=lambda factor: factor.positions[0]), max(float(outside), 0.0))


def _chances(box: Box, position: int, law: Any) -> np.ndarray:
    """Of each value of a column that takes only some. A uniform law weighs those within it alike."""
    values = box.choices[position]
    if hasattr(law, "pmf"):
        return law.pmf(values)
    if getattr(getattr(law, "dist", None), "name", "") == "uniform":
        return (law.pdf(values) > 0) / max((law.pdf(values) > 0).sum(), 1)
    raise FeynkacError(
        f"it takes only the values {abridge(f'{value:g}' for value in values)}; give bernoulli(chance of 1), "
        "uniform(low, high), samples, or one of SciPy's discrete distributions"
    )


def _among(values: np.ndarray, chances: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(np.cumsum(chances)[:-1] / chances.sum(), numbers, side="right")]


def _uniform(box: Box, positions: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return box.from_unit(numbers[:, None], positions)


def _between(
    quantile: Callable[[np.ndarray], np.ndarray], below: float, upto: float, numbers: np.ndarray
) -> np.ndarray:
    return quantile(below + np.clip(numbers, 1e-12, 1 - 1e-12) * (upto - below))


def _pick(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return rows[np.argsort(rows[:, 0])][(numbers * len(rows)).astype(int)]


def _samples(box: Box, name: str, given: Any) -> np.ndarray:
    positions = box.locate(name)
    if hasattr(given, "keys"):
        columns = box.assign(box.merge(given, {}))
        if missing := [box.columns[position] for position in positions.flat if position not in columns]:
            raise FeynkacError(f"the table of samples has no column {abridge(missing)}")
        given = np.column_stack([columns[position] for position in positions.flat]).reshape(-1, *positions.shape)
    array = as_numbers("the sample", given)
    if array.ndim == 0 or len(array) < 2 or array.shape[1:] != positions.shape:
        raise FeynkacError(f"samples need the shape {['n', *positions.shape]} with n above 1, not {list(array.shape)}")
    if (choices := box.choices.get(positions.item(0))) is not None and not np.isin(array, choices).all():
        point = np.full(len(box.columns), array[~np.isin(array, choices)][0])
        raise FeynkacError(f"a sample has {box.complain(point, positions.item(0))}")
    return array.reshape(len(array), -1)[:, np.isin(positions.ravel(), box.free)]


def _refuse_dependence(samples: dict[str, np.ndarray]) -> None:
    owners = np.repeat(list(samples), [rows.shape[1] for rows in samples.values()])
    ranks = stats.rankdata(np.hstack(list(samples.values())), axis=0)
    with np.errstate(all="ignore"):
        correlation = np.atleast_2d(np.corrcoef(ranks.T))
    dependent = (np.abs(correlation) > max(0.05, 4 / math.sqrt(len(ranks)))) & (owners != owners[:, None])
    for i, j in np.argwhere(dependent)[:1]:
        raise FeynkacError(
            f"the samples of {owners[i]} and {owners[j]} have a rank correlation of {correlation[i, j]:.2f}, "
            "and Sobol indices need independent inputs"
        )

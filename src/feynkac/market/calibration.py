"""Fitting a model's parameters to a surface of quotes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feynkac.analysis.calibration import default_starts, judge
from feynkac.analysis.fitting import Fit
from feynkac.errors import FeynkacError, suggest
from feynkac.frames import Table
from feynkac.market.outliers import Outlier, bad_quotes, far_from_fit
from feynkac.market.pricing import shipped_model
from feynkac.market.quotes import Quotes
from feynkac.market.result import MarketFit, tally
from feynkac.market.saved import SavedFit, model_name
from feynkac.market.smile import QUOTE, Smile, smile_for
from feynkac.model.model import Model
from feynkac.options import check_choice, check_positive, check_whole

# Which strikes the box covers can depend on the parameters. Quotes may come back for this many fits, then only go.
_READMISSIONS = 3
# Where more than this share of the quotes seems bad, it is the surface that is rough.
_MOST_BAD, _MOST_ROUNDS = 0.2, 50
# Outliers that get a warning: of those that are dropped, and of those that are kept.
_MOST_NAMED_DROPPED, _MOST_NAMED = 10, 3
# A spread counts as no less than this share of the median one, so that no locked quote decides the fit.
_LEAST_SPREAD = 0.2


def fit(
    model: Model,
    quotes: Quotes | Table,
    *,
    at: Mapping[str, Any] | None = None,
    within: float | None = None,
    start: Mapping[str, Any] | MarketFit | SavedFit | None = None,
    starts: int | None = None,
    check: bool = True,
    weigh: str = "equal",
    keep_outliers: bool = False,
    seed: int = 0,
    **reading: Any,
) -> MarketFit:
    """Fit a model's parameters to quotes, by least squares in vol points.

    `quotes` come from `read_quotes`, or are a table for `Quotes.from_table`, which takes any further options, such as
    `as_of` and `exercise`. `at` holds parameters fixed. `within` keeps only strikes within that share of their forward.
    The search begins at `start`, which may be an earlier fit, or else at several points of its own. `weigh="spread"`
    counts each miss in units of its quote's spread. `check` reprices the fit by simulation. Bad quotes are dropped,
    unless `keep_outliers`.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f'fit takes a Model, such as load_model("heston") gives, not {type(model).__name__}')
    american = exercise_for(model) == "american"
    quotes = _as_quotes(quotes, reading | {"exercise": reading.get("exercise") or exercise_for(model)})
    if american and quotes.has_european_prices:
        raise FeynkacError('these prices were read as European; give exercise="american", or fit black-scholes')
    # Once the premium is removed, an American option's vol is a European one's.
    smile = smile_for(shipped_model("black-scholes") if american else model)
    quotes = _eligible(smile, quotes, within, check_choice("weigh", weigh, ("equal", "spread")))
    at = _known(smile, at or {})
    first_forward = float(quotes.forward[quotes.maturity.argmin()])
    smile = smile.over(smile.product.ranges(first_forward, float(quotes.maturity.max()), at))
    point, fixed = smile.box.fill(at)
    positions = np.setdiff1d(smile.box.free[len(QUOTE) :], list(fixed)).astype(int)
    if not positions.size:
        raise FeynkacError("every parameter is held fixed, so there is nothing to fit")
    for position in np.intersect1d(positions, list(smile.box.choices)):
        smile.box.locate_continuous(smile.box.columns[int(position)], "cannot be fitted; hold it with --at")
    starts = default_starts(len(positions)) if starts is None else check_whole("starts", starts, 1, 1000)
    search = _Search(smile, point, positions, starts, check_whole("seed", seed, 0), weigh == "spread")
    first = None if start is None else smile.box.shares(_start(smile, start)[positions], positions)[None]

    found, dropped = search.run(quotes, first), list[Outlier]()
    if not keep_outliers:
        found, dropped = _without_bad_quotes(search, quotes, found, first)
    kept = [found.influence(index) for index in far_from_fit(found.residuals)[:_MOST_NAMED]]
    result = judge(found.data, found.optima, seed, check)
    more = len(dropped) - _MOST_NAMED_DROPPED
    named = [
        *map(str, dropped[:_MOST_NAMED_DROPPED]),
        *[f"{more:,} more are dropped, which --json lists."] * (more > 0),
    ]
    result = replace(result, warnings=[*result.warnings, *named, *map(str, kept)])
    held = {smile.box.columns[i]: float(point[i]) for i in range(len(QUOTE), len(point)) if i not in positions}
    own = {"quotes": found.quotes, "outliers": dropped + kept, "held": held}
    return MarketFit(**vars(result), **own, model=model_name(smile.product))  # type: ignore[arg-type]


def exercise_for(model: Model) -> str | None:
    """What the choice of this model says of the quotes."""
    return "american" if model.problem.document.market.product == "american" else None


class _Found:
    """The optima for the quotes that the model's box covers there, best first."""

    def __init__(self, quotes: Quotes, data: Fit, optima: list[np.ndarray]):
        self.quotes, self.data, self.optima = quotes, data, optima
        fitted, self.jacobian = data.linearise(optima[0])
        self.residuals = data.observed - fitted

    def named(self, shift: np.ndarray | float = 0.0) -> dict[str, float]:
        names = [self.data.surface.box.columns[position] for position in self.data.positions]
        return dict(zip(names, self.data.values(self.optima[0] + shift).tolist(), strict=True))

    def misses(self, other: "_Found") -> np.ndarray:
        """The residuals of another fit's quotes at this optimum."""
        return other.data.observed - other.data.linearise(self.optima[0])[0]

    def influence(self, index: int) -> Outlier:
        """By one Gauss-Newton step on the other quotes, in the parameters that are not at a bound."""
        weights, best = self.data.weights * (np.arange(len(self.residuals)) != index), self.optima[0]
        jacobian = weights[:, None] * self.jacobian * (np.minimum(best, 1 - best) > 1e-5)
        shift = np.linalg.lstsq(jacobian, weights * self.residuals, rcond=1e-4)[0]
        return Outlier(
            self.quotes.describe(index), float(self.residuals[index]), False, self.named(), self.named(shift)
        )


@dataclass(frozen=True)
class _Search:
    smile: Smile
    point: np.ndarray
    """Holds the fixed parameters."""
    positions: np.ndarray
    starts: int
    seed: int
    by_spread: bool

    def data(self, quotes: Quotes) -> Fit:
        half = 50 * (quotes.ask_vol - quotes.bid_vol)
        sd = np.maximum(half, max(_LEAST_SPREAD * np.median(half), 1e-3)) if self.by_spread else None
        return Fit(self.smile, self.smile.points(quotes, self.point), 100 * quotes.implied_vol, sd, self.positions)

    def run(self, quotes: Quotes, first: np.ndarray | None) -> _Found:
        """Fit, drop the quotes that end up beyond the box, and fit again until they stay the same."""
        box, whole = self.smile.model.problem.box, self.data(quotes)
        reasons, rounds = np.full(len(quotes), "", object), 0
        while True:
            dropped = reasons != ""
            used = _some(quotes.without(reasons)) if dropped.any() else quotes
            data = self.data(used) if dropped.any() else whole
            optima = data.solve(self.starts, self.seed) if first is None else data.descend(first)
            misses = box.outside(self.smile.inputs(whole.at(optima[0])))
            beyond = misses.any(axis=1) | (dropped & (rounds >= _READMISSIONS))
            if np.array_equal(beyond, dropped):
                return _Found(used, data, optima)
            reasons = np.where(
                misses.any(axis=1), self._reasons()[misses.argmax(axis=1)], np.where(beyond, reasons, "")
            )
            first, rounds = np.array(optima[:3]), rounds + 1

    def _reasons(self) -> np.ndarray:
        """For each of the model's columns."""
        box, meanings = self.smile.model.problem.box, self.smile.product.meanings
        ends = zip(box.columns, box.low, box.high, strict=True)
        return np.array(
            [f"{meanings.get(name, name)} is outside [{low:g}, {high:g}]" for name, low, high in ends], object
        )


def _without_bad_quotes(
    search: _Search, quotes: Quotes, found: _Found, first: np.ndarray | None
) -> tuple[_Found, list[Outlier]]:
    outliers: list[Outlier] = []
    most = int(_MOST_BAD * len(found.quotes))
    for _ in range(_MOST_ROUNDS):
        bad = dict(list(bad_quotes(found.quotes, found.residuals).items())[: most - len(outliers)])
        if not bad:
            break
        reasons = {(found.quotes.place[index], found.quotes.strike[index]): reason for index, reason in bad.items()}
        quotes = quotes.without(
            np.array([reasons.get(key, "") for key in zip(quotes.place, quotes.strike, strict=True)])
        )
        # The first fit may have been pulled far off. Later ones are near.
        near = np.array([found.optima[0], *(() if first is None else first)])
        before, found = found, search.run(quotes, near if outliers or first is not None else None)
        misses, moves = found.misses(before), (before.named(), found.named())
        outliers += [Outlier(before.quotes.describe(index), float(misses[index]), True, *moves) for index in bad]
    return found, outliers


def _as_quotes(quotes: Quotes | Table, reading: dict[str, Any]) -> Quotes:
    known = ("exercise", "as_of", "spot", "rate", "dividend", "curve")
    if unknown := sorted(reading.keys() - {*known}):
        raise FeynkacError(f"fit has no option {unknown[0]}; {suggest(unknown[0], known)}")
    if not isinstance(quotes, Quotes):
        return Quotes.from_table(quotes, **reading)
    if late := [name for name, value in reading.items() if value is not None and name != "exercise"]:
        raise FeynkacError(f"these quotes are read already, so give {late[0]} to read_quotes")
    return quotes


def _eligible(smile: Smile, quotes: Quotes, within: float | None, weigh: str) -> Quotes:
    (shortest, longest), reasons = smile.product.maturities, np.full(len(quotes), "", object)
    if weigh == "spread":
        reasons[~np.isfinite(quotes.ask_vol - quotes.bid_vol)] = "it has no bid and ask to weigh it by"
    if within is not None:
        if check_positive("within", within) >= 3:
            raise FeynkacError(f"within is a share of the forward, not {within:g}; write 30% as 0.3")
        far = np.abs(quotes.strike / quotes.forward - 1) > within
        reasons[far] = f"the strike is not within {within:.0%} of the forward"
    beyond = (quotes.maturity < shortest * (1 - 1e-9)) | (quotes.maturity > longest * (1 + 1e-9))
    reasons[beyond] = f"maturity is outside [{shortest:g}, {longest:g}]"
    return _some(quotes.without(reasons))


def _some(quotes: Quotes) -> Quotes:
    if not len(quotes):
        raise FeynkacError(f"no quote is left to fit:\n{tally(quotes)}")
    return quotes


def _known(smile: Smile, values: Mapping[str, Any]) -> Mapping[str, Any]:
    parameters = smile.product.parameters
    if unknown := sorted(values.keys() - smile.product.terms.labels_of(parameters)):
        raise FeynkacError(f"there is no parameter {unknown[0]}; {suggest(unknown[0], parameters)}")
    return values


def _start(smile: Smile, start: Any) -> np.ndarray:
    """An earlier fit may be of a model that shares only some parameters, or has other ranges."""
    if isinstance(start, Mapping):
        return smile.box.fill(_known(smile, start))[0]
    box, terms = smile.box, SavedFit.of(start).terms
    shared = {name: int(box.positions[name]) for name in terms.keys() & box.columns[len(QUOTE) :]}
    if not shared:
        raise FeynkacError("the fit to start from has none of this model's parameters")
    point = box.fill({})[0]
    for name, position in shared.items():
        point[position] = np.clip(terms[name], box.low[position], box.high[position])
    return point

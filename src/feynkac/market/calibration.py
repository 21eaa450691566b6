"""Fitting a model's parameters to a surface of quotes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feynkac.analysis.calibration import Calibration, default_starts, judge
from feynkac.analysis.fitting import Fit
from feynkac.display import Block
from feynkac.errors import FeynkacError, suggest
from feynkac.frames import Table
from feynkac.market.exercise import check_exercise
from feynkac.market.outliers import Outlier, far_from_fit, worst_spike
from feynkac.market.quotes import Dropped, Quotes, rows_by_maturity
from feynkac.market.smile import Smile, smile_for
from feynkac.model.model import Model
from feynkac.options import check_positive, check_whole

# Which strikes the box covers can depend on the parameters. Quotes may come back for this many fits, then only go.
_READMISSIONS = 3
# Where more than this share of the quotes seems bad, it is the surface that is rough.
_MOST_BAD = 0.2
_MOST_DROPPED, _MOST_NAMED = 50, 3


@dataclass(frozen=True)
class Expiry:
    expiry: str
    maturity: float
    forward: float
    discount: float
    quotes: int
    rmse: float


@dataclass(frozen=True)
class MarketFit(Calibration):
    """`rmse`, `fitted`, `residuals` and the figures of the simulation are in vol points."""

    quotes: Quotes
    """Those that were used, in the order of `fitted`, and those that were dropped."""
    outliers: list[Outlier]
    """The quotes that lie far from the fit."""

    @property
    def dropped(self) -> list[Dropped]:
        """The place of each quote that was not used, and the reason."""
        return self.quotes.dropped

    def rows_by_maturity(self) -> list[np.ndarray]:
        """For each maturity, its quotes by strike."""
        return rows_by_maturity(self.quotes.maturity, self.quotes.strike)

    @property
    def expiries(self) -> list[Expiry]:
        quotes = self.quotes
        return [
            Expiry(
                str(quotes.expiry[rows[0]]),
                float(quotes.maturity[rows[0]]),
                float(quotes.forward[rows[0]]),
                float(quotes.discount[rows[0]]),
                quotes=len(rows),
                rmse=float(np.sqrt(np.mean(self.residuals[rows] ** 2))),
            )
            for rows in self.rows_by_maturity()
        ]

    def blocks(self) -> list[Block]:
        rows = [["expiry", "maturity", "forward", "discount", "quotes", "RMSE"]]
        rows += [
            [e.expiry, f"{e.maturity:.4f}", f"{e.forward:.6g}", f"{e.discount:.4f}", f"{e.quotes}", f"{e.rmse:.3f}"]
            for e in self.expiries
        ]
        dropped = [f"Dropped:\n{_tally(self.quotes)}"] if self.quotes.dropped else []
        return ["Errors are in vol points.", rows, *dropped, *super().blocks()]


def fit(
    model: Model,
    quotes: Quotes | Table,
    *,
    at: Mapping[str, float] | None = None,
    within: float | None = None,
    start: Mapping[str, float] | None = None,
    starts: int | None = None,
    check: bool = True,
    exercise: str | None = None,
    keep_outliers: bool = False,
    seed: int = 0,
) -> MarketFit:
    """Fit the parameters of heston or black-scholes to European quotes, by least squares in vol points.

    `quotes` come from `read_quotes`, or are a table for `Quotes.from_table`. `at` holds parameters fixed.
    `within` keeps only strikes within that share of their forward. The search begins at `start`, or else at
    several points of its own. `check` reprices the fit by simulation. A quote that is far from the fit and from its
    neighbours is dropped, unless `keep_outliers`. `exercise` is as for `read_quotes`.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f'fit takes a Model, such as load_model("heston") gives, not {type(model).__name__}')
    smile = smile_for(model)
    check_exercise(exercise)
    quotes = quotes if isinstance(quotes, Quotes) else Quotes.from_table(quotes, exercise=exercise)
    quotes = _eligible(smile, quotes, within)
    point, fixed = _parameters(smile, at or {})
    positions = np.setdiff1d(np.arange(2, len(point)), list(fixed))
    if not positions.size:
        raise FeynkacError("every parameter is held fixed, so there is nothing to fit")
    starts = default_starts(len(positions)) if starts is None else check_whole("starts", starts, 1, 1000)
    search = _Search(smile, point, positions, starts, check_whole("seed", seed, 0))
    first = None if start is None else search.data(quotes).units(_parameters(smile, start)[0][positions])[None]

    found, outliers = search.run(quotes, first), []
    for _ in range(0 if keep_outliers else min(int(_MOST_BAD * len(found.quotes)), _MOST_DROPPED)):
        if (bad := worst_spike(found.quotes, found.residuals)) is None:
            break
        is_bad = (quotes.place == found.quotes.place[bad]) & (quotes.strike == found.quotes.strike[bad])
        quotes = quotes.without(np.where(is_bad, "far from the fit and from its neighbours", ""))
        before, found = found, search.run(quotes, None if first is None else np.array([*first, found.optima[0]]))
        residual = found.miss(before, bad)
        outliers.append(Outlier(before.quotes.describe(bad), residual, True, before.named(), found.named()))
    outliers += [found.influence(index) for index in far_from_fit(found.residuals)[:_MOST_NAMED]]
    result = judge(found.data, found.optima, seed, check)
    result = replace(result, warnings=[*result.warnings, *map(str, outliers)])
    return MarketFit(**vars(result), quotes=found.quotes, outliers=outliers)


class _Found:
    """The optima for the quotes that the model's box covers there, best first."""

    def __init__(self, quotes: Quotes, data: Fit, optima: list[np.ndarray]):
        self.quotes, self.data, self.optima = quotes, data, optima
        fitted, self.jacobian = data.linearise(optima[0])
        self.residuals = data.observed - fitted

    def named(self, shift: np.ndarray | float = 0.0) -> dict[str, float]:
        names = [self.data.surface.box.columns[position] for position in self.data.positions]
        return dict(zip(names, self.data.values(self.optima[0] + shift).tolist(), strict=True))

    def miss(self, other: "_Found", index: int) -> float:
        """The residual of another fit's quote at this optimum."""
        return float(other.data.observed[index] - other.data.linearise(self.optima[0])[0][index])

    def influence(self, index: int) -> Outlier:
        """By one Gauss-Newton step on the other quotes, in the parameters that are not at a bound."""
        others, best = np.arange(len(self.residuals)) != index, self.optima[0]
        jacobian = self.jacobian * (np.minimum(best, 1 - best) > 1e-5)
        shift = np.linalg.lstsq(jacobian[others], self.residuals[others], rcond=1e-4)[0]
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

    def data(self, quotes: Quotes) -> Fit:
        points = np.tile(self.point, (len(quotes), 1))
        points[:, 0], points[:, 1] = quotes.maturity, quotes.strike / quotes.forward
        return Fit(self.smile, points, 100 * quotes.implied_vol, None, self.positions)

    def run(self, quotes: Quotes, first: np.ndarray | None) -> _Found:
        """Fit, drop the quotes that end up beyond the box, and fit again until they stay the same."""
        box, product, whole = self.smile.model.problem.box, self.smile.product, self.data(quotes)
        strikes = box.inputs[product.strike_input]
        reason = f"{product.meanings[strikes.name]} is outside [{strikes.low:g}, {strikes.high:g}]"
        dropped, rounds = np.zeros(len(quotes), bool), 0
        while True:
            used = quotes.without(np.where(dropped, reason, "")) if dropped.any() else quotes
            if not len(used):
                raise FeynkacError(f"no quote is left to fit:\n{_tally(used)}")
            data = self.data(used) if dropped.any() else whole
            optima = data.solve(self.starts, self.seed) if first is None else data.descend(first)
            beyond = box.outside(self.smile.legs(whole.at(optima[0]))).any(axis=1)
            beyond |= dropped & (rounds >= _READMISSIONS)
            if np.array_equal(beyond, dropped):
                return _Found(used, data, optima)
            dropped, first, rounds = beyond, np.array(optima[:3]), rounds + 1


def _eligible(smile: Smile, quotes: Quotes, within: float | None) -> Quotes:
    t, reasons = smile.model.problem.box.inputs["t"], np.full(len(quotes), "", object)
    if within is not None:
        if check_positive("within", within) >= 3:
            raise FeynkacError(f"within is a share of the forward, not {within:g}; write 30% as 0.3")
        far = np.abs(quotes.strike / quotes.forward - 1) > within
        reasons[far] = f"the strike is not within {within:.0%} of the forward"
    reasons[(quotes.maturity < t.low) | (quotes.maturity > t.high)] = f"maturity is outside [{t.low:g}, {t.high:g}]"
    return quotes.without(reasons)


def _parameters(smile: Smile, values: Mapping[str, ArrayLike] | Any) -> tuple[np.ndarray, set[int]]:
    for name in values.keys() - set(smile.product.parameters):
        raise FeynkacError(f"there is no parameter {name}; {suggest(name, smile.product.parameters)}")
    return smile.box.fill(values)


def _tally(quotes: Quotes) -> str:
    firsts = {each.reason: each.place for each in reversed(quotes.dropped)}
    counts = Counter(each.reason for each in quotes.dropped).most_common()
    return "\n".join(f"  {count:6,}  {reason} (first: {firsts[reason]})" for reason, count in counts)

"""Fitting a model's parameters to a surface of quotes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feynkac.analysis.calibration import Calibration, default_starts, judge
from feynkac.analysis.fitting import Fit
from feynkac.errors import FeynkacError, suggest
from feynkac.market.quotes import Quotes
from feynkac.market.smile import Smile, smile_for
from feynkac.model.accuracy import align
from feynkac.model.model import Model, Table
from feynkac.options import check_positive, check_whole

# Which strikes the box covers can depend on the parameters. Quotes may come back for this many fits, then only go.
_READMISSIONS = 3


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

    def rows_by_maturity(self) -> list[np.ndarray]:
        """For each maturity, its quotes by strike."""
        order = np.lexsort([self.quotes.strike, self.quotes.maturity])
        return np.split(order, np.flatnonzero(np.diff(self.quotes.maturity[order])) + 1)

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

    def __str__(self) -> str:
        rows = [["expiry", "maturity", "forward", "discount", "quotes", "RMSE"]]
        rows += [
            [e.expiry, f"{e.maturity:.4f}", f"{e.forward:.6g}", f"{e.discount:.4f}", f"{e.quotes}", f"{e.rmse:.3f}"]
            for e in self.expiries
        ]
        parts = [f"Errors are in vol points.\n\n{align(rows)}", super().__str__()]
        if self.quotes.dropped:
            parts.insert(1, f"Dropped:\n{_tally(self.quotes)}")
        return "\n\n".join(parts)


def fit(
    model: Model,
    quotes: Quotes | Table,
    *,
    at: Mapping[str, float] | None = None,
    within: float | None = None,
    start: Mapping[str, float] | None = None,
    starts: int | None = None,
    check: bool = True,
    seed: int = 0,
) -> MarketFit:
    """Fit the parameters of heston or black-scholes to European quotes, by least squares in vol points.

    `quotes` come from `read_quotes`, or are a table for `Quotes.from_table`. `at` holds parameters fixed.
    `within` keeps only strikes within that share of their forward. The search begins at `start`, or else at
    several points of its own. `check` reprices the fit by simulation.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f'fit takes a Model, such as load_model("heston") gives, not {type(model).__name__}')
    smile = smile_for(model)
    quotes = _eligible(smile, quotes if isinstance(quotes, Quotes) else Quotes.from_table(quotes), within)
    point, fixed = _parameters(smile, at or {})
    positions = np.setdiff1d(np.arange(2, len(point)), list(fixed))
    if not positions.size:
        raise FeynkacError("every parameter is held fixed, so there is nothing to fit")
    points = np.tile(point, (len(quotes), 1))
    points[:, 0], points[:, 1] = quotes.maturity, quotes.strike / quotes.forward
    whole = Fit(smile, points, 100 * quotes.implied_vol, None, positions)
    starts = default_starts(len(positions)) if starts is None else check_whole("starts", starts, 1, 1000)
    first = None if start is None else whole.units(_parameters(smile, start)[0][positions])[None]
    check_whole("seed", seed, 0)

    reasons, rounds = np.full(len(quotes), "", object), 0
    while True:
        used = reasons == ""
        if not used.any():
            raise FeynkacError(f"no quote is left to fit:\n{_tally(quotes.without(reasons))}")
        data = Fit(smile, points[used], whole.observed[used], None, positions)
        optima = data.solve(starts, seed) if first is None else data.descend(first)
        beyond = model.problem.box.outside(smile.legs(whole.at(optima[0]))).any(axis=1)
        beyond |= ~used & (rounds >= _READMISSIONS)
        if np.array_equal(beyond, ~used):
            return MarketFit(**vars(judge(data, optima, seed, check)), quotes=quotes.without(reasons))
        name, inputs = smile.product.strike_input, model.problem.box.inputs
        reason = f"{smile.product.meanings[name]} is outside [{inputs[name].low:g}, {inputs[name].high:g}]"
        reasons, first, rounds = np.where(beyond, reason, "").astype(object), np.array(optima[:3]), rounds + 1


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

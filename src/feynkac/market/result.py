"""What a fit to quotes gives."""

from collections import Counter
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from feynkac.analysis.calibration import Calibration
from feynkac.arrays import rms
from feynkac.display import Block, to_json
from feynkac.files import PathLike, replacing
from feynkac.market.forwards import rows_by_maturity
from feynkac.market.outliers import Outlier
from feynkac.market.quotes import Dropped, Quotes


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
    held: dict[str, float]
    """The parameters that were not fitted."""
    model: str

    @property
    def dropped(self) -> list[Dropped]:
        """The place of each quote that was not used, and the reason."""
        return self.quotes.dropped

    @property
    def with_spreads(self) -> int:
        """How many of the quotes that were used have a bid and an ask."""
        return int(np.isfinite(self.quotes.bid_vol + self.quotes.ask_vol).sum())

    @property
    def within_spreads(self) -> int:
        """How many fitted prices lie between those."""
        return int(((100 * self.quotes.bid_vol <= self.fitted) & (self.fitted <= 100 * self.quotes.ask_vol)).sum())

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
                float(np.median(quotes.forward[rows])),
                float(quotes.discount[rows[0]]),
                quotes=len(rows),
                rmse=rms(self.residuals[rows]),
            )
            for rows in self.rows_by_maturity()
        ]

    def record(self) -> dict[str, Any]:
        """All of it as plain values, as `--json` gives it."""
        spots = self.quotes.spot[self.quotes.spot > 0]
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "parameters": {name: asdict(parameter) for name, parameter in self.parameters.items()},
            "spot": float(np.median(spots)) if spots.size else None,
            "expiries": [asdict(expiry) for expiry in self.expiries],
            "with_spreads": self.with_spreads,
            "within_spreads": self.within_spreads,
            "notes": self.quotes.notes,
            "quotes": self.quotes.columns(),
            "dropped": [asdict(each) for each in self.dropped],
            "outliers": [asdict(each) for each in self.outliers],
        }

    def save(self, path: PathLike) -> None:
        """As JSON, for `load_fit`."""
        with replacing(path) as scratch:
            scratch.write_text(to_json(self.record()) + "\n")

    def blocks(self) -> list[Block]:
        rows = [["expiry", "maturity", "forward", "discount", "quotes", "RMSE"]]
        rows += [
            [e.expiry, f"{e.maturity:.4f}", f"{e.forward:.6g}", f"{e.discount:.4f}", f"{e.quotes}", f"{e.rmse:.3f}"]
            for e in self.expiries
        ]
        dropped = [f"Dropped:\n{tally(self.quotes)}"] if self.quotes.dropped else []
        parameters, misses, *warnings = super().blocks()
        held = ["Held: " + ", ".join(f"{name} = {value:.8g}" for name, value in self.held.items())] * bool(self.held)
        if self.with_spreads:
            misses = (
                f"{misses}\n{self.within_spreads:,} of {self.with_spreads:,} fitted prices lie within their spreads"
            )
        notes = "\n".join([*self.quotes.notes, "Errors are in vol points."])
        return [notes, rows, *dropped, parameters, *held, misses, *warnings]


def tally(quotes: Quotes) -> str:
    firsts = {each.reason: each.place for each in reversed(quotes.dropped)}
    counts = Counter(each.reason for each in quotes.dropped).most_common()
    return "\n".join(f"  {count:6,}  {reason} (first: {firsts[reason]})" for reason, count in counts)

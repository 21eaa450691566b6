"""What is kept of a fit, to price with and to start the next one from."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from feynkac.errors import FeynkacError
from feynkac.files import PathLike
from feynkac.market.curves import Curve
from feynkac.market.products.base import Product
from feynkac.market.products.european import BlackScholes, OwnModel

# A fit's record also lists its quotes, of which there are at most 100,000.
_MAX_BYTES = 2**27
# In years: dividends before so near an expiry are no larger than the noise in a spot.
_SOON = 0.1


class _Value(BaseModel):
    value: float


class _Expiry(BaseModel):
    expiry: str = ""
    maturity: PositiveFloat
    forward: PositiveFloat
    discount: PositiveFloat


class _Record(BaseModel):
    model: str
    parameters: dict[str, _Value]
    held: dict[str, float]
    spot: PositiveFloat | None
    expiries: list[_Expiry] = Field(min_length=1)


@dataclass(frozen=True)
class SavedFit:
    model: str
    """See `model_name`."""
    terms: dict[str, float]
    """The parameters, fitted or held."""
    spot: float
    fixes_spot: bool
    """If the quotes neither state nor imply it, `spot` is that with no dividend before the first expiry."""
    curve: Curve
    """It gives the fit's discounts and, on `spot`, its forwards."""
    maturities: dict[date, float]
    """Of those expiries whose dates are known."""

    @property
    def day(self) -> date | None:
        """That of the quotes, to the nearest whole day."""
        return next((day - timedelta(round(365 * years)) for day, years in self.maturities.items()), None)

    @classmethod
    def of(cls, fit: Any) -> "SavedFit":
        """From itself, from a `MarketFit`, or from the path of a saved one."""
        if isinstance(fit, SavedFit):
            return fit
        if isinstance(fit, str | Path):
            return load_fit(fit)
        if not hasattr(fit, "record"):
            raise FeynkacError(f"a fit is what market.fit or market.load_fit gives, not {type(fit).__name__}")
        return _from_record(_Record.model_validate(fit.record()))

    def check_serves(self, product: Product) -> None:
        """Black and Scholes's one vol serves each of their products on one asset."""
        vol = product.terms.terms.get("vol")
        takes_vol = vol is not None and not vol.assets and not isinstance(product, OwnModel)
        if self.model != model_name(product) and not (self.model == BlackScholes.name and takes_vol):
            raise FeynkacError(f"the fit is of {self.model}, but this is {model_name(product)}")


def load_fit(path: PathLike) -> SavedFit:
    """Read what `market fit --save` or `MarketFit.save` wrote."""
    try:
        with Path(path).open("rb") as file:
            return _from_record(_Record.model_validate_json(file.read(_MAX_BYTES)))
    except OSError as error:
        raise FeynkacError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        raise FeynkacError(f"{path}: this is not a saved fit; write one with market fit --save FILE") from error


def model_name(product: Product) -> str:
    """The product's tag or, for an own model, a digest of its equation. Ranges and training play no part."""
    if type(product) is not OwnModel:
        return product.name
    data = product.problem.to_dict()
    parts = [data.get(key) for key in ("constants", "definitions", "equation", "events", "walls", "market")]
    parts[2] = {key: term for key, term in data["equation"].items() if key != "exact"}
    return "own model " + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def _from_record(record: _Record) -> SavedFit:
    maturity, forward, discount = np.array(sorted([e.maturity, e.forward, e.discount] for e in record.expiries)).T
    prepaid = forward * discount
    implied = _implied_spot(maturity, prepaid)
    spot = record.spot or implied or float(prepaid[0])
    yields = {"rate": -np.log(discount) / maturity, "dividend": -np.log(prepaid / spot) / maturity}
    terms = {name: each.value for name, each in record.parameters.items()} | record.held
    curve = Curve(maturity, yields, np.full(len(maturity), ""))
    return SavedFit(record.model, terms, spot, bool(record.spot or implied), curve, _maturities(record))


def _maturities(record: _Record) -> dict[date, float]:
    found = {}
    for each in record.expiries:
        # A table that has maturities may hold any text as its expiries.
        with suppress(ValueError):
            found[date.fromisoformat(each.expiry[:10])] = each.maturity
    return found


def _implied_spot(maturity: np.ndarray, prepaid: np.ndarray) -> float | None:
    """The dividend yield between the first and the last expiry is taken to hold before them too."""
    if (span := maturity[-1] - maturity[0]) > maturity[0] / 4:
        return float(prepaid[0] * (prepaid[0] / prepaid[-1]) ** (maturity[0] / span))
    return float(prepaid[0]) if maturity[0] < _SOON else None

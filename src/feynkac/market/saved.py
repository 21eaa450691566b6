"""What is kept of a fit, to price with and to start the next one from."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from feynkac.errors import FeynkacError
from feynkac.files import PathLike
from feynkac.market.curves import Curve
from feynkac.market.products.base import Product
from feynkac.market.products.european import OwnModel

# A fit's record also lists its quotes, of which there are at most 100,000.
_MAX_BYTES = 2**27


class _Value(BaseModel):
    value: float


class _Expiry(BaseModel):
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
    spot_is_known: bool
    """If not, `spot` is that with no dividend before the first expiry."""
    curve: Curve
    """It gives the fit's discounts and, on `spot`, its forwards."""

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
    first = min(record.expiries, key=lambda expiry: expiry.maturity)
    maturity, forward, discount = np.array([[e.maturity, e.forward, e.discount] for e in record.expiries]).T
    spot = record.spot or first.forward * first.discount
    yields = {"rate": -np.log(discount) / maturity, "dividend": -np.log(forward * discount / spot) / maturity}
    terms = {name: each.value for name, each in record.parameters.items()} | record.held
    return SavedFit(record.model, terms, spot, bool(record.spot), Curve(maturity, yields, np.full(len(maturity), "")))

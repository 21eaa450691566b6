"""Options in a desk's terms: prices and Greeks, books, fits to quotes, and checks for arbitrage.

A *product* turns a trade's terms into a point of a problem, and u there into a price. `pricing` runs it over tables,
after a `Day` has filled in dates and curves. `Quotes` turn chains into European implied vols, to which `calibration`
fits.
"""

from feynkac.market.arbitrage import ArbitrageCheck, check
from feynkac.market.books import Book, book
from feynkac.market.calibration import fit
from feynkac.market.curves import Curve
from feynkac.market.pricing import price, simulate
from feynkac.market.quotes import Quotes
from feynkac.market.result import MarketFit
from feynkac.market.saved import SavedFit, load_fit

__all__ = [
    "ArbitrageCheck",
    "Book",
    "Curve",
    "MarketFit",
    "Quotes",
    "SavedFit",
    "book",
    "check",
    "fit",
    "load_fit",
    "price",
    "simulate",
]

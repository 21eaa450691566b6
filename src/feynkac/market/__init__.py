"""Options in a desk's terms: prices and Greeks, fits to quotes, and checks for arbitrage."""

from feynkac.market.arbitrage import ArbitrageCheck, check
from feynkac.market.calibration import MarketFit, fit
from feynkac.market.pricing import price, simulate
from feynkac.market.quotes import Quotes

__all__ = ["ArbitrageCheck", "MarketFit", "Quotes", "check", "fit", "price", "simulate"]

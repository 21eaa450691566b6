"""Quoted and fitted implied vols, one panel for each maturity."""

import math

from matplotlib.figure import Figure

from feynkac.market.result import MarketFit
from feynkac.plots.figures import MODEL, REFERENCE, new_figure

_MOST_PANELS = 24


def smiles(result: MarketFit) -> Figure:
    panels = list(zip(result.expiries, result.rows_by_maturity(), strict=True))
    shown = panels[:: math.ceil(len(panels) / _MOST_PANELS)]
    columns = min(len(shown), 4)
    rows = math.ceil(len(shown) / columns)
    figure, quotes = new_figure(max(3 * columns, 7), 1.2 + 2.4 * rows), result.quotes
    for number, (expiry, part) in enumerate(shown, 1):
        axes, strikes = figure.add_subplot(rows, columns, number), quotes.strike[part] / quotes.forward[part]
        axes.plot(strikes, 100 * quotes.implied_vol[part], "o", ms=2.5, color=REFERENCE, label="quoted")
        axes.plot(strikes, result.fitted[part], "-" if len(part) > 1 else "x", color=MODEL, label="fitted")
        date = expiry.expiry.encode(errors="replace").decode()[:24]
        axes.set_title(f"{date}  {expiry.maturity:.3g} y, RMSE {expiry.rmse:.2f}", fontsize=9, parse_math=False)
        axes.grid(alpha=0.25)
    figure.axes[0].legend()
    some = f"\n{len(shown)} of {len(panels)} maturities" * (len(shown) < len(panels))
    figure.suptitle(",  ".join(f"{name} = {p.value:.4g}" for name, p in result.parameters.items()) + some, fontsize=10)
    figure.supxlabel("strike / forward")
    figure.supylabel("implied vol, %")
    return figure

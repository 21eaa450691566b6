"""How long a user waits for an answer, each time beside a yardstick from the same run."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import browser
import numpy as np
import polars
from harness import WORK, command, fastest, parser, show

import feynkac
from feynkac import market

CACHE = WORK / "cache"
EXAMPLES = Path(__file__).parents[1] / "examples"
TRADE = {"right": "call", "spot": 100.0, "strike": 100.0, "maturity": 1.0, "rate": 0.03}
HESTON = {"v0": 0.04, "kappa": 1.0, "theta": 0.04, "xi": 0.5, "rho": -0.5}
OWN_TERMS = {
    "barrier": {"vol": 0.2, "barrier": 80, "barrier_type": "down_out"},
    "heston": HESTON,
    "asian": {"vol": 0.2},
    "black-scholes": {"vol": 0.2},
    "american": {"vol": 0.2},
    "bates": HESTON | {"intensity": 0.5, "log_jump_mean": -0.1, "log_jump_sd": 0.1},
    "sabr": {"alpha": 2.0, "beta": 0.5, "nu": 0.5, "rho": -0.3},
}


def _at(values):
    return [word for name, value in values.items() for word in ("--at", f"{name}={value}")]


def _importing_jax():
    words = [sys.executable, "-c", "import jax.numpy as jnp; jnp.ones(3).sum().block_until_ready()"]
    return fastest(lambda: subprocess.run(words, check=True), 1)


def commands(options):
    """With an empty cache, and then again. Each is the best of some rounds that alternate with the import."""
    point = _at({"t": 1, "strike": 1, "vol": 0.2, "carry": 0})
    quotes = options.data / "published/dax-2002-07-05.csv" if options.data else EXAMPLES / "quotes.csv"
    runs = {
        "eval": ["eval", "asian", *point],
        "eval with derivatives": ["eval", "asian", *point, "--derivative", "vol", "--derivative", "strike,strike"],
        **{f"price {name}": ["market", "price", name, *_at(TRADE | own)] for name, own in OWN_TERMS.items()},
        "fit": ["market", "fit", "heston", quotes, "--no-check"],
        "book": ["market", "book", EXAMPLES / "book.csv", "--as-of", "2025-10-01", "--curve", EXAMPLES / "curve.csv"],
        "simulate": ["simulate", "asian", *point],
    }
    for name, words in list(runs.items())[: None if options.scale >= 1 else 1]:
        rounds = []
        for _ in range(2 if options.scale >= 1 else 1):
            shutil.rmtree(CACHE, ignore_errors=True)
            first, again = (command(*words, cache=CACHE).seconds for _ in range(2))
            rounds.append([_importing_jax(), first, again])
        yardstick, first, again = np.min(rounds, axis=0)
        show(name, first=first, again=again, import_jax=yardstick, ratios=[first / yardstick, again / yardstick])


def prices(options):
    model, rng, count = feynkac.load_model("heston"), np.random.default_rng(0), max(int(5000 * options.scale), 1)
    for greeks in (False, True)[: None if options.scale >= 1 else 1]:
        scenarios = {"spot": rng.uniform(90, 110, (count, 1)), "v0": rng.uniform(0.02, 0.1, (count, 1))}
        book = TRADE | HESTON | scenarios | {"strike": rng.uniform(85, 115, 200), "maturity": rng.uniform(0.3, 2, 200)}
        market.price(model, greeks=greeks, **book)
        megabytes = _peak_megabytes()
        seconds = fastest(lambda greeks=greeks, book=book: market.price(model, greeks=greeks, **book))
        left, right = np.ones((200 * count, 48), np.float32), np.ones((48, 48), np.float32)
        products = 5 * fastest(lambda left=left, right=right: left @ right)
        memory = {} if greeks else {"megabytes": megabytes}
        show(f"many prices{', with Greeks' * greeks}", seconds=seconds, ratio=seconds / products, **memory)
        one = [
            fastest(lambda greeks=greeks: market.price(model, greeks=greeks, **TRADE, **HESTON), 1) for _ in range(2000)
        ]
        show(f"one price{', with Greeks' * greeks}", best_ms=1e3 * min(one), median_ms=1e3 * np.median(one))


def _peak_megabytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def table(options):
    rng, count = np.random.default_rng(0), int(10**6 * options.scale)
    ranges = {"t": (0.1, 2), "strike": (0.8, 1.2), "vol": (0.1, 0.5), "carry": (0, 0.05)}
    rows = polars.DataFrame(
        {"id": np.arange(count), **{name: rng.uniform(*ends, count) for name, ends in ranges.items()}}
    )
    rows.write_csv(source := WORK / "million.csv")
    runs = [command("eval", "asian", source, "-o", WORK / "answers.csv", cache=CACHE) for _ in range(2)]
    alone = fastest(lambda: polars.read_csv(source).with_columns(u=polars.col("t")).write_csv(WORK / "answers.csv"))
    show("eval on a table", first=runs[0].seconds, again=runs[1].seconds, megabytes=runs[1].megabytes, polars=alone)


def page(options):
    """The barrier's u as a curve, and then its vega as a map."""
    explorer = feynkac.explore(feynkac.load_model("barrier" if options.scale >= 1 else "black-scholes"))
    with browser.chromium() as chromium:
        shown, shares = browser.visit(chromium, explorer.url), np.linspace(0.1, 0.9, 20 if options.scale >= 1 else 2)
        for source in ("curve", "bands"):
            time.sleep(8 * options.scale)
            seconds = [browser.redraw_seconds(shown, "t", source, share) for share in shares.tolist()]
            show(f"redrawing the {source}", median_ms=1e3 * np.median(seconds), worst_ms=1e3 * max(seconds))
            shown.get_by_label("And over").select_option("vol")
            shown.get_by_label("Derivative in").select_option("vol")
            shown.get_by_text("--derivative vol").wait_for()
    explorer.stop()


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--data", type=Path, help="a folder with published/dax-2002-07-05.csv, as for markets.py")
    arguments = options.parse_args()
    os.environ["FEYNKAC_CACHE"] = str(CACHE)
    parts = {part.__name__: part for part in (table, commands, prices, page)}
    for name in arguments.names or parts:
        parts[name](arguments)

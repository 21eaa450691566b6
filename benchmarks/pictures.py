"""The docs' two plots, from the latest results of families.py, recipes.py and dimensions.py."""

import argparse
import json
from pathlib import Path

from harness import RESULTS
from matplotlib.figure import Figure


def column(rows, key):
    return [row[key] for row in rows]


def convergence(results):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for run, label, colour in (("0", "Defaults", "C0"), ("paper", "--recipe paper", "C3")):
        rows = results.get(f"affine-basket-put-{run} curve", {"rows": []})["rows"]
        for key, reference, style in (("uniform", "the solution", "o-"), ("euler25", "25 Euler steps", "x--")):
            name = f"{label}, against {reference}"
            axes.loglog(column(rows, "seconds"), column(rows, key), style, color=colour, label=name)
    axes.axhline(0.0039, color="grey", linestyle=":", label="Published, against 25 Euler steps")
    axes.set(xlabel="Seconds into one run", ylabel="The paper's error", title="affine-basket-put")
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    return figure


def dimensions(results):
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, cost in zip(figure.subplots(1, 3), ("seconds", "points", "weights"), strict=True):
        for name in ("heat-paraboloid", "heat-gaussian"):
            if found := results.get(f"{name} dimensions"):
                label = f"{name}, slope {found['exponents'][cost]:.2f}"
                axes.loglog(column(found["rows"], "d"), column(found["rows"], cost), "o-", label=label)
        axes.set(xlabel="Dimension", title=cost.capitalize())
        axes.legend(fontsize="x-small", loc="lower right" if cost == "weights" else "upper left")
    return figure


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path, help="where to write convergence.png and dimensions.png")
    folder = options.parse_args().folder
    latest = {result["name"]: result for result in map(json.loads, RESULTS.read_text().splitlines())}
    for draw in (convergence, dimensions):
        draw(latest).savefig(folder / f"{draw.__name__}.png", dpi=110)

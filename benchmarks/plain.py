"""Problem files with no hints: the true errors of default models, against independent solutions."""

from functools import partial
from pathlib import Path

import harness
import numpy as np
import plain_solutions
import pricers
import tomlkit
from harness import by_row, rms

import feynkac
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import uniform_points

FILES = Path(__file__).with_name("plain")
POINTS = {
    **{"heston": 2048, "heston-conditional": 2048, "basket": 256, "worst-of": 256, "barrier": 4096, "asian": 512},
    **{"heston-barrier": 1024, "sabr": 512, "committor": 1024, "ball": 1024, "ddm": 4096, "hjb": 512},
}
# One run of a grid solver serves many points that differ only in these.
ON_ONE_GRID = {"heston-barrier": (["S", "v"], 16), "sabr": (["K"], 16)}


class Case:
    """A file's points, and its solution on them. That is kept on disk, as some take a minute."""

    def __init__(self, name, share=1.0, path=None):
        """`path` is of a copy of the file with other ranges."""
        self.name, self._path = name, path or FILES / f"{name}.toml"
        self.problem = feynkac.load_problem(self._path)
        self.solution = getattr(plain_solutions, name.replace("-", "_"))
        box, rng = self.problem.box, np.random.default_rng(1)
        self.count = max(16, int(POINTS[name] * share))
        points = draw_inside(self.problem.equation, uniform_points, self.count, rng)
        names = [name for name, input in box.inputs.items() if name == "t" or not input.fixed]
        self.inputs = {name: points[:, box.positions[name]] for name in names}
        if name in ON_ONE_GRID:
            free, run = ON_ONE_GRID[name]
            self.inputs |= {key: self.inputs[key][np.arange(self.count) // run] for key in names if key not in free}
        if name == "sabr":
            spread = self.inputs["alpha"] * np.sqrt(self.inputs["t"])
            low, high = np.maximum(-2 * spread, np.log(0.5)), np.minimum(2 * spread, np.log(1.6))
            self.inputs["K"] = np.exp(rng.uniform(low, high))
        self.truth = self.solved("values", self.inputs)

    def solved(self, label, inputs):
        path = harness.WORK / f"{self._path.stem}-{label}-{self.count}.npy"
        if not path.exists():
            np.save(path, by_row(self.solution, inputs))
        return np.load(path)

    def figures(self, model):
        errors = model(**self.inputs) - self.truth
        found = {"scaled_error": rms(errors) / self.truth.std(), "of_mean": np.abs(errors).mean() / self.truth.mean()}
        return found | (MORE[self.name](self, model) if self.name in MORE else {})


def greeks(case, model):
    """In the first asset. Each error is an RMS over the Greek's own RMS."""
    bump = np.eye(case.inputs["x"].shape[1])[0] * 1e-3
    down, up = (case.solved(f"side{side}", {**case.inputs, "x": case.inputs["x"] + side * bump}) for side in (-1, 1))
    delta, gamma = (up - down) / 2e-3, (up - 2 * case.truth + down) / 1e-6
    return {
        "delta": rms(model.derivative("x_0")(**case.inputs) - delta) / rms(delta),
        "gamma": rms(model.derivative("x_0", "x_0")(**case.inputs) - gamma) / rms(gamma),
    }


def all_deltas(case, model):
    """Few of a worst-of's deltas are large, so one asset's would be a poor sample."""
    truth = by_row(partial(plain_solutions.worst_of, deltas=True), case.inputs)
    return {"delta": rms(model.derivative("x")(**case.inputs) - truth) / rms(truth)}


def beside_barrier(case, model):
    """Gamma within 0.5% of the barrier, from a month on."""
    inputs = {**case.inputs, "barrier": np.minimum(case.inputs["barrier"], 1.3), "t": case.inputs["t"].clip(1 / 12)}
    down, here, up = (
        case.solved(f"side{side}", {**inputs, "s": 0.995 * inputs["barrier"] + side * 1e-4}) for side in (-1, 0, 1)
    )
    gamma = (up - 2 * here + down) / 1e-8
    found = model.derivative("s", "s")(**{**inputs, "s": 0.995 * inputs["barrier"]})
    return {"gamma_beside_barrier": rms(found - gamma) / rms(gamma)}


def vol_points(case, model):
    def implied(puts):
        rows = zip(puts, case.inputs["K"], case.inputs["t"], strict=True)
        return np.array([pricers.implied_vol("put", max(put, K - 1 + 1e-9, 1e-9), 1, K, t) for put, K, t in rows])

    misses = 100 * np.abs(implied(model(**case.inputs)) - implied(case.truth))
    return {"mean_vol_points": misses.mean(), "largest_vol_points": misses.max()}


def density(case, model):
    """For each of some parameter sets, the largest error over t as a share of that set's own peak."""
    times, misses = np.geomspace(1e-3, 3, 80), []
    for z, v, a in zip(*(case.inputs[name][:64] for name in "zva"), strict=True):
        truth = np.array([plain_solutions.ddm(t, z, v, a, density=True) for t in times])
        misses.append([np.abs(model.derivative("t")(t=times, z=z, v=v, a=a) - truth).max(), truth.max()])
    misses, peaks = np.array(misses).T
    shares = misses / peaks
    return {"density_median": np.median(shares), "density_p90": np.quantile(shares, 0.9)} | {
        "density_of_highest_peak": misses.max() / peaks.max()
    }


def at_origin(case, model):
    return {"log_at_origin": abs(np.log(model(t=1, x=0)) / np.log(plain_solutions.hjb(1, np.zeros(100))) - 1)}


MORE = {
    **{"basket": greeks, "worst-of": all_deltas, "barrier": beside_barrier},
    **{"sabr": vol_points, "ddm": density, "hjb": at_origin},
}


def _share(options):
    """Of the points. Only the quick mode has fewer."""
    return 1 if options.scale >= 0.05 else options.scale


def measure(name, options):
    case = Case(name, _share(options))
    model, _ = harness.train(FILES / f"{name}.toml", f"plain-{name}", "--time", 120 * options.scale)
    accuracy, labels = model.accuracy, model.training.labels
    reported = {"reported": accuracy.scaled_error, "upper_bound": accuracy.upper_bound}
    harness.show(name, **case.figures(model), **reported, time_steps=labels.time_steps, steps=model.training.steps)


def going_on(options):
    """The Asian's ranges made 20% wider: a fresh run, against a third of its time from the narrower model."""
    narrow, data = harness.WORK / "plain-asian.safetensors", feynkac.load_problem(FILES / "asian.toml").to_dict()
    if not narrow.exists():
        measure("asian", options)
    for entry in (entry for section in ("time", "state", "parameters") for entry in data[section].values()):
        if "range" in entry:
            low, high = entry["range"]
            below = min(0.1 * (high - low), low) if low >= 0 else 0.1 * (high - low)
            entry["range"] = [low - below, high + 0.2 * (high - low) - below]
    (wider := harness.WORK / "wider.toml").write_text(tomlkit.dumps(data))
    case = Case("asian", _share(options), wider)
    fresh, _ = harness.train(wider, "wider-fresh", "--time", 120 * options.scale)
    continued, _ = harness.train(wider, "wider-continued", "--time", 40 * options.scale, "--from", narrow)
    errors = {"fresh": case.figures(fresh)["scaled_error"], "continued": case.figures(continued)["scaled_error"]}
    harness.show("going-on", **errors)


if __name__ == "__main__":
    options = harness.parser(__doc__).parse_args()
    for name in options.names or [*POINTS, "going-on"]:
        going_on(options) if name == "going-on" else measure(name, options)

"""Equations of many kinds, trained without their exact solution: the true error, and the reported one."""

from pathlib import Path

import numpy as np
import tomlkit
from harness import PROBLEMS, WORK, exact, parser, read_reference, show, train

import feynkac
from feynkac.problem.sampling import uniform_points

CASES = [
    "ornstein-uhlenbeck",
    "signed-killing",
    "square-root",
    "more-noises",
    "wright-fisher",
    "nonlinear-drift",
    "absorbing-wall",
]


def solve(name, seconds, parts):
    problem = feynkac.load_problem(path if (path := PROBLEMS / f"{name}.toml").exists() else name)
    blind = problem.to_dict()
    del blind["equation"]["exact"]
    (path := WORK / f"{name}.toml").write_text(tomlkit.dumps(blind))
    points = uniform_points(problem.box, 10_000, np.random.default_rng(1))
    truth = exact(problem, points)
    for label, budget in [("ten-steps", ["--steps", 10]), ("trained", ["--time", seconds])]:
        if label not in parts:
            continue
        model, run = train(path, name, *budget)
        errors = model.evaluate(points) - truth
        show(
            f"{name}, {label}",
            scaled_error=np.sqrt(np.mean(errors**2)) / truth.std(),
            reported_over_true=model.accuracy.mean_error / np.abs(errors).mean(),
            upper_bound=model.accuracy.upper_bound,
            time_steps=model.training.labels.time_steps,
            seconds=model.training.seconds,
            with_validation=run.seconds,
        )
    if "simulate" not in parts:
        return
    estimate = feynkac.simulate(problem, dict(zip(problem.columns, points[:300].T, strict=True)), paths=4096)
    show(f"{name}, simulate", coverage=np.mean(np.abs(estimate.u - truth[:300]) <= 1.96 * estimate.stderr))


def two_assets(seconds, file):
    model, _ = train(PROBLEMS / "two-asset-call.toml", "two-asset-call", "--time", seconds)
    figures = {"reported_rmse": model.accuracy.rms_error, "upper_bound": model.accuracy.upper_bound}
    if file:
        points, truth = read_reference(file, model.problem)
        figures["rmse"] = np.sqrt(np.mean((model.evaluate(points) - truth) ** 2))
    show("two-asset-call", **figures)


def euler_basket(seconds):
    model, _ = train("affine-basket-put", "euler", "--scheme", "euler", "--sde-steps", 25, "--time", seconds)
    accuracy = model.accuracy
    figures = {name: getattr(accuracy, name) for name in ("paper_error", "rms_error", "time_step_bias", "main_cause")}
    show("euler-basket", **figures)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--two-assets", type=Path, help="CSV of the two-asset call with a reference column")
    options.add_argument("--parts", default="ten-steps,trained,simulate", help="what to run for each exact case")
    arguments = options.parse_args()
    for name in arguments.names or [*CASES, "two-asset-call", "euler-basket"]:
        if name == "two-asset-call":
            two_assets(120 * arguments.scale, arguments.two_assets)
        elif name == "euler-basket":
            euler_basket(40 * arguments.scale)
        else:
            solve(name, 120 * arguments.scale, arguments.parts.split(","))

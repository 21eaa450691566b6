"""The paper's own recipe: against the defaults in a thirtieth of its time, in its ablations, and at full size."""

from contextlib import nullcontext
from functools import partial

from curves import curve
from families import basket_parser, errors, references
from harness import show, train

import feynkac
from feynkac.networks.multilevel import LAYOUTS

# The paper's q, rate and decay, and a batch with which two cores take some thousands of steps or more.
RECIPES = {
    "black-scholes-put": (5, 0.01, 0.25, 4096),
    "affine-basket-put": (5, 0.001, 0.4, 512),
    "heat-paraboloid": (4, 0.001, 0.4, 512),
    "heat-gaussian": (4, 0.001, 0.4, 512),
}
SOONER = 30


def paper(name, batch=None):
    q, rate, decay, usual = RECIPES[name]
    return "--recipe", "paper", "--q", q, "--rate", rate, "--decay", decay, "--batch", batch or usual


def race(name, options):
    problem, seconds = feynkac.load_problem(name), 600 * options.scale
    truths = references(problem, options, structured=False)
    with curve(f"{name}-paper", problem, truths) if "euler25" in truths else nullcontext():
        model, run = train(name, f"{name}-paper", *paper(name), "--time", seconds)
    show(f"{name}-paper", seconds=seconds, **errors(model, truths), steps=model.training.steps, megabytes=run.megabytes)
    model, _ = train(name, f"{name}-sooner", "--time", seconds / SOONER)
    show(f"{name}-sooner", seconds=model.training.seconds, **errors(model, truths))


def ablation(options):
    """At equal steps, as in the paper. Its recipe is tried on the put only, where it can converge on a CPU."""
    put, paraboloid = "black-scholes-put", "heat-paraboloid"
    cases = {"paper": (put, *paper(put)), "default": (put,), "default, paraboloid": (paraboloid,)}
    for case, (name, *settings) in list(cases.items())[: None if options.scale > 0.02 else 1]:
        truths, found = references(feynkac.load_problem(name), options, structured=False), {}
        for layout in LAYOUTS:
            steps = max(round(10_000 * options.scale), 1)
            model, _ = train(name, "ablation", *settings, "--network", layout, "--steps", steps)
            found[layout] = {"weights": model.network.size, "seconds": model.training.seconds, **errors(model, truths)}
        show(f"ablation, {case}", steps=steps, **found)


def full_size(options):
    """The basket exactly as the paper trained it. It needs a GPU, and runs only when named."""
    name, steps = "affine-basket-put", max(round(28_000 * options.scale), 1)
    model, _ = train(name, "full-size", *paper(name, max(round(131_072 * options.scale), 2)), "--steps", steps)
    show("full size", seconds=model.training.seconds, **errors(model, references(model.problem, options, False)))


if __name__ == "__main__":
    arguments = basket_parser(__doc__).parse_args()
    parts = {name: partial(race, name) for name in RECIPES} | {"ablation": ablation}
    for name in arguments.names or parts:
        (parts | {"full_size": full_size})[name](arguments)

"""Reflecting walls, steady states, stiffness, long horizons and several outputs: true errors of default models."""

import time
from functools import partial

import harness
import numpy as np
import science_solutions as solutions
import tomlkit
from harness import rms, trained
from science_solutions import FILES

import feynkac
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import uniform_points


class Case:
    """Uniform points within a problem's walls, and the solution there. That is kept on disk, as some take a minute."""

    def __init__(self, name, problem, solution, count):
        box = problem.box
        self.points = draw_inside(problem.equation, uniform_points, count, np.random.default_rng(1))
        self.inputs = {name: self.points[:, box.positions[name]] for name in box.named}
        path = harness.WORK / f"{name}-solution-{count}.npy"
        if not path.exists():
            np.save(path, solution(**self.inputs) if solution else harness.exact(problem, self.points))
        self.truth = np.load(path)

    def scaled_errors(self, values):
        """One for each output."""
        return (np.sqrt(np.mean((values - self.truth) ** 2, axis=0)) / self.truth.std(axis=0)).tolist()


def model_and_case(name, options):
    file, solution, seconds, count, *more = FAMILIES[name]
    model = trained(FILES / f"{file}.toml", name, seconds, options, *more)
    return model, Case(name, model.problem, solution, max(32, int(count * min(options.scale, 1))))


def family(name, options):
    model, case = model_and_case(name, options)
    figures = {"scaled_error": case.scaled_errors(model(**case.inputs)), "reported": model.accuracy.scaled_error}
    figures |= {"as_a_bound": model.accuracy.upper_bound, "steps": model.training.steps}
    harness.show(name, **figures, **(MORE[name](model, case, options) if name in MORE else {}))


def flux_through_face(model, case, options):
    """It should be 0. The RMS is over that of the same derivative within the box."""
    on_face = case.inputs["x"].copy()
    on_face[:, 0] = np.arange(len(on_face)) % 2
    slope = model.derivative("x_0")
    return {"flux": rms(slope(**case.inputs | {"x": on_face})) / rms(slope(**case.inputs))}


def flux_through_ends(model, case, options):
    k, h = case.inputs["k"], case.inputs["h"]
    truths = {"flux_held": (0, (2 + h) / (1 + h) / (2 * k)), "flux_leaking": (1, -h / (1 + h) / (2 * k))}
    return {key: rms(model.derivative("x")(x=x, k=k, h=h) - true) / rms(true) for key, (x, true) in truths.items()}


def against_separate_models(model, case, options):
    """Each has as much time as the one for both."""
    data, columns = tomlkit.loads((FILES / "moments.toml").read_text()), []
    for number, initial in enumerate(("x", "x^2")):
        data["equation"]["initial"] = initial
        (path := harness.WORK / f"moment-{number}.toml").write_text(tomlkit.dumps(data))
        columns.append(trained(path, path.stem, 120, options)(**case.inputs))
    return {"separate": case.scaled_errors(np.column_stack(columns))}


def finite_elements(model, case, options):
    """Their time for seven temperatures on a coarser mesh, and its error against the reference's mesh."""
    started = time.perf_counter()
    coarse = solutions.mueller_brown(**case.inputs, spacing=0.016)
    return {"coarse_seconds": time.perf_counter() - started, "coarse_error": case.scaled_errors(coarse)}


def cost_of_stiffness(options):
    """Monte Carlo to one tolerance, as the fast rate grows."""
    problem, at = feynkac.load_problem(FILES / "stiff-reactions.toml"), {"t": 5.0, "A": 150.0, "B": 50.0}
    for rate in (1e2, 1e3, 1e4, 1e5, 1e6):
        run = partial(feynkac.simulate, problem, tolerance=0.02 / min(options.scale, 1) ** 0.5, kf=rate, **at)
        found, (truth,) = run(), solutions.stiff_reactions(*np.array([[*at.values(), rate]]).T)
        figures = {"seconds": harness.fastest(run), "time_steps": int(found.time_steps), "stderr": float(found.stderr)}
        harness.show(f"stiffness {rate:g}", **figures, error=float(found.u - truth))


def against_deepxde(name, options):
    import pinn

    model, case = model_and_case(name, options)
    own = case.scaled_errors(model(**case.inputs))
    for layers, adam_share in pinn.SETTINGS:
        predict = pinn.trained(name, layers, adam_share, FAMILIES[name][2] * options.scale)
        error = case.scaled_errors(predict(case.points[:, model.problem.box.free]))
        harness.show(f"{name}, deepxde {layers} {adam_share}", scaled_error=error, feynkac=own, ratio=error / own)


# The file, its solution, seconds of training, points, and options.
FAMILIES = {
    "insulated-box-3": ("insulated-box", solutions.insulated_box, 120, 4000),
    "insulated-box-20": ("insulated-box", solutions.insulated_box, 120, 4000, "--set", "d=20"),
    "rod": ("rod", solutions.rod, 120, 4000),
    "exit-time": ("exit-time", solutions.exit_time, 120, 4000),
    "double-well": ("double-well", solutions.double_well, 120, 4000),
    "double-well-10": ("double-well-10", solutions.double_well, 120, 4000),
    "mueller-brown": ("mueller-brown", solutions.mueller_brown, 600, 4000),
    "moments": ("moments", solutions.moments, 120, 4000),
    "van-der-pol": ("van-der-pol", solutions.van_der_pol, 300, 768),
    "stiff-reactions": ("stiff-reactions", solutions.stiff_reactions, 120, 2500),
}
MORE = {
    "insulated-box-3": flux_through_face,
    "insulated-box-20": flux_through_face,
    "rod": flux_through_ends,
    "moments": against_separate_models,
    "mueller-brown": finite_elements,
}
PARTS = {**{name: partial(family, name) for name in FAMILIES}, "stiffness": cost_of_stiffness}
# They need `pip install deepxde torch`, and so run only when named.
PEERS = {f"deepxde-{name}": partial(against_deepxde, name) for name in ("insulated-box-3", "double-well")}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--reuse-models", action="store_true", help="measure the models of the last run again")
    options = parser.parse_args()
    for name in options.names or PARTS:
        (PARTS | PEERS)[name](options)

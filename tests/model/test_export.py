import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import engine
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import feynkac
from feynkac.estimation.simulator import simulator_for
from feynkac.model.box_forms import FreeForm, PaperForm
from feynkac.model.export.translation import translate
from feynkac.model.features import Expanded, Raw
from feynkac.model.frame import Frame
from feynkac.networks.multilevel import Multilevel
from feynkac.networks.pooled import Pooled
from feynkac.precision import precision
from feynkac.problem.formula import Formula
from feynkac.problem.operations import FUNCTIONS
from feynkac.problem.region import draw_inside
from feynkac.problem.sampling import mixed_points, structured_points, uniform_points
from feynkac.training.local_scales import Pilot
from feynkac.training.plan import fitted
from feynkac.training.scales import fit_form, frame_of

SAVED = Path(__file__).parents[1] / "data" / "format-1-anchored.safetensors"


def untrained(problem, form=None, pooled=0):
    """The form that training would choose, around random weights that are large enough for every output to count."""
    rng = np.random.default_rng(0)
    if form is None:
        pilot = Pilot(draw_inside(problem.equation, uniform_points, 256, rng), rng.standard_normal(256))
        simulator, frame = simulator_for(problem.equation, "euler", True), frame_of(problem.box, pilot)
        form = fit_form(problem.task, simulator, frame, pilot, mixed_points, pooled, rng)
    network = Pooled(0, 8, 3, components=pooled) if pooled else Multilevel(0, 8, 3, smooth=form.kind != "paper")
    network = fitted(network, problem.task, form)
    weights = {
        name: (array + rng.normal(0, 0.2 / np.sqrt(len(array)), array.shape)).astype(np.float32)
        for name, array in network.initialise(rng).items()
    }
    return feynkac.Model(problem, network, form, weights, training=None)


def free(problem):
    return untrained(problem, FreeForm(Frame.of(problem.box), Expanded(), ()))


def session(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def named(box, points):
    return {name: points[:, box.positions[name]] for name, input in box.inputs.items() if not input.fixed}


def check_agreement(model, folder):
    """On uniform points, on corners and at the first t. The networks' float32 sums differ in their rounding."""
    box, rng = model.problem.box, np.random.default_rng(1)
    points = np.concatenate([uniform_points(box, 96, rng), structured_points(box, 32, rng, "corners")])
    points[::8, 0] = box.low[0]
    feynkac.export(model, folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    runtime, expected = session(folder / "model.onnx"), model(**named(box, points))
    assert np.isfinite(expected).all()
    for count in (128, 1, 0):
        (found,) = runtime.run(["u"], named(box, points[:count]))
        np.testing.assert_allclose(found, expected[:count], rtol=0, atol=1e-5 * expected.std(), strict=True)


@pytest.mark.parametrize("name", engine.LINEAR)
@pytest.mark.slow
def test_onnxruntime_agrees_on_each_built_in(name, tmp_path):
    check_agreement(untrained(feynkac.load_problem(name)), tmp_path)


WALLED = {
    "time": [0, 2],
    "state": {"x": {"range": [0.5, 2], "shape": [3]}, "total": {"start": "0"}},
    "parameters": {"s": {"range": [1e-3, 1], "scale": "log"}, "c": {"range": [[1, 1], [0, 1]]}, "r": 0.5},
    "drift": "concatenate(r * x, mean(x) / horizon)",
    "diffusion": "concatenate(s * x, 0)",
    "initial": "max(max(x) - total, c[1]) + where(x[0] > 1, sqrt(x[1]), abs(x[2] - c[0])) + norm(x)",
    "inside": "x[0] > 0.7 and sum(x) < 5",
    "boundary": "r * t + x[1]",
}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("local", {}),
        ("anchored", {"training": {"features": "[t, s, x[0], x[1], x[2], c[1]]"}}),
        ("free", {"initial": lambda x: jnp.sort(x)[1], "time": 1.5, "training": {"features": "x"}}),
        ("output", {"training": {"output": "mean(x) * normal_cdf(network) + t"}}),
        ("paper", {}),
    ],
)
def test_each_form_with_walls_a_start_a_log_scale_and_fixed_inputs(kind, changes, tmp_path):
    problem = feynkac.Problem(**WALLED | changes)
    model = untrained(problem, PaperForm(Frame.of(problem.box), Raw()) if kind == "paper" else None)
    assert model.form.kind == kind
    check_agreement(model, tmp_path)


def test_pooled_components_with_walls_give_one_value_in_any_order(tmp_path):
    arrays = {"range": [0.8, 1.2], "shape": [12]}
    terms = {"diffusion": "vol * x / 4", "correlation": 0.3, "inside": "x > 0.75", "boundary": "mean(x)"}
    problem = feynkac.Problem(
        time=[0, 1], state={"x": arrays}, parameters={"vol": arrays}, initial="max(1 - min(x), 0) + sum(x^2)", **terms
    )
    model, (x, vol) = untrained(problem, pooled=12), np.random.default_rng(0).uniform(0.8, 1.2, (2, 12))
    assert model(t=0.5, x=x, vol=vol) == pytest.approx(model(t=0.5, x=x[::-1], vol=vol[::-1]), rel=1e-4)
    check_agreement(model, tmp_path)


def test_a_range_that_is_narrow_beside_its_offset(tmp_path):
    state = {"x": {"range": [1e6, 1e6 + 1], "shape": [3]}}
    problem = feynkac.Problem(time=[0, 1], state=state, diffusion=0.3, initial="max(mean(x) - 1000000.5, 0)")
    check_agreement(untrained(problem), tmp_path)


def translated(formula, **values):
    """A formula's values in onnxruntime, and in NumPy and SciPy, which a formula uses for arrays that are not JAX's."""
    compute = Formula("test", formula, values, {})
    with precision(True):
        shapes = {name: value.shape[1:] for name, value in values.items()}
        file = translate(lambda scope: jnp.asarray(compute(scope)), shapes, "u")
    expected = [compute(dict(zip(values, row, strict=True))) for row in zip(*values.values(), strict=True)]
    return session(file.SerializeToString()).run(["u"], values)[0], np.array(expected)


ELEMENTWISE = ["exp", "log", "sqrt", "abs", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "normal_cdf"]
OF_ARRAYS = [
    "sum(v) + mean(m) * prod(v) - norm(m) + trace(m)",
    "dot(v, m @ v) + (v @ m)[1] + (m @ transpose(m))[0, 2] + (eye(3) @ m @ ones(3))[1]",
    "diag(m) @ arange(3) + sum(diag(v) @ m * m) + sum(m * v * [[1], [2], [4]])",
    "concatenate(v[::-1], 2, m[1, 1:], v[[2, 0]]) @ arange(1, 9) + sum([v, 2 * v] @ m[:, [0, 0, 2]])",
    "sum(([m, m * m] @ [transpose(m), m])[1] @ v) + sum(transpose([m, 2 * m])[0] * [1, 3])",
    "max(m) - min(v) + sum(max(v, 0.1) * min(m[0], v))",
    "where(v[0] > 0 and v[1] <= 0.5 or v[2] >= 1, v[0], -v[1]) + (v[0] < v[1]) + (max(v) == v[0]) + (min(v) != v[1])",
    "v[0]^3 + v[1]^-2 + abs(v[0])^v[1] + 2^v[2] + abs(v[2])^1.5 + v[0]^0",
    "sort(v) @ cumsum(v) + sum(clip(floor(3 * v), -2, v[0])) + all(v > -1) + 2 * any(v > 1)",
    "interp(v[0], [-1, 0, 1], m[0]) + interp2(v[1], v[2], [0, 1, 2], [-1, 0, 1], m) + piecewise(v[1], [0, 1], m[1])",
    "max(log(v))",
    "min(sqrt(v[0]), v[1])",
    "where(v[0] > 0, log(v[0]), 1)",
    # In float32 these constants are 1 and 0, which onnxruntime's optimiser would drop.
    "v[0] * 1.00000001 + 1.00000001 / v[1] * v[2]",
    "log(max(v[0], 0) + 1e-60) + 1",
]


def test_the_formulas_here_call_every_function():
    assert not [name for name in FUNCTIONS if name not in ELEMENTWISE and f"{name}(" not in "".join(OF_ARRAYS)]


@pytest.mark.parametrize("function", ELEMENTWISE)
def test_functions_keep_float64_near_zero_and_in_the_tails(function):
    sizes = np.concatenate([np.geomspace(1e-30, 700, 200), np.linspace(0, 37, 300), [1e6, np.inf, np.nan]])
    found, expected = translated(f"{function}(x)", x=np.concatenate([sizes, -sizes]))
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("formula", OF_ARRAYS)
def test_formulas_of_arrays(formula):
    rng = np.random.default_rng(0)
    found, expected = translated(formula, v=rng.standard_normal((50, 3)), m=rng.standard_normal((50, 3, 3)))
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


def test_a_point_that_the_model_would_not_answer_gets_nan(tmp_path):
    model = free(feynkac.Problem(**WALLED))
    box = model.problem.box
    changes = [("x_1", 2 + 1e-7), ("t", 0), ("x_1", 2.001), ("t", -1e-9), ("s", 0), ("s", np.nan), ("c_0", 1.1)]
    points = np.tile(box.fill({})[0], (len(changes), 1))
    for point, (column, value) in zip(points, changes, strict=True):
        point[box.locate(column)] = value
    feynkac.export(model, tmp_path / "model.onnx")
    (found,) = session(tmp_path / "model.onnx").run(["u"], named(box, points))
    assert np.isnan(found).tolist() == [False, False, True, True, True, True, True]
    np.testing.assert_allclose(found[:5], model(**named(box, points[:5]), outside="nan"), atol=1e-5)


def test_the_file_names_its_inputs_and_holds_the_box(tmp_path):
    model = free(feynkac.Problem(**WALLED, description="Walls, σ"))
    model.accuracy = replace(feynkac.load_model(SAVED).accuracy, max_error=np.inf)
    feynkac.export(model, tmp_path / "model.onnx")
    runtime = session(tmp_path / "model.onnx")
    shapes = [(each.name, each.shape) for each in runtime.get_inputs() + runtime.get_outputs()]
    assert shapes == [("t", ["batch"]), ("x", ["batch", 3]), ("s", ["batch"]), ("c", ["batch", 2]), ("u", ["batch"])]
    metadata = runtime.get_modelmeta().custom_metadata_map
    box, accuracy = json.loads(metadata["box"]), json.loads(metadata["accuracy"])
    assert box["s"] == {"low": 1e-3, "high": 1, "scale": "log"}
    assert box["c"] == {"low": [1, 0], "high": [1, 1], "scale": "linear"}
    assert json.loads(metadata["fixed"]) == {"r": 0.5}
    assert json.loads(metadata["problem"]) == model.problem.to_dict()
    assert (accuracy["scaled_error"], accuracy["max_error"]) == (model.accuracy.scaled_error, None)
    assert (metadata["description"], metadata["feynkac_version"]) == ("Walls, σ", version("feynkac"))


def test_the_command_exports_a_trained_model(run):
    assert run("export", SAVED, "-o", "model.onnx").status == 0
    model = feynkac.load_model(SAVED)
    inputs = named(model.problem.box, uniform_points(model.problem.box, 100, np.random.default_rng(0)))
    expected = model(**inputs)
    np.testing.assert_allclose(session("model.onnx").run(["u"], inputs)[0], expected, 0, 1e-5 * expected.std())


@pytest.mark.parametrize(("name", "message"), [("model.onnx", "this command reads it"), ("other", "ends in .onnx")])
def test_a_model_file_is_not_overwritten(run, name, message):
    for copy in ("model.onnx", "other"):
        Path(copy).write_bytes(SAVED.read_bytes())
    result = run("export", "model.onnx", "-o", name)
    assert result.status == 2
    assert message in result.err
    assert Path(name).read_bytes() == SAVED.read_bytes()


def test_an_unknown_operation_is_named_and_the_older_file_stays(tmp_path):
    model, path = feynkac.load_model(SAVED), tmp_path / "model.onnx"
    model.at_point = lambda weights, point: jnp.sort(point)[0]
    path.write_text("older")
    with pytest.raises(feynkac.FeynkacError, match="operation sort"):
        feynkac.export(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_a_missing_extra_is_named(tmp_path):
    """In a new process, where an import of onnx anywhere on the way would end in a traceback."""
    script = "import sys; sys.modules['onnx'] = None; from feynkac.cli import main; main()"
    command = [sys.executable, "-c", script, "export", SAVED, "-o", tmp_path / "model.onnx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert ".[onnx]" in result.stderr

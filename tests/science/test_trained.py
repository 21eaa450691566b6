"""Models with walls, without a horizon, with a long one, and with several outputs."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import science_solutions as solutions
from science_solutions import GALLERY

import feynkac
from feynkac import FeynkacError, Problem

AT = {"x": 0.2, "gain": 2.0, "bound": 1.0, "coherence": 0.2}


def decided(x, gain, bound, coherence):
    v = gain * coherence
    correct = np.expm1(-2 * v * (x + bound)) / np.expm1(-4 * v * bound)
    return np.stack([correct, (2 * bound * correct - bound - x) / v], axis=-1)


@pytest.fixture(scope="module")
def decision():
    return feynkac.train(feynkac.load_problem(GALLERY / "decision.toml"), steps=1800)


@pytest.fixture(scope="module")
def decision_file(decision, tmp_path_factory):
    decision.save(path := tmp_path_factory.mktemp("models") / "decision.safetensors")
    return path


@pytest.fixture(scope="module")
def slab():
    """Insulated at 0 and leaking at 1, with a range beyond that wall. One output is a million times the other."""
    problem = Problem(
        time=[0, 1],
        state={"x": [0, 1.2]},
        parameters={"k": [0.2, 1]},
        diffusion="sqrt(2 * k)",
        initial="[1e6 * cos(x), x^2]",
        source="[0, -2 * k]",
        walls=[{"inside": "x > 0", "flux": 0}, {"inside": "x < 1", "flux": "[0, 2 + tan(1)]", "leak": "tan(1)"}],
    )
    return feynkac.train(problem, steps=1500)


def exported(model, path, **inputs):
    feynkac.export(model, path)
    return onnxruntime.InferenceSession(path).run(["u"], {k: np.atleast_1d(v) * 1.0 for k, v in inputs.items()})[0]


@pytest.mark.slow
def test_each_output_is_accurate_on_its_own_scale_and_meets_the_walls(slab, tmp_path):
    t, x, k = np.random.default_rng(0).uniform([0, 0, 0.2], 1, (500, 3)).T
    truth = np.column_stack([1e6 * np.cos(x) * np.exp(-k * t), x * x])
    errors = np.sqrt(np.mean((slab(t=t, x=x, k=k) - truth) ** 2, axis=0)) / truth.std(axis=0)
    assert errors.max() < 0.015
    assert all(error < 2 * part.scaled_error for error, part in zip(errors, slab.accuracy.outputs, strict=True))
    slopes = slab.derivative("x")(t=0.5, x=[0, 1], k=0.6) / [1e6, 1]
    assert slopes == pytest.approx(np.array([[0, 0], [-np.sin(1) * np.exp(-0.3), 2]]), abs=0.03)
    assert slab(t=0.5, x=1.2, k=0.6) == pytest.approx(slab(t=0.5, x=1, k=0.6))
    at = {"t": [0.5, 0], "x": [1.1, 0.3], "k": [0.6, 0.6]}
    assert exported(slab, tmp_path / "m.onnx", **at) == pytest.approx(slab(**at), rel=1e-4)


def test_a_stationary_model_is_as_good_as_it_says(decision, tmp_path):
    assert decision(**AT) == pytest.approx(decided(**AT), abs=0.02)
    assert all(0 < part.scaled_error < 0.03 for part in decision.accuracy.outputs)
    assert decision(**AT | {"x": [1, -1, 1.3]}).tolist() == [[1, 0], [0, 0], [1, 0]]
    flux = (decided(**AT | {"x": 1}) - decided(**AT | {"x": 1 - 1e-6})) / 1e-6
    assert decision.derivative("x")(**AT | {"x": 1}) == pytest.approx(flux, rel=0.1)
    assert exported(decision, tmp_path / "m.onnx", **AT)[0] == pytest.approx(decision(**AT), rel=1e-4)


def test_whole_paths_bound_the_error_without_the_known_solution(decision):
    data = decision.problem.to_dict()
    del data["equation"]["exact"]
    blind = feynkac.Model(Problem.from_dict(data), decision.network, decision.form, decision.weights, decision.training)
    found, true = feynkac.validate(blind.output(1), 2, seed=0), decision.accuracy.outputs[1]
    assert 0.7 * true.rms_error < found.rms_error < 0.1 * true.deviation


def test_outputs_in_python(decision, tmp_path):
    frame = pd.DataFrame([AT, AT], index=["a", "b"])
    assert decision.derivative("x")(frame).columns.tolist() == ["du_0_dx", "du_1_dx"]
    slopes = jax.jacrev(lambda x: decision.function(**AT | {"x": x}))(0.2)
    assert np.asarray(slopes) == pytest.approx(decision.derivative("x")(**AT), rel=1e-3)
    decision.output(1).save(tmp_path / "one.safetensors")
    for one in (feynkac.load_model(tmp_path / "one.safetensors"), pickle.loads(pickle.dumps(decision.output(1)))):
        assert one(**AT) == pytest.approx(decision(**AT)[1])
        assert one.accuracy == decision.accuracy.outputs[1]
    with pytest.raises(FeynkacError, match="2 outputs, so choose one"):
        feynkac.sensitivity(decision)


def test_outputs_in_commands(decision_file, run):
    table = b"x,gain,bound,coherence,t\n0.2,2,1,0.2,7\n"
    (row,) = run("eval", decision_file, "-", "--derivative", "gain", stdin=table).rows
    assert list(row)[5:] == ["u_0", "u_1", "du_0_dgain", "du_1_dgain"]
    (row,) = run("simulate", decision_file, "-", "--paths", 1024, stdin=table).rows
    assert abs(float(row["u_1"]) - decided(**AT)[1]) < 4.5 * float(row["stderr_1"])
    found = json.loads(run("sensitivity", decision_file, "--of", 1, "--at", "x=0", "--json").out)
    assert max(found["total"], key=lambda name: found["total"][name]["value"]) == "bound"
    assert "Output u_1" in run("show", decision_file).out


def test_outputs_together_identify_what_one_alone_cannot(decision_file, run, tmp_path):
    """From an even start, accuracy shows only the product of gain and bound."""
    coherence = np.linspace(0.1, 0.6, 8)
    accuracy, time = decided(0, 2.2, 0.9, coherence).T
    rows = [f"{c},{a},{t if c < 0.4 else ''}\n" for c, a, t in zip(coherence, accuracy, time, strict=True)]
    (tmp_path / "d.csv").write_text("Coherence,u_0,u_1\n" + "".join(rows))
    found = json.loads(run("calibrate", decision_file, "d.csv", "--at", "x=0", "--json", "--plot", "d.png").out)
    assert found["fits"]
    assert [each["observations"] for each in found["outputs"].values()] == [8, 5]
    for name, value in {"gain": 2.2, "bound": 0.9}.items():
        assert abs(found["parameters"][name]["value"] - value) < 3 * found["parameters"][name]["stderr"] < 0.4 * value


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"u": [0.6, 0.7]}, "name the observed columns u_0, u_1"),
        ({"u_0": [0.6, 0.7], "u_1": [1, 1], "sd_0": 0.1}, "point 0: u_1 must be finite and have an sd_1"),
        ({"u_0": [np.nan, np.nan]}, "no output is observed"),
    ],
)
def test_observations_that_do_not_fit_the_outputs_are_refused(decision, columns, message):
    with pytest.raises(FeynkacError, match=message):
        feynkac.calibrate(decision, {"x": 0, "coherence": [0.1, 0.2], **columns})


@pytest.mark.slow
def test_a_stiff_family_learns_from_short_paths_and_resumes(tmp_path):
    problem, path = feynkac.load_problem(solutions.FILES / "stiff-reactions.toml"), tmp_path / "m.safetensors"
    feynkac.train(problem, steps=256, target=4e-3, output=path)
    model = feynkac.train(problem, steps=1500, output=path, resume=True)
    assert (model.training.labels.scheme, model.training.labels.time_steps) == ("exponential", 1)
    at = dict(
        zip(
            ("t", "A", "B", "kf"),
            np.random.default_rng(0).uniform([1, 50, 50, 10], [10, 150, 150, 1000], (30, 4)).T,
            strict=True,
        )
    )
    truth = solutions.stiff_reactions(**at)
    assert np.sqrt(np.mean((model(**at) - truth) ** 2)) < 0.04 * truth.std()


def test_lists_of_python_functions_keep_their_length_in_a_file():
    problem = Problem(time=[0, 1], state={"x": [0, 1]}, diffusion=1, initial=lambda x: jnp.stack([x, x * x, 1 + 0 * x]))
    assert feynkac.simulate(problem, t=1, x=0.5).u == pytest.approx([0.5, 1.25, 1], abs=1e-3)
    assert Problem.without_functions(problem.to_dict(), problem.functions).equation.shape == (3,)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"source": "[1, 2, 3]"}, r"has shape \[[23]\], but must be one number or a list of [23]"),
        ({"events": [{"t": 0.5, "pay": "ones(3)"}]}, r"events\[0\].pay: it has shape \[3\]"),
        ({"exact": "x"}, "a list of 2, one for each output"),
        ({"exercise": "x"}, "there is only one output"),
        ({"killing": "[1, 2]"}, "equation.killing: it has shape"),
    ],
)
def test_outputs_must_agree(more, message):
    with pytest.raises(FeynkacError, match=message):
        Problem(time=[0, 1], state={"x": [0, 1]}, initial="[x, x^2]", **more)

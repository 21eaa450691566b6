"""No way in which a run can end costs the user a model."""

import itertools
import multiprocessing
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import feynkac
import feynkac.training.run
from feynkac import FeynkacError

PUT = "black-scholes-put"


@pytest.fixture
def good(put_file, tmp_path):
    return Path(shutil.copy(put_file, tmp_path / "m.safetensors"))


def test_a_run_that_learnt_nothing_is_saved_beside_the_model_and_resumes(run, good, put_file):
    done = run("train", PUT, "-o", good.name, "--time", 0.001)
    assert (done.status, good.read_bytes()) == (1, put_file.read_bytes())
    assert "saved as m.unfinished.safetensors" in done.err
    steps = feynkac.load_model("m.unfinished.safetensors").training.steps
    resumed = run("train", PUT, "-o", good.name, "--steps", 200, "--resume")
    assert (resumed.status, feynkac.load_model(good).training.steps) == (0, 200)
    assert f"Resuming at step {steps}," in resumed.err


def test_ctrl_c_keeps_the_model_and_a_second_run_is_refused_meanwhile(good, put_file):
    problem = feynkac.load_problem(PUT)

    def meanwhile(_):
        with pytest.raises(FeynkacError, match="another run is writing"):
            feynkac.train(problem, steps=1, output=good)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(feynkac.Interrupted) as stop:
        feynkac.train(problem, steps=10_000, output=good, progress=meanwhile)
    assert good.read_bytes() == put_file.read_bytes()
    assert feynkac.load_model(stop.value.path).training.interrupted
    assert {path.name for path in good.parent.iterdir()} == {good.name, stop.value.path.name, f"{good.name}.checkpoint"}


@pytest.mark.parametrize(
    "command",
    [
        "train black-scholes-put --steps 40 -o old.safetensors",
        "eval m.safetensors rows.csv -o old.csv",
        "eval m.safetensors rows.csv -o old.xlsx",
        "export m.safetensors -o old.onnx",
    ],
)
def test_a_write_that_fails_gives_one_line_and_leaves_the_old_file(good, command):
    (old := good.parent / command.split()[-1]).write_text("earlier")
    (good.parent / "rows.csv").write_text("t,x,sigma,K\n" + "0.5,9.5,0.3,11\n" * 2000)
    limited = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (9000, 9000)); import feynkac.__main__"
    done = subprocess.run(
        [sys.executable, "-B", "-c", limited, *command.split()], cwd=good.parent, capture_output=True, text=True, env={}
    )
    assert (done.returncode, done.stderr) == (2, f"Error: cannot write {old.name}: File too large\n")
    assert old.read_text() == "earlier"
    assert len(list(good.parent.iterdir())) == 3


def heat(initial):
    return feynkac.Problem(time=[0, 1], state={"x": [0, 1]}, diffusion=1, initial=initial)


def test_functions_that_compute_something_else_are_noticed(tmp_path):
    scale, path = {"a": 1.0}, tmp_path / "m.safetensors"
    model = feynkac.train(heat(lambda x: scale["a"] * jnp.cos(x)), steps=40, target=1e-9, output=path)
    feynkac.load_model(path).save(again := tmp_path / "again.safetensors")
    assert feynkac.load_model(again, heat(lambda x: jnp.sin(x + np.pi / 2))).problem.can_simulate
    beyond_the_box = heat(lambda x: jnp.where(x > 1.5, 0, jnp.cos(x)))
    scale["a"] = 1.0001
    for use in (
        lambda: feynkac.load_model(again, beyond_the_box),
        lambda: feynkac.train(beyond_the_box, steps=80, output=path, resume=True),
        lambda: feynkac.train(beyond_the_box, steps=40, output=again, resume=True),
        lambda: feynkac.validate(model),
        lambda: feynkac.simulate(model.problem, t=1, x=0),
    ):
        with pytest.raises(FeynkacError, match=r"function for initial compute[sd] something else"):
            use()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_an_error_and_does_not_hang(put, put_file):
    context = multiprocessing.get_context("fork")
    messages, point = context.SimpleQueue(), {"t": 0.5, "x": 9.5, "sigma": 0.3, "K": 11}
    uses = [
        lambda: put(point),
        lambda: feynkac.load_model(put_file),
        lambda: feynkac.simulate(put.problem, point),
        lambda: feynkac.train(put.problem, steps=1),
    ]

    def child():
        for use in uses:
            with pytest.raises(FeynkacError, match="spawn"):
                use()
        messages.put("refused")

    (process := context.Process(target=child, daemon=True)).start()
    process.join(60)
    process.kill()
    assert not messages.empty()


def test_a_target_is_met_without_reading_the_exact_solution():
    def steps(exact):
        problem = feynkac.Problem(time=[0, 1], state={"x": [0, 1]}, diffusion=1, initial="x^2", exact=exact)
        return feynkac.train(problem, steps=2000, target=0.02).training.steps

    assert steps("x^2 + t") == steps("x^2 + 5 * t") < 2000


def test_a_run_that_was_mostly_preparation_does_not_replace_a_far_better_model(good, put_file, monkeypatch):
    ticks = itertools.chain([0.0], itertools.count(6.0, 0.25))
    for module in (feynkac.training.run, feynkac.training.loop):
        monkeypatch.setattr(module, "clock", SimpleNamespace(perf_counter=lambda: next(ticks)))
    with pytest.raises(feynkac.OutOfTime) as ending:
        feynkac.train(feynkac.load_problem(PUT), time=10, output=good)
    assert ending.value.model.training.steps > 200
    assert good.read_bytes() == put_file.read_bytes()

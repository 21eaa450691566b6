import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import feynkac
from feynkac import hardware
from feynkac.model import storage
from feynkac.model.record import Labels
from feynkac.problem.loading import problem_text
from feynkac.training.labels import LabelSource

PUT, STEPS = "black-scholes-put", 800
TRAIN = [sys.executable, "-m", "feynkac", "train", "--steps", str(STEPS), "--batch", "256"]
# The errors of different seeds on one process lie within a factor of 2 of each other.
ALIKE = 3


def launch(folder, *options, problem=PUT, **environment):
    env = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    folder.mkdir(exist_ok=True)
    return subprocess.Popen(
        [*TRAIN, problem, "-o", "put.safetensors", "--json", *options],
        cwd=folder,
        env=env,
        start_new_session=True,
        **pipes,
    )


@pytest.fixture(scope="module")
def alone():
    return feynkac.train(feynkac.load_problem("black-scholes-put"), steps=STEPS, batch=256)


@pytest.fixture
def pair(tmp_path):
    """Starts two processes on loopback, each in a folder of its own."""
    started = []

    def start(*options, second=PUT):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            team = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", "2", *options]
        started.extend(
            launch(tmp_path / str(rank), *team, "--process", str(rank), problem=problem)
            for rank, problem in enumerate([PUT, second])
        )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_each_device_has_points_and_noise_of_its_own():
    source = LabelSource(
        feynkac.load_problem("black-scholes-put").equation, Labels("exact", 1, 8, False, 0.0), 64, devices=2
    )
    first, second, again = (source.chunk(0, 5, rank) for rank in (0, 1, 0))
    assert first.points.shape[1] == 32
    assert np.array_equal(first.values, again.values)
    assert np.mean(first.points == second.points) < 0.1
    assert not np.any(first.masses == second.masses)


def test_virtual_devices_match_one_device(alone, tmp_path):
    out, err = launch(tmp_path, JAX_NUM_CPU_DEVICES="2").communicate(timeout=400)
    assert out, err
    assert json.loads(out)["scaled_error"] < ALIKE * alone.accuracy.scaled_error
    # One device with this seed and batch would have repeated the fixture's weights.
    assert not np.array_equal(feynkac.load_model(tmp_path / "put.safetensors").weights["last"], alone.weights["last"])


@pytest.mark.slow
def test_two_processes_resume_after_one_is_killed_and_match_one_process(alone, pair, tmp_path):
    leader, other = pair()
    checkpoint, deadline = tmp_path / "0" / "put.safetensors.checkpoint", time.monotonic() + 400
    while not checkpoint.exists():
        assert leader.poll() is None, leader.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)
    other.kill()
    assert "lost contact" in leader.communicate(timeout=90)[1]
    assert leader.returncode == 2
    step = storage.read(checkpoint, "checkpoint")[0]["step"]
    assert 0 < step < STEPS

    (out, err), (silence, _) = (process.communicate(timeout=400) for process in pair("--resume"))
    assert f"Resuming at step {step}" in err
    assert json.loads(out)["scaled_error"] < ALIKE * alone.accuracy.scaled_error
    assert feynkac.load_model(tmp_path / "0" / "put.safetensors").training.steps == STEPS
    assert not silence
    assert [path.name for path in tmp_path.glob("*/*")] == ["put.safetensors"]

    again = pair("--resume")
    assert [process.communicate(timeout=90)[0] for process in again] == [out, ""]
    assert [process.returncode for process in again] == [0, 0]


def test_processes_with_different_problems_are_refused(pair, tmp_path):
    (tmp_path / "call.toml").write_text(problem_text(PUT).replace("K - x", "x - K"))
    leader, other = (process.communicate(timeout=200)[1] for process in pair(second=tmp_path / "call.toml"))
    assert "process 1 failed" in leader
    assert "another problem" in other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--processes", 2], "go together"),
        (["--coordinator", "127.0.0.1", "--processes", 2, "--process", 0], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--processes", 2, "--process", 2], "from 0 to 1"),
    ],
)
def test_a_bad_launch_is_refused(run, options, message):
    assert message in run("train", "black-scholes-put", "-o", "put.safetensors", *options).err


def test_the_sizes_for_a_gpu_train_and_simulate_on_any_device(alone, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "current", lambda: hardware.GPU)
    model = feynkac.train(feynkac.load_problem("black-scholes-put"), steps=STEPS)
    assert model.training.batch >= 2048
    assert model.accuracy.scaled_error < ALIKE * alone.accuracy.scaled_error
    (tmp_path / "well.toml").write_text(problem_text("double-well"))
    problem = feynkac.load_problem(tmp_path / "well.toml")
    point = dict(zip(problem.columns, (problem.box.low + problem.box.high) / 2, strict=True))
    on_device = feynkac.simulate(problem, point, paths=2048, sde_steps=8)
    monkeypatch.setattr(hardware, "current", lambda: hardware.CPU)
    on_host = feynkac.simulate(feynkac.load_problem("double-well"), point, paths=2048, sde_steps=8)
    assert on_device.u == pytest.approx(on_host.u, abs=5 * on_host.stderr)


def test_a_taken_port_and_a_missing_process_get_our_own_message(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        team = ["--coordinator", f"127.0.0.1:{taken.getsockname()[1]}", "--processes", "2", "--process", "0"]
        assert "process 0 cannot listen on" in run("train", PUT, "-o", "m", *team).err
    impatient = "from feynkac.training import cluster; cluster.JOIN_SECONDS = 1; import feynkac.__main__"
    done = subprocess.run([sys.executable, "-c", impatient, "train", PUT, "-o", "m", *team], capture_output=True)
    assert done.returncode == 2
    assert b"could not meet" in done.stderr


def test_sizes_follow_the_memory_of_the_gpu():
    small, large = hardware.gpu_with(3 * 2**30), hardware.gpu_with(60 * 2**30)
    assert (small.memory, small.batch, large) == (1, 2, hardware.GPU)

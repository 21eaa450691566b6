import signal
import subprocess
import sys
import time

import numpy as np

import feynkac


def test_a_run_that_is_killed_and_then_interrupted_ends_as_an_unbroken_one(put, run, tmp_path):
    path, checkpoint = tmp_path / "m.safetensors", tmp_path / "m.safetensors.checkpoint"
    arguments = ["train", "black-scholes-put", "-o", str(path), "--steps", str(put.training.steps)]
    command = [sys.executable, "-m", "feynkac", *arguments]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert not path.exists()

    with subprocess.Popen([*command, "--resume"], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Resuming at step")
        assert "scaled error" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.stderr.read()
    assert process.returncode == 130
    stopped = feynkac.load_model(path)
    assert stopped.training.interrupted
    assert 0 < stopped.training.steps < put.training.steps
    assert stopped.accuracy.scaled_error < 1

    assert "seed = 0, not 1" in run(*arguments, "--resume", "--seed", 1).err
    assert "another problem" in run("train", "langevin", "-o", path, "--resume").err
    assert run(*arguments[:4], "--resume").status == 0
    resumed = feynkac.load_model(path)
    assert all(np.array_equal(resumed.weights[name], array) for name, array in put.weights.items())
    assert not checkpoint.exists()
    assert "already had this much" in run(*arguments, "--resume").err

"""The benchmarks' quick mode. Their figures are not judged, as times depend on the machine."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from feynkac.hardware import quick_options

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


def launch(folder, script, *arguments):
    words = [sys.executable, BENCHMARKS / f"{script}.py", *arguments]
    # Runs this short spend most of their time compiling.
    options = quick_options() | {"xla_backend_optimization_level": 1}
    environment = os.environ | {"XLA_FLAGS": " ".join(f"--{name}={value}".lower() for name, value in options.items())}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return {result["name"]: result for result in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize(
    ("command", "name", "figure"),
    [
        ("families affine-basket-put --seeds 1", "affine-basket-put, median", "euler25"),
        ("recipes black-scholes-put ablation", "black-scholes-put-sooner", "uniform"),
        ("speed", "one call", "ratio"),
        ("markets fit_speed", "made-up speed", "quantlib_ratio"),
        ("smiles sabr", "sabr", "mean"),
        ("equations absorbing-wall --parts trained,simulate", "absorbing-wall, simulate", "coverage"),
        ("uses calibration", "calibration speed", "ratio"),
        ("engine call", "call", "labels_a_second"),
        ("events merton against-quantlib", "asian, 2^14 paths", "ratio"),
        ("nonlinear against-quantlib", "quantlib, 2048 paths, order 2", "rms_error"),
        ("science insulated-box-3", "insulated-box-3", "flux"),
        ("gallery sphere", "sphere", "scaled_error"),
        ("plain barrier", "barrier", "gamma_beside_barrier"),
        ("hints black-scholes", "black-scholes", "ratio"),
        ("waiting", "redrawing the bands", "median_ms"),
        ("true_errors ruin", "ruin", "largest"),
    ],
)
def test_a_script_reports_its_figures(folder, command, name, figure):
    assert 0 < launch(folder, *command.split(), "--scale", "0.005")[name][figure] < math.inf


def test_the_cost_against_dimension_is_fitted_and_drawn(folder):
    found = launch(folder, "dimensions", "heat-paraboloid", "--scale", "0.005")["heat-paraboloid dimensions"]
    assert 0 < found["exponents"]["weights"] < 2
    launch(folder, "pictures", ".")
    assert {path.name for path in folder.glob("*.png")} == {"convergence.png", "dimensions.png"}


def test_every_script_is_run_here():
    scripts = {path.stem for path in BENCHMARKS.glob("*.py") if '"__main__"' in path.read_text()}
    assert not {name for name in scripts if f'"{name}' not in Path(__file__).read_text()}

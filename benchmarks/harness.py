"""What the benchmarks share: running the command, references, and printing tables."""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

import feynkac
from feynkac.precision import precision

PROBLEMS = Path(__file__).with_name("problems")
WORK = Path("build/benchmarks")
RESULTS = WORK / "results.jsonl"
_LEAST_SECONDS = 4
_TRAINED = set()


def parser(description: str | None) -> argparse.ArgumentParser:
    WORK.mkdir(parents=True, exist_ok=True)
    options = argparse.ArgumentParser(description=description)
    options.add_argument("names", nargs="*", help="run only these")
    options.add_argument("--scale", type=float, default=1.0, help="multiply every training time by this")
    return options


@dataclass
class Run:
    output: str
    seconds: float
    megabytes: float


def command(*arguments: object, cache: Path | None = None) -> Run:
    """Run feynkac in a process of its own, to measure its time and peak memory. By default it compiles anew."""
    environment = os.environ | {"FEYNKAC_CACHE": str(cache or "off")}
    started, words = time.perf_counter(), [sys.executable, "-m", "feynkac", *map(str, arguments)]
    with (
        (WORK / "log").open("a") as log,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True, env=environment) as process,
    ):
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    # The shortest runs may learn nothing, which is a result like any other.
    if status and "This model is no better than" not in output:
        raise SystemExit(f"{' '.join(words[2:])} failed; see {WORK / 'log'}")
    return Run(output, time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def train(problem: object, name: str, *options: object) -> tuple[feynkac.Model, Run]:
    path = WORK / f"{name}.safetensors"
    options = list(options)
    # The quick mode's budgets would be spent on preparing, so they become steps.
    if "--time" in options and options[at := options.index("--time") + 1] < _LEAST_SECONDS:
        options[at - 1 : at + 1] = "--steps", 64
    run = command("train", problem, "-o", path, *options)
    return feynkac.load_model(path), run


def trained(problem: object, name: str, seconds: float, options: argparse.Namespace, *more: object) -> feynkac.Model:
    """Once in a run or, with --reuse-models, from the last run."""
    path = WORK / f"{name}.safetensors"
    if path.exists() and (options.reuse_models or name in _TRAINED):
        return feynkac.load_model(path)
    _TRAINED.add(name)
    return train(problem, name, "--time", seconds * options.scale, *more)[0]


def exact(problem: feynkac.Problem, points: np.ndarray) -> np.ndarray:
    with precision(True):
        return np.asarray(jax.jit(jax.vmap(problem.known))(points))


def read_reference(path: Path, problem: feynkac.Problem, column: str = "reference") -> tuple[np.ndarray, np.ndarray]:
    """Points and values from a CSV file with the problem's columns and this one."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    table = {name: [float(row[name]) for row in rows] for name in rows[0]}
    return problem.box.gather(problem.box.merge(table, {})), np.array(table[column])


def by_row(function, inputs):
    return np.array([function(**dict(zip(inputs, row, strict=True))) for row in zip(*inputs.values(), strict=True)])


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def paper_error(values: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(np.abs(values - truth) / (1 + np.abs(truth))))


def fastest(function, repeats=3) -> float:
    """The least of several times, in seconds, so that compilation and other load do not count."""
    return min(timeit.repeat(function, number=1, repeat=repeats))


def show(name: str, **figures: object) -> None:
    """One result, as a line of JSON, which is also kept for pictures.py."""
    line = json.dumps({"name": name, **figures})
    line = json.dumps(json.loads(line, parse_float=lambda text: float(f"{float(text):.3g}")))
    print(line, flush=True)
    with RESULTS.open("a") as file:
        print(line, file=file)

import csv
import io
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import feynkac
from feynkac.cli import main
from feynkac.training import examiner
from feynkac.validation import points

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Away from the user's own.
os.environ["FEYNKAC_CACHE"] = str(Path(__file__).parent.parent / "build" / "cache")


def pytest_collection_modifyitems(items):
    """The longest files first, so that both processes end together."""
    items.sort(key=lambda item: (item.path.name != "test_benchmarks.py", item.path.parent.name != "training"))


@pytest.fixture
def hasty_validation(monkeypatch):
    """For tests that judge a model by a truth of their own, and never read its report. That is made on few points."""
    measure = examiner.measure
    monkeypatch.setattr(examiner, "measure", lambda model, seconds, *more: measure(model, 0.3, *more))
    monkeypatch.setattr(points, "_UNIFORM", 32)
    monkeypatch.setattr(points, "_OF_EACH_KIND", 16)


@pytest.fixture(scope="session")
def put():
    return feynkac.train(feynkac.load_problem("black-scholes-put"), steps=3000)


@pytest.fixture(scope="session")
def put_file(put, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "put.safetensors"
    put.save(path)
    return path


@pytest.fixture(scope="session")
def plain():
    """u = 10,000 + a b + c₀ + 2 c₁ + x, with a large offset, an array, a log scale and a fixed input."""
    u = "10000 + a * b + c[0] + 2 * c[1] + x"
    problem = feynkac.Problem(
        time=[0, 1],
        state={"x": [0, 1]},
        parameters={
            "a": [1, 2],
            "b": {"range": [0.5, 2], "scale": "log"},
            "c": {"range": [0, 1], "shape": [2]},
            "s": 0.25,
        },
        diffusion="s",
        initial=u,
        exact=u,
        description="<script>alert(1)</script> & more",
    )
    return feynkac.train(problem, steps=300)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def run(capsysbinary, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = (text.decode(errors="surrogateescape") for text in capsysbinary.readouterr())
        return Outcome(stop.value.code, out, err)

    return run

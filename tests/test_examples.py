import runpy
from pathlib import Path

import pytest

import feynkac

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("derivatives", "price [1.27"),
        ("calibration", "sigma  0.2"),
        ("uncertainty", "first order"),
        ("own_sampler", "vol 0.25 ± 0.001"),
    ],
)
def test_examples_run(put_file, monkeypatch, capsys, name, expected):
    monkeypatch.setattr("sys.argv", [name, str(put_file)])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    "path", [*ROOT.glob("examples/*.toml"), *ROOT.glob("benchmarks/problems/*.toml")], ids=lambda path: path.stem
)
def test_problem_files_load(path):
    assert feynkac.load_problem(path).description

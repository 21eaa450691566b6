import os
import subprocess
import sys

import numpy as np
import pytest

import feynkac
from feynkac import cache, programs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEYNKAC_CACHE", str(tmp_path))
    return cache.folder()


class Counted:
    """A function for a program, which counts how often it is traced."""

    traces = 0

    def __call__(self, weights, rows):
        self.traces += 1
        return weights * rows


def run_program(function, weight=2.0, identity="product"):
    return programs.Program(function, np.float32(weight), identity)(np.arange(3.0)).tolist()


def test_a_later_program_is_not_traced_and_reads_its_own_weights(folder):
    function = Counted()
    assert (run_program(function), run_program(function, 3.0), function.traces) == ([0, 2, 4], [0, 3, 6], 1)
    run_program(function, identity="another")
    assert function.traces == 2
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_missing_or_damaged_entry_is_made_again(folder, harm):
    run_program(function := Counted())
    for path in folder.iterdir():
        harm(path)
    assert (run_program(function), function.traces) == ([0, 2, 4], 2)


def test_a_program_that_jax_has_in_its_own_cache_is_stored_whole(tmp_path):
    script = "import feynkac; print(feynkac.load_model('black-scholes')(t=0, x=0.75, vol=0.2))"
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for name in ("first", "second", "second"):
        environment = os.environ | own | {"FEYNKAC_CACHE": str(tmp_path / name)}
        assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 0.25


def test_other_source_code_does_not_read_an_entry(folder, monkeypatch):
    run_program(function := Counted())
    monkeypatch.setattr(cache, "source_stamp", lambda: "edited")
    monkeypatch.setattr(programs, "_setting", programs._setting.__wrapped__)
    run_program(function)
    assert function.traces == 2


def test_a_folder_that_others_can_write_or_none_at_all_is_not_used(folder, monkeypatch, tmp_path):
    folder.chmod(0o777)
    (tmp_path / "file").touch()
    for setting in (tmp_path, tmp_path / "file", "off"):
        monkeypatch.setenv("FEYNKAC_CACHE", str(setting))
        assert (cache.folder(), run_program(Counted())) == (None, [0, 2, 4])
    assert not list(folder.iterdir())


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    cache.write("old", bytes(1000))
    os.utime(next(folder.iterdir()), (1, 1))
    cache.write("newer", bytes(1000))
    cache.write("newest", bytes(1000))
    assert [cache.read(key) is not None for key in ("old", "newer", "newest")] == [False, True, True]


def test_a_file_with_another_formula_under_the_same_name_gets_its_own_values(folder, plain, tmp_path):
    def value():
        words = [sys.executable, "-m", "feynkac", "eval", tmp_path / "m.safetensors"]
        at = [word for each in ("t=0", "x=0", "a=1", "b=1", "c=0") for word in ("--at", each)]
        done = subprocess.run([*words, *at], capture_output=True, text=True, check=True)
        assert not done.stderr
        return float(done.stdout.split(",")[-1])

    plain.save(tmp_path / "m.safetensors")
    assert value() == value() == 10_001
    data = plain.problem.to_dict()
    data["equation"]["initial"] = data["equation"]["initial"].replace("10000", "20000")
    parts = plain.network, plain.form, plain.weights, plain.training
    feynkac.Model(feynkac.Problem.from_dict(data), *parts).save(tmp_path / "m.safetensors")
    assert value() == 20_001

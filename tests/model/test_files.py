import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import feynkac
from feynkac import FeynkacError, load_model
from feynkac.model import storage

AT = {"t": [0.2, 0.9], "x": 9.5, "sigma": 0.3, "K": 11}
DATA = Path(__file__).parents[1] / "data"


def test_a_saved_model_comes_back_whole(put, put_file):
    loaded = load_model(put_file)
    assert np.array_equal(loaded(**AT), put(**AT))
    assert (loaded.accuracy, loaded.training, loaded.form) == (put.accuracy, put.training, put.form)
    assert loaded.problem.to_dict() == put.problem.to_dict()


@pytest.mark.parametrize("path", sorted(DATA.glob("format-*.safetensors")), ids=lambda path: path.stem)
def test_files_of_every_released_format_still_give_their_values(path):
    model, expected = load_model(path), json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(model(expected["inputs"]), expected["u"], rtol=1e-4, atol=1e-5)
    assert model.accuracy.rms_error == expected["rms_error"]


@given(st.data())
def test_any_cut_or_changed_byte_is_refused_or_harmless(put, put_file, tmp_path, data):
    content = bytearray(put_file.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    (path := tmp_path / "damaged").write_bytes(content)
    try:
        outcome = load_model(path)
    except FeynkacError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith(str(path))
    else:
        assert outcome.description() == put.description()
        assert all(np.array_equal(outcome.weights[name], array) for name, array in put.weights.items())


def test_foreign_and_newer_files(put, tmp_path, monkeypatch):
    safetensors.numpy.save_file({"w": np.ones(2)}, path := tmp_path / "other")
    with pytest.raises(FeynkacError, match="not written by feynkac"):
        load_model(path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", 99)
        put.save(path)
    with pytest.raises(FeynkacError, match=r"format 99.*upgrade"):
        load_model(path)
    storage.write(path, "model", put.description(), {"first": np.ones(3)})
    with pytest.raises(FeynkacError, match="weights do not fit"):
        load_model(path)


def test_a_failed_write_leaves_the_old_file(put, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(FeynkacError, match="not finite"):
        storage.write(path, "model", {}, {"w": np.array([np.nan])})

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(FeynkacError, match="No space left"):
        put.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_model_of_python_functions_stands_without_them(tmp_path):
    weights = np.array([1.0, 0.5])
    problem = feynkac.Problem(
        time=(0, 1),
        state={"x": {"range": (-1, 1), "shape": (2,)}},
        diffusion=lambda: 0.5,
        initial=lambda x: jnp.cos(weights @ x),
    )
    model = feynkac.train(problem, steps=600, output=(path := tmp_path / "model"))
    loaded = load_model(path)
    assert loaded(t=1, x=[0, 0]) == model(t=1, x=[0, 0]) == pytest.approx(np.exp(-1.25 / 8), abs=0.01)
    with pytest.raises(FeynkacError, match=r"Python function.*load_model\(path, problem="):
        feynkac.validate(loaded)
    assert feynkac.validate(load_model(path, problem), time=1).scaled_error < 0.03
    with pytest.raises(FeynkacError, match="another problem"):
        load_model(path, feynkac.load_problem("langevin"))

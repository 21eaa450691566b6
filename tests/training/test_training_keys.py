import numpy as np
import pytest
from scipy.stats import norm

from feynkac import FeynkacError, Problem, load_model, train
from feynkac.model.record import Labels
from feynkac.training.labels import LabelSource


def call(**training):
    """Bachelier's call, whose value is t^½ times a function of (x − K) / t^½."""
    parameters = {"K": [-1, 1], "s": [0.5, 1]}
    return Problem(
        time=[0, 1],
        state={"x": [-1, 1]},
        parameters=parameters,
        diffusion="s",
        initial="max(x - K, 0)",
        training=training,
    )


def exact(points):
    t, x, strike, s = points.T
    spread = s * np.sqrt(t)
    return (x - strike) * norm.cdf((x - strike) / spread) + spread * norm.pdf((x - strike) / spread)


@pytest.mark.usefixtures("hasty_validation")
def test_features_outputs_weights_and_reuse_train_a_model_that_survives_its_file(tmp_path):
    problem = call(
        features="[tanh((x - K) / (3 * s * sqrt(t)))]",
        outputs=2,
        output="(x - K) * (1 + tanh((x - K) / (s * sqrt(t)) * exp(network[0]))) / 2 + s * sqrt(t) * network[1]",
        weight="1 / (abs(u) + 0.1)",
        reuse=4,
    )
    train(problem, steps=1000, output=tmp_path / "m")
    model = load_model(tmp_path / "m")
    points = np.random.default_rng(0).uniform([0.01, -1, -1, 0.5], 1, (500, 4))
    assert (model.network.inputs, model.network.outputs, model.training.labels.reuse) == (2, 2, 4)
    assert np.abs(model.evaluate(points) - exact(points)).mean() < 1e-3


def test_points_that_share_paths_get_their_own_labels():
    chunk = LabelSource(call().equation, Labels("exact", 1, 256, False, 0.0, 8), 128).chunk(0, 0)
    runs = chunk.points.reshape(-1, 8, 4)
    assert np.array_equal(np.ptp(runs, axis=1).max(axis=0) > 0, [False, True, True, False])
    assert np.abs(chunk.values.ravel() - exact(runs.reshape(-1, 4))).mean() < 2e-3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"features": "network"}, "network"),
        ({"outputs": 2}, "give output too"),
        ({"outputs": 2, "output": "network"}, "output"),
        ({"features": "eye(2)"}, "a list of numbers"),
        ({"features": "[log(x)]"}, "entry 0 is not finite at"),
        ({"weight": "x"}, "keep training.weight finite and 0 or more"),
    ],
)
def test_bad_keys_name_their_cause(keys, cause):
    with pytest.raises(FeynkacError, match=cause):
        train(call(**keys), steps=2)


def test_reuse_needs_a_parameter_that_no_path_reads():
    with pytest.raises(FeynkacError, match="initial alone reads"):
        Problem(time=[0, 1], state={"x": [0, 1]}, diffusion=1, initial="x", training={"reuse": 2})

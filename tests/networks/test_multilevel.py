import numpy as np
import pytest

from feynkac.networks.multilevel import Multilevel


# The counts are those of Berner, Dablander and Grohs (2020).
@pytest.mark.parametrize(
    ("inputs", "q", "layout", "weights"),
    [
        (4, 5, "multilevel", 5_404),
        (53, 5, "multilevel", 837_669),
        (111, 4, "multilevel", 2_380_732),
        (152, 4, "multilevel", 4_456_644),
        (4, 5, "no-residuals", 5_404),
        (4, 5, "feedforward", 6_741),
        (111, 4, "feedforward", 3_020_977),
    ],
)
def test_the_papers_weight_counts(inputs, q, layout, weights):
    assert Multilevel(inputs, q * inputs, 4, layout=layout, smooth=False).size == weights


@pytest.mark.parametrize("layout", ["multilevel", "no-residuals"])
def test_the_papers_recurrence(layout):
    network, rng = Multilevel(3, 4, 3, layout=layout, smooth=False), np.random.default_rng(0)
    w = {name: rng.normal(size=array.shape).astype(np.float32) for name, array in network.initialise(rng).items()}
    z, h, layer, matrix = rng.normal(size=(16, 3)).astype(np.float32), {}, 0, 0
    for order, level in enumerate([2, 1, 0]):
        h[level, 1] = z @ w["first"][:, 4 * level : 4 * level + 4]
        for i in range(1, 2**level + 1):
            normal = (h[level, i] - h[level, i].mean(axis=0)) / np.sqrt(h[level, i].var(axis=0) + 1e-8)
            active, layer = np.maximum(normal * w["scale"][layer] + w["shift"][layer], 0), layer + 1
            if i < 2**level:
                h[level, i + 1], matrix = active @ w["hidden"][matrix], matrix + 1
            else:
                h[level, i + 1] = active @ w["last"][4 * order : 4 * order + 4] + w["bias"][order]
            if layout == "multilevel" and level < 2:
                h[level, i + 1] += h[level + 1, 2 * i + 1]
    expected = h[0, 2] if layout == "multilevel" else h[0, 2] + h[1, 3] + h[2, 5]
    np.testing.assert_allclose(network.forward(w, z, training=True)[0], expected, rtol=1e-3, atol=1e-3)

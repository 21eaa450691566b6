import numpy as np
import pytest
from scipy import stats

from feynkac import FeynkacError, sensitivity, uncertainty

AT = {"t": 1, "a": 1, "b": 1, "c": 0}


@pytest.mark.parametrize(
    ("given", "law"),
    [
        ("normal(0.5, 0.1)", stats.norm(0.5, 0.1)),
        ("uniform(0.2,0.6)", stats.uniform(0.2, 0.4)),
        ("Log-Normal(-1, 0.2)", stats.lognorm(0.2, scale=np.exp(-1))),
        (stats.beta(2, 5), stats.beta(2, 5)),
        (np.linspace(0, 1, 1001), stats.uniform()),
    ],
)
def test_a_distribution_passes_through(plain, given, law):
    result = uncertainty(plain, {"x": given}, AT, samples=4096)
    assert result.mean == pytest.approx(10_001 + law.mean(), abs=3e-3)
    assert result.sd == pytest.approx(law.std(), rel=0.01)
    assert result.quantiles[0.95] == pytest.approx(10_001 + law.ppf(0.95), abs=5e-3)
    assert sum(result.histogram.counts) == 4096
    assert not result.below_model_error


def test_samples_keep_their_dependence(plain):
    x = np.random.default_rng(0).random(500)
    vary, at = {"x": x, "c_0": 1 - x}, {"t": 1, "a": 1, "b": 1, "c_1": 0}
    assert uncertainty(plain, vary, at, samples=4096).sd < 3e-3
    with pytest.raises(FeynkacError, match="need independent inputs"):
        sensitivity(plain, vary, at)


def test_probability_outside_the_box(plain):
    with pytest.raises(FeynkacError, match=r"15\.87% .* outside the trained box.* x \[0, 1\]"):
        uncertainty(plain, {"x": "normal(0.9, 0.1)"}, AT)
    result = uncertainty(plain, {"x": "normal(0.9, 0.1)"}, AT, truncate=True, samples=4096)
    assert result.outside == pytest.approx(0.1587, abs=1e-4)
    assert result.mean == pytest.approx(10_001 + stats.truncnorm.mean(-9, 1, 0.9, 0.1), abs=3e-3)


@pytest.mark.parametrize(
    ("vary", "at", "cause"),
    [
        ({"x": "normal(0.5)"}, AT, "two numbers"),
        ({"x": "normal(0.5, -1)"}, AT, "sd above 0"),
        ({"x": "gamma(1, 1)"}, AT, "no distribution gamma"),
        ({"x": "uniform(0, 1)"}, {"t": 1}, "no value or distribution is given for a, b, c_0, c_1"),
        ({"x": "uniform(0, 1)"}, AT | {"x": 1}, "given twice"),
        ({"x": "uniform(0, 1)"}, AT | {"t": 2}, "t = 2 is outside"),
        ({"s": "uniform(0, 1)"}, AT, "s is fixed"),
    ],
)
def test_bad_scenarios(plain, vary, at, cause):
    with pytest.raises(FeynkacError, match=cause):
        uncertainty(plain, vary, at)


def test_sobol_indices_on_a_large_offset(plain):
    result = sensitivity(plain, at={"x": 0.5, "a": 1, "b": 1}, components=True)
    for indices in (result.first_order, result.total):
        for name, expected in {"t": 0, "c_0": 0.2, "c_1": 0.8}.items():
            assert indices[name].value == pytest.approx(expected, abs=3e-3)
            assert indices[name].low <= expected <= indices[name].high < expected + 0.02
    assert result.below_model_error == ["t"]


def test_whole_arrays_and_interactions(plain):
    """The variances, in twelfths: a 1.5625, b 5.0625, a with b 0.1875, c 5."""
    result = sensitivity(plain, {"b": "uniform(0.5, 2)"}, {"t": 1, "x": 0})
    assert {name: 11.8125 * index.value for name, index in result.first_order.items()} == pytest.approx(
        {"a": 1.5625, "b": 5.0625, "c": 5}, abs=0.05
    )
    assert 11.8125 * result.total["a"].value == pytest.approx(1.75, abs=0.05)


def test_variation_below_the_networks_error_is_said_to_be(plain):
    at = {"x": 0.5, "a": 1, "b": 1, "c": 0.5}
    assert uncertainty(plain, {"t": "uniform(0.5, 0.6)"}, at, samples=256).below_model_error
    result = sensitivity(plain, {"t": "uniform(0.5, 0.6)"}, at, samples=256)
    assert (result.below_model_error, result.total["t"].low, result.total["t"].high) == (["t"], 0, 1)

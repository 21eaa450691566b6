import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from feynkac import FeynkacError, calibrate


def quotes(count, noise, seed=0, sigma=0.3):
    rng = np.random.default_rng(seed)
    t, x, strike = rng.uniform([0.1, 9, 10], [1, 10, 12], (count, 3)).T
    d = np.log(strike / x) / (sigma * np.sqrt(t)) + sigma * np.sqrt(t) / 2
    u = strike * norm.cdf(d) - x * norm.cdf(d - sigma * np.sqrt(t))
    return pd.DataFrame({"t": t, "x": x, "K": strike, "u": u + noise * rng.normal(size=count)})


def test_the_missing_parameter_is_fitted_and_checked(put):
    result = calibrate(put, quotes(40, 0))
    found = result.parameters["sigma"]
    assert abs(found.value - 0.3) < 3 * found.stderr < 1e-3
    assert found.model_stderr > 0.9 * found.stderr
    assert result.rmse_simulated < 1e-3
    assert (result.fits, result.at_bounds, result.unidentifiable, result.warnings) == (True, [], [], [])


def test_intervals_cover_the_truth(put):
    table = pd.concat([quotes(30, 0.02, seed).assign(trial=seed, sd=0.02) for seed in range(400)])
    results = calibrate(put, table, group="trial", check=False, starts=1)
    scores = np.array([(r.parameters["sigma"].value - 0.3) / r.parameters["sigma"].stderr for r in results.values()])
    # 0.95 with a standard error of 0.011.
    assert 0.9 < np.mean(np.abs(scores) < 1.96) < 0.995
    assert sum(not result.fits for result in results.values()) <= 2


def test_weights_come_from_sd(put):
    table = pd.concat([quotes(20, 0).assign(sd=0.001), quotes(20, 0, 1, sigma=0.5).assign(sd=10)])
    assert calibrate(put, table, check=False).parameters["sigma"].value == pytest.approx(0.3, abs=1e-3)


def test_data_that_no_parameters_fit(put):
    beyond = calibrate(put, quotes(40, 0.001, sigma=0.8), check=False)
    assert (beyond.at_bounds, beyond.fits) == (["sigma"], False)
    smile = quotes(60, 0.001, sigma=np.linspace(0.2, 0.4, 60)).assign(sd=0.001)
    assert not calibrate(put, smile, check=False).fits
    tilted = quotes(60, 0.001).assign(u=lambda table: table.u + 0.05 * (table.K - 11))
    assert "pattern" in str(calibrate(put, tilted, check=False))
    assert calibrate(put, quotes(60, 0.05), check=False).fits


def test_a_combination_that_the_data_cannot_see_is_named(put):
    """u depends on t and sigma only through sigma² t."""
    strike, width = np.linspace(10, 12, 30), 0.3 * np.sqrt(0.5)
    d = np.log(strike / 9.5) / width + width / 2
    table = {"K": strike, "u": strike * norm.cdf(d) - 9.5 * norm.cdf(d - width)}
    result = calibrate(put, table, "t, sigma, x", check=False)
    (direction,) = result.unidentifiable
    t, x, sigma = result.parameters.values()
    assert direction["t"] / direction["sigma"] == pytest.approx(-2 * t.value / sigma.value, rel=0.1)
    assert t.stderr == sigma.stderr == np.inf
    assert abs(x.value - 9.5) < 3 * x.stderr < 0.1


def test_one_price_fixes_neither_of_two_parameters(put):
    result = calibrate(put, {"t": [0.1], "x": [9], "u": [put(t=0.1, x=9, sigma=0.58, K=11)], "sd": [1e-4]}, check=False)
    assert [parameter.stderr for parameter in result.parameters.values()] == [np.inf, np.inf]


def test_a_log_scaled_parameter_on_a_large_offset(plain):
    a = np.linspace(1, 2, 20)
    result = calibrate(plain, {"a": a, "u": 10_000 + 0.7 * a + 1.1}, "b, c_0", at={"t": 1, "x": 0.5, "c_1": 0.2})
    assert [p.value for p in result.parameters.values()] == pytest.approx([0.7, 0.2], abs=5e-3)


def test_the_posterior_agrees_with_the_standard_error(put):
    result = calibrate(put, quotes(16, 0.02).assign(sd=0.02), posterior=True, check=False)
    fitted, sampled = result.parameters["sigma"], result.posterior.parameters["sigma"]
    assert result.posterior.converged
    assert sampled.mean == pytest.approx(fitted.value, abs=5 * fitted.stderr / sampled.ess**0.5)
    assert sampled.sd == pytest.approx(fitted.stderr, rel=0.2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(columns="u"), "no column u"),
        (lambda table: table.drop(columns="x"), "no value is given for x"),
        (lambda table: table.assign(sigma=0.3), "name the inputs to fit"),
        (lambda table: table.assign(sd=0), "sd must be above 0"),
        (lambda table: table.assign(x=20), "x = 20 is outside"),
        (lambda table: table[:0], "no rows"),
    ],
)
def test_bad_tables(put, change, cause):
    with pytest.raises(FeynkacError, match=cause):
        calibrate(put, change(quotes(5, 0)))

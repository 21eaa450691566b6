import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import polars as pl
import pricers
import pyarrow as pa
import pytest

import feynkac
from feynkac import market

AT = {"t": 0.5, "x": 0.5, "a": 1.5, "b": 1.0, "c": [0.25, 0.5]}
TRADES = {"right": ["put", "call"], "spot": [95.0, 105.0], "strike": [100, 100], "maturity": [0.5, 0.0]}
MARKET = {"rate": 0.03, "vol": 0.2}


@pytest.fixture(scope="module")
def vanilla():
    return feynkac.load_model("black-scholes")


@pytest.mark.parametrize("double", [False, True])
def test_the_function_works_under_jit_grad_and_vmap(vanilla, double):
    def put(x):
        return vanilla.function(t=0.5, x=x, vol=0.3)

    def truth(x):
        return pricers.european("put", x, 1, 0.5, 0, 0, 0.3)

    with jax.enable_x64(double):
        spots = np.array([0.9, 1.1, 1e3])
        values, deltas = jax.jit(jax.vmap(jax.value_and_grad(put)))(spots)
        gamma = jax.hessian(put)(0.9)
        assert values.dtype == (np.float64 if double else np.float32)
        np.testing.assert_allclose(put(spots), values, rtol=1e-5)
    assert values[:2].tolist() == pytest.approx([truth(x) for x in spots[:2]], abs=2e-6)
    assert deltas[:2].tolist() == pytest.approx(
        [(truth(x + 1e-4) - truth(x - 1e-4)) / 2e-4 for x in spots[:2]], abs=1e-4
    )
    assert float(gamma) == pytest.approx((truth(0.901) - 2 * truth(0.9) + truth(0.899)) / 1e-6, rel=2e-3)
    assert np.isnan([values[2], deltas[2]]).all()


def test_the_function_takes_arrays_and_the_ends_of_ranges_and_names_what_is_missing(plain):
    corner = AT | {"a": 2, "b": 0.5, "c": np.eye(2)}
    assert np.asarray(plain.function(**corner)) == pytest.approx(plain(**corner), abs=3e-3)
    assert np.asarray(jax.grad(lambda c: plain.function(**AT | {"c": c}))(np.array(AT["c"]))) == pytest.approx(
        [1, 2], abs=0.03
    )
    with pytest.raises(feynkac.FeynkacError, match="no value is given for x"):
        plain.function(**{name: value for name, value in AT.items() if name != "x"})


def test_models_and_problems_reach_a_spawned_process(plain):
    expected = plain(**AT)
    assert pickle.loads(pickle.dumps(plain)).description() == plain.description()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        value, estimate = pool.submit(plain, **AT), pool.submit(partial(feynkac.simulate, **AT), plain.problem)
        assert (value.result(), estimate.result().u) == pytest.approx((expected, 10_003.25), abs=1e-4)


def test_a_loaded_model_without_its_functions_pickles_too(tmp_path):
    problem = feynkac.Problem(time=[0, 1], state={"x": [0, 1]}, diffusion=lambda x: 1.0, initial="x^2")
    feynkac.train(problem, steps=2, output=tmp_path / "m.safetensors")
    model = feynkac.load_model(tmp_path / "m.safetensors")
    copy = pickle.loads(pickle.dumps(model))
    assert (copy(t=0.5, x=0.5), copy.problem.can_simulate) == (model(t=0.5, x=0.5), False)


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table])
def test_polars_and_arrow_frames_are_tables(frame, plain, vanilla):
    rows = {name: [value, value] for name, value in AT.items()} | {"x": [0.25, 0.75], "note": ["a", None]}
    assert plain(frame(rows)).tolist() == plain(**AT | {"x": [0.25, 0.75]}).tolist()
    prices = market.price(vanilla, frame(TRADES), greeks=False, **MARKET)
    assert list(prices) == ["price", "implied_vol", "model_error"]
    assert prices["price"] == pytest.approx([pricers.european("put", 95, 100, 0.5, 0.03, 0, 0.2), 5], abs=1e-4)


def test_a_data_frame_keeps_its_index(plain, vanilla):
    frame, others = pd.DataFrame({"x": [0.25, 0.75]}, index=["q", "p"]), {k: v for k, v in AT.items() if k != "x"}
    assert plain(frame, **others)["p"] == plain(x=[0.25, 0.75], **others)[1]
    assert plain.derivative("c")(frame, **others).loc["q"].to_dict() == pytest.approx(
        {"du_dc_0": 1, "du_dc_1": 2}, 0.03
    )
    assert list(feynkac.simulate(plain.problem, frame, **others).u.index) == ["q", "p"]
    trades = pd.DataFrame(TRADES, index=[7, 3])
    assert trades.assign(**market.price(vanilla, trades, **MARKET)).loc[3, ["price", "delta"]].tolist() == [5, 1]


def test_a_notebook_gets_tables_in_which_text_stays_text(plain):
    observed = {"x": np.linspace(0, 1, 9), "u": 10_002.75 + np.linspace(0, 1, 9)}
    fit = feynkac.calibrate(plain, observed, "a", at={"t": 0.5, "b": 1, "c": [0.25, 0.5]}, check=False)
    shown = {plain: "scaled error", plain.problem: "fixed"}
    for html, cell in [*((each._repr_html_(), cell) for each, cell in shown.items()), (fit._repr_html_(), "stderr")]:
        tree = ElementTree.fromstring(html)
        assert cell in [each.text for each in tree.iter() if each.tag in ("td", "th")]
        assert tree.find(".//script") is None
    assert "&lt;script&gt;" in plain._repr_html_()

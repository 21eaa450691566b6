import re

import numpy as np
import pytest

import feynkac


@pytest.mark.parametrize(("derivative", "compare"), [((), "simulate"), ("x,x", "exact"), ("x,sigma", "simulate")])
def test_a_slice_draws_the_model_beside_its_reference(put, derivative, compare):
    axes, _ = feynkac.plot(put, "x", {"K": 10.5}, derivative=derivative, compare=compare).axes
    (x, drawn), (some, reference) = (line.get_data() for line in axes.lines[:2])
    function = put.derivative(*derivative.split(",")) if derivative else put
    np.testing.assert_allclose(drawn, function(t=0.5, x=x, sigma=0.35, K=10.5), atol=1e-5)
    np.testing.assert_allclose(np.interp(some.astype(float), x, drawn), reference.astype(float), atol=0.05)


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_a_surface_in_each_format(plain, tmp_path, suffix, start):
    feynkac.plot(plain, "b,c", compare="exact", output=(path := tmp_path / f"a.{suffix}"))
    assert path.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"over": "x,t,a"}, "one or two inputs"),
        ({"over": "x", "at": {"x": 1}}, "x is plotted over"),
        ({"over": "x", "derivative": "c"}, "such as c_0"),
        ({"over": "x", "output": "a.bmp"}, r"\.png, \.svg or \.pdf"),
    ],
)
def test_bad_plots(plain, options, cause):
    with pytest.raises(feynkac.FeynkacError, match=cause):
        feynkac.plot(plain, **options)


def test_the_report_stands_alone_and_keeps_text_as_text(plain, tmp_path):
    feynkac.report(plain, path := tmp_path / "report.html", seed=7)
    page = path.read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; &amp; more" in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 5
    assert re.search("Validation seed</td><td[^>]*>7</td>", page)

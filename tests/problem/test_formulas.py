import math
import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feynkac import FeynkacError
from feynkac.precision import precision
from feynkac.problem.formula import Formula

VALUES = {"x": 0.7, "v": [1.0, -2.0, 3.0], "m": [[1.0, 2.0], [3.0, 4.0]], "lambda": 2.0, "ﬁ": 5.0, "fi": 6.0}


def on_constants(text):
    return Formula("here", text, VALUES, {})({name: np.array(value) for name, value in VALUES.items()})


def on_inputs(text):
    with precision(True):
        arrays = {name: np.array(value) for name, value in VALUES.items()}
        return jax.jit(Formula("here", text, VALUES, {}).__call__)(arrays)


@pytest.mark.parametrize("evaluate", [on_constants, on_inputs])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * x^2", 1.98),
        ("-2^2 + 2^3^2", 508),
        ("v^3", [1, -8, 27]),
        ("10^30 * lambda^-1", 5e29),
        ("ﬁ - fi", -1),
        ("m @ v[:2] + m[1]", [0, -1]),
        ("[m[0, 1], v[-1], sum(v[[0, 2]])]", [2, 3, 4]),
        ("[max(v), min(v), mean(v), prod(v), norm(m[:, 0] * 0), trace(m)]", [3, -2, 2 / 3, -6, 0, 5]),
        ("max(v, x) + min(v, 0)", [1, -1.3, 3]),
        ("where(v > 0 and v < 2 or v == 3, 1, -(0 < x < 1))", [1, -1, 1]),
        ("concatenate([v[:1], x, arange(1, 3), ones(1)])", [1, 0.7, 1, 2, 1]),
        ("diag(transpose(m) @ diag(v[1:]) + eye(2))", [-1, 13]),
        ("normal_cdf(x) - erf(x / sqrt(2)) / 2 +\n dot(v, v)", 14.5),
    ],
)
def test_meaning(evaluate, text, expected):
    np.testing.assert_allclose(evaluate(text), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__(x)", "unknown function __import__"),
        ("x.real", "'.' at character 2"),
        ("'text'", "not allowed"),
        ("x # note", "'#'"),
        ("x % 2", "'%'"),
        ("x if x else 1", "an operator or a term is missing"),
        ("2x", "an operator or a term is missing"),
        ("2(x)", "write * to multiply"),
        ("(x", "never closed"),
        ("Exp(x)", "did you mean exp?"),
        ("X", "unknown name X; did you mean x?"),
        ("max(x, 1, 2)", "max takes 1 or 2 arguments, not 3"),
        ("v[3]", "cannot index shape [3]"),
        ("v[0.5]", "whole number"),
        ("v[x]", "not from inputs"),
        ("v + m", "+ cannot take shape [3] and shape [2, 2]"),
        ("[x, v]", "concatenate"),
        ("", "empty"),
        ("1e999", "too large"),
        ("x+" * 6000 + "x", "limit is 10,000"),
        ("(" * 500 + "x" + ")" * 500, "deep"),
        ("-" * 5000 + "x", "deep"),
        ("eye(1e6)", "limit is 1,000,000"),
        ("transpose([ones(1e5)]) * ones(1e5)", "limit is 1,000,000"),
        ("transpose([ones(1e5)]) @ [ones(1e5)]", "limit is 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_place_and_cause(text, cause):
    with pytest.raises(FeynkacError, match="^here: .*" + re.escape(cause)):
        on_inputs(text)


def combine(parts):
    operators = {"+": np.add, "-": np.subtract, "*": np.multiply}
    functions = {"sin": math.sin, "tanh": math.tanh, "abs": abs}
    return st.one_of(
        st.builds(
            lambda a, o, b: (f"({a[0]} {o} {b[0]})", operators[o](a[1], b[1])), parts, st.sampled_from("+-*"), parts
        ),
        st.builds(lambda f, a: (f"{f}({a[0]})", functions[f](a[1])), st.sampled_from(sorted(functions)), parts),
        st.builds(lambda a, b: (f"max({a[0]}, {b[0]})", max(a[1], b[1])), parts, parts),
        st.builds(lambda a: (f"(-({a[0]})^2)", -(a[1] ** 2)), parts),
    )


LEAVES = st.sampled_from([("x", 0.7), ("v[1]", -2.0)]) | st.floats(0, 3).map(lambda number: (repr(number), number))


@given(st.recursive(LEAVES, combine, max_leaves=8))
def test_any_formula_means_what_python_computes(formula):
    text, expected = formula
    assert on_constants(text) == pytest.approx(expected, rel=1e-9, abs=1e-9)


WORDS = "x v m 0 1 2.5 - + * ^ @ / ( ) [ ] , : < == and or max( sum( where( eye( diag( arange( concatenate( dot("


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text(max_size=12))
def test_any_text_gives_numbers_or_a_clear_error(text):
    try:
        value = on_constants(text)
    except FeynkacError as error:
        value = str(error)
    assert value.startswith("here: ") if isinstance(value, str) else np.asarray(value).dtype == np.float64

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from feynkac import FeynkacError, Problem, load_problem
from feynkac.estimation.simulator import Simulator
from feynkac.simulation.linear import cholesky
from feynkac.simulation.loops import call


def scheme_for(**equation):
    state = {"x": {"range": [1, 2], "shape": [2]}}
    parameters = {"s": [0.1, 1], "power": 1}
    problem = Problem(time=[0, 1], state=state, parameters=parameters, initial="sum(x)", **equation)
    return Simulator(problem.equation, None, True).scheme.__name__


@pytest.mark.parametrize(
    ("equation", "scheme"),
    [
        ({"diffusion": "[[s, 1, 0], [0, s, 1]]", "drift": "[s, 1]"}, "Normal"),
        ({"diffusion": "s", "drift": "s * (1 - x)"}, "Normal"),
        ({"diffusion": "s", "drift": "[x[1], -x[0]]"}, "Linear"),
        ({"diffusion": "s", "drift": "-x * [1, 2]", "correlation": 0.5}, "Linear"),
        ({"diffusion": "diag(s * x)", "drift": "x / s", "correlation": "s"}, "Geometric"),
        ({"diffusion": "s * x^power"}, "Geometric"),
        ({"diffusion": lambda x, s: jnp.diag(x) @ jnp.array([[s, 0], [s, 1]])}, "Geometric"),
        ({"diffusion": "s * x + 1"}, "Affine"),
        ({"diffusion": "s * x[::-1]"}, "Affine"),
        ({"diffusion": "sqrt(x[1]) * [1, s]", "drift": "[-x[1] / 2, 1 - x[1]]", "correlation": -0.7}, "SquareRoot"),
        # The square-root step needs one variance that all noise and drift read, and nothing else.
        ({"diffusion": "sqrt(x[1]) * [x[0], s]", "drift": "1 - x[1]"}, "SecondOrder"),
        ({"diffusion": "[1, sqrt(x[1])]", "drift": "1 - x[1]"}, "SecondOrder"),
        ({"diffusion": "sqrt(x[1] + 1) * [1, s]", "drift": "1 - x[1]"}, "SecondOrder"),
        ({"diffusion": "sqrt(x[1]) * [1, s]", "drift": "1 - x"}, "SecondOrder"),
        ({"diffusion": "sqrt(x[1] * t) * [1, s]"}, "SecondOrder"),
        # Each of these is linear on the box, but not where paths go.
        ({"diffusion": "s * max(x, 0)"}, "SecondOrder"),
        ({"diffusion": "s", "drift": "abs(x)"}, "SecondOrder"),
        ({"diffusion": "s", "drift": lambda x: jnp.where(x < 100, x, 0)}, "SecondOrder"),
        ({"diffusion": "s", "drift": lambda x: jnp.sort(x)}, "SecondOrder"),
        ({"diffusion": "s * (1 + t)"}, "SecondOrder"),
        ({"diffusion": "s * x", "correlation": "tanh(x[0])"}, "SecondOrder"),
    ],
)
def test_the_scheme_follows_from_the_coefficients(equation, scheme):
    assert scheme_for(**equation) == scheme


def test_a_scheme_that_does_not_apply_is_refused():
    with pytest.raises(FeynkacError, match="exact scheme does not apply"):
        Simulator(load_problem("affine-basket-put").equation, "exact", False)


def test_rewriting_on_numbers_keeps_a_functions_meaning():
    def function(m):
        moved = jnp.pad(m[::-1, [1, 0]], 1)[1:, :3].T @ jnp.tril(jnp.ones((4, 3)))
        return jnp.cumsum(moved, axis=0).max(axis=1) + jnp.diag(m[0]).sum() + jnp.where(m[:, 0] > 0, 1.0, m.prod())

    matrices = np.random.default_rng(0).normal(size=(5, 3, 2)).astype(np.float32)
    rewritten = jax.jit(jax.vmap(lambda m: call(function, m)))(matrices)
    np.testing.assert_allclose(rewritten, jax.jit(jax.vmap(function))(matrices), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("size", [3, 7])
def test_cholesky_of_a_singular_matrix(size):
    columns = np.random.default_rng(0).normal(size=(size, 2)).astype(np.float32)
    factor = jax.jit(cholesky)(columns @ columns.T)
    np.testing.assert_allclose(factor @ factor.T, columns @ columns.T, atol=1e-4)

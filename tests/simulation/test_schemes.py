"""Weak orders, fitted on means that have no sampling noise, and limits checked apart from them."""

import itertools

import jax
import numpy as np
import pricers
import pytest
from scipy.linalg import expm

from feynkac import Problem, load_problem, simulate
from feynkac.estimation.simulator import Simulator
from feynkac.precision import precision
from feynkac.problem.sampling import uniform_points

NON_COMMUTING = {"drift": "[x[1] - x[0] / 2, 1 - x[0]]", "diffusion": "[[x[1] / 2, 0.3 + x[0] / 3], [0.2, -x[0] / 2]]"}


def family(**equation):
    state = {"x": {"range": [0, 1], "shape": [2]}}
    return Problem(time=[0, 1], state=state, **{"initial": "cos(x[0] + 2 * x[1]) + x[0]^3 * x[1]", **equation})


def quadrature(simulator, point, steps, nodes):
    """The scheme's exact mean, by Gauss-Hermite quadrature over all its normals."""
    line, masses = np.polynomial.hermite_e.hermegauss(nodes)
    shape = (steps * simulator.noise.parts, simulator.noise.width)
    grid = np.array(list(itertools.product(range(nodes), repeat=np.prod(shape)))).T
    weights = (masses[grid] / masses.sum()).prod(axis=0) * grid.shape[1]
    return simulator.run(np.array([[point]]), line[grid].reshape(1, *shape, -1), weights[None], steps, False).item()


def taylor(problem, point):
    """u to second order in t: φ + t Lφ + t² L²φ / 2, with the generator L on (state, elapsed)."""
    simulator = Simulator(problem.equation, "euler", True)

    def terms(point):
        dynamics = simulator.parts.dynamics(point)

        def generator(f):
            def image(x, s):
                noise = dynamics.matrix(x, s)
                second = (noise @ noise.T * jax.hessian(f)(x, s)).sum() / 2
                first = dynamics.drift(x, s) @ jax.grad(f)(x, s) + jax.grad(f, 1)(x, s)
                return second + first - dynamics.scalar("killing", x, s) * f(x, s)

            return image

        def initial(x, s):
            return dynamics.scalar("initial", x, s)

        return [f(dynamics.start, 0.0) for f in (initial, generator(initial), generator(generator(initial)))]

    with precision(True):
        value, first, second = map(float, jax.jit(terms)(np.array(point)))
    return lambda t: value + t * first + t * t * second / 2


@pytest.mark.parametrize(
    ("scheme", "equation", "order"),
    [
        ("euler", NON_COMMUTING, 1),
        ("affine", NON_COMMUTING, 2),
        ("affine", {"drift": "[x[1], 1]", "diffusion": "x + 0.5", "correlation": 0.4}, 2),
        ("second-order", {"drift": "sin(x[::-1]) + elapsed", "diffusion": "[[1, elapsed], [0.3, 0.5]]"}, 2),
        ("second-order", {"drift": "-x^3", "diffusion": "cos(x) + elapsed", "correlation": -0.6, "killing": "x[0]"}, 2),
        ("second-order", {"drift": "x * x[::-1]", "diffusion": "[[cos(x[1]), elapsed], [x[0]^2, 0.5]]"}, 2),
        ("second-order", {"diffusion": "[sqrt(x[1]), sqrt(x[1]) / 2]", "correlation": "x[0] / 2"}, 2),
    ],
)
def test_weak_order_from_the_error_of_one_step(scheme, equation, order):
    problem = family(**equation)
    simulator, truth, times = (
        Simulator(problem.equation, scheme, True),
        taylor(problem, [1, 0.4, 0.7]),
        [2e-4, 1e-4, 5e-5],
    )
    errors = [abs(quadrature(simulator, [t, 0.4, 0.7], 1, 6) - truth(t)) for t in times]
    assert np.polyfit(np.log(times), np.log(errors), 1)[0] - 1 == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize(("scheme", "order"), [("euler", 1), ("second-order", 2)])
def test_weak_order_over_a_whole_path(scheme, order):
    """The mean square of an Ornstein-Uhlenbeck process, for which two nodes are exact."""
    problem = Problem(time=[0, 1], state={"x": [0, 1]}, drift="-x", diffusion=1, initial="x^2")
    simulator, truth = Simulator(problem.equation, scheme, True), 4 * np.exp(-2) + (1 - np.exp(-2)) / 2
    errors = [abs(quadrature(simulator, [1, 2], steps, 2) - truth) for steps in (7, 14)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


def test_exact_sampling_of_a_stiff_linear_system_with_one_noise():
    slope = np.array([[0, 1], [-400, -30]])
    problem = family(drift="[x[1], -400 * x[0] - 30 * x[1] + 8]", diffusion="[[0], [20]]", initial="x[0]^2 + x[1]^2")
    flow, rest = expm(slope * 0.1), np.array([0.02, 0])
    stationary, mean = np.diag([400 / (2 * 30 * 400), 400 / (2 * 30)]), rest + flow @ ([1, 0.5] - rest)
    expected = mean @ mean + np.trace(stationary - flow @ stationary @ flow.T)
    assert quadrature(Simulator(problem.equation, "exact", True), [0.1, 1, 0.5], 1, 3) == pytest.approx(
        expected, rel=1e-7
    )


def test_the_square_root_step_on_a_users_own_heston_model_far_from_fellers_condition():
    problem = Problem(
        time=[0, 2],
        state={"y": [-1, 1], "v": [0, 1]},
        drift="[-v / 2, 1.5 * (0.04 - v)]",
        diffusion="sqrt(v) * [1, 1.2]",
        correlation=-0.7,
        initial="max(1 - exp(y), 0)",
    )
    found = simulate(problem, t=1, y=0, v=0.04, paths=2**17, scheme="square-root", sde_steps=16)
    assert found.stderr < 2e-4
    assert found.u == pytest.approx(
        pricers.heston("put", 1, 1, 1, 0, 0, 0.04, 1.5, 0.04, 1.2, -0.7), abs=5 * found.stderr
    )


def test_the_affine_schemes_bias_on_the_basket_is_under_2e_4():
    simulator, rng = Simulator(load_problem("affine-basket-put").equation, None, False), np.random.default_rng(0)
    points = np.tile(uniform_points(simulator.equation.box, 16, rng), (16, 1, 1))
    coarse, fine = simulator.means(points, 4096, [4, 16], rng).mean(axis=1)
    assert np.mean(np.abs(coarse - fine) / (1 + fine)) < 2e-4

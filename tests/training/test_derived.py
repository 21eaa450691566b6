"""What training derives from a plain file, checked without training."""

from pathlib import Path

import numpy as np
import plain_solutions
import pytest

from feynkac import Problem, load_problem, simulate
from feynkac.estimation.simulator import simulator_for
from feynkac.model.record import Labels
from feynkac.problem.region import draw_many_inside, is_inside, pulled_inside
from feynkac.problem.sampling import structured_points, uniform_points
from feynkac.training.labels import LabelSource
from feynkac.training.maximum_principle import bounds_of_solution
from feynkac.training.symmetry import exchangeable_components

PLAIN = Path(__file__).parents[2] / "benchmarks" / "plain"
SIX = {"range": [0.5, 1.5], "shape": [6]}
EVEN_MATRIX = np.linalg.cholesky(0.6 * np.eye(6) + 0.4).tolist()
UNEVEN_MATRIX = np.linalg.cholesky(0.5 ** abs(np.subtract.outer(range(6), range(6)))).tolist()


def plain(name):
    return load_problem(PLAIN / f"{name}.toml")


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 6),
        ({"initial": "max(1 - sort(x)[1], 0)", "inside": "x > 0.1", "correlation": 0.3}, 6),
        ({"constants": {"w": [1, 2, 3, 4, 5, 6]}, "initial": "max(1 - w @ x / 21, 0)"}, 6),
        ({"constants": {"L": EVEN_MATRIX}, "diffusion": "diag(vol * x) @ L"}, 6),
        ({"constants": {"L": UNEVEN_MATRIX}, "diffusion": "diag(vol * x) @ L"}, 0),
        ({"initial": "max(1 - arange(6) @ x / 15, 0)"}, 0),
        # No probe has a first component that large, and yet it is special.
        ({"initial": "mean(x) + max(x[0] - 100, 0)"}, 0),
        ({"drift": "x[0] - x"}, 0),
        ({"killing": "vol[5]"}, 0),
        ({"inside": "x[:5] > 0.1"}, 0),
        ({"events": [{"t": "vol[0] / 2", "pay": 1}]}, 0),
        ({"events": [{"t": 0.5, "set": {"x": "cumsum(x)"}}]}, 0),
    ],
)
def test_components_are_pooled_only_if_their_order_cannot_matter(changes, count):
    terms = {"diffusion": "vol * x", "initial": "max(1 - mean(x), 0)"} | changes
    problem = Problem(time=[0, 1], state={"x": SIX}, parameters={"vol": SIX}, **terms)
    assert exchangeable_components(problem.equation, np.random.default_rng(0)) == count


@pytest.mark.parametrize(
    ("terms", "bounds"),
    [
        ({"initial": "x > 0"}, (0, 1)),
        ({"initial": "x"}, (None, None)),
        ({"initial": "max(x, 0)", "killing": "r"}, (0, None)),
        ({"initial": "2 + sin(x)", "killing": "r"}, (np.exp(-2), 3 * np.exp(1))),
        ({"initial": "-2", "killing": "x^2"}, (-2, 0)),
        ({"initial": 0, "source": "x^2 < 1"}, (0, 2)),
        ({"initial": 0, "inside": "x > 0 and x < 1", "boundary": "x"}, (0, 1)),
        ({"initial": 1, "inside": "x > 0"}, (0, 1)),
        ({"initial": 1, "events": [{"t": 1, "when": "x > 1", "pay": 3, "stop": True}]}, (1, 3)),
        ({"initial": 1, "events": [{"rate": 1, "pay": 1}]}, (1, None)),
        (
            {"initial": 0, "inside": "x > 0", "boundary": "x", "events": [{"rate": 1, "set": {"x": "x - 1"}}]},
            (None,) * 2,
        ),
        ({"initial": "where(x > 0, tan(x) * 0 + x, 1)"}, (None, None)),
    ],
)
def test_the_maximum_principle(terms, bounds):
    problem = Problem(time=[0, 2], state={"x": [0, 1]}, parameters={"r": [-0.5, 1]}, diffusion=1, **terms)
    found = np.array(bounds_of_solution(problem.equation), float)
    np.testing.assert_allclose(found, np.array(bounds, float), rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize(("name", "shared"), [("heston", ["s"]), ("heston-conditional", ["y"]), ("sabr", ["K"])])
def test_points_that_share_paths_get_the_labels_that_they_would_alone(name, shared):
    equation = plain(name).equation
    simulator = simulator_for(equation, None, False)
    assert [equation.columns[i] for i in simulator.parts.sharing.columns] == shared
    source = LabelSource(equation, Labels(simulator.scheme.name, 4, 32, False, 0.0, 8), 32)
    points = source.draw(uniform_points, 32, np.random.default_rng(0))[None]
    together, alone = (simulator.labels(points, 32, 4, np.random.default_rng(1), reuse)[0] for reuse in (8, 1))
    assert np.ptp(together[0, :8]) > 0.05
    # Without the turn of the noise, which follows a run's first point, they would be the same paths.
    np.testing.assert_allclose(together, alone, atol=0.05 if name == "sabr" else 1e-5)


def test_a_boundary_that_paths_pay_last_is_discounted_to_the_hit():
    """From x, a Brownian motion reaches 0 at a time whose Laplace transform is exp(−x √(2 r))."""
    terms = {"diffusion": 1, "killing": 2, "inside": "x > 0", "boundary": "rebate", "initial": 0}
    problem = Problem(time=5, state={"x": [-1, 1]}, parameters={"rebate": [1, 3]}, **terms)
    found = simulate(problem, x=[0.5, 0.5, -0.5], rebate=[1, 3, 2])
    assert (np.abs(found.u - [np.exp(-1), 3 * np.exp(-1), 2]) <= 4 * found.stderr + 1e-4).all()
    assert found.stderr.max() < 0.02


@pytest.mark.parametrize(
    ("name", "point", "steps", "noise"),
    [
        ("barrier", {"t": 1.5, "s": 1.1, "barrier": 1.35, "vol": 0.5, "rate": 0.1, "dividend": 0.02}, 1, 1e-6),
        ("heston", {"t": 1.5, "s": 1.1, "v": 0.04, "kappa": 1, "theta": 0.09, "xi": 1, "rho": -0.7}, None, 3e-4),
        ("heston-barrier", {"t": 0.5, "S": 118, "v": 0.04, "xi": 0.9, "rho": -0.6}, None, 0.05),
        ("sabr", {"t": 1.5, "alpha": 0.4, "nu": 0.6, "rho": -0.4, "K": 0.8}, None, 1e-3),
    ],
)
def test_simulation_agrees_with_the_benchmarks_solutions(name, point, steps, noise):
    found = simulate(plain(name), point, paths=2**16)
    assert found.stderr < noise
    assert steps in (None, found.time_steps)
    assert found.u == pytest.approx(getattr(plain_solutions, name.replace("-", "_"))(**point), abs=4 * found.stderr)


def test_points_in_a_ball_are_uniform_and_its_corners_lie_just_inside():
    equation, rng = plain("ball").equation, np.random.default_rng(0)
    radii = np.linalg.norm(draw_many_inside(equation, uniform_points, 4096, rng)[:, 1:], axis=1)
    assert radii.max() < 1
    assert np.mean(radii**10) == pytest.approx(0.5, abs=0.03)
    corners = pulled_inside(equation, structured_points(equation.box, 64, rng, "corners"), rng)
    assert is_inside(equation, corners).all()
    assert np.linalg.norm(corners[:, 1:], axis=1).min() > 0.8

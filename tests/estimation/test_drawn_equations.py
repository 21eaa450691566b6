"""Equations with known solutions, drawn at random. Their numbers are parameters, so that each is compiled once."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.linalg import expm

from feynkac import Problem, simulate

MATRICES = {"range": [0, 1], "shape": [2, 2, 2]}
SWITCHED = Problem(
    time=[0, 2],
    state={"x": {"range": [0, 1], "shape": [2]}},
    parameters={"A": MATRICES, "D": MATRICES, "push": {"range": [0, 1], "shape": [2]}, "on": [0, 1], "width": [0, 1]},
    definitions={"pulse": "elapsed > on and elapsed < on + width"},
    drift="where(pulse, A[1] @ x + push / width, A[0] @ x)",
    diffusion="where(pulse, D[1] / sqrt(width), D[0])",
    initial="cos(x[0] + x[1] / 2)",
)


def numbers(shape, size):
    return arrays(float, shape, elements=st.integers(-20, 20).map(lambda number: number * size / 20), fill=st.nothing())


def flow(mean, covariance, slope, push, noise, time):
    """The law of a linear SDE after this time, by Van Loan's matrix exponentials."""
    affine = expm(np.block([[slope, push[:, None]], [np.zeros((1, 3))]]) * time)
    blocks, move = expm(np.block([[-slope, noise @ noise.T], [0 * slope, slope.T]]) * time), affine[:2, :2]
    return move @ mean + affine[:2, 2], move @ covariance @ move.T + move @ blocks[:2, 2:]


@settings(max_examples=30)
@given(
    numbers(2, 1), numbers((2, 2, 2), 1.5), numbers((2, 2, 2), 1), numbers(2, 2), st.floats(0, 1.2), st.floats(-7, 0)
)
def test_a_linear_system_with_a_switch_in_time(x, slopes, noises, push, on, log_width):
    width, mean, covariance = 10**log_width, x, np.zeros((2, 2))
    for stretch, (start, end) in enumerate(pairwise(np.minimum([0, on, on + width, 1], 1))):
        pulse = stretch == 1
        noise = noises[1] / np.sqrt(width) if pulse else noises[0]
        mean, covariance = flow(mean, covariance, slopes[int(pulse)], pulse * push / width, noise, end - start)
    along = np.array([1, 0.5])
    found = simulate(SWITCHED, t=1, x=x, A=slopes, D=noises, push=push, on=on, width=width, paths=4096)
    truth = np.cos(along @ mean) * np.exp(-along @ covariance @ along / 2)
    assert abs(found.u - truth) < 5 * found.stderr + 1e-8


# x = f(y) for an Ornstein-Uhlenbeck y. Each gives y, f′(y) and f″(y) as formulas of x.
CHANGES = {
    "exp": (np.exp, "log(x)", "x", "x"),
    "sinh": (np.sinh, "log(x + sqrt(1 + x^2))", "sqrt(1 + x^2)", "x"),
}
CHANGED = {
    name: Problem(
        time=[0, 2],
        state={"x": [1, 2]},
        parameters={"k": [0, 1], "s": [0, 1]},
        definitions={"y": y},
        drift=f"-k * y * {slope} + s^2 / 2 * {bend}",
        diffusion=f"s * {slope}",
        initial="cos(y)",
    )
    for name, (_, y, slope, bend) in CHANGES.items()
}


@pytest.mark.parametrize("name", CHANGES)
@settings(max_examples=10)
@given(st.floats(0.1, 2), st.floats(-1, 1), st.floats(0.1, 4), st.floats(0.1, 1))
def test_a_change_of_variable(name, t, y, k, s):
    found = simulate(CHANGED[name], t=t, x=CHANGES[name][0](y), k=k, s=s, paths=4096)
    truth = np.cos(y * np.exp(-k * t)) * np.exp(s**2 * np.expm1(-2 * k * t) / (4 * k))
    assert abs(found.u - truth) < 5 * found.stderr

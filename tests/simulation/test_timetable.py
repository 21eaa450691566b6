import jax.numpy as jnp
import numpy as np
import pytest

from feynkac import Problem
from feynkac.estimation.simulator import Simulator
from feynkac.simulation.intervals import bounds_of
from feynkac.simulation.profiles import Cells, Profile


@pytest.mark.parametrize(
    ("drift", "dates"),
    [
        ("elapsed > c", [0.3]),
        ("t < c", [1.7]),
        ("max(0, 1 - abs(elapsed - c) * 1e6)", [0.3 - 1e-6, 0.3, 0.3 + 1e-6]),
        ("sum(elapsed > c * [1, 2, 9])", [0.3, 0.6]),
        ("(elapsed - 1)^2 < c^2", [0.7, 1.3]),
        ("sin(2 * pi * elapsed) > 0", [0.5, 1, 1.5]),
        (lambda elapsed, c: jnp.floor(elapsed / (3 * c)), [0.9, 1.8]),
    ],
)
def test_steps_meet_every_switch(drift, dates):
    problem = Problem(time=[0, 2], state={"x": 0}, parameters={"c": [0, 1]}, drift=drift, diffusion=1, initial="x")
    times = Simulator(problem.equation, None, True).timetable.times(np.array([[0, 0, 0.3], [2, 0, 0.3]]), 37)[1]
    assert (len(times), times[0], times[-1]) == (38, 0, 2)
    assert np.all(np.diff(times) > 0)
    assert np.abs(times[:, None] - dates).min(axis=0).max() < 1e-11


@pytest.mark.parametrize(
    "function",
    [
        *(jnp.sin, jnp.cos, jnp.tan, jnp.cosh, jnp.log, jnp.sqrt, jnp.arctan, jnp.ceil),
        lambda x: 1 / (x - 1) + x**-2 - x**3,
        lambda x: jnp.abs(x) ** 1.5 * 2.0**-x,
        lambda x: jnp.where((x > 0) & ~(x >= 1), jnp.exp(x), jnp.minimum(x, -1)),
        lambda x: x % 0.7 + jnp.clip(x, -1, 1) * (x != 0),
    ],
)
def test_intervals_hold_every_value_and_are_tight_on_points(function):
    rng, profile = np.random.default_rng(0), Profile(lambda _, x: [function(x)], 1, 1, 1000)
    ends, lines, entry = rng.normal(0, 2, (2, 500, 1)), np.arange(500), profile.outputs[0][0]

    def bounds(low, high):
        return bounds_of(entry, profile.bounds(np.zeros((500, 1)), ends, Cells(lines, low, high), [entry]))

    share = rng.random(500)
    (low, high), (value, same) = bounds(0 * share, 1 + 0 * share), bounds(share, share)
    truth = function((ends[0, :, 0] + share * (ends[1] - ends[0])[:, 0]).astype(np.float32))
    np.testing.assert_allclose([value, same], [truth, truth], rtol=2e-3, atol=1e-5)
    assert not np.any((value < low) | (value > high))

import re
import tomllib

import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from feynkac import FeynkacError, Problem, list_problems, load_problem
from feynkac.problem import sampling

GOOD = """
[constants]
d = 2
[time]
t = [0, 1]
[state]
x = { range = [[0, 1], [2, 2]], shape = ["d"] }
A = { start = "K / 2" }
[parameters]
K = { range = [1, 100], scale = "log" }
w = { value = [1, 2] }
r = 0.5
[definitions]
level = "dot(w, x)"
[equation]
drift = "concatenate(r * x, level)"
diffusion = 0.2
initial = "max(A - K, 0)"
"""


def load(tmp_path, text, **options):
    path = tmp_path / "p.toml"
    path.write_bytes(text.encode())
    return load_problem(path, **options)


def test_every_kind_of_input(tmp_path):
    problem = load(tmp_path, "\ufeff" + GOOD.replace("\n", "\r\n"))
    assert problem.columns == ["t", "x_0", "x_1", "K", "w_0", "w_1", "r"]
    assert problem.box.free.tolist() == [0, 1, 3]
    point = problem.box.gather({"t": 1, "x_0": 0.5, "K": 10})
    np.testing.assert_allclose(problem.equation.start(point), [0.5, 2, 5])
    np.testing.assert_allclose(problem.box.to_unit(point), [1, 0.5, 0.5], rtol=1e-6)
    assert Problem.from_dict(problem.to_dict()).to_dict() == problem.to_dict()


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("black-scholes-put", 4), ("affine-basket-put", 53), ("heat-paraboloid", 111), ("heat-gaussian", 152)],
)
def test_the_papers_families_have_its_input_counts(name, inputs):
    assert name in list_problems()
    assert len(load_problem(name).columns) == inputs


def test_constants_can_be_set():
    assert len(load_problem("heat-paraboloid", {"d": 5.0}).columns) == 31
    with pytest.raises(FeynkacError, match="no constant D to set; did you mean d"):
        load_problem("heat-paraboloid", {"D": 5})
    with pytest.raises(FeynkacError, match="10,000"):
        load_problem("heat-paraboloid", {"d": 10**9})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("diffusion", "difusion", "equation.difusion: unknown key; did you mean diffusion?"),
        ("[parameters]", "[params]", "params: unknown key; did you mean parameters?"),
        ("scale =", "scales =", "parameters.K.scales: unknown key"),
        ("initial =", "# initial =", "equation.initial is missing"),
        ("[1, 100]", "[100, 1]", "parameters.K: the range [100, 1] has its lower end above"),
        ("[1, 100]", "[0, 100]", 'parameters.K: scale = "log" needs a range above 0'),
        ("[1, 100]", "[1, inf]", "parameters.K.range: expected a finite number"),
        ("r = 0.5", "r = [1, 2, 3]", "parameters.r: a range is a pair"),
        ("r = 0.5", "r = true", "parameters.r"),
        ("r = 0.5", "r = 0.5\nx_0 = 1", "share the column name x_0"),
        ("r = 0.5", "r = 0.5\nd = 1", "parameters.d: the name is already used in [constants]"),
        ("r = 0.5", "r = 0.5\nelapsed = 1", "reserved"),
        ('["d"]', '["n"]', "state.x: shape: unknown name n"),
        ('["d"]', "[3]", "state.x: the numbers given have shape [2], but shape is [3]"),
        ("t = [0, 1]", "t = [-1, 1]", "time.t"),
        ("K / 2", "A", "state.A.start"),
        ("dot(w, x)", "x[2]", "definitions.level: cannot index shape [2]"),
        ("concatenate(r * x, level)", "r * x", "equation.drift: it has shape [2], but must be a number or shape [3]"),
        ("diffusion = 0.2", 'diffusion = "eye(2)"', "equation.diffusion: it has shape [2, 2]"),
        ("max(A - K, 0)", "diag(x)", "equation.initial: it has shape [2, 2]"),
        ("max(A - K, 0)", "A * t", "write horizon"),
        ("[equation]", '[equation]\ncorrelation = "eye(2)"', "as there are 3 noises"),
        ("[equation]", '[equation]\ninside = "A > 0 or K > 1"', "equation.inside: write comparisons"),
        ("[equation]", "[equation]\nboundary = 1", "give inside too"),
        ("[equation]", "[equation", "not valid TOML"),
        ("[equation]", "#" * 1_000_001, "at most 1,000,000 bytes"),
    ],
    ids=lambda value: value[:24],
)
def test_faults_name_file_place_and_cause(tmp_path, old, new, message):
    with pytest.raises(FeynkacError, match=r"p\.toml: .*" + re.escape(message)):
        load(tmp_path, GOOD.replace(old, new))


def test_a_python_function_must_name_its_inputs():
    with pytest.raises(FeynkacError, match=r"equation\.initial: unknown name y"):
        Problem(time=(0, 1), state={"x": (0, 1)}, diffusion=1, initial=lambda y: y)
    with pytest.raises(FeynkacError, match=r"jax\.numpy"):
        Problem(time=(0, 1), state={"x": (0, 1)}, diffusion=1, initial=lambda x: max(x, 0))


SCALARS = st.floats() | st.integers(-3, 10**12) | st.booleans() | st.sampled_from(["d", "x", "K", "", "log", "t"])
KEYS = st.sampled_from(["range", "value", "shape", "start", "scale", "x"])
ANYTHING = st.recursive(
    SCALARS, lambda part: st.lists(part, max_size=3) | st.dictionaries(KEYS, part, max_size=2), max_leaves=5
)
PLACES = [(section, key) for section, keys in tomllib.loads(GOOD).items() for key in [*keys, "inside", "correlation"]]


@settings(max_examples=300)
@given(st.sampled_from(PLACES), ANYTHING)
def test_any_entry_gives_a_sound_problem_or_a_clear_error(tmp_path, place, value):
    data = tomllib.loads(GOOD)
    data[place[0]][place[1]] = value
    try:
        outcome = load(tmp_path, tomlkit.dumps(data))
    except FeynkacError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "p.toml: " in outcome
    else:
        assert np.all(outcome.box.low <= outcome.box.high)
        assert len(set(outcome.columns)) == len(outcome.box.low)


def test_training_points_stay_in_the_box_and_reach_what_people_type():
    box = load_problem("heat-paraboloid").box
    points = sampling.mixed_points(box, 20_000, np.random.default_rng(0))
    x, sigma = points[:, box.slices["x"]], points[:, box.slices["sigma"]].reshape(-1, 10, 10)
    assert not box.outside(points).any()
    assert np.mean(np.ptp(x, axis=1) == 0) > 0.02
    assert np.mean((sigma * (1 - np.eye(10)) == 0).all(axis=(1, 2)) & (np.trace(sigma.T) > 0)) > 0.02
    assert np.mean(((x == 0.5) | (x == 1.5)).all(axis=1)) > 0.01
    diagonal = sampling.structured_points(box, 50, np.random.default_rng(0), "diagonal")
    assert (np.count_nonzero(diagonal[:, box.slices["sigma"]], axis=1) == 10).all()

"""Each effect, and all together, against finite differences. Labels and validation share these paths, so only this can
catch a fault in them."""

import re
from pathlib import Path

import grid_solver
import numpy as np
import pytest

from feynkac import Problem, simulate
from feynkac.simulation import effects

PARTS = {
    "killing": ({"killing": "1 + x + t"}, {"killing": lambda x, t: 1 + x + t}),
    "source": ({"source": "cos(x) * t"}, {"source": lambda x, t: np.cos(x) * t}),
    "absorption": ({"inside": "-1 < x < 1", "boundary": "x + 2 * t"}, {"boundary": lambda x, t: x + 2 * t}),
}


@pytest.mark.parametrize(
    "names", [["killing"], ["source"], ["absorption"], ["killing", "source"], list(PARTS)], ids=str
)
def test_effects_against_a_grid(names):
    formulas, functions = ({key: term for name in names for key, term in PARTS[name][k].items()} for k in (0, 1))
    problem = Problem(time=1, state={"x": [0, 1]}, drift="-x", diffusion="0.8 + sin(x) / 4", initial="x^2", **formulas)
    x, at = np.linspace(-1, 1, 2001) * (1 if "absorption" in names else 6), [-0.7, 0.1, 0.9]
    dynamics = {"diffusion": lambda x, t: 0.8 + np.sin(x) / 4, "drift": lambda x, t: -x}
    truth = np.interp(at, x, grid_solver.solve(x, grid_solver.graded(1, 500), np.square, **dynamics, **functions))
    found = simulate(problem, x=at, paths=2**16)
    assert np.all(np.abs(found.u - truth) < 4.5 * found.stderr)
    assert found.stderr.max() < 3e-3


def test_the_effect_in_the_guide_works_with_one_line_of_registration(monkeypatch, tmp_path):
    guide = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text("utf-8")
    (tmp_path / "resetting.py").write_text(re.search(r"```python\n(.+?)```", guide, re.DOTALL)[1], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    from resetting import Resetting

    monkeypatch.setattr(effects, "EFFECTS", [*effects.EFFECTS, Resetting])
    problem = Problem(time=1, state={"x": [0, 1]}, parameters={"reset_rate": 3}, diffusion=1, initial="x^2")
    found = simulate(problem, x=0)
    # The mean time since the last reset. The scheme is exact, so only the effect's declared order asks for steps.
    assert found.u == pytest.approx(-np.expm1(-3) / 3, abs=4.5 * found.stderr)
    assert found.stderr < 0.01

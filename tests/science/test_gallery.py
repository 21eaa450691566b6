"""Every file of the gallery, briefly, against its independent solution."""

import gallery
import harness
import numpy as np
import pytest
import science_solutions as solutions
from science_solutions import GALLERY

import feynkac


def test_the_page_shows_every_file_as_it_is():
    page = (GALLERY.parents[1] / "docs" / "gallery.md").read_text()
    assert {path.stem for path in GALLERY.glob("*.toml")} == set(gallery.ENTRIES)
    for name in gallery.ENTRIES:
        assert (GALLERY / f"{name}.toml").read_text().partition("\n\n")[2].replace("\n\n", "\n") in page


@pytest.mark.parametrize("name", gallery.ENTRIES)
@pytest.mark.usefixtures("hasty_validation")
def test_monte_carlo_answers_its_question(name):
    problem, at = feynkac.load_problem(GALLERY / f"{name}.toml"), gallery.ENTRIES[name].at
    box, points = problem.box, problem.box.gather(at)[None]
    if problem.known:
        truth = harness.exact(problem, points)[0]
    else:
        truth = getattr(solutions, name)(**{key: points[:, box.positions[key]] for key in box.named})[0]
    if problem.equation.reads_solution:
        found = feynkac.simulate(feynkac.train(problem, steps=600), **at)
        assert found.lower <= truth <= found.upper < 2 * truth
    else:
        found = feynkac.simulate(problem, paths=2048, **at)
        assert np.all(np.abs(found.u - truth) < 4.5 * found.stderr)
        assert np.all(found.stderr < 0.1 * truth)

"""Seeded results, so that moving code cannot change them unnoticed. They say nothing of what is right.

After a change that is meant to alter them: python benchmarks/engine.py --pins tests/data/pins.json
"""

import json
from pathlib import Path

import engine
import numpy as np
import pytest

import feynkac

PINS = json.loads((Path(__file__).parents[1] / "data" / "pins.json").read_text())


@pytest.mark.parametrize("name", engine.SOURCES)
@pytest.mark.slow
def test_labels_and_estimates_are_as_pinned(name):
    found, pinned = engine.seeded(feynkac.load_problem(engine.SOURCES[name])), PINS[name]
    assert (found["paths"], found["time_steps"]) == (pinned["paths"], pinned["time_steps"])
    # Labels are in single precision, which other processors round otherwise.
    np.testing.assert_allclose(found["labels"], pinned["labels"], atol=2e-4 * np.abs(pinned["labels"]).max())
    np.testing.assert_allclose(found["u"], pinned["u"], rtol=1e-8)
    np.testing.assert_allclose(found["stderr"], pinned["stderr"], rtol=1e-4, atol=1e-14)

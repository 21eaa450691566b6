"""The quick, seeded part of benchmarks/true_errors.py."""

import numpy as np
import true_errors


def test_intervals_cover_the_truth_as_often_as_they_claim():
    scores = {name: np.abs(true_errors.scores(name, 4)[0]) for name in true_errors.cases()}
    assert len(scores) >= 30
    assert not {name: found.max() for name, found in scores.items() if found.max() > 4.5}
    whole = np.concatenate(list(scores.values()))
    # Within three standard errors of 95%.
    assert np.mean(whole < 1.96) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(whole))
    assert np.median(whole) > 0.3

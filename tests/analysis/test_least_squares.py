import numpy as np
import pytest
import scipy

from feynkac.analysis.least_squares import least_squares
from feynkac.market.lines import robust_line


@pytest.mark.parametrize("seed", range(12))
def test_it_ends_where_scipy_does_on_badly_scaled_problems_with_optima_on_faces(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(40, 5)) * np.geomspace(1, 1e-3, 5) @ np.linalg.qr(rng.normal(size=(5, 5)))[0]
    observed = np.sinh(matrix @ rng.uniform(-0.3, 1.3, 5)) + 1e-5 * rng.normal(size=40)

    def linearised(point):
        return np.sinh(matrix @ point) - observed, np.cosh(matrix @ point)[:, None] * matrix

    found = least_squares(linearised, np.full(5, 0.5), lambda point: False)
    best = scipy.optimize.least_squares(lambda x: linearised(x)[0], np.full(5, 0.5), bounds=(0, 1), gtol=1e-15)
    assert found.settled
    assert np.sum(linearised(found.point)[0] ** 2) < 2 * best.cost * (1 + 1e-3)


def test_the_robust_line_is_siegels():
    x, y = np.array([1.0, 2, 2, 3, 5, 8]), np.array([2.0, 4.1, 3.8, 60, 9.9, 16.3])
    assert robust_line(x, y) == pytest.approx(tuple(scipy.stats.siegelslopes(y, x)))

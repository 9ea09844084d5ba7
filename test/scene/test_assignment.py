import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from hyperdum_ros.scene.assignment import best_assignment


@pytest.mark.parametrize("has_ties", [False, True])
def test_the_total_gain_is_that_of_scipys_solver(has_ties):
    rng = np.random.default_rng(0)
    for _ in range(500):
        shape = rng.integers(0, 25, 2)
        gains = rng.integers(1, 4, shape).astype(float) if has_ties else rng.exponential(3, shape)
        gains[rng.random(shape) < rng.random()] = 0

        matches = best_assignment(gains)

        rows = np.flatnonzero(matches >= 0)
        chosen = gains[rows, matches[rows]]
        assert len(set(matches[rows])) == len(rows)
        assert (chosen > 0).all()
        assert chosen.sum() == pytest.approx(gains[linear_sum_assignment(gains, maximize=True)].sum())

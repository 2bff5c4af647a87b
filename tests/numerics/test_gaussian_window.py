import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cellnorm.numerics.gaussian_window import window_means, window_sums


@given(st.integers(0, 1000), st.floats(0.01, 3))
def test_sums_match_the_dense_formula(seed, sigma):
    rng = np.random.default_rng(seed)
    x, values, at = rng.normal(size=80), rng.random((2, 80)), rng.normal(size=30)
    distances = (x[:, None] - at) / sigma
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) <= 4)
    np.testing.assert_allclose(window_sums(x, values, at, sigma), values @ weights, rtol=1e-11)


def test_means_hold_level_beyond_the_ends_and_across_gaps():
    x, values = np.array([0.0, 10.0]), np.array([[1.0, 5.0]])
    found = window_means(x, values, np.array([-np.inf, 4, 6, 99]), 0.1)
    np.testing.assert_allclose(found, [[1, 1, 5, 5]])

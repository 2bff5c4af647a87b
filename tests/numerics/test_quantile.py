import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Polynomial
from scipy.optimize import linprog

from cellnorm.numerics.quantile import line_slopes, polynomial_pins

seeds = st.integers(0, 2**32 - 1)
means = st.sampled_from([0.1, 2, 300])  # From nearly all tied to hardly any.


def loss(residuals, weights, quantile):
    return np.sum(weights * residuals * (quantile - (residuals < 0)))


def least_loss(x, y, weights, degree, quantile):
    """Solve the dual linear program."""
    design = np.linalg.qr(np.vander(x - x.mean(), degree + 1))[0]
    bounds = np.outer(weights, [quantile - 1, quantile])
    return -linprog(-y, A_eq=design.T, b_eq=np.zeros(degree + 1), bounds=bounds).fun


@given(seeds, st.integers(3, 200), means, st.floats(0.05, 0.95))
def test_lines_reach_the_optimum_of_the_linear_program(seed, n, mean, quantile):
    rng = np.random.default_rng(seed)
    depths = np.sort(np.r_[10, rng.integers(10, 60, n - 2), 60])
    x, y = np.log(depths), np.log1p(rng.poisson(mean * depths / 30))
    (slope,) = line_slopes(x, np.zeros(n), np.arange(n, dtype=np.int32), y, [[0, n]], quantile)
    level = np.quantile(y - slope * x, quantile, method="inverted_cdf")
    best = least_loss(x, y, np.ones(n), 1, quantile)
    assert loss(y - level - slope * x, 1, quantile) == pytest.approx(best, abs=1e-6)


@given(seeds, st.integers(7, 40), means, st.integers(1, 6))
def test_polynomials_reach_the_optimum_of_the_linear_program(seed, n, mean, degree):
    rng = np.random.default_rng(seed)
    x = np.log(np.sort(rng.choice(np.arange(20, 100), n, replace=False)))
    rows = [np.unique(rng.poisson(mean, rng.integers(1, 20)), return_counts=True) for _ in x]
    starts = np.cumsum([0, *(len(values) for values, _ in rows)])
    counts, weights = np.concatenate(rows, axis=1).astype(float)
    y, at, quantiles = np.log1p(counts), np.repeat(x, np.diff(starts)), [0.05, 0.5, 0.9]
    pins = polynomial_pins(x, starts, y, weights, degree, quantiles)
    for xs, ys, quantile in zip(*pins, quantiles, strict=True):
        reached = loss(y - Polynomial.fit(xs, ys, degree)(at), weights, quantile)
        assert reached == pytest.approx(least_loss(at, y, weights, degree, quantile), abs=1e-5)


def test_a_line_needs_two_depths_and_follows_the_shift():
    x, rows = np.array([1.0, 1.0, 2.0, 4.0]), np.arange(4, dtype=np.int32)
    slopes = line_slopes(x, 0.5 * x, rows, 3 * x, [[0, 2], [2, 2], [0, 4]], 0.5)
    np.testing.assert_allclose(slopes, [np.nan, np.nan, 2.5])

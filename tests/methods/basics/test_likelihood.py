"""The kernels, against SciPy's and NumPy's formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import stats

from cellnorm.core.block import Block
from cellnorm.methods.basics import simd
from cellnorm.methods.basics.likelihood import HIGHEST_Y, LOWEST_Y, Likelihood, Nodes
from cellnorm.methods.basics.proposals import Moments, Pairs
from cellnorm.methods.basics.trend import basis


def log_pmf(counts, u, m, y):
    return stats.nbinom.logpmf(counts, np.exp(-y), 1 / (1 + np.exp(u[:, None] + m + y)))


@given(
    st.integers(1, 40), st.integers(1, 40), st.sampled_from([1.0, 3.0, 7.0]), st.integers(0, 2**32)
)
def test_both_likelihoods_are_the_negative_binomial(n_cells, n_genes, span, seed):
    rng = np.random.default_rng(seed)
    u, other_u = rng.uniform(-span, span, (2, n_cells))
    m, other_m = rng.normal(1, 2, (2, n_genes))
    y, other_y = rng.uniform(LOWEST_Y, HIGHEST_Y, (2, n_genes))
    counts = rng.poisson(np.exp(u[:, None] + m)).astype(np.float32).astype(float)
    likelihood, nodes = Likelihood.of(Block.of(counts)), Nodes(-span, span)
    here, slack = log_pmf(counts, u, m, y), 1e-6 * (counts.max() + 1000)

    genes = likelihood.of_genes(nodes, u)
    change = (log_pmf(counts, u + 0.3, other_m, other_y) - here).sum(axis=0)
    np.testing.assert_allclose(genes(other_m, other_y, 0.3) - genes(m, y), change, atol=slack)
    cells = likelihood.of_cells(nodes, m, y)
    change = (log_pmf(counts, other_u, m, y) - here).sum(axis=1)
    np.testing.assert_allclose(cells(other_u) - cells(u), change, atol=slack)
    np.testing.assert_array_equal(likelihood.n_detected, (counts > 0).sum(axis=0))
    assert np.isneginf(cells(u + 3 * span)).all()
    assert np.isneginf(genes(m, y + 17)).all()


@njit
def inline(x):
    return simd.exp(x), simd.log(np.exp(x))


@given(st.floats(-300, 300))
def test_the_inline_functions_are_accurate(x):
    assert inline(x)[0] == pytest.approx(np.exp(x), rel=1e-13, abs=0)
    assert inline(x)[1] == pytest.approx(np.log(np.exp(x)), rel=1e-15, abs=1e-15)


def test_the_basis_is_a_line_and_bumps():
    m, centres = np.linspace(-30, 30, 101), np.linspace(-2, 7, 10)
    bumps = np.exp(-((m - centres[:, None]) ** 2) / (2 * 1.2**2))
    np.testing.assert_allclose(basis(m, centres), np.vstack([m**0, m, bumps]), atol=1e-13)


def test_poor_proposals_still_sample_a_dirichlet():
    shapes, rng = np.array([2.0, 3, 5, 8, 13, 2, 4]), np.random.default_rng(0)
    ones = np.ones(len(shapes))

    def density(x, y):
        with np.errstate(invalid="ignore"):
            return (shapes - 1) * np.log(x) - (y - 2 * x) ** 2 / 2

    moments = Moments(ones, 0.4 * ones, 1.5 * ones, 0.7 * ones, 2 * ones, logged=True)
    pairs, draws = Pairs(ones.copy(), ones.copy(), moments, ones > 0, rng), []
    pairs.aim(density)
    for _ in range(6000):
        for walk in (False, True):
            pairs.move_x(walk=walk)
            pairs.move_y(walk=walk)
        draws.append([pairs.x / len(shapes), pairs.y - 2 * pairs.x])
    shares, errors = np.moveaxis(draws, 1, 0)
    truth = stats.dirichlet(shapes)
    np.testing.assert_allclose(shares.mean(axis=0), truth.mean(), atol=0.012)
    np.testing.assert_allclose(shares.std(axis=0), np.sqrt(truth.var()), rtol=0.12)
    np.testing.assert_allclose([errors.mean(), errors.std()], [0, 1], atol=0.03)

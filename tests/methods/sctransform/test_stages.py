"""The fit's parts against SciPy and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from cellnorm.core.block import Block
from cellnorm.core.counts import Counts
from cellnorm.methods.sctransform.dispersion import trend
from cellnorm.methods.sctransform.likelihood import Points, Tally
from cellnorm.methods.sctransform.regression import Design, fit_v2
from cellnorm.methods.sctransform.sampling import draw_cells, draw_genes
from cellnorm.methods.sctransform.summary import Summary, median_counts

counts = st.integers(1, 100).map(float) | st.floats(2**-7, 2**20, width=32)


@given(st.lists(counts, min_size=1, max_size=30), st.floats(-6, 3))
def test_gamma_sums(values, log_theta):
    y, theta = np.array(values), 10**log_theta
    found = Tally.of(Block.of(y[:, None])).gamma_sums(np.array([0]), np.array([theta]))[:, 0]
    first = special.digamma(theta + y) - special.digamma(theta)
    second = special.polygamma(1, theta) - special.polygamma(1, theta + y)
    np.testing.assert_allclose(found, [first.sum(), second.sum()], rtol=1e-9)


def test_gamma_sums_keep_their_digits_near_poisson():
    found = Tally.of(Block.of(np.array([[3], [500]]))).gamma_sums(np.array([0]), np.array([1e8]))
    exact = sum((1 / (1e8 + np.arange(y))).sum() for y in (3, 500))
    assert found[0, 0] == pytest.approx(exact, rel=1e-14, abs=0)


@given(st.floats(0, 12), st.floats(-1, 3), st.floats(-8, 8))
def test_nodes_give_the_sums_over_cells(span, slope, intercept):
    rng = np.random.default_rng(0)
    logs, y = rng.uniform(-span / 2, span / 2, 500), rng.poisson(1, (500, 2))
    points = Points.of(Block.of(y), logs, np.empty((500, 0)), free_slope=True)
    at_cells, at_nodes = (np.logaddexp(0, intercept + slope * x) for x in (logs, points.log_depths))
    assert len(at_nodes) < 250
    np.testing.assert_allclose(points.weights @ at_nodes, at_cells.sum(), rtol=1e-9)
    np.testing.assert_allclose(points.counts @ at_nodes, at_cells @ y, rtol=1e-9)


def test_v2_with_a_covariate_maximizes_the_adjusted_likelihood():
    rng = np.random.default_rng(1)
    depths, x = rng.lognormal(0, 0.5, 400), rng.normal(size=400)
    y = rng.poisson(rng.gamma(2, 3 * depths * np.exp(0.4 * x) / 2))
    block, one = Block.of(y[:, None]), np.zeros(400, dtype=np.int64)
    fit = fit_v2(block, Design(depths, x[:, None], one), Summary.of(Counts.trusted(block), one, 1))
    design = np.column_stack([np.ones(400), x])

    def cost(beta, theta, adjustment=0.0):
        mu = depths * np.exp(design @ beta)
        information = np.linalg.slogdet(design.T * (mu / (1 + mu / theta)) @ design)[1]
        return adjustment * information - stats.nbinom.logpmf(y, theta, theta / (theta + mu)).sum()

    rough = y.mean() ** 2 / (y.var(ddof=1) - y.mean() / depths.mean())
    beta = optimize.minimize(cost, [1, 0], (rough,), tol=1e-9).x
    theta = optimize.minimize_scalar(lambda t: cost(beta, t, 0.495), bounds=(0.1, 20)).x
    assert fit.thetas[0] == pytest.approx(theta, rel=1e-5)
    beta = optimize.minimize(cost, beta, (theta,), tol=1e-9).x
    np.testing.assert_allclose(fit.coefficients[0, :, 0], [beta[0], 1, beta[1]], atol=1e-5)


@given(st.integers(1, 1200))
def test_the_trend_of_equal_values_is_that_value(n):
    np.testing.assert_allclose(trend(np.full(n, 0.3), np.arange(n)), 0.3)


@given(st.integers(0, 1000), st.booleans())
def test_median_counts(seed, fractional):
    rng = np.random.default_rng(seed)
    y = rng.poisson(rng.lognormal(2, 2, (20, 9))) * (rng.random((20, 9)) if fractional else 1)
    groups, kept = np.arange(20) % 2, rng.permuted(np.tile(np.arange(9) < 6, (2, 1)), axis=1)
    parts = [y[groups == i][:, kept[i]] for i in (0, 1)]
    found = median_counts(Counts.trusted(Block.of(y)), groups, kept)
    wanted = [np.median(part[part > 0]) for part in parts]
    np.testing.assert_allclose(found, wanted, rtol=1e-4 if fractional else 0)


def test_a_variance_equal_to_the_mean_has_no_excess():
    y = np.array([[0, 1], [1, 1], [2, 1], [0, 0]])
    summary = Summary.of(Counts.trusted(Block.of(y)), np.zeros(4, dtype=np.int64), 1)
    assert list(summary.excess) == [0, -1]


def test_drawn_genes_spread_evenly_over_abundance():
    abundance = np.random.default_rng(0).normal(size=20000)
    drawn = abundance[draw_genes(abundance, 1000, np.random.default_rng(0))]
    assert (np.abs(drawn) < 0.5).sum() == pytest.approx(
        (np.abs(abs(drawn) - 1.75) < 0.25).sum(), 0.3
    )


def test_a_small_batch_is_drawn_whole():
    batches = (np.arange(20000) < 30).astype(int)
    names = pd.RangeIndex(20000).astype(str)
    drawn = draw_cells(names, np.ones(20000), batches, 500, np.random.default_rng(0))
    assert batches[drawn].sum() == 30
    assert 500 <= len(np.unique(drawn)) == len(drawn) <= 530

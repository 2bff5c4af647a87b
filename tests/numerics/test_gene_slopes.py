import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from cellnorm.core.block import Block
from cellnorm.numerics.gene_slopes import GeneValues, depth_sample, expression_bins


def test_medians_are_those_of_the_non_zero_values():
    counts = np.random.default_rng(0).poisson(1.5, (30, 50)) * 0.75
    counts[:, 3] = 0
    medians = GeneValues.of(Block.of(counts), np.arange(1.0, 31)).medians()
    np.testing.assert_array_equal(medians, pd.DataFrame(counts).replace(0, np.nan).median())


def test_bins_without_ties_follow_the_rank():
    ranks = np.random.default_rng(0).permutation(127) + 1
    np.testing.assert_array_equal(expression_bins(ranks, 10) + 1, np.ceil(ranks * 10 / 127))


@given(st.lists(st.integers(1, 12), min_size=1, max_size=300))
def test_bins_keep_ties_together_and_are_never_tiny(medians):
    bins = pd.Series(expression_bins(np.array(medians), 10)).groupby(medians)
    assert (bins.nunique() == 1).all()
    assert bins.first().is_monotonic_increasing
    assert np.bincount(bins.obj).min() >= len(medians) / 40


@given(st.integers(0, 1000), st.integers(10, 600))
def test_a_sample_spans_the_depths_whatever_the_order_of_the_cells(seed, size):
    rng = np.random.default_rng(seed)
    totals, names = rng.integers(1, 99, 500), pd.Index([f"c{i}" for i in range(500)])

    def draw(order):
        chosen = depth_sample(
            np.arange(500), totals[order], names[order], size, np.random.default_rng(0)
        )
        return order[chosen]

    sample = draw(np.arange(500))
    np.testing.assert_array_equal(draw(rng.permutation(500)), sample)
    assert len(set(sample)) == min(size, 500)
    assert (np.diff(totals[sample]) >= 0).all()
    assert (totals[sample[0]], totals[sample[-1]]) == (totals.min(), totals.max())

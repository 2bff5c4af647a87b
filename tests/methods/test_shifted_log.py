import numpy as np
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import cellnorm as cn
from tests.support import cells, dataset, dense


def values(adata, **options):
    cn.pp.shifted_log(adata, **options)
    return dense(adata.layers["shifted_log"])


@pytest.mark.parametrize("name", ["sim_droplet", "pbmc3k"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_sum": 1e4},
        {"target_sum": 1e6},
        {"exclude_highly_expressed": True},
        {"exclude_highly_expressed": True, "max_fraction": 0.02, "target_sum": 1e4},
    ],
)
def test_matches_scanpy(name, options):
    peer = dataset(name)
    sc.pp.normalize_total(peer, **options)
    sc.pp.log1p(peer)
    assert np.abs(values(dataset(name), **options) - dense(peer.X)).max() < 1e-5


def test_teaching_example_by_totals():
    counts = np.array([[10, 4, 20, 8], [10, 4, 20, 8], [5, 2, 10, 4], [0, 0, 40, 0], [0, 1, 0, 0]])
    factors = cn.fit(cells(counts.T), "shifted_log").size_factors
    centred = factors / np.exp(np.log(factors).mean())
    np.testing.assert_allclose(centred, [0.942516, 0.414707, 3.393057, 0.754013], atol=1e-6)


@pytest.mark.parametrize("options", [{"pseudo_count": 5}, {"overdispersion": 0.05}])
def test_pseudo_count_keeps_zeros_at_zero(droplet, options):
    scaled = dense(droplet.X) / droplet.obs["true_size_factor"].to_numpy()[:, None]
    result = values(droplet, size_factors="true_size_factor", **options)
    np.testing.assert_allclose(result, np.log(scaled + 5) - np.log(5), rtol=1e-6)
    assert droplet.uns["shifted_log"]["params"]["pseudo_count"] == 5
    unlogged = values(droplet, size_factors="true_size_factor", log=False, **options)
    np.testing.assert_allclose(unlogged, scaled, rtol=1e-6)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_median_is_taken_over_cells_with_counts(container):
    counts = [[0, 0], [0, 0], [4, 6]]
    np.testing.assert_array_equal(values(cells(container(counts)), log=False), counts)


def test_a_cell_with_only_dominating_genes_is_still_scaled():
    counts = np.ones((3, 40))
    counts[0] = [80] + [0] * 39
    with pytest.warns(cn.CellnormWarning, match="only in highly expressed"):
        result = values(cells(counts), exclude_highly_expressed=True, log=False)
    assert result[0, 0] == pytest.approx(80)
    np.testing.assert_allclose(result[1:], 1)


def test_new_cells_keep_the_fitted_target(droplet):
    model = cn.fit(droplet[:300], "shifted_log", log=False)
    totals = dense(model.transform(droplet[300:])).sum(axis=1)
    np.testing.assert_allclose(totals, np.median(dense(droplet.X)[:300].sum(axis=1)), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"target_sum": 0},
        {"target_sum": "1e4"},
        {"pseudo_count": np.nan},
        {"pseudo_count": 2, "overdispersion": 0.1},
        {"size_factors": "true_depth", "target_sum": 1e4},
        {"size_factors": [1, 2]},
        {"max_fraction": 5},
    ],
)
def test_bad_options_are_named(droplet, options):
    with pytest.raises(cn.InputError, match=next(iter(options))):
        cn.pp.shifted_log(droplet, **options)


@given(arrays(np.uint16, st.tuples(st.integers(1, 8), st.integers(1, 8))).filter(np.any))
def test_every_cell_with_counts_reaches_the_target(counts):
    totals = values(cells(counts), target_sum=100, log=False).sum(axis=1)
    np.testing.assert_allclose(totals, 100 * counts.any(axis=1), rtol=1e-6)

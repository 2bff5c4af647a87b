import numpy as np
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cellnorm as cn
from tests.support import cells, dataset


def values(adata, **options):
    cn.pp.pearson_residuals(adata, **options)
    return adata.layers["pearson_residuals"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pbmc3k", {}),
        ("sim_plate", {}),
        ("sim_droplet", {}),
        ("sim_droplet", {"theta": 10, "clip": 3}),
        ("sim_droplet", {"theta": np.inf, "clip": np.inf}),
    ],
)
def test_matches_scanpy(name, options):
    peer = dataset(name)
    peer.X = peer.X.astype(np.float64)
    sc.experimental.pp.normalize_pearson_residuals(peer, **options)
    assert np.abs(values(dataset(name), **options) - peer.X).max() < 1e-4


def test_an_empty_gene_has_residual_zero():
    result = values(cells([[1, 0, 2], [3, 0, 1]]))
    np.testing.assert_array_equal(result[:, 1], 0)
    mu = 3 * 4 / 7
    assert result[0, 0] == pytest.approx((1 - mu) / np.sqrt(mu + mu**2 / 100))


def test_masked_genes_go_to_obsm_and_use_all_genes_for_depth(droplet):
    whole, mask = values(droplet), np.arange(droplet.n_vars) % 7 == 0
    cn.pp.pearson_residuals(droplet, mask_var=mask)
    assert "pearson_residuals" not in droplet.layers
    np.testing.assert_allclose(droplet.obsm["pearson_residuals"], whole[:, mask], atol=1e-6)
    np.testing.assert_array_equal(droplet.var["pearson_residuals_in_obsm"], mask)


def test_a_result_too_large_is_refused_and_a_subset_is_not(droplet):
    cn.settings.memory = 1_000_000
    with pytest.raises(cn.InputError, match=r"mask_var.*cn\.pp\.pca"):
        values(droplet)
    cn.pp.pearson_residuals(droplet, mask_var=np.arange(droplet.n_vars) < 100)
    assert droplet.obsm["pearson_residuals"].shape == (600, 100)


@given(
    arrays(np.int64, st.integers(1, 6), elements=st.integers(1, 20)),
    arrays(np.int64, st.integers(1, 6), elements=st.integers(1, 20)),
)
def test_cells_that_differ_only_in_depth_have_no_residual(depths, profile):
    np.testing.assert_allclose(values(cells(np.outer(depths, profile))), 0, atol=1e-5)

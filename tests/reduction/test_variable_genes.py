import numpy as np
import pytest
import scanpy as sc

import cellnorm as cn
from tests.support import cells, dataset

CASES = [
    ("sim_droplet", None),
    ("sim_droplet", "sample"),
    ("pbmc3k", None),
    ("kang_ifnb", "sample"),
]


def chosen(adata):
    return set(adata.var_names[adata.var["highly_variable"]])


@pytest.mark.parametrize(("name", "batch_key"), CASES)
def test_scaling_methods_match_scanpy(name, batch_key):
    adata, peer = dataset(name), dataset(name)
    model = cn.fit(adata, "shifted_log", target_sum=1e4)
    cn.pp.highly_variable_genes(adata, model, n_top_genes=500, batch_key=batch_key)
    sc.pp.normalize_total(peer, target_sum=1e4)
    sc.pp.log1p(peer)
    sc.pp.highly_variable_genes(peer, n_top_genes=500, batch_key=batch_key)
    assert chosen(adata) == chosen(peer)
    for column in ("means", "dispersions", "dispersions_norm"):
        np.testing.assert_allclose(adata.var[column], peer.var[column].fillna(0), atol=1e-4)


@pytest.mark.parametrize(("name", "batch_key"), CASES)
def test_residuals_match_scanpy(name, batch_key):
    adata, peer = dataset(name), dataset(name)
    model = cn.fit(adata, "pearson_residuals")
    cn.pp.highly_variable_genes(adata, model, n_top_genes=500, batch_key=batch_key)
    # Batch by batch, so that each is clipped at its own limit in every release of scanpy.
    batches = (
        [peer]
        if batch_key is None
        else [peer[peer.obs[batch_key] == label].copy() for label in peer.obs[batch_key].unique()]
    )
    for batch in batches:
        sc.experimental.pp.highly_variable_genes(batch, n_top_genes=500)
    variances = np.mean([batch.var["residual_variances"] for batch in batches], axis=0)
    np.testing.assert_allclose(adata.var["residual_variances"], variances, rtol=1e-4)
    assert set.intersection(*map(chosen, batches)) <= chosen(adata)
    assert chosen(adata) <= set.union(*map(chosen, batches))
    assert len(chosen(adata)) == 500


@pytest.mark.parametrize("method", ["shifted_log", "pearson_residuals"])
def test_batches_hide_a_gene_that_only_marks_the_batch(method):
    generator = np.random.default_rng(0)
    means = np.tile(generator.uniform(1, 5, 400), (400, 1))
    means[:200, 0], means[200:, 0] = 0.2, 6
    means[::2, 1], means[1::2, 1] = 0.2, 6
    adata = cells(generator.poisson(means), batch=["a"] * 200 + ["b"] * 200)
    model = cn.fit(adata, method)
    cn.pp.highly_variable_genes(adata, model, n_top_genes=2)
    assert chosen(adata) == {"0", "1"}
    cn.pp.highly_variable_genes(adata, model, n_top_genes=2, batch_key="batch")
    assert chosen(adata) & {"0", "1"} == {"1"}


@pytest.mark.parametrize("method", ["shifted_log", "pearson_residuals"])
def test_empty_genes_are_never_chosen(method):
    adata = cells([[1, 0, 2], [3, 0, 1], [4, 0, 9]])
    cn.pp.highly_variable_genes(adata, cn.fit(adata, method))
    assert adata.var["highly_variable"].tolist() == [True, False, True]

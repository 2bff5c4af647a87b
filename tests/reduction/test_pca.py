import tracemalloc

import numpy as np
import pytest

import cellnorm as cn
from tests.support import cells, dataset, dense


def assert_exact(adata, values, genes):
    centred = values[:, genes].astype(np.float64)
    centred -= centred.mean(axis=0)
    left, singular, right = np.linalg.svd(centred, full_matrices=False)
    k = adata.obsm["X_pca"].shape[1]
    signs = np.sign((right[:k].T * adata.varm["PCs"][genes]).sum(axis=0))
    np.testing.assert_allclose(adata.varm["PCs"][genes], right[:k].T * signs, atol=1e-4)
    np.testing.assert_allclose(adata.obsm["X_pca"], (left * singular)[:, :k] * signs, atol=2e-3)
    squares = singular**2
    np.testing.assert_allclose(adata.uns["pca"]["variance"], squares[:k] / (len(left) - 1), 1e-5)
    np.testing.assert_allclose(
        adata.uns["pca"]["variance_ratio"], squares[:k] / squares.sum(), 1e-5
    )
    assert not adata.varm["PCs"][~genes].any()


@pytest.mark.parametrize("method", ["shifted_log", "pearson_residuals"])
@pytest.mark.parametrize(
    ("name", "n_genes"),
    [("sim_droplet", 100), ("sim_droplet", 1000), ("sim_plate", 1000), ("pbmc3k", 1000)],
)
def test_matches_svd_of_the_dense_values(name, n_genes, method):
    adata = dataset(name)
    getattr(cn.pp, method)(adata)
    cn.pp.highly_variable_genes(adata, method, n_top_genes=n_genes)
    cn.pp.pca(adata, method)
    assert adata.obsm["X_pca"].shape == (adata.n_obs, 50)
    assert_exact(adata, dense(adata.layers[method]), adata.var["highly_variable"].to_numpy())


@pytest.mark.parametrize("depth", [20, 2000], ids=["sparse", "dense"])
def test_many_blocks_are_exact_at_any_thread_count(depth):
    adata = cn.datasets.simulate(17000, 400, depth=depth)
    adata = adata[dense(adata.X).any(axis=1)].copy()
    cn.pp.shifted_log(adata)
    scores = []
    for cn.settings.threads in (1, 3):
        cn.pp.pca(adata, "shifted_log", n_comps=10)
        scores.append(adata.obsm["X_pca"])
    np.testing.assert_array_equal(*scores)
    assert_exact(adata, dense(adata.layers["shifted_log"]), np.ones(400, dtype=bool))


def test_empty_cells_do_not_shape_the_axes(droplet):
    counts = dense(droplet.X)[:, :300]
    plain, padded = cells(counts), cells(np.vstack([counts, np.zeros((50, 300))]))
    for adata in (plain, padded):
        cn.pp.pca(adata, cn.fit(adata, "shifted_log"), n_comps=3)
    np.testing.assert_allclose(padded.obsm["X_pca"][:600], plain.obsm["X_pca"], atol=1e-4)


def test_a_subset_of_cells_and_genes_keeps_its_fit(droplet):
    cn.pp.pearson_residuals(droplet, theta=7, clip=4)
    model = cn.fit(droplet, "pearson_residuals", theta=7, clip=4)
    for source in ("pearson_residuals", model):
        part = droplet[::2, 100:300].copy()
        cn.pp.pca(part, source, n_comps=5)
        assert_exact(part, part.layers["pearson_residuals"], np.ones(200, dtype=bool))


def test_the_dense_residuals_are_never_made():
    adata = cn.datasets.simulate(6000, 4000, depth=300)
    cn.settings.threads = 1
    model = cn.fit(adata, "pearson_residuals")

    def reduce():
        cn.pp.highly_variable_genes(adata, model, n_top_genes=300)
        cn.pp.pca(adata, model, n_comps=10)

    reduce()  # Compile first.
    tracemalloc.start()
    reduce()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 4 * adata.n_obs * adata.n_vars


def test_too_many_components(droplet):
    with pytest.raises(cn.InputError, match="between 1 and 9 for 10 cells"):
        cn.pp.pca(droplet[:10].copy(), cn.fit(droplet, "shifted_log"), n_comps=10)

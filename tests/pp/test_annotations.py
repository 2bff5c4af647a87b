import anndata
import numpy as np
import pytest

import cellnorm as cn
from tests.support import cells, dense


def test_counts_kept_without_a_copy_stay_counts():
    adata = cells([[1.0, 3.0], [2.0, 6.0]])
    adata.layers["counts"] = adata.X
    adata.raw = adata
    cn.pp.shifted_log(adata)
    cn.pp.use(adata, "shifted_log")
    np.testing.assert_allclose(dense(adata.X), np.log1p([[1.5, 4.5], [1.5, 4.5]]), rtol=1e-6)
    for kept in (adata.layers["counts"], adata.raw.X):
        np.testing.assert_array_equal(kept, [[1, 3], [2, 6]])


def test_each_result_has_its_own_record_and_is_judged_by_its_own_input(droplet):
    cn.pp.shifted_log(droplet)
    cn.pp.use(droplet, "shifted_log")
    cn.pp.shifted_log(droplet, layer="counts", target_sum=1e4, key_added="cp10k")
    assert droplet.uns["cp10k"]["params"]["target_sum"] == 1e4
    median = np.median(dense(droplet.layers["counts"]).sum(axis=1))
    assert droplet.uns["shifted_log"]["params"]["target_sum"] == median
    assert droplet.uns["shifted_log"]["layer"] == "counts"


def test_labels_with_a_slash_survive_a_file(droplet, tmp_path):
    droplet.obs["label"] = np.where(droplet.obs["cell_type"] == "A", "T/NK", "B")
    cn.pp.scran(droplet, clusters="label", ref_cluster="T/NK")
    cn.write(droplet, tmp_path / "out.h5ad")
    stored = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert stored.obs["scran_cluster"].tolist() == droplet.obs["label"].tolist()


def test_raw_is_fitted_on_all_its_genes(droplet):
    whole = cn.pp.pearson_residuals(droplet, copy=True).layers["pearson_residuals"]
    droplet.raw = droplet
    genes = np.arange(300)[::-3]
    part = droplet[:, genes].copy()
    part.X.data = np.log1p(part.X.data)
    with pytest.raises(cn.InputError, match=r'raw\.X: pass layer="raw"'):
        cn.pp.pearson_residuals(part)
    cn.pp.pearson_residuals(part, layer="raw")
    np.testing.assert_allclose(part.layers["pearson_residuals"], whole[:, genes], atol=1e-5)
    cn.pp.pca(part, "pearson_residuals", n_comps=2)
    top = np.linalg.svd(whole[:, genes] - whole[:, genes].mean(axis=0))[1][0]
    assert part.uns["pca"]["variance"][0] == pytest.approx(top**2 / 599, rel=1e-5)


def test_use_switches_between_results_and_keeps_log1p_true(droplet):
    counts = dense(droplet.X)
    cn.pp.scran(droplet)
    cn.pp.pearson_residuals(droplet)
    droplet.uns["log1p"] = {"base": 2}
    cn.pp.use(droplet, "scran")
    assert droplet.uns["log1p"] == {"base": None}
    droplet.X.data *= 2
    assert droplet.layers["scran"].max() == droplet.X.max() / 2
    cn.pp.use(droplet, "pearson_residuals")
    assert "log1p" not in droplet.uns
    np.testing.assert_array_equal(droplet.X, droplet.layers["pearson_residuals"])
    np.testing.assert_array_equal(dense(droplet.layers["counts"]), counts)


def test_corrected_counts_in_x_are_not_taken_for_counts(droplet):
    truth = cn.fit(droplet, "psinorm").size_factors
    cn.pp.sctransform(droplet, output="corrected_counts")
    cn.pp.use(droplet, "sctransform")
    with pytest.raises(cn.InputError, match=r'result .sctransform.*layer="counts"'):
        cn.pp.psinorm(droplet)
    droplet.X = droplet.layers["counts"].copy()
    np.testing.assert_array_equal(cn.fit(droplet, "psinorm").size_factors, truth)


def test_use_will_not_overwrite_other_counts(droplet):
    cn.pp.scran(droplet)
    droplet.layers["counts"], before = droplet.X * 2, droplet.X
    with pytest.raises(cn.InputError, match="holds other values"):
        cn.pp.use(droplet, "scran")
    assert droplet.X is before


def test_use_on_a_view_leaves_the_parent_alone(droplet):
    cn.pp.scran(droplet)
    counts = dense(droplet.X)
    cn.pp.use(droplet[:100], "scran")
    np.testing.assert_array_equal(dense(droplet.X), counts)


def test_a_second_run_leaves_no_stale_column(droplet):
    cn.pp.shifted_log(droplet, exclude_highly_expressed=True)
    cn.pp.shifted_log(droplet)
    assert "shifted_log_highly_expressed" not in droplet.var


@pytest.mark.parametrize("key", ["counts", "a/b", "", "mine", "pca"])
def test_a_key_that_would_lose_data_is_refused(droplet, key):
    droplet.layers["mine"] = droplet.X.copy()
    with pytest.raises(cn.InputError, match="key_added"):
        cn.pp.shifted_log(droplet, key_added=key)


def test_what_is_missing_is_named(droplet):
    with pytest.raises(cn.InputError, match=r'no layers\["umi"\].*seem to be in X'):
        cn.pp.scran(droplet, layer="umi")
    with pytest.raises(cn.InputError, match="no result named 'scran'"):
        cn.pp.pca(droplet, "scran")
    with pytest.raises(cn.InputError, match=r"no method 'tmm'.*'scran'"):
        cn.fit(droplet, "tmm")
    cn.pp.scran(droplet)
    del droplet.obs["scran_size_factor"]
    with pytest.raises(cn.InputError, match="'scran_size_factor', which were removed"):
        cn.pp.pca(droplet, "scran")

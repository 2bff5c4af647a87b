import h5py
import numpy as np
import pytest

import cellnorm as cn
from tests.support import dense


def test_new_cells_are_matched_by_gene_name(droplet):
    model = cn.fit(droplet[:300], "pearson_residuals", clip=np.inf)
    order = np.random.default_rng(0).permutation(droplet.n_vars)
    old, new = np.split(dense(droplet.X).astype(float), 2)
    mu = np.outer(new.sum(axis=1), old.sum(axis=0) / old.sum())
    truth = np.divide(new - mu, np.sqrt(mu + mu**2 / 100), out=np.zeros_like(mu), where=mu > 0)
    np.testing.assert_allclose(model.transform(droplet[300:, order]), truth[:, order], atol=1e-4)


def test_genes_unknown_to_the_model(droplet):
    known = droplet[:300, :1400]
    with pytest.warns(cn.CellnormWarning, match="lacks 100 genes"):
        residuals = cn.fit(known, "pearson_residuals").transform(droplet[300:])
    assert residuals.shape == (300, 1500)
    assert not residuals[:, 1400:].any()
    counts = dense(droplet.X)[300:]
    scaled = cn.fit(known, "shifted_log", target_sum=1, log=False).transform(droplet[300:])
    np.testing.assert_allclose(dense(scaled), counts / counts[:, :1400].sum(1, keepdims=True), 1e-6)


def test_too_few_shared_genes_show_both_kinds_of_name(droplet):
    model = cn.fit(droplet, "shifted_log")
    droplet.var_names = [f"ENSG{i}" for i in range(droplet.n_vars)]
    with pytest.raises(cn.InputError, match=r"only 0 of the model's 1,500 genes.*'ENSG0'"):
        model.transform(droplet)


def test_other_cells_under_the_same_names_are_not_taken_for_the_fitted_ones(droplet):
    model = cn.fit(droplet, "shifted_log", target_sum=1, log=False)
    shallow = droplet[:, :1400].copy()
    shallow.X.data = np.ceil(shallow.X.data / 3)
    np.testing.assert_allclose(dense(model.transform(shallow)).sum(axis=1), 1, rtol=1e-5)


def test_the_fitted_cells_are_recognized_in_a_subset_of_genes(droplet):
    model = cn.fit(droplet, "scran")
    part = dense(model.transform(droplet[50:400, 900:1000]))
    np.testing.assert_array_equal(part, dense(model.transform(droplet))[50:400, 900:1000])


def test_factors_given_as_values_cannot_serve_new_cells(droplet):
    by_values = cn.fit(droplet[:300], "shifted_log", size_factors=np.ones(300))
    with pytest.raises(cn.InputError, match="given as values"):
        by_values.transform(droplet[300:])
    by_name = cn.fit(droplet[:300], "shifted_log", size_factors="true_depth", log=False)
    truth = dense(droplet.X) / droplet.obs["true_depth"].to_numpy()[:, None]
    np.testing.assert_allclose(dense(by_name.transform(droplet[300:])), truth[300:], rtol=1e-6)


def test_a_series_is_matched_by_cell_name(droplet):
    factors = droplet.obs["true_depth"]
    model = cn.fit(droplet, "shifted_log", size_factors=factors.iloc[::-1])
    np.testing.assert_array_equal(model.size_factors, factors)


def test_files_that_are_no_model(droplet, tmp_path):
    path = tmp_path / "model.h5"
    cn.fit(droplet, "psinorm").save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] += 1
    with pytest.raises(cn.InputError, match="newer cellnorm"):
        cn.load_model(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(cn.InputError, match="damaged"):
        cn.load_model(path)
    droplet.write_h5ad(path)
    with pytest.raises(cn.InputError, match="not a saved cellnorm model"):
        cn.load_model(path)

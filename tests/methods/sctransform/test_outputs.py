"""Each output against its formula, written densely."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cellnorm as cn
from tests.support import dataset, dense

DESIGNS = {
    "v2": {},
    "v1": {"flavor": "v1"},
    "covariate": {"covariates": "true_depth"},
    "batches and covariate": {"flavor": "v1", "batch_key": "sample", "covariates": ["true_depth"]},
    "samples": {"sample_key": "sample"},
    "size factors": {"size_factors": "true_size_factor", "target_sum": 9000},
}


def per_entry(model, name):
    groups = model.cells["group"].cat.codes if "group" in model.cells else [0] * len(model.cells)
    return model.by_group(name)[groups]


def moments(model, depths, covariate):
    logs = per_entry(model, "intercept") + per_entry(model, "slope") * np.log(depths)
    if "covariates" in model.params:
        logs = logs + per_entry(model, "effect0") * covariate
    return np.exp(logs), np.exp(logs) + np.exp(2 * logs) / per_entry(model, "theta")


@pytest.mark.parametrize("design", DESIGNS)
def test_residuals_and_corrected_counts(droplet, design):
    model = cn.fit(droplet, "sctransform", output="corrected_counts", **DESIGNS[design])
    y, covariate = droplet.X.toarray(), droplet.obs[["true_depth"]].to_numpy()
    mu, variance = moments(model, model.cells[["depth"]].to_numpy(), covariate)
    mu0, variance0 = moments(model, model.params["target_sum"], np.median(covariate))
    with np.errstate(invalid="ignore"):
        corrected = np.round(mu0 + (y - mu) * np.sqrt(variance0 / variance))
    found = model.transform(droplet)
    np.testing.assert_array_equal(found.toarray(), np.fmax(corrected, 0))
    assert found.has_canonical_format
    assert found.data.min() > 0

    own = droplet.obs["sample"].cat.codes if design == "samples" else np.zeros(len(y), int)
    clip, floor = np.sqrt(np.bincount(own) / 30)[own, None], model.info["min_variance"][own, None]
    with np.errstate(invalid="ignore"):
        residuals = np.clip((y - mu) / np.sqrt(np.maximum(variance, floor)), -clip, clip)
    cn.pp.sctransform(droplet, **DESIGNS[design])
    residuals[~per_entry(model, "fitted")] = 0
    np.testing.assert_allclose(droplet.layers["sctransform"], residuals, rtol=1e-6, atol=5e-6)


def test_logged_counts_are_marked_as_logged(droplet):
    cn.pp.sctransform(droplet, output="corrected_counts", key_added="corrected")
    cn.pp.sctransform(droplet, output="log_corrected")
    logs = np.log1p(dense(droplet.layers["corrected"]))
    np.testing.assert_allclose(dense(droplet.layers["sctransform"]), logs, rtol=1e-6)
    cn.pp.use(droplet, "sctransform")
    assert "log1p" in droplet.uns
    cn.pp.use(droplet, "corrected")
    assert "log1p" not in droplet.uns


def test_a_cell_at_the_target_sum_keeps_its_counts(droplet):
    depth = float(droplet.X[3].sum())
    cn.pp.sctransform(droplet, output="corrected_counts", target_sum=depth)
    np.testing.assert_array_equal(dense(droplet.layers["sctransform"][3]), dense(droplet.X[3]))


def test_rare_genes_survive_correction():
    adata = dataset("pbmc3k")
    cn.pp.sctransform(adata, output="corrected_counts")
    sums = dense(adata.layers["sctransform"].sum(axis=0))[0]
    assert sums[adata.var["sctransform_fitted"]].all()
    assert (sums > 0).mean() > 0.999


def test_adjusted_values_use_fitted_slopes(plate):
    cn.pp.sctransform(plate, output="adjusted")
    y, slopes = dense(plate.X).astype(float), plate.var["sctransform_slope"].to_numpy()
    logs = np.log(y.sum(axis=1, keepdims=True))
    assert np.ptp(slopes) > 0.05
    assert plate.uns["sctransform"]["params"]["flavor"] == "v1"
    adjusted = y / np.exp(logs - logs.mean()) ** slopes
    np.testing.assert_allclose(dense(plate.layers["sctransform"]), adjusted, rtol=1e-6)


def test_the_textbook_example(droplet):
    model = cn.fit(droplet, "sctransform", output="adjusted")
    model.cells["size_factor"], model.genes["slope"] = 2.236, 0.8
    found = model.transform(droplet).data[droplet.X.data == 40]
    assert found[0] == pytest.approx(21.01, abs=0.005)


def least_squares_residuals(values, obs):
    terms = pd.get_dummies(obs).assign(one=1).to_numpy(dtype=float)
    return values - terms @ np.linalg.lstsq(terms, values.astype(float))[0]


@pytest.mark.parametrize("options", [{}, {"flavor": "v1", "scale": True}, {"sample_key": "sample"}])
def test_pca_with_regress_out_matches_a_dense_computation(droplet, options):
    columns = ["true_depth", "cell_type"]
    model = cn.fit(droplet, "sctransform", regress_out=columns, **options)
    cn.pp.highly_variable_genes(droplet, model, n_top_genes=300)
    cn.pp.pca(droplet, model, n_comps=8)
    cn.pp.sctransform(droplet, mask_var="highly_variable", **{**options, "scale": False})
    values = droplet.obsm["sctransform"].astype(float)
    samples = droplet.obs["sample"].cat.codes * ("sample_key" in options)
    for sample in samples.unique():
        own = (samples == sample).to_numpy()
        values[own] = least_squares_residuals(values[own], droplet.obs[columns][own])
    values /= values.std(axis=0, ddof=1) if "scale" in options else 1
    left, singular, _ = np.linalg.svd(values, full_matrices=False)
    scores, found = (left * singular)[:, :8], droplet.obsm["X_pca"]
    np.testing.assert_allclose(found, scores * np.sign((scores * found).sum(axis=0)), atol=2e-3)
    np.testing.assert_allclose(droplet.uns["pca"]["variance"], singular[:8] ** 2 / 599, rtol=1e-5)


def test_variable_genes_ignore_the_clip_and_what_is_regressed_out(droplet):
    other = droplet.copy()
    cn.pp.highly_variable_genes(droplet, cn.fit(droplet, "sctransform"))
    cn.pp.highly_variable_genes(other, cn.fit(other, "sctransform", clip=1, regress_out="sample"))
    pd.testing.assert_frame_equal(droplet.var, other.var)


@pytest.mark.parametrize(("prefix", "column"), [("MT-", None), ("mt-", "gene_symbols")])
def test_percent_mito_is_computed_when_obs_lacks_it(droplet, prefix, column):
    symbols = [f"{prefix if i < 13 else 'MT'}{name}" for i, name in enumerate(droplet.var_names)]
    if column:
        droplet.var[column] = pd.Categorical(symbols)
    else:
        droplet.var_names = symbols
    y = droplet.X.toarray().astype(float)
    share = pd.DataFrame({"share": 100 * y[:, :13].sum(axis=1) / y.sum(axis=1)})
    plain = cn.fit(droplet, "sctransform").transform(droplet)
    cn.pp.sctransform(droplet, regress_out="percent_mito")
    np.testing.assert_allclose(droplet.obs["sctransform_percent_mito"], share["share"])
    wanted = least_squares_residuals(plain, share)
    np.testing.assert_allclose(droplet.layers["sctransform"], wanted, atol=1e-5)

    droplet.obs["percent_mito"] = droplet.obs["true_depth"]
    cn.pp.sctransform(droplet, regress_out="percent_mito")
    wanted = least_squares_residuals(plain, droplet.obs[["true_depth"]])
    np.testing.assert_allclose(droplet.layers["sctransform"], wanted, atol=1e-5)


def test_a_samples_model_is_the_one_it_gets_alone(droplet):
    options = {"n_cells": 150, "n_genes": 400}
    cn.pp.sctransform(droplet, sample_key="sample", **options)
    alone = droplet[droplet.obs["sample"] == "s2"].copy()
    found = cn.fit(alone, "sctransform", **options).transform(alone)
    np.testing.assert_allclose(found, alone.layers["sctransform"], atol=1e-5)


def test_the_scale_of_size_factors_changes_nothing(droplet):
    droplet.obs["factor"] = dense(droplet.X.sum(axis=1))[:, 0].astype(float) / 1234
    for flavor in ("v1", "v2"):
        given = cn.fit(droplet, "sctransform", flavor=flavor, size_factors="factor")
        plain = cn.fit(droplet, "sctransform", flavor=flavor)
        np.testing.assert_allclose(given.transform(droplet), plain.transform(droplet), atol=1e-5)


@pytest.mark.parametrize("flavor", ["v1", "v2"])
def test_known_parameters_are_recovered_on_given_size_factors(flavor):
    rng = np.random.default_rng(0)
    factors, rates = rng.lognormal(0, 0.4, (1500, 1)), rng.lognormal(0, 1, 300)
    counts = rng.poisson(rng.gamma(4, factors * rates / 4))
    counts[:750, 0] += 3000  # Totals would mislead.
    adata = anndata.AnnData(sparse.csr_matrix(counts))
    genes = cn.fit(adata, "sctransform", flavor=flavor, size_factors=factors[:, 0]).genes[1:]
    assert genes["raw_theta"].median() == pytest.approx(4, rel=0.05)
    assert genes["slope"].median() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("output", ["residuals", "log_corrected", "adjusted"])
@pytest.mark.parametrize("grouping", ["sample_key", "batch_key"])
def test_a_full_model_survives_files_subsets_and_new_cells(droplet, tmp_path, grouping, output):
    droplet.obs["sample"] = droplet.obs["sample"].cat.rename_categories(["NK/T", "", "$b"])
    droplet.var_names = [f"MT-{i}" if i < 20 else f"g{i}" for i in range(droplet.n_vars)]
    droplet = droplet[:, :400].copy()
    options = {grouping: "sample", "size_factors": "true_size_factor", "covariates": "true_depth"}
    options |= {"regress_out": ["percent_mito", "cell_type"], "scale": True, "output": output}
    model = cn.fit(droplet, "sctransform", **options)
    model.save(tmp_path / "model.h5")
    cn.pp.sctransform(droplet, **options)
    cn.write(droplet, tmp_path / "data.h5ad")
    some = anndata.read_h5ad(tmp_path / "data.h5ad")
    some = some[np.flatnonzero(some.obs["sample"] != "NK/T")[::-2]].copy()[:, ::-1].copy()
    other = some.copy()
    cn.pp.pca(some, "sctransform", n_comps=3)
    other.obs_names = "new " + other.obs_names
    loaded = cn.load_model(tmp_path / "model.h5")
    cn.pp.pca(other, loaded, n_comps=3)
    np.testing.assert_allclose(other.obsm["X_pca"], some.obsm["X_pca"], atol=1e-4)
    found = dense(loaded.transform(other))
    np.testing.assert_allclose(found, dense(some.layers["sctransform"]), rtol=1e-6, atol=1e-5)

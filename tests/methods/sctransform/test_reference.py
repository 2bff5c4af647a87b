"""Against sctransform 0.4.1 and Seurat 4.3, at the tolerances that come with their outputs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import cellnorm as cn
from cellnorm.methods.sctransform import estimation, fitting
from cellnorm.methods.sctransform.regression import Parameters
from tests.support import DATA, dataset, dense, expected

LN10 = np.log(10)
DESIGNS = {"": {}, "_latent": {"covariates": ["cov"]}, "_batch": {"batch_key": "sample"}}


def stored(name):
    """Read one of the reference's tables. The larger ones are gzipped."""
    small = name.endswith("_cells") or (DATA / f"expected/sctransform/{name}.csv").exists()
    table = expected(f"sctransform/{name}.csv{'' if small else '.gz'}")
    return table.set_index("gene") if table.columns[0] == "gene" else table


def droplets():
    adata = dataset("sim_droplet")
    counts = adata.X.toarray().astype(float)
    adata.obs["cov"] = 100 * counts[:, :50].sum(axis=1) / counts.sum(axis=1)
    return adata


def coefficients(table):
    """Return the reference's coefficients as batches x terms x genes, with slopes on `log`."""
    if "s1" in table:
        return np.array([[table[s], table[f"log_umi_x_{s}"] / LN10] for s in ("s1", "s2", "s3")])
    effects = [table["cov"]] if "cov" in table else []
    return np.array([[table["intercept"], table["log_umi"] / LN10, *effects]])


def ours(model, genes, prefix=""):
    model = model.select(model.genes.index.get_indexer(genes))
    names = ["intercept", "slope", *(["effect0"] if "effect0" in model.genes else [])]
    return np.stack([model.by_group(prefix + name) for name in names], axis=1)


def at(values, adata, entries):
    rows = adata.obs_names.get_indexer(entries["cell"])
    return dense(values[rows, adata.var_names.get_indexer(entries["gene"])]).ravel()


def with_output(model, output):
    return type(model)(**{**vars(model), "params": {**model.params, "output": output}})


def check_raw(model, step1):
    found = model.genes.loc[step1.index]
    assert model.genes["raw_theta"].notna().sum() == len(step1)
    np.testing.assert_array_equal(np.isinf(found["raw_theta"]), np.isinf(step1["theta"]))
    if model.params["flavor"] == "v1":
        np.testing.assert_allclose(found["raw_theta"], step1["theta"], rtol=1e-8)
    else:
        pair = [np.log10(1 + found["gmean"] / t) for t in (found["raw_theta"], step1["theta"])]
        np.testing.assert_allclose(*pair, rtol=0, atol=1e-5)
    raw = ours(model, step1.index, "raw_")
    np.testing.assert_allclose(raw, coefficients(step1), rtol=0, atol=1e-6 / LN10)


def check_regularized(adata, model, run):
    step1, genes, entries = (stored(f"{run}_{part}") for part in ("step1", "genes", "entries"))
    assert list(model.genes.index[model.genes["fitted"]]) == list(genes.index)
    np.testing.assert_array_equal(model.genes.loc[step1.index, "outlier"], step1["outlier"])
    found = model.genes.loc[genes.index]
    np.testing.assert_allclose(found["gmean"], genes["gmean"], rtol=1e-8)
    np.testing.assert_allclose(found["theta"], genes["theta"], rtol=1e-5)
    smoothed = ours(model, genes.index)
    np.testing.assert_allclose(smoothed, coefficients(genes), rtol=0, atol=1e-6 / LN10)

    residuals, kept = model.transform(adata), model.genes["fitted"].to_numpy()
    np.testing.assert_allclose(at(residuals, adata, entries), entries["residual"], 0, 1e-5)
    means = residuals.mean(axis=0, dtype=float)[kept]
    np.testing.assert_allclose(means, genes["residual_mean"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(variances(adata, model)[kept], genes["residual_variance"], 1e-5)

    corrected = with_output(model, "corrected_counts").transform(adata)
    name = "correct_counts" if "correct_counts" in entries else "corrected"
    np.testing.assert_array_equal(at(corrected, adata, entries), entries[name])
    np.testing.assert_array_equal(dense(corrected.sum(axis=0))[0, kept], genes[f"{name}_sum"])


def variances(adata, model):
    cn.pp.highly_variable_genes(adata, model, n_top_genes=3000)
    return adata.var["residual_variances"] * adata.n_obs / (adata.n_obs - 1)


def fit_like_vst(adata, **options):
    return cn.fit(adata, "sctransform", clip=np.sqrt(adata.n_obs), **options)


def use_genes(monkeypatch, adata, step1):
    genes = adata.var_names.get_indexer(step1.index)
    monkeypatch.setattr(estimation.Problem, "choose_genes", lambda *_: genes)


@pytest.mark.parametrize(
    ("flavor", "design"), [("v1", ""), ("v2", ""), ("v1", "_latent"), ("v1", "_batch")]
)
def test_deterministic_runs(flavor, design):
    adata, run = droplets(), f"sim_droplet_{flavor}{design}"
    min_cells = 60 if design == "_batch" else 5
    model = fit_like_vst(adata, flavor=flavor, n_genes=None, min_cells=min_cells, **DESIGNS[design])
    check_raw(model, stored(f"{run}_step1"))
    check_regularized(adata, model, run)


@pytest.mark.parametrize("design", ["_latent", "_batch"])
def test_v2_with_a_design_from_the_raw_fits_onward(design, monkeypatch):
    adata, run = droplets(), f"sim_droplet_v2{design}"
    step1 = stored(f"{run}_step1")
    use_genes(monkeypatch, adata, step1)
    raw = Parameters(step1["theta"].to_numpy(), coefficients(step1))
    monkeypatch.setattr(estimation.Problem, "regress", lambda *_: raw)
    check_regularized(adata, fit_like_vst(adata, **DESIGNS[design]), run)


@pytest.mark.parametrize("design", ["_latent", "_batch"])
def test_v2_with_a_design_from_the_counts(design):
    """The reference's optimizer stops early on a few genes in a hundred."""
    adata, run = droplets(), f"sim_droplet_v2{design}"
    model = fit_like_vst(adata, n_genes=None, **DESIGNS[design])
    step1, genes = stored(f"{run}_step1"), stored(f"{run}_genes")
    finite = step1["theta"][np.isfinite(step1["theta"])]
    assert (model.genes["raw_theta"] / finite - 1).abs().median() < 1e-5
    errors = (variances(adata, model) / genes["residual_variance"] - 1).abs()
    assert errors.max() < 5e-3 if design == "_latent" else errors.median() < 5e-3


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("flavor", ["v1", "v2"])
def test_blood_cells_with_the_references_draws(flavor, seed, monkeypatch):
    adata, run = dataset("pbmc3k"), f"pbmc3k_{flavor}_seed{seed}"
    step1 = stored(f"{run}_step1")
    use_genes(monkeypatch, adata, step1)
    if flavor == "v2":
        cells = adata.obs_names.get_indexer(stored(f"{run}_step1_cells")["cell"])
        monkeypatch.setattr(fitting, "draw_cells", lambda *_: cells)
    model = fit_like_vst(adata, flavor=flavor, n_cells=2000 if flavor == "v2" else None)
    genes, rounded = stored(f"{run}_genes"), flavor == "v2" and seed > 1
    differ = step1.index[model.genes.loc[step1.index, "outlier"] != step1["outlier"]]
    assert list(differ) == (["PHAX"] if rounded else [])  # R rounds its theta to a finite one.
    found = model.genes.loc[genes.index, "theta"]
    np.testing.assert_allclose(found, genes["theta"], rtol=5e-3 if rounded else 1e-5)
    if not rounded:
        check_raw(model, step1)
    if seed == 1:
        check_regularized(adata, model, run)


@pytest.mark.parametrize(
    ("flavor", "n_cells", "tolerance"),
    [("v1", 5000, 0.04), ("v2", 5000, 0.015), ("v2", 2000, 0.015)],
)
def test_blood_cells_with_our_own_draws(flavor, n_cells, tolerance):
    """The reference used all 2,700 cells for v1, and drew 2,000 for v2."""
    adata = dataset("pbmc3k")
    found = variances(adata, cn.fit(adata, "sctransform", flavor=flavor, n_cells=n_cells))
    for seed in (1, 2, 3):
        theirs = stored(f"pbmc3k_{flavor}_seed{seed}_genes")["residual_variance"]
        assert adata.var.loc[theirs.nlargest(3000).index, "highly_variable"].sum() >= 2880
        assert (found / theirs - 1).abs().median() < tolerance


@cache
def seurat_genes():
    adata = droplets()
    cn.pp.highly_variable_genes(adata, cn.fit(adata, "sctransform"), n_top_genes=300)
    return adata.var["highly_variable_rank"].dropna().sort_values().index


def test_seurats_variable_genes():
    assert list(seurat_genes()) == list(stored("sim_droplet_seurat_variable_genes")["gene"])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("centred", {"center": True}),
        ("regressed", {"regress_out": ["cov", "sample"]}),
        ("scaled", {"scale": True}),
    ],
)
def test_seurats_scale_data(column, options):
    adata, entries = droplets(), stored("sim_droplet_seurat_entries")
    mask = adata.var_names.isin(seurat_genes())
    cn.pp.sctransform(adata, mask_var=mask, **options)
    found = at(adata.obsm["sctransform"], adata[:, mask], entries)
    np.testing.assert_allclose(found, entries[column], rtol=0, atol=1e-5)


def test_samples_are_brought_to_a_common_depth_as_for_seurats_marker_tests():
    adata = droplets()
    cn.pp.sctransform(adata, sample_key="sample", output="corrected_counts")
    assert adata.uns["sctransform"]["params"]["target_sum"] == 3137.5
    corrected, sums = adata.layers["sctransform"], stored("sim_droplet_per_sample_genes")
    for i, sample in enumerate(sums):
        fitted, own = adata.var[f"sctransform_fitted_{i}"], adata.obs["sample"] == sample
        found = pd.Series(dense(corrected[own.to_numpy()].sum(axis=0))[0], adata.var_names)
        np.testing.assert_array_equal(found[fitted], sums.loc[fitted.index[fitted], sample])
        # Seurat erases the genes that a sample's model lacks.
        assert not sums[sample].reindex(fitted.index[~fitted]).any()
        assert found[~fitted].any()
        entries = stored("sim_droplet_per_sample_entries")
        entries = entries[own[entries["cell"]].to_numpy() & fitted[entries["gene"]].to_numpy()]
        np.testing.assert_array_equal(at(corrected, adata, entries), entries["recorrected"])

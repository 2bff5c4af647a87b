"""Awkward and bad input, much of it from users' reports on the reference."""

import numpy as np
import pytest
from scipy import sparse

import cellnorm as cn
from cellnorm.methods.sctransform.model import SctransformModel
from tests.support import cells, dense

OUTPUTS = ["residuals", "corrected_counts", "log_corrected", "adjusted"]


def edited(adata, edit):
    counts = adata.X.toarray()
    edit(counts)
    adata.X = sparse.csr_matrix(counts)
    return adata


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_empty_gene_and_an_empty_cell_stay_zero(droplet, output):
    def empty(counts):
        counts[4], counts[:, 9] = 0, 0

    edited(droplet, empty).obs["share"] = droplet.obs["true_depth"].mask(np.arange(600) == 4)
    with pytest.warns(cn.CellnormWarning, match="1 empty cell and"):
        cn.pp.sctransform(droplet, output=output, regress_out="share", scale=True)
    values = dense(droplet.layers["sctransform"])
    assert np.isfinite(values).all()
    assert not values[4].any()
    assert not values[:, 9].any()
    rest = droplet[np.arange(600) != 4].copy()
    model = cn.fit(rest, "sctransform", output=output, regress_out="share", scale=True)
    np.testing.assert_allclose(dense(model.transform(rest)), np.delete(values, 4, 0), atol=1e-5)


def test_a_marker_of_three_cells_is_flagged_and_keeps_its_corrected_counts(droplet):
    def rare(counts):
        counts[:, 2] = 0
        counts[:3, 2] = 20

    cn.pp.sctransform(edited(droplet, rare))
    assert droplet.layers["sctransform"].shape == droplet.shape
    assert not droplet.layers["sctransform"][:, 2].any()
    seen = (droplet.X.toarray() > 0).sum(axis=0)
    np.testing.assert_array_equal(droplet.var["sctransform_fitted"], seen >= 5)
    cn.pp.sctransform(droplet, output="corrected_counts")
    assert list(droplet.layers["sctransform"][:, 2].nonzero()[0]) == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"flavor": "v1"}, {"batch_key": "sample"}])
def test_the_seed_decides_the_draws_and_cell_order_and_threads_do_not(droplet, options):
    def residuals(adata, rng):
        return cn.fit(adata, "sctransform", rng=rng, **options).transform(adata)

    options = {**options, "n_cells": 150, "n_genes": 500}
    cn.settings.threads = 1
    first, order = residuals(droplet, 3), np.random.default_rng(0).permutation(600)
    cn.settings.threads = 3
    np.testing.assert_array_equal(residuals(droplet, np.random.default_rng(3)), first)
    np.testing.assert_allclose(residuals(droplet[order].copy(), 3), first[order], atol=1e-5)
    assert np.abs(residuals(droplet, 4) - first).max() > 1e-3


def test_residuals_too_large_for_memory_are_refused_before_the_fit(droplet, monkeypatch):
    cn.settings.memory = 3_000_000
    cn.pp.sctransform(droplet, n_cells=100, mask_var=np.arange(1500) < 100)
    assert droplet.obsm["sctransform"].shape == (600, 100)
    monkeypatch.setattr(SctransformModel, "fit", None)
    with pytest.raises(cn.InputError, match="mask_var"):
        cn.pp.sctransform(droplet)


def test_the_floor_does_not_depend_on_the_genes_asked_for(droplet):
    mask = dense(droplet.X.mean(axis=0))[0] > 5
    cn.pp.sctransform(droplet, key_added="all")
    cn.pp.sctransform(droplet, mask_var=mask)
    assert droplet.uns["sctransform"]["params"]["min_variance"] == pytest.approx(0.16)
    np.testing.assert_allclose(droplet.obsm["sctransform"], droplet.layers["all"][:, mask], 1e-6)


def test_read_counts_get_a_warning_unless_the_floor_is_chosen(plate, recwarn):
    with pytest.warns(cn.CellnormWarning, match="floors each variance at 6.76"):
        cn.fit(plate, "sctransform")
    recwarn.clear()
    assert cn.fit(plate, "sctransform", min_variance=0).params["min_variance"] == 0
    assert not any("floors" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("flavor", ["v1", "v2"])
def test_genes_absent_from_a_batch_get_finite_values(droplet, flavor):
    cn.pp.sctransform(droplet, flavor=flavor, batch_key="sample", n_genes=None)
    absent = ~droplet.X[(droplet.obs["sample"] == "s1").to_numpy()].toarray().any(axis=0)
    assert droplet.var["sctransform_fitted"][absent].any()
    assert droplet.var["sctransform_raw_theta"][absent].isna().all()
    assert np.isfinite(droplet.layers["sctransform"]).all()


@pytest.mark.parametrize("flavor", ["v1", "v2"])
def test_a_gene_with_no_finite_estimate_is_an_outlier(droplet, flavor):
    def separate(counts):
        counts[:300, 0], counts[300:, 0] = 0, np.arange(300) % 7

    edited(droplet, separate).obs["y"] = np.arange(600) < 300
    gene = cn.fit(droplet[:, :200], "sctransform", flavor=flavor, covariates="y").genes.iloc[0]
    assert gene["outlier"]
    assert gene[["raw_effect0", "raw_slope", "raw_theta"]].isna().all()
    assert abs(gene["effect0"]) < 1


def test_a_covariate_with_a_long_tail_loses_no_gene(droplet):
    droplet.obs["x"] = np.random.default_rng(0).lognormal(0, 2, 600)
    genes = cn.fit(droplet, "sctransform", flavor="v1", covariates="x", n_genes=500).genes
    assert genes["raw_effect0"].notna().sum() == 500


def test_equal_depths_leave_the_slope_at_one():
    rng = np.random.default_rng(0)
    adata = cells(rng.multinomial(2000, rng.dirichlet(np.full(300, 0.5)), 200))
    cn.pp.sctransform(adata, flavor="v1")
    np.testing.assert_allclose(adata.var["sctransform_slope"], 1)
    assert np.isfinite(adata.layers["sctransform"]).all()


def test_nearly_whole_counts_give_nearly_the_same_residuals(droplet):
    whole = cn.fit(droplet, "sctransform").transform(droplet)
    droplet.X.data *= np.random.default_rng(0).uniform(1, 1.0001, droplet.X.nnz)
    model = cn.fit(droplet, "sctransform", assume_counts=True)
    assert np.abs(model.transform(droplet, assume_counts=True) - whole).mean() < 2e-3


def test_too_few_genes_point_to_pearson_residuals():
    with pytest.raises(cn.InputError, match=r"too few genes.*pearson_residuals"):
        cn.pp.sctransform(cells(np.random.default_rng(0).poisson(20, (5, 4))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flavor": "V2"}, "`flavor` must be one of 'v2', 'v1', not 'V2'"),
        ({"output": "counts"}, "`output` must be one of"),
        ({"n_genes": 5}, "too few genes"),
        ({"n_cells": -1}, "`n_cells` must be a positive"),
        ({"n_cells": 0.5}, "`n_cells` must be a whole"),
        ({"min_variance": -1}, "`min_variance`"),
        ({"covariates": "gappy"}, r"`covariates` \('gappy'\) has a missing.*cell007"),
        ({"regress_out": ["gappy"]}, r"`regress_out` \('gappy'\) has a missing"),
        ({"regress_out": "typo"}, "'typo', which obs lacks"),
        ({"regress_out": "text"}, "'text'.*600 labels"),
        ({"regress_out": np.ones(600)}, "names of obs columns"),
        ({"regress_out": "percent_mito"}, '"MT-"'),
        ({"covariates": "sample"}, "`batch_key` or `regress_out`"),
        ({"covariates": ["true_depth", "log_umi"]}, "'log_umi' is constant, or follows"),
        ({"sample_key": "sample", "batch_key": "sample"}, "can't be combined"),
        ({"batch_key": "uneven"}, "`batch_key` has groups of fewer than 10.*'tiny'"),
        ({"sample_key": "sample", "min_cells": 250}, "Sample 's1'.*too few genes"),
        ({"size_factors": "gappy"}, "not a positive number"),
    ],
)
def test_bad_options_are_named(droplet, options, message):
    obs = droplet.obs
    obs["gappy"] = obs["true_depth"].mask(np.arange(600) == 7)
    obs["text"] = obs["true_depth"].astype(str)
    obs["log_umi"] = np.log10(dense(droplet.X.sum(axis=1))[:, 0])
    obs["uneven"] = np.where(np.arange(600) < 3, "tiny", "rest")
    with pytest.raises(cn.InputError, match=message):
        cn.pp.sctransform(droplet, **options)
    assert "sctransform" not in droplet.uns


@pytest.mark.parametrize("option", ["sample_key", "batch_key", "regress_out"])
def test_new_cells_with_an_unknown_label_are_refused(droplet, option):
    known = (droplet.obs["sample"] != "s3").to_numpy()
    model = cn.fit(droplet[known], "sctransform", **{option: "sample"})
    with pytest.raises(cn.InputError, match=f"`{option}` has values .* 's3'"):
        model.transform(droplet[~known])

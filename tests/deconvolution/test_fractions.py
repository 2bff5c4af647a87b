"""Known fractions come back, and the result says what it rests on."""

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cellnorm as cn
from cellnorm.datasets import simulate_bulk
from tests.support import cells

METHODS = pytest.mark.parametrize("method", ["robust", "redeconv"])


def error(result, bulk):
    return np.abs(result.cell_fractions - bulk.obsm["true_cell_fractions"]).to_numpy().max()


@METHODS
def test_equal_fractions_need_cell_sizes_and_gene_lengths(method, reference, other_cells):
    equal = pd.DataFrame(1.0, range(100), reference.obs["cell_type"].cat.categories)
    bulk = simulate_bulk(other_cells, fractions=equal, platform_shift=0)

    def bias(reference, **options):
        result = cn.tl.deconvolve(bulk, reference, method=method, intervals=False, **options)
        return np.abs(result.cell_fractions.mean() - 0.2).max()

    right = bias(reference)
    assert right < 0.015
    assert bias(reference, units="umi") > max(2 * right, 0.025)
    cn.pp.shifted_log(reference, target_sum=1e4, log=False)
    with pytest.raises(cn.InputError, match="already normalized"):
        bias(reference, layer="shifted_log")
    assert bias(reference, layer="shifted_log", assume_counts=True) > 0.1


@METHODS
def test_cells_and_rna_are_told_apart(method):
    generator = np.random.default_rng(0)
    profiles = generator.lognormal(0, 1.2, (2, 300))
    profiles *= np.array([[3000], [1000]]) / profiles.sum(axis=1, keepdims=True)
    counts = generator.poisson(profiles.repeat(200, axis=0))
    reference = cells(counts, cell_type=np.repeat(["A", "B"], 200))
    bulk = pd.DataFrame({"half": profiles.sum(axis=0)}, reference.var_names)
    with pytest.warns(cn.CellnormWarning, match="one sample"):
        result = cn.tl.deconvolve(bulk, reference, units="tpm", method=method)
    assert_allclose(result.cell_fractions, [[0.5, 0.5]], atol=0.01)
    assert_allclose(result.rna_fractions, [[0.75, 0.25]], atol=0.01)
    assert result.cell_fractions.columns.name == "cell fraction (share of the reference's types)"
    assert result.rna_fractions.columns.name == "RNA fraction (share of the reference's types)"
    sized = cn.tl.deconvolve(bulk, reference, units="tpm", cell_sizes={"A": 7, "B": 7})
    assert_allclose(sized.cell_fractions, sized.rna_fractions)


@given(st.lists(st.integers(0, 50), min_size=5, max_size=5).filter(any), st.floats(1e-3, 1e3))
def test_an_exact_mixture_comes_back_at_any_scale(signature, numbers, scale):
    bulk = (signature.to_frame() @ numbers * scale).to_frame("mix")
    for method in ("robust", "redeconv"):
        result = cn.tl.deconvolve(bulk, signature, units="fpkm", method=method)
        assert_allclose(result.cell_fractions.loc["mix"], numbers / np.sum(numbers), atol=2e-3)


@METHODS
def test_a_sample_depends_on_no_other_nor_on_order_or_threads(method, bulk, signature):
    bulk.X[0, ::3] = 0
    batch = cn.tl.deconvolve(bulk, signature, method=method)
    cn.settings.threads = 1
    for i in (0, 3):
        alone = cn.tl.deconvolve(bulk[[i], ::-1], signature, method=method)
        assert_allclose(alone.intervals, batch.intervals.loc[[bulk.obs_names[i]]], atol=1e-7)
        assert_allclose(alone.fit.astype(float), batch.fit.iloc[[i]].astype(float), rtol=1e-6)


@METHODS
def test_intervals_cover_the_truth_and_widen_with_the_shift(method, other_cells, signature):
    widths = []
    for shift in (0.1, 0.8):
        bulk = simulate_bulk(other_cells, 30, platform_shift=shift)
        table = cn.tl.deconvolve(bulk, signature, method=method).intervals
        truth = bulk.obsm["true_cell_fractions"].to_numpy().ravel()
        assert np.mean((table["cell_lower"] <= truth) & (truth <= table["cell_upper"])) > 0.9
        widths.append((table["cell_upper"] - table["cell_lower"]).mean())
    assert widths[0] < min(0.08, widths[1] / 2)
    assert cn.tl.deconvolve(bulk, signature, intervals=False).intervals is None


def test_a_saved_signature_and_a_reference_on_disk_give_the_same(bulk, reference, tmp_path):
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories({"type 1": "N/T"})
    reference.var["gene_ids"] = [None, *(f"ID{i}" for i in range(1, reference.n_vars))]
    result = cn.tl.deconvolve(bulk, reference)
    result.signature.save(tmp_path / "signature.h5")
    cn.write(reference, tmp_path / "cells.h5ad")
    for source in (
        cn.tl.load_signature(tmp_path / "signature.h5"),
        cn.read(tmp_path / "cells.h5ad", lazy=True),
    ):
        again = cn.tl.deconvolve(bulk, source)
        assert_allclose(again.cell_fractions, result.cell_fractions, atol=1e-6)
        assert again.notes == result.notes


def test_sample_depth_is_removed_from_the_reference(bulk, reference):
    types, samples = reference.obs["cell_type"].cat.codes, reference.obs["sample"].cat.codes
    uneven = reference[((types < 2) == (samples == 0)) | (np.arange(len(types)) % 4 == 0)]
    pooled = cn.tl.deconvolve(bulk, uneven, sample_key=np.zeros(uneven.n_obs))
    assert error(cn.tl.deconvolve(bulk, uneven), bulk) < 0.04 < error(pooled, bulk)


def test_every_type_is_estimated_or_named(bulk, reference):
    reference.obs["sample"] = np.where(reference.obs["cell_type"] == "type 2", "apart", "main")
    reference.obs["cell_type"] = ["rare", "rare", *reference.obs["cell_type"][2:]]
    reference.obs.loc[reference.obs_names[:2], "sample"] = "main"
    with pytest.warns(cn.CellnormWarning) as caught:
        result = cn.tl.deconvolve(bulk, reference, sample_key="sample")
    assert result.left_out.to_dict() == {"rare": "fewer than 5 cells"}
    assert [str(warning.message) for warning in caught] == result.notes
    assert "'apart' share no type" in result.notes[0]
    assert "'rare' (fewer than 5 cells)" in result.notes[1]
    assert error(result, bulk) < 0.05


def test_a_rare_twin_is_left_out(bulk, reference):
    types = reference.obs["cell_type"].astype(str)
    types[types.index[types == "type 3"][:12]] = "twin"
    result = cn.tl.deconvolve(bulk, reference, cell_type_key=types)
    assert result.left_out.to_dict() == {"twin": "its 12 cells can't be told apart from 'type 3'"}
    assert error(result, bulk) < 0.04


@METHODS
def test_a_missing_type_and_a_poor_fit_are_reported(method, reference, other_cells):
    lacking = reference[reference.obs["cell_type"] != "type 5"]
    shares = pd.DataFrame(1.0, ["none", "some", "most"], [f"type {i}" for i in range(1, 6)])
    shares["type 5"] = [0, 1.5, 15]
    bulk = simulate_bulk(other_cells, fractions=shares)
    with pytest.warns(cn.CellnormWarning, match="'most' seem to hold much RNA"):
        fit = cn.tl.deconvolve(bulk, lacking, method=method).fit
    assert fit["missing_rna"].is_monotonic_increasing
    assert fit.loc["none", "missing_rna"] < 0.15
    bulk.var_names = bulk.var_names[::-1]
    with pytest.warns(cn.CellnormWarning, match="poor fit"):
        cn.tl.deconvolve(bulk, reference, method=method)


@pytest.mark.parametrize("units", ["counts", "tpm"])
def test_a_full_length_reference_is_asked_about_and_corrected(units, bulk, reference):
    natural = cn.tl.deconvolve(bulk, reference)
    counts = reference.X.toarray()
    reads = np.round(counts * bulk.var["length"].to_numpy() / 10)
    reference.X = reads if units == "counts" else 1e6 * counts / counts.sum(axis=1, keepdims=True)
    with pytest.raises(cn.InputError, match="reference_units"):
        cn.tl.deconvolve(bulk, reference)
    with pytest.warns(cn.CellnormWarning, match="cell sizes"):
        result = cn.tl.deconvolve(bulk, reference, reference_units=units)
    assert_allclose(result.rna_fractions, natural.rna_fractions, atol=0.02)
    sizes = natural.signature.types["size"]
    sized = cn.tl.deconvolve(bulk, result.signature, cell_sizes=sizes)
    assert_allclose(sized.cell_fractions, natural.cell_fractions, atol=0.02)


def test_renormalized_bulk_is_expression_per_cell(other_cells, signature):
    pure = pd.DataFrame(np.eye(2), ["small", "large"], ["type 1", "type 5"])
    bulk = simulate_bulk(other_cells, fractions=pure, platform_shift=0)
    bulk.var.loc["gene1", "length"] = np.nan
    before, result = bulk.X.copy(), cn.tl.deconvolve(bulk, signature)
    with pytest.warns(cn.CellnormWarning, match="'gene1'"):
        scaled = cn.tl.renormalize_bulk(bulk, result)
    assert isinstance(scaled, anndata.AnnData)
    assert_allclose(bulk.X, before)
    assert_allclose(np.nansum(scaled.X, axis=1), signature.types["size"][pure.columns], rtol=0.05)
    assert_allclose(cn.tl.renormalize_bulk(bulk[1:, ::-1], result).X, scaled.X[1:, ::-1])
    with pytest.raises(cn.InputError, match="lacks genes"):
        cn.tl.renormalize_bulk(bulk[:, :100], result)

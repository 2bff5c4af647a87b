import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cellnorm as cn
from tests.core.lazy.support import FORMS
from tests.support import dense


def compare(adata, methods="shifted_log", **keywords):
    return cn.tl.compare(adata, methods, **{"n_splits": 2, **keywords})


def median_log(adata):
    totals = np.asarray(adata.X.sum(axis=1))
    return np.log1p(dense(adata.X) / totals * np.median(totals))


def in_place(adata):
    adata.X = sparse.csr_matrix(median_log(adata))


def residuals(adata):
    cn.pp.pearson_residuals(adata)
    return adata.layers["pearson_residuals"]


def test_a_users_function_scores_as_the_method_that_it_repeats(small):
    before = small.X.copy()
    own = {"model": lambda adata: cn.fit(adata, "shifted_log")}
    found = compare(
        small, ["shifted_log", "pearson_residuals", median_log, in_place, residuals, own]
    )
    table = found.table[["score", "gene_depth_correlation", "false_differences_t"]]
    for name in ("median_log", "in_place", "model"):
        np.testing.assert_allclose(table.loc[name], table.loc["shifted_log"], atol=1e-4)
    np.testing.assert_allclose(table.loc["residuals"], table.loc["pearson_residuals"], atol=1e-4)
    assert (before != small.X).nnz == 0
    assert not small.uns


def test_the_line_of_code_gives_the_values_that_were_compared(small):
    small.layers["counts"], small.X = small.X, median_log(small)
    small.obs['the "batch"'] = small.obs["sample"]
    methods = ["clts", {"cp10k": ("shifted_log", {"target_sum": 1e4})}, ("psinorm", {"log": False})]
    found = compare(small, methods, layer="counts", sample_key='the "batch"')
    assert set(found.ranked) == {"clts", "cp10k", "psinorm:log=False"}
    for name in found.ranked:
        exec(found.table["code"][name], {"cn": cn, "adata": small})
        np.testing.assert_allclose(dense(small.layers[name])[:, 4], found.gene("gene5")[name])


@pytest.mark.parametrize(
    ("function", "status", "reason"),
    [
        (lambda adata: 1 / 0, "failed", "ZeroDivisionError"),
        (lambda adata: adata.X.T, "does not apply", "cells x genes"),
        (lambda adata: np.full(adata.shape, np.nan), "does not apply", "NaN"),
        (lambda adata: np.ones(adata.shape), "does not apply", "for every value"),
        (lambda adata: adata[::-1].copy(), "does not apply", "reordered"),
        (lambda adata: None, "does not apply", "left X as it was"),
    ],
)
def test_a_faulty_function_is_listed_last_and_stops_nothing(small, function, status, reason):
    last = compare(small, {"own": function, "log": "shifted_log"}).table.iloc[-1]
    assert (last.name, last["status"]) == ("own", status)
    assert reason in last["reason"]
    assert np.isnan(last["score"])


def test_a_method_that_does_not_apply_is_listed_with_its_reason(small):
    table = compare(small, ["clts", "shifted_log"]).table
    assert table["status"]["clts"] == "does not apply"
    assert "sample_key" in table["reason"]["clts"]
    with pytest.raises(cn.InputError, match=r"No method could be compared.*sample_key"):
        compare(small, "clts")


def test_samples_go_only_to_methods_that_need_them_and_spike_ins_to_those_that_can_use_them(
    compared, plate
):
    assert compared.models["clts"].params["sample_key"] == "sample"
    assert "sample_key" not in compared.models["sctransform"].params
    params = compare(plate, "basics", spike_ins="spike_in_molecules").models["basics"].params
    assert (params["spike_ins"], params["inference"]) == ("spike_in_molecules", "approximate")


def test_many_cells_are_sampled_and_the_result_says_so(small):
    factors = small.obs["true_size_factor"].to_numpy()
    methods = {"truth": ("shifted_log", {"size_factors": factors})}
    with pytest.warns(cn.CellnormWarning, match="random 100 of the 160 cells"):
        found = compare(small, methods, max_cells=100, label_key=small.obs["cell_type"].to_numpy())
    sampled = small.obs.loc[found.groups.index]
    assert len(sampled) == 100
    assert len(found.design.cells) == 160
    assert list(found.groups) == list(sampled["cell_type"])
    np.testing.assert_array_equal(found.models["truth"].size_factors, sampled["true_size_factor"])


def test_only_the_seed_changes_the_result(small, tmp_path):
    def table(adata, threads=1, **keywords):
        cn.settings.threads = threads
        return compare(adata, ["scran", "pearson_residuals"], max_cells=120, **keywords).table

    first, as_dense = table(small), small.copy()
    as_dense.X = dense(small.X).astype(np.int32)
    for other in (table(small, 3), table(as_dense), table(FORMS["h5ad"](small, tmp_path))):
        pd.testing.assert_frame_equal(other, first, check_exact=True)
    assert not table(small, rng=1)["score"].equals(first["score"])


def test_labels_play_no_part_in_the_score_and_may_be_missing(small):
    small.obs["partly"] = small.obs["cell_type"].where(np.arange(160) % 4 > 0)
    found = compare(small, label_key="partly")
    pd.testing.assert_series_equal(found.table["score"], compare(small).table["score"])
    assert found.by_label.loc["shifted_log", "n_cells"].sum() == 120
    assert set(found.markers["group"]) == set(small.obs["cell_type"])


def test_empty_cells_and_cells_of_one_molecule_give_no_nan(small):
    counts = dense(small.X)
    counts[:6], counts[:, :3] = 0, 0
    counts[3:6, 10] = 1
    small.X = counts
    found = compare(small, ["shifted_log", "pearson_residuals"], sample_key="sample")
    assert len(found.groups) == 157
    assert found.table.notna().all(axis=None)
    assert found.design.cells["extreme"].iloc[:6].all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"methods": ["scarn"]}, "no method 'scarn'"),
        ({"methods": []}, "`methods` is empty"),
        ({"methods": ["scran", "scran"]}, "taken twice"),
        ({"methods": {"shuffled": "scran"}}, "taken twice"),
        ({"methods": ("scran", {"target": 1})}, "no option 'target'"),
        ({"methods": [3]}, "`methods` holds 3"),
        ({"label_key": "celltype"}, "obs lacks"),
        ({"label_key": "true_depth"}, "160 distinct values"),
        ({"spike_ins": "ercc"}, "var lacks"),
        ({"max_cells": 10}, "from 40"),
        ({"n_splits": 1}, "from 2"),
    ],
)
def test_bad_keywords_are_named(small, keywords, message):
    with pytest.raises(cn.InputError, match=message):
        compare(small, **keywords)


def test_too_few_cells_are_refused_with_the_minimum(small, tmp_path):
    with pytest.raises(cn.InputError, match=r"at least 40 cells.*39 cells"):
        compare(small[:39])
    found = compare(small[:40, :25], None, label_key="cell_type", assume_counts=True)
    assert not (found.table["status"] == "failed").any()
    found.to_html(tmp_path / "least.html")


def test_logged_values_are_refused(small):
    small.X = median_log(small)
    with pytest.raises(cn.InputError, match="log-normalized"):
        compare(small)


def test_the_line_of_code_makes_no_dense_matrix_of_an_atlas(small, monkeypatch):
    monkeypatch.setattr("cellnorm.comparison.candidates._LARGEST_DENSE", 1000)
    code = compare(small, ["pearson_residuals", "shifted_log"]).table["code"]
    assert code["pearson_residuals"] == 'model = cn.fit(adata, "pearson_residuals")'
    assert code["shifted_log"] == "cn.pp.shifted_log(adata)"

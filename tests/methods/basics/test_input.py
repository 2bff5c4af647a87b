"""Bad and awkward input, including what users reported of the reference."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnorm as cn
from tests.core.lazy.support import FORMS, computed, small_slabs
from tests.methods.basics.support import QUICK, SPIKES, simulated
from tests.support import cells, dense

both_modes = pytest.mark.parametrize("inference", ["mcmc", "approximate"])


@pytest.fixture
def adata():
    adata = simulated(60, 80, 0)
    adata.X = adata.X.toarray()
    return adata


def fit(adata, **options):
    return cn.fit(adata, "basics", **{"inference": "approximate", **SPIKES, **QUICK, **options})


def test_amounts_are_matched_by_name(adata):
    adata.X[:, -1] = 0  # Its amount must be the one that is left out.
    amounts = adata.var["spike_in_molecules"].dropna()
    with pytest.warns(cn.CellnormWarning, match="no count in any cell.*ERCC-00009"):
        wanted = fit(adata)
    assert wanted.info["spike_in_molecules"] == pytest.approx(amounts.iloc[:-1].sum())
    extra = pd.concat([amounts[::-1], pd.Series({"ERCC-00171": 5.0})])
    for given_ in (extra, extra.to_dict(), adata.var["spike_in_molecules"].fillna(0)):
        pd.testing.assert_frame_equal(fit(adata, spike_ins=given_).cells, wanted.cells)


def test_spike_ins_without_an_amount_are_listed(adata):
    adata.var.loc[["ERCC-00002", "ERCC-00003"], "spike_in_molecules"] = np.nan
    with pytest.raises(
        cn.InputError, match="no amount for 2 spike-ins: 'ERCC-00002', 'ERCC-00003'"
    ):
        fit(adata)


@pytest.mark.parametrize("value", [-1.0, np.inf, "1,5"])
def test_an_amount_must_be_a_positive_number(adata, value):
    amounts = adata.var["spike_in_molecules"].astype(object)
    amounts["ERCC-00004"] = value
    with pytest.raises(cn.InputError, match="not a positive number for 'ERCC-00004'"):
        fit(adata, spike_ins=amounts)


def test_a_mask_or_foreign_names_are_no_amounts(adata):
    with pytest.raises(cn.InputError, match="not True and False"):
        fit(adata, spike_ins=adata.var["spike_in_molecules"].notna())
    with pytest.raises(cn.InputError, match="none of the genes"):
        fit(adata[:, :80], spike_ins={"SIRV1": 3.0})


def test_unused_ercc_rows_stay_out_of_the_fit_but_ercc_genes_do_not(adata):
    adata.var_names = ["ERCC1", "ERCC6L2", *adata.var_names[2:]]
    with pytest.warns(cn.CellnormWarning, match="10 ERCC spike-ins"):
        model = fit(adata, spike_ins=None)
    assert model.genes["mu"].notna().tolist() == [True] * 80 + [False] * 10
    np.testing.assert_allclose(model.size_factors, fit(adata[:, :80], spike_ins=None).size_factors)


def test_a_cell_without_spike_ins_is_named(adata):
    adata.X[7, 80:] = 0
    with pytest.raises(cn.InputError, match="No spike-in was counted in 1 cell: '7'"):
        fit(adata)


@both_modes
def test_empty_genes_and_wells_are_set_aside(adata, inference):
    adata.X[:, 3] = adata.X[5] = adata.X[9, :80] = 0
    with pytest.warns(cn.CellnormWarning, match="1 cell had no count in the genes.*'9'"):
        model = fit(adata, inference=inference)
    kept = adata[np.delete(np.arange(60), [5, 9]), np.arange(90) != 3]
    wanted = fit(kept, inference=inference)
    np.testing.assert_allclose(np.delete(model.size_factors, [5, 9]), wanted.size_factors)
    assert model.genes["mu"].iloc[3] == 0
    assert np.isfinite(dense(model.transform(adata))).all()


@both_modes
def test_a_negative_starting_size_factor_does_no_harm(inference):
    adata = simulated(120, 200, 1, spikes=False, log_mean=0.5)
    adata.X = counts = adata.X.toarray()
    rare = np.argsort(counts.sum(axis=0))[:3]
    counts[:6] = 0
    counts[:6, rare] = 400
    assert cn.fit(adata, "scran", clusters=False).cells["repaired"].any()
    factors = fit(adata, spike_ins=None, inference=inference).size_factors
    assert (factors > 0).all()
    assert np.corrcoef(np.log(factors[6:]), np.log(adata.obs["size_factor"][6:]))[0, 1] > 0.9


@both_modes
def test_fractions_are_rounded_with_a_note(adata, inference):
    wanted = fit(adata, inference=inference)
    adata.X = adata.X + np.random.default_rng(0).uniform(0, 0.4, adata.shape).astype(np.float32)
    with pytest.warns(cn.CellnormWarning, match="rounded"):
        model = fit(adata, inference=inference)
    np.testing.assert_array_equal(model.size_factors, wanted.size_factors)


def test_spike_ins_are_divided_by_capture_alone(adata):
    cn.pp.basics(adata, inference="approximate", **SPIKES)
    values, obs = np.expm1(dense(adata.layers["basics"])), adata.obs
    np.testing.assert_allclose(
        values[:, :80] * obs[["basics_size_factor"]].values, adata.X[:, :80], 1e-5
    )
    np.testing.assert_allclose(values[:, 80:] * obs[["basics_nu"]].values, adata.X[:, 80:], 1e-5)


def test_masked_genes_are_scaled_but_not_fitted(adata):
    mask = np.arange(90) < 50
    model = fit(adata, mask_var=mask)
    wanted = fit(adata[:, mask | (np.arange(90) >= 80)])
    np.testing.assert_allclose(model.size_factors, wanted.size_factors)
    assert model.transform(adata).nnz == np.count_nonzero(adata.X)


def test_one_batch_without_spike_ins_is_accepted_with_a_note(adata):
    with pytest.warns(cn.CellnormWarning, match="no spike-ins and no replicates"):
        cn.fit(adata[:, :80], "basics", **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference": "gibbs"}, "must be one of"),
        ({"n_draws": 2.5}, "whole number"),
        ({"inference": "mcmc", "n_cells": 10}, "uses all cells"),
        ({"groupby": np.arange(60) == 0}, "groups 'True' have fewer than 3 cells"),
        ({"mask_var": np.arange(90) < 4}, "at least 10 genes"),
        ({"inference": "mcmc", "n_draws": 10**12}, "memory"),
    ],
)
def test_options_that_cannot_be_met(adata, options, message):
    with pytest.raises(cn.InputError, match=message):
        fit(adata, **options)


@settings(max_examples=20)
@given(st.integers(3, 30), st.floats(-2, 14), st.floats(0, 3), st.booleans(), st.integers(0, 2**32))
def test_any_counts_give_finite_results(n_cells, level, spread, spikes, seed):
    rng = np.random.default_rng(seed)
    logs = level + spread * sum(rng.normal(size=s) for s in ((n_cells, 1), 15, (n_cells, 15)))
    counts = rng.poisson(np.exp(np.minimum(logs, 20)))
    counts[0] += 1
    counts[:, [0, -1]] += 1
    amounts = np.r_[np.zeros(14), 10 ** rng.uniform(0, 7)] if spikes else None
    for inference in ("mcmc", "approximate"):
        options = {"spike_ins": amounts, "batch_key": None, "assume_counts": True}
        model = fit(cells(counts), inference=inference, **options)
        assert ((model.size_factors > 0) & (model.size_factors < np.inf)).all()
        assert np.isfinite(model.genes["mu"].iloc[:14]).all()


def test_a_sampled_fit_from_disk_equals_that_in_memory(tmp_path, monkeypatch):
    small_slabs(monkeypatch)
    adata = simulated(400, 80, 1)
    lazy = FORMS["h5ad"](adata, tmp_path)
    for target in (adata, lazy):
        cn.pp.basics(target, groupby="batch", n_cells=150, **SPIKES)
    np.testing.assert_allclose(computed(lazy.layers["basics"]), dense(adata.layers["basics"]), 1e-6)

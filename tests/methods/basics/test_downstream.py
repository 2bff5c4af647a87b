"""What is computed from draws: exactly on the reference's draws, and loosely on our own."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellnorm as cn
from cellnorm.methods.basics.calls import Rule
from cellnorm.methods.basics.model import BasicsModel
from cellnorm.methods.basics.posterior import Draws
from tests.methods.basics.support import QUICK, SPIKES, fitted, reference_input, simulated
from tests.support import dense, expected

CALLS = {
    "quantile": ("hvg_p90", "lvg_p10"),
    "epsilon": ("hvg_eps_ln1.5", "lvg_eps_ln1.5"),
    "share": ("hvg_var0.6", "lvg_var0.4"),
}
PUBLISHED = {"offset": "medians", "max_q_value": 1}
TESTS = {"mean": "Mean", "dispersion": "Disp", "residual": "ResDisp"}


@cache
def fixed(name):
    """Return a model whose chain is the reference's stored draws."""
    table = expected(f"basics/fixed_draws/{name}_draws.csv.gz", index_col=[0, 1])
    drawn = {key: rows.to_numpy().T for key, rows in table.groupby(level=0)}
    # Only the genes' draws are stored for "b".
    drawn = {
        "nu": np.ones((200, 60)),
        "phi": np.ones((200, 60)),
        "theta": np.ones((200, 2)),
    } | drawn
    centres = np.arange(10.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "cellnorm.methods.basics.sampler.sample", lambda *_: drawn | {"centres": centres}
        )
        return cn.fit(reference_input(name), "basics", log=False, n_draws=200, **SPIKES)


def at_entries(matrix, adata, entries):
    rows = adata.obs_names.get_indexer(entries["cell"])
    return dense(matrix)[rows, adata.var_names.get_indexer(entries["gene"])]


def test_summaries_of_fixed_draws():
    theirs = expected("basics/fixed_draws/a_summary.csv")
    ours = cn.tl.basics_summary(fixed("a")).query("parameter != 'size_factor'")
    assert list(ours["name"])[:-2] == list(theirs["name"])[:-2]
    columns = ["median", "lower", "upper", "ess", "geweke", "rhat"]
    np.testing.assert_allclose(ours[columns], theirs.iloc[:, 2:], rtol=1e-7)


def test_denoised_values_of_fixed_draws():
    theirs, adata = expected("basics/fixed_draws/a_denoised.csv"), reference_input("a")
    counts, rates = fixed("a").transform(adata), cn.tl.basics_rates(adata, fixed("a"))
    np.testing.assert_allclose(at_entries(counts, adata, theirs), theirs["denoised_count"], 2e-7)
    genes = theirs.dropna()
    np.testing.assert_allclose(at_entries(rates, adata, genes), genes["denoised_rate"], 1e-7)


def test_variance_of_fixed_draws():
    theirs = expected("basics/fixed_draws/a_genes.csv", index_col=0)
    with pytest.warns(cn.CellnormWarning, match="technical share rests on theta"):
        tables = [cn.tl.basics_variance(fixed("a"))]
    batches = cn.tl.basics_variance(fixed("a"), per_batch=True).groupby("batch")
    first = reference_input("a").obs["batch"].unique()
    tables += [batches.get_group(name) for name in first]
    ours = np.hstack([table[["biological", "technical", "shot_noise"]] for table in tables])
    np.testing.assert_allclose(ours, theirs.iloc[:, :9], rtol=1e-7)


@pytest.mark.parametrize("by", CALLS)
def test_variable_genes_of_fixed_draws(by):
    theirs = expected("basics/fixed_draws/a_genes.csv", index_col=0)
    thresholds = expected("basics/fixed_draws/thresholds.csv", index_col="test")
    ours = cn.tl.basics_variable_genes(fixed("a"), by=by)
    for side, name, row in zip(("high", "low"), CALLS[by], ours.attrs["calibration"], strict=True):
        np.testing.assert_allclose(ours[f"{side}_probability"], theirs[f"{name}_prob"], rtol=1e-7)
        assert list(ours[f"{side}ly_variable"]) == list(theirs[name])
        reached = [row["threshold"], row["efdr"], row["efnr"]]
        np.testing.assert_allclose(reached, thresholds.loc[name].iloc[1:4].astype(float), 1e-7)


def test_group_tests_of_fixed_draws():
    theirs = expected("basics/fixed_draws/test_a_vs_b.csv", index_col=0)
    thresholds = expected("basics/fixed_draws/thresholds.csv", index_col="test")
    with pytest.warns(cn.CellnormWarning, match="genes had an effective sample size"):
        ours = cn.tl.basics_test(fixed("a"), fixed("b"), groups=("a", "b"), **PUBLISHED)
    for (test, name), row in zip(TESTS.items(), ours.attrs["calibration"], strict=True):
        assert list(ours[f"{test}_result"]) == list(theirs[f"ResultDiff{name}"])
        columns = {"overall": "Overall", "1": "1", "2": "2", "difference": "Distance"}
        columns |= {"fold_change": "FC", "log2_fold_change": "Log2FC"}
        pairs = {f"{test}_{a}": f"{name}{b}" for a, b in columns.items() if name + b in theirs}
        pairs[f"{test}_probability"] = f"ProbDiff{name}"
        np.testing.assert_allclose(ours[[*pairs]], theirs[[*pairs.values()]], rtol=0, atol=0.00051)
        reached = [row["threshold"], row["efdr"], row["efnr"]]
        np.testing.assert_allclose(reached, thresholds.loc[name].iloc[1:4].astype(float), 1e-7)
        assert row["offset"] == pytest.approx(thresholds.loc["offset", "offset"], rel=1e-7)


@pytest.mark.parametrize(
    "case",
    [
        *("a_spikes_reg_seed1", "a_spikes_reg_seed2", "a_nospikes_reg_seed1"),
        *("a_spikes_noreg", "b_spikes_reg", "mixology_spikes_reg"),
    ],
)
def test_our_draws_give_the_references_results(case):
    entries = expected(f"basics/downstream/{case}_denoised.csv").dropna()
    theirs = expected(f"basics/downstream/{case}_genes.csv", index_col=0)
    model, spikes = fitted(case.split("_seed")[0]), "nospikes" not in case
    adata = reference_input(case.split("_")[0], spikes)
    values = {
        "denoised_count": (model.transform(adata).expm1(), 0.01, 0.04),
        "denoised_rate": (cn.tl.basics_rates(adata, model), 0.015, 0.2),
    }
    for name, (matrix, typical, largest) in values.items():
        errors = np.abs(at_entries(matrix, adata, entries) / entries[name] - 1).dropna()
        assert errors.median() < typical
        assert errors.max() < largest
    assert (cn.tl.basics_variance(model)["biological"] - theirs["BioVarGlobal"]).abs().max() < 0.06
    for by in (by for by, names in CALLS.items() if names[0] in theirs):
        ours = cn.tl.basics_variable_genes(model, by=by)
        for side, name in zip(("high", "low"), CALLS[by], strict=True):
            errors = (ours[f"{side}_probability"] - theirs[f"{name}_prob"]).abs()
            assert errors.quantile(0.95) < 0.15, name
            assert errors.max() < 0.3, name
            assert (ours[f"{side}ly_variable"] != theirs[name]).sum() <= (5 if spikes else 10), name


@pytest.mark.parametrize("seed", [1, 2])
def test_our_draws_give_the_references_tests(seed):
    theirs = expected(f"basics/downstream/test_a_seed{seed}_vs_b.csv", index_col=0)
    ours = cn.tl.basics_test(fitted("ab_spikes_reg"), **PUBLISHED)
    assert ours.attrs["calibration"][0]["offset"] == pytest.approx(0.8997, rel=0.01)
    assert (ours["mean_log2_fold_change"] - theirs["MeanLog2FC"]).abs().max() < 0.1
    for test, name in TESTS.items():
        assert (ours[f"{test}_result"] != theirs[f"ResultDiff{name}"]).sum() <= 3


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
def test_the_mean_test_finds_the_simulated_changes(inference):
    table = cn.tl.basics_test(fitted("ab_spikes_reg", inference))
    truth = reference_input("ab").var["true_log2_fold_change"][table.index]
    assert (table["mean_result"][truth > 0] == "b+").all()
    assert (table["mean_result"][truth < 0] == "a+").all()
    assert table["mean_result"][truth == 0].isin(["a+", "b+"]).sum() <= 1


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
def test_the_false_discovery_rate_is_as_promised(inference):
    adata = simulated(150, 1000, 4, spikes=False)
    model = cn.fit(adata, "basics", inference=inference, n_draws=400, n_warmup=100)
    table, cut = cn.tl.basics_variable_genes(model, by="epsilon", high=0.3, low=-0.3), 0.3
    truth = adata.var["epsilon"][table.index]
    for row, real in zip(table.attrs["calibration"], (truth > cut, truth < -cut), strict=True):
        called = table[row["test"]]
        assert called.sum() > 100
        assert (~real[called]).mean() == pytest.approx(row["efdr"], abs=0.06)


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
def test_each_pair_is_tested_and_a_silent_gene_is_called(inference):
    adata = simulated(150, 60, 5, spikes=False)
    adata.obs["kind"] = np.repeat(["x", "y", "z"], 50)
    adata.X = adata.X.toarray()
    loud = int(adata.var["mu"].argmax())
    adata.X[100:, loud] = 0
    model = cn.fit(adata, "basics", groupby="kind", inference=inference, n_draws=500, n_warmup=100)
    table = cn.tl.basics_test(model)
    row = table.loc[adata.var_names[loud]].set_index(["group_1", "group_2"])
    wanted = {("x", "y"): "NoDiff", ("x", "z"): "x+", ("y", "z"): "y+"}
    assert row["mean_result"].to_dict() == wanted
    assert row.loc[("x", "z"), "residual_result"] == "ExcludedFromTesting"
    swapped = cn.tl.basics_test(model, groups=["z", "x"], genes=adata.var_names[:40])
    forward = table.query("group_1 == 'x' and group_2 == 'z'")["mean_log2_fold_change"]
    np.testing.assert_allclose(swapped["mean_log2_fold_change"], -forward, atol=0.05)
    assert (swapped["mean_result"].iloc[40:] == "ExcludedByUser").all()
    adata.layers["rates"] = cn.tl.basics_rates(adata, model)
    rates = adata.to_df("rates").groupby(adata.obs["kind"]).mean()
    np.testing.assert_allclose(rates.loc["y"], model.genes["group2_mu"], rtol=0.1)


def test_without_the_offset_spike_ins_measure_a_global_change():
    adata = simulated(120, 100, 6)
    adata.obs["kind"] = np.repeat(["large", "small"], 60)
    adata.X = counts = adata.X.toarray()
    counts[60:, :100] = np.random.default_rng(0).binomial(counts[60:, :100].astype(int), 0.25)
    model = cn.fit(adata, "basics", groupby="kind", inference="approximate", **SPIKES)
    for offset, change in (("ratios", 0), ("medians", 0), ("none", 2)):
        table = cn.tl.basics_test(model, offset=offset)
        assert table["mean_log2_fold_change"].median() == pytest.approx(change, abs=0.25)
    with pytest.raises(cn.InputError, match="needs spike-ins"):
        cn.tl.basics_test(cn.fit(adata, "basics", groupby="kind", **QUICK), offset="none")


@pytest.mark.parametrize("n_first", [30, 150])
def test_random_halves_of_sparse_counts_do_not_differ(n_first):
    adata = simulated(300, 2000, 9, spikes=False, log_mean=-2.0)
    adata.obs["half"] = np.arange(300) < n_first
    model = cn.fit(adata, "basics", groupby="half", inference="approximate", n_draws=300)
    ours, published = cn.tl.basics_test(model), cn.tl.basics_test(model, **PUBLISHED)
    for test in TESTS:
        assert ours[f"{test}_result"].str.endswith("+").sum() <= 2
    assert published["mean_result"].str.endswith("+").sum() > 100
    errors = np.log(model.size_factors / adata.obs["size_factor"]).groupby(adata.obs["half"]).mean()
    # Three standard errors of a median of ratios that is given the true size factors.
    assert errors[True] == pytest.approx(errors[False], abs=0.75 / np.sqrt(n_first))


def test_a_tolerance_of_zero_tests_the_sign():
    model = fitted("ab_spikes_reg")
    table = cn.tl.basics_test(model, residual_tolerance=0)
    share = (model.draws("a").epsilon > model.draws("b").epsilon).mean(axis=0)
    np.testing.assert_allclose(
        table["residual_probability"], 2 * np.fmax(share, 1 - share) - 1, atol=1e-12
    )


@given(st.lists(st.floats(0, 1), max_size=40), st.floats(0.01, 0.3))
def test_a_strict_rule_never_exceeds_its_target(probabilities, target):
    probabilities = np.array(probabilities)
    threshold = Rule(target, strict=True).calibrate(probabilities, "genes")["threshold"]
    called = probabilities[probabilities > threshold]
    assert threshold >= 2 / 3
    assert (1 - called).sum() <= (target + 1e-12) * len(called)


def test_a_missed_target_is_reported_and_no_call_is_no_crash():
    with pytest.warns(cn.CellnormWarning, match="rate of 0.25, for a target of 0.1"):
        Rule(0.1).calibrate(np.array([0.75, 0.2]), "genes")
    table = cn.tl.basics_variable_genes(fitted("a_spikes_reg"), by="epsilon", high=9, low=-9)
    assert len(table) == 200
    assert not table[["highly_variable", "lowly_variable"]].any(axis=None)


def test_batches_are_told_apart_by_their_whole_name():
    model = cn.fit(simulated(40, 20, 7), "basics", **SPIKES, **QUICK)
    draws, table = model.draws(), cn.tl.basics_variance(model, per_batch=True)
    capture = np.median((draws.phi * draws.s)[:, ::2], axis=1, keepdims=True)
    theta = draws.theta[:, :1]
    share = theta / (1 / (capture * draws.mu) + theta + draws.delta * (1 + theta))
    ours = table.query("batch == '1'")["technical"]
    np.testing.assert_allclose(ours, np.median(share, axis=0), rtol=1e-5)


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
def test_a_saved_model_gives_the_same_tables(inference, tmp_path):
    model = fitted("ab_spikes_reg", inference)
    model.save(tmp_path / "model.h5")
    loaded = cn.load_model(tmp_path / "model.h5")
    assert isinstance(loaded, BasicsModel)
    assert isinstance(loaded.draws("a"), Draws)
    for function in (cn.tl.basics_test, cn.tl.basics_variable_genes, cn.tl.basics_summary):
        ours, theirs = function(loaded), function(model)
        pd.testing.assert_frame_equal(ours, theirs, check_index_type=False, check_exact=True)


def test_rates_follow_a_subset_and_never_lack_a_gene():
    adata = simulated(40, 60, 8, log_mean=-2.0)
    model = cn.fit(adata, "basics", **SPIKES, **QUICK)
    rates, detected = cn.tl.basics_rates(adata, model), adata.X.getnnz(axis=0)[:60]
    assert (detected == 1).any()
    assert model.genes["delta"].iloc[:60].isna().tolist() == list(detected < 2)
    assert (rates[model.cells["fitted"], :60] > 0).all(axis=0).tolist() == list(detected > 0)
    mask = np.arange(adata.n_vars) % 3 == 0
    part = cn.tl.basics_rates(adata[::-2, ::-1], model, mask_var=mask, propensities=True)
    means = model.genes["mu"].fillna(0).to_numpy()[::-1][mask]
    np.testing.assert_allclose(part * means, rates[::-2, ::-1][:, mask], rtol=1e-5)


def test_annotating_equals_normalizing(tmp_path):
    ours, theirs = reference_input("ab"), reference_input("ab")
    options = {**SPIKES, **QUICK, "groupby": "condition"}
    cn.tl.basics_annotate(ours, cn.fit(ours, "basics", **options))
    cn.pp.basics(theirs, **options)
    pd.testing.assert_frame_equal(ours.var, theirs.var)
    np.testing.assert_array_equal(dense(ours.layers["basics"]), dense(theirs.layers["basics"]))
    cn.write(ours, tmp_path / "out.h5ad")
    cn.pp.pca(cn.read(tmp_path / "out.h5ad"), "basics", n_comps=2)


@pytest.mark.parametrize(
    ("function", "case", "keywords", "message"),
    [
        ("variance", ("a_spikes_reg", "approximate"), {}, 'inference="mcmc"'),
        ("variable_genes", ("a_spikes_noreg",), {"by": "epsilon"}, "needs the regression"),
        ("variable_genes", ("a_spikes_reg",), {"high": 90}, "between 0 and 1"),
        ("variable_genes", ("a_spikes_reg",), {"efdr": 10}, "between 0 and 1"),
        ("variable_genes", ("ab_spikes_reg",), {"group": "c"}, "one of 'a', 'b'"),
        ("test", ("a_spikes_reg",), {}, "groupby"),
        ("test", ("ab_spikes_reg",), {"genes": ["typo"]}, "none of the fitted genes"),
        ("test", ("ab_spikes_reg",), {"mean_tolerance": -1}, "0 or more"),
    ],
)
def test_requests_that_cannot_be_met(function, case, keywords, message):
    with pytest.raises(cn.InputError, match=message):
        getattr(cn.tl, f"basics_{function}")(fitted(*case), **keywords)


def test_only_a_model_with_draws_will_do():
    with pytest.raises(cn.InputError, match=r"cn\.fit"):
        cn.tl.basics_variable_genes(reference_input("a"))
    with pytest.raises(cn.InputError, match="no draws"):
        cn.tl.basics_variable_genes(replace(fitted("a_spikes_reg"), bulky={}))
    with pytest.raises(cn.InputError, match="the same way"):
        cn.tl.basics_test(fitted("a_spikes_reg"), fitted("a_spikes_noreg"))

import warnings

import anndata
import numpy as np
import pytest
from scipy import sparse

import cellnorm as cn
from cellnorm.io.lazy import open_lazy
from tests.core.lazy.support import small_slabs
from tests.support import DATA, cells, dataset, dense, expected


def values(adata, **options):
    return dense(cn.fit(adata, "scnorm", log=False, **options).transform(adata))


def power_laws(n_cells, seed=0):
    """Return deep counts whose genes rise with depth at the powers 0.5 and 1, and the depths."""
    rng = np.random.default_rng(seed)
    depths = rng.lognormal(0, 0.6, n_cells)
    means = np.r_[rng.uniform(20, 50, 200), rng.uniform(400, 900, 200)]
    return cells(rng.poisson(means * depths[:, None] ** np.repeat([0.5, 1], 200))), depths


def test_one_group_matches_the_reference_end_to_end(plate):
    entries = expected("scnorm/sim_plate_one_entries.csv.gz")
    at = plate.obs_names.get_indexer(entries["cell"]), plate.var_names.get_indexer(entries["gene"])
    model = cn.fit(plate, "scnorm", n_groups=1)
    np.testing.assert_allclose(model.scale_factors().to_numpy()[at], entries["k1_factor"], 1e-8)
    np.testing.assert_allclose(values(plate, n_groups=1)[at], entries["k1_value"], rtol=1e-6)
    np.testing.assert_allclose(
        dense(model.transform(plate))[at], np.log1p(entries["k1_value"]), 1e-6
    )


def test_the_searched_fit_follows_the_reference(plate):
    with warnings.catch_warnings(action="error"):
        model = cn.fit(plate, "scnorm")
    genes = expected("scnorm/sim_plate_one_genes.csv")
    stored = expected("scnorm/sim_plate_one_factors.csv").query("k == 7")
    stored = stored.pivot(index="cell", columns="group", values="factor")
    both = [stored.loc[plate.obs_names, genes["group_k7"]], model.scale_factors(genes["gene"])]
    logs = np.log(np.array(both))
    assert np.corrcoef((logs - logs.mean(axis=1, keepdims=True)).reshape(2, -1))[0, 1] > 0.97
    worst = model.info["search"].groupby("n_groups")["mode"].agg(lambda modes: modes.abs().max())
    assert (worst <= 0.1).tolist() == [False] * (len(worst) - 1) + [True]


@pytest.mark.parametrize("n_cells", [2000, 100])
def test_known_slopes_are_removed_also_from_cells_outside_the_sample(n_cells):
    adata, depths = power_laws(400)
    model = cn.fit(adata, "scnorm", n_cells=n_cells, log=False)
    assert model.genes["group"].tolist() == [1] * 200 + [2] * 200
    assert model.info["conditions"]["n_cells_fitted"].item() == min(n_cells, 400)
    scaled = dense(model.transform(adata))
    for genes in (slice(200), slice(200, None)):
        assert abs(np.polyfit(np.log(depths), np.log(scaled[:, genes].mean(axis=1)), 1)[0]) < 0.05


@pytest.mark.parametrize(
    "options",
    [{}, {"condition_key": "condition", "spike_ins": "spike_in_molecules"}, {"n_cells": 50}],
)
def test_the_order_of_cells_and_genes_changes_nothing(plate, options):
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(plate.n_obs), rng.permutation(plate.n_vars)
    shuffled = values(plate[rows, columns].copy(), **options)
    np.testing.assert_allclose(shuffled, values(plate, **options)[rows][:, columns], rtol=2e-7)


def test_filtered_genes_are_scaled_by_depth_and_flagged(plate):
    cn.pp.scnorm(plate, log=False, min_expression=3)
    counts = dense(plate.X).astype(float)
    medians = np.nanmedian(np.where(counts > 0, counts, np.nan), axis=0)
    filtered, totals = (medians < 3) | ((counts > 0).sum(axis=0) < 10), counts.sum(axis=1)
    np.testing.assert_array_equal(plate.var["scnorm_by_depth"], filtered)
    by_depth = counts[:, filtered] * (np.median(totals) / totals)[:, None]
    np.testing.assert_allclose(dense(plate.layers["scnorm"])[:, filtered], by_depth, rtol=1e-6)


@pytest.mark.parametrize("n_groups", [None, 1])
def test_no_gene_of_umi_data_comes_back_raw(n_groups):
    adata = dataset("mixology_celseq2")
    with pytest.warns(cn.CellnormWarning) as caught:
        cn.pp.scnorm(adata, log=False, n_groups=n_groups)
    assert any("deep read counts. The data has 26%" in str(each.message) for each in caught)
    changed = (abs(adata.layers["scnorm"] - adata.X) > 1e-4).getnnz(axis=0)
    assert (changed > 0)[adata.X.getnnz(axis=0) > 0].all()


def test_sparse_counts_are_refused_and_pointed_to_scran():
    adata = cn.datasets.simulate(300, 3000, depth=500)
    with pytest.raises(cn.InputError, match=r"too sparse.*scran"):
        cn.pp.scnorm(adata)
    assert "scnorm" not in adata.uns


def test_pbmc3k_is_refused():
    with pytest.raises(cn.InputError, match="75% of the non-zero counts"):
        cn.pp.scnorm(dataset("pbmc3k"), n_cells=2700)


def test_shallow_counts_get_a_warning_then_a_capped_search_and_its_best_fit():
    adata = cn.datasets.simulate(100, 4000, depth=6000)
    with pytest.warns(cn.CellnormWarning) as caught:
        model = cn.fit(adata, "scnorm", threshold=1e-4)
    first, second = (str(each.message) for each in caught if "empty" not in str(each.message))
    assert "made for deep read counts" in first
    assert "1 to 25 groups: the search did not converge" in second
    worst = model.info["search"].groupby("n_groups")["mode"].agg(lambda modes: modes.abs().max())
    (fit,) = model.info["conditions"].itertuples()
    assert (fit.n_groups, fit.converged, len(worst)) == (worst.idxmin(), False, 25)


def test_a_small_condition_is_named_with_its_size_and_the_parameter(plate):
    with pytest.raises(cn.InputError, match=r"'treated' has 3 cells.*min_cells=10"):
        cn.pp.scnorm(plate[:38].copy(), condition_key=["treated"] * 3 + ["control"] * 35)


def test_a_nearly_empty_well_gets_no_wild_factor(plate):
    counts = dense(plate.X)
    counts[0] = 0
    counts[0, np.flatnonzero(np.median(counts, axis=0) == 1)[:7]] = 1
    assert cn.fit(cells(counts), "scnorm").scale_factors().iloc[0].max() < 1


@pytest.mark.parametrize("count_zeros", [False, True])
def test_a_deeper_copy_of_a_condition_is_brought_to_the_same_scale(plate, count_zeros):
    both = cells(sparse.vstack([plate.X, 4 * plate.X]).tocsr(), kind=["x/1"] * 120 + ["y"] * 120)
    scaled = values(both, condition_key="kind", n_groups=1, count_zeros=count_zeros)
    np.testing.assert_allclose(scaled[:120], scaled[120:], rtol=1e-5)


def test_spike_ins_keep_a_global_change_that_all_genes_would_remove():
    adata, _ = power_laws(100)
    adata = cells(np.vstack([adata.X, adata.X]))
    spike_ins, raised = np.arange(400) % 8 == 0, np.arange(200) >= 100
    adata.X = np.round(adata.X * np.where(np.outer(raised, ~spike_ins), 1.25, 1))
    for given, change in ((spike_ins, 1.25), (None, 1)):
        scaled = values(adata, condition_key=raised, spike_ins=given)[:, ~spike_ins]
        ratios = scaled[raised].mean(axis=0) / scaled[~raised].mean(axis=0)
        assert np.median(ratios) == pytest.approx(change, rel=0.03)


def test_spike_ins_may_be_given_in_any_form(plate):
    mask = plate.var["spike"] = plate.var_names.str.startswith("ERCC-")
    plate.var["amount"] = np.where(mask, 2.5, np.nan)
    forms = ["spike_in_molecules", "spike", "amount", mask, mask.tolist(), plate.var_names[mask]]
    first, *others = (
        values(plate, condition_key="condition", n_groups=1, spike_ins=f) for f in forms
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_spike_ins_that_cannot_serve_are_reported(plate):
    few = ["ERCC-00000", "ERCC-00001"]
    with pytest.warns(cn.CellnormWarning, match="fewer than 6"):
        scaled = values(plate, condition_key="condition", n_groups=1, spike_ins=few)
    np.testing.assert_array_equal(scaled, values(plate, condition_key="condition", n_groups=1))
    with pytest.warns(cn.CellnormWarning, match="no effect"):
        values(plate, n_groups=1, spike_ins=few)


def test_each_condition_may_have_its_own_number_of_groups(plate):
    model = cn.fit(plate, "scnorm", condition_key="condition", n_groups={"b": 1, "a": 2})
    assert (model.genes["group_1"].max(), model.genes["group_2"].max()) == (2, 1)


def test_new_cells_beyond_the_fitted_depths_follow_the_groups_slope(plate):
    model = cn.fit(plate, "scnorm", condition_key="condition", n_groups=1, log=False)
    new = plate[[plate.X.sum(axis=1).argmax()]].copy()
    fitted = dense(model.transform(new))
    new.X *= 100
    curves = model.info["curves"].set_index(["condition", "group"])
    slopes = curves["target_slope"]["b"][model.genes["group_2"]].to_numpy()
    np.testing.assert_allclose(dense(model.transform(new)), fitted * 100 ** (1 - slopes), 1e-5)
    new.obs["condition"] = "c"
    with pytest.raises(cn.InputError, match="not fitted to the conditions 'c'"):
        model.transform(new)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spike_ins": ["ERCC-00000", "ERCC-99999"]}, "`spike_ins` names 1 gene.*ERCC-99999"),
        ({"spike_ins": "ercc"}, "`spike_ins` names the column 'ercc'"),
        ({"spike_ins": np.zeros(1260, dtype=bool)}, "`spike_ins` marks no gene"),
        ({"spike_ins": "kind"}, "`spike_ins` must be True"),
        ({"min_expression": 1e4}, "min_expression=10000. SCnorm needs 100"),
        ({"condition_key": "condition", "min_cells": 61}, "'a' has 60 cells"),
        (
            {"condition_key": "condition", "n_groups": {"a": 2}},
            "`n_groups` lacks the condition 'b'",
        ),
        ({"n_groups": 0}, "`n_groups`"),
        ({"n_groups": 2.5}, "`n_groups`"),
        ({"min_cells": 5}, "`min_cells`"),
        ({"quantile": 1}, "`quantile`"),
    ],
)
def test_bad_options_are_named(plate, options, message):
    plate.var["kind"] = "gene"
    with pytest.raises(cn.InputError, match=message):
        cn.pp.scnorm(plate, **options)


def test_too_few_genes_and_equal_totals_are_refused(plate):
    with pytest.raises(cn.InputError, match="of 80 genes"):
        cn.fit(plate[:, :80], "scnorm")
    downsampled = np.random.default_rng(0).multinomial(9000, np.full(300, 1 / 300), 50)
    with pytest.raises(cn.InputError, match="same total"):
        cn.fit(cells(downsampled), "scnorm")


def test_the_command_and_a_lazy_file_give_the_functions_values(
    plate, command, tmp_path, monkeypatch
):
    small_slabs(monkeypatch)
    options = {"condition_key": "condition", "spike_ins": "spike_in_molecules", "n_cells": 50}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    source, output = DATA / "sim_plate.h5ad", tmp_path / "out.h5ad"
    assert command("normalize", "scnorm", source, "-o", output, "--no-log", *flags)[0] == 0
    lazy = cn.fit(open_lazy(source), "scnorm", log=False, **options)
    for found in (anndata.read_h5ad(output).X, lazy.transform(plate)):
        np.testing.assert_allclose(dense(found), values(plate, **options), rtol=1e-6)

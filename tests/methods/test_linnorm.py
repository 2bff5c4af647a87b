import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellnorm as cn
from cellnorm.core.counts import Counts
from cellnorm.io.lazy import open_lazy
from cellnorm.methods.linnorm.shares import Shares
from tests.core.lazy.support import small_slabs
from tests.support import DATA, cells, dataset, dense, expected

CASES = {
    "sim_plate": "linnorm linnorm_lc30 linnorm_spikes linnorm_strength1 "
    "norm_raw norm_spikes norm_xpm",
    "sim_droplet": "linnorm norm_raw norm_xpm",
    "mixology_celseq2": "linnorm linnorm_spikes norm_raw norm_spikes norm_xpm",
    "pbmc3k": "linnorm norm_lc30 norm_xpm",
}
PACKED = ("pbmc3k_cells", "sim_plate_stable_genes", "mixology_celseq2_stable_genes")


def stored(name, case):
    table = expected(f"linnorm/{name}.csv{'.gz' if name in PACKED else ''}")
    return table[table["case"] == case]


def values(adata, **options):
    return dense(cn.fit(adata, "linnorm", **options).transform(adata))


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name, cases in CASES.items() for case in cases.split()]
)
def test_the_reference_is_met_given_its_low_cut(name, case):
    adata = dataset(name)
    summary = stored("sim_summary" if name.startswith("sim") else "summary", case)
    summary = summary.set_index("input").loc[name]
    options = {
        "log": case.startswith("linnorm"),
        "low_cut": summary["low_cut"],
        "median_total": case.endswith("raw"),
        "strength": 1 if case.endswith("strength1") else 0.5,
        "spike_ins": adata.var_names.str.startswith("ERCC-") if case.endswith("spikes") else None,
    }
    if options["log"] and summary["n_stable"] == 100:  # It then searches with its genes unsorted.
        options["multiplier"] = summary["lambda"]
    model = cn.fit(adata, "linnorm", **options)
    assert model.params["min_nonzero"] == summary["min_nonzero"]
    assert model.info["n_candidates"] == summary["n_candidates"]
    if options["log"]:
        assert model.params["multiplier"] == summary["lambda"]
    if options["log"] and "multiplier" not in options:
        assert model.info["objective"] == pytest.approx(summary["objective"], rel=1e-8)
    if options["log"] and adata.X.getnnz(axis=0).all():  # The reference counts empty genes.
        assert model.info["scale"] == pytest.approx(summary["upper_bound"], rel=1e-9)

    genes = stored(f"{name}_stable_genes", case).set_index("gene")["mean_log"]
    assert set(adata.var_names[model.genes["stable"]]) == set(genes.index)
    np.testing.assert_allclose(model.genes["mean_log"][genes.index], genes, atol=1e-8)
    fits, result = stored(f"{name}_cells", case), model.transform(adata)
    np.testing.assert_allclose(model.cells["slope"], fits["slope"], rtol=1e-8)
    np.testing.assert_allclose(model.cells["intercept"], fits["intercept"], atol=1e-8, rtol=0)
    np.testing.assert_allclose(result.astype(float).sum(axis=1).A1, fits["output_total"], 1e-6)
    entries = expected(f"linnorm/{name}_entries.csv.gz")
    at = adata.obs_names.get_indexer(entries["cell"]), adata.var_names.get_indexer(entries["gene"])
    np.testing.assert_allclose(result[at].A1, entries[case], rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "low_cut", "multiplier"),
    [
        ("sim_plate", 0.24, 9490),
        ("sim_droplet", 0.49, 2696),
        ("mixology_celseq2", 0.55, 13157),
        ("pbmc3k", 0.75, 1156),
    ],
)
def test_defaults_give_the_figures_of_an_independent_corrected_version(name, low_cut, multiplier):
    params = cn.fit(dataset(name), "linnorm").params
    assert (params["low_cut"], params["multiplier"]) == (low_cut, multiplier)


@given(st.integers(0, 1000), st.floats(0, 9), st.sampled_from([1.0, 0.37]))
def test_condensed_shares_give_the_moments_of_the_values(seed, exponent, unit):
    rng = np.random.default_rng(seed)
    counts = unit * rng.poisson(rng.lognormal(2, 2, (40, 1)) * rng.lognormal(1, 1, (40, 30)))
    counts = counts.astype(np.float32).astype(float)
    shares = Shares.of(Counts(counts, assume_counts=True), np.arange(30))
    logs = pd.DataFrame(counts).replace(0, np.nan).div(counts.sum(axis=1), axis=0)
    logs = np.log1p(10**exponent * logs)
    deviations = logs - logs.mean()
    direct = [logs.mean(), (deviations**2).sum(), (deviations**3).sum()]
    np.testing.assert_allclose(shares.log1p_moments(10**exponent), direct, rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("name", ["sim_plate", "sim_droplet"])
def test_the_order_of_cells_and_genes_changes_nothing(name, log):
    adata, rng = dataset(name), np.random.default_rng(0)
    columns = rng.permutation(adata.n_vars)
    for rows in (rng.permutation(adata.n_obs), np.argsort(adata.X.sum(axis=1).A1)):
        shuffled = values(adata[rows, columns].copy(), log=log)
        np.testing.assert_allclose(shuffled, values(adata, log=log)[rows][:, columns], rtol=2e-7)


def test_empty_genes_do_not_move_the_others(plate):
    padded = cells(np.pad(dense(plate.X), [(0, 0), (0, 5000)]))
    np.testing.assert_allclose(values(padded)[:, : plate.n_vars], values(plate), rtol=2e-7)


def test_strength_zero_only_divides_by_the_total(plate):
    counts = dense(plate.X).astype(float) * np.random.default_rng(0).choice([1, 1.25], plate.shape)
    shares = counts / counts.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(values(cells(counts), strength=0, log=False), 1e6 * shares, 1e-6)


def test_full_strength_undoes_a_power_law():
    rng = np.random.default_rng(0)
    profile, powers = rng.lognormal(6, 1, 800), rng.uniform(0.8, 1.25, (60, 1))
    adata = cells(np.round((profile * rng.lognormal(0, 0.02, (60, 800))) ** powers))
    slopes = cn.fit(adata, "linnorm", strength=1, low_cut=0.05).cells["slope"]
    np.testing.assert_allclose(slopes * powers.ravel(), powers.mean(), rtol=0.01)


def test_an_objective_without_a_minimum_gives_the_scale_and_a_warning():
    # The logarithms lean right and spread with the mean. A smaller multiplier worsens both.
    rng, levels = np.random.default_rng(0), np.linspace(3, 8, 800)
    adata = cells(np.round(np.exp(levels + levels / 20 * rng.exponential(size=(200, 800)))))
    with pytest.warns(cn.CellnormWarning, match="no minimum"):
        model = cn.fit(adata, "linnorm")
    assert model.params["multiplier"] == model.info["scale"]


def test_lambda_does_not_jump_between_small_samples_of_umi_data():
    adata, rng = dataset("pbmc3k"), np.random.default_rng(0)
    samples = [adata[rng.choice(adata.n_obs, 80, replace=False)] for _ in range(8)]
    found = [cn.fit(sample, "linnorm").params["multiplier"] for sample in samples]
    assert max(found) < 10 * min(found)


@pytest.mark.parametrize("n_stable_seen", [0, 5])
def test_a_cell_that_cannot_be_fitted_is_only_divided_by_its_total(plate, n_stable_seen):
    stable, counts = cn.fit(plate, "linnorm").genes["stable"].to_numpy(), dense(plate.X)
    counts[0] = 0
    counts[0, np.argsort(counts.sum(axis=0))[:20]] = 30
    counts[0, np.flatnonzero(stable)[:n_stable_seen]] = 7
    adata = cells(counts)
    with pytest.warns(cn.CellnormWarning, match="1 cell had no usable fit"):
        cn.pp.linnorm(adata, log=False, low_cut=0.3)
    assert adata.obs["linnorm_unfitted"].tolist() == [True] + [False] * 119
    result = dense(adata.layers["linnorm"])
    np.testing.assert_allclose(result[0], 1e6 * counts[0] / counts[0].sum(), rtol=1e-6)


def test_under_100_candidates_are_all_used(plate):
    linear = cn.fit(plate, "linnorm", log=False, low_cut=0.93)
    assert linear.info["n_stable"] == linear.info["n_candidates"] < 100
    assert np.isfinite(linear.transform(plate).data).all()
    with pytest.warns(cn.CellnormWarning, match="too few to search"):
        logged = cn.fit(plate, "linnorm", low_cut=0.93)
    assert logged.params["multiplier"] == np.median(plate.X.sum(axis=1).A1)


def test_too_few_spike_ins_are_left_out_with_a_warning(plate):
    with pytest.warns(cn.CellnormWarning, match="`spike_ins`.*not used"):
        result = values(plate, spike_ins=["ERCC-00000", "ERCC-00001"])
    np.testing.assert_array_equal(result, values(plate))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spike_ins": ["ERCC-00000", "ERCC-99999"]}, "`spike_ins` names 1 gene.*ERCC-99999"),
        ({"strength": 1.5}, "`strength` must be a number from 0 to 1"),
        ({"strength": None}, "`strength`"),
        ({"multiplier": 0}, "`multiplier`"),
        ({"multiplier": 10, "median_total": True}, "can't be combined"),
        ({"low_cut": 0.6, "high_cut": 0.6}, "`low_cut` and `high_cut`"),
    ],
)
def test_bad_options_are_named(plate, options, message):
    with pytest.raises(cn.InputError, match=message):
        cn.pp.linnorm(plate, **options)


def test_too_little_data_is_refused(plate):
    with pytest.raises(cn.InputError, match="has 2 cells"):
        cn.fit(plate[:2], "linnorm")
    with pytest.raises(cn.InputError, match="499 genes"):
        cn.fit(plate[:, :499], "linnorm")
    with pytest.raises(cn.InputError, match="500 genes that are seen"):
        cn.fit(cells(np.pad(dense(plate.X)[:, :300], [(0, 0), (0, 300)])), "linnorm")
    with pytest.raises(cn.InputError, match="of 0 detected genes that vary"):
        cn.fit(cells(np.tile(np.arange(1, 601), (20, 1))), "linnorm")


def test_the_command_and_a_lazy_file_give_the_functions_values(
    plate, command, tmp_path, monkeypatch
):
    small_slabs(monkeypatch)
    source, output = DATA / "sim_plate.h5ad", tmp_path / "out.h5ad"
    flags = ["--spike-ins", "spike_in_molecules", "--strength", 0.8]
    assert command("normalize", "linnorm", source, "-o", output, *flags)[0] == 0
    options = {"spike_ins": "spike_in_molecules", "strength": 0.8}
    lazy = cn.fit(open_lazy(source), "linnorm", **options)
    for found in (anndata.read_h5ad(output).X, lazy.transform(plate)):
        np.testing.assert_allclose(dense(found), values(plate, **options), rtol=1e-6)

"""The fit, against an exact sampler, the reference, and the truth."""

import numpy as np
import pandas as pd
import pytest

import cellnorm as cn
from cellnorm.core.block import Block
from cellnorm.methods.basics.problem import Problem, Spikes
from tests.methods.basics.support import QUICK, SPIKES, fitted, reference_input, simulated
from tests.support import dataset, expected

CASES = ["a_spikes_reg", "a_spikes_noreg", "a_nospikes_reg", "b_spikes_reg", "mixology_spikes_reg"]


def distances(draws, table, parameter):
    """Return the differences of medians in standard deviations, and the ratios of those."""
    rows, values = table[table["parameter"] == parameter], getattr(draws, parameter)
    centre, spread = rows["median"].to_numpy(), rows["sd"].to_numpy()
    if parameter != "epsilon":
        centre, spread, values = np.log(centre), rows["sd_log"].to_numpy(), np.log(values)
    return np.abs(np.median(values, axis=0) - centre) / spread, values.std(axis=0) / spread


@pytest.mark.parametrize("name", ["a", "b", "mixology"])
def test_prior_means_match_the_reference(name):
    adata, genes = reference_input(name), expected(f"basics/inputs/{name}_genes.csv")
    block = Block.of(adata.X[:, :200])
    totals = adata.X[:, 200:].toarray().sum(axis=1, dtype=float)
    spikes = Spikes(totals, adata.var["spike_in_molecules"].sum())
    for given, column in ((spikes, "prior_mean_spikes"), (None, "prior_mean_nospikes")):
        if column in genes:
            means = Problem.of(block, given, regression=True).prior_mean
            np.testing.assert_allclose(means, genes[column], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_the_sampler_draws_from_the_exact_posterior(case):
    draws, exact = fitted(case).draws(), expected(f"basics/exact_posterior/{case}.csv")
    for parameter in sorted(set(exact["parameter"]) - {"beta", "centre"}):
        distance, ratio = distances(draws, exact, parameter)
        assert distance.max() < 0.3, parameter
        if parameter not in ("theta", "sigma2"):
            assert np.median(distance) < 0.06, parameter
            assert 0.8 < ratio.min() < ratio.max() < 1.25, parameter
    if draws.centres is not None:
        np.testing.assert_allclose(draws.centres, exact.query("parameter == 'centre'")["median"])


@pytest.mark.parametrize(
    "case",
    [
        *("a_spikes_reg_seed1", "a_spikes_reg_seed2", "a_nospikes_reg_seed1"),
        *("a_nospikes_reg_seed2", "a_spikes_noreg", "b_spikes_reg", "mixology_spikes_reg"),
    ],
)
def test_the_posterior_is_near_the_reference(case):
    theirs, draws = expected(f"basics/posterior/{case}.csv"), fitted(case.split("_seed")[0]).draws()
    limits = {"mu": (0.1, 0.5), "delta": (0.1, 0.5), "epsilon": (0.15, 0.5)}
    limits |= dict.fromkeys(("phi", "nu", "size_factor"), (0.2, 0.7))
    for parameter in limits.keys() & set(theirs["parameter"]):
        distance = distances(draws, theirs, parameter)[0]
        worst = np.quantile(distance, 0.95 if parameter == "epsilon" else 1)
        assert np.median(distance) < limits[parameter][0], parameter
        assert worst < limits[parameter][1], parameter


@pytest.mark.parametrize("case", CASES)
def test_the_approximation_is_near_the_exact_posterior(case):
    model, exact = fitted(case, "approximate"), expected(f"basics/exact_posterior/{case}.csv")
    for parameter in sorted({"mu", "delta", "epsilon", "size_factor"} & set(exact["parameter"])):
        distance, ratio = distances(model.draws(), exact, parameter)
        assert np.median(distance) < 0.2, parameter
        assert distance.max() < 0.45, parameter
        if parameter != "size_factor":
            assert 0.8 < ratio.min() < ratio.max() < 1.25, parameter


@pytest.mark.parametrize("spikes", [True, False])
def test_the_two_modes_agree_on_sparse_counts(spikes):
    adata = simulated(150, 500, 1, spikes=spikes, log_mean=-1.0)
    options = SPIKES if spikes else {}
    rough, exact = (
        cn.fit(adata, "basics", inference=i, **options) for i in ("approximate", "mcmc")
    )
    for table, name in (("genes", "mu"), ("genes", "delta"), ("cells", "size_factor")):
        columns = [name, f"{name}_lower", f"{name}_upper"]
        ours = getattr(rough, table)[columns].dropna()
        logs = np.log(ours.assign(exact=getattr(exact, table)[name]).to_numpy().T)
        distance = np.abs(logs[0] - logs[3]) / (logs[2] - logs[1]) * 3.92
        assert np.quantile(distance, 0.95) < 0.25, name


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
@pytest.mark.parametrize(("spikes", "regression"), [(True, True), (True, False), (False, True)])
def test_intervals_cover_the_truth(inference, spikes, regression):
    covered = {}
    for seed in range(3):
        adata = simulated(200, 300, seed, spikes=spikes)
        options = {**(SPIKES if spikes else {}), "regression": regression, "n_warmup": 200}
        model = cn.fit(adata, "basics", inference=inference, **options)
        if not spikes:  # Only the product of the two is defined.
            scale = np.exp(np.log(model.genes["mu"] / adata.var["mu"]).mean())
            adata.var["mu"] *= scale
            adata.obs["size_factor"] /= scale
        for fit, truth in ((model.genes, adata.var), (model.cells, adata.obs)):
            for name in fit.columns.intersection(truth.columns):
                inside = truth[name].between(fit[f"{name}_lower"], fit[f"{name}_upper"])
                covered.setdefault(name, []).extend(inside[truth[name].notna()])
    assert {"mu", "delta", "size_factor"} <= covered.keys()
    for name, inside in covered.items():
        assert 0.92 <= np.mean(inside) <= 0.98, name


def test_the_constraints_hold_in_every_draw():
    np.testing.assert_allclose(fitted("a_spikes_reg").draws().phi.mean(axis=1), 1, rtol=1e-5)
    start = np.log(expected("basics/inputs/a_genes.csv")["start_mu_nospikes"]).mean()
    logs = np.log(fitted("a_nospikes_reg").draws().mu.astype(float))
    np.testing.assert_allclose(logs.mean(axis=1), start, rtol=1e-6)


def test_the_seed_decides_the_draws_and_threads_do_not(monkeypatch):
    monkeypatch.setattr("cellnorm.methods.basics.products._PART_VALUES", 3000)
    runs = []
    for threads, seed in ((1, 0), (3, 0), (1, 1)):
        cn.settings.threads = threads
        runs.append(cn.fit(reference_input("a"), "basics", rng=seed, **SPIKES, **QUICK))
    pd.testing.assert_frame_equal(runs[0].genes, runs[1].genes, check_exact=True)
    np.testing.assert_array_equal(runs[0].draws().s, runs[1].draws().s)
    assert (runs[0].draws().mu != runs[2].draws().mu).mean() > 0.99


def test_only_a_short_chain_is_reported_as_unmixed(recwarn):
    model = cn.fit(reference_input("a"), "basics", **SPIKES)
    assert not [w for w in recwarn if w.category is cn.CellnormWarning]
    assert model.genes["mu_ess"].median() > 700
    assert model.info["mixing"]["most_rhat"].max() < 1.05
    with pytest.warns(cn.CellnormWarning, match="has not mixed.*n_draws"):
        cn.fit(reference_input("a"), "basics", **SPIKES, **QUICK)


def test_the_default_picks_by_size_and_records_it(monkeypatch):
    adata = reference_input("a")
    cn.pp.basics(adata, **SPIKES, **QUICK)
    assert adata.uns["basics"]["params"]["inference"] == "mcmc"
    monkeypatch.setattr("cellnorm.methods.basics.inference._MOST_SAMPLED_VALUES", 1000)
    cn.pp.basics(adata, **SPIKES)
    assert adata.uns["basics"]["params"]["inference"] == "approximate"


@pytest.mark.parametrize("spikes", [True, False])
def test_cells_outside_the_sample_get_good_size_factors(spikes):
    adata, options = simulated(900, 300, 2, spikes=spikes), SPIKES if spikes else {}
    whole = cn.fit(adata, "basics", inference="approximate", **options).cells
    sampled = cn.fit(adata, "basics", n_cells=400, **options).cells
    assert whole["fitted"].all()
    assert sampled["fitted"].sum() == 400
    ratios = np.log(sampled["size_factor"] / whole["size_factor"])
    assert ratios.std() < 0.01  # A factor's own uncertainty is about 0.05.
    assert np.ptp(ratios.groupby(sampled["fitted"]).mean()) < 0.003


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
def test_groups_are_put_on_one_scale(inference):
    adata = simulated(160, 300, 3, spikes=False)
    adata.obs["kind"] = np.where(np.arange(160) < 100, "deep", "NK/T")
    counts = adata.X.toarray()
    counts[100:] = np.random.default_rng(0).binomial(counts[100:].astype(int), 0.3)
    adata.X = counts
    cn.pp.basics(adata, groupby="kind", inference=inference, log=False, n_draws=200, n_warmup=100)
    means = adata.to_df("basics").groupby(adata.obs["kind"]).mean()
    assert (means.loc["NK/T"] / means.loc["deep"]).median() == pytest.approx(1, abs=0.08)
    assert list(adata.uns["basics"]["info"]["groups"]["group"]) == ["NK/T", "deep"]
    for column, group in (("basics_group1_mu", "NK/T"), ("basics_group2_mu", "deep")):
        assert (adata.var[column] / means.loc[group]).median() == pytest.approx(1, abs=0.03)


def test_size_factors_track_known_amounts_of_rna():
    adata = dataset("rnamix_celseq2")
    adata = adata[adata.obs["mix"] == adata.obs["mix"].mode()[0]]
    adata = adata[:, adata.X.getnnz(axis=0) > 0]
    # Only the sum of the amounts matters, and only to the scale.
    amounts = adata.var_names.str.startswith("ERCC-") * 100.0
    model = cn.fit(adata, "basics", spike_ins=amounts, inference="approximate")
    assert np.corrcoef(np.log(model.cells["phi"]), np.log(adata.obs["rna_amount"]))[0, 1] > 0.9

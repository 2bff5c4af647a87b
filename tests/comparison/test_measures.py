import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import cellnorm as cn
from cellnorm.comparison import given as controls
from cellnorm.comparison import structure
from cellnorm.comparison.cells import Cells
from cellnorm.comparison.design import Design
from cellnorm.comparison.thinning import Thinning, called
from cellnorm.core.dataset import Dataset
from cellnorm.reduction.neighbours import graph_clusters, nearest_neighbours
from tests.support import dense

seeds = st.integers(0, 10**6)


@pytest.fixture
def logged(droplet):
    counts = dense(droplet.X).astype(float)
    totals = counts.sum(axis=1)
    values = np.log1p(counts / totals[:, None] * np.median(totals))
    return pd.DataFrame(values, droplet.obs_names, droplet.var_names), np.log(totals)


@given(seeds, st.integers(5, 700), st.integers(1, 4))
def test_neighbours_are_exact(seed, n_points, k):
    points = np.random.default_rng(seed).normal(1e3, size=(n_points, 5)).astype(np.float32)
    wanted = NearestNeighbors(n_neighbors=k).fit(points.astype(float)).kneighbors()[1]
    np.testing.assert_array_equal(np.sort(nearest_neighbours(points, k)), np.sort(wanted))


def test_graph_clusters_find_separate_groups_largest_first():
    truth = np.repeat([2, 0, 1], [30, 50, 40])
    points = np.random.default_rng(0).normal(size=(120, 10)) + 20 * truth[:, None]
    np.testing.assert_array_equal(graph_clusters(nearest_neighbours(points, 25), 0), truth)


@given(seeds, st.integers(1, 6), st.integers(1, 6))
def test_adjusted_rand_matches_scikit_learn(seed, n_first, n_second):
    rng = np.random.default_rng(seed)
    first = rng.integers(n_first, size=50)
    second = np.where(rng.random(50) < 0.5, first, 0) % n_second
    assert structure.adjusted_rand(first, second) == pytest.approx(
        adjusted_rand_score(first, second)
    )


@given(st.lists(st.floats(0, 1).map(lambda p: p**4), min_size=1, max_size=40))
def test_calls_match_scipy(p_values):
    adjusted = stats.false_discovery_control(p_values)
    np.testing.assert_array_equal(called(np.array(p_values)), adjusted <= 0.05)


@pytest.mark.parametrize("method", ["shifted_log", "pearson_residuals"])
def test_the_tests_after_thinning_match_scipy(small, method):
    from anndata import AnnData

    rng = np.random.default_rng(0)
    thinning = Thinning.of(Cells.draw(Dataset.of(small), 1000, rng), rng)
    kept, half = thinning.cells.totals / dense(small.X).sum(axis=1), thinning.thinned
    assert (kept[~half] == 1).all()
    assert kept[half].mean() == pytest.approx(0.5, abs=0.01)

    adata = AnnData(thinning.cells.block.csr().copy())
    model, genes = cn.fit(adata, method), np.flatnonzero(dense(adata.X).any(axis=0))
    values = dense(model.transform(adata))[:, genes].astype(float)
    ranks = stats.mannwhitneyu(values[half], values[~half], use_continuity=False)
    with np.errstate(all="ignore"):
        welch = stats.ttest_ind(values[half], values[~half], equal_var=False)
    np.testing.assert_allclose(thinning.rank_test(model, genes), ranks.pvalue, rtol=1e-8)
    np.testing.assert_allclose(thinning.t_test(model, genes), welch.pvalue, rtol=1e-6)


def test_thinning_fools_raw_counts_and_not_shuffled_ones(compared):
    calls = compared.table["false_differences_t"]
    assert calls["shuffled"] <= 2
    assert calls["shifted_log"] < 0.2 * calls["no_normalization"]


def test_shuffling_keeps_each_genes_values_and_breaks_their_ties(droplet, logged):
    cells = Cells.draw(Dataset.of(droplet), 1000, np.random.default_rng(0))
    values = controls.shuffled(cells, 0).output().dense(cells.block)
    np.testing.assert_allclose(np.sort(values, axis=0), np.sort(logged[0], axis=0), rtol=1e-5)
    common = np.argsort(values.mean(axis=0))[-200:]
    assert np.corrcoef(values[:, common].T)[np.triu_indices(200, 1)].std() < 1.1 / np.sqrt(600)


def test_gene_measures_match_a_dense_computation(compared, droplet, logged):
    own = compared.by_gene.loc["shifted_log"]
    values, depth = logged[0][own.index], pd.Series(logged[1], logged[0].index)
    np.testing.assert_allclose(own["variance"], values.var(ddof=0), rtol=1e-4)
    types = droplet.obs["cell_type"]
    inside = [x - x.groupby(types, observed=True).transform("mean") for x in (values, depth)]
    np.testing.assert_allclose(own["depth_correlation"], inside[0].corrwith(inside[1]), atol=1e-5)

    squares = (values - values.mean())[own["mean_count"].nlargest(200).index] ** 2
    fifths = pd.qcut(depth.rank(method="first"), 5, labels=False)
    shares = (squares.groupby(fifths).sum() / squares.sum()).mean(axis=1)
    np.testing.assert_allclose(compared.variance_by_depth["shifted_log"], shares, rtol=1e-4)

    t = stats.ttest_ind(values[types == "B"], values[types != "B"], equal_var=False).statistic
    listed = compared.markers.query("method == 'shifted_log' and group == 'B'")["gene"]
    assert list(listed) == list(values.columns[np.argsort(-t)[:20]])


def test_the_embedding_is_that_of_the_public_functions(compared, droplet):
    cn.pp.scran(droplet)
    cn.pp.highly_variable_genes(droplet, "scran")
    cn.pp.pca(droplet, "scran", n_comps=15)
    np.testing.assert_allclose(compared.embeddings["scran"], droplet.obsm["X_pca"], atol=1e-3)
    neighbours = NearestNeighbors(n_neighbors=30).fit(compared.embeddings["no_normalization"])
    types = droplet.obs["cell_type"].to_numpy()
    same = pd.Series((types[neighbours.kneighbors()[1]] == types[:, None]).mean(axis=1))
    found = compared.by_label.loc["no_normalization", "label_purity"]
    np.testing.assert_allclose(found, same.groupby(types).mean()[found.index], atol=1e-3)


def test_depth_explained_recovers_a_known_share():
    rng = np.random.default_rng(0)
    scores, groups = rng.normal(size=(20000, 15)), rng.integers(4, size=20000)
    depth = scores[:, 0] + np.sqrt(3) * rng.normal(size=20000) + 5 * groups
    scores[:, 1] += 9 * groups  # Between groups, which must not count.
    assert structure.depth_explained(scores, np.exp(depth), groups) == pytest.approx(0.25, abs=0.02)


def test_mixing_is_one_by_chance_and_zero_when_apart():
    rng = np.random.default_rng(0)
    labels, samples = rng.integers(2, size=900), rng.choice(3, 900, p=[0.7, 0.2, 0.1])
    points = rng.normal(size=(900, 3)) + 30 * labels[:, None]
    together, apart = (nearest_neighbours(points + gap * samples[:, None], 20) for gap in (0, 90))
    assert structure.mixing(together, labels, samples).mean() == pytest.approx(1, abs=0.04)
    assert structure.mixing(apart, labels, samples).mean() == 0
    assert np.isnan(structure.mixing(together, labels, labels)).all()


def test_totals_after_normalization(compared):
    totals = compared.by_cell["total"]
    np.testing.assert_allclose(totals["shifted_log"], np.median(compared.cells.totals), rtol=1e-5)
    assert totals["pearson_residuals"].isna().all()


def test_size_factors_are_centred_and_those_of_samples_are_set_apart(compared, droplet):
    checks = compared.checks
    np.testing.assert_allclose(np.log(checks.size_factors).mean(), 0, atol=1e-12)
    assert stats.spearmanr(checks.size_factors["scran"], droplet.obs["true_size_factor"])[0] > 0.97
    rho = stats.spearmanr(checks.size_factors[["scran", "psinorm"]])[0]
    assert checks.factor_correlation.loc["scran", "psinorm"] == pytest.approx(rho)
    assert (
        checks.per_sample
        == ["clts"]
        == [compared.by_purpose["method"]["Comparing absolute levels"]]
    )
    assert "clts" not in checks.disputed_cells


def test_a_dominant_gene_is_found_and_sways_totals_more_than_pools(droplet):
    counts = dense(droplet.X)
    counts[::10, 7] = counts[::10].sum(axis=1)
    droplet.X = counts
    checks = cn.tl.compare(droplet, ["shifted_log", "scran"], n_splits=2).checks
    assert checks.dominance.genes.index[0] == droplet.var_names[7]
    assert checks.dominance.genes["largest_share"].iloc[0] == pytest.approx(0.5, abs=0.02)
    moved = checks.dominance.changes.iloc[::10].median()
    assert moved["shifted_log"] == pytest.approx(0.5**0.9, abs=0.03)
    assert abs(np.log(moved["scran"])) < abs(np.log(moved["shifted_log"]))


def test_pools_and_slopes_are_sound_where_the_model_holds(compared, droplet):
    pools, slopes = compared.checks.pools, compared.checks.slopes
    assert pools.changes.shape == (600, 4)
    assert (np.log(pools.changes).std() > 0).all()
    assert (np.log(pools.changes).std() < 0.15).all()
    assert slopes.genes["slope"].median() == pytest.approx(1, abs=0.1)
    assert slopes.genes["slope"].std() > 0.05  # Free, where the default flavour fixes them.
    cn.pp.sctransform(droplet, flavor="v1")
    deepest = np.argsort(compared.cells.totals, kind="stable")[-60:]
    abundant = slopes.genes["mean_count"].nlargest(len(slopes.genes) // 3).index
    mean = droplet[deepest, abundant].layers["sctransform"].mean()
    assert slopes.residuals["Abundant"].iloc[-1] == pytest.approx(mean, abs=0.003)
    assert compared.checks.count_depth["no_normalization"]["slope"].median() > 0.6
    assert abs(compared.checks.count_depth["shifted_log"]["slope"].median()) < 0.4


def test_the_marker_check_is_the_public_one(compared, droplet):
    pd.testing.assert_frame_equal(
        compared.checks.marker_flips, cn.tl.check_markers(droplet, sample_key="sample")
    )


def test_depth_that_follows_the_design_is_reported():
    rng = np.random.default_rng(0)
    deep, other = rng.integers(2, size=(2, 400))
    totals = 1000 * rng.lognormal(0, 0.2, 400) * 2.0**deep
    totals[:2] = 5, 10**5
    groups = {
        "label": pd.Categorical(other.astype(str)),
        "sample": pd.Categorical(deep.astype(str)),
    }
    design = Design.of(totals, pd.RangeIndex(400), groups)
    assert list(np.flatnonzero(design.cells["extreme"])) == [0, 1]
    (warning,) = design.warnings()
    assert warning.startswith("Depth is confounded with the samples: '1' has 2.")
    assert design.confounding["fold"]["sample"] == pytest.approx(2, abs=0.15)

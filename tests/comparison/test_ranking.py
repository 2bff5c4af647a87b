import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import cellnorm as cn
from cellnorm.comparison.candidates import CONTROLS
from cellnorm.comparison.cells import Cells
from cellnorm.comparison.holdout import Half, beats
from cellnorm.comparison.ranking import ranking
from cellnorm.core.dataset import Dataset
from cellnorm.methods.table import method_names
from tests.support import dataset, dense

QUICK = ["shifted_log", "psinorm", "pearson_residuals"]


def all_cells(adata):
    return Cells.draw(Dataset.of(adata), 10**6, np.random.default_rng(0))


def thinned(adata, shares):
    adata = adata.copy()
    kept = np.random.default_rng(0).binomial(dense(adata.X).astype(int), shares[:, None])
    adata.X = sparse.csr_matrix(kept.astype(np.float32))
    return adata


def test_every_registered_method_is_listed_best_first(compared):
    table = compared.table
    assert set(table.index) == {*method_names(), *CONTROLS}
    assert table["score"].dropna().is_monotonic_decreasing
    assert not (table["status"] == "failed").any()
    assert table.index[0] == compared.best
    assert table["used_labels"].to_dict() == {name: name == "clts" for name in table.index}


def test_neither_control_wins_and_every_method_beats_the_shuffled_one(compared):
    scores = compared.table["score"]
    assert scores[list(CONTROLS)].max() < scores[compared.best]
    assert scores["shuffled"] == scores.min() == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("spread", [1.0, 3.0])
def test_wide_differences_in_depth_do_not_help_raw_counts(spread):
    adata = cn.datasets.simulate(500, 1000, n_types=4, depth=2000)
    adata = thinned(adata, np.exp(np.random.default_rng(1).uniform(-spread, 0, 500)))
    table = cn.tl.compare(adata, QUICK, n_splits=2).table
    assert table["score"].idxmax() not in CONTROLS
    assert not table["flagged"].iloc[0]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("rnamix_celseq2", "mix"),
        ("mixology_celseq2", "cell_type"),
        ("kang_ifnb", "cell_type"),
        ("pbmc3k", "cell_type"),
    ],
)
def test_without_labels_the_top_method_is_near_the_best_by_true_labels(name, key):
    from sklearn.neighbors import NearestNeighbors

    adata = dataset(name)
    labels = pd.factorize(adata.obs.pop(key))[0]
    # The two slow fits are left to benchmarks/suites/compare.py.
    found = cn.tl.compare(adata, set(method_names()) - {"scnorm", "basics"}, n_splits=2)
    purity = {}
    for method, scores in found.embeddings.items():
        neighbours = NearestNeighbors(n_neighbors=30).fit(scores).kneighbors()[1]
        purity[method] = (labels[neighbours] == labels[:, None]).mean()
    assert max(purity.values()) - purity[found.best] <= 0.03
    assert found.table["score"].idxmax() not in CONTROLS


def test_cells_of_one_kind_get_no_recommendation():
    adata = cn.datasets.simulate(400, 800, n_types=1)
    found = cn.tl.compare(thinned(adata, np.geomspace(0.1, 1, 400)), QUICK)
    assert found.inconclusive
    assert found.best not in CONTROLS
    assert "No clear winner" in str(found)


def test_the_scores_follow_their_formulas(small):
    one, other = Half.pair(all_cells(small), np.random.default_rng(0))
    seen, held = dense(one.seen.block.csr()), dense(other.seen.block.csr()).astype(float)
    np.testing.assert_array_equal(seen + held, dense(small.X))
    assert seen.sum() / small.X.sum() == pytest.approx(0.5, abs=0.01)

    totals, held = held.sum(axis=1, keepdims=True), held[:, held.any(axis=0)]
    shares = held.sum(axis=0) / held.sum()
    neighbours = (np.arange(160)[:, None] + np.arange(1, 6)) % 160
    mu = totals * shares
    residuals = np.clip((held - mu) / np.sqrt(mu + mu**2 / 2), -3, 3)
    residuals -= residuals.mean(axis=0)
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True)
    cosines = np.take_along_axis(residuals @ residuals.T, neighbours, axis=1).mean(axis=1)
    np.testing.assert_allclose(one.scores(neighbours), cosines, atol=1e-6)

    predicted = totals * ((held / totals)[neighbours].mean(axis=1) + 0.1 * shares) / 1.1
    full, null = (stats.nbinom.logpmf(held, 2, 2 / (2 + m)).sum() for m in (predicted, mu))
    assert one.likelihood_gain(neighbours) == pytest.approx((full - null) / 160, rel=1e-4)


def test_fractions_are_rounded_without_bias(small):
    small.X = small.X.copy()
    small.X.data += np.random.default_rng(1).uniform(0, 0.6, small.X.nnz).astype(np.float32)
    molecules = all_cells(small).molecules(np.random.default_rng(0))
    assert molecules.sum() == pytest.approx(small.X.sum(), rel=0.003)


def test_equal_methods_are_seldom_called_apart():
    rng = np.random.default_rng(0)

    def scores():
        return rng.normal(size=(3, 1)) * 0.05 + rng.normal(size=200) + rng.normal(size=(3, 200))

    assert np.mean([beats(scores(), scores()) for _ in range(500)]) < 0.04
    assert np.mean([beats(scores() + 0.6, scores()) for _ in range(500)]) > 0.95


def test_a_method_that_does_not_beat_a_control_is_flagged():
    noise = np.random.default_rng(0).normal(size=(5, 3, 300))
    levels = {"good": 3, "twin": 3, "poor": 1, "no_normalization": 2, "shuffled": 0}
    table = ranking(
        {name: level + own for (name, level), own in zip(levels.items(), noise, strict=True)}
    )
    assert list(table.index[2:]) == ["no_normalization", "poor", "shuffled"]
    assert list(table["status"]) == ["best", "tied", "control", "behind", "control"]
    assert list(table.index[table["flagged"]]) == ["poor"]

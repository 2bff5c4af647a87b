import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import cellnorm as cn
from cellnorm.core.block import Block
from cellnorm.methods.scran import pools
from tests.support import cells, dataset, dense, expected

TEACHING = np.array([[10, 4, 20, 8], [10, 4, 20, 8], [5, 2, 10, 4], [0, 0, 40, 0], [0, 1, 0, 0]]).T


def factors(adata, **options):
    return cn.fit(adata, "scran", **options).size_factors


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("sim_droplet", "sim_droplet.csv"),
        ("sim_plate", "sim_plate.csv"),
        ("mixology_celseq2", "mixology_celseq2.csv"),
        ("pbmc3k", "pbmc3k.csv.gz"),
    ],
)
def test_matches_scuttle(name, file):
    adata, reference = dataset(name), expected(f"scran/{file}")
    adata = adata[:, ~adata.var_names.str.startswith("ERCC-")].copy()
    runs = {"no_clusters": {"clusters": False}}
    for label in ("cell_type", "quick_cluster", "condition"):
        if f"by_{label}" in reference:
            runs[f"by_{label}"] = {"clusters": reference[label].to_numpy()}
    if name == "pbmc3k":
        runs["max_cluster_size_1000"] = {"clusters": False, "max_cluster_size": 1000}
    assert len(runs) > 1
    for column, options in runs.items():
        np.testing.assert_allclose(
            factors(adata, **options), reference[column], 1e-9, err_msg=column
        )


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("by_small_clusters", {"clusters": "small"}),
        ("min_mean_1", {"min_mean": 1}),
        ("sizes_20_40_60", {"sizes": [60, 20, 40]}),
        ("max_cluster_size_100", {"max_cluster_size": 100}),
        ("ref_last", {"ref_cluster": "D"}),
        ("first_1000_genes", {"mask_var": np.arange(1500) < 1000}),
        ("scaling_true", {"size_factors": "true_size_factor"}),
    ],
)
def test_options_match_scuttle(droplet, column, options):
    reference = expected("scran/sim_droplet.csv")
    droplet.obs["small"] = reference["with_small_clusters"].to_numpy()
    result = factors(droplet, **{"clusters": "cell_type", **options})
    np.testing.assert_allclose(result, reference[column], rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"sizes": [2, 3]}, [0.9523807, 0.3809524, 1.9047623, 0.7619046]),
        ({"sizes": [2]}, [0.7699560, 0.4079195, 2.2061598, 0.6159648]),
        ({}, [0.6849315, 0.3013699, 2.4657534, 0.5479452]),
    ],
)
def test_teaching_example(options, truth):
    np.testing.assert_allclose(factors(cells(TEACHING), min_mean=0, **options), truth, atol=1e-7)


def test_non_positive_factors_are_repaired_flagged_and_counted(droplet):
    counts = droplet.X.toarray()
    counts[:20, 60:] = 0
    droplet.X = sparse.csr_matrix(counts)
    reference = expected("scran/sim_droplet_damaged.csv")
    with pytest.warns(cn.CellnormWarning, match="7 cells had no positive factor.*filter"):
        cn.pp.scran(droplet, clusters=False)
    result, bad = droplet.obs["scran_size_factor"].to_numpy(), reference["positive_false"] <= 0
    np.testing.assert_array_equal(droplet.obs["scran_repaired"], bad)
    np.testing.assert_allclose(result[bad], reference["positive_true"][bad], rtol=1e-4)
    np.testing.assert_allclose(result[~bad], reference["positive_true"][~bad], rtol=1e-7)
    assert droplet.obs["scran_suspect"].iloc[result.argmin()]


def test_a_cluster_that_cannot_be_rescaled_falls_back_on_totals():
    counts = np.random.default_rng(0).poisson(5, (130, 200))
    counts[100:, 30:] = 0
    adata = cells(counts, group=["deep"] * 100 + ["NK/T"] * 30)
    with pytest.warns(cn.CellnormWarning, match="'NK/T' share too few genes"):
        result = factors(adata, clusters="group")
    assert result[100:].mean() / result[:100].mean() == pytest.approx(30 / 200, rel=0.1)


def test_cells_too_shallow_to_pool_follow_their_totals():
    counts = np.random.default_rng(0).poisson(0.01, (60, 2000))
    with pytest.warns(cn.CellnormWarning, match="too shallow"):
        result = factors(cells(counts))
    np.testing.assert_allclose(result, counts.sum(1) / counts.sum(1).mean())


def test_own_clusters_beat_totals_and_no_clusters(droplet):
    def error(estimate):
        return np.std(np.log(estimate / droplet.obs["true_size_factor"]))

    model = cn.fit(droplet, "scran")
    assert model.cells["cluster"].value_counts().min() >= 100
    assert error(model.size_factors) < error(factors(droplet, clusters=False)) < 0.05
    assert error(dense(droplet.X).sum(axis=1)) > 0.07


def test_own_clusters_agree_with_quick_cluster():
    reference = expected("scran/pbmc3k.csv.gz")["by_quick_cluster"]
    result = factors(dataset("pbmc3k"))
    assert np.median(np.abs(result / reference - 1)) < 0.05
    assert np.corrcoef(np.log(result), np.log(reference))[0, 1] > 0.97


def test_layer_is_log_of_counts_over_factors(droplet):
    cn.pp.scran(droplet, clusters="cell_type")
    scaled = dense(droplet.X) / droplet.obs["scran_size_factor"].to_numpy()[:, None]
    np.testing.assert_allclose(dense(droplet.layers["scran"]), np.log1p(scaled), rtol=1e-6)


def test_weak_designs_are_named(droplet):
    with pytest.warns(cn.CellnormWarning, match="common divisor"):
        factors(droplet, clusters=False, sizes=[20, 40, 60])
    labels = np.where(np.arange(600) == 0, "alone", "rest")
    with pytest.warns(cn.CellnormWarning, match="'alone' have fewer cells"):
        assert (factors(droplet, clusters=labels) > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": "typo"}, "'typo', which obs lacks.*'cell_type'"),
        ({"clusters": [None] + ["a"] * 599}, "no label for 1 cell"),
        ({"clusters": "cell_type", "ref_cluster": "Z"}, "'Z'; the clusters are 'A'"),
        ({"sizes": [21, 21]}, "distinct"),
        ({"min_mean": -1}, "min_mean"),
        ({"size_factors": np.zeros(600)}, "not a positive number"),
    ],
)
def test_bad_options(droplet, options, message):
    with pytest.raises(cn.InputError, match=message):
        factors(droplet, **options)


@given(
    seed=st.integers(0, 2**32),
    n_cells=st.integers(2, 40),
    n_genes=st.integers(1, 60),
    mean=st.sampled_from([0.03, 0.3, 5]),
)
def test_pool_medians_are_exact_despite_ties_and_zeros(seed, n_cells, n_genes, mean):
    counts = np.random.default_rng(seed).poisson(mean, (n_cells, n_genes))
    block, sizes = Block.of(counts), np.unique([1, n_cells // 2, n_cells])
    ratios = block.data.astype(np.int64) << 40
    result = pools._pool_medians(ratios, block.indices, block.indptr, n_genes, sizes, 0, n_cells)
    truth = [
        [np.median(np.roll(counts, -start, axis=0)[:size].sum(axis=0)) for start in range(n_cells)]
        for size in sizes
    ]
    np.testing.assert_array_equal(result / 2**40, truth)

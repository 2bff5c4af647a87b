import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cellnorm as cn
from tests.support import cells, dataset, dense, expected

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}
DATA = pytest.mark.parametrize("name", ["sim_droplet", "kang_ifnb"])


def sized(table, n_cells=10):
    """Return cells whose totals are `table[sample][type]`."""
    rows = [(s, t, size) for s, own in table.items() for t, size in own.items()] * n_cells
    samples, types, sizes = zip(*rows, strict=True)
    counts = np.c_[np.array(sizes) - 30, np.full(len(rows), 30)]
    return cells(counts, sample=list(samples), cell_type=list(types))


def slopes(adata, **options):
    return cn.fit(adata, "clts", **{**KEYS, **options}).info["samples"]["slope"]


@DATA
def test_sizes_and_lines_match_the_reference_for_every_baseline(name):
    adata = dataset(name)
    for baseline, truth in expected(f"clts/{name}_samples.csv").groupby("baseline"):
        plain, shifted = (
            cn.fit(adata, "clts", **KEYS, baseline=baseline, shift=shift).info
            for shift in (False, True)
        )
        own, lines = (info["samples"].loc[truth["sample"]] for info in (plain, shifted))
        assert_allclose(1 / own["slope"], truth["multiplier"], rtol=1e-10)
        assert_allclose(own["correlation"], truth["pearson"], rtol=1e-10)
        assert_allclose(lines["slope"], truth["slope"], rtol=1e-5)
        assert_allclose(lines["intercept"], truth["intercept"], atol=0.05)
    truth = expected(f"clts/{name}_type_sizes.csv", index_col=[0, 1]).dropna()
    sizes = plain["type_sizes"].set_index(["sample", "cell_type"]).loc[truth.index]
    assert_allclose(sizes[["n_cells", "mean_size"]], truth, rtol=1e-10)


@DATA
def test_values_match_the_reference(name):
    adata = dataset(name)
    cn.pp.clts(adata, **KEYS, log=False)
    cn.pp.clts(adata, **KEYS, log=False, shift=True, key_added="shifted")
    entries = expected(f"clts/{name}_entries.csv")
    rows = adata.obs_names.get_indexer(entries["cell"])
    at = rows, adata.var_names.get_indexer(entries["gene"])
    assert_allclose(np.ravel(adata.layers["clts"][at]), entries["no_shift"], rtol=1e-6)
    surplus = adata.obs["shifted_shift"].to_numpy() / (adata.n_vars + 1)  # It divides by G + 1.
    assert_allclose(adata.layers["shifted"][at] - surplus[rows], entries["with_shift"], rtol=1e-5)
    totals = expected(f"clts/{name}_cells.csv{'.gz' * (name == 'kang_ifnb')}")
    scaled = adata.obs["clts_total_counts"] / adata.obs["clts_size_factor"]
    assert_allclose(scaled, totals["size_no_shift"], rtol=1e-10)
    shifted = adata.layers["shifted"].sum(axis=1, dtype=float) - adata.n_vars * surplus
    assert_allclose(shifted, totals["size_with_shift"], rtol=1e-5)


def test_the_baseline_is_the_reference_s_choice_and_no_sample_is_dropped(droplet):
    assert cn.fit(droplet, "clts", **KEYS).params["baseline"] == "s1"
    strict = cn.fit(droplet, "clts", **KEYS, min_correlation=0.975)
    assert strict.params["baseline"] == "s3"
    fewer = droplet[(droplet.obs["sample"] != "s2") | (droplet.obs["cell_type"] != "A")]
    assert_allclose(slopes(fewer), slopes(droplet), rtol=0.05)


@given(st.lists(st.integers(100, 9000), min_size=1, max_size=6), st.integers(1, 9))
def test_proportional_sizes_give_their_ratio(sizes, depth):
    table = {"a": dict(enumerate(sizes)), "b": {t: depth * s for t, s in enumerate(sizes)}}
    assert_allclose(slopes(sized(table)), [1, depth])


def test_one_large_type_does_not_decide():
    normal = {"T": 1000, "B": 1200, "M": 2500}
    adata = sized({"a": {**normal, "tumour": 15_000}, "b": {**normal, "tumour": 30_000}})
    with pytest.warns(cn.CellnormWarning, match="'tumour in b'"):
        assert_allclose(slopes(adata), 1)
    assert slopes(adata, max_deviation=np.inf)["b"] > 1.9
    camps = sized({"a": {"T": 1000, "tumour": 10_000}, "b": {"T": 1000, "tumour": 40_000}})
    assert_allclose(slopes(camps), [1, 2])


def test_samples_are_linked_through_others_or_on_few_cells():
    chain = sized({"a": {"T": 1000}, "b": {"T": 2000, "B": 6000}, "c": {"B": 9000}})
    assert_allclose(slopes(chain, baseline="a"), [1, 2, 3])
    assert cn.fit(chain, "clts", **KEYS).params["baseline"] == "b"
    with pytest.warns(cn.CellnormWarning, match="fewer cells"):
        assert_allclose(slopes(sized({"a": {"T": 1000}, "b": {"T": 500}}, 3)), [1, 0.5])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"a": {"T": 900}, "b": {"B": 900}}, {}, "'b' share no cell type"),
        ({"a": {"T": 900}, "b": {"T": 900}}, {"shift": True}, "fewer than two"),
        ({"a": {"T": 900, "B": 990}, "b": {"T": 990, "B": 900}}, {"shift": True}, "don't rise"),
        ({"a": {"T": 900}}, {"baseline": "z"}, "the samples are 'a'"),
        ({"a": {"T": 900}}, {"sample_key": None}, "needs `sample_key`"),
        ({"a": {"T": 900}}, {"max_deviation": 1}, "above 1"),
    ],
)
def test_what_cannot_be_fitted_is_refused(table, options, message):
    with pytest.raises(cn.InputError, match=message):
        slopes(sized(table), **options)


def test_one_sample_keeps_its_counts(droplet):
    droplet.obs["sample"] = "only"
    with pytest.warns(cn.CellnormWarning, match="one sample"):
        cn.pp.clts(droplet, sample_key="sample", log=False)
    assert_allclose(dense(droplet.layers["clts"]), dense(droplet.X))


def test_a_shifted_result_survives_storage_and_refuses_new_samples(droplet, tmp_path):
    droplet.obs["cell_type"] = droplet.obs["cell_type"].cat.rename_categories({"A": "NK/T"})
    cn.pp.clts(droplet, **KEYS, shift=True)
    cn.write(droplet, tmp_path / "out.h5ad")
    cn.pp.highly_variable_genes(anndata.read_h5ad(tmp_path / "out.h5ad"), "clts", n_top_genes=50)
    model = cn.fit(droplet, "clts", **KEYS, shift=True)
    new = droplet[:50].copy()
    new.obs_names = "new" + new.obs_names
    assert_allclose(model.transform(new), droplet.layers["clts"][:50])
    new.obs["sample"] = "s9"
    with pytest.raises(cn.InputError, match="'s9'"):
        model.transform(new)


@DATA
@pytest.mark.parametrize("kept", [1.0, 0.3])
def test_own_clusters_span_the_samples_and_give_the_labels_factors(name, kept):
    adata = dataset(name)
    last = np.repeat(adata.obs["sample"].cat.codes == 1, np.diff(adata.X.indptr))
    adata.X.data[last] = np.random.default_rng(0).binomial(adata.X.data[last].astype(int), kept)
    labelled = cn.fit(adata, "clts", **KEYS)
    found = cn.fit(adata, "clts", sample_key="sample", baseline=labelled.params["baseline"])
    assert found.info["shared_cells"] > 0.95
    assert_allclose(found.size_factors, labelled.size_factors, rtol=0.06)


def test_own_clusters_span_a_treatment_and_are_not_fooled_by_composition():
    adata = cn.datasets.simulate(1500, 1000, n_samples=1)
    generator = np.random.default_rng(0)
    large = (adata.obs["cell_type"].cat.codes >= 3).to_numpy()
    treated = generator.random(adata.n_obs) < np.where(large, 0.8, 0.25)
    counts = adata.X.toarray()
    counts[treated, :40] = counts[treated, :40][:, ::-1]
    adata.X, adata.obs["sample"] = counts, treated
    assert counts[treated].sum(axis=1).mean() > 1.35 * counts[~treated].sum(axis=1).mean()
    model = cn.fit(adata, "clts", sample_key="sample")
    assert model.info["shared_cells"] > 0.9
    assert_allclose(model.info["samples"]["slope"], 1, atol=0.1)


def test_a_marker_flips_under_cp10k_and_not_under_clts():
    generator = np.random.default_rng(0)
    large, deep = np.arange(400) % 2, np.arange(400) >= 200
    means = np.where(large[:, None], 15.0, np.full((400, 200), 5.0))
    means[:, 0] = np.where(large, 30, 20)  # More molecules in large cells, but a smaller share.
    means[:, 1] = np.where(large, 2, 20)
    types = pd.Categorical.from_codes(large, ["small", "large"])
    adata = cells(generator.poisson(means * (1 + deep[:, None])), cell_type=types, sample=deep)
    cn.pp.clts(adata, **KEYS, log=False)
    cn.pp.shifted_log(adata, target_sum=1e4, log=False)
    truth = means[1] > means[0]
    for key, flipped in (("clts", []), ("shifted_log", [0])):
        values = dense(adata.layers[key])
        higher = values[large == 1].mean(axis=0) > values[large == 0].mean(axis=0)
        assert np.flatnonzero((higher != truth)[:2]).tolist() == flipped
        assert (higher == truth).all() == (key == "clts")
    table = cn.tl.check_markers(adata, **KEYS)
    assert "1" not in table.index
    row = table.iloc[0]
    assert (row.name, row["top_cp10k"], row["top_clts"]) == ("0", "small", "large")
    assert_allclose([row["log2_fold_cp10k"], row["log2_fold_clts"]], [0.97, -0.58], atol=0.08)


def test_flips_agree_with_plain_means(droplet):
    table = cn.tl.check_markers(droplet, **KEYS, min_score=0)
    counts, types = droplet.to_df(), droplet.obs["cell_type"]
    factors = counts.sum(axis=1), cn.fit(droplet, "clts", **KEYS).size_factors
    a, b = (counts.div(s, axis=0).groupby(types, observed=True).mean() for s in factors)
    changed = a.columns[a.idxmax() != b.idxmax()]
    assert set(table.index[table["top_flips"]]) == set(changed)
    assert set(table.index) == set(a.columns[(a.rank() != b.rank()).any()])
    pair = cn.tl.check_markers(droplet, **KEYS, groups=["B", "C"])
    assert set(pair["higher_cp10k"] + pair["higher_clts"]) == {"CB"}
    with pytest.raises(cn.InputError, match="'A', 'B'"):
        cn.tl.check_markers(droplet, groups=["A", "Z"])

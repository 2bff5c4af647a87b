"""Each stage of SCnorm, fed the reference's result of the stage before."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellnorm.core.block import Block
from cellnorm.methods.scnorm import across, curves, groups, search
from cellnorm.numerics.gene_slopes import GeneValues
from tests.support import dataset, dense, expected

FITS = [
    ("sim_plate_one", "all"),
    ("sim_plate_two", "a"),
    ("sim_plate_two", "b"),
    ("mixology_subset", "all"),
    ("mixology_k1", "all"),
]
PACKED = ("sim_plate_two_genes", "mixology_k1_genes", "mixology_subset_factors")
# The reference's solver rejected the best curve of these groups, which touches 0, by rounding.
REJECTED = {("sim_plate_two", "a", 6, 5), *(("mixology_subset", "all", k, 2) for k in (9, 10))}


@cache
def stored(case, table, condition):
    name = f"{case}_{table}"
    found = expected(f"scnorm/{name}.csv{'.gz' if name in PACKED else ''}")
    return found[found["condition"] == condition]


@cache
def prepared(case, condition):
    """Return the counts by gene, the cells' names in that order, and the stored genes."""
    adata = dataset("sim_plate" if case.startswith("sim") else "mixology_celseq2")
    if case == "mixology_subset":
        adata = adata[:, expected("scnorm/mixology_subset_gene_list.csv")["gene"]]
    if condition != "all":
        adata = adata[adata.obs["condition"] == condition]
    totals = np.ravel(adata.X.astype(float).sum(axis=1))
    order, genes = np.argsort(totals), stored(case, "genes", condition)
    genes = genes.assign(position=adata.var_names.get_indexer(genes["gene"]))
    return GeneValues.of(Block.of(adata.X[order]), totals[order]), adata.obs_names[order], genes


def stored_factors(case, condition, k, group):
    table = stored(case, "factors", condition)
    own = table[(table["k"] == k) & (table["group"] == group)].set_index("cell")["factor"]
    return own[prepared(case, condition)[1]].to_numpy()


def reference_bins(medians, n_bins):
    """Split tied genes by their order, as the reference does."""
    ranks = np.argsort(np.argsort(medians, kind="stable")) + 1
    return np.ceil(ranks * n_bins / len(ranks)).astype(int) - 1


@pytest.mark.parametrize(("case", "condition"), FITS)
def test_filter_and_slopes(case, condition):
    data, _, genes = prepared(case, condition)
    np.testing.assert_array_equal(np.flatnonzero(data.n_detected >= 10), genes["position"])
    np.testing.assert_allclose(data.slopes(genes["position"].to_numpy()), genes["slope"], atol=1e-9)


@pytest.mark.parametrize(("case", "condition"), FITS)
def test_targets_and_modal_genes(case, condition):
    *_, genes = prepared(case, condition)
    for row in stored(case, "groups", condition).itertuples():
        own = genes[genes[f"group_k{row.k}"] == row.group]
        slopes, modal = own["slope"].to_numpy(), own[f"modal_k{row.k}"].to_numpy(dtype=bool)
        assert groups.target_slope(slopes) == pytest.approx(row.target_slope, abs=1e-9)
        ours, distances = (
            groups.nearest(slopes, row.target_slope, 0.25),
            abs(slopes - row.target_slope),
        )
        assert ours[modal].all()
        np.testing.assert_allclose(distances[ours & ~modal], distances[modal].max(), atol=1e-11)


@pytest.mark.parametrize(("case", "condition"), FITS[:4])
def test_grid_scores(case, condition):
    data, _, genes = prepared(case, condition)
    entries, _ = data.entries(genes["position"][genes["modal_k1"] == 1].to_numpy())
    ours, theirs = curves.grid(data, entries, 0.5)[1].ravel(), stored(case, "grid_k1", condition)
    kept = theirs["slope"].to_numpy() != -50
    np.testing.assert_allclose(ours[kept], theirs["slope"][kept], atol=1e-5)


@pytest.mark.parametrize(("case", "condition"), FITS)
def test_factors(case, condition):
    data, _, genes = prepared(case, condition)
    basis = curves.basis(data.depths, *data.depths[[0, -1]])
    for row in stored(case, "groups", condition).itertuples():
        modal = (genes[f"group_k{row.k}"] == row.group) & (genes[f"modal_k{row.k}"] == 1)
        curve = curves.fit_curve(data, genes["position"][modal].to_numpy(), row.target_slope, 0.5)
        ratios = np.exp(basis @ curve.coefficients) / stored_factors(
            case, condition, row.k, row.group
        )
        assert (abs(ratios - 1).max() < 1e-6) != ((case, condition, row.k, row.group) in REJECTED)


@pytest.mark.parametrize(("case", "condition"), FITS[:4])
def test_modes_of_the_check(case, condition):
    data, _, genes = prepared(case, condition)
    positions = genes["position"].to_numpy()
    bins = reference_bins(data.medians()[positions], 10)
    for _, k, *modes in stored(case, "modes", condition).itertuples(index=False):
        slopes, labels = np.empty(len(genes)), genes[f"group_k{k}"].to_numpy()
        for group in np.unique(labels):
            shift = np.log(stored_factors(case, condition, k, group))
            slopes[labels == group] = data.slopes(positions[labels == group], shift=shift)
        tolerance = 1e-6 if case.startswith("sim") else 5e-3
        np.testing.assert_allclose(search.check(slopes, bins), modes, atol=tolerance)


@pytest.mark.parametrize("case", ["auto", "auto_spikes", "auto_zeros", "k1", "k1_spikes"])
def test_factors_across_conditions(plate, case):
    counts = dense(plate.X).astype(float)
    factors, in_a = np.ones(counts.shape), (plate.obs["condition"] == "a").to_numpy()
    for condition, searched in (("a", 6), ("b", 4)):
        _, names, genes = prepared("sim_plate_two", condition)
        k = searched if case.startswith("auto") else 1
        for group, own in genes.groupby(f"group_k{k}"):
            at = np.ix_(plate.obs_names.get_indexer(names), own["position"])
            factors[at] = stored_factors("sim_plate_two", condition, k, group)[:, None]
    members = np.array([in_a, ~in_a], dtype=float)
    sizes = members @ ((counts > 0) | case.endswith("zeros"))
    bins = reference_bins(np.nanmedian(np.where(counts > 0, counts, np.nan), axis=0), 4)
    spike_ins = plate.var_names.str.startswith("ERCC-") if case.endswith("spikes") else None
    ours = across.condition_factors(members @ (counts / factors), sizes, bins, spike_ins)
    theirs = expected("scnorm/sim_plate_two_across.csv").query("case == @case")["factor"]
    np.testing.assert_allclose(ours.ravel(), theirs, rtol=1e-8)

    entries = expected("scnorm/sim_plate_two_entries.csv.gz")
    at = plate.obs_names.get_indexer(entries["cell"]), plate.var_names.get_indexer(entries["gene"])
    values = counts / factors / (members.T @ ours)[:, bins]
    np.testing.assert_allclose(values[at], entries[f"{case}_value"], rtol=1e-8, atol=0.005)


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=12), st.integers(1, 5))
def test_medoids_are_the_best_of_all(values, k):
    values = np.sort(values) / 7

    def cost(medoids):
        return np.abs(values[:, None] - medoids).min(axis=1).sum()

    best = min(map(cost, combinations(values, min(k, len(values)))))
    medoids = groups.Medoids(values).of(k)
    assert len(medoids) <= k
    assert cost(medoids) == pytest.approx(best, abs=1e-9)


def test_a_small_group_joins_the_nearest_medoid():
    medoids = np.array([0.0, 0.7, 1.0, 2.0])
    slopes = np.repeat(medoids, [150, 30, 120, 100])
    assert groups.group_spans(slopes, medoids) == [(0, 150), (150, 300), (300, 400)]

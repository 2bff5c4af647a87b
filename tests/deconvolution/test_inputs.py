"""Units, gene names, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cellnorm as cn


def fractions(bulk, reference, **options):
    return cn.tl.deconvolve(bulk, reference, intervals=False, **options).cell_fractions


def ensembl(n, prefix="ENSG"):
    return pd.Index([f"{prefix}{i:011}" for i in range(n)])


def test_every_kind_of_units_gives_the_same_and_is_named(bulk, tpm, signature):
    truth, counts, lengths = fractions(tpm, signature), bulk.to_df().T, bulk.var["length"]
    for given, options, units in [
        (tpm, {}, "tpm"),
        (tpm, {"gene_lengths": lengths}, "tpm"),
        (tpm * 3, {"units": "fpkm"}, "fpkm"),
        (np.log2(tpm + 1), {"log_base": 2}, "tpm"),
        (bulk, {}, "counts"),
        (bulk, {"gene_lengths": "length"}, "counts"),
        (counts, {"gene_lengths": lengths[::-1].to_dict()}, "counts"),
    ]:
        result = cn.tl.deconvolve(given, signature, **options)
        assert_allclose(result.cell_fractions, truth, atol=1e-3)
        assert f"units: {units}" in repr(result)


def test_a_quantifier_s_own_tpm_is_preferred(bulk, tpm, signature):
    bulk.layers["tpm"], bulk.var["length"] = tpm.T.to_numpy(), 1.0
    assert_allclose(fractions(bulk, signature), fractions(tpm, signature), atol=1e-6)


def test_units_are_asked_about_and_length_is_removed_once(bulk, tpm, signature):
    counts = bulk.to_df().T
    estimated = counts.copy()
    estimated.iloc[::7] += 0.5
    for ambiguous in (counts, estimated, counts / 1.37):
        with pytest.raises(cn.InputError, match="Pass `units`"):
            fractions(ambiguous, signature)
    with pytest.raises(cn.InputError, match="gene_lengths"):
        fractions(counts, signature, units="counts")
    with pytest.raises(cn.InputError, match="only 3 have a length"):
        fractions(counts, signature, gene_lengths=bulk.var["length"][:3])
    with pytest.raises(cn.InputError, match="exactly once"):
        fractions(bulk, signature, units="tpm")
    with pytest.warns(cn.CellnormWarning, match="sums to a million"):
        fractions(tpm, signature, units="counts", gene_lengths=bulk.var["length"])


def test_genes_match_by_id_version_or_symbol_and_repeats_are_summed(tpm, reference):
    truth, ids = fractions(tpm, reference), ensembl(len(tpm))
    versioned = tpm.set_axis(ids + ".10")
    with pytest.raises(cn.InputError, match=r"2,000 genes: 'ENSG0+\.10'.*'gene1', 'gene2'"):
        fractions(versioned, reference)
    annotation = pd.DataFrame({"symbol": tpm.index}, ids)
    assert_allclose(fractions(versioned, reference, gene_lengths=annotation), truth)
    reference.var["gene_ids"] = ids
    result = cn.tl.deconvolve(pd.concat([versioned / 4, versioned * 0.75]), reference)
    assert_allclose(result.cell_fractions, truth, atol=1e-6)
    assert result.genes[["in the bulk", "shared"]].tolist() == [4000, 2000]
    assert "without versions and the reference's gene_ids" in result.matched_by
    reference.var = pd.DataFrame({"feature_name": tpm.index.astype("category")}, ids + ".3")
    assert_allclose(fractions(tpm, reference), truth)


@pytest.mark.parametrize("by_id", [False, True])
def test_a_species_mismatch_is_named_and_orthologues_cure_it(by_id, tpm, reference):
    truth = fractions(tpm, reference)
    human, mouse = tpm.index.str.upper(), tpm.index.str.capitalize()
    if by_id:
        human, mouse = ensembl(len(tpm)), ensembl(len(tpm), "ENSMUSG")
    reference.var_names, tpm.index = human, mouse
    with pytest.raises(cn.InputError, match="look mouse and the reference's human"):
        fractions(tpm, reference)
    for gene_map in (dict(zip(mouse, human, strict=True)), pd.DataFrame({"h": human, "m": mouse})):
        assert_allclose(fractions(tpm, reference, gene_map=gene_map), truth)


def test_protocol_genes_of_either_species_are_no_markers(tpm, reference):
    best = cn.tl.deconvolve(tpm, reference).markers["weight"].nlargest(7).index
    symbols = ["mt-Nd1", "Rpl13a", "Hbb-bs", "Malat1", "MT-CO1", "HBA2", "Rps6ka1"]
    names = dict(zip(best, symbols, strict=True))
    reference.var["symbol"] = reference.var.rename(index=names).index
    markers = cn.tl.deconvolve(tpm, reference).markers.index
    assert best.isin(markers).tolist() == [False] * 6 + [True]


@pytest.mark.parametrize("method", ["robust", "redeconv"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t.assign(mix2=0), "'mix2' are all zero"),
        (lambda t: t.assign(mix2=t["mix2"].drop("gene7")), "NaN.*'mix2'.*'gene7'"),
        (lambda t: t.assign(mix2=t["mix2"] - 5), "negative.*'mix2'"),
        (lambda t: np.log2(t + 1), "look logged"),
        (lambda t: t.assign(mix2=np.log10(t["mix2"] + 1)), "'mix2' look logged"),
        (lambda t: t.head(20), "share 20 genes, too few"),
        (lambda t: t.T, "genes as rows"),
        (lambda t: t.reset_index(), "'index' are no samples"),
        (lambda t: t.assign(Length=900), "'Length' are no samples"),
        (lambda t: t.rename(columns={"mix2": "mix1"}), "repeats the samples 'mix1'"),
        (lambda t: t.assign(mix2=np.eye(len(t))[0]), "'mix2' has next to nothing"),
        (lambda t: t.iloc[:, :0], "empty"),
        (lambda t: t.to_numpy(), "AnnData or a DataFrame"),
    ],
)
def test_bad_bulk_is_refused(method, damage, message, tpm, signature):
    with pytest.raises(cn.InputError, match=message):
        fractions(damage(tpm), signature, units="tpm", method=method)


@pytest.mark.parametrize("method", ["robust", "redeconv"])
def test_one_type_and_twin_types_are_refused(method, tpm, reference):
    types = reference.obs["cell_type"].astype(str)
    twins = types.mask((types == "type 4") & (np.arange(len(types)) % 2 == 0), "twin")
    with pytest.raises(cn.InputError, match="'twin and type 4' can't be told apart"):
        fractions(tpm, reference, cell_type_key=twins, method=method)
    with pytest.raises(cn.InputError, match="one cell type"):
        fractions(tpm, reference[types == "type 1"], method=method)
    with pytest.raises(cn.InputError, match="fewer than 900 cells"):
        fractions(tpm, reference, min_cells=900, method=method)


@pytest.mark.parametrize(
    "option",
    [
        {"method": "svr"},
        {"units": "cpm"},
        {"reference_units": "tpm"},
        {"n_markers": 0},
        {"log_base": 2},
        {"cell_sizes": {"type 1": 2}},
        {"gene_map": pd.DataFrame(np.eye(3))},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_option_is_named(option, tpm, signature):
    with pytest.raises(cn.InputError, match=f"`{next(iter(option))}`"):
        fractions(tpm, signature, **option)

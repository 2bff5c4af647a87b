import io

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import cellnorm as cn


@pytest.fixture(autouse=True)
def _drawn():
    pyplot.switch_backend("agg")
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    pyplot.close("all")


@pytest.fixture
def scaled(droplet):
    droplet.obs["cell_type"] = droplet.obs["cell_type"].cat.rename_categories({"A": r"$\oops$"})
    cn.pp.clts(droplet, sample_key="sample", cell_type_key="cell_type")
    cn.pp.use(droplet, "clts")
    return droplet


def test_sizes_line_up_after_clts(scaled):
    for ax, low, high in zip(cn.pl.type_sizes(scaled), (0.4, 0), (1, 0.3), strict=True):
        x, y = np.concatenate([points.get_offsets() for points in ax.collections]).T
        assert low < np.abs(y / x - 1).max() < high
    before, after = ([box.get_y() for box in ax.patches] for ax in cn.pl.cell_sizes(scaled))
    assert_allclose(np.divide(before, after), scaled.uns["clts"]["info"]["samples"].slope.repeat(4))


def test_a_gene_s_bars_are_its_means(scaled):
    raw, _, clts = cn.pl.gene_by_type(scaled, "gene0011")
    groups = [scaled.obs["sample"], scaled.obs["cell_type"]]
    for ax, values in ((raw, scaled.to_df("counts")), (clts, np.expm1(scaled.to_df()))):
        means = values["gene0011"].groupby(groups, observed=True).mean()
        assert_allclose([bar.get_height() for bar in ax.patches], means, rtol=1e-5)
    with pytest.raises(cn.InputError, match="no gene 'CD4'"):
        cn.pl.gene_by_type(scaled, "CD4")
    with pytest.raises(cn.InputError, match="list of 2 axes"):
        cn.pl.cell_sizes(scaled, ax=raw)
    with pytest.raises(cn.InputError, match=r"cn\.pp\.clts"):
        cn.pl.cell_sizes(scaled, "other")


def test_flips_lie_on_both_sides_of_zero(scaled):
    table = cn.tl.check_markers(scaled, layer="counts")
    _, cp10k, clts = cn.pl.check_markers(table, n_genes=5).collections
    assert cp10k.get_offsets()[:, 0].min() > 0 > clts.get_offsets()[:, 0].max()
    assert "No gene" in cn.pl.check_markers(table[:0]).get_title()


def test_fractions_and_bulk(bulk, signature):
    result, truth = cn.tl.deconvolve(bulk, signature), bulk.obsm["true_cell_fractions"]
    ax = cn.pl.fractions(result, kind="rna")
    assert ax.get_ylabel() == "RNA fraction\n(share of the reference's types)"
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(result.rna_fractions["type 1"].max())
    rmse = np.sqrt(np.mean((result.cell_fractions - truth).to_numpy() ** 2))
    assert cn.pl.fractions_against_truth(result, truth[::-1]).get_title() == f"RMSE {rmse:.3f}"
    with pytest.raises(cn.InputError, match="samples as rows"):
        cn.pl.fractions_against_truth(result, truth.T)
    before, after = (ax.images[0].get_array() for ax in cn.pl.renormalized_bulk(bulk, result))
    assert before.shape == (40, 6)
    assert (np.diff((after - before).mean(axis=0)) > 0).all()
    assert len(cn.pl.renormalized_bulk(bulk, result, genes=["gene3"])[0].get_yticks()) == 1

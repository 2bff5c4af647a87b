import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import cellnorm as cn
from cellnorm.numerics.density import density
from cellnorm.tl.count_depth import count_depth
from tests.core.lazy.support import FORMS, small_slabs
from tests.support import cells, dense, expected


def test_slopes_bins_and_densities_match_the_reference(plate):
    ours = count_depth(plate).set_index("gene")
    stored = expected("scnorm/sim_plate_count_depth_genes.csv", index_col="gene")
    slopes = expected("scnorm/sim_plate_one_genes.csv", index_col="gene")["slope"]
    assert set(ours.index) == set(stored.index)
    np.testing.assert_allclose(ours["slope"], slopes[ours.index], atol=1e-9)
    ours["stored"] = stored["expression_group"]
    whole = ours.groupby("median")["stored"].transform("nunique") == 1  # Ties that it didn't split.
    np.testing.assert_array_equal(ours["bin"][whole], ours["stored"][whole])
    for row in expected("scnorm/sim_plate_count_depth_groups.csv").itertuples():
        genes = ours[ours["stored"] == row.expression_group]
        points, heights = density(genes["slope"].to_numpy())
        assert genes["median"].median() == row.median_expression
        assert (points[heights.argmax()], heights.max()) == pytest.approx((row.mode, row.height))


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("n_cells", [50, 2000])
def test_dividing_by_the_total_lowers_every_slope_by_one(plate, log, n_cells):
    raw = count_depth(plate, n_cells=n_cells)
    scaled = count_depth(plate, cn.fit(plate, "shifted_log", log=log), n_cells=n_cells)
    np.testing.assert_allclose(scaled["slope"], raw["slope"] - 1, atol=1e-4)
    np.testing.assert_array_equal(scaled["bin"], raw["bin"])


def test_residuals_are_regressed_as_they_are(plate):
    cn.pp.pearson_residuals(plate)
    depths = np.log(dense(plate.X).sum(axis=1))
    for row in count_depth(plate, "pearson_residuals")[::400].itertuples():
        seen = dense(plate[:, row.gene].X).ravel() > 0
        x, y = depths[seen], plate[seen, row.gene].layers["pearson_residuals"].ravel()
        rests = y - (row.slope + np.array([[-0.01], [0], [0.01]])) * x
        assert np.abs(rests - np.median(rests, axis=1)[:, None]).sum(axis=1).argmin() == 1


@pytest.mark.parametrize("method", ["scnorm", "pearson_residuals"])
def test_a_lazy_file_gives_the_same_slopes(plate, method, tmp_path, monkeypatch):
    small_slabs(monkeypatch)
    model, lazy = cn.fit(plate, method), FORMS["h5ad"](plate, tmp_path)
    found, wanted = (count_depth(adata, model, n_cells=40)["slope"] for adata in (lazy, plate))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_counts_are_found_after_use(plate):
    before = count_depth(plate)
    cn.pp.scnorm(plate)
    cn.pp.use(plate, "scnorm")
    np.testing.assert_array_equal(count_depth(plate)["slope"], before["slope"])
    deep = count_depth(plate, "scnorm").query("median > 2")
    assert deep.groupby("bin")["slope"].median().abs().max() < 0.1


def test_the_plot_has_a_density_for_each_bin_and_a_line(plate):
    ax = Figure().subplots()
    assert cn.pl.count_depth(plate, ax=ax) is ax
    *curves, line = ax.lines
    assert (len(curves), line.get_xdata()[0]) == (10, 1)
    for curve in curves:
        assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(1, abs=0.05)


def test_each_condition_gets_a_panel_and_its_label_stays_text(plate):
    plate.obs["kind"] = np.where(plate.obs["condition"] == "a", "$x_$", "b")
    panels = cn.pl.count_depth(plate, cn.fit(plate, "linnorm"), condition_key="kind")
    panels[0].figure.canvas.draw()
    pyplot.close(panels[0].figure)
    assert [ax.get_title() for ax in panels] == [r"\$x_\$: linnorm", "b: linnorm"]
    assert panels[0].lines[-1].get_xdata()[0] == 0
    with pytest.raises(cn.InputError, match="axes for 2 conditions"):
        cn.pl.count_depth(plate, condition_key="kind", ax=Figure().subplots())


def test_too_little_data_is_refused(plate):
    with pytest.raises(cn.InputError, match="need 100 genes"):
        count_depth(plate[:, :50])
    with pytest.raises(cn.InputError, match=r"condition 'few'.* 10 cells, not 4"):
        count_depth(plate, condition_key=["few"] * 4 + ["many"] * 116)
    with pytest.raises(cn.InputError, match="different depths"):
        count_depth(cells(np.ones((20, 200))))

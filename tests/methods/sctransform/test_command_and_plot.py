import anndata
import numpy as np
import pytest
from matplotlib.figure import Figure

import cellnorm as cn
from tests.core.lazy.support import small_slabs
from tests.support import DATA, dense

DROPLET = DATA / "sim_droplet.h5ad"


def normalized(command, tmp_path, *flags):
    status, _, error = command(
        "normalize", "sctransform", DROPLET, "-o", tmp_path / "o.h5ad", *flags
    )
    assert status == 0, error
    return anndata.read_h5ad(tmp_path / "o.h5ad")


@pytest.mark.parametrize("sample_key", [None, "sample"])
def test_the_command_gives_what_seurat_gives(command, droplet, tmp_path, sample_key):
    flags = ["--n-top-genes", 300, "--regress-out", "true_depth", "cell_type"]
    result = normalized(command, tmp_path, *flags, *(["--sample-key", "sample"] * bool(sample_key)))
    options = {"regress_out": ["true_depth", "cell_type"], "sample_key": sample_key}
    cn.pp.sctransform(droplet, output="log_corrected", **options)
    cn.pp.highly_variable_genes(droplet, "sctransform", n_top_genes=300, batch_key=sample_key)
    cn.pp.pca(droplet, "sctransform", n_comps=50)
    cn.pp.sctransform(droplet, mask_var="highly_variable", key_added="residuals", **options)
    np.testing.assert_array_equal(dense(result.X), dense(droplet.layers["sctransform"]))
    np.testing.assert_array_equal(dense(result.layers["counts"]), dense(droplet.X))
    np.testing.assert_array_equal(result.obsm["sctransform"], droplet.obsm["residuals"])
    np.testing.assert_array_equal(result.obsm["X_pca"], droplet.obsm["X_pca"])
    np.testing.assert_array_equal(result.var["sctransform_in_obsm"], droplet.var["highly_variable"])
    assert "log1p" in result.uns


def test_by_default_up_to_3000_genes_and_50_components(command, tmp_path):
    result = normalized(command, tmp_path)
    assert result.obsm["sctransform"].shape == (600, result.var["sctransform_fitted"].sum())
    assert result.obsm["X_pca"].shape == (600, 50)
    assert "3000]" in command("normalize", "sctransform", "--help")[1]
    assert normalized(command, tmp_path, "--force", "--n-top-genes", 9).obsm["X_pca"].shape[1] == 9


def test_the_extras_can_be_left_out(command, droplet, tmp_path):
    flags = ["--output", "residuals", "--n-top-genes", 0, "--n-genes", 0, "--flavor", "v1"]
    result = normalized(command, tmp_path, *flags)
    cn.pp.sctransform(droplet, n_genes=None, flavor="v1")
    np.testing.assert_array_equal(result.X, droplet.layers["sctransform"])
    assert not result.obsm


def test_several_inputs_get_a_model_each(command, droplet, tmp_path):
    paths = [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    del droplet.obs["sample"]
    cn.write(droplet[:300].copy(), paths[0])
    cn.write(droplet[300:].copy(), paths[1])
    call = ["normalize", "sctransform", *paths, "--sample-key", "sample", "--n-top-genes", 50, "-o"]
    assert command(*call, tmp_path / "o.h5ad")[0] == 0
    result = anndata.read_h5ad(tmp_path / "o.h5ad")
    assert list(result.uns["sctransform"]["info"]["groups"]) == ["a", "b"]
    assert "input" in command(*call, paths[1], "--force")[2]


def test_a_streamed_file_gives_the_same(command, tmp_path, monkeypatch):
    small_slabs(monkeypatch)
    flags = ["--sample-key", "sample", "--regress-out", "cell_type", "--n-cells", 150, "--force"]
    flags += ["--n-top-genes", 100, "--n-comps", 3]
    held, streamed = (normalized(command, tmp_path, *flags, how) for how in ("--no-lazy", "--lazy"))
    np.testing.assert_array_equal(dense(streamed.X), dense(held.X))
    np.testing.assert_allclose(streamed.obsm["sctransform"], held.obsm["sctransform"], atol=1e-5)
    np.testing.assert_allclose(streamed.obsm["X_pca"], held.obsm["X_pca"], atol=1e-3)


def test_an_unknown_output_lists_the_choices(command, tmp_path):
    call = ["normalize", "sctransform", DROPLET, "--output", "typo", "-o", tmp_path / "o.h5ad"]
    status, _, error = command(*call)
    assert status
    assert "log_corrected" in error


def test_the_plot_shows_raw_fits_outliers_and_the_regularized_values(droplet):
    cn.pp.sctransform(droplet, flavor="v1", sample_key="sample", n_genes=500)
    axes = cn.pl.sctransform(droplet, group="s2", ax=Figure().subplots(1, 3))
    raw, outliers, smooth = (layer.get_offsets() for layer in axes[1].collections)
    genes = droplet.var[droplet.var["sctransform_fitted_1"]]
    np.testing.assert_allclose(smooth, genes[["sctransform_gmean_1", "sctransform_slope_1"]])
    assert outliers[:, 1].count() == genes["sctransform_outlier_1"].sum()
    assert raw[:, 1].count() + outliers[:, 1].count() == 500
    assert axes[1].get_title() == "s2"
    axes[0].figure.draw_without_rendering()
    with pytest.raises(cn.InputError, match="no group 's9'"):
        cn.pl.sctransform(droplet, group="s9")
    with pytest.raises(cn.InputError, match="needs an sctransform"):
        cn.pl.sctransform(droplet, cn.fit(droplet, "psinorm"))

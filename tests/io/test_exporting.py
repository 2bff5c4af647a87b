import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import cellnorm as cn
from tests.support import dense

PAGE = Path(__file__).parents[2] / "docs/files.md"
NAMES = ["=SUM(A1)", "NA", 'say "hi", twice', "MARCH1", "007", "β-actin"]


@pytest.fixture
def result(droplet):
    adata = droplet[:150, :300].copy()
    cn.pp.scran(adata, clusters=False)
    cn.pp.highly_variable_genes(adata, "scran", n_top_genes=40)
    cn.pp.pearson_residuals(adata, mask_var="highly_variable")
    cn.pp.pca(adata, "scran", n_comps=5)
    return adata


def table(path):
    return pd.read_csv(path, index_col=0, converters={0: str}, na_filter=False)


@pytest.mark.parametrize("form", ["layers", "used", "lazy"])
def test_values_and_names_come_back(result, tmp_path, form):
    result.var_names = [*NAMES, *result.var_names[len(NAMES) :]]
    result.obs_names = [*NAMES, *result.obs_names[len(NAMES) :]]
    cn.pp.pearson_residuals(result, key_added="dense")
    adata, folder = result.copy(), tmp_path / "out"
    if form != "layers":
        cn.pp.use(adata, "scran", keep_layer=False)
    if form == "lazy":
        cn.write(adata, tmp_path / "in.h5ad")
        adata = cn.read(tmp_path / "in.h5ad", lazy=True)
    cn.io.export(adata, folder)

    for name, matrix in (("counts", result.X), ("scran", result.layers["scran"])):
        values = scipy.io.mmread(folder / name / "matrix.mtx.gz", spmatrix=False)
        assert_array_equal(values.T.toarray().astype(np.float32), dense(matrix))
    back = cn.read(folder / "counts")
    assert (list(back.obs_names), list(back.var_names)) == (
        list(result.obs_names),
        list(result.var_names),
    )
    residuals = table(folder / "dense.csv")
    assert (list(residuals.index), list(residuals)) == (
        list(result.obs_names),
        list(result.var_names),
    )
    assert_array_equal(residuals.to_numpy(np.float32), result.layers["dense"])
    chosen = table(folder / "pearson_residuals_features.csv")
    assert_allclose(chosen, residuals[chosen.columns], rtol=1e-5, atol=1e-6)
    assert_allclose(table(folder / "size_factors.csv")["scran"], result.obs["scran_size_factor"])
    assert_array_equal(
        table(folder / "pca.csv").to_numpy(np.float32), result.obsm["X_pca"].astype(np.float32)
    )


def test_only_an_earlier_export_is_replaced(result, command, tmp_path):
    cn.write(result, source := tmp_path / "in.h5ad")
    run = ("export", source, "-o", tmp_path / "out")
    assert command(*run)[0] == 0
    assert "--force" in command(*run)[2]
    assert command(*run, "--force", "--keys", "scran")[0] == 0
    assert not (tmp_path / "out/pearson_residuals_features.csv").exists()
    (tmp_path / "out/analysis.R").write_text("mine")
    assert "holds other files: 'analysis.R'" in command(*run, "--force")[2]
    assert "holds other files" in command("export", source, "-o", tmp_path, "--force")[2]


def test_the_manuals_r_lines(result, tmp_path):
    has_seurat = ["Rscript", "-e", 'stopifnot(nzchar(system.file(package = "Seurat")))']
    if not shutil.which("Rscript") or subprocess.run(has_seurat, capture_output=True).returncode:
        pytest.skip("needs R with Seurat")
    result.var_names = ["Y_RNA", "HLA-A", *result.var_names[2:]]
    cn.io.export(result, tmp_path / "for_r")
    script = "\n".join(re.findall(r"```r\n(.*?)```", PAGE.read_text(), re.DOTALL))
    script += """
        get <- function(slot) GetAssayData(cells, slot = slot)
        cat(format(digits = 10, c(sum(get("counts")), sum(get("data")[, 2]),
            get("scale.data")[2, 3], cells$scran_size_factor[4], factors[5, "scran"],
            Embeddings(cells, "pca")[6, 2])))
    """
    (tmp_path / "load.R").write_text(script)
    printed = subprocess.check_output(["Rscript", "load.R"], cwd=tmp_path, text=True)
    factors = result.obs["scran_size_factor"].to_numpy()
    wanted = [
        result.X.sum(),
        result.layers["scran"][1].sum(),
        result.obsm["pearson_residuals"][2, 1],
    ]
    wanted += [factors[3], factors[4], result.obsm["X_pca"][5, 1]]
    assert_allclose(list(map(float, printed.split()[-6:])), wanted, rtol=1e-5)

"""Each example file gives what the tool that owns its format reads from it."""

import anndata
import numpy as np
import pandas as pd
import pytest

import cellnorm as cn
from tests.io.examples import FILES
from tests.support import DATA, SHARED, dense, shared


def examples():
    rows = pd.read_csv(DATA / "expected/files.csv", keep_default_na=False).to_dict("records")
    if (listed := SHARED / "files/expected.csv").exists():
        public = pd.read_csv(listed, keep_default_na=False).to_dict("records")
        rows += [row for row in public if row["path"].startswith("public/")]
    else:
        rows.append({"path": "public/"})
    return [pytest.param(row, id=row["path"]) for row in rows]


def near(value):
    value = float(value)
    return value if value.is_integer() else pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("row", examples())
def test_example(row, tmp_path):
    name = row["path"]
    path = shared(f"files/{name}") if name.startswith("public/") else FILES / name
    if row["kind"] == "gtf":
        genes = cn.io.read_genes(path)
        assert (len(genes), genes["length"].sum()) == (row["n_genes"], row["total"])
        assert genes.index[0] == row["first_gene"]
        assert genes["length"].iloc[0] == row["first_gene_total"]
        return
    if row["kind"] == "bulk":
        gtf = FILES / "gtf/ensembl_style.gtf" if "summed" in row["choice"] else None
        adata = cn.read_bulk(path, gtf=gtf)
        assert adata.X.dtype == np.float64
    elif "no counts" in row["choice"]:
        with pytest.raises(cn.InputError, match=r"holds no counts.*log-normalized"):
            cn.read(path)
        layer = row["choice"].partition(";")[0].split()[-1]
        adata = cn.read(path, layer=layer, assume_counts=True)
    else:
        adata = cn.read(path, genome=row["choice"].partition("genome=")[2] or None)

    values = dense(adata.X).astype(float)
    assert adata.shape == (int(float(row["n_obs"])), row["n_genes"])
    assert values.sum() == near(row["total"])
    assert values[0].sum() == pytest.approx(float(row["first_obs_total"]), rel=1e-6)
    assert values[:, 0].sum() == pytest.approx(row["first_gene_total"], rel=1e-6)
    assert adata.var_names[0] == row["first_gene"]
    stacked = "stacked" in row["choice"]
    assert (adata.obs["barcode"].iloc[0] if stacked else adata.obs_names[0]) == row["first_obs"]

    cn.write(adata, tmp_path / "copy.h5ad")
    copy = anndata.read_h5ad(tmp_path / "copy.h5ad")
    np.testing.assert_array_equal(dense(copy.X), dense(adata.X))
    assert list(copy.obs) == list(adata.obs)

"""The benchmarks' data sets, made once and kept in the system's temporary folder."""

import tempfile
from pathlib import Path

import anndata

import cellnorm as cn
from benchmarks.harness import ROOT

CACHE = Path(tempfile.gettempdir()) / "cellnorm-benchmarks"
SHARED = ROOT.parent / "shared"


def real(name):
    """Return the path of a data set in `../shared/data`."""
    return SHARED / "data" / f"{name}.h5ad"


def simulated(n_cells, n_genes=13714, depth=4000):
    """Return the path of simulated droplets of ten types; by default, 1,900 genes a cell."""
    path = CACHE / f"simulated_{n_cells}_{n_genes}_{depth}.h5ad"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        cn.write(cn.datasets.simulate(n_cells, n_genes, n_types=10, depth=depth), path)
    return path


def read_in_r(path):
    """Return R code that defines `counts` (genes x cells) and `obs` from an h5ad file."""
    stem = CACHE / f"r_{Path(path).stem}"
    if not Path(f"{stem}.csv").exists():
        CACHE.mkdir(exist_ok=True)
        adata = anndata.read_h5ad(path)
        with Path(f"{stem}.bin").open("wb") as file:
            adata.X.indptr.astype("<i4").tofile(file)
            adata.X.indices.astype("<i4").tofile(file)
            adata.X.data.astype("<f4").tofile(file)
        Path(f"{stem}.txt").write_text("\n".join(adata.var_names) + "\n")
        adata.obs.to_csv(f"{stem}.csv")
    return f"""
        library(Matrix)
        obs <- read.csv("{stem}.csv", row.names = 1); genes <- readLines("{stem}.txt")
        f <- file("{stem}.bin", "rb"); p <- readBin(f, "integer", nrow(obs) + 1)
        i <- readBin(f, "integer", max(p)); x <- readBin(f, "double", max(p), size = 4); close(f)
        counts <- new("dgCMatrix", i = i, p = p, x = x, Dim = c(length(genes), nrow(obs)),
                      Dimnames = list(genes, rownames(obs)))
    """


def normalize(path, method, options=None):
    """Set up `cn.pp.<method>` on a file, for `harness.python`."""
    adata, function = anndata.read_h5ad(path), getattr(cn.pp, method)

    def job():
        function(adata, **(options or {}))
        return adata.layers.pop(method)

    return job

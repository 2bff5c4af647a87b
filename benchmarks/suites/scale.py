"""200,000 cells from disk, beside scanpy on Dask. Each run is a whole process."""

import sys
from importlib.metadata import version

from benchmarks import harness, large

SCANPY = """
import sys, warnings, anndata, dask, h5py, scanpy as sc
from anndata.experimental import read_elem_lazy
warnings.simplefilter("ignore")
threads = int(sys.argv[2])
dask.config.set(scheduler="threads" if threads > 1 else "synchronous", num_workers=threads)
with h5py.File(sys.argv[1]) as file:
    tables = {name: anndata.io.read_elem(file[name]) for name in ("obs", "var")}
    adata = anndata.AnnData(read_elem_lazy(file["X"], chunks=(10_000, -1)), **tables)
"""
SCANPY_LOG = f"""{SCANPY}
adata.layers["counts"] = adata.X.copy()
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
anndata.settings.allow_write_nullable_strings = True
adata.write_h5ad(sys.argv[3])
"""
SCANPY_PCA = f"""{SCANPY}
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
sc.pp.highly_variable_genes(adata, n_top_genes=2000)
sc.pp.pca(adata, n_comps=50, svd_solver="covariance_eigh")
adata.obsm["X_pca"] = adata.obsm["X_pca"].compute()
"""


def normalize(source, output, threads=1):
    command = [sys.executable, "-m", "cellnorm", "normalize", "shifted-log", source]
    return [*command, "-o", output, "--threads", threads]


def rows():
    peer = f"scanpy {version('scanpy')} on Dask"
    with large.files(10_000, 200_000, gigabytes=10) as (small, path):
        output = path.with_name("out.h5ad")

        def run(command, threads):
            large.cached(path)
            measured = harness.process(command, threads=threads, repeats=0)
            output.unlink(missing_ok=True)
            return measured

        run(large.pipeline(small, "shifted_log"), 1)  # Compiles the kernels.
        for threads in (1, 2):
            contests = {
                "shifted log, file to file, counts kept": (
                    normalize(path, output, threads),
                    [sys.executable, "-c", SCANPY_LOG, path, threads, output],
                ),
                "shifted log, 2,000 genes, 50 components": (
                    large.pipeline(path, "shifted_log", threads),
                    [sys.executable, "-c", SCANPY_PCA, path, threads],
                ),
            }
            for job, commands in contests.items():
                ours, theirs = (run(command, threads) for command in commands)
                row = harness.versus(job, "200,000 cells", threads, ours, peer, theirs)
                yield {**row, "CPU speed-up": f"{harness.figure(theirs.cpu / ours.cpu)}x"}

"""Large simulated files, made cheaply, and the jobs that are timed on them as whole processes."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd

import cellnorm as cn
from benchmarks.harness import ROOT
from cellnorm.core.storage import require_disk

N_GENES = 13714
_SEED_CELLS = 10_000
_VARIANTS = 4

PIPELINE = """
import sys, warnings, cellnorm as cn
warnings.simplefilter("ignore")
cn.settings.threads = int(sys.argv[3])
adata = cn.read(sys.argv[1], lazy=True)
model = cn.fit(adata, sys.argv[2])
cn.pp.highly_variable_genes(adata, model, n_top_genes=2000)
cn.pp.pca(adata, model, n_comps=50)
"""


def pipeline(path, method, threads=1):
    """Return the command that fits from disk, chooses 2,000 genes and finds 50 components."""
    return [sys.executable, "-c", PIPELINE, path, method, threads]


@contextmanager
def files(*sizes, gigabytes):
    """Yield a file of each number of cells, in a temporary folder with that much room."""
    with tempfile.TemporaryDirectory(prefix="cellnorm-large-") as folder:
        require_disk(Path(folder), gigabytes * 1e9, "The benchmark", "Set TMPDIR.")
        paths = [Path(folder, f"{n_cells}.h5ad") for n_cells in sizes]
        # In a process of its own: a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-m", __name__, *paths], cwd=ROOT, check=True)
        yield paths


def cached(path):
    """Read a file once, so that every contender finds it in the page cache."""
    with path.open("rb") as file:
        while file.read(2**22):
            pass
    return path


def tiles():
    """Return simulated cells, thinned at random in a few ways, with about 1,300 genes each."""
    seed = cn.datasets.simulate(_SEED_CELLS, N_GENES, n_types=10, depth=2700)
    rng, thinned = np.random.default_rng(0), []
    for _ in range(_VARIANTS):
        tile = seed.copy()
        tile.X.data = rng.binomial(tile.X.data.astype(int), 0.8).astype(np.float32)
        tile.X.eliminate_zeros()
        thinned.append(tile)
    return thinned


def write_tiled(tiles, n_cells, path):
    """Write the tiles in turn, each time with the cells in a new order, as float32 CSR."""
    rng = np.random.default_rng(1)
    chosen = [
        (tiles[i % len(tiles)], rng.permutation(_SEED_CELLS)) for i in range(n_cells // _SEED_CELLS)
    ]
    obs = pd.concat([tile.obs[["cell_type", "sample"]].iloc[order] for tile, order in chosen])
    obs.index = [f"cell{i + 1}" for i in range(n_cells)]
    cn.write(anndata.AnnData(obs=obs, var=tiles[0].var), path)
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(t.X.indptr)[o] for t, o in chosen)]))
    with h5py.File(path, "r+") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"], group["indptr"] = (n_cells, N_GENES), indptr
        for name, dtype in (("data", np.float32), ("indices", np.int32)):  # Chunked as by anndata.
            group.create_dataset(name, (indptr[-1],), dtype, maxshape=(None,))
        for (tile, order), first in zip(chosen, indptr[::_SEED_CELLS], strict=False):
            rows = tile.X[order]
            group["data"][first : first + rows.nnz] = rows.data
            group["indices"][first : first + rows.nnz] = rows.indices


if __name__ == "__main__":
    made = tiles()
    for target in map(Path, sys.argv[1:]):
        write_tiled(made, int(target.stem), target)

"""Lazy forms of small data sets, and a cluster on loopback."""

import os
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
from scipy import sparse

from cellnorm.core.lazy import slabs
from cellnorm.core.lazy import source as lazy_source
from cellnorm.core.scaling import Scaling
from cellnorm.io.lazy import open_lazy
from tests.support import dense


def small_slabs(monkeypatch, values=9000):
    """Cut test data as an atlas is cut: into many slabs, and regrouped through scratch files."""
    monkeypatch.setattr(slabs, "SLAB_VALUES", (values, values))
    monkeypatch.setattr(slabs, "DENSE_VALUES", 8 * values)
    monkeypatch.setattr(lazy_source, "CELLS_IN_MEMORY", 50)


def saved(adata, path, convert=lambda matrix: matrix, **keywords):
    """Write a copy with anndata, its X converted."""
    adata, matrix = adata.copy(), convert(adata.X.copy())
    adata.X = None
    adata.X = matrix
    with anndata.settings.override(allow_write_nullable_strings=True):
        (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path, **keywords)
    return path


def with_x(adata, matrix):
    return anndata.AnnData(matrix, obs=adata.obs.copy(), var=adata.var.copy())


def computed(matrix):
    assert isinstance(matrix, da.Array)
    return dense(matrix.compute())


def unsorted(matrix):
    """Store each row backwards, with a zero and a repeated entry in the first."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.lexsort((-matrix.indices, rows))
    data, indices = matrix.data[order], matrix.indices[order]
    data, indices = np.r_[0, data[0], 0, data[1:]], np.r_[0, indices[0], indices]
    indptr = np.r_[0, matrix.indptr[1:] + 2]
    return sparse.csr_matrix((data.astype(np.float32), indices, indptr), shape=matrix.shape)


def _ours(name, convert=lambda matrix: matrix, **keywords):
    return lambda adata, folder: open_lazy(saved(adata, folder / name, convert, **keywords))


def _backed(convert):
    return lambda adata, folder: anndata.read_h5ad(saved(adata, folder / "b.h5ad", convert), "r")


def _by_anndata(convert, chunks):
    def opened(adata, folder):
        with h5py.File(saved(adata, folder / "d.h5ad", convert)) as file:
            return with_x(adata, anndata.experimental.read_elem_lazy(file["X"], chunks))

    return opened


def _entangled(adata, folder):
    array = da.from_array(adata.X.toarray(), chunks=(adata.n_obs // 6, -1))
    return with_x(adata, array + 0 * (array + 1).sum())


def _filtered(adata, folder):
    doubled = anndata.concat([adata, adata], index_unique="-", merge="same")
    doubled = doubled[np.arange(2 * adata.n_obs).reshape(2, -1).T.ravel()]
    lazy = open_lazy(saved(doubled, folder / "f.h5ad"))
    return with_x(adata, lazy[np.arange(lazy.n_obs) % 2 == 0].copy().X)


FORMS = {
    "h5ad": _ours("a.h5ad"),
    "h5ad gzip": _ours("a.h5ad", compression="gzip"),
    "h5ad lzf int64": _ours("a.h5ad", lambda m: m.astype(np.int64), compression="lzf"),
    "h5ad csc": _ours("a.h5ad", lambda m: m.tocsc()),
    "h5ad dense gzip": _ours("a.h5ad", lambda m: m.toarray(), compression="gzip"),
    "h5ad untidy": _ours("a.h5ad", unsorted),
    "zarr": _ours("a.zarr"),
    "zarr csc": _ours("a.zarr", lambda m: m.tocsc()),
    "zarr dense": _ours("a.zarr", lambda m: m.toarray()),
    "backed": _backed(lambda m: m),
    "backed csc": _backed(lambda m: m.tocsc()),
    "backed dense": _backed(lambda m: m.toarray()),
    "dask rows": _by_anndata(lambda m: m, (71, -1)),
    "dask columns": _by_anndata(lambda m: m.tocsc(), (-1, 173)),
    "dask tiles": _by_anndata(lambda m: m.toarray(), (97, 410)),
    "dask one chunk": lambda adata, _: with_x(adata, da.from_array(adata.X, chunks=-1)),
    "dask entangled": _entangled,
    "dask filtered": _filtered,
}


@dataclass(frozen=True)
class Fatal(Scaling):
    """Kills the first process that reaches the cell `at`, and leaves `marker` as a trace."""

    at: int = 0
    marker: Path = Path()

    def fill_stored(self, block, out):
        if block.start <= self.at < block.rows.stop and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        super().fill_stored(block, out)


@contextmanager
def cluster(**keywords):
    """Two worker processes on loopback. The client is not made Dask's current one."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            **keywords,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client

"""The lazy matrices that an AnnData can hold: backed, zarr and Dask."""

from __future__ import annotations

import gc
import warnings
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import dask.array as da
import h5py

from cellnorm.core.lazy.files import FileMatrix
from cellnorm.core.lazy.graphs import from_dask, to_dask

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from anndata import AnnData

    from cellnorm.core.lazy.slabs import Slabs

MAPPINGS = ("layers", "obsm", "varm", "obsp", "varp")


def slabs_of(matrix: Any) -> Slabs:
    """Return the slabs of a Dask array, a backed matrix, or an HDF5 or zarr array."""
    if isinstance(matrix, da.Array):
        return from_dask(matrix)
    element = getattr(matrix, "group", matrix)
    if isinstance(element, h5py.HLObject):
        on_disk = element.file.driver in ("sec2", "windows")
    else:
        on_disk = isinstance(getattr(element.store, "root", None), Path)
    if on_disk:
        return FileMatrix.of(element)
    from anndata.experimental import read_elem_lazy

    return from_dask(read_elem_lazy(element))


def lazy_array(element: Any) -> da.Array:
    """Return a matrix of an open file as a Dask array that does not need the file to stay open."""
    return to_dask(FileMatrix.of(getattr(element, "group", element)))


def rebuilt(adata: AnnData, change: Callable[[str, Any], Any]) -> AnnData:
    """Return a new AnnData that holds `change(path, matrix)` for each matrix, `raw.X` too."""

    def changed(path: str, matrix: Any) -> Any:
        return None if matrix is None else change(path, matrix)

    parts: dict[str, Any] = {
        name: {
            k: change(f"{name}/{k}", v) for k, v in getattr(adata, name).items() if k is not None
        }
        for name in MAPPINGS
    }
    if (raw := adata.raw) is not None:
        parts["raw"] = {"X": changed("raw/X", raw.X), "var": raw.var, "varm": dict(raw.varm)}
    tables = {"obs": adata.obs.copy(deep=False), "var": adata.var.copy(deep=False)}
    return assembled(X=changed("X", adata.X), uns=dict(adata.uns), **tables, **parts)


def assembled(**parts: Any) -> AnnData:
    """Make an AnnData without its remarks on the names, which were made when they were read."""
    from anndata import AnnData

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* names are not unique")
        return AnnData(**parts)


def unbacked(adata: AnnData) -> AnnData:
    """Return a backed AnnData, or a view of one, as one whose `X` and `raw.X` are Dask arrays."""
    if adata.is_view:  # Its own `X` would load the chosen cells.
        return unbacked(adata._adata_ref)[adata._oidx, adata._vidx].copy()
    return rebuilt(adata, lambda path, m: lazy_array(m) if path in ("X", "raw/X") else m)


def release(adata: AnnData) -> None:
    """Make a backed AnnData `unbacked` in place, so that no change to it can reach its file."""
    if adata.isbacked:
        type(adata).__init__(adata, unbacked(adata))


def paths_behind(matrices: Iterable[Any]) -> set[Path]:
    """Find the files that lazy matrices read. Dask keeps no list, so the graphs are searched."""
    waiting = [m.dask if isinstance(m, da.Array) else m for m in matrices]
    found, seen = set(), {}
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, Path) or (isinstance(item, str) and item.endswith((".h5ad", ".zarr"))):
            found.add(Path(item))
        elif isinstance(item, h5py.HLObject):
            found.update([Path(item.file.filename)] if item else [])
        elif isinstance(item, FunctionType):
            waiting += [item.__closure__, item.__defaults__]
        elif not isinstance(item, type | ModuleType) and not _of_cluster(item):
            waiting += gc.get_referents(item)
    return found


def _of_cluster(item: object) -> bool:
    return str(type(item).__module__).startswith(("distributed", "asyncio", "logging"))

"""Opening h5ad and zarr with the matrices left on disk."""

from __future__ import annotations

import math
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellnorm.core.config import memory_limit, settings
from cellnorm.core.errors import InputError
from cellnorm.core.storage import is_zarr

if TYPE_CHECKING:
    from collections.abc import Iterator
    from os import PathLike

    from anndata import AnnData

_LARGE_BYTES = 400e6
_COPIES = 4  # Of the matrices that a run in memory may hold at once.
_SMALL_ANNOTATION_BYTES = 2**25


def is_large(path: str | PathLike[str]) -> bool:
    """Whether a file is h5ad or zarr, and better streamed than loaded.

    It is if its matrices are large once unpacked, if they or a dense result would crowd the
    memory, or if a cluster is to do the work.
    """
    from cellnorm.core.lazy.files import is_matrix, layout_of

    try:
        with _opened(Path(path)) as root:
            places = ["X", "raw/X", "raw.X", *(f"layers/{name}" for name in root.get("layers", ()))]
            matrices = [root[at] for at in places if at in root and is_matrix(root[at])]
            stored = sum(map(_unpacked_bytes, matrices))
            dense = max((4 * math.prod(layout_of(matrix)[1]) for matrix in matrices), default=0)
    except InputError:
        return False  # Another format, or damage that its reader will describe.
    crowded = max(_COPIES * stored, 2 * dense) > memory_limit()
    return bool(matrices) and (stored > _LARGE_BYTES or crowded or settings.scheduler is not None)


def start_without_dask() -> None:
    """Import anndata as if Dask and xarray were missing, which saves a third of a short run.

    For the command alone, once it knows that no input is lazy: anndata then refuses Dask arrays
    for the rest of the process.
    """
    if "anndata" in sys.modules:
        return
    hidden = [name for name in ("dask", "xarray") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import anndata  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]


def open_lazy(path: str | PathLike[str]) -> AnnData:
    """Open an h5ad file or a zarr store, with `X`, the layers and `raw.X` as Dask arrays.

    Matrices in `obsm`, `obsp`, `varm` and `varp` are lazy too if they are large. Nothing holds
    the file open for writing.
    """
    import anndata

    from cellnorm.core.lazy.containers import MAPPINGS, assembled, lazy_array, unbacked
    from cellnorm.core.lazy.files import is_matrix

    def read(element: Any, least_bytes: int = 0) -> Any:
        lazy = is_matrix(element) and _unpacked_bytes(element) >= least_bytes
        return lazy_array(element) if lazy else anndata.io.read_elem(element)

    path = Path(path).resolve()
    with _opened(path) as root:
        if hasattr(root["obs"], "dtype"):  # Before anndata 0.7, whose tables only it can read.
            return unbacked(anndata.read_h5ad(path, backed="r"))
        parts = {name: read(root[name]) for name in ("X", "obs", "var", "uns") if name in root}
        for name in filter(root.__contains__, MAPPINGS):
            least = 0 if name == "layers" else _SMALL_ANNOTATION_BYTES
            parts[name] = {key: read(root[name][key], least) for key in root[name]}
        if "raw/X" in root:
            parts["raw"] = {
                k: read(root["raw"][k]) for k in ("X", "var", "varm") if k in root["raw"]
            }
    return assembled(**parts)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    from cellnorm.core.lazy.hdf5 import open_hdf5

    try:
        if is_zarr(path):
            import zarr

            yield _annotated(zarr.open_group(path, mode="r"), path)
        elif path.is_file() and h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                yield _annotated(file, path)
        else:
            _annotated({}, path)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error


def _annotated(root: Any, path: Path) -> Any:
    if "obs" not in root or "var" not in root:
        raise InputError(
            f"{path} is no h5ad file or AnnData zarr store, and only those can stay on disk. "
            "Read it without `lazy`, and save it with `cn.write`."
        )
    return root


def _unpacked_bytes(matrix: Any) -> int:
    arrays = [matrix] if hasattr(matrix, "shape") else [matrix["data"], matrix["indices"]]
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)

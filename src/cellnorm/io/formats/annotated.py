"""AnnData's own files: h5ad of any age, and zarr."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import anndata
from scipy import sparse

from cellnorm.core.errors import InputError
from cellnorm.io import limits
from cellnorm.io.hdf5_arrays import array, opened
from cellnorm.io.hdf5_checks import check_hdf5
from cellnorm.io.matrix import repeats_allowed

if TYPE_CHECKING:
    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found


def load(found: Found, choices: Choices) -> anndata.AnnData:
    """Read the whole object, or with `lazy` all but its matrices."""
    file = found.file
    if choices.lazy and file.is_plain:
        from cellnorm.io.lazy import open_lazy

        if not file.is_zarr:
            check_hdf5(file.path, file)
        with repeats_allowed():
            return open_lazy(file.path)
    with repeats_allowed():
        if file.is_zarr:
            import zarr

            root = zarr.open_group(file.path, mode="r")
            _check(root, file)
            return anndata.read_zarr(root)
        with opened(file) as root:
            _check(root, file)
            if root.attrs.get("encoding-type") == "anndata":
                return anndata.experimental.read_dispatched(root, _unpacked)
        return anndata.read_h5ad(file.seekable())  # Before anndata 0.8.


def _unpacked(read: Any, _: str, element: Any, *, iospec: Any) -> Any:
    """Read an element, with our faster decompression for a sparse matrix."""
    if iospec.encoding_type not in ("csr_matrix", "csc_matrix"):
        return read(element)
    arrays = tuple(array(element[name]) for name in ("data", "indices", "indptr"))
    return getattr(sparse, iospec.encoding_type)(arrays, shape=tuple(element.attrs["shape"]))


def _check(root: Any, file: object) -> None:
    if "obs" not in root or "var" not in root:
        raise InputError(f"{file} is no AnnData, or is damaged: it lacks `obs` or `var`.")
    layers = root.get("layers", {})
    matrices = [root.get("X"), root.get("raw/X"), *(layers[name] for name in layers)]
    n_bytes = 0
    for matrix in matrices:
        if matrix is None:
            continue
        dense = hasattr(matrix, "dtype")
        limits.check_shape(
            tuple(matrix.shape if dense else matrix.attrs.get("shape", (0, 0))), file
        )
        n_bytes += sum(part.nbytes for part in ([matrix] if dense else map(matrix.get, matrix)))
    limits.require_memory(n_bytes, f"Reading {file}", "Pass lazy=True (--lazy) to stream it.")

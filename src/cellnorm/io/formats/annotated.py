"""AnnData's own files: h5ad of any age, and zarr."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import anndata
import h5py

from cellnorm.core.errors import InputError
from cellnorm.io import limits
from cellnorm.io.matrix import repeats_allowed

if TYPE_CHECKING:
    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found


def load(found: Found, choices: Choices) -> anndata.AnnData:
    """Read the whole object, or with `lazy` all but its matrices."""
    file = found.file
    if choices.lazy and file.is_plain:
        from cellnorm.io.lazy import open_lazy

        with repeats_allowed():
            return open_lazy(file.path)
    if file.is_zarr:
        import zarr

        source: Any = file.path
        _check(zarr.open_group(source, mode="r"), file)
    else:
        source = file.seekable()
        with h5py.File(source, "r") as root:
            _check(root, file)
    with repeats_allowed():
        return anndata.read_zarr(source) if file.is_zarr else anndata.read_h5ad(source)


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

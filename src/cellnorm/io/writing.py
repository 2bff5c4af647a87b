"""Writing annotated data."""

from __future__ import annotations

import errno
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.config import settings
from cellnorm.core.errors import InputError
from cellnorm.core.source import is_lazy
from cellnorm.core.storage import (
    atomic,
    check_output,
    is_zarr,
    new_hdf5,
    remove_abandoned,
    require_disk,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from os import PathLike

    from anndata import AnnData

    from cellnorm.io.lazy_plan import Family

_BEST_COMPRESSION = 0.1  # No normalized matrix shrinks below this share.
_FEW_VALUES = 2**14
_CURE = "Free some space, choose another disk, or keep fewer genes (`mask_var`)."


def write(adata: AnnData, path: str | PathLike[str]) -> None:
    """Write `adata` whole or not at all. An existing file is replaced only once that succeeds.

    Lazy matrices are streamed, and the files that they read are never replaced.
    `cn.settings.compression` chooses the compression.

    Parameters
    ----------
    adata
        The data.
    path
        A name that ends in `.h5ad` or `.zarr`.
    """
    import anndata

    if settings.compression not in (None, "none", "gzip"):
        raise InputError(f'`compression` must be "none" or "gzip", not {settings.compression!r}.')
    rest, lazy, sources = _split(adata)
    path = check_destination(path, force=True, inputs=sources)
    families = _plan(lazy)
    _require_room(path, _least_bytes(rest, families))
    try:
        with atomic(path) as draft, anndata.settings.override(allow_write_nullable_strings=True):
            (_write_zarr if path.suffix.lower() == ".zarr" else _write_h5ad)(rest, families, draft)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno, f"There is no room for {path}, which is left as it was. {_CURE}"
        ) from error


def check_destination(
    path: str | PathLike[str], *, force: bool, inputs: Iterable[str | PathLike[str]]
) -> Path:
    """Refuse, before any work, an output that `write` would refuse or that is an input."""
    if Path(path).suffix.lower() not in (".h5ad", ".zarr"):
        raise InputError(f"The output {path} must end in .h5ad or .zarr.")
    if Path(path).is_dir() and any(Path(path).iterdir()) and not is_zarr(Path(path)):
        raise InputError(f"{path} is a folder that is no zarr store. Choose another name.")
    return check_output(path, force=force, inputs=inputs)


def check_room(adata: AnnData, path: Path, n_dense_genes: int = 0) -> None:
    """Refuse, before a fit, a disk that can't hold `adata` and a result of it.

    The result is dense in that many genes or, with none, as sparse as `X`.
    """
    rest, lazy, _ = _split(adata)
    families = _plan(lazy)
    stored = [out.offsets for family in families for out in family.outputs if out.path == "X"]
    n_values = stored[0][-1] if stored and stored[0] is not None else getattr(rest.X, "nnz", 0)
    result = 4 * int(adata.n_obs * n_dense_genes or n_values)
    _require_room(path, _least_bytes(rest, families) + result)


def _split(adata: AnnData) -> tuple[AnnData, dict[str, Any], set[Path]]:
    """Return `adata` with blanks for its lazy matrices, those by path, and the files they read."""
    if not adata.isbacked and not any(map(is_lazy, _matrices(adata))):
        return adata, {}, set()
    from cellnorm.core.lazy.containers import paths_behind, unbacked

    own = {Path(adata.filename)} if adata.isbacked else set()
    adata = unbacked(adata) if adata.isbacked else adata
    return *_blanked(adata, is_lazy), own | paths_behind(filter(is_lazy, _matrices(adata)))


def _blanked(adata: AnnData, wanted: Callable[[Any], bool]) -> tuple[AnnData, dict[str, Any]]:
    """Take out the matrices that we write ourselves, and leave empty ones for anndata to write."""
    from cellnorm.core.lazy.containers import rebuilt

    taken = {}

    def blank(path: str, matrix: Any) -> Any:
        if not wanted(matrix) or len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
            return matrix
        if 0 not in matrix.shape:
            taken[path] = matrix
        return sparse.csr_matrix(matrix.shape, dtype=np.float32)

    return rebuilt(adata, blank), taken


def _matrices(adata: AnnData) -> list[Any]:
    layers = [adata.layers[name] for name in adata.layers if name is not None]
    others = [m for held in (adata.obsm, adata.varm, adata.obsp, adata.varp) for m in held.values()]
    return [adata.X, None if adata.raw is None else adata.raw.X, *layers, *others]


def _plan(lazy: dict[str, Any]) -> list[Family]:
    if not lazy:
        return []
    from cellnorm.io.lazy_plan import plan

    return plan(lazy)


def _least_bytes(rest: AnnData, families: list[Family]) -> int:
    held = sum(getattr(m, "nbytes", 0) or 8 * getattr(m, "nnz", 0) for m in _matrices(rest))
    return held + sum(output.least_bytes for family in families for output in family.outputs)


def _require_room(path: Path, n_bytes: int) -> None:
    plain = settings.compression == "none" or not (settings.compression or path.suffix == ".zarr")
    remove_abandoned(path.resolve())
    require_disk(path.parent, n_bytes * (1 if plain else _BEST_COMPRESSION), str(path), _CURE)


def _write_h5ad(rest: AnnData, families: list[Family], draft: Path) -> None:
    gzip = settings.compression == "gzip"
    rest, held = _blanked(rest, _worth_packing) if gzip else (rest, {})
    with new_hdf5(draft) as file:
        _write_rest(file, rest, {"compression": "gzip", "compression_opts": 1} if gzip else {})
        if held or families:
            from cellnorm.io.lazy_hdf5 import write_family, write_held

            for path, matrix in held.items():
                write_held(file, path, matrix)
            for family in families:
                write_family(file, family, gzip)


def _write_rest(root: Any, rest: AnnData, options: dict[str, Any]) -> None:
    import anndata

    rest.strings_to_categoricals()
    anndata.io.write_elem(root, "/", rest, dataset_kwargs=options)
    for name in ("X", "raw"):  # Older readers, and R's, don't know how anndata writes `None`.
        if getattr(rest, name) is None and name in root:
            del root[name]


def _worth_packing(matrix: Any) -> bool:
    plain = type(matrix) is np.ndarray or sparse.issparse(matrix)
    return plain and matrix.size > _FEW_VALUES


def _write_zarr(rest: AnnData, families: list[Family], draft: Path) -> None:
    import anndata
    import zarr

    from cellnorm.io.lazy_zarr import codecs, write_family

    zarr_format = getattr(anndata.settings, "zarr_write_format", 3)
    root = zarr.open_group(draft, mode="w", zarr_format=zarr_format)
    _write_rest(root, rest, codecs(zarr_format))
    for family in families:
        write_family(draft, family)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # anndata's stores have it too.
        zarr.consolidate_metadata(draft)

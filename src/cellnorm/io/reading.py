"""Opening a file of cells, whatever its format."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError
from cellnorm.io.counts_slot import counts_to_x

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData


def read(
    path: str | PathLike[str], *, layer: str | None = None, assume_counts: bool = False
) -> AnnData:
    """Read a file of cells, with the counts in `X` wherever the file kept them.

    Parameters
    ----------
    path
        An h5ad file.
    layer
        Where the counts are: "X", a layer, or "raw". By default they are found.
    assume_counts
        Take the values as counts even if they look normalized.
    """
    import anndata

    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    try:
        adata = anndata.read_h5ad(path)
    except OSError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    return counts_to_x(adata, path.name, layer=layer, assume_counts=assume_counts)

"""Writing annotated data."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError
from cellnorm.core.storage import atomic, check_output

if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike

    from anndata import AnnData


def write(adata: AnnData, path: str | PathLike[str]) -> None:
    """Write `adata` whole or not at all. An existing file is replaced only once that succeeds.

    Parameters
    ----------
    adata
        The data.
    path
        A name that ends in `.h5ad` or `.zarr`.
    """
    import anndata

    path = check_destination(path, force=True, inputs=[adata.filename] if adata.isbacked else [])
    with (
        atomic(path) as draft,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        if path.suffix.lower() == ".zarr":
            adata.write_zarr(draft)
        else:
            adata.write_h5ad(draft)


def check_destination(
    path: str | PathLike[str], *, force: bool, inputs: Iterable[str | PathLike[str]]
) -> Path:
    """Refuse, before any work, an output that `write` would refuse or that is an input."""
    if Path(path).suffix.lower() not in (".h5ad", ".zarr"):
        raise InputError(f"The output {path} must end in .h5ad or .zarr.")
    held = {entry.name for entry in Path(path).iterdir()} if Path(path).is_dir() else set()
    if held and not held & {"zarr.json", ".zgroup"}:
        raise InputError(f"{path} is a folder that is no zarr store. Choose another name.")
    return check_output(path, force=force, inputs=inputs)

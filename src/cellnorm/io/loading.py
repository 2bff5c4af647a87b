"""Choosing the module that reads a file."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError
from cellnorm.io.discovery import R_SUFFIXES
from cellnorm.io.files import blamed
from cellnorm.io.matrix import Matrix, check_sizes

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found

_MODULES = {
    ".h5ad": "annotated",
    ".zarr": "annotated",
    ".h5": "cell_ranger",
    ".hdf5": "cell_ranger",
    ".loom": "loom",
    ".mtx": "matrix_market",
    ".gct": "gct",
    **dict.fromkeys(R_SUFFIXES, "r"),
}
_RESAVE = "In R, load it and save it with `saveRDS`."
_REFUSED = {
    ".h5seurat": _RESAVE,
    ".qs": _RESAVE,
    ".qs2": _RESAVE,
    ".h5mu": 'Save its RNA with `mdata["rna"].write_h5ad`.',
    ".pkl": "Opening a pickle can run any code. Save the data as h5ad.",
    ".pickle": "Opening a pickle can run any code. Save the data as h5ad.",
    ".summary": "It is featureCounts' report: give the file of the same name without `.summary`.",
    ".gtf": "It is an annotation, not a matrix: give it as `gtf` (--gtf).",
}


def load(found: Found, choices: Choices) -> Matrix | AnnData:
    """Read one file in the format that its name gives. Any other name means a table."""
    file = found.file
    if file.suffix in _REFUSED:
        raise InputError(f"cellnorm reads no counts from {file}. {_REFUSED[file.suffix]}")
    name = "annotated" if file.is_zarr else _MODULES.get(file.suffix, "table")
    module = import_module(f"cellnorm.io.formats.{name}")
    with blamed(file):
        loaded = module.load(found, choices)
    if isinstance(loaded, Matrix):
        check_sizes(loaded, file)
    return loaded

"""Opening files of cells, whatever their format."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.io import names
from cellnorm.io.choices import Choices
from cellnorm.io.counts_slot import counts_to_x
from cellnorm.io.discovery import cell_files, cell_sample_names
from cellnorm.io.features import genes_only
from cellnorm.io.files import files_at
from cellnorm.io.loading import load
from cellnorm.io.matrix import Matrix, named, repeats_allowed

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from anndata import AnnData

    from cellnorm.io.choices import Decimal, GenesIn
    from cellnorm.io.discovery import Found
    from cellnorm.io.files import PathLike


def read(
    path: PathLike | Iterable[PathLike],
    *,
    layer: str | None = None,
    obs: PathLike | None = None,
    genome: str | None = None,
    assay: str | None = None,
    include: str | Sequence[str] = (),
    sheet: str | None = None,
    genes_in: GenesIn | None = None,
    decimal: Decimal | None = None,
    assume_counts: bool = False,
    lazy: bool = False,
) -> AnnData:
    """Read cells, with the counts in `X` wherever the file kept them.

    Parameters
    ----------
    path
        A file, folder or archive, or several. Several samples become one data set, with their
        names in `obs["sample"]`.
    layer
        Where the counts are: "X", "raw", a layer, or an object in an R workspace or list. By
        default they are found.
    obs
        A table of cell labels, to join by barcode.
    genome
        The genome to keep, in a file that has several.
    assay
        The assay of a Seurat object or a SingleCellExperiment.
    include
        Other features to read as genes, such as spike-ins: a Cell Ranger feature type, an
        alternative experiment or a Seurat assay.
    sheet
        The sheet of a workbook.
    genes_in
        "rows" or "columns", for a table whose names don't show it.
    decimal
        "point" or "comma", for a table whose numbers don't show it.
    assume_counts
        Take the values as counts even if they look normalized.
    lazy
        Leave the matrices of one h5ad file or zarr store on disk.

    Returns
    -------
    Cells by genes. `uns["cellnorm"]["counts_read_from"]` says where the counts were.
    """
    choices = Choices(
        layer=layer,
        genome=genome,
        assay=assay,
        include=(include,) if isinstance(include, str) else tuple(include),
        sheet=sheet,
        genes_in=genes_in,
        decimal=decimal,
        assume_counts=assume_counts,
        lazy=lazy,
    )
    with ExitStack() as archives, repeats_allowed():
        found = [one for given in files_at(path) for one in cell_files(given, choices, archives)]
        if len(found) == 1:
            adata = _cells(found[0], choices)
        elif lazy:
            raise InputError("Several samples can't be streamed together. Leave `lazy` out.")
        else:
            from cellnorm.io.stacking import stack

            labels = cell_sample_names([one.file for one in found])
            adata = stack({n: _cells(one, choices) for n, one in zip(labels, found, strict=True)})
    if obs is not None:
        from cellnorm.io.labels import join_labels

        adata.obs = join_labels(adata.obs, obs, decimal)
    return adata


def _cells(found: Found, choices: Choices) -> AnnData:
    file, loaded = found.file, load(found, choices)
    if not isinstance(loaded, Matrix):
        return counts_to_x(loaded, file, choices)
    if choices.lazy:
        warn(f"Only h5ad and zarr can be streamed, so {file} was read into memory.")
    if loaded.chosen:
        choices = replace(choices, layer=None)
    return counts_to_x(
        _annotated(genes_only(loaded, file, choices), file), file, choices, loaded.origin
    )


def _annotated(matrix: Matrix, file: object) -> AnnData:
    """Name things as scanpy does."""
    from anndata import AnnData

    obs, var = matrix.obs, matrix.var.rename(columns={"gene_id": "gene_ids"})
    if not obs.index.is_unique:
        repeated = obs.index[obs.index.duplicated()].unique()
        warn(f"{file} repeats the cell names {listing(repeated)}. The repeats were numbered.")
    symbols = var.pop("symbol") if "symbol" in var else var.index.to_series()
    var = named(names.distinct(var.index), var)
    if symbols.tolist() != var.index.tolist():
        var["gene_symbols"] = symbols.to_numpy()
    return AnnData(
        matrix.values,
        obs=names.storable(named(names.distinct(obs.index), obs)),
        var=names.storable(var),
        layers=matrix.layers,
        obsm=matrix.obsm,
    )

"""The flags with which every command reads cells and bulk samples."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from cellnorm.core.errors import InputError, plural
from cellnorm.io.choices import Decimal, GenesIn, Strand

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


@Parameter(name="*", group=Group("Reading", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the cells.

    Parameters
    ----------
    layer
        Where the counts are: X, raw, a layer, or an R object. By default they are found.
    obs
        A table of cell labels, to join by barcode.
    min_counts
        Drop barcodes with fewer counts than this.
    genome
        The genome to keep, in a file that has several.
    assay
        The assay of a Seurat object or a SingleCellExperiment.
    include
        Other features to read as genes, such as the alternative experiment ERCC.
    sheet
        The sheet of a workbook.
    genes_in
        Where a table has its genes, if its names don't show it.
    decimal
        A table's decimal mark, if its numbers don't show it.
    assume_counts
        Accept values that look normalized, and barcodes that look unfiltered.
    lazy
        Stream an h5ad file or zarr store from disk. By default, large ones are streamed.
    """

    layer: str | None = None
    obs: Path | None = None
    min_counts: float | None = None
    genome: str | None = None
    assay: str | None = None
    include: Annotated[list[str] | None, Parameter(negative=())] = None
    sheet: str | None = None
    genes_in: GenesIn | None = None
    decimal: Decimal | None = None
    assume_counts: Switch = False
    lazy: bool | None = None

    @property
    def files(self) -> list[Path]:
        """The inputs that these flags name, which no output may replace."""
        return [self.obs] if self.obs else []

    def read(self, paths: Path | Sequence[Path]) -> AnnData:
        """Read the cells, filter them, and say what was read."""
        from cellnorm.io.lazy import start_without_dask

        paths = [paths] if isinstance(paths, Path) else list(paths)
        lazy = len(paths) == 1 and _is_large(paths[0]) if self.lazy is None else self.lazy
        if not lazy:
            start_without_dask()
        from cellnorm.io import read

        adata = read(
            paths,
            layer=self.layer,
            obs=self.obs,
            genome=self.genome,
            assay=self.assay,
            include=self.include or (),
            sheet=self.sheet,
            genes_in=self.genes_in,
            decimal=self.decimal,
            assume_counts=self.assume_counts,
            lazy=lazy,
        )
        print(f"Read {size_of(adata)} from {_source(paths)} (counts in {_origin(adata)})")
        return adata if self.min_counts is None else _deep_cells(adata, self.min_counts)


@Parameter(name="*", group=Group("Reading the bulk", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class BulkReading:
    """How to read the bulk samples.

    Parameters
    ----------
    gtf
        A GTF or a table of genes: gives lengths and symbols, and sums transcripts to genes.
    strand
        The column of STAR's counts. By default the counts tell.
    bulk_layer
        The matrix to read where a file has several: a layer, an assay, an R object or a unit.
    bulk_sheet
        The sheet of a workbook.
    bulk_genes_in
        Where the table has its genes. By default its names tell, or else in rows.
    bulk_decimal
        The table's decimal mark, if its numbers don't show it.
    """

    gtf: Path | None = None
    strand: Strand | None = None
    bulk_layer: str | None = None
    bulk_sheet: str | None = None
    bulk_genes_in: GenesIn | None = None
    bulk_decimal: Decimal | None = None

    @property
    def files(self) -> list[Path]:
        """The inputs that these flags name, which no output may replace."""
        return [self.gtf] if self.gtf else []

    def read(self, paths: Path | Sequence[Path], gtf: Path | None = None) -> AnnData:
        """Read the samples and say what was read. `gtf` serves if the flag was not given."""
        from cellnorm.io import read_bulk

        paths = [paths] if isinstance(paths, Path) else list(paths)
        bulk = read_bulk(
            paths,
            gtf=self.gtf or gtf,
            layer=self.bulk_layer,
            sheet=self.bulk_sheet,
            genes_in=self.bulk_genes_in,
            decimal=self.bulk_decimal,
            strand=self.strand,
        )
        print(f"Read {size_of(bulk, 'sample')} from {_source(paths)} (values in {_origin(bulk)})")
        return bulk


def size_of(adata: AnnData, noun: str = "cell") -> str:
    """Return "2,700 cells x 13,714 genes"."""
    return f"{plural(adata.n_obs, noun)} x {plural(adata.n_vars, 'gene')}"


def _source(paths: list[Path]) -> str:
    return str(paths[0]) if len(paths) == 1 else plural(len(paths), "input")


def _origin(adata: AnnData) -> str:
    from cellnorm.core import provenance

    return str(provenance.state(adata, "counts_read_from"))


def _is_large(path: Path) -> bool:
    import h5py

    from cellnorm.io.hdf5_checks import check_hdf5
    from cellnorm.io.lazy import is_large

    if path.is_file() and h5py.is_hdf5(path):
        check_hdf5(path, path, arrays=False)
    return is_large(path)


def _deep_cells(adata: AnnData, min_counts: float) -> AnnData:
    from cellnorm.core.dataset import Dataset

    totals = Dataset.of(adata, assume_counts=True, notes=False).counts.totals
    kept = totals >= min_counts
    if not kept.any():
        raise InputError(
            f"No barcode has {min_counts:,g} counts; the deepest has {totals.max():,.0f}. "
            "Lower --min-counts."
        )
    print(f"Dropped {plural(int((~kept).sum()), 'barcode')} under {min_counts:,g} counts")
    return adata[kept].copy()

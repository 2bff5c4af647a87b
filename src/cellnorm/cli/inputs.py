"""The flags with which every command reads cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from cellnorm.core.errors import InputError, plural

if TYPE_CHECKING:
    from pathlib import Path

    from anndata import AnnData

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


@Parameter(name="*", group=Group("Reading", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the cells.

    Parameters
    ----------
    layer
        Where the counts are: X, a layer, or raw. By default they are found.
    assume_counts
        Accept values that look normalized, and barcodes that look unfiltered.
    min_counts
        Drop barcodes with fewer counts than this.
    """

    layer: str | None = None
    assume_counts: Switch = False
    min_counts: float | None = None

    def read(self, path: Path) -> AnnData:
        """Read the cells, filter them, and say what was read."""
        from cellnorm.core import provenance
        from cellnorm.core.dataset import Dataset
        from cellnorm.io import read

        adata = read(path, layer=self.layer, assume_counts=self.assume_counts)
        origin = provenance.state(adata, "counts_read_from")
        print(f"Read {size_of(adata)} from {path} (counts in {origin})")
        if self.min_counts is None:
            return adata
        totals = Dataset.of(adata, assume_counts=True, notes=False).counts.totals
        kept = totals >= self.min_counts
        if not kept.any():
            raise InputError(
                f"No barcode has {self.min_counts:,g} counts; the deepest has {totals.max():,.0f}. "
                "Lower --min-counts."
            )
        print(f"Dropped {plural(int((~kept).sum()), 'barcode')} under {self.min_counts:,g} counts")
        return adata[kept].copy()


def size_of(adata: AnnData) -> str:
    """Return "2,700 cells x 13,714 genes"."""
    return f"{plural(adata.n_obs, 'cell')} x {plural(adata.n_vars, 'gene')}"

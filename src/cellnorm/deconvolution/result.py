"""The result of a deconvolution."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.dataset import positions
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.deconvolution.diagnostics import MISSING_LIMIT

if TYPE_CHECKING:
    import pandas as pd

    from cellnorm.core.block import Array
    from cellnorm.deconvolution.bulk import Bulk
    from cellnorm.deconvolution.signature import Signature


@dataclass(frozen=True, repr=False, eq=False)
class Deconvolution:
    """Fractions of cell types in bulk samples.

    Both kinds are shares of the reference's types: cells of any other type are not counted.

    Attributes
    ----------
    cell_fractions
        Samples x types: each type's share of the cells.
    rna_fractions
        Samples x types: each type's share of the RNA.
    intervals
        Per sample and type: both fractions with their 95% bounds. `None` if not asked for.
    fit
        Per sample: the `correlation` of the markers' log values with the fit, the `spread` of
        their log ratios, `missing_rna` (the share of RNA that seems to come from other types),
        whether there were enough counts to judge that (`missing_detectable`), whether the fit
        `converged`, and `transcriptome_size`, the RNA of an average cell in the shared genes.
    markers
        Per marker: the `cell_type` in which its share is highest, and its `weight`.
    left_out
        The reason for each type that could not be estimated.
    genes
        The number of genes left after each step.
    matched_by
        The names by which genes were matched.
    bulk_genes
        Per gene of the bulk: the `weight` that removed its length, and whether it is `shared`.
    signature
        The reference, summed up. It can be saved, and used in place of the reference.
    method, units, log_base
        How the bulk was fitted and read.
    notes
        What was assumed or found. Each was also given as a warning.
    """

    cell_fractions: pd.DataFrame
    rna_fractions: pd.DataFrame
    intervals: pd.DataFrame | None
    fit: pd.DataFrame
    markers: pd.DataFrame
    left_out: pd.Series[str]
    genes: pd.Series[int]
    matched_by: str
    bulk_genes: pd.DataFrame
    signature: Signature
    method: str
    units: str
    log_base: float | None
    notes: list[str]

    def summary(self) -> str:
        """Say what was done, and give each type's mean fractions."""
        steps = ", ".join(f"{n:,} {step}" for step, n in self.genes.items())
        means = self.cell_fractions.mean().rename_axis(None).to_frame("cells").round(3)
        means["RNA"] = self.rna_fractions.mean().round(3)
        means["markers"] = self.markers["cell_type"].value_counts()
        lines = [
            f"Deconvolved {plural(len(self.fit), 'sample')} (units: {self.units}) into "
            f"{plural(len(means), 'cell type')}, by the method {self.method}.",
            f"Genes: {steps}. Matched by {self.matched_by}.",
            f"RNA from missing types: {self.fit['missing_rna'].median():.0%} in the median sample. "
            f"Up to {MISSING_LIMIT:.0%} is seen with a fitting reference, and a missing type that "
            "is related to a known one can't be detected.",
            "Mean fractions, as shares of the reference's types:",
        ]
        return "\n".join([*(textwrap.fill(line, 100) for line in lines), means.to_string()])

    def renormalized(self, bulk: Bulk) -> Array:
        """Return the bulk's values per average cell, samples x genes."""
        rows = positions(bulk.samples, self.fit.index, "sample", "The result")
        found = positions(bulk.genes.index, self.bulk_genes.index, "gene", "The result")
        genes = self.bulk_genes.iloc[found]
        if genes["shared"].sum() < self.bulk_genes["shared"].sum():
            raise InputError(
                "The bulk lacks genes that it had when it was deconvolved. Renormalize all genes, "
                "then take those that you need."
            )
        if len(lacking := genes.index[genes["weight"].isna()]):
            warn(f"Genes with no length are NaN in the renormalized bulk: {listing(lacking, 3)}.")
        values = bulk.values * genes["weight"].to_numpy()
        observed = values.sum(axis=1, where=genes["shared"].to_numpy())
        values *= (self.fit["transcriptome_size"].to_numpy()[rows] / observed)[:, np.newaxis]
        return values

    def __repr__(self) -> str:
        return self.summary()

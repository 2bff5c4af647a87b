"""What deconvolution needs from a reference: each type's mean and variance in every gene."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.dataset import Dataset
from cellnorm.core.errors import InputError, plural
from cellnorm.core.parallel import kernel
from cellnorm.core.storage import load_record, save_record
from cellnorm.deconvolution.bulk import require_units
from cellnorm.deconvolution.genes import gene_table
from cellnorm.methods.clts.lenient import lenient_factors

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData

    from cellnorm.core.block import Array, Block
    from cellnorm.core.options import Column

_DEEPEST_UMI = 200_000
_LARGEST_LOGARITHM = 25
_FULL_LENGTH = 'For a full-length reference, pass `reference_units` (--reference-units): "counts" '


@dataclass(frozen=True, repr=False, eq=False)
class Signature:
    """A reference, summed up by cell type after CLTS. It serves either method and any bulk.

    Attributes
    ----------
    genes
        The genes' names, with any other names and `length` that the reference had.
    types
        Per type: `n_cells`, the mean total `size`, and its relative standard error `size_error`.
    means, variances
        Genes x types. The variances are between cells, with the divisor n.
    units
        Those of the reference.
    notes
        What was assumed in building it.
    """

    genes: pd.DataFrame
    types: pd.DataFrame
    means: Array
    variances: Array
    units: str
    notes: list[str]

    @classmethod
    def of(
        cls,
        reference: AnnData,
        cell_type_key: Column,
        sample_key: Column | None,
        units: str | None,
        layer: str | None,
        assume_counts: bool,
    ) -> Signature:
        """Read the reference in two passes: for the totals, then for the moments."""
        data = _checked(reference, units, layer, assume_counts)
        labels = data.labels(cell_type_key, "cell_type_key")
        if len(labels.categories) < 2:
            raise InputError(
                f"The reference has one cell type, {labels.categories[0]!r}, so there is nothing "
                "to tell apart. Check `cell_type_key`, or use a reference with more types."
            )
        multipliers, notes = np.ones(data.counts.n_cells), list[str]()
        if units not in ("tpm", "fpkm"):
            factors, notes = lenient_factors(data, labels, sample_key)
            multipliers = 1 / factors
        codes = np.where(data.counts.nonempty, labels.codes, -1).astype(np.int64)
        task = partial(_block_sums, multipliers, codes, len(labels.categories))
        sums, squares = data.counts.sum(task, "Averaging cell types").transpose(1, 2, 0)

        totals = pd.Series(data.counts.totals * multipliers).where(data.counts.nonempty)
        sizes = totals.groupby(labels, observed=False).agg(["count", "mean", "sem"]).fillna(0)
        n_cells = np.maximum(sizes["count"].to_numpy(), 1)
        means = sums / n_cells
        variances = squares / n_cells - means**2
        variances[variances < 1e-12 * means**2] = 0  # Rounding is all that a constant gene leaves.
        error = (sizes["sem"] / sizes["mean"]).fillna(0)
        types = pd.DataFrame(
            {"n_cells": sizes["count"], "size": sizes["mean"], "size_error": error}
        )
        types.index = pd.Index(labels.categories, name="cell_type")
        return cls(gene_table(data.var), types, means, variances, units or "umi", notes)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Signature:
        """Open what `save` wrote."""
        content = load_record(path, "signature")
        return cls(**{**content, "notes": content["notes"].splitlines()})

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file that `cn.tl.load_signature` opens."""
        content = {part.name: getattr(self, part.name) for part in fields(self)}
        save_record(path, "signature", {**content, "notes": "\n".join(self.notes)})

    def to_frame(self) -> pd.DataFrame:
        """Return the means, genes x types."""
        return pd.DataFrame(self.means, index=self.genes.index, columns=self.types.index)

    def __repr__(self) -> str:
        return (
            f"<signature of {plural(len(self.types), 'cell type')} "
            f"and {plural(len(self.genes), 'gene')}>"
        )


def _checked(
    reference: AnnData, units: str | None, layer: str | None, assume_counts: bool
) -> Dataset:
    require_units(units, "reference_units")
    scaled = units in ("tpm", "fpkm")
    data = Dataset.of(reference, layer, assume_counts=assume_counts or scaled, notes=False)
    try:
        survey = data.counts.survey
    except InputError as error:
        hint = f' {_FULL_LENGTH}or "tpm".' if "already normalized" in str(error) else ""
        raise InputError(f"In the reference, {error}{hint}") from None
    if scaled and survey.largest < _LARGEST_LOGARITHM:
        raise InputError(
            f"The reference looks logged: no value is above {survey.largest:.3g}. Pass "
            f"{units.upper() if units else ''} on a linear scale."
        )
    depth = np.median(survey.totals[survey.totals > 0])
    if units is None and depth > _DEEPEST_UMI:
        raise InputError(
            f"The reference's median total is {depth:,.0f}, far too deep for UMI counts. "
            f'{_FULL_LENGTH}for reads (with gene lengths), or "tpm". If they are UMIs, pass "umi".'
        )
    return data


def _block_sums(multipliers: Array, codes: Array, n_types: int, block: Block) -> Array:
    sums = np.zeros((n_types, block.n_genes, 2))
    _add_scaled(*block.arrays, multipliers[block.rows], codes[block.rows], sums)
    return sums.transpose(0, 2, 1)


@kernel
def _add_scaled(
    data: Array, indices: Array, indptr: Array, multipliers: Array, codes: Array, sums: Array
) -> None:
    """Add the scaled values and their squares, never rounded to float32 as a transform's are."""
    for cell in range(len(codes)):
        own, multiplier = sums[codes[cell]], multipliers[cell]
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, value = np.uint32(indices[j]), data[j] * multiplier
            own[gene, 0] += value
            own[gene, 1] += value * value

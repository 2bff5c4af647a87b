"""The transform with a factor for each cell and group of genes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel
from cellnorm.core.transform import PatternTransform
from cellnorm.methods.scnorm.curves import basis

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block


@dataclass(frozen=True)
class GroupScaling(PatternTransform):
    """`y / f`, or `log1p(y / f)`, where `f` is a group's curve times a bin's factor.

    Attributes
    ----------
    totals, conditions
        For each cell.
    groups, bins
        Conditions x genes, and for each gene.
    limits
        The lowest and highest fitted log depth of each condition.
    coefficients, slopes
        Conditions x groups: each curve within the limits, and its slope beyond them.
    across
        Conditions x bins.
    log
        Whether to take `log1p`.
    """

    totals: Array
    conditions: Array
    groups: Array
    bins: Array
    limits: Array
    coefficients: Array
    slopes: Array
    across: Array
    log: bool = False

    def curves(self, cells: slice) -> Array:
        """Return the factors within conditions, as cells x groups. An empty cell gets 1."""
        totals, own = self.totals[cells], self.conditions[cells]
        depths, (low, high) = np.log(np.where(totals > 0, totals, 1.0)), self.limits[own].T
        logs = np.einsum("ck,cgk->cg", basis(depths, low, high), self.coefficients[own])
        logs += (depths - np.clip(depths, low, high))[:, None] * self.slopes[own]
        return np.exp(np.where(totals[:, None] > 0, logs, 0.0))

    def fill_stored(self, block: Block, out: Array) -> None:
        own = self.conditions[block.rows].astype(np.int64)
        factors = self.curves(block.rows)[:, :, None] * self.across[own, None, :]
        multipliers = 1 / factors.reshape(block.n_cells, -1)
        columns = np.ascontiguousarray(self.groups * self.across.shape[1] + self.bins, np.uint16)
        _scale(*block.arrays, multipliers, own, columns, out)
        if self.log:
            np.log1p(out, out=out)


@kernel
def _scale(
    data: Array,
    indices: Array,
    indptr: Array,
    multipliers: Array,
    conditions: Array,
    columns: Array,
    out: Array,
) -> None:
    for cell in range(len(conditions)):
        own, column = multipliers[cell], columns[conditions[cell]]
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            out[j] = data[j] * own[column[np.uint32(indices[j])]]

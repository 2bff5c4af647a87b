"""What one pass over the counts tells of each gene, within groups of cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.parallel import kernel

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts

_STORED, _DETECTED, _ONES, _TOTAL, _SQUARES, _LOGS = range(6)
_N_SUMS = 6
_LEAST_COUNT = np.float32(0.01)
_LOG1P = np.log1p(np.arange(1024.0))
_DROPPED_BITS = 9  # Whole numbers below 32,768 keep their value, and fractions 4 digits.


@dataclass(frozen=True)
class Summary:
    """Sums of counts, groups x genes x kinds, and each group's number of cells with counts.

    The properties pool the groups; `group` picks one.
    """

    sums: Array
    sizes: Array

    @classmethod
    def of(cls, counts: Counts, groups: Array, n_groups: int) -> Summary:
        """Sum the cells of each group."""
        if n_groups == 1:
            sums = counts.sum(_pooled_sums, "Summing genes")
            return cls(sums, np.array([counts.nonempty.sum()]))
        sizes = np.bincount(groups[counts.nonempty], minlength=n_groups)
        sums = np.zeros((n_groups, counts.n_genes, _N_SUMS))
        for present, part in counts.map(partial(_group_sums, groups), "Summing genes"):
            for group, own in zip(present, part, strict=True):
                sums[group] += own
        return cls(sums, sizes)

    def group(self, position: int) -> Summary:
        """Keep one group."""
        return Summary(self.sums[position, None], self.sizes[position, None])

    def select(self, genes: Array) -> Summary:
        """Keep the given genes."""
        return Summary(self.sums[:, genes], self.sizes)

    @property
    def n_cells(self) -> int:
        """The number of cells with counts."""
        return int(self.sizes.sum())

    @property
    def n_detected(self) -> Array:
        """The number of cells in which each gene has a count of 0.01 or more."""
        return self._pooled(_DETECTED)

    @property
    def in_every_group(self) -> Array:
        """Whether each gene has a count in all groups."""
        return np.all(self.sums[:, :, _DETECTED] > 0, axis=0)

    @property
    def means(self) -> Array:
        """Each gene's mean count."""
        return self._pooled(_TOTAL) / self.n_cells

    @property
    def excess(self) -> Array:
        """Each gene's variance less its mean. For whole counts the sign is exact."""
        n, total = self.n_cells, self._pooled(_TOTAL)
        return (n * self._pooled(_SQUARES) - total * (total + n - 1)) / max(n * (n - 1), 1)

    @property
    def gmeans(self) -> Array:
        """Each gene's geometric mean of `y + 1`, less 1."""
        return np.expm1(self._pooled(_LOGS) / self.n_cells)

    @property
    def abundance(self) -> Array:
        """`log10(gmeans)`, against which parameters are smoothed."""
        with np.errstate(divide="ignore"):
            return np.log10(self.gmeans)

    @property
    def mostly_ones(self) -> bool:
        """Whether over half of the non-zero counts are 1, which is then their median."""
        return bool(2 * self._pooled(_ONES).sum() > self._pooled(_STORED).sum())

    def _pooled(self, kind: int) -> Array:
        return self.sums[:, :, kind].sum(axis=0)


def median_counts(counts: Counts, groups: Array, kept: Array) -> Array:
    """Return each group's median non-zero count among its `kept` genes (groups x genes)."""
    tally = pd.Series(dtype=float)
    for part in counts.map(partial(_tally_values, groups, kept), "Finding the median count"):
        tally = tally.add(part, fill_value=0) if len(tally) else part
    keys, medians = tally.index.to_numpy(), np.zeros(len(kept))
    for group in np.unique(keys >> 32):
        own = keys >> 32 == group
        ends = np.cumsum(tally.to_numpy()[own])
        middle = np.searchsorted(ends, [(ends[-1] - 1) // 2, ends[-1] // 2], side="right")
        medians[group] = keys[own][middle].astype(np.uint32).view(np.float32).mean(dtype=float)
    return medians


def _tally_values(groups: Array, kept: Array, block: Block) -> pd.Series[int]:
    """Count each pair of a group and a value. Positive floats order as their bits do."""
    own = np.repeat(groups[block.rows], np.diff(block.indptr))
    bits = (block.data.view(np.int32) + (1 << _DROPPED_BITS - 1)) & -(1 << _DROPPED_BITS)
    keys, times = np.unique((own << 32 | bits)[kept[own, block.indices]], return_counts=True)
    return pd.Series(times, index=keys)


def _pooled_sums(block: Block, groups: Array | None = None) -> Array:
    groups = np.zeros(block.n_cells, dtype=np.int64) if groups is None else groups
    sums = np.zeros((groups.max(initial=0) + 1, block.n_genes, _N_SUMS))
    _add_sums(*block.arrays, groups, _LOG1P, sums)
    return sums


def _group_sums(groups: Array, block: Block) -> tuple[Array, Array]:
    present, own = np.unique(groups[block.rows], return_inverse=True)
    return present, _pooled_sums(block, own.astype(np.int64))


@kernel
def _add_sums(
    data: Array, indices: Array, indptr: Array, groups: Array, log1p: Array, sums: Array
) -> None:
    for cell in range(len(groups)):
        own = sums[groups[cell]]
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, y = np.uint32(indices[j]), np.float64(data[j])
            whole = np.uint32(min(y, len(log1p) - 1))
            own[gene, _STORED] += 1
            own[gene, _DETECTED] += y >= _LEAST_COUNT
            own[gene, _ONES] += y == 1
            own[gene, _TOTAL] += y
            own[gene, _SQUARES] += y * y
            own[gene, _LOGS] += log1p[whole] if whole == y else np.log1p(y)

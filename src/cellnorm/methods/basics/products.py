"""Products of the counts with a dense matrix of a few columns, in vector registers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from cellnorm.core.block import Block
from cellnorm.core.parallel import kernel, thread_map
from cellnorm.methods.basics.simd import WIDTH, add_scaled, aligned, load, store

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_PART_VALUES = 2**21


@dataclass(frozen=True)
class Products:
    """Counts in runs of rows. The dense matrices have a multiple of `WIDTH` columns."""

    parts: list[Block]
    by_gene: bool = False

    @classmethod
    def of(cls, block: Block) -> Self:
        """Lay out a block for many products. Its first cell must be cell 0."""
        # Both products jump about among the columns, so the shorter side, which is likelier to
        # stay in cache, becomes the columns.
        by_gene = block.n_cells < block.n_genes
        rows = Block.of(block.csr().T) if by_gene else block
        n_parts = max(len(rows.data) // _PART_VALUES, 1)
        return cls(rows.parts(-(-rows.n_cells // n_parts)), by_gene)

    def over_cells(self, per_cell: Array) -> Array:
        """Return each gene's sum of the cells' rows, times its counts."""
        return self._gathered(per_cell) if self.by_gene else self._scattered(per_cell)

    def over_genes(self, per_gene: Array) -> Array:
        """Return each cell's sum of the genes' rows, times its counts."""
        return self._scattered(per_gene) if self.by_gene else self._gathered(per_gene)

    def _gathered(self, dense: Array) -> Array:
        out = np.zeros((self.parts[-1].rows.stop, dense.shape[1]))
        list(thread_map(lambda part: _gather(*part.arrays, dense, out[part.rows]), self.parts))
        return out

    def _scattered(self, dense: Array) -> Array:
        def sums(part: Block) -> Array:
            out = aligned(part.n_genes, dense.shape[1])
            _scatter(*part.arrays, dense[part.rows], out)
            return out

        each = thread_map(sums, self.parts)
        return sum(each, next(each))


@kernel
def _gather(data: Array, indices: Array, indptr: Array, dense: Array, out: Array) -> None:
    one, two = np.uint64(1), np.uint64(2)
    for row in range(len(out)):
        for k in range(0, out.shape[1], WIDTH):
            j, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
            even = odd = load(out, row, k)  # Zeros. Two sums, so that neither waits.
            while j + one < stop:
                even = add_scaled(even, data[j], load(dense, indices[j], k))
                odd = add_scaled(odd, data[j + one], load(dense, indices[j + one], k))
                j += two
            if j < stop:
                even = add_scaled(even, data[j], load(dense, indices[j], k))
            store(out, row, k, add_scaled(even, 1.0, odd))


@kernel
def _scatter(data: Array, indices: Array, indptr: Array, dense: Array, out: Array) -> None:
    for row in range(len(dense)):
        for k in range(0, out.shape[1], WIDTH):
            values = load(dense, row, k)
            for j in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                store(out, indices[j], k, add_scaled(load(out, indices[j], k), data[j], values))

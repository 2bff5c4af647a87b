"""What turns a block of counts into values, once a fit has given the numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, vector_kernel

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block


class Transform(ABC):
    """An elementwise function of counts. It finds a block's cells through `block.rows`."""

    @abstractmethod
    def fill(self, block: Block, out: Array) -> None:
        """Write every value of the block into `out`, a C-ordered float32 array."""

    def dense(self, block: Block) -> Array:
        """Return every value of the block, in float32."""
        out = np.empty((block.n_cells, block.n_genes), dtype=np.float32)
        self.fill(block, out)
        return out

    def add_moments(self, block: Block, groups: Array, moments: Array) -> None:
        """Add each gene's values and their squares to `moments[group, 0]` and `[group, 1]`.

        `groups` has one int64 per cell of the block; cells of a negative group are skipped.
        """
        for part, rows in block.tiles():
            _add_dense_moments(self.dense(part), groups[rows], moments)


class SparseTransform(Transform):
    """A transform whose values are mostly zero."""

    @abstractmethod
    def sparse(self, block: Block) -> Block:
        """Return the block's values."""

    def fill(self, block: Block, out: Array) -> None:
        scatter(*self.sparse(block).arrays, out)

    def add_moments(self, block: Block, groups: Array, moments: Array) -> None:
        _add_sparse_moments(*self.sparse(block).arrays, groups, moments)


class PatternTransform(SparseTransform):
    """A transform that keeps zeros at zero."""

    @abstractmethod
    def fill_stored(self, block: Block, out: Array) -> None:
        """Write one float32 value for each stored count into `out`."""

    def sparse(self, block: Block) -> Block:
        out = np.empty_like(block.data)
        self.fill_stored(block, out)
        return block.with_data(out)


@kernel
def scatter(data: Array, indices: Array, indptr: Array, out: Array) -> None:
    """Write sparse rows into dense ones."""
    for cell in range(len(indptr) - 1):
        row = out[cell]
        for gene in range(len(row)):
            row[gene] = 0
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            row[np.uint32(indices[j])] = data[j]


@vector_kernel
def _add_dense_moments(values: Array, groups: Array, moments: Array) -> None:
    cell = 0
    while cell < len(groups):
        group = groups[cell]
        if group < 0:
            cell += 1
            continue
        sums, squares = moments[group, 0], moments[group, 1]
        if (
            cell + 3 < len(groups)
            and group == groups[cell + 1] == groups[cell + 2] == groups[cell + 3]
        ):
            for gene in range(len(sums)):  # Four cells for each visit to the sums.
                a, b = np.float64(values[cell, gene]), np.float64(values[cell + 1, gene])
                c, d = np.float64(values[cell + 2, gene]), np.float64(values[cell + 3, gene])
                sums[gene] += a + b + c + d
                squares[gene] += a * a + b * b + c * c + d * d
            cell += 4
        else:
            for gene in range(len(sums)):
                a = np.float64(values[cell, gene])
                sums[gene] += a
                squares[gene] += a * a
            cell += 1


@kernel
def _add_sparse_moments(
    data: Array, indices: Array, indptr: Array, groups: Array, moments: Array
) -> None:
    for cell in range(len(groups)):
        if groups[cell] >= 0:
            sums, squares = moments[groups[cell], 0], moments[groups[cell], 1]
            for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                value = np.float64(data[j])
                sums[np.uint32(indices[j])] += value
                squares[np.uint32(indices[j])] += value * value

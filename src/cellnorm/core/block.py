"""A run of cells in CSR form: the one shape in which kernels meet the data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cellnorm.core.parallel import kernel

if TYPE_CHECKING:
    from collections.abc import Sequence

Array: TypeAlias = NDArray[Any]

_TILE_VALUES = 2**18


@dataclass(frozen=True)
class Block:
    """Rows of a matrix.

    The arrays are read-only and of fixed types, so each kernel is compiled once and none
    can change the user's data. In blocks from `Counts` every stored value is above zero,
    and each row's indices are distinct.

    Attributes
    ----------
    data, indices, indptr
        float32, int32 and int64; `indptr` starts at 0.
    n_genes
        The number of columns.
    start
        The position of the first row among all cells.
    """

    data: Array
    indices: Array
    indptr: Array
    n_genes: int
    start: int = 0

    def __post_init__(self) -> None:
        for name, dtype in (("data", np.float32), ("indices", np.int32), ("indptr", np.int64)):
            array = np.ascontiguousarray(getattr(self, name), dtype=dtype)
            if array.flags.writeable:
                array = array.view()
                array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (*self.arrays, self.n_genes, self.start)

    @classmethod
    def of(cls, matrix: Any, start: int = 0) -> Block:
        """Wrap a CSR matrix, or convert any other matrix in memory."""
        if sparse.issparse(matrix):
            csr = matrix.tocsr()
            return cls(csr.data, csr.indices, csr.indptr, csr.shape[1], start)
        dense = np.ascontiguousarray(matrix, dtype=np.float32).view()
        dense.flags.writeable = False
        data, indices, indptr = _compress(dense)
        return cls(data, indices, indptr, dense.shape[1], start)

    @classmethod
    def stack(cls, blocks: Sequence[Block]) -> Block:
        """Join blocks, one under the other."""
        lengths = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])
        return cls(
            np.concatenate([block.data for block in blocks]),
            np.concatenate([block.indices for block in blocks]),
            np.cumsum(lengths),
            blocks[0].n_genes,
        )

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """`data`, `indices` and `indptr`, to unpack into a kernel's arguments."""
        return self.data, self.indices, self.indptr

    @property
    def n_cells(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    @property
    def rows(self) -> slice:
        """The block's place in an array with one entry per cell."""
        return slice(self.start, self.start + self.n_cells)

    def csr(self) -> sparse.csr_matrix:
        """Return a SciPy matrix on the same read-only values."""
        return sparse.csr_matrix(self.arrays, shape=(self.n_cells, self.n_genes))

    def part(self, first: int, stop: int) -> Block:
        """Return a view of a range of the block's rows."""
        indptr = self.indptr[first : stop + 1]
        span = slice(indptr[0], indptr[-1])
        return Block(
            self.data[span],
            self.indices[span],
            indptr - indptr[0],
            self.n_genes,
            self.start + first,
        )

    def parts(self, n_cells: int) -> list[Block]:
        """Cut the block into views of `n_cells` rows."""
        return [self.part(first, first + n_cells) for first in range(0, self.n_cells, n_cells)]

    def tiles(self, min_cells: int = 8) -> list[tuple[Block, slice]]:
        """Cut the block into views whose dense values stay in cache, each with its rows here."""
        parts = self.parts(max(_TILE_VALUES // self.n_genes, min_cells))
        return [(p, slice(p.start - self.start, p.rows.stop - self.start)) for p in parts]

    def take(self, rows: Array) -> Block:
        """Copy the given rows, counted from the block's first, in the order given."""
        data, indices, indptr = _gather(*self.arrays, np.array(rows, dtype=np.int64))
        return Block(data, indices, indptr, self.n_genes)

    def select(self, genes: Array) -> Block:
        """Keep the given columns, in the order given."""
        position = np.full(self.n_genes, -1, dtype=np.int32)
        position[genes] = np.arange(len(genes))
        data, indices, indptr = _renumber(*self.arrays, position)
        return Block(data, indices, indptr, len(genes), self.start)

    def with_data(self, data: Array) -> Block:
        """Return other values on the same pattern."""
        return replace(self, data=data)

    def gene_totals(self, weights: Array | None = None) -> Array:
        """Sum each column in float64, each row times its weight if there are any."""
        weights = np.ones(self.n_cells) if weights is None else np.array(weights, dtype=float)
        return _column_sums(*self.arrays, weights, self.n_genes)

    def cell_totals(self, weights: Array) -> Array:
        """Sum each row in float64, each column times its weight (or a mask of columns)."""
        return _row_sums(*self.arrays, np.array(weights, dtype=float))


# Indexing with an unsigned integer spares numba its test for negative indices.


@kernel
def _compress(dense: Array) -> tuple[Array, Array, Array]:
    indptr = np.zeros(len(dense) + 1, np.int64)
    for cell in range(len(dense)):
        stored = 0
        for gene in range(dense.shape[1]):
            stored += dense[cell, gene] != 0
        indptr[cell + 1] = indptr[cell] + stored
    data = np.empty(indptr[-1] + 1, np.float32)
    indices = np.empty(indptr[-1] + 1, np.int32)
    at = np.uint64(0)
    for cell in range(len(dense)):
        for gene in range(dense.shape[1]):
            data[at] = dense[cell, gene]
            indices[at] = gene
            at += np.uint64(dense[cell, gene] != 0)
    return data[:-1], indices[:-1], indptr


@kernel
def _gather(data: Array, indices: Array, indptr: Array, rows: Array) -> tuple[Array, Array, Array]:
    ends = np.zeros(len(rows) + 1, np.int64)
    for i in range(len(rows)):
        ends[i + 1] = ends[i] + indptr[rows[i] + 1] - indptr[rows[i]]
    values = np.empty(ends[-1], np.float32)
    genes = np.empty(ends[-1], np.int32)
    for i in range(len(rows)):
        source, target = np.uint64(indptr[rows[i]]), np.uint64(ends[i])
        for j in range(np.uint64(ends[i + 1] - ends[i])):
            values[target + j] = data[source + j]
            genes[target + j] = indices[source + j]
    return values, genes, ends


@kernel
def _renumber(
    data: Array, indices: Array, indptr: Array, position: Array
) -> tuple[Array, Array, Array]:
    values = np.empty(len(data) + 1, np.float32)  # Pages that stay untouched cost nothing.
    genes = np.empty(len(data) + 1, np.int32)
    ends = np.zeros(len(indptr), np.int64)
    at = np.uint64(0)
    for cell in range(len(indptr) - 1):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene = position[np.uint32(indices[j])]
            values[at] = data[j]
            genes[at] = gene
            at += np.uint64(gene >= 0)
        ends[cell + 1] = at
    return values[:at], genes[:at], ends


@kernel
def _column_sums(data: Array, indices: Array, indptr: Array, weights: Array, n_genes: int) -> Array:
    sums = np.zeros(n_genes)
    for cell in range(len(weights)):
        weight = weights[cell]
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            sums[np.uint32(indices[j])] += weight * data[j]
    return sums


@kernel
def _row_sums(data: Array, indices: Array, indptr: Array, weights: Array) -> Array:
    sums = np.zeros(len(indptr) - 1)
    for cell in range(len(sums)):
        total = 0.0
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            total += weights[np.uint32(indices[j])] * data[j]
        sums[cell] = total
    return sums

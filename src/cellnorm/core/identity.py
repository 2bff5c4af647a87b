"""Telling whether two things are the same counts, where their names don't prove it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.source import is_lazy, source_of

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts

_ROUNDING = 1e-6


def within_totals(counts: Counts, totals: Array) -> bool:
    """Whether the counts could be some of the genes of cells with these totals."""
    return bool((counts.totals <= (1 + _ROUNDING) * totals).all())


def same_totals(counts: Counts, totals: Array) -> bool:
    """Whether the cells have these totals."""
    return np.allclose(counts.totals, totals, rtol=_ROUNDING, atol=0)


def has_entries(counts: Counts, genes: Array, values: Array) -> bool:
    """Whether each cell has the given value in the given gene. Genes of -1 are passed over."""
    return all(counts.map(partial(_has_entries, genes, values), "Matching cells"))


def _has_entries(genes: Array, values: Array, block: Block) -> bool:
    genes, values = genes[block.rows], values[block.rows]
    cells = np.flatnonzero(genes >= 0)
    return not len(cells) or bool(np.all(block.csr()[cells, genes[cells]] == values[cells]))


def same_values(first: Any, second: Any) -> bool:
    """Whether two matrices of any kind hold the same numbers."""
    if first is second:
        return True
    if is_lazy(first) or is_lazy(second):
        if getattr(first, "name", 1) == getattr(second, "name", 2):
            return True  # Dask names an array after what it computes.
        return bool(np.array_equal(_fingerprints(first), _fingerprints(second)))
    if sparse.issparse(first) or sparse.issparse(second):
        return not (sparse.csr_matrix(first) != sparse.csr_matrix(second)).nnz
    return bool(np.array_equal(first, second))


def _fingerprints(matrix: Any) -> Array:
    return np.concatenate(list(source_of(matrix).map(_row_hashes, "Comparing matrices")))


def _row_hashes(block: Block) -> Array:
    """Hash each row in 64 bits, whatever the order of its entries and its stored zeros."""
    mixed = block.indices.astype(np.uint64) << 32 | block.data.view(np.uint32)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> 31) * np.uint64(odd)
    running = np.r_[np.uint64(0), np.cumsum(mixed * (block.data != 0))]
    return np.diff(running[block.indptr])

"""What the first pass over a matrix learns about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, prefetch, vector_kernel

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.core.block import Array, Block

_CELLS_TESTED = 32  # Per block, for being scaled or logged counts.


@dataclass(frozen=True)
class Survey:
    """Facts about a block or a whole matrix.

    Attributes
    ----------
    totals, n_detected
        Each cell's sum, and its number of stored values.
    witnesses
        Cells x 2: the gene and the value of one entry of each cell, by which it can be
        recognized in a subset of genes. An empty cell has -1.
    seen
        Whether each gene has a stored value.
    smallest, largest
        The range of the stored values.
    fractional
        Whether any value is not a whole number.
    ordered
        Whether the indices rise along every row.
    in_range
        Whether every index names a gene.
    n_tested, n_scaled, n_logged
        Of the cells tested, how many hold whole multiples of a smallest value other than 1:
        as they are, and after `expm1`.
    """

    totals: Array
    n_detected: Array
    witnesses: Array
    seen: Array
    smallest: float
    largest: float
    fractional: bool
    ordered: bool
    in_range: bool
    n_tested: int
    n_scaled: int
    n_logged: int

    @classmethod
    def of(cls, block: Block) -> Survey:
        """Survey one block, which need not be valid."""
        totals, seen = np.zeros(block.n_cells), np.zeros(block.n_genes, dtype=np.bool_)
        witnesses = np.full((block.n_cells, 2), -1, dtype=np.float64)
        low, high, fractional, ordered, in_range = _scan(*block.arrays, totals, witnesses, seen)
        smallest, largest = np.array([low, high], dtype=np.int32).view(np.float32).tolist()
        signs = _count_multiples(block) if fractional and low >= 0 else (0, 0, 0)
        n_detected = np.diff(block.indptr)
        return cls(
            totals,
            n_detected,
            witnesses,
            seen,
            smallest,
            largest,
            fractional,
            ordered,
            in_range,
            *signs,
        )

    @classmethod
    def join(cls, parts: Sequence[Survey]) -> Survey:
        """Combine the surveys of consecutive blocks."""
        return cls(
            np.concatenate([part.totals for part in parts]),
            np.concatenate([part.n_detected for part in parts]),
            np.concatenate([part.witnesses for part in parts]),
            np.any([part.seen for part in parts], axis=0),
            min(part.smallest for part in parts),
            max(part.largest for part in parts),
            any(part.fractional for part in parts),
            all(part.ordered for part in parts),
            all(part.in_range for part in parts),
            sum(part.n_tested for part in parts),
            sum(part.n_scaled for part in parts),
            sum(part.n_logged for part in parts),
        )

    @property
    def tidy(self) -> bool:
        """Whether kernels can take the arrays as they are: ordered, with no stored zero."""
        return self.ordered and self.smallest != 0


def _count_multiples(block: Block) -> tuple[int, int, int]:
    def multiples(values: Array) -> bool:
        ratios = values / values.min()
        whole = np.abs(ratios - ratios.round()) <= np.minimum(1e-5 * ratios, 0.05)
        return bool(whole.all() and values.min() != values.min().round())

    cells = np.flatnonzero(np.diff(block.indptr) > 1)[:_CELLS_TESTED]
    rows = [block.data[block.indptr[c] : block.indptr[c + 1]].astype(float) for c in cells]
    rows = [row[row > 0] for row in rows if (row > 0).any()]
    with np.errstate(all="ignore"):
        return len(rows), sum(map(multiples, rows)), sum(multiples(np.expm1(row)) for row in rows)


@vector_kernel
def _scan_row(values: Array, bits: Array, genes: Array) -> tuple[float, int, int, bool, bool, int]:
    # Non-negative floats order as their bits do, and integer extremes vectorize. A negative
    # value has negative bits, and NaN lies beyond infinity.
    zero = np.int32(0)
    total, low, high = np.float64(values[0]), bits[0] if values[0] != 0 else zero, bits[0]
    fractional, ordered, top = np.floor(values[0]) != values[0], True, np.uint32(genes[0])
    for j in range(np.uint64(1), np.uint64(len(values))):
        total += values[j]
        low = min(low, bits[j] if values[j] != 0 else zero)
        high = max(high, bits[j])
        fractional |= np.floor(values[j]) != values[j]
        ordered &= genes[j - np.uint64(1)] < genes[j]
        top = max(top, np.uint32(genes[j]))
    return total, int(low), int(high), fractional, ordered, int(top)


@kernel
def _scan(
    data: Array, indices: Array, indptr: Array, totals: Array, witnesses: Array, seen: Array
) -> tuple[int, int, bool, bool, bool]:
    low, high, fractional, ordered, in_range = 0x7F800000, 0, False, True, True
    bits, line = data.view(np.int32), np.uint64(16)
    for cell in range(len(totals)):
        first, stop = np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])
        if first == stop:
            continue
        row = _scan_row(data[first:stop], bits[first:stop], indices[first:stop])
        totals[cell], low, high = row[0], min(low, row[1]), max(high, row[2])
        fractional, ordered = fractional | row[3], ordered & row[4]
        if row[5] >= len(seen):
            in_range = False
            continue
        at = first + np.uint64(cell) * np.uint64(7919) % (stop - first)  # Spread over the genes.
        witnesses[cell, 0], witnesses[cell, 1] = indices[at], data[at]
        at = first
        while at + line <= stop:  # The next row comes from memory while this one is marked.
            prefetch(data, at + (stop - first))
            prefetch(indices, at + (stop - first))
            for j in range(line):
                seen[np.uint32(indices[at + j])] = True
            at += line
        for j in range(at, stop):
            seen[np.uint32(indices[j])] = True
    return low, high, fractional, ordered, in_range

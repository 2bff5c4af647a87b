"""What the first pass over a matrix learns about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, vector_kernel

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
        totals, seen = np.empty(block.n_cells), np.zeros(block.n_genes, dtype=np.bool_)
        low, high, fractional, ordered, in_range = _scan(*block.arrays, totals, seen)
        smallest, largest = np.array([low, high], dtype=np.int32).view(np.float32).tolist()
        signs = _count_multiples(block) if fractional and low >= 0 else (0, 0, 0)
        n_detected = np.diff(block.indptr)
        return cls(
            totals, n_detected, seen, smallest, largest, fractional, ordered, in_range, *signs
        )

    @classmethod
    def join(cls, parts: Sequence[Survey]) -> Survey:
        """Combine the surveys of consecutive blocks."""
        return cls(
            np.concatenate([part.totals for part in parts]),
            np.concatenate([part.n_detected for part in parts]),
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
def _scan_values(values: Array, bits: Array) -> tuple[float, int, int, bool]:
    # Non-negative floats order as their bits do, and integer extremes vectorize. A negative
    # value has negative bits, and NaN lies beyond infinity.
    total, low, high, fractional = 0.0, np.int32(0x7F800000), np.int32(0), False
    for j in range(len(values)):
        total += values[j]
        low = min(low, bits[j] if values[j] != 0 else np.int32(0))
        high = max(high, bits[j])
        fractional |= np.floor(values[j]) != values[j]
    return total, int(low), int(high), fractional


@kernel
def _scan(
    data: Array, indices: Array, indptr: Array, totals: Array, seen: Array
) -> tuple[int, int, bool, bool, bool]:
    low, high, fractional, ordered, in_range = 0x7F800000, 0, False, True, True
    bits = data.view(np.int32)
    for cell in range(len(totals)):
        first, stop = indptr[cell], indptr[cell + 1]
        totals[cell], row_low, row_high, row_fractional = _scan_values(
            data[first:stop], bits[first:stop]
        )
        low, high, fractional = min(low, row_low), max(high, row_high), fractional | row_fractional
        genes = indices[first:stop]
        later, top = genes[1:], np.uint32(0)
        for j in range(len(later)):
            ordered &= genes[j] < later[j]
        for j in range(len(genes)):
            top = max(top, np.uint32(genes[j]))
        if top >= len(seen):
            in_range = False
            continue
        for j in range(len(genes)):
            seen[np.uint32(genes[j])] = True
    return low, high, fractional, ordered, in_range

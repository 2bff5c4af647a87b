"""The scaling transform: counts over a size factor, optionally logged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel
from cellnorm.core.transform import PatternTransform

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_CHUNK_VALUES = 2**16  # Scaled, then logged while they are still in cache.


@dataclass(frozen=True)
class Scaling(PatternTransform):
    """`y / s`, or `log1p(y / s)`.

    Attributes
    ----------
    size_factors
        One positive number per cell.
    log
        Whether to take `log1p`.
    """

    size_factors: Array
    log: bool = False

    def fill_stored(self, block: Block, out: Array) -> None:
        multipliers = 1.0 / np.asarray(self.size_factors[block.rows], dtype=np.float64)
        first = 0
        while first < block.n_cells:
            stop = _scale_chunk(block.data, block.indptr, multipliers, first, out)
            if self.log:
                chunk = out[block.indptr[first] : block.indptr[stop]]
                np.log1p(chunk, out=chunk)
            first = stop


@kernel
def _scale_chunk(data: Array, indptr: Array, multipliers: Array, first: int, out: Array) -> int:
    """Scale whole cells from `first` until a chunk is full, and return the next cell."""
    cell = first
    while cell < len(multipliers) and indptr[cell] - indptr[first] < _CHUNK_VALUES:
        multiplier = multipliers[cell]
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            out[j] = data[j] * multiplier
        cell += 1
    return cell

"""How each gene's non-zero values rise with depth: what SCnorm and its plot start from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.parallel import thread_map
from cellnorm.numerics.quantile import line_slopes

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_CHUNK_VALUES = 2**16
_LANDMARKS = 32


@dataclass(frozen=True)
class GeneValues:
    """Values gene by gene, from cells in order of rising depth.

    Attributes
    ----------
    depths
        The natural logarithm of each cell's total.
    starts
        Where each gene's entries begin, and where the last gene's end.
    cells, values
        Each entry's cell, and its value in float32.
    """

    depths: Array
    starts: Array
    cells: Array
    values: Array

    @classmethod
    def of(cls, block: Block, totals: Array) -> GeneValues:
        """Turn a block whose totals rise."""
        columns = block.csr().tocsc()
        cells = columns.indices.astype(np.int32, copy=False)
        return cls(np.log(totals), columns.indptr.astype(np.int64), cells, columns.data)

    @property
    def n_detected(self) -> Array:
        """The number of entries of each gene."""
        return np.diff(self.starts)

    def entries(self, genes: Array) -> tuple[Array, Array]:
        """Return the positions of the genes' entries, and where each gene's begin and end."""
        lengths = self.starts[genes + 1] - self.starts[genes]
        ends = np.cumsum(lengths)
        positions = np.repeat(self.starts[genes + 1] - ends, lengths)
        positions += np.arange(len(positions))
        return positions, np.column_stack([ends - lengths, ends])

    def medians(self) -> Array:
        """Return each gene's median, or NaN if it has no entry. Values must be positive."""
        n = self.n_detected
        keys = sorted_pairs(np.repeat(np.arange(len(n)), n), self.values)
        first, medians = self.starts[:-1][n > 0], np.full(len(n), np.nan)
        middle = first + np.stack([n[n > 0] - 1, n[n > 0]]) // 2
        medians[n > 0] = split_pairs(keys[middle])[1].mean(axis=0, dtype=float)
        return medians

    def slopes(
        self, genes: Array, quantile: float = 0.5, *, shift: Array | None = None, log: bool = True
    ) -> Array:
        """Regress each gene's logarithms, less `shift` for each cell, on depth."""
        lowered = np.zeros(len(self.depths)) if shift is None else shift

        def fit(chunk: Array) -> Array:
            at, spans = self.entries(chunk)
            y = np.log(self.values[at], dtype=float) if log else self.values[at].astype(float)
            return line_slopes(self.depths, lowered, self.cells[at], y, spans, quantile)

        n_chunks = int(self.n_detected[genes].sum()) // _CHUNK_VALUES + 1
        return np.concatenate(list(thread_map(fit, np.array_split(genes, n_chunks))))


def sorted_pairs(numbers: Array, values: Array) -> Array:
    """Pack whole numbers and positive float32 values into keys, sorted by one, then the other."""
    keys = numbers.astype(np.int64) << 32
    keys |= values.view(np.int32)  # Positive floats order as their bits do.
    keys.sort()
    return keys


def split_pairs(keys: Array) -> tuple[Array, Array]:
    """Unpack the keys of `sorted_pairs`."""
    return keys >> 32, keys.astype(np.int32).view(np.float32)


def expression_bins(medians: Array, n_bins: int) -> Array:
    """Number genes from 0, in up to `n_bins` bins of about equal size.

    Tied genes all go to the bin of their middle rank. A bin that this leaves with under a quarter
    of its share joins the next full one, or the last.
    """
    _, which, ties = np.unique(medians, return_inverse=True, return_counts=True)
    twice_the_rank = 2 * np.cumsum(ties) - ties + 1
    bins = ((twice_the_rank * n_bins - 1) // (2 * len(medians)))[which]
    full = np.flatnonzero(4 * n_bins * np.bincount(bins) >= len(medians))
    return np.searchsorted(full[:-1], bins)


def depth_sample(
    cells: Array, totals: Array, names: pd.Index[str] | None, n_cells: int, rng: np.random.Generator
) -> Array:
    """Choose up to `n_cells` of `cells`, and order them by depth.

    One comes from each of equal runs of the ordered cells, and a few from even steps between the
    shallowest and the deepest, so that no curve in depth is used far from a cell that it was
    fitted to. `names` break ties in depth, so that the order of the cells doesn't matter.
    """
    ties = cells if names is None else pd.util.hash_array(names[cells].to_numpy(dtype=object))
    cells = cells[np.lexsort((ties, totals[cells]))]
    if len(cells) <= n_cells:
        return cells
    depths = np.log(totals[cells])
    steps = np.linspace(depths[0], depths[-1], max(min(_LANDMARKS, n_cells // 10), 2))
    landmarks = np.unique(np.searchsorted(depths, steps))
    others = np.delete(np.arange(len(cells)), landmarks)
    edges = np.linspace(0, len(others), n_cells - len(landmarks) + 1).astype(int)
    return cells[np.union1d(landmarks, others[rng.integers(edges[:-1], edges[1:])])]

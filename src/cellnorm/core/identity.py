"""Telling the cells that a model was fitted to from others that bear the same barcodes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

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

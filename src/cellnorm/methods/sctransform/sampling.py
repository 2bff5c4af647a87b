"""Drawing the cells and genes whose regressions are computed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.numerics.gaussian_window import window_sums
from cellnorm.numerics.sheather_jones import robust_spread

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_BATCH_CELLS = 200
_GRID_POINTS = 512


def draw_cells(
    names: pd.Index[Any], totals: Array, batches: Array, n_cells: int, rng: np.random.Generator
) -> Array:
    """Return the sorted positions of `n_cells` cells, with more from batches that got few.

    Lots go to cells in order of total and name, so the draw doesn't depend on their order.
    """
    hashes = pd.util.hash_array(names.to_numpy(dtype=object), categorize=False)
    queue = rng.permutation(np.lexsort((hashes, totals)))
    place_in_batch = pd.Series(queue).groupby(batches[queue]).cumcount().to_numpy()
    drawn = place_in_batch < min(_BATCH_CELLS, n_cells)
    drawn[:n_cells] = True
    return np.sort(queue[drawn])


def draw_genes(abundance: Array, n_genes: int, rng: np.random.Generator) -> Array:
    """Return the positions of `n_genes` genes, spread evenly over abundance, as they were drawn."""
    lots = rng.exponential(size=len(abundance))
    if (sigma := 1.06 * robust_spread(abundance, 1.34) * len(abundance) ** -0.2) > 0:
        grid = np.linspace(abundance.min(), abundance.max(), _GRID_POINTS)
        (density,) = window_sums(abundance, np.ones((1, len(abundance))), grid, sigma)
        lots *= np.interp(abundance, grid, density)
    return np.argsort(lots, kind="stable")[:n_genes]

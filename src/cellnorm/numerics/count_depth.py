"""SCnorm's check of any normalization: do a gene's values still rise with depth?"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.block import Block
from cellnorm.core.errors import InputError, plural
from cellnorm.core.transform import PatternTransform, SparseTransform
from cellnorm.numerics.gene_slopes import GeneValues, depth_sample, expression_bins

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.core.counts import Counts
    from cellnorm.core.options import Seed
    from cellnorm.core.transform import Transform

_MIN_CELLS = 10
_MIN_GENES = 100
_DENSE_CELLS = 64


def count_depth_slopes(
    counts: Counts,
    transform: Transform | None = None,
    *,
    logged: bool = False,
    cells: Array | None = None,
    names: pd.Index[str] | None = None,
    min_share: float = 0.1,
    n_bins: int = 10,
    n_cells: int = 2000,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Return the slope of each gene's log value on log depth, by median regression.

    Only the cells where a gene's count is not zero take part. Depth, the choice of genes and their
    bins always come from the counts.

    Parameters
    ----------
    counts, transform
        The counts, and what gives the values. By default, the counts are the values.
    logged
        Whether the values are `log1p` of the count scale, to which they are then taken back.
        Dense values that are not logged, such as residuals, are regressed as they are.
    cells, names
        A mask of the cells to use, and the names of all cells.
    min_share
        The least share of the cells in which a gene must be seen. Ten cells are always needed.
    n_bins
        The number of bins of expression.
    n_cells, rng
        The size and the seed of the sample that stands for more cells than that.

    Returns
    -------
    A row for each gene that passes, indexed by its position: its `median` non-zero count, its
    `bin` from 1, and its `slope`.
    """
    usable = np.flatnonzero(counts.nonempty if cells is None else counts.nonempty & cells)
    if len(usable) < _MIN_CELLS:
        raise InputError(f"Count-depth slopes need {_MIN_CELLS} cells, not {len(usable)}.")
    sample = depth_sample(usable, counts.totals, names, n_cells, np.random.default_rng(rng))
    block, values = _sampled(counts, transform, sample)
    needed = max(min_share * len(sample), _MIN_CELLS)
    genes = np.flatnonzero(np.bincount(block.indices, minlength=block.n_genes) >= needed)
    if len(genes) < _MIN_GENES:
        raise InputError(
            f"Count-depth slopes need {_MIN_GENES} genes that are seen in {np.ceil(needed):,.0f} "
            f"of the {plural(len(sample), 'cell')}, and there are {len(genes)}. Pass all genes, "
            "or lower `min_share`."
        )
    by_gene = GeneValues.of(block.select(genes), counts.totals[sample])
    medians = by_gene.medians()
    count_scale = transform is None or logged or isinstance(transform, SparseTransform)
    if transform is not None:
        matrix = block.with_data(np.expm1(values) if logged else values).select(genes).csr()
        if count_scale and not (matrix.data > 0).all():  # Corrected counts can be rounded to 0.
            matrix = matrix.multiply(matrix > 0)
        by_gene = GeneValues.of(Block.of(matrix), counts.totals[sample])
    slopes = by_gene.slopes(np.arange(len(genes)), log=count_scale)
    table = {"median": medians, "bin": expression_bins(medians, n_bins) + 1, "slope": slopes}
    if np.isnan(slopes).all():
        raise InputError("Count-depth slopes need cells of different depths, and all are equal.")
    return pd.DataFrame(table, index=genes).dropna()


def _sampled(counts: Counts, transform: Transform | None, sample: Array) -> tuple[Block, Array]:
    """Return the counts of the sample, and the value of each."""
    if transform is None:
        block = counts.take(sample)
        return block, block.data
    wanted = np.sort(sample)
    found = counts.map(partial(_visit, transform, wanted), "Sampling cells")
    raw, values = zip(*(pair for pairs in found for pair in pairs), strict=True)
    block, order = Block.stack(raw), np.searchsorted(wanted, sample)
    return block.take(order), block.with_data(np.concatenate(values)).take(order).data


def _visit(transform: Transform, wanted: Array, block: Block) -> list[tuple[Block, Array]]:
    # A transform finds cells by their place in a block, so it is given runs of neighbours.
    rows = wanted[slice(*np.searchsorted(wanted, [block.rows.start, block.rows.stop]))]
    runs = np.split(rows - block.start, np.flatnonzero(np.diff(rows) > 1) + 1)
    parts = [block.part(run[0], run[-1] + 1) for run in runs if len(run)]
    # `take` copies: a view would keep the whole of a block that was read from disk.
    return [(part.take(np.arange(part.n_cells)), _at_counts(transform, part)) for part in parts]


def _at_counts(transform: Transform, block: Block) -> Array:
    if isinstance(transform, PatternTransform):
        return transform.sparse(block).data
    values = []
    for part in block.parts(_DENSE_CELLS):
        rows = np.repeat(np.arange(part.n_cells), np.diff(part.indptr))
        values.append(transform.dense(part)[rows, part.indices])
    return np.concatenate(values)

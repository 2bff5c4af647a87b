"""Means and variances of transformed genes, within groups of cells, in one pass."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.core.transform import Transform


def gene_sums(counts: Counts, transform: Transform, groups: Array) -> Array:
    """Return groups x 2 x genes: the sums of the values, and of their squares.

    `groups` numbers each cell's group from 0; cells of group -1 are left out.
    """
    total = np.zeros((groups.max() + 1, 2, counts.n_genes))
    for present, sums in counts.map(partial(_block_sums, transform, groups), "Measuring genes"):
        total[present] += sums
    return total


def gene_moments(
    counts: Counts, transform: Transform, groups: Array, ddof: int = 1
) -> tuple[Array, Array]:
    """Return the means and the variances, each groups x genes."""
    sums = gene_sums(counts, transform, groups)
    sizes = np.bincount(groups[groups >= 0])[:, None]
    means = sums[:, 0] / np.maximum(sizes, 1)
    deviations = sums[:, 1] - sums[:, 0] * means
    deviations[deviations < 1e-12 * sums[:, 1]] = 0  # Rounding is all that a constant gene leaves.
    return means, deviations / np.maximum(sizes - ddof, 1)


def one_group(included: Array) -> Array:
    """Return the groups that put the included cells together and leave out the rest."""
    return np.where(included, 0, -1)


def _block_sums(transform: Transform, groups: Array, block: Block) -> tuple[Array, Array]:
    own = groups[block.rows]
    present = np.unique(own[own >= 0])
    sums = np.zeros((len(present), 2, block.n_genes))
    transform.add_moments(block, np.where(own >= 0, np.searchsorted(present, own), -1), sums)
    return present, sums

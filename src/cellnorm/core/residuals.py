"""The residual transform: Pearson residuals of a gamma-Poisson model, clipped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import vector_kernel
from cellnorm.core.transform import Transform, scatter

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block


@dataclass(frozen=True)
class Residuals(Transform):
    """`(y - mu) / sqrt(mu + alpha mu^2)` with `mu = depth * rate`, and 0 where `mu` is 0.

    Attributes
    ----------
    depths
        One per cell.
    rates, alphas
        Groups of cells x genes, in float32. `alpha` is `1 / theta`.
    clips
        The largest absolute value, for each group.
    groups
        Each cell's group.
    """

    depths: Array
    rates: Array
    alphas: Array
    clips: Array
    groups: Array

    def fill(self, block: Block, out: Array) -> None:
        depths = self.depths[block.rows].astype(np.float32)
        groups = self.groups[block.rows].astype(np.int64)
        _fill(*block.arrays, depths, groups, self.rates, self.alphas, self.clips, out)


@vector_kernel
def _fill(
    data: Array,
    indices: Array,
    indptr: Array,
    depths: Array,
    groups: Array,
    rates: Array,
    alphas: Array,
    clips: Array,
    out: Array,
) -> None:
    for cell in range(len(depths)):
        scatter(data, indices, indptr[cell : cell + 2], out[cell : cell + 1])
        row, depth, group = out[cell], depths[cell], groups[cell]
        rate, alpha, clip = rates[group], alphas[group], np.float32(clips[group])
        for gene in range(len(row)):
            mu = depth * rate[gene]
            residual = (row[gene] - mu) / np.sqrt(mu + alpha[gene] * mu * mu)
            residual = residual if mu > 0 else np.float32(0)
            residual = residual if residual < clip else clip
            row[gene] = residual if residual > -clip else -clip

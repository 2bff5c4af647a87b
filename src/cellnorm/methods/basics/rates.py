"""Denoised rates: each cell's expression of each gene, shrunk towards the gene's mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from cellnorm.core.parallel import vector_kernel
from cellnorm.core.transform import Transform
from cellnorm.numerics.chains import medians

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.methods.basics.posterior import Draws

_TILE = 128  # Genes, whose draws then stay in cache from cell to cell.


@dataclass(frozen=True)
class GroupRates:
    """What one group's rates need.

    Attributes
    ----------
    columns
        Of the matrix, one for each column of `mu` and `size`, which is 1 / delta.
    members
        For each row of the matrix, its row of `factors`, or -1.
    """

    columns: Array
    members: Array
    mu: Array
    size: Array
    factors: Array
    scales: Array

    @classmethod
    def of(cls, draws: Draws, cells: Array, genes: Array, offset: float | None) -> Self:
        """Follow the matrix's positions in the model. With no `offset`, give propensities."""
        columns = np.flatnonzero(np.isin(genes, draws.genes))
        own = np.searchsorted(draws.genes, genes[columns])
        members = np.where(np.isin(cells, draws.cells), np.searchsorted(draws.cells, cells), -1)
        mu, size = draws.mu[:, own], 1 / draws.delta[:, own]
        scales = np.ones(len(own)) if offset is None else medians(mu) / offset
        return cls(columns, members, mu, size, draws.size_factor.T, scales)


@dataclass(frozen=True)
class Rates(Transform):
    """Genes and cells that were not fitted are 0."""

    groups: list[GroupRates]

    def fill(self, block: Block, out: Array) -> None:
        out[:] = 0
        for group in self.groups:
            members = group.members[block.rows]
            rows = np.flatnonzero(members >= 0)
            counts = block.take(rows).select(group.columns).csr().tocsc()
            factors = np.broadcast_to(group.factors[members[rows]], (len(rows), len(group.mu)))
            factors = np.array(factors, dtype=np.float64, order="C")
            for first in range(0, len(group.columns), _TILE):
                tile = slice(first, first + _TILE)
                x, mu, size = (
                    np.array(values, dtype=np.float64, order="C")
                    for values in (
                        counts[:, tile].toarray(),
                        group.mu[:, tile],
                        group.size[:, tile],
                    )
                )
                ratios = _mean_ratios(x, mu, size, factors)
                out[np.ix_(rows, group.columns[tile])] = ratios * group.scales[tile]


@vector_kernel
def _mean_ratios(counts: Array, mu: Array, size: Array, factors: Array) -> Array:
    out = np.zeros(counts.shape)
    for cell in range(len(counts)):
        x, sums = counts[cell], out[cell]
        for draw in range(len(mu)):
            means, sizes, factor = mu[draw], size[draw], factors[cell, draw]
            for i in range(len(x)):
                sums[i] += (x[i] + sizes[i]) / (factor * means[i] + sizes[i]) / len(mu)
    return out

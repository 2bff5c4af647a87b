"""Each gene's non-zero shares of the cells' totals, condensed in one pass.

Linnorm needs the moments of `log(1 + multiplier * share)` for some hundred multipliers. That is a
smooth function of the log share, so within each unit of the log share a polynomial of degree 7
stands for it to about 1e-9. Eight power sums for each gene and unit therefore give the moments for
any multiplier, over all the cells, with no further pass and no sample.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cellnorm.core.parallel import kernel

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts

_ORDER = 8
_NODES = np.polynomial.chebyshev.chebpts1(_ORDER) / 2  # About the middle of a unit.
_BLOCK_CELLS = 512  # Enough that a block outweighs its sums.
_NO_VARIANCE = 1e-10


class Moments(NamedTuple):
    """Each gene's mean, and the sums of its squared and cubed deviations."""

    mean: Array
    squares: Array
    cubes: Array


@dataclass(frozen=True)
class Shares:
    """A sum over a gene's non-zero log shares is one over `nodes`, under the gene's `weights`."""

    n: Array
    nodes: Array
    weights: Array

    @classmethod
    def of(cls, counts: Counts, genes: Array) -> Shares:
        """Condense the given genes."""
        lowest = np.floor(np.log(counts.survey.smallest / counts.totals.max()))
        n_units = 1 - int(lowest)
        task = partial(_power_sums, genes, counts.totals, lowest, n_units)
        sums = counts.sum(task, "Describing genes", _BLOCK_CELLS)
        weights = sums.reshape(-1, _ORDER) @ np.linalg.inv(np.vander(_NODES, increasing=True))
        nodes = (lowest + 0.5 + np.arange(n_units))[:, None] + _NODES
        return cls(sums[:, :, 0].sum(axis=1), nodes.ravel(), weights.reshape(len(genes), -1))

    def select(self, genes: Array) -> Shares:
        """Keep the genes at the given positions."""
        return Shares(self.n[genes], self.nodes, self.weights[genes])

    def log_moments(self) -> Moments:
        """Return the moments of the log shares. Equal shares give exactly no squares."""
        mean, squares, cubes = self._moments(self.nodes)
        return Moments(mean, np.where(squares > _NO_VARIANCE * self.n, squares, 0), cubes)

    def log1p_moments(self, multipliers: Array | float) -> Moments:
        """Return the moments of `log1p(multiplier * share)`, with a row for each multiplier."""
        return self._moments(np.log1p(np.multiply.outer(multipliers, np.exp(self.nodes))))

    def _moments(self, values: Array) -> Moments:
        centre = values @ self.weights.sum(axis=0)[:, None] / self.n.sum()
        values = values - centre
        squared = values * values
        one, two, three = np.stack([values, squared, squared * values]) @ self.weights.T
        mean = one / self.n
        squares = np.maximum(two - mean * one, 0)
        return Moments(mean + centre, squares, three - mean * (3 * two - 2 * mean * one))


def gene_summary(block: Block) -> Array:
    """Return each gene's number of non-zero counts, and the sum of its shares."""
    return _gene_summary(*block.arrays, block.cell_totals(np.ones(block.n_genes)), block.n_genes)


def log_counts(block: Block, genes: Array) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of the given genes, with the logarithms of the counts in float64."""
    data, indices, indptr = block.select(genes).arrays
    return np.log(data, dtype=float), indices, indptr


def _power_sums(genes: Array, totals: Array, lowest: float, n_units: int, block: Block) -> Array:
    sums = np.zeros((len(genes), n_units, _ORDER))
    own = totals[block.rows]
    _add_powers(*log_counts(block, genes), np.log(np.where(own > 0, own, 1)) + lowest, sums)
    return sums


@kernel
def _gene_summary(data: Array, indices: Array, indptr: Array, totals: Array, n_genes: int) -> Array:
    sums = np.zeros((n_genes, 2))
    for cell in range(len(totals)):
        inverse = 1 / totals[cell]
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene = np.uint32(indices[j])
            sums[gene, 0] += 1
            sums[gene, 1] += data[j] * inverse
    return sums


@kernel
def _add_powers(logs: Array, indices: Array, indptr: Array, offsets: Array, sums: Array) -> None:
    for cell in range(len(offsets)):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            place = logs[j] - offsets[cell]
            gene, unit = np.uint32(indices[j]), np.uint32(np.int32(place))
            t, power = place - unit - 0.5, 1.0
            for k in range(_ORDER):
                sums[gene, unit, k] += power
                power *= t

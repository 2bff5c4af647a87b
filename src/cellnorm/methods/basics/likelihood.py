"""The negative binomial likelihood, at a cost that does not grow with the matrix.

With m = log mu, y = log delta and u = log size factor, the likelihood is, up to a constant,

    sum_i [H_i(y_i) + S_i m_i] + sum_j S_j u_j - sum_ij (x_ij + e^-y_i) softplus(u_j + m_i + y_i)

where the S are totals and H_i depends on the gene's histogram alone. H is tabulated once.
Softplus is interpolated in u on a few nodes, so one sparse product gives every gene's likelihood
as a short sum of logarithms, and another gives every cell's as a polynomial.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy import sparse, special

from cellnorm.core.parallel import kernel, vector_kernel
from cellnorm.methods.basics.products import Products
from cellnorm.methods.basics.simd import WIDTH, aligned, exp, log

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_PANELS, _PANEL_TERMS = 8, 12  # Of the table of H. Each panel spans 2 in y.
LOWEST_Y = float(np.log(1e-3))
HIGHEST_Y = LOWEST_Y + 2 * _PANELS
_SMALL_COUNTS = 32  # Tallied in a dense histogram.
_HALF_SPAN = 3.0  # That each `WIDTH` nodes interpolate, to about 1e-7.


@dataclass(frozen=True)
class Nodes:
    """Chebyshev nodes on an interval that holds every log size factor."""

    low: float
    high: float

    @cached_property
    def size(self) -> int:
        """The number of nodes."""
        return WIDTH * int(np.ceil((self.high - self.low) / (2 * _HALF_SPAN)))

    @cached_property
    def factors(self) -> Array:
        """The size factor at each node."""
        return np.exp(self.low + (self.high - self.low) * (chebyshev.chebpts1(self.size) + 1) / 2)

    @cached_property
    def to_series(self) -> Array:
        """The matrix that turns values at the nodes into Chebyshev coefficients."""
        return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(self.size), self.size - 1))


@dataclass(frozen=True)
class GeneLikelihood:
    """Each gene's log-likelihood, with the size factors held."""

    factors: Array
    counts_at_nodes: Array
    cells_at_nodes: Array
    totals: Array
    table: Array

    def __call__(self, m: Array, y: Array, shift: float = 0.0) -> Array:
        """Evaluate it, with `shift` added to every u. It is -inf where y is out of range."""
        return _gene_likelihood(
            m, y, shift, self.factors, self.counts_at_nodes, self.cells_at_nodes, self.totals,
            self.table,
        )  # fmt: skip


@dataclass(frozen=True)
class CellLikelihood:
    """Each cell's log-likelihood, with the genes held."""

    nodes: Nodes
    series: Array
    totals: Array

    @classmethod
    def of(cls, counts: Products, totals: Array, nodes: Nodes, m: Array, y: Array) -> Self:
        """Sum over the genes, for cells with these totals."""
        softplus = _softplus(nodes.factors, m, y)
        per_gene = np.matmul(softplus.T, nodes.to_series.T, out=aligned(len(m), nodes.size))
        series = np.add(counts.over_genes(per_gene).T, (np.exp(-y) @ per_gene)[:, None], order="C")
        return cls(nodes, series, totals)

    def __call__(self, u: Array) -> Array:
        """Evaluate it. It is -inf beyond the nodes."""
        return _cell_likelihood(u, self.nodes.low, self.nodes.high, self.series, self.totals)


@dataclass(frozen=True)
class Likelihood:
    """The whole counts of one group, with what is computed from them only once."""

    counts: Products
    cell_totals: Array
    gene_totals: Array
    n_detected: Array
    table: Array

    @classmethod
    def of(cls, block: Block) -> Self:
        """Tabulate a block whose first cell is cell 0."""
        counts, histogram = _histogram(block)
        totals = block.cell_totals(np.ones(block.n_genes))
        n_detected = histogram.sum(axis=1).astype(np.int64)
        table = _tabulate(counts, histogram)
        return cls(Products.of(block), totals, histogram @ counts, n_detected, table)

    def of_genes(self, nodes: Nodes, u: Array) -> GeneLikelihood:
        """Sum over the cells."""
        per_cell = aligned(len(u), nodes.size)
        cells = _fill_polynomials(u, nodes.low, nodes.high, per_cell) @ nodes.to_series
        counts = nodes.to_series.T @ self.counts.over_cells(per_cell).T
        return GeneLikelihood(nodes.factors, counts, cells, self.gene_totals, self.table)

    def of_cells(self, nodes: Nodes, m: Array, y: Array) -> CellLikelihood:
        """Sum over the genes."""
        return CellLikelihood.of(self.counts, self.cell_totals, nodes, m, y)


def _histogram(block: Block) -> tuple[Array, sparse.csr_array]:
    """Return the distinct counts, and how many cells have each, by gene."""
    small = np.zeros((block.n_genes, _SMALL_COUNTS + 1), dtype=np.int32)
    _tally(block.data, block.indices, small)
    large = block.data >= _SMALL_COUNTS
    distinct, codes = np.unique(block.data[large], return_inverse=True)
    entries = np.ones(len(codes)), (block.indices[large], codes)
    tail = sparse.csr_array(entries, shape=(len(small), len(distinct)))
    histogram = sparse.hstack([sparse.csr_array(small[:, 1:-1]), tail], format="csr")
    return np.concatenate([np.arange(1.0, _SMALL_COUNTS), distinct]), histogram


def _tabulate(counts: Array, histogram: sparse.csr_array) -> Array:
    """Return H as a polynomial for each gene and panel."""
    points = chebyshev.chebpts1(_PANEL_TERMS)
    y = (LOWEST_Y + 1 + 2 * np.arange(_PANELS)[:, None] + points).ravel()
    x, size = counts[:, None], np.exp(-y)
    values = histogram @ (special.gammaln(x + size) - special.gammaln(size) + x * y)
    to_powers = np.linalg.inv(polynomial.polyvander(points, _PANEL_TERMS - 1))
    return (values.reshape(-1, _PANEL_TERMS) @ to_powers.T).reshape(-1, _PANELS, _PANEL_TERMS)


@kernel
def _tally(data: Array, indices: Array, small: Array) -> None:
    for j in range(len(data)):
        small[np.uint32(indices[j]), np.uint32(min(data[j], _SMALL_COUNTS))] += 1


@kernel
def _fill_polynomials(u: Array, low: float, high: float, out: Array) -> Array:
    """Write each cell's Chebyshev polynomials in a row, and return the sum of the rows."""
    sums = np.zeros(out.shape[1])
    for cell in range(len(u)):
        t = (2 * u[cell] - low - high) / (high - low)
        before, value = t, 1.0
        for k in range(len(sums)):
            out[cell, k] = value
            sums[k] += value
            before, value = value, 2 * t * value - before
    return sums


@vector_kernel
def _softplus(factors: Array, m: Array, y: Array) -> Array:
    out, odds = np.empty((len(factors), len(m))), np.empty(len(m))
    for i in range(len(m)):
        odds[i] = exp(m[i] + y[i])
    for k in range(len(factors)):
        row, factor = out[k], factors[k]
        for i in range(len(m)):
            row[i] = log(1 + factor * odds[i])
    return out


@vector_kernel
def _gene_likelihood(
    m: Array,
    y: Array,
    shift: float,
    factors: Array,
    counts: Array,
    cells: Array,
    totals: Array,
    table: Array,
) -> Array:
    out, size, odds = np.empty(len(m)), np.empty(len(m)), np.empty(len(m))
    for i in range(len(m)):
        size[i], odds[i] = exp(-y[i]), exp(m[i] + y[i] + shift)
    for i in range(len(m)):
        place = (y[i] - LOWEST_Y) / 2
        if not 0 <= place < _PANELS:
            out[i] = -np.inf
            continue
        panel = np.uint32(place)
        t, value = 2 * (place - panel) - 1, 0.0
        for k in range(_PANEL_TERMS):
            value = value * t + table[i, panel, _PANEL_TERMS - 1 - k]
        out[i] = value + totals[i] * (m[i] + shift)
    for k in range(len(factors)):
        row, factor, n_cells = counts[k], factors[k], cells[k]
        for i in range(len(m)):
            out[i] -= (row[i] + size[i] * n_cells) * log(1 + factor * odds[i])
    return out


@vector_kernel
def _cell_likelihood(u: Array, low: float, high: float, series: Array, totals: Array) -> Array:
    out, later = np.zeros(len(u)), np.zeros(len(u))
    for k in range(len(series) - 1, 0, -1):  # Clenshaw's recurrence.
        row = series[k]
        for j in range(len(u)):
            t = (2 * u[j] - low - high) / (high - low)
            out[j], later[j] = row[j] + 2 * t * out[j] - later[j], out[j]
    for j in range(len(u)):
        t = (2 * u[j] - low - high) / (high - low)
        value = totals[j] * u[j] - (series[0, j] + t * out[j] - later[j])
        out[j] = value if low <= u[j] <= high else -np.inf
    return out

"""The drawn counts, reduced to what a negative-binomial likelihood needs of them.

Each term of that likelihood is a smooth function of the mean, the count times such a function,
or a function of the count alone. `Points` gives sums of the first two kinds, `Tally` of the third.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.parallel import kernel, vector_kernel

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_LOG_PRECISION = 27  # Nodes keep the sums to about exp(-27),
_STEEPEST_SLOPE = 4  # for slopes up to this, where they are fitted.
_SMALL_COUNTS = 64
_SERIES_FROM = 12.0


@dataclass(frozen=True)
class Points:
    """Weighted points that stand for the cells of one batch.

    If depth alone sets the mean, they are a few dozen Chebyshev nodes in log depth, among which
    each cell is shared by interpolation. Otherwise they are the cells.

    Attributes
    ----------
    log_depths, weights
        One per point.
    design
        Points x terms: 1, then each other term less its `centres` and over its `spreads`.
    counts
        Genes x points: the weighted counts. It is sparse until `select` is called.
    """

    log_depths: Array
    weights: Array
    design: Array
    counts: Any
    centres: Array
    spreads: Array

    @classmethod
    def of(cls, block: Block, log_depths: Array, covariates: Array, free_slope: bool) -> Points:
        """Reduce a batch. The terms are log depth if its slope is free, then the covariates."""
        terms = np.column_stack([log_depths, covariates])[:, int(not free_slope) :]
        centres, spreads = centre_and_spread(terms)
        middle, radius = (log_depths.max() + log_depths.min()) / 2, np.ptp(log_depths) / 2
        # The nearest pole of a term lies pi / slope off the real axis.
        steepness = radius * (_STEEPEST_SLOPE if free_slope else 1) + 1e-9
        n_nodes = 8 * int(np.ceil(_LOG_PRECISION / np.arcsinh(np.pi / steepness) / 8))
        if covariates.size or n_nodes >= block.n_cells:
            weights, counts = np.ones(block.n_cells), block.csr().T.tocsr()
        else:
            nodes, shares = _chebyshev((log_depths - middle) / (radius or 1), n_nodes)
            log_depths, weights = middle + radius * nodes, shares.sum(axis=0)
            terms = log_depths[:, None][:, : terms.shape[1]]
            counts = np.zeros((block.n_genes, n_nodes))
            _share_out(*block.arrays, shares, counts)
        design = np.column_stack([np.ones(len(weights)), (terms - centres) / spreads])
        return cls(log_depths, weights, design, counts, centres, spreads)

    def select(self, genes: Array) -> Points:
        """Keep the given genes, with dense counts."""
        counts = self.counts[genes]
        dense = counts.toarray().astype(np.float64) if sparse.issparse(counts) else counts
        return replace(self, counts=dense)

    def means(self, betas: Array) -> Array:
        """Return genes x points expected counts, for coefficients of `design`."""
        logs = np.dot(betas, self.design.T)
        logs += self.log_depths
        return np.exp(logs, out=logs)

    def information(self, weights: Array) -> Array:
        """Return each gene's `design.T @ diag(weights) @ design`."""
        n_terms = self.design.shape[1]
        return (weights @ self._products).reshape(-1, n_terms, n_terms)

    def solve(self, weights: Array, right: Array) -> Array:
        """Return the inverse of each gene's `information`, times its matrix in `right`."""
        matrices = self.information(weights)
        if matrices.shape[1] == 1:
            return right / matrices
        # The ridge gives a term that is constant in this batch the coefficient 0.
        ridge = 1e-12 * np.abs(matrices[:, :1, :1]) + 1e-300
        return np.linalg.solve(matrices + ridge * np.eye(matrices.shape[1]), right)

    def coefficients(self, betas: Array, free_slope: bool) -> Array:
        """Return genes x (intercept, slope, each covariate's effect), in the data's own units."""
        effects = betas[:, 1:] / self.spreads
        raw = np.column_stack([betas[:, 0] - effects @ self.centres, effects])
        raw = raw if free_slope else np.insert(raw, 1, 0, axis=1)
        raw[:, 1] += 1
        return raw

    @cached_property
    def _products(self) -> Array:
        return (self.design[:, :, None] * self.design[:, None, :]).reshape(len(self.design), -1)


@dataclass(frozen=True)
class Tally:
    """Each gene's distinct non-zero counts, and how often they occur. `ends` parts the genes."""

    values: Array
    times: Array
    ends: Array

    @classmethod
    def of(cls, block: Block) -> Tally:
        """Count the values of each gene."""
        table = np.zeros((block.n_genes, _SMALL_COUNTS), dtype=np.int64)
        other = _count_small(block.data, block.indices, table)
        genes, small = np.nonzero(table)
        rest, repeats = np.unique(
            _keys(block.indices[other], block.data[other]), return_counts=True
        )
        keys = np.concatenate([_keys(genes, small.astype(np.float32)), rest])
        order = np.argsort(keys, kind="stable")
        keys, times = keys[order], np.concatenate([table[genes, small], repeats])[order]
        ends = np.searchsorted(keys >> 32, np.arange(block.n_genes + 1))
        return cls(keys.astype(np.uint32).view(np.float32), times, ends)

    def gamma_sums(self, genes: Array, thetas: Array) -> Array:
        """Sum `digamma(theta + y) - digamma(theta)` over cells; and minus its derivative."""
        return _gamma_sums(self.values, self.times, self.ends, genes, thetas)


def centre_and_spread(columns: Array) -> tuple[Array, Array]:
    """Return what standardizes each column. An infinite spread makes a constant one zero."""
    constant = np.ptp(columns, axis=0) <= 1e-10 * np.abs(columns).max(axis=0)
    return columns.mean(axis=0), np.where(constant, np.inf, columns.std(axis=0))


def _chebyshev(positions: Array, n_nodes: int) -> tuple[Array, Array]:
    """Return nodes in [-1, 1], and the weights that interpolate each position from them."""
    angles = np.pi * (np.arange(n_nodes) + 0.5) / n_nodes
    to_series = np.cos(np.arange(n_nodes)[:, None] * angles) * (2 / n_nodes)
    to_series[0] /= 2
    return np.cos(angles), np.polynomial.chebyshev.chebvander(positions, n_nodes - 1) @ to_series


def _keys(genes: Array, values: Array) -> Array:
    return genes.astype(np.int64) << 32 | values.view(np.int32)


@vector_kernel
def _share_out(data: Array, indices: Array, indptr: Array, shares: Array, out: Array) -> None:
    for cell in range(len(shares)):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, y = np.uint32(indices[j]), np.float64(data[j])
            for node in range(out.shape[1]):
                out[gene, node] += y * shares[cell, node]


@kernel
def _count_small(data: Array, indices: Array, table: Array) -> Array:
    """Tally the small whole counts, and return the positions of the others."""
    other, at = np.empty(len(data), np.int64), 0
    for j in range(len(data)):
        whole = np.uint32(min(data[j], _SMALL_COUNTS - 1))
        if whole == data[j]:
            table[np.uint32(indices[j]), whole] += 1
        else:
            other[at] = j
            at += 1
    return other[:at]


@kernel
def _gamma_sums(values: Array, times: Array, ends: Array, genes: Array, thetas: Array) -> Array:
    # Each difference is taken term by term, so it keeps its digits however large theta is.
    sums = np.zeros((2, len(genes)))
    for i in range(len(genes)):
        theta, last, first, second = thetas[i], 0.0, 0.0, 0.0
        for j in range(ends[genes[i]], ends[genes[i] + 1]):
            start, rise = theta + last, values[j] - last
            last = np.float64(values[j])
            if rise == 1:
                first, second = first + 1 / start, second + 1 / start**2
            else:
                one, two = _gamma_steps(start, rise)
                first, second = first + one, second + two
            sums[0, i] += times[j] * first
            sums[1, i] += times[j] * second
    return sums


@kernel
def _gamma_steps(x: float, rise: float) -> tuple[float, float]:
    """Return how much digamma rises, and trigamma falls, from `x` to `x + rise`."""
    first = second = 0.0
    while x < _SERIES_FROM:
        a, b = 1 / x, 1 / (x + rise)
        first, second, x = first + rise * a * b, second + rise * a * b * (a + b), x + 1
    a, b = 1 / x, 1 / (x + rise)
    gap = rise * a * b
    first += np.log1p(rise * a) + gap / 2
    second += gap + gap * (a + b) / 2
    power_a, power_b = a * a, b * b
    for k, bernoulli in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)):
        first += bernoulli / (2 * k + 2) * (power_a - power_b)
        second += bernoulli * (power_a * a - power_b * b)
        power_a, power_b = power_a * a * a, power_b * b * b
    return first, second

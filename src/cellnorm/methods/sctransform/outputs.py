"""What SCTransform gives besides plain residuals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.block import Array, Block
from cellnorm.core.parallel import kernel, vector_kernel
from cellnorm.core.residuals import combine
from cellnorm.core.transform import PatternTransform, SparseTransform, Transform

if TYPE_CHECKING:
    from cellnorm.core.counts import Counts


@dataclass(frozen=True)
class Corrected(SparseTransform):
    """The whole counts that would have the same residuals at one depth, optionally logged.

    Neither residual is floored or clipped, so a cell at that depth keeps its counts.

    Attributes
    ----------
    depths, groups
        Each cell's depth over the target, and its group.
    targets, alphas
        Groups x genes: the mean at the target, and `1 / theta`.
    covariates, effects
        As in `Residuals`, but in float64. The covariates are 0 at the target.
    """

    depths: Array
    groups: Array
    targets: Array
    alphas: Array
    covariates: Array
    effects: Array
    log: bool

    def sparse(self, block: Block) -> Block:
        depths, groups = self.depths[block.rows], self.groups[block.rows]
        covariates = self.covariates[block.rows]
        # A zero can rise only in a cell below the target, and then to less than the target mean.
        can_rise = (depths > 0) & ((depths < 1) | bool(covariates.size))
        abundant = np.any(self.targets > 0.5, axis=0)
        room = len(block.data) + int(can_rise.sum()) * int(abundant.sum()) + 1
        data, indices = np.empty(room, np.float32), np.empty(room, np.int32)
        cells, genes = (depths, groups, covariates), (self.targets, self.alphas, self.effects)
        indptr = _correct(*block.arrays, can_rise, abundant, *cells, *genes, data, indices)
        data, indices = data[: indptr[-1]], indices[: indptr[-1]]
        data = np.log1p(data, out=data) if self.log else data
        return Block(data, indices, indptr, block.n_genes, block.start)


@dataclass(frozen=True)
class Adjusted(PatternTransform):
    """`y / s^slope`, with `s` for each cell and slopes for groups x genes."""

    size_factors: Array
    groups: Array
    slopes: Array

    def fill_stored(self, block: Block, out: Array) -> None:
        logs, groups = np.log(self.size_factors[block.rows]), self.groups[block.rows]
        _exponents(block.indices, block.indptr, logs, groups, self.slopes, out)
        np.exp(out, out=out)
        out *= block.data


@dataclass(frozen=True)
class Regressed(Transform):
    """`(values - terms @ coefficients) / sd`, with a regression for each group of cells.

    Attributes
    ----------
    terms, groups
        Cells x terms in float32, and each cell's group.
    coefficients, sds
        Groups x terms x genes, and groups x genes.
    """

    values: Transform
    terms: Array
    groups: Array
    coefficients: Array
    sds: Array | None = None

    def fill(self, block: Block, out: Array) -> None:
        for part, rows in block.tiles():
            groups = self.groups[part.rows]
            self.values.fill(part, out[rows])
            combine(-self.terms[part.rows], groups, self.coefficients, True, out[rows])
            if self.sds is not None:
                out[rows] /= self.sds[groups]


def least_squares(
    counts: Counts, values: Transform, terms: Array, groups: Array
) -> tuple[Array, Array]:
    """Regress each gene's values on the terms within groups, in one pass.

    Returns the `coefficients` and `sds` of `Regressed`. The first term is 1 for the cells to use.
    """
    sums = np.zeros((groups.max() + 1, terms.shape[1] + 1, counts.n_genes))
    for present, part in counts.map(partial(_products, values, terms, groups), "Regressing out"):
        sums[present] += part
    products, squares = sums[:, :-1], sums[:, -1]
    coefficients, sds = np.empty_like(products), np.empty_like(squares)
    for group in range(len(sums)):
        own = terms[groups == group].astype(np.float64)
        # Indicators add up to the intercept, so the inverse must pass over the redundant ones.
        inverse = np.linalg.pinv(own.T @ own, rcond=1e-11, hermitian=True)
        coefficients[group] = inverse @ products[group]
        left = squares[group] - np.sum(coefficients[group] * products[group], axis=0)
        varies = left > 1e-10 * squares[group]
        sds[group] = np.sqrt(np.where(varies, left / max(own[:, 0].sum() - 1, 1), 1))
    return coefficients, sds


def _products(values: Transform, terms: Array, groups: Array, block: Block) -> tuple[Array, Array]:
    present, own = np.unique(groups[block.rows], return_inverse=True)
    sums = np.zeros((len(present), terms.shape[1] + 1, block.n_genes))
    for part, rows in block.tiles():
        _add_products(values.dense(part), terms[part.rows], own[rows].astype(np.int64), sums)
    return present, sums


@vector_kernel
def _add_products(values: Array, terms: Array, groups: Array, sums: Array) -> None:
    """Add the values times each term and, last, their squares."""
    for cell in range(len(values)):
        row, squares = values[cell], sums[groups[cell], -1]
        for gene in range(len(row)):
            squares[gene] += np.float64(row[gene]) ** 2
        for k in range(terms.shape[1]):
            term, products = np.float64(terms[cell, k]), sums[groups[cell], k]
            if term != 0:
                for gene in range(len(row)):
                    products[gene] += term * row[gene]


@kernel
def _exponents(
    indices: Array, indptr: Array, logs: Array, groups: Array, slopes: Array, out: Array
) -> None:
    for cell in range(len(logs)):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            out[j] = -logs[cell] * slopes[groups[cell], np.uint32(indices[j])]


@kernel
def _correct(
    data: Array,
    indices: Array,
    indptr: Array,
    can_rise: Array,
    abundant: Array,
    depths: Array,
    groups: Array,
    covariates: Array,
    targets: Array,
    alphas: Array,
    effects: Array,
    out_data: Array,
    out_indices: Array,
) -> Array:
    size = len(abundant) + 1
    row, counts = np.zeros(size, np.float32), np.empty(size, np.float32)
    genes, ratios = np.empty(size, np.uint32), np.empty(size)
    ends, at = np.zeros(len(indptr), np.int64), np.uint64(0)
    for cell in range(len(depths)):
        n = np.uint64(0)
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            counts[n], genes[n] = data[j], indices[j]
            n += np.uint64(1)
        if can_rise[cell]:  # List the zeros of abundant genes too.
            for i in range(n):
                row[genes[i]] = counts[i]
            n = np.uint64(0)
            for gene in range(len(abundant)):
                counts[n], genes[n] = row[gene], gene
                n += np.uint64(abundant[gene] | (row[gene] > 0))
                row[gene] = 0

        group = groups[cell]
        for i in range(n):  # Each mean over its target.
            exponent = 0.0
            for term in range(covariates.shape[1]):
                exponent += covariates[cell, term] * effects[group, term, genes[i]]
            ratios[i] = depths[cell] * np.exp(exponent) if exponent else depths[cell]
        for i in range(n):
            target, alpha = targets[group, genes[i]], alphas[group, genes[i]]
            mu = target * ratios[i]
            stretch = np.sqrt((1 + alpha * target) / (ratios[i] * (1 + alpha * mu)))
            counts[i] = np.rint(target + (counts[i] - mu) * stretch)
        for i in range(n):
            out_data[at], out_indices[at] = counts[i], genes[i]
            at += np.uint64(counts[i] > 0)
        ends[cell + 1] = at
    return ends

"""The raw fits: each drawn gene's coefficients and theta, before genes share them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, thread_map
from cellnorm.methods.sctransform.dispersion import cox_reid_alphas, early_thetas, trend
from cellnorm.methods.sctransform.likelihood import Points, Tally

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.block import Array, Block
    from cellnorm.methods.sctransform.summary import Summary

_CHUNK_VALUES = 2**15
_NEWTON_STEPS = 200
_LEAST_CURVATURE = 1e-9
_LEAST_THETA = 1e-7


@dataclass(frozen=True)
class Design:
    """What a model knows of each cell: its depth, its covariates (cells x terms), its batch."""

    depths: Array
    covariates: Array
    batches: Array

    def take(self, cells: Array) -> Design:
        """Keep the given cells."""
        return Design(self.depths[cells], self.covariates[cells], self.batches[cells])


@dataclass(frozen=True)
class Parameters:
    """Each gene's theta, and batches x (intercept, slope, each covariate's effect) x genes.

    `log(mu) = intercept + slope * log(depth) + covariates @ effects`.
    """

    thetas: Array
    coefficients: Array

    @property
    def finite(self) -> Array:
        """Whether each gene has an estimate."""
        return np.isfinite(self.coefficients).all(axis=(0, 1)) & ~np.isnan(self.thetas)

    def select(self, genes: Array) -> Parameters:
        """Keep the given genes."""
        return Parameters(self.thetas[genes], self.coefficients[:, :, genes])


def fit_v1(block: Block, design: Design) -> Parameters:
    """Fit Poisson regressions, then theta with their means held fixed."""
    batches, tally = _batches(block, design), Tally.of(block)
    points = [_points(*batch, free_slope=True) for batch in batches]

    def regress(genes: Array, own: list[Points]) -> Array:
        return np.stack([_newton(part, np.zeros(len(genes))) for part in own], axis=1)

    betas = _by_chunks(regress, points)
    coefficients = _coefficients(points, betas, free_slope=True)
    squares = np.full(block.n_genes, float(block.n_cells))
    for (cells, own), fitted in zip(batches, coefficients, strict=True):
        terms = np.column_stack([np.ones(cells.n_cells), np.log(own.depths), own.covariates])
        _add_relative_squares(*cells.arrays, terms, np.ascontiguousarray(fitted.T), squares)

    def disperse(genes: Array, own: list[Points]) -> Array:
        means = [part.means(betas[genes, i]) for i, part in enumerate(own)]
        return early_thetas(own, means, tally, genes, block.n_cells / squares[genes])

    return Parameters(np.maximum(_by_chunks(disperse, points), _LEAST_THETA), coefficients)


def fit_v2(block: Block, design: Design, summary: Summary) -> Parameters:
    """Fit negative-binomial regressions as glmGamPoi does. Slopes are 1 unless batches differ."""
    batches, tally = _batches(block, design), Tally.of(block)
    free_slope = len(batches) > 1
    points = [_points(*batch, free_slope=free_slope) for batch in batches]
    means, excess = summary.means, summary.excess
    # glmGamPoi's first guess divides the Poisson variance by the mean offset.
    poisson = means if free_slope else means / design.depths.mean()
    rough = np.maximum(excess + means - poisson, 0) / means**2
    starts = np.where(excess > 0, excess / means**2, 0.5)

    def disperse(genes: Array, own: list[Points]) -> Array:
        betas = [_newton(part, rough[genes]) for part in own]
        mus = [part.means(beta) for part, beta in zip(own, betas, strict=True)]
        totals = sum(mu @ part.weights for part, mu in zip(own, mus, strict=True))
        alphas = cox_reid_alphas(own, mus, tally, genes, starts[genes])
        return np.column_stack([alphas, totals, *betas])

    first = _by_chunks(disperse, points)
    alphas, totals = first[:, 0], first[:, 1]
    betas = first[:, 2:].reshape(block.n_genes, len(points), -1)
    found = np.isfinite(first).all(axis=1)
    typical = np.full(block.n_genes, np.nan)
    typical[found] = trend(alphas[found], totals[found])

    def regress(genes: Array, own: list[Points]) -> Array:
        fits = [_newton(part, typical[genes], betas[genes, i]) for i, part in enumerate(own)]
        return np.stack(fits, axis=1)

    coefficients = _coefficients(points, _by_chunks(regress, points), free_slope=free_slope)
    with np.errstate(divide="ignore"):
        return Parameters(np.maximum(1 / alphas, _LEAST_THETA), coefficients)


def _batches(block: Block, design: Design) -> list[tuple[Block, Design]]:
    """Batches share no coefficient, so each is a regression of its own."""
    if not design.batches.any():
        return [(block, design)]
    rows = [np.flatnonzero(design.batches == batch) for batch in range(design.batches.max() + 1)]
    return [(block.take(cells), design.take(cells)) for cells in rows]


def _points(block: Block, design: Design, *, free_slope: bool) -> Points:
    return Points.of(block, np.log(design.depths), design.covariates, free_slope)


def _coefficients(points: list[Points], betas: Array, *, free_slope: bool) -> Array:
    return np.stack([part.coefficients(betas[:, i], free_slope).T for i, part in enumerate(points)])


def _by_chunks(function: Callable[[Array, list[Points]], Array], points: list[Points]) -> Array:
    """Join `function(genes, their points)` over chunks of genes whose arrays stay in cache."""

    def run(genes: Array) -> Array:
        with np.errstate(all="ignore"):  # A gene without an estimate ends as NaN.
            return function(genes, [part.select(genes) for part in points])

    n_genes, widest = points[0].counts.shape[0], max(len(part.weights) for part in points)
    chunks = np.array_split(np.arange(n_genes), min(-(-n_genes * widest // _CHUNK_VALUES), n_genes))
    return np.concatenate(list(thread_map(run, chunks)))


def _newton(points: Points, alphas: Array, start: Array | None = None) -> Array:
    """Maximize each gene's likelihood at a given `alpha`. Where it has no maximum, give NaN."""
    betas = np.zeros((len(alphas), points.design.shape[1])) if start is None else start.copy()
    if start is None:
        depth = points.weights @ np.exp(points.log_depths)
        betas[:, 0] = np.log(points.counts.sum(axis=1) / depth)
    reach = np.abs(points.design).max(axis=0)
    active, counts, alpha = np.arange(len(betas)), points.counts, alphas[:, None]
    for _ in range(_NEWTON_STEPS):
        mu = points.means(betas[active])
        if alpha.any():
            damping = 1 / (1 + alpha * mu)
            errors = (counts - points.weights * mu) * damping
            curvatures = (points.weights + alpha * counts) * mu * damping**2
        else:
            curvatures = points.weights * mu
            errors = counts - curvatures
        steps = points.solve(curvatures, (errors @ points.design)[:, :, None])[:, :, 0]
        # `sizes` bounds the change in any log mean. Shortened so, a step can't overshoot.
        sizes = np.abs(steps) @ reach + 1e-300
        betas[active] += steps * (np.log1p(sizes) / sizes)[:, None]
        if not (moving := sizes > 1e-6).all():
            active, counts, alpha = active[moving], counts[moving], alpha[moving]
        if not len(active):
            break
    betas[active] = np.nan
    betas[_adrift(points, betas)] = np.nan
    return betas


def _adrift(points: Points, betas: Array) -> Array:
    """Flag coefficients on their way to infinity, as when a gene is absent from one condition."""
    varying = np.flatnonzero(points.design.any(axis=0))
    if len(varying) == 1:
        return np.zeros(len(betas), dtype=bool)
    information = points.information(points.weights * points.means(betas))
    curvatures = np.linalg.eigvalsh(np.nan_to_num(information[:, varying[:, None], varying]))
    return ~(curvatures[:, 0] > _LEAST_CURVATURE * curvatures[:, -1])


@kernel
def _add_relative_squares(
    data: Array, indices: Array, indptr: Array, terms: Array, coefficients: Array, sums: Array
) -> None:
    """Add `(y / mu - 1)^2 - 1`, which is 0 for a count of 0."""
    for cell in range(len(terms)):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, log_mean = np.uint32(indices[j]), 0.0
            for k in range(terms.shape[1]):
                log_mean += terms[cell, k] * coefficients[gene, k]
            ratio = data[j] * np.exp(-log_mean)
            sums[gene] += ratio * (ratio - 2)

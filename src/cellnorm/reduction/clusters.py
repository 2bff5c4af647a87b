"""Coarse clusters: groups of cells in which most genes are expressed alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.counts import Counts
from cellnorm.core.parallel import serial_blas
from cellnorm.core.residuals import Residuals
from cellnorm.core.scaling import Scaling
from cellnorm.reduction.moments import gene_moments
from cellnorm.reduction.pca import principal_components

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_SAMPLE_CELLS = 5000
_N_GENES = 500
_N_COMPS = 10
_MAX_CLUSTERS = 30
_RESTARTS = 3


def coarse_clusters(counts: Counts, rng: np.random.Generator, min_size: int = 100) -> Array:
    """Number each cell's cluster from 0. Each cluster has at least `min_size` cells with counts.

    The centres are found by k-means on components of a sample's shifted log. Every cell then
    joins the nearest, so the result is the same in memory and from disk.
    """
    cells = np.flatnonzero(counts.nonempty)
    if len(cells) < 2 * min_size:
        return np.zeros(counts.n_cells, dtype=np.int64)
    sampled = np.sort(rng.choice(cells, min(len(cells), _SAMPLE_CELLS), replace=False))
    sample = Counts.trusted(counts.take(sampled))
    genes = informative_genes(sample, _N_GENES)
    factors = np.where(counts.nonempty, counts.totals / np.median(counts.totals[cells]), 1.0)
    axes = principal_components(
        sample.select(genes),
        Scaling(factors[sampled], log=True),
        min(_N_COMPS, len(genes)),
        sample.nonempty,
    )
    scores = axes.scores(counts.select(genes), Scaling(factors, log=True))
    n_clusters = int(np.clip(np.sqrt(len(cells)) / 5, 2, _MAX_CLUSTERS))
    with serial_blas():
        centres = k_means(scores[sampled], n_clusters, rng)
        return _assign(scores, centres, counts.nonempty, min_size)


def informative_genes(sample: Counts, n_genes: int) -> Array:
    """Return the sorted positions of the genes with the most variable Pearson residuals."""
    rates = (sample.gene_totals / sample.gene_totals.sum()).astype(np.float32)[None, :]
    groups = np.zeros(sample.n_cells, dtype=np.int64)
    clips = np.sqrt([sample.n_cells])
    residuals = Residuals(sample.totals, rates, np.full_like(rates, 0.01), clips, groups)
    variances = gene_moments(sample, residuals, groups)[1][0]
    return np.sort(np.argsort(-variances, kind="stable")[:n_genes])


def k_means(points: Array, k: int, rng: np.random.Generator) -> Array:
    """Return up to `k` centres: the best of a few runs."""
    from scipy.cluster.vq import kmeans

    points = points.astype(np.float64)
    runs = [kmeans(points, _spread_out(points, k, rng), thresh=1e-3) for _ in range(_RESTARTS)]
    return min(runs, key=lambda run: run[1])[0]


def nearest(points: Array, centres: Array) -> Array:
    """Return the position of each point's nearest centre."""
    from scipy.cluster.vq import vq

    return vq(points, centres.astype(points.dtype))[0].astype(np.int64)


def _spread_out(points: Array, k: int, rng: np.random.Generator) -> Array:
    """Draw starting centres as k-means++ does, stopping early if the points run out."""
    chosen = [int(rng.integers(len(points)))]
    distances = np.full(len(points), np.inf)
    while len(chosen) < k:
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        if not distances.any():
            break
        chosen.append(rng.choice(len(points), p=distances / distances.sum()))
    return points[chosen]


def _assign(points: Array, centres: Array, counted: Array, min_size: int) -> Array:
    """Give each point its nearest centre, dissolving the smallest cluster while it is too small."""
    labels = nearest(points, centres)
    while (sizes := np.bincount(labels[counted], minlength=len(centres))).min() < min_size:
        smallest = sizes.argmin()
        centres = np.delete(centres, smallest, axis=0)
        orphans = labels == smallest
        labels -= labels > smallest
        if orphans.any():
            labels[orphans] = nearest(points[orphans], centres)
    return labels

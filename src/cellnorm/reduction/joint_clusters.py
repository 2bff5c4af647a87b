"""Clusters that span samples, also where a treatment or a batch sets the samples apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.counts import Counts
from cellnorm.core.parallel import serial_blas
from cellnorm.core.scaling import Scaling
from cellnorm.reduction.clusters import informative_genes, k_means, nearest
from cellnorm.reduction.pca import principal_components

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_SAMPLE_CELLS = 5000
_PER_SAMPLE = 100  # With many samples, more cells are drawn to reach this,
_MOST_CELLS = 30_000  # up to this many in all.
_CELLS_PER_CLUSTER = 30  # In a typical sample.
_MAX_CLUSTERS = 10
_N_GENES = 500
_N_COMPS = 15
_ROUNDS = 10
_SWEEPS = 8
_SOFTNESS = 0.1
_DIVERSITY = 2.0


def joint_clusters(counts: Counts, samples: Array, rng: np.random.Generator) -> Array:
    """Number each cell's cluster from 0. `samples` numbers each cell's sample.

    Some cells of each sample are clustered after Harmony's correction (Korsunsky et al. 2019).
    Every cell then joins the cluster whose centre in the cell's own sample is nearest.
    """
    samples = np.where(counts.nonempty, samples, -1)
    order = np.argsort(samples, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(samples + 1))[:-1])[1:]
    members = [cells for cells in members if len(cells)]
    typical = np.median([len(cells) for cells in members])
    n_clusters = int(min(typical // _CELLS_PER_CLUSTER, _MAX_CLUSTERS))
    labels = np.zeros(counts.n_cells, dtype=np.int64)
    if n_clusters < 2:
        return labels
    quota = max(_SAMPLE_CELLS // len(members), min(_PER_SAMPLE, _MOST_CELLS // len(members) + 1))
    drawn = [rng.choice(cells, min(len(cells), quota), replace=False) for cells in members]
    sampled = np.sort(np.concatenate(drawn))
    scores = _scores(counts, sampled)
    batches = np.unique(samples[sampled], return_inverse=True)[1]
    with serial_blas():
        found = _harmonized_labels(scores[sampled], batches, n_clusters, rng)
        for batch, cells in enumerate(members):
            own, points = found[batches == batch], scores[sampled[batches == batch]]
            present = np.unique(own)
            centres = np.array([points[own == label].mean(axis=0) for label in present])
            labels[cells] = present[nearest(scores[cells], centres)]
    return labels


def _scores(counts: Counts, sampled: Array) -> Array:
    """Return every cell's components, at unit length."""
    sample = Counts.trusted(counts.take(sampled))
    genes = informative_genes(sample, _N_GENES)
    factors = np.where(counts.nonempty, counts.totals / np.median(sample.totals), 1.0)
    axes = principal_components(
        sample.select(genes),
        Scaling(factors[sampled], log=True),
        min(_N_COMPS, len(genes)),
        sample.nonempty,
    )
    return _unit(axes.scores(counts.select(genes), Scaling(factors, log=True)))


def _harmonized_labels(points: Array, batches: Array, k: int, rng: np.random.Generator) -> Array:
    """Alternate soft clusters that favour mixed batches with removing each batch's offsets."""
    from scipy import sparse

    by_batch = sparse.csr_matrix((np.ones(len(batches)), (batches, np.arange(len(batches)))))
    shares = np.bincount(batches)[:, None] / len(batches)
    corrected = points = points.astype(np.float64)
    centres = k_means(points, k, rng)
    for _ in range(_ROUNDS):
        pull = np.zeros((len(shares), len(centres)))
        for _ in range(_SWEEPS):
            weights = np.exp(2 * corrected @ _unit(centres).T / _SOFTNESS + pull[batches])
            weights /= weights.sum(axis=1, keepdims=True)
            observed = by_batch @ weights
            wanted = _DIVERSITY * np.log((shares * observed.sum(axis=0) + 1) / (observed + 1))
            pull += (wanted - pull) / (1 + _DIVERSITY)  # All cells move at once, so step gently.
            centres = weights.T @ corrected
        corrected = points.copy()
        for weight, sizes in zip(weights.T, observed.T, strict=True):
            sums = by_batch @ (weight[:, None] * points)
            offsets = sums - sizes[:, None] * sums.sum(axis=0) / sizes.sum()
            corrected -= weight[:, None] * (offsets / (sizes[:, None] + 1))[batches]
        corrected = _unit(corrected)
    return nearest(corrected, k_means(corrected, k, rng))


def _unit(points: Array) -> Array:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)

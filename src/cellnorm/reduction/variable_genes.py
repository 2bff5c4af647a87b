"""Choosing variable genes, by scanpy's rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing
from cellnorm.reduction.moments import gene_moments, one_group

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.core.counts import Counts
    from cellnorm.core.model import Model

_MEAN_BINS = 20


def variable_genes(
    counts: Counts, model: Model, n_top_genes: int, batches: pd.Categorical | None = None
) -> dict[str, Array]:
    """Return the columns that describe the choice, named as scanpy names them.

    Genes are ranked within each batch. Those in the top of the most batches come first; then
    the mean normalized dispersion decides or, for residuals, the median rank. Genes that don't
    vary are never chosen.
    """
    if n_top_genes < 1:
        raise InputError(f"`n_top_genes` must be 1 or more, not {n_top_genes}.")
    groups = _groups(counts, batches)
    by_variance = model.ranks_by == "variance"
    transform = model.ranking(counts, groups)
    means, variances = gene_moments(counts, transform, groups, ddof=0 if by_variance else 1)
    columns: dict[str, Array]
    if by_variance:
        scores = np.where(variances > 0, variances, np.nan)
        columns = {"residual_variances": variances.mean(axis=0)}
    else:
        per_batch = [_dispersions(*pair) for pair in zip(means, variances, strict=True)]
        log_means, dispersions, scores = np.stack(per_batch, axis=1)
        named = {"means": log_means, "dispersions": dispersions, "dispersions_norm": scores}
        columns = {name: np.nan_to_num(values).mean(axis=0) for name, values in named.items()}

    ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    on_top = (ranks < n_top_genes) & ~np.isnan(scores)
    n_batches = on_top.sum(axis=0)
    if by_variance:
        top_ranks = np.sort(np.where(on_top, ranks, counts.n_genes), axis=0)
        middle = np.array([np.maximum(n_batches - 1, 0) // 2, n_batches // 2])
        tie_break = np.take_along_axis(top_ranks, middle, axis=0).mean(axis=0)
    else:
        tie_break = -columns["dispersions_norm"]
    chosen = np.lexsort((tie_break, -n_batches))[: min(n_top_genes, np.count_nonzero(n_batches))]
    rank = np.full(counts.n_genes, np.nan)
    rank[chosen] = np.arange(len(chosen))
    columns = {"highly_variable": ~np.isnan(rank), "highly_variable_rank": rank, **columns}
    if batches is not None:
        columns["highly_variable_nbatches"] = n_batches
        columns["highly_variable_intersection"] = n_batches == len(scores)
    return columns


def _groups(counts: Counts, batches: pd.Categorical | None) -> Array:
    if batches is None:
        return one_group(counts.nonempty)
    sizes = np.bincount(batches.codes[counts.nonempty], minlength=len(batches.categories))
    if (sizes < 2).any():
        raise InputError(
            f"The batches {listing(batches.categories[sizes < 2])} have fewer than 2 cells with "
            "counts, so no gene varies in them. Merge or drop them."
        )
    return np.where(counts.nonempty, batches.codes, -1).astype(np.int64)


def _dispersions(means: Array, variances: Array) -> Array:
    """Return log mean, log dispersion, and its z-score among genes of similar mean."""
    out = np.full((3, len(means)), np.nan)
    out[0] = np.log1p(means)
    varying = variances > 0
    if not varying.any():
        return out
    expressed = means > 0
    bins = np.zeros(len(means), dtype=int)
    bins[expressed] = pd.cut(out[0, expressed], _MEAN_BINS, labels=False)
    dispersions = pd.Series(np.log(variances[varying] / means[varying]))
    peers = dispersions.groupby(bins[varying])
    spread = peers.transform("std")
    scores = (dispersions - peers.transform("mean")) / spread.where(spread > 0, 1.0)
    out[1, varying] = dispersions
    out[2, varying] = scores.where(spread.notna(), 1.0)  # A gene alone in its bin scores 1.
    return out

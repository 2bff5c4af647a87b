"""Measures of an embedding: depth in it, labels and samples among neighbours, and agreement."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.reduction.neighbours import adjacency

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from cellnorm.core.block import Array

T = TypeVar("T")


def within(values: Array, groups: Array) -> Array:
    """Subtract from each row the mean of its group."""
    table = pd.DataFrame(values, dtype=float)
    return (table - table.groupby(groups).transform("mean")).to_numpy().reshape(values.shape)


def depth_explained(scores: Array, totals: Array, groups: Array) -> float:
    """Return the adjusted share of the variance of log depth that the scores explain in groups."""
    depth, scores = within(np.log(totals), groups), within(scores, groups)
    freedom = len(depth) - len(np.unique(groups))
    if freedom <= scores.shape[1] or depth @ depth < 1e-12:
        return np.nan
    left = depth - scores @ np.linalg.lstsq(scores, depth)[0]
    return max(1 - (left @ left / (freedom - scores.shape[1])) / (depth @ depth / freedom), 0.0)


def purity(neighbours: Array, labels: Array) -> Array:
    """Return the share of each cell's labelled neighbours that carry its label; -1 is no label."""
    theirs = labels[neighbours]
    same, labelled = (theirs == labels[:, None]).sum(axis=1), (theirs >= 0).sum(axis=1)
    return np.where((labels >= 0) & (labelled > 0), same / np.maximum(labelled, 1), np.nan)


def mixing(neighbours: Array, labels: Array, samples: Array) -> Array:
    """Return each cell's share of neighbours from other samples, over what chance would give.

    Only neighbours of its own label count. It is NaN where the label lies in one sample.
    """
    known = (labels >= 0) & (samples >= 0)
    peers = (labels[neighbours] == labels[:, None]) & known[neighbours]
    foreign = (peers & (samples[neighbours] != samples[:, None])).sum(axis=1)
    cells = pd.Series(known)
    in_label = cells.groupby(labels).transform("sum").to_numpy()
    in_both = cells.groupby([labels, samples]).transform("sum").to_numpy()
    expected = peers.sum(axis=1) * (in_label - in_both) / np.maximum(in_label - 1, 1)
    return foreign / np.where(known & (expected > 0), expected, np.nan)


def adjusted_rand(first: Array, second: Array) -> float:
    """Return the adjusted Rand index of two numberings of the same cells."""

    def pairs(sizes: Array) -> float:
        return float((sizes * (sizes - 1)).sum() / 2)

    both = pairs(sparse.csr_matrix((np.ones(len(first)), (first, second))).data)
    one, other = pairs(np.bincount(first)), pairs(np.bincount(second))
    chance, most = one * other / pairs(np.array(len(first))), (one + other) / 2
    return 1.0 if most == chance else (both - chance) / (most - chance)


def shared_neighbours(first: Array, second: Array) -> float:
    """Return the share of a cell's neighbours that two embeddings have in common."""
    return adjacency(first).multiply(adjacency(second)).nnz / first.size


def shared_members(first: set[T], second: set[T]) -> float:
    """Return the share of the larger set that the other also holds."""
    return len(first & second) / max(len(first), len(second)) if first or second else np.nan


def pairwise(items: Mapping[str, T], measure: Callable[[T, T], float]) -> pd.DataFrame:
    """Return methods x methods of a symmetric measure."""
    values = list(items.values())
    table = np.empty((len(values), len(values)))
    for i, j in zip(*np.triu_indices(len(values)), strict=True):
        table[i, j] = table[j, i] = measure(values[i], values[j])
    return pd.DataFrame(table, index=list(items), columns=list(items))

"""Exact nearest neighbours, and the clusters of their graph."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_TILE_DISTANCES = 2**18


def nearest_neighbours(points: Array, k: int) -> Array:
    """Return the positions of each point's `k` nearest others, in no order.

    Every pair is measured, which beats a tree in 15 dimensions up to tens of thousands of points.
    """
    points = points.astype(np.float64)
    half_norms = (points**2).sum(axis=1) / 2
    found = np.empty((len(points), k), dtype=np.int32)
    step = max(_TILE_DISTANCES // len(points), 16)
    for first in range(0, len(points), step):
        distances = half_norms - points[first : first + step] @ points.T
        np.fill_diagonal(distances[:, first:], np.inf)
        found[first : first + step] = np.argpartition(distances, k - 1, axis=1)[:, :k]
    return found


def adjacency(neighbours: Array) -> sparse.csr_matrix:
    """Return cells x cells, with a 1 in each row for each of its neighbours."""
    n_cells, k = neighbours.shape
    ones = np.ones(neighbours.size, dtype=np.float32)
    offsets = np.arange(n_cells + 1) * k
    return sparse.csr_matrix((ones, neighbours.flatten(), offsets), shape=(n_cells, n_cells))


def graph_clusters(neighbours: Array, seed: int) -> Array:
    """Number each cell's Leiden cluster from 0, the largest first."""
    import igraph

    links = adjacency(neighbours)
    edges = sparse.triu(links + links.T, format="coo")
    graph = igraph.Graph(len(neighbours), np.column_stack([edges.row, edges.col]))
    igraph.set_random_number_generator(random.Random(seed))  # igraph takes no seed per call.
    try:
        found = graph.community_leiden("modularity", weights=edges.data.tolist()).membership
    finally:
        igraph.set_random_number_generator(random)
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]

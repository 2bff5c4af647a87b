"""Exact principal components from a streamed Gram matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.config import require_memory, thread_count
from cellnorm.core.errors import InputError, plural
from cellnorm.core.parallel import kernel, serial_blas
from cellnorm.core.transform import SparseTransform
from cellnorm.numerics.eigen import leading_eigenpairs

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.core.transform import Transform

_LABEL = "Principal components"
_GRAM_CELLS = 1400  # Enough work per block to pay for adding up its Gram matrix.
_PLANNING_CELLS = 256
_SPARSE_COST = 35  # One scattered product costs about this many of BLAS's.


@dataclass(frozen=True)
class Components:
    """Principal axes: each gene's `means`, genes x components `loadings`, and their `variances`."""

    means: Array
    loadings: Array
    variances: Array
    total_variance: float

    def project(self, transform: Transform, block: Block) -> Array:
        """Return the scores of a block's cells, in float32."""
        loadings = np.ascontiguousarray(self.loadings, dtype=np.float32)
        if isinstance(transform, SparseTransform):
            scores = transform.sparse(block).csr() @ loadings
        else:
            scores = np.vstack([transform.dense(part) @ loadings for part, _ in block.tiles(64)])
        scores -= self.means @ self.loadings
        return scores

    def scores(self, counts: Counts, transform: Transform) -> Array:
        """Return the scores of all cells, in float32."""
        with serial_blas():
            return counts.per_cell(partial(self.project, transform), _LABEL)


def principal_components(
    counts: Counts, transform: Transform, n_comps: int, included: Array
) -> Components:
    """Find the leading axes of the transformed counts, centred and unscaled.

    Only the `included` cells shape them. Each axis has its largest loading positive.
    """
    n_cells, n_genes = int(included.sum()), counts.n_genes
    if not 1 <= n_comps <= min(n_cells - 1, n_genes):
        raise InputError(
            f"`n_comps` must be between 1 and {min(n_cells - 1, n_genes)} for "
            f"{plural(n_cells, 'cell')} and {plural(n_genes, 'gene')}, not {n_comps}."
        )
    side = min(n_cells, n_genes)
    require_memory(
        (8.0 + 16 * thread_count()) * side * n_genes,
        f"PCA of {n_genes:,} genes",
        "Choose genes first, with `cn.pp.highly_variable_genes` or `mask_var`.",
    )
    route = _through_cells if 2 * n_cells < n_genes else _through_genes
    with serial_blas():
        means, loadings, squares, total = route(counts, transform, n_comps, included)
    loadings *= np.where(loadings.max(axis=0) < -loadings.min(axis=0), -1, 1)
    return Components(means, loadings, squares / (n_cells - 1), total / (n_cells - 1))


def _through_cells(
    counts: Counts, transform: Transform, n_comps: int, included: Array
) -> tuple[Array, Array, Array, float]:
    """With far fewer cells than genes, the values take less room than the genes' Gram matrix."""
    values = counts.per_cell(transform.dense, _LABEL)[included].astype(np.float64)
    means = values.mean(axis=0)
    values -= means
    gram = values @ values.T
    squares, vectors = leading_eigenpairs(gram, n_comps)
    return means, np.linalg.qr(values.T @ vectors)[0], squares, float(np.trace(gram))


def _through_genes(
    counts: Counts, transform: Transform, n_comps: int, included: Array
) -> tuple[Array, Array, Array, float]:
    n_cells, n_genes = int(included.sum()), counts.n_genes
    pairs = np.mean(np.diff(counts.head(_PLANNING_CELLS).indptr).astype(float) ** 2)
    is_sparse = isinstance(transform, SparseTransform) and _SPARSE_COST * pairs < n_genes**2
    task = partial(_sparse_gram if is_sparse else _dense_gram, transform, included)
    gram = np.zeros((n_genes, n_genes))
    centres, sizes = [], []
    for part, centre, size in counts.map(task, _LABEL, min_cells=_GRAM_CELLS):
        gram += part
        centres.append(centre)
        sizes.append(size)
    means = np.array(sizes) @ np.array(centres) / n_cells
    if is_sparse:
        _mirror_and_centre(gram, means, n_cells)
    else:  # Each block was centred on its own mean, which float32 needs.
        between = (np.array(centres) - means) * np.sqrt(sizes)[:, None]
        gram += between.T @ between
    squares, loadings = leading_eigenpairs(gram, n_comps)
    return means, loadings, squares, float(np.trace(gram))


def _dense_gram(transform: Transform, included: Array, block: Block) -> tuple[Array, Array, int]:
    values, kept = transform.dense(block), included[block.rows]
    size = int(kept.sum())
    values[~kept] = 0
    centre = values.sum(axis=0, dtype=np.float64) / max(size, 1)
    values -= centre.astype(np.float32)
    values[~kept] = 0
    return values.T @ values, centre, size


def _sparse_gram(transform: Transform, included: Array, block: Block) -> tuple[Array, Array, int]:
    assert isinstance(transform, SparseTransform)
    values = transform.sparse(block).take(np.flatnonzero(included[block.rows]))
    gram = np.zeros((block.n_genes, block.n_genes))
    by_gene = values.with_data(np.ones_like(values.data)).gene_totals().astype(np.int64)
    _add_pairs(*values.arrays, np.cumsum(by_gene), gram)
    return gram, values.gene_totals() / max(values.n_cells, 1), values.n_cells


@kernel
def _add_pairs(data: Array, indices: Array, indptr: Array, gene_ends: Array, gram: Array) -> None:
    """Add each pair of a cell's values to one side of `gram`, gene by gene to stay in cache."""
    entries = np.empty((len(data), 2), np.uint64)
    for cell in range(len(indptr) - 1):
        for j in range(indptr[cell], indptr[cell + 1]):
            gene_ends[indices[j]] -= 1
            entries[gene_ends[indices[j]], 0] = j
            entries[gene_ends[indices[j]], 1] = indptr[cell + 1]
    for k in range(len(entries)):
        first = entries[k, 0]
        row, value = gram[indices[first]], np.float64(data[first])
        for j in range(first, entries[k, 1]):
            row[np.uint32(indices[j])] += value * data[j]


@kernel
def _mirror_and_centre(gram: Array, means: Array, n_cells: int) -> None:
    for i in range(len(means)):
        gram[i, i] -= n_cells * means[i] * means[i]
        for j in range(i):
            gram[i, j] = gram[j, i] = gram[i, j] + gram[j, i] - n_cells * means[i] * means[j]

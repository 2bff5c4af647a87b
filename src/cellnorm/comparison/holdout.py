"""The ranking score: how alike a method's neighbours are in molecules that it never saw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError
from cellnorm.reduction.clusters import informative_genes
from cellnorm.reduction.neighbours import adjacency, nearest_neighbours
from cellnorm.reduction.pca import principal_components
from cellnorm.reduction.variable_genes import variable_genes

if TYPE_CHECKING:
    from cellnorm.comparison.cells import Cells
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

N_TOP_GENES = 2000
N_COMPS = 15
N_SCORED_GENES = 500
LEAST_SCORE = 0.005
"""Cells that differ only in depth reach about 0.001, as clipping spares deep cells more."""
_NEIGHBOURS = 30
_THETA = 2.0  # Low, so that a few abundant genes don't decide.
_CLIP = 3.0  # So that one huge count doesn't decide.
_PRIOR = 0.1
_TIE_ERRORS = 2.0
_TINY = 1e-20


@dataclass(frozen=True)
class Embedding:
    """A method's variable `genes`, each cell's component `scores`, and its `neighbours`."""

    genes: Array
    scores: Array
    neighbours: Array

    @classmethod
    def of(cls, cells: Cells, model: Model) -> Embedding:
        """Take the steps that follow normalization in the usual analysis."""
        counts = cells.data.counts
        genes = np.flatnonzero(variable_genes(counts, model, N_TOP_GENES)["highly_variable"])
        if len(genes) < 2:
            raise InputError("Under this method, fewer than 2 genes vary between the cells.")
        chosen, features = counts.select(genes), model.select(genes).features()
        n_comps = min(N_COMPS, len(genes), int(counts.nonempty.sum()) - 1)
        axes = principal_components(chosen, features, n_comps, counts.nonempty)
        scores = axes.scores(chosen, features)
        return cls(genes, scores, nearest_neighbours(scores, n_neighbours(len(scores))))


@dataclass(frozen=True)
class Half:
    """The half of the molecules that methods see, and the scored genes of the other half.

    Attributes
    ----------
    held, expected
        Cells x scored genes: the held-out counts, and what the totals alone predict.
    profiles
        The clipped residuals of `held`, centred by gene, with each cell's of length 1.
    """

    seen: Cells
    held: Array
    expected: Array
    profiles: Array

    @classmethod
    def pair(cls, cells: Cells, rng: np.random.Generator) -> tuple[Half, Half]:
        """Deal each molecule to one of two halves. Each half is scored on the other."""
        molecules = cells.molecules(rng)
        dealt = rng.binomial(molecules, 0.5)
        first, second = cells.with_counts(dealt), cells.with_counts(molecules - dealt)
        return cls.of(first, second), cls.of(second, first)

    @classmethod
    def of(cls, seen: Cells, held: Cells) -> Half:
        """Choose the scored genes from what is seen."""
        by_gene = held.data.counts.gene_totals
        genes = informative_genes(seen.data.counts, N_SCORED_GENES)
        genes = genes[by_gene[genes] > 0]
        counts = held.block.select(genes).csr().toarray()
        expected = np.outer(held.totals, by_gene[genes] / by_gene.sum()).astype(np.float32)
        spread = np.sqrt(np.maximum(expected + expected**2 / _THETA, _TINY))
        residuals = np.clip((counts - expected) / spread, -_CLIP, _CLIP)
        residuals -= residuals.mean(axis=0)
        residuals[held.totals == 0] = 0
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
        return cls(seen, counts, expected, residuals / np.maximum(lengths, _TINY))

    def scores(self, neighbours: Array) -> Array:
        """Return the mean cosine between each cell's held-out profile and its neighbours'."""
        summed = adjacency(neighbours) @ self.profiles
        return (self.profiles * summed).sum(axis=1, dtype=np.float64) / neighbours.shape[1]

    def likelihood_gain(self, neighbours: Array) -> float:
        """Return the mean gain in log-likelihood from predicting a cell by its neighbours.

        It doesn't rank: on shallow data it rewards deep neighbours for being less noisy.
        """
        folds = np.where(self.expected > 0, self.held / np.maximum(self.expected, _TINY), 1)
        folds = (adjacency(neighbours) @ folds / neighbours.shape[1] + _PRIOR) / (1 + _PRIOR)
        spread = np.log((self.expected * folds + _THETA) / (self.expected + _THETA))
        gains = self.held * np.log(folds) - (self.held + _THETA) * spread
        return float(gains.sum(dtype=np.float64) / len(gains))


def n_neighbours(n_cells: int) -> int:
    """Return how many neighbours a cell gets: fewer where they would span the data."""
    return min(_NEIGHBOURS, n_cells // 4)


def standard_error(scores: Array) -> float:
    """Return that of the mean of splits x cells, which varies with the cells and the split."""
    by_cell, by_split = scores.mean(axis=0), scores.mean(axis=1)
    return float(np.sqrt(by_cell.var(ddof=1) / len(by_cell) + by_split.var(ddof=1) / len(by_split)))


def margin(scores: Array, others: Array) -> float:
    """Return the gap within which two methods are tied, paired over cells and splits."""
    return _TIE_ERRORS * standard_error(scores - others)


def beats(scores: Array, others: Array) -> bool:
    """Whether one method leads another by more than chance explains."""
    return bool((scores - others).mean() > margin(scores, others))

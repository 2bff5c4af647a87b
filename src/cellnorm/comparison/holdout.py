"""The ranking score: how well a method's neighbours predict molecules that it never saw."""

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
_NEIGHBOURS = 30
_THETA = 2.0  # Low, so that a few abundant genes don't decide.
_PRIOR = 0.1
_TIE_ERRORS = 2.0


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

    `totals` and `shares` are of the held-out half: each cell's, and each scored gene's.
    """

    seen: Cells
    held: Array
    totals: Array
    shares: Array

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
        values = held.block.select(genes).csr().toarray()
        return cls(seen, values, held.totals, by_gene[genes] / by_gene.sum())

    def gains(self, neighbours: Array) -> Array:
        """Return each cell's gain in log-likelihood from its neighbours, over its total alone."""
        totals = self.totals[:, None]
        folds = np.where(totals > 0, self.held / (np.maximum(totals, 1) * self.shares), 1.0)
        folds = (adjacency(neighbours) @ folds / neighbours.shape[1] + _PRIOR) / (1 + _PRIOR)
        null = totals * self.shares
        spread = np.log((null * folds + _THETA) / (null + _THETA))
        return (self.held * np.log(folds) - (self.held + _THETA) * spread).sum(axis=1)


def n_neighbours(n_cells: int) -> int:
    """Return how many neighbours a cell gets: fewer where they would span the data."""
    return min(_NEIGHBOURS, n_cells // 4)


def standard_error(gains: Array) -> float:
    """Return that of the mean of splits x cells, which varies with the cells and the split."""
    by_cell, by_split = gains.mean(axis=0), gains.mean(axis=1)
    return float(np.sqrt(by_cell.var(ddof=1) / len(by_cell) + by_split.var(ddof=1) / len(by_split)))


def margin(gains: Array, others: Array) -> float:
    """Return the gap within which two methods are tied, paired over cells and splits."""
    return _TIE_ERRORS * standard_error(gains - others)


def beats(gains: Array, others: Array) -> bool:
    """Whether one method leads another by more than chance explains."""
    return bool((gains - others).mean() > margin(gains, others))

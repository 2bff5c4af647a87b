"""False differences: genes called between two halves of the cells that differ only in depth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel
from cellnorm.reduction.moments import gene_moments

if TYPE_CHECKING:
    from cellnorm.comparison.cells import Cells
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

FALSE_DISCOVERY_RATE = 0.05
_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Thinning:
    """The cells after those marked `thinned` lost half of their molecules."""

    cells: Cells
    thinned: Array

    @classmethod
    def of(cls, cells: Cells, rng: np.random.Generator) -> Thinning:
        """Thin a random half of the cells."""
        thinned = rng.permutation(len(cells.obs)) % 2 == 1
        molecules = cells.molecules(rng)
        affected = np.repeat(thinned, np.diff(cells.block.indptr))
        molecules[affected] = rng.binomial(molecules[affected], 0.5)
        return cls(cells.with_counts(molecules), thinned)

    def t_test(self, model: Model, genes: Array) -> Array:
        """Return Welch's p-values. `model` was fitted to these cells."""
        from scipy.special import stdtr

        counts, values = self.cells.data.counts.select(genes), model.select(genes).output()
        means, variances = gene_moments(counts, values, self.thinned.astype(np.int64))
        sizes = np.bincount(self.thinned)[:, None]
        parts = variances / sizes
        variance = np.where(parts.any(axis=0), parts.sum(axis=0), np.nan)
        freedom = variance**2 / (parts**2 / (sizes - 1)).sum(axis=0)
        p_values = 2 * stdtr(freedom, -np.abs(means[0] - means[1]) / np.sqrt(variance))
        return np.nan_to_num(p_values, nan=1.0)

    def rank_test(self, model: Model, genes: Array) -> Array:
        """Return Wilcoxon's p-values, corrected for ties."""
        from scipy.special import ndtr

        scores = []
        for chunk in np.array_split(genes, -(-len(genes) * len(self.thinned) // _CHUNK_VALUES)):
            values = model.select(chunk).output().dense(self.cells.block.select(chunk))
            halves = [values[half].T.copy() for half in (self.thinned, ~self.thinned)]
            for half in halves:
                half.sort()
            scores.append(_rank_scores(halves[0], halves[1]))
        return 2 * ndtr(-np.abs(np.concatenate(scores)))


def called(p_values: Array) -> Array:
    """Return which tests Benjamini and Hochberg's rule calls."""
    ordered = np.sort(p_values)
    passing = ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(ordered)
    return p_values <= ordered[passing].max(initial=-1.0)


@kernel
def _rank_scores(first: Array, second: Array) -> Array:
    """Return the z-score of the rank sum for each pair of sorted rows."""
    n, m = first.shape[1], second.shape[1]
    scores = np.zeros(len(first))
    for gene in range(len(first)):
        a, b = first[gene], second[gene]
        i, j, wins, ties = 0, 0, 0.0, 0.0
        while i < n or j < m:
            from_first = j == m or (i < n and a[i] < b[j])
            value, i0, j0 = a[i] if from_first else b[j], i, j
            i, j = i + from_first, j + (not from_first)
            while i < n and a[i] == value:
                i += 1
            while j < m and b[j] == value:
                j += 1
            run = float(i - i0 + j - j0)
            wins += (i - i0) * (j0 + j) / 2
            ties += run * run * run - run
        if run < n + m:
            variance = n * m / 12 * (n + m + 1 - ties / ((n + m) * (n + m - 1)))
            scores[gene] = (wins - n * m / 2) / np.sqrt(variance)
    return scores

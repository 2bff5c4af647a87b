"""Measures of a method's values, gene by gene: ties to depth, variance and markers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.comparison.structure import within
from cellnorm.reduction.moments import gene_moments

if TYPE_CHECKING:
    from cellnorm.comparison.cells import Cells
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

N_ABUNDANT = 200
N_MARKERS = 20
N_DEPTH_BINS = 5
_LEAST_CELLS, _LEAST_SHARE = 5, 0.01
_LEAST_BIN = 10


@dataclass(frozen=True)
class Panel:
    """The genes that are detected widely enough to judge, with their mean counts."""

    genes: Array
    means: Array

    @classmethod
    def of(cls, cells: Cells) -> Panel:
        """Choose them from the counts, so that they are the same for every method."""
        detected = np.bincount(cells.block.indices, minlength=len(cells.var))
        least = min(max(_LEAST_CELLS, _LEAST_SHARE * len(cells.obs)), np.sort(detected)[-2])
        genes = np.flatnonzero(detected >= least)
        return cls(genes, cells.data.counts.gene_totals[genes] / len(cells.obs))

    @property
    def abundant(self) -> Array:
        """The positions, within the panel, of the genes with the most counts."""
        return np.argsort(-self.means, kind="stable")[:N_ABUNDANT]

    def by_abundance(self, values: pd.DataFrame) -> pd.DataFrame:
        """Return the median of each column in bins of half a decade of mean count."""
        tail = min(_LEAST_BIN / len(self.means), 0.5)  # The outermost genes join the next bin.
        ends = np.quantile(self.means, [tail, 1 - tail])
        centres = 10 ** (np.round(2 * np.log10(self.means.clip(*ends))) / 2)
        return values.groupby(centres).median().rename_axis("mean_count")


@dataclass(frozen=True)
class GeneMeasures:
    """One method's results for the genes of the panel.

    Attributes
    ----------
    variances, correlations
        Each gene's variance, and its correlation with log depth in groups. NaN if constant.
    variance_shares
        The mean share of an abundant gene's variance in each bin of cells, shallowest first.
    markers
        Groups x `N_MARKERS` positions in the panel, by Welch's t against the other cells.
    """

    variances: Array
    correlations: Array
    variance_shares: Array
    markers: dict[int, Array]

    @classmethod
    def of(cls, cells: Cells, model: Model, panel: Panel, groups: Array) -> GeneMeasures:
        """Measure the values that `cn.pp` would write."""
        counts, values = cells.data.counts.select(panel.genes), model.select(panel.genes).output()
        n_cells = counts.n_cells
        bins = depth_bins(cells.totals, N_DEPTH_BINS)
        means, variances = gene_moments(counts, values, bins, ddof=0)
        weights = np.bincount(bins)[:, None] / n_cells
        parts = weights * (variances + (means - (weights * means).sum(axis=0)) ** 2)
        total = parts.sum(axis=0)
        total[total <= 1e-12 * (means**2).max(axis=0)] = np.nan

        shares = pd.DataFrame(parts / total).iloc[:, panel.abundant].mean(axis=1).to_numpy()

        # Within groups, or a marker of large cells would seem to follow depth.
        strata = np.unique(groups, return_inverse=True)[1]
        sizes, depth = np.bincount(strata), within(np.log(cells.totals), strata)
        means, variances = gene_moments(counts, values, strata, ddof=0)
        products = counts.sum(lambda block: depth[block.rows] @ values.dense(block), "Genes")
        spread = np.sqrt((sizes @ variances) * (depth @ depth))
        correlations = products / np.where(spread > 1e-9, spread, np.nan)
        first = int(groups.min() < 0)  # Cells without a label make no group.
        markers = _markers(means[first:], variances[first:], sizes[first:])
        named = np.unique(groups)[first:]
        return cls(total, correlations, shares, {named[i]: top for i, top in markers.items()})

    def variance_slope(self, panel: Panel) -> float:
        """Return the slope of log variance on log mean count: 0 where the variance is stable."""
        varying = ~np.isnan(self.variances)
        means = np.log(panel.means[varying])
        if len(np.unique(means)) < 2:
            return np.nan
        return float(np.polyfit(means, np.log(self.variances[varying]), 1)[0])


def depth_bins(totals: Array, n_bins: int) -> Array:
    """Number each cell's bin, from the shallowest. The bins are of equal size."""
    return np.argsort(np.argsort(totals, kind="stable")) * n_bins // len(totals)


def totals_after(cells: Cells, model: Model) -> Array | None:
    """Return each cell's total before any logarithm. Residuals have none."""
    if model.ranks_by == "variance":
        return None
    counts = cells.data.counts
    values = model.ranking(counts, np.zeros(counts.n_cells, dtype=np.int64))
    return counts.per_cell(lambda block: values.dense(block).sum(axis=1, dtype=np.float64))


def _markers(means: Array, variances: Array, sizes: Array) -> dict[int, Array]:
    sums, squares = sizes[:, None] * means, sizes[:, None] * (variances + means**2)
    all_sums, all_squares = sums.sum(axis=0), squares.sum(axis=0)
    found = {}
    for group in np.flatnonzero((sizes > 2) & (sizes.sum() - sizes > 2)):
        n_rest = sizes.sum() - sizes[group]
        rest = (all_sums - sums[group]) / n_rest
        spread = np.maximum((all_squares - squares[group]) / n_rest - rest**2, 0)
        error = np.sqrt(variances[group] / (sizes[group] - 1) + spread / (n_rest - 1))
        t = (means[group] - rest) / np.maximum(error, 1e-12)
        found[int(group)] = np.argsort(-t, kind="stable")[:N_MARKERS]
    return found

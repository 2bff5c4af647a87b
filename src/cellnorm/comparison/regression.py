"""Checks of how counts rise with depth: in a regression with free slopes, and under each method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.comparison.candidates import SHUFFLED
from cellnorm.comparison.genes import depth_bins
from cellnorm.core.parallel import thread_map
from cellnorm.numerics.count_depth import count_depth_slopes
from cellnorm.reduction.moments import gene_moments

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.comparison.candidates import Candidate
    from cellnorm.comparison.cells import Cells
    from cellnorm.core.model import Model

SLOPE_RANGE = (0.0, 2.0)
_DEPTH_BINS = 10
_ABUNDANCES = ("Rare genes", "Middling", "Abundant")
_COUNT_DEPTH_CELLS = 1000
_COUNT_DEPTH_BINS = 4
_LEAST_GENES = 40


@dataclass(frozen=True)
class Slopes:
    """SCTransform's regression with a slope for each gene.

    Attributes
    ----------
    genes
        For the genes fitted one by one: `mean_count`, their own `slope` on log depth, the
        `regularized_slope`, and whether it is `extreme` (outside 0 to 2) and `converged`.
    residuals
        Tenths of the cells, by their median total, x thirds of those genes: the mean residual.
    """

    genes: pd.DataFrame
    residuals: pd.DataFrame

    @classmethod
    def of(cls, cells: Cells, candidate: Candidate) -> Slopes:
        """Fit again with free slopes, as the default flavour holds them all at 1."""
        model = replace(candidate, options={"output": "adjusted"}).fit(cells)
        fitted = np.flatnonzero(model.genes["raw_slope"].notna() | model.genes["outlier"])
        counts, model = cells.data.counts.select(fitted), model.select(fitted)
        own = model.genes["raw_slope"]
        genes = pd.DataFrame(
            {
                "mean_count": counts.gene_totals / counts.n_cells,
                "slope": own.to_numpy(),
                "regularized_slope": model.genes["slope"].to_numpy(),
                "extreme": (own.notna() & ~own.between(*SLOPE_RANGE)).to_numpy(),
                "converged": own.notna().to_numpy(),
            },
            index=own.index,
        )
        bins = depth_bins(cells.totals, _DEPTH_BINS)
        means = gene_moments(counts, model.features(), bins)[0]
        thirds = np.array_split(np.argsort(genes["mean_count"].to_numpy()), len(_ABUNDANCES))
        residuals = {
            name: means[:, own].mean(axis=1) for name, own in zip(_ABUNDANCES, thirds, strict=True)
        }
        depths = pd.Series(cells.totals).groupby(bins).median()
        return cls(genes, pd.DataFrame(residuals, index=pd.Index(depths, name="total_counts")))


def count_depth(cells: Cells, models: Mapping[str, Model]) -> dict[str, pd.DataFrame]:
    """Return the count-depth slopes of each method whose values are on the scale of counts."""

    def slopes(name: str) -> pd.DataFrame:
        values, logged = models[name].output(), models[name].logged
        counts = cells.data.counts
        table = count_depth_slopes(counts, values, logged=logged, n_cells=_COUNT_DEPTH_CELLS)
        # With zeros left out, a gene that is mostly counted once has no slope to show.
        if (repeated := table["median"] > 1).sum() >= _LEAST_GENES:
            table = table[repeated]
            ranks = table["median"].rank(pct=True, method="min")
            table = table.assign(bin=np.ceil(_COUNT_DEPTH_BINS * ranks).astype(int))
        return table.set_axis(cells.var.index[table.index])

    names = [
        name for name, model in models.items() if name != SHUFFLED and model.ranks_by != "variance"
    ]
    return dict(zip(names, thread_map(slopes, names), strict=True))

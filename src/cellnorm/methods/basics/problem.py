"""One group's counts with their priors: what both kinds of inference start from."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from cellnorm.core.counts import Counts
from cellnorm.core.dataset import Dataset
from cellnorm.core.errors import CellnormWarning
from cellnorm.methods.basics.likelihood import Likelihood
from cellnorm.methods.basics.trend import Trend
from cellnorm.methods.scran import Scran
from cellnorm.methods.scran.model import ScranModel
from cellnorm.numerics.density import density_mode

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

PRIOR_VARIANCE = 0.5
"""Of log mu and, without the regression, of log delta."""


@dataclass(frozen=True)
class Spikes:
    """Each cell's spike-in count, and the molecules that were put into every cell."""

    totals: Array
    molecules: float

    def of(self, cells: Array) -> Spikes:
        """Keep the given cells."""
        return Spikes(self.totals[cells], self.molecules)


@dataclass(frozen=True)
class Problem:
    """The model of one group.

    Attributes
    ----------
    rough_u, rough_m
        Log size factors by pooling, and the log means under them. Without spike-ins, the genes
        that have counts keep the average of their `rough_m`.
    trend
        The regression before any fit, or `None` for a model without one.
    """

    likelihood: Likelihood
    spikes: Spikes | None
    rough_u: Array
    rough_m: Array
    trend: Trend | None

    @classmethod
    def of(cls, block: Block, spikes: Spikes | None, *, regression: bool) -> Self:
        """Set the empirical priors. The block holds whole counts, and no empty cell."""
        factors = _pooled_factors(block)
        if spikes is not None:
            capture = spikes.totals / spikes.molecules
            factors = factors * np.clip(density_mode(capture), capture.min(), capture.max())
        means = block.gene_totals(1 / factors) / block.n_cells
        m = np.log(np.maximum(means, means[means > 0].min()))
        trend = Trend.flat(m) if regression else None
        return cls(Likelihood.of(block), spikes, np.log(factors), m, trend)

    @property
    def prior_mean(self) -> Array:
        """The mean of the normal prior on each log mu."""
        return self.rough_m - PRIOR_VARIANCE / 2

    @property
    def tied(self) -> Array:
        """Whether each gene is one of those whose average log mu is held."""
        return (self.likelihood.n_detected > 0) & (self.spikes is None)


def _pooled_factors(block: Block) -> Array:
    tables = (pd.DataFrame(index=pd.RangeIndex(n)) for n in (block.n_cells, block.n_genes))
    with warnings.catch_warnings():  # They only centre the priors, so rough ones will do.
        warnings.simplefilter("ignore", CellnormWarning)
        model = ScranModel.fit(Dataset(Counts.trusted(block), *tables), Scran(clusters=False))
    return model.size_factors

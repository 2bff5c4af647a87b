"""Expected counts from the margins of the matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cellnorm.core.model import Model
from cellnorm.core.provenance import TOTAL
from cellnorm.core.residuals import Residuals
from cellnorm.core.scaling import Scaling
from cellnorm.reduction.moments import gene_sums

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.block import Array
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset
    from cellnorm.core.transform import Transform
    from cellnorm.methods.pearson_residuals import PearsonResiduals


class PearsonResidualsModel(Model):
    """`genes`: `proportion`, the gene's share of all counts."""

    ranks_by = "variance"

    @classmethod
    def fit(cls, data: Dataset, options: PearsonResiduals) -> Self:
        totals = data.counts.gene_totals
        clip = options.clip or float(np.sqrt(data.counts.nonempty.sum()))
        genes = {"proportion": totals / totals.sum()}
        return cls.build(data, options, genes=genes, used={"clip": clip})

    def output(self) -> Transform:
        one_group = np.zeros(len(self.cells), dtype=np.int64)
        return self._residuals(self._proportions, np.array([self.params["clip"]]), one_group)

    def ranking(self, counts: Counts, batches: Array) -> Transform:
        sizes = np.bincount(batches[batches >= 0])
        rates = self._proportions
        if len(sizes) > 1:  # As in scanpy, each batch is measured against its own proportions.
            depths = np.bincount(batches + 1, weights=self.cells[TOTAL])[1:]
            unscaled = Scaling(np.ones(counts.n_cells))
            rates = gene_sums(counts, unscaled, batches)[:, 0] / depths[:, None]
        return self._residuals(rates, np.sqrt(sizes), np.maximum(batches, 0))

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        return {}

    @property
    def _proportions(self) -> Array:
        return self.genes["proportion"].to_numpy()[None, :]

    def _residuals(self, rates: Array, clips: Array, groups: Array) -> Residuals:
        alphas = np.full(rates.shape, 1 / self.params["theta"], dtype=np.float32)
        depths = self.cells[TOTAL].to_numpy()
        return Residuals(depths, rates.astype(np.float32), alphas, clips.astype(float), groups)

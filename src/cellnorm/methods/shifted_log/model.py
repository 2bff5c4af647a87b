"""Size factors from cell totals."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cellnorm.core.block import Array, Block
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.core.model import ScalingModel
from cellnorm.core.parallel import kernel
from cellnorm.core.scaling import Scaling

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.dataset import Dataset
    from cellnorm.core.transform import Transform
    from cellnorm.methods.shifted_log import ShiftedLog


class ShiftedLogModel(ScalingModel):
    """`cells`: `size_factor`. `genes`, where totals leave genes out: `highly_expressed`."""

    @classmethod
    def fit(cls, data: Dataset, options: ShiftedLog) -> Self:
        used: dict[str, float] = {}
        genes = {}
        if options.overdispersion is not None:
            used["pseudo_count"] = 1 / (4 * options.overdispersion)
        if options.size_factors is not None:
            factors = data.size_factors(options.size_factors, "size_factors")
        else:
            if options.exclude_highly_expressed:
                dominating = partial(_dominating_genes, max_fraction=options.max_fraction)
                genes["highly_expressed"] = data.counts.sum(dominating) > 0
            depths = _depths(data, genes.get("highly_expressed"))
            used["target_sum"] = options.target_sum or float(np.median(depths[depths > 0]))
            factors = _factors(depths, used["target_sum"])
        return cls.build(data, options, cells={"size_factor": factors}, genes=genes, used=used)

    def output(self) -> Transform:
        shift = self.params["pseudo_count"] if self.logged else 1.0
        return Scaling(self.size_factors * shift, log=self.logged)

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        if "size_factors" in self.params:
            return {"size_factor": data.size_factors(self.column("size_factors"), "size_factors")}
        excluded = self.genes.get("highly_expressed")
        depths = _depths(data, None if excluded is None else excluded.to_numpy())
        return {"size_factor": _factors(depths, self.params["target_sum"])}


def _factors(depths: Array, target_sum: float) -> Array:
    return np.where(depths > 0, depths / target_sum, 1.0)


def _depths(data: Dataset, excluded: Array | None) -> Array:
    totals = data.counts.totals
    if excluded is None:
        return totals
    depths = data.counts.per_cell(partial(Block.cell_totals, weights=~excluded))
    if not depths.any():
        raise InputError(
            "Every gene is highly expressed in some cell, so no counts are left for the totals. "
            "Raise `max_fraction`, or drop the shallowest cells."
        )
    if (lost := (depths == 0) & (totals > 0)).any():
        warn(
            f"{plural(int(lost.sum()), 'cell')} had counts only in highly expressed genes, and got "
            f"a factor from the full total: {listing(data.obs.index[lost])}."
        )
        depths[lost] = totals[lost] * depths.sum() / totals.sum()
    return depths


def _dominating_genes(block: Block, max_fraction: float) -> Array:
    return _exceed_share(*block.arrays, float(max_fraction), block.n_genes)


@kernel
def _exceed_share(data: Array, indices: Array, indptr: Array, share: float, n_genes: int) -> Array:
    found = np.zeros(n_genes, np.bool_)
    for cell in range(len(indptr) - 1):
        total = 0.0
        for j in range(indptr[cell], indptr[cell + 1]):
            total += data[j]
        for j in range(indptr[cell], indptr[cell + 1]):
            if data[j] > share * total:
                found[indices[j]] = True
    return found

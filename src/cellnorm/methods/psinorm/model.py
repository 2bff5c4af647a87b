"""Size factors from the Pareto shape of each cell's counts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cellnorm.core.errors import listing, plural, warn
from cellnorm.core.model import ScalingModel
from cellnorm.core.parallel import kernel, vector_kernel

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.block import Array, Block
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.psinorm import PsiNorm

# Values multiplied before a logarithm is taken. A run whose product overflows is halved.
_RUN = 256


class PsiNormModel(ScalingModel):
    """`cells`: `size_factor`, and `inverse_shape` before centring. `info`: `divisor`, `n_genes`."""

    @classmethod
    def fit(cls, data: Dataset, options: PsiNorm) -> Self:
        n_genes = data.counts.n_genes
        raw = _inverse_shapes(data, n_genes)
        divisor = float(raw[raw > 0].mean()) if options.center and raw.any() else 1.0
        info = {"divisor": divisor, "n_genes": n_genes}
        return cls.build(data, options, cells=_columns(raw, divisor), info=info)

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        return _columns(_inverse_shapes(data, self.info["n_genes"]), self.info["divisor"])


def _columns(raw: Array, divisor: float) -> dict[str, Array]:
    return {"size_factor": np.where(raw > 0, raw / divisor, 1.0), "inverse_shape": raw}


def _inverse_shapes(data: Dataset, n_genes: int) -> Array:
    """Return the mean of `log1p` over `n_genes` genes, less its minimum, for each cell."""
    sums, smallest, largest = data.counts.per_cell(_summarize).T
    full = data.counts.survey.n_detected == n_genes
    flat = full & (smallest == largest)
    if full.any():
        warn(
            f"{plural(int(full.sum()), 'cell')} had no zero count, so PsiNorm subtracts their "
            "smallest value, and their factors jump against the others'. Fit on all genes, or "
            "use scran for a small panel."
        )
    if flat.any():
        warn(f"Cells with one value in every gene stay unscaled: {listing(data.obs.index[flat])}.")
    return np.where(flat, 0.0, sums / n_genes - np.log1p(np.where(full, smallest, 0.0)))


def _summarize(block: Block) -> Array:
    return _log_sums(block.data, block.indptr, block.n_genes)


@vector_kernel
def _product(values: Array) -> float:
    product = 1.0
    for j in range(len(values)):
        product *= 1.0 + values[j]
    return product


@kernel
def _log_sums(data: Array, indptr: Array, n_genes: int) -> Array:
    """Return each cell's sum of `log1p` and, if it has no zero, its smallest and largest value."""
    out = np.zeros((len(indptr) - 1, 3))
    for cell in range(len(out)):
        first, stop, run = indptr[cell], indptr[cell + 1], _RUN
        while first < stop:  # One logarithm for a whole run of values.
            product = _product(data[first : min(first + run, stop)])
            if product == np.inf:
                run //= 2
            else:
                out[cell, 0] += np.log(product)
                first += run
        if stop - indptr[cell] == n_genes:
            out[cell, 1] = np.inf
            for j in range(indptr[cell], stop):
                out[cell, 1] = min(out[cell, 1], data[j])
                out[cell, 2] = max(out[cell, 2], data[j])
    return out

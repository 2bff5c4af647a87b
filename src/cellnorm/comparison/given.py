"""Values that no method of ours made, in the shape of a model: users' own, and the controls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core.block import Array, Block
from cellnorm.core.errors import InputError
from cellnorm.core.model import Model, ScalingModel
from cellnorm.core.parallel import kernel
from cellnorm.core.scaling import Scaling
from cellnorm.core.transform import SparseTransform, Transform

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.comparison.cells import Cells
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset

_LARGEST_LOGARITHM = 25


@dataclass(frozen=True)
class _SparseValues(SparseTransform):
    values: Block
    genes: Array
    unlog: bool = False

    def sparse(self, block: Block) -> Block:
        part = self.values.part(block.rows.start, block.rows.stop).select(self.genes)
        return part.with_data(np.expm1(part.data)) if self.unlog else part


@dataclass(frozen=True)
class _DenseValues(Transform):
    values: Array
    genes: Array

    def fill(self, block: Block, out: Array) -> None:
        out[:] = self.values[block.rows].take(self.genes, axis=1)


class _Values(Model):
    """Values of 0 or more, whose variable genes are chosen as scanpy would choose them."""

    @classmethod
    def fit(cls, data: Dataset, options: Any) -> Self:
        """Wrap the matrix that is given in place of options."""
        genes = pd.DataFrame({"column": np.arange(len(data.var))}, index=data.var.index)
        logged = isinstance(options, Block) and options.data.max() < _LARGEST_LOGARITHM
        cells = pd.DataFrame(index=data.obs.index)
        return cls("given", {"log": bool(logged)}, cells, genes, bulky={"values": options})

    def output(self) -> Transform:
        return _SparseValues(self.bulky["values"], self.genes["column"].to_numpy())

    def ranking(self, counts: Counts, batches: Array) -> Transform:
        return _SparseValues(self.bulky["values"], self.genes["column"].to_numpy(), self.logged)


class _SignedValues(_Values):
    """Values of either sign, taken as residuals."""

    ranks_by = "variance"

    def output(self) -> Transform:
        return _DenseValues(self.bulky["values"], self.genes["column"].to_numpy())

    def ranking(self, counts: Counts, batches: Array) -> Transform:
        return self.output()


class _Unscaled(ScalingModel):
    @classmethod
    def fit(cls, data: Dataset, options: Any) -> Self:
        cells = pd.DataFrame({"size_factor": 1.0}, index=data.obs.index)
        return cls("unscaled", {}, cells, pd.DataFrame(index=data.var.index))


def unnormalized(cells: Cells) -> Model:
    """Leave the counts as they are."""
    return _Unscaled.fit(cells.data, None)


def shuffled(cells: Cells, seed: int) -> Model:
    """Take the shifted log, and deal each gene's values to cells at random."""
    depths = np.maximum(cells.totals, 1)
    values = Scaling(depths / np.median(depths), log=True).sparse(cells.block).csr().tocsc()
    draws = np.random.default_rng(seed).random(values.nnz)
    rows = _deal(values.indptr.astype(np.int64), draws, np.arange(len(depths)))
    dealt = sparse.csc_matrix((values.data, rows, values.indptr), shape=values.shape)
    return _Values.fit(cells.data, Block.of(dealt))


def from_function(function: Callable[..., Any], cells: Cells) -> Model:
    """Call a user's function on a copy of the counts, and wrap what it gives."""
    from anndata import AnnData

    adata = AnnData(cells.block.csr().copy(), obs=cells.obs.copy(), var=cells.var.copy())
    result = function(adata)
    if isinstance(result, Model):
        return result.match(cells.data)
    if result is None or isinstance(result, AnnData):
        adata = adata if result is None else result
        if not (
            adata.obs_names.equals(cells.obs.index) and adata.var_names.equals(cells.var.index)
        ):
            raise InputError("The function dropped or reordered cells or genes. Keep them all.")
        if result is None and sparse.issparse(adata.X) and not (cells.block.csr() != adata.X).nnz:
            raise InputError("The function returned nothing and left X as it was. Return values.")
        result = adata.X
    return _wrap(result, cells)


def _wrap(matrix: Any, cells: Cells) -> Model:
    shape = (len(cells.obs), len(cells.var))
    if np.shape(matrix) != shape:
        raise InputError(
            f"The function must give cells x genes, {shape}, not the shape {np.shape(matrix)}."
        )
    matrix = matrix.tocsr() if sparse.issparse(matrix) else np.asarray(matrix, dtype=np.float32)
    low, high = matrix.min(), matrix.max()
    if not np.isfinite([low, high]).all():
        raise InputError("The function gave NaN or infinite values. Make those of empty genes 0.")
    if low == high:
        raise InputError(f"The function gave {low:g} for every value.")
    if low >= 0:
        return _Values.fit(cells.data, Block.of(matrix))
    return _SignedValues.fit(cells.data, matrix.toarray() if sparse.issparse(matrix) else matrix)


@kernel
def _deal(indptr: Array, draws: Array, deck: Array) -> Array:
    """Draw distinct rows for each column's values, by a partial Fisher-Yates shuffle."""
    rows = np.empty(len(draws), np.int32)
    for gene in range(len(indptr) - 1):
        for i in range(indptr[gene + 1] - indptr[gene]):
            other = i + int(draws[indptr[gene] + i] * (len(deck) - i))
            deck[i], deck[other] = deck[other], deck[i]
            rows[indptr[gene] + i] = deck[i]
    return rows

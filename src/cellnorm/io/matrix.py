"""What every format is read into, before it becomes cells or bulk samples."""

from __future__ import annotations

import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.io.files import damaged

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from cellnorm.core.block import Array


@dataclass(frozen=True)
class Matrix:
    """Values of cells or samples by genes, with what the file says about both.

    Attributes
    ----------
    values
        An array or a CSR matrix.
    obs, var
        Indexed by name. `var` uses the columns `gene_id`, `symbol` and `length`.
    origin
        Where in the file the values were.
    units
        "counts", "tpm" or "fpkm", if the file tells.
    layers, obsm
        Other matrices of the same shape, and other arrays with a row per cell.
    chosen
        Whether the format has already followed the keyword `layer`.
    alone
        Whether the file is one sample's, and so can give that sample its name.
    transcripts
        Whether `var` lists transcripts.
    """

    values: Any
    obs: pd.DataFrame
    var: pd.DataFrame
    origin: str
    units: str | None = None
    layers: dict[str, Any] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    chosen: bool = False
    alone: bool = False
    transcripts: bool = False

    def genes(self, kept: Array) -> Matrix:
        """Keep the genes of a mask, or those at the given positions."""
        if kept.dtype == bool and kept.all():
            return self
        layers = {name: layer[:, kept] for name, layer in self.layers.items()}
        return replace(self, values=self.values[:, kept], var=self.var.iloc[kept], layers=layers)


def named(names: Iterable[object], columns: Any = None) -> pd.DataFrame:
    """Return a table of the given columns, indexed by names as text."""
    index = pd.Index([str(name) for name in _listed(names)], dtype=str)
    return pd.DataFrame(index=index) if columns is None else _indexed(columns, index)


def _listed(names: Any) -> Any:
    return names.tolist() if hasattr(names, "tolist") else names  # pandas iterates slowly.


def _indexed(columns: Any, index: pd.Index[Any]) -> pd.DataFrame:
    table = pd.DataFrame(columns)
    return table.set_axis(index) if len(table.columns) else pd.DataFrame(index=index)


def gene_table(ids: Iterable[object], symbols: Iterable[object], **others: Any) -> pd.DataFrame:
    """Return genes named by symbol, and by ID where they have none."""
    ids = list(map(str, ids))
    names = [
        gene if pd.isna(symbol) or symbol in ("", "NA") else str(symbol)
        for gene, symbol in zip(ids, symbols, strict=True)
    ]
    return named(names, {"gene_id": ids, "symbol": names, **others})


def compressed(
    data: Array, indices: Array, indptr: Array, shape: tuple[int, int], file: object
) -> sparse.csr_matrix:
    """Build CSR from a file's arrays, which SciPy would trust with the process's memory."""
    if indptr[-1] != len(data):
        raise damaged(file, "the matrix's offsets don't fit its size")
    matrix = sparse.csr_matrix((data, indices, indptr), shape=shape)
    check_indices(matrix, file)
    return matrix


def check_indices(matrix: Any, file: object) -> None:
    """Refuse a sparse matrix whose indices would take SciPy outside its memory."""
    if not sparse.issparse(matrix):
        return
    indices, size = matrix.indices, matrix.shape[matrix.format == "csr"]
    unsigned = indices.view(f"u{indices.itemsize}")  # One pass finds negative indices too.
    if unsigned.max(initial=0) >= size or (np.diff(matrix.indptr) < 0).any():
        raise damaged(file, "an entry lies outside the matrix")


def as_sparse(dense: Array) -> sparse.csr_matrix:
    """Compress the rows of an array to float32, several times faster than SciPy does."""
    flat = np.ascontiguousarray(dense).reshape(-1)
    stored = np.flatnonzero(flat != 0)
    n_rows, width = dense.shape
    indptr = np.searchsorted(stored, np.arange(n_rows + 1) * width)
    indices = stored - np.repeat(np.arange(n_rows) * width, np.diff(indptr))
    return sparse.csr_matrix((flat[stored].astype(np.float32), indices, indptr), shape=dense.shape)


def turned(values: Any) -> Any:
    """Transpose an array, or a sparse matrix into CSR."""
    return values.T.tocsr() if sparse.issparse(values) else values.T


def check_sizes(matrix: Matrix, file: object) -> None:
    """Refuse a matrix that is empty, or that its names don't fit."""
    if matrix.values.shape != (len(matrix.obs), len(matrix.var)):
        raise damaged(file, "the numbers of names don't match the matrix")
    if 0 in matrix.values.shape:
        raise InputError(f"{file} is empty: it has no genes, or no cells or samples.")


def left_out(file: object, what: str, names: Iterable[object], cure: str = "") -> None:
    """Say which parts of a file were not read, if any."""
    if names := list(names):
        warn(f"Left out of {file}: {what} {listing(names, 8)}. {cure}".strip())


@contextmanager
def repeats_allowed() -> Iterator[None]:
    """Silence anndata on repeated names and old layouts, which are handled here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        warnings.filterwarnings(
            "ignore", ".*written with(out encoding metadata| a very old version)"
        )
        yield

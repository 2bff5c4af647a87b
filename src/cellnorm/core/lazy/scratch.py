"""Rearranging a matrix through temporary files, in bounded memory."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import uuid
import weakref
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.block import Array, Block
from cellnorm.core.config import settings
from cellnorm.core.errors import InputError
from cellnorm.core.lazy.engine import run
from cellnorm.core.lazy.slabs import Format, Slabs, Span, Stored, spans_by_values
from cellnorm.core.source import check_indices
from cellnorm.core.storage import require_disk

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_CURE = "Name another folder with --scratch (`cn.settings.scratch`)."
_LEAST_BYTES_PER_VALUE = 3


class Scratch:
    """A private folder that goes when its maker drops it. A worker's copy only uses it."""

    def __init__(self, n_values: float = 0, parent: Path | None = None) -> None:
        parent = Path(parent or settings.scratch or tempfile.gettempdir()).resolve()
        if not parent.is_dir():
            raise InputError(f"The scratch folder {parent} does not exist. {_CURE}")
        require_disk(parent, _LEAST_BYTES_PER_VALUE * n_values, "Temporary files", _CURE)
        self.path = Path(tempfile.mkdtemp(prefix="cellnorm-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def save(self, name: object, pieces: Iterable[Any]) -> Array:
        """Write pieces to one file, and return where each starts. A redone task does no harm."""
        if not self.path.is_dir():
            raise InputError(f"Every worker must see the folder {self.path.parent}. {_CURE}")
        draft, starts = self.path / uuid.uuid4().hex, []
        try:
            with draft.open("wb") as file:
                for piece in pieces:
                    starts.append(file.tell())
                    pickle.dump(piece, file, protocol=pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}: {self.path.parent}. {_CURE}") from error
        draft.replace(self.path / str(name))
        return np.array(starts)

    def load(self, name: object, start: int = 0) -> Any:
        """Read one piece."""
        with open(f"{self.path}/{name}", "rb") as file:  # noqa: PTH123  (pathlib costs more)
            file.seek(start)
            return pickle.load(file)


@dataclass(frozen=True, eq=False)
class Spilled(Stored):
    """Slabs of rows in a scratch folder, each named after its first row."""

    scratch: Scratch
    shape: tuple[int, int]
    format: Format
    dtype: np.dtype[Any]
    spans: list[Span]

    def read(self, first: int, stop: int) -> Any:
        top, end = next(span for span in self.spans if span[0] <= first < span[1])
        slab = self.scratch.load(top)
        if isinstance(slab, tuple):
            slab = sparse.csr_matrix(slab, shape=(end - top, self.shape[1]), dtype=self.dtype)
        return slab if (top, end) == (first, stop) else slab[first - top : stop - top]


def packed(block: Block) -> tuple[Array, Array, Array]:
    """Return a block's arrays in the narrowest types that lose nothing."""
    data: Array = block.data
    if data.size and data.min() >= 0 and (top := data.max()) < 2**16:
        narrow = data.astype(np.min_scalar_type(int(top)))
        data = narrow if np.array_equal(narrow, data) else data.copy()
    return data, block.indices.astype(np.min_scalar_type(block.n_genes)), block.indptr.copy()


def cut(arrays: tuple[Array, Array, Array], first: int, stop: int) -> tuple[Array, Array, Array]:
    """Return some rows of `packed` arrays: their values, columns and lengths."""
    data, indices, indptr = arrays
    span = slice(indptr[first], indptr[stop])
    return data[span], indices[span], np.diff(indptr[first : stop + 1]).astype(np.int32)


def by_rows(matrix: Slabs) -> Slabs:
    """Return the matrix in slabs of rows, transposing it once if it is stored by columns."""
    if not matrix.by_columns:
        return matrix
    memo = matrix.memo
    if "rows" not in memo:
        memo["rows"] = _transposed(matrix)
    return memo["rows"]


def _transposed(matrix: Slabs) -> Spilled:
    n_rows, n_columns = matrix.shape
    offsets = matrix.offsets
    n_values = n_columns * matrix.peek(_per_column) if offsets is None else offsets[-1]
    spans = spans_by_values(np.linspace(0, n_values, n_rows + 1).astype(np.int64))
    pieces, rows = Scratch(2 * n_values), Scratch()
    label = "Arranging by cells"
    starts = np.array(list(matrix.each(partial(_deal, pieces, spans), label)))
    lefts = [span[0] for span in matrix.spans]
    tasks = [(span, starts[:, i]) for i, span in enumerate(spans)]
    list(run(partial(_collect, pieces, rows, lefts, n_columns), tasks, label))
    return Spilled(rows, matrix.shape, "csr", np.dtype(np.float32), spans)


def _per_column(slab: Any, _: int) -> float:
    return (slab.nnz if sparse.issparse(slab) else np.count_nonzero(slab)) / slab.shape[1]


def _deal(pieces: Scratch, spans: Sequence[Span], slab: Any, left: int) -> Array:
    """Save a slab of columns as one piece for each span of rows."""
    check_indices(slab)
    arrays = packed(Block.of(slab))
    return pieces.save(left, (cut(arrays, *span) for span in spans))


def _collect(
    pieces: Scratch, rows: Scratch, lefts: list[int], n_columns: int, span: Span, starts: Array
) -> None:
    data, indices, lengths = zip(*map(pieces.load, lefts, starts), strict=True)
    cells = np.arange(span[1] - span[0], dtype=np.int32)
    columns = [part + np.int32(left) for part, left in zip(indices, lefts, strict=True)]
    where = np.concatenate([cells.repeat(part) for part in lengths]), np.concatenate(columns)
    shape = (len(cells), n_columns)
    slab = sparse.coo_matrix((np.concatenate(data, dtype=np.float32), where), shape=shape)
    rows.save(span[0], [packed(Block.of(slab))])

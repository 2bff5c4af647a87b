"""Where blocks come from, and where blocks of results go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import sparse

from cellnorm.core.block import Array, Block
from cellnorm.core.config import require_memory
from cellnorm.core.errors import InputError
from cellnorm.core.parallel import kernel, thread_map
from cellnorm.core.progress import track
from cellnorm.core.transform import PatternTransform, SparseTransform, Transform

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

T = TypeVar("T")

# Block boundaries depend on the data alone, never on the number of threads.
_BLOCKS_WANTED = 16
_BLOCK_VALUES = (2**19, 2**22)
_BLOCK_CELLS = 8192


class Source(ABC):
    """A matrix that can be visited in row blocks. `Counts` adds the checks."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""

    @abstractmethod
    def map(self, function: Callable[[Block], T], label: str, min_cells: int = 1) -> Iterator[T]:
        """Yield `function(block)` for each block in order. `min_cells` asks for larger blocks."""

    @abstractmethod
    def map_groups(
        self, function: Callable[[Block, int], T], groups: Sequence[Array], label: str
    ) -> Iterator[T]:
        """Yield `function(block, i)`, where the block holds the cells `groups[i]` in that order."""

    @abstractmethod
    def head(self, n_cells: int) -> Block:
        """Return up to `n_cells` cells that are cheap to reach, to plan a pass."""

    @abstractmethod
    def select(self, genes: Array) -> Source:
        """Return the given columns, in the order given."""

    @abstractmethod
    def tidied(self) -> Source:
        """Return the matrix with sorted rows, repeated entries summed and zeros dropped."""

    @abstractmethod
    def apply(self, transform: Transform) -> Any:
        """Return the transformed matrix, sharing no memory with this one."""

    def check_room(self, n_genes: int) -> None:  # noqa: B027
        """Refuse a dense result of `n_genes` columns that can't be held."""

    @property
    def memo(self) -> dict[str, Any]:
        """A place for what a pass found. It lasts only if the matrix is sure not to change."""
        return {}


@dataclass(frozen=True)
class MemorySource(Source):
    """A CSR matrix in memory, visited through views."""

    whole: Block
    genes: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.n_cells, self.whole.n_genes if self.genes is None else len(self.genes)

    def map(self, function: Callable[[Block], T], label: str, min_cells: int = 1) -> Iterator[T]:
        spans = self._spans(min_cells)
        results = thread_map(lambda span: function(self._cut(self.whole.part(*span))), spans)
        return track(results, len(spans), label)

    def map_groups(
        self, function: Callable[[Block, int], T], groups: Sequence[Array], label: str
    ) -> Iterator[T]:
        results = thread_map(
            lambda i: function(self._cut(self.whole.take(groups[i])), i), range(len(groups))
        )
        return track(results, len(groups), label)

    def head(self, n_cells: int) -> Block:
        return self._cut(self.whole.take(np.arange(0, self.shape[0], -(-self.shape[0] // n_cells))))

    def select(self, genes: Array) -> Source:
        return replace(self, genes=genes if self.genes is None else self.genes[genes])

    def tidied(self) -> Source:
        return replace(self, whole=tidy(self.whole))

    def check_room(self, n_genes: int) -> None:
        require_memory(
            4.0 * self.shape[0] * n_genes,
            f"A dense result of {self.shape[0]:,} cells by {n_genes:,} genes",
            "Choose genes with `mask_var`, or use `cn.fit` with `cn.pp.highly_variable_genes` "
            "and `cn.pp.pca`, which never make the dense matrix.",
        )

    def apply(self, transform: Transform) -> Any:
        if isinstance(transform, PatternTransform) and self.genes is None:
            return self._on_same_pattern(transform)
        if isinstance(transform, SparseTransform):
            stacked = Block.stack(list(self.map(transform.sparse, "Normalizing")))
            for array in stacked.arrays:
                array.flags.writeable = True  # `stack` made them; nothing else holds them.
            return stacked.csr()
        self.check_room(self.shape[1])
        out = np.empty(self.shape, dtype=np.float32)
        list(self.map(lambda block: transform.fill(block, out[block.rows]), "Normalizing"))
        return out

    def _on_same_pattern(self, transform: PatternTransform) -> sparse.csr_matrix:
        # The indices are copied too: `eliminate_zeros` on shared ones would corrupt the counts.
        indptr = self.whole.indptr
        data, indices = np.empty_like(self.whole.data), np.empty_like(self.whole.indices)

        def write(block: Block) -> None:
            span = slice(indptr[block.rows.start], indptr[block.rows.stop])
            transform.fill_stored(block, data[span])
            indices[span] = block.indices

        list(self.map(write, "Normalizing"))
        return sparse.csr_matrix((data, indices, indptr.copy()), shape=self.shape)

    def _cut(self, block: Block) -> Block:
        return block if self.genes is None else block.select(self.genes)

    def _spans(self, min_cells: int) -> list[tuple[int, int]]:
        n_cells, n_values = self.whole.n_cells, max(len(self.whole.data), 1)
        values = int(np.clip(n_values // _BLOCKS_WANTED, *_BLOCK_VALUES))
        cells = max(min(n_cells * values // n_values, _BLOCK_CELLS), min_cells, 1)
        n_blocks = max(round(n_cells / cells), 1)
        return [(n_cells * i // n_blocks, n_cells * (i + 1) // n_blocks) for i in range(n_blocks)]


def tidy(block: Block) -> Block:
    """Sort each row, sum repeated entries and drop stored zeros, in a copy.

    Every index must name a gene.
    """
    return Block(*_tidy(*block.arrays, block.n_genes), block.n_genes, block.start)


def is_lazy(matrix: Any) -> bool:
    """Whether a matrix is in a file or in Dask."""
    packages = {kind.__module__.partition(".")[0] for kind in type(matrix).__mro__}
    return bool(packages & {"dask", "h5py", "zarr"}) or (
        "anndata" in packages and hasattr(matrix, "group")
    )


def source_of(matrix: Any) -> Source:
    """Wrap any matrix that AnnData can hold."""
    if isinstance(matrix, Block):
        return MemorySource(matrix)
    if np.dtype(matrix.dtype).kind not in "biuf":
        raise InputError(
            f"Counts must be real numbers, but the matrix holds {matrix.dtype} values."
        )
    if is_lazy(matrix) and 0 in matrix.shape:
        matrix = sparse.csr_matrix(matrix.shape)
    elif is_lazy(matrix):
        from cellnorm.core.lazy.containers import slabs_of
        from cellnorm.core.lazy.source import LazySource

        return LazySource(slabs_of(matrix))
    check_indices(matrix)
    whole = Block.of(matrix)
    return MemorySource(whole.part(0, whole.n_cells))


def rows_of(matrix: Any, n_rows: int) -> Any:
    """Return up to `n_rows` evenly spaced rows of a matrix in memory."""
    check_indices(matrix)
    return matrix[np.arange(0, matrix.shape[0], -(-matrix.shape[0] // n_rows))]


def check_indices(matrix: Any) -> None:
    """Refuse what SciPy's slicing and conversion would trust. The survey checks CSR's columns."""
    if not sparse.issparse(matrix) or matrix.format not in ("csr", "csc"):
        return
    indptr, indices = matrix.indptr, matrix.indices
    if indptr[0] or (np.diff(indptr) < 0).any() or indptr[-1] > min(len(matrix.data), len(indices)):
        raise InputError("The sparse matrix is damaged: its offsets are out of order.")
    if matrix.format == "csc" and indices.view(f"u{indices.itemsize}").max(initial=0) >= max(
        matrix.shape[0], 1
    ):
        raise InputError("The sparse matrix is damaged: it has entries outside its rows.")


@kernel
def _tidy(data: Array, indices: Array, indptr: Array, n_genes: int) -> tuple[Array, Array, Array]:
    """Add each row into a dense one, and read that back in order through a bitmap."""
    values, genes = np.empty(len(data) + 1, np.float32), np.empty(len(data) + 1, np.int32)
    ends, at = np.zeros(len(indptr), np.int64), 0
    row, marks = np.zeros(n_genes, np.float32), np.zeros(n_genes // 64 + 1, np.int64)
    for cell in range(len(indptr) - 1):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            row[np.uint32(indices[j])] += data[j]
            marks[np.uint32(indices[j] >> 6)] |= 1 << (indices[j] & 63)
        for word in range(len(marks)):
            bits, marks[word] = marks[word], 0
            while bits:
                gene = 64 * word + trailing_zeros(bits)
                values[at], genes[at] = row[gene], gene
                at += row[gene] != 0
                row[gene] = 0
                bits &= bits - 1
        ends[cell + 1] = at
    return values[:at], genes[:at], ends

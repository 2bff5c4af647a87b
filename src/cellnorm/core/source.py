"""Where blocks come from, and where blocks of results go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from scipy import sparse

from cellnorm.core.block import Array, Block
from cellnorm.core.config import require_memory
from cellnorm.core.errors import InputError
from cellnorm.core.parallel import thread_map
from cellnorm.core.progress import track
from cellnorm.core.transform import PatternTransform, SparseTransform, Transform

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

T = TypeVar("T")

# Block boundaries depend on the data alone, never on the number of threads.
_BLOCKS_WANTED = 16
_BLOCK_VALUES = (2**17, 2**22)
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
    """Sort each row, sum repeated entries and drop stored zeros, in a copy."""
    matrix = block.csr().copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return Block.of(matrix, block.start)


def source_of(matrix: Any) -> Source:
    """Wrap any matrix that AnnData can hold."""
    if isinstance(matrix, Block):
        return MemorySource(matrix)
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    elif hasattr(matrix, "compute"):
        matrix = matrix.compute()
    if np.dtype(matrix.dtype).kind not in "biuf":
        raise InputError(
            f"Counts must be real numbers, but the matrix holds {matrix.dtype} values."
        )
    if sparse.issparse(matrix) and matrix.format == "csc":
        matrix.check_format(full_check=True)  # SciPy's conversion trusts the indices.
    whole = Block.of(matrix)
    indptr = whole.indptr
    if indptr[0] or (np.diff(indptr) < 0).any() or indptr[-1] > len(whole.data):
        raise InputError("The sparse matrix is damaged: its row offsets are out of order.")
    return MemorySource(whole.part(0, whole.n_cells))

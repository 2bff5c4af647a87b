"""The source of blocks for a matrix that is not in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from scipy import sparse

from cellnorm.core.block import Array, Block
from cellnorm.core.config import require_memory
from cellnorm.core.lazy import slabs
from cellnorm.core.lazy.engine import active_client, run
from cellnorm.core.lazy.graphs import Graph, to_dask
from cellnorm.core.lazy.scratch import Scratch, by_rows, cut, packed
from cellnorm.core.lazy.slabs import Derived, Slabs, Span, Stored, Task, even_spans
from cellnorm.core.source import MemorySource, Source, rows_of, tidy
from cellnorm.core.transform import PatternTransform, SparseTransform, Transform

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

T = TypeVar("T")

_HEAD_RUNS = 4
CELLS_IN_MEMORY = 8192
"""Groups of more cells than this, all told, are gathered through scratch files."""


@dataclass(frozen=True)
class _Reader:
    """What each task does to make a block of a slab."""

    genes: Array | None = None
    untidy: bool = False

    def __call__(self, slab: Any, first: int, rows: Array | None = None) -> Block:
        block = Block.of(slab, first)
        block = block if rows is None else block.take(rows)
        block = tidy(block) if self.untidy else block
        return block if self.genes is None else block.select(self.genes)


@dataclass(frozen=True)
class LazySource(Source):
    """A matrix in a file or in Dask. Each pass reads it anew, and results are Dask arrays."""

    matrix: Slabs
    reader: _Reader = _Reader()

    @property
    def shape(self) -> tuple[int, int]:
        n_cells, n_genes = self.matrix.shape
        return n_cells, n_genes if self.reader.genes is None else len(self.reader.genes)

    @property
    def memo(self) -> dict[str, Any]:
        return self.matrix.memo if self.reader.genes is None else {}

    def map(self, function: Callable[[Block], T], label: str, min_cells: int = 1) -> Iterator[T]:
        # Whoever asks for large blocks has large results, which a cluster must send home.
        wanted = min_cells if min_cells == 1 else max(min_cells, min(4 * min_cells, 8192))
        rows = by_rows(self.matrix)
        tasks = [(spans, spans[0][0]) for spans in _runs(rows.spans, wanted)]
        visit = partial(_visit, self.reader, function, 2 * max(wanted, slabs.SLAB_CELLS))
        return chain.from_iterable(rows.map(visit, tasks, label))

    def map_groups(
        self, function: Callable[[Block, int], T], groups: Sequence[Array], label: str
    ) -> Iterator[T]:
        rows = by_rows(self.matrix)
        cells = np.concatenate([np.empty(0, np.int64), *groups]).astype(np.int64)
        cells[cells < 0] += self.shape[0]
        slab_of = np.searchsorted([stop for _, stop in rows.spans], cells, side="right")
        order = np.argsort(slab_of, kind="stable")
        used, firsts = np.unique(slab_of[order], return_index=True)
        dealt = list(zip([rows.spans[i] for i in used], np.split(order, firsts[1:]), strict=False))
        ends = np.cumsum([len(group) for group in groups], dtype=np.int64)
        if len(groups) > 1 and len(cells) > CELLS_IN_MEMORY:
            return self._through_scratch(function, cells, slab_of, dealt, ends, label)
        tasks = [([span], cells[places] - span[0]) for span, places in dealt]
        nothing = Block.of(sparse.csr_matrix((0, self.shape[1])))
        whole = Block.stack([nothing, *rows.map(partial(_take, self.reader), tasks, label)])
        if len(groups) == 1 and (np.diff(order) > 0).all():
            return iter([function(whole, 0)])
        positions = np.split(np.argsort(order), ends[:-1]) if len(groups) else []
        return MemorySource(whole).map_groups(function, positions, label)

    def head(self, n_cells: int) -> Block:
        rows = by_rows(self.matrix)
        if not isinstance(rows, Stored):
            return rows.peek(partial(_thin, self.reader, n_cells))
        if self.shape[0] <= n_cells:
            spans = rows.spans
        else:
            picks = np.unique(np.linspace(0, len(rows.spans) - 1, _HEAD_RUNS).astype(int))
            each = max(n_cells // len(picks), 1)
            spans = [(a, min(a + each, b)) for a, b in (rows.spans[i] for i in picks[:n_cells])]
        return Block.stack([self.reader(rows.read(*span), 0) for span in spans])

    def select(self, genes: Array) -> Source:
        earlier = self.reader.genes
        chosen = np.array(genes if earlier is None else earlier[genes])
        return replace(self, reader=replace(self.reader, genes=chosen))

    def tidied(self) -> Source:
        return replace(self, reader=replace(self.reader, untidy=True))

    def check_room(self, n_genes: int) -> None:
        if isinstance(self.matrix, Graph) and not self.matrix.by_columns and not active_client():
            n_cells = max(stop - first for first, stop in self.matrix.spans)
            require_memory(
                4.0 * n_cells * n_genes,
                f"A dense chunk of {n_cells:,} cells by {n_genes:,} genes",
                "Give the Dask array smaller chunks, or choose genes with `mask_var`.",
            )

    def apply(self, transform: Transform) -> Any:
        rows, reader = by_rows(self.matrix), self.reader
        values = partial(_values, reader, transform, isinstance(rows, Stored))
        kept = isinstance(transform, PatternTransform) and reader.genes is None
        same_pattern = kept and not reader.untidy and rows.format == "csr"
        dense = not isinstance(transform, SparseTransform)
        recipe = Derived(rows, values, self.shape[1], dense, same_pattern)
        return rows.derive(recipe) if isinstance(rows, Graph) else to_dask(recipe)

    def _through_scratch(
        self,
        function: Callable[[Block, int], T],
        cells: Array,
        slab_of: Array,
        dealt: list[tuple[Span, Array]],
        ends: Array,
        label: str,
    ) -> Iterator[T]:
        """One pass saves each slab's cells group by group; then each group collects its own."""
        rows, offsets = by_rows(self.matrix), self.matrix.offsets
        n_values = offsets[-1] if offsets is not None and self.reader.genes is None else 0
        scratch = Scratch(n_values * len(cells) / self.shape[0])
        tasks: list[Task] = [
            ([span], (i, cells[places] - span[0], np.searchsorted(places, ends)))
            for i, (span, places) in enumerate(dealt)
        ]
        starts = np.array(list(rows.map(partial(_deal, self.reader, scratch), tasks, "Regrouping")))
        parts = enumerate(np.split(slab_of, ends[:-1]))
        jobs = [(i, starts[:, i], np.argsort(np.argsort(own, kind="stable"))) for i, own in parts]
        yield from run(partial(_collect, scratch, self.shape[1], function), jobs, label)


def _runs(spans: list[Span], min_cells: int) -> list[list[Span]]:
    runs = [spans[:1]]
    for span in spans[1:]:
        if span[0] - runs[-1][0][0] >= min_cells:
            runs.append([])
        runs[-1].append(span)
    return runs


def _visit(
    reader: _Reader, function: Callable[[Block], T], most: int, parts: Iterable[Any], first: int
) -> list[T]:
    blocks = [reader(slab, first) for slab in parts]
    block = blocks.pop() if len(blocks) == 1 else replace(Block.stack(blocks), start=first)
    blocks.clear()
    return [function(block.part(*span)) for span in even_spans(0, block.n_cells, most)]


def _take(reader: _Reader, parts: Iterable[Any], rows: Array) -> Block:
    (slab,) = parts
    return reader(slab, 0, rows) if sparse.issparse(slab) else reader(slab[rows], 0)


def _thin(reader: _Reader, n_cells: int, slab: Any, _: int) -> Block:
    return reader(rows_of(slab, n_cells), 0)


def _deal(reader: _Reader, scratch: Scratch, parts: Iterable[Any], task: Any) -> Array:
    name, rows, ends = task
    arrays, firsts = packed(_take(reader, parts, rows)), np.r_[0, ends[:-1]]
    present = np.flatnonzero(ends > firsts)
    starts = np.full(len(ends), -1)
    starts[present] = scratch.save(name, (cut(arrays, firsts[i], ends[i]) for i in present))
    return starts


def _collect(
    scratch: Scratch,
    n_genes: int,
    function: Callable[[Block, int], T],
    i: int,
    starts: Array,
    positions: Array,
) -> T:
    pieces = [scratch.load(name, start) for name, start in enumerate(starts.tolist()) if start >= 0]
    data, indices, lengths = zip((np.empty(0, np.uint8),) * 3, *pieces, strict=True)
    indptr = np.cumsum(np.concatenate([[0], *lengths]))
    block = Block(np.concatenate(data), np.concatenate(indices), indptr, n_genes)
    return function(block.take(positions), i)


def _values(reader: _Reader, transform: Transform, owned: bool, slab: Any, first: int) -> Any:
    """Transform a slab. Unless the slab is `owned`, the result may share no array with it."""
    block = reader(slab, first)
    if not isinstance(transform, SparseTransform):
        return transform.dense(block)
    values = transform.sparse(block)
    if not owned:
        return values.csr().copy()
    for array in values.arrays:
        array.flags.writeable = True
    return values.csr()

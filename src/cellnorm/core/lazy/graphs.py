"""Between slabs and Dask arrays, which are what an AnnData can hold."""

from __future__ import annotations

import uuid
import weakref
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.core import istask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.local import get_sync
from dask.optimization import cull
from scipy import sparse

from cellnorm.core.config import thread_count
from cellnorm.core.lazy import slabs
from cellnorm.core.lazy.engine import active_client, run
from cellnorm.core.lazy.scratch import Scratch, Spilled
from cellnorm.core.lazy.slabs import Derived, Format, Slabs, Span, Stored, Task

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

T = TypeVar("T")

_MOST_REPEATS = 4  # Of an average task in a pass, before the array is computed once and kept.
_memos: dict[int, dict[str, Any]] = {}


class _StoredLayer(MaterializedLayer):
    """A layer that remembers what it reads, so that our own passes need no graph."""

    matrix: Stored
    pin: object


class _DerivedLayer(MaterializedLayer):
    """A layer that remembers how it stems from another array, so that both are written at once."""

    recipe: Derived


def to_dask(matrix: Stored) -> da.Array:
    """Wrap slabs as a Dask array."""
    name = f"cellnorm-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {f"matrix-{name}": matrix}
    for i, span in enumerate(matrix.spans):
        place = (0, i) if matrix.by_columns else (i, 0)
        tasks[name, *place] = (_read, f"matrix-{name}", *span)
    layer = _StoredLayer(tasks)
    layer.matrix, layer.pin = matrix, matrix.pin()
    sizes = tuple(stop - first for first, stop in matrix.spans)
    chunks = (matrix.shape[:1], sizes) if matrix.by_columns else (sizes, matrix.shape[1:])
    graph = HighLevelGraph({name: layer}, {name: set()})
    return da.Array(graph, name, chunks, meta=_empty(matrix.format, matrix.dtype))


def from_dask(array: da.Array) -> Slabs:
    """Return the slabs of a Dask array: those that it wraps, if it is ours."""
    layer = array.dask.layers[array.name]
    return layer.matrix if isinstance(layer, _StoredLayer) else Graph(array)


class Graph(Slabs):
    """Any Dask array. A slab is a row of its chunks or, if it is cut by columns alone, a chunk."""

    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.spans = list(self._keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.array.name == other.array.name

    def __hash__(self) -> int:
        return hash(self.array.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.array,)

    @property
    def recipe(self) -> Derived | None:
        """What `derive` made this array from, if it did."""
        return getattr(self.array.dask.layers[self.array.name], "recipe", None)

    @property
    def by_columns(self) -> bool:
        tall = sparse.issparse(self.array._meta) or self.shape[0] > slabs.SLAB_CELLS
        return tall and self.array.numblocks[0] == 1 < self.array.numblocks[1]

    @cached_property
    def format(self) -> Format:  # type: ignore[override]
        if not self.peek(_is_sparse):  # An array's `meta` is often wrong about this.
            return "dense"
        return "csc" if self.by_columns else "csr"

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Shared by all uses of this array, if it stems from files of ours, which can't change."""
        return self._kept if self._from_our_files or self.by_columns else {}

    def map(
        self, function: Callable[[Iterable[Any], Any], T], tasks: Sequence[Task], label: str
    ) -> Iterator[T]:
        if len(tasks) > 1 and not self.by_columns and self._entangled:
            return self._spilled().map(function, tasks, label)
        if active_client() is None or self._from_our_files:  # One task makes a whole slab.
            return run(partial(self._compute_then, function), tasks, label)
        remote = [([self._delayed(span) for span in spans], extra) for spans, extra in tasks]
        return run(partial(_join_then, function, self.by_columns), remote, label)

    def derive(self, recipe: Derived) -> da.Array:
        """Return the array that a recipe makes of this one."""
        name = f"cellnorm-{uuid.uuid4().hex}"
        tasks: dict[Any, Any] = {f"function-{name}": _Boxed(recipe.function)}
        for i, (span, keys) in enumerate(self._keys.items()):
            tasks[name, i, 0] = (_derive, f"function-{name}", keys, span[0])
        layer = _DerivedLayer(tasks)
        layer.recipe = recipe
        graph = HighLevelGraph.from_collections(name, layer, dependencies=[self.array])
        chunks = (tuple(stop - first for first, stop in self.spans), recipe.shape[1:])
        return da.Array(graph, name, chunks, meta=_empty(recipe.format, recipe.dtype))

    @property
    def _from_our_files(self) -> bool:
        layers, needs = self.array.dask.layers, self.array.dask.dependencies
        return all(isinstance(layers[name], _StoredLayer) for name in layers if not needs[name])

    @cached_property
    def _keys(self) -> dict[Span, list[Any]]:
        keys = self.array.__dask_keys__()
        keys = [[key] for key in keys[0]] if self.by_columns else keys
        spans = pairwise(np.cumsum([0, *self.array.chunks[self.by_columns]]).tolist())
        return {span: row for span, row in zip(spans, keys, strict=True) if span[0] < span[1]}

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        return dict(self.array.dask)

    @cached_property
    def _entangled(self) -> bool:
        """Whether slabs share so much work, as after a shuffle, that each can't do its own."""
        distinct: set[Any] = set()
        total = 0
        for keys in self._keys.values():
            needed = [key for key, task in cull(self._tasks, keys)[0].items() if istask(task)]
            distinct.update(needed)
            total += len(needed)
            if total > _MOST_REPEATS * len(distinct):
                return True
        return False

    @property
    def _kept(self) -> dict[str, Any]:
        layer = self.array.dask.layers[self.array.name]
        if id(layer) not in _memos:
            weakref.finalize(layer, _memos.pop, id(layer))
        return _memos.setdefault(id(layer), {})

    def _spilled(self) -> Spilled:
        if "spilled" not in self._kept:
            scratch, client = Scratch(), active_client()
            save = dask.delayed(partial(_save, scratch))
            chunks = self.array.to_delayed()
            tasks = [save(list(chunks[row[0][1]]), span[0]) for span, row in self._keys.items()]
            where = {"scheduler": client or "threads", "num_workers": thread_count()}
            kind = dask.compute(*tasks, **where)[0]
            self._kept["spilled"] = Spilled(scratch, self.shape, kind, self.dtype, self.spans)
        return self._kept["spilled"]

    def _delayed(self, span: Span) -> list[Delayed]:
        return [Delayed(key, cull(self._tasks, [key])[0]) for key in self._keys[span]]

    def _compute_then(
        self, function: Callable[[Iterable[Any], Any], T], spans: list[Span], argument: Any
    ) -> T:
        rows = (get_sync(cull(self._tasks, self._keys[s])[0], self._keys[s]) for s in spans)
        return _join_then(function, self.by_columns, rows, argument)


class _Boxed:
    """Keeps Dask from taking a function in a graph for a task."""

    def __init__(self, function: Callable[[Any, int], Any]) -> None:
        self.function = function


def _empty(kind: Format, dtype: Any) -> Any:
    if kind == "dense":
        return np.empty((0, 0), dtype)
    return (sparse.csr_matrix if kind == "csr" else sparse.csc_matrix)((0, 0), dtype=dtype)


def _join(chunks: Sequence[Any], by_columns: bool = False) -> Any:
    if not any(map(sparse.issparse, chunks)):
        return np.asarray(chunks[0] if len(chunks) == 1 else np.hstack(chunks))
    slab = chunks[0] if len(chunks) == 1 else sparse.hstack(chunks)
    return slab.tocsc() if by_columns else slab.tocsr()


def _join_then(
    function: Callable[[Iterable[Any], Any], T], by_columns: bool, rows: Iterable[Any], extra: Any
) -> T:
    return function((_join(chunks, by_columns) for chunks in rows), extra)


def _read(matrix: Stored, first: int, stop: int) -> Any:
    return matrix.read(first, stop)


def _derive(boxed: _Boxed, chunks: Sequence[Any], first: int) -> Any:
    return boxed.function(_join(chunks), first)


def _save(scratch: Scratch, chunks: Sequence[Any], first: int) -> Format:
    scratch.save(first, [slab := _join(chunks)])
    return "csr" if sparse.issparse(slab) else "dense"


def _is_sparse(slab: Any, _: int) -> bool:
    return sparse.issparse(slab)

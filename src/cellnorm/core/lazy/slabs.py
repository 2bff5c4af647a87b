"""A lazy matrix as a sequence of slabs: SciPy or NumPy matrices in the type that was stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np

from cellnorm.core.lazy.engine import run

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from cellnorm.core.block import Array

T = TypeVar("T")
Format: TypeAlias = Literal["csr", "csc", "dense"]
Span: TypeAlias = tuple[int, int]
Task: TypeAlias = tuple[list[Span], Any]

# As in memory, boundaries depend on the data alone.
_SLABS_WANTED = 16
SLAB_VALUES = (2**17, 2**21)
SLAB_CELLS = 8192
DENSE_VALUES = 2**22


class Slabs(ABC):
    """A matrix cut into runs of rows or, if `by_columns`, of columns.

    Attributes
    ----------
    shape, dtype, format
        Those of the whole matrix.
    spans
        The first and the stop position of each slab.
    offsets
        The `indptr` of the whole sparse matrix, if it is known without a pass.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    format: Format
    spans: list[Span]
    offsets: Array | None = None

    @abstractmethod
    def map(
        self, function: Callable[[Iterable[Any], Any], T], tasks: Sequence[Task], label: str
    ) -> Iterator[T]:
        """Yield `function(slabs, argument)` for each task's spans and argument, in order."""

    @property
    def by_columns(self) -> bool:
        """Whether a slab is a run of columns."""
        return self.format == "csc"

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What earlier passes found, kept for as long as it is sure to hold."""
        return {}

    def pin(self) -> object:
        """Return something that guards the matrix's file for as long as it is kept."""
        return None

    def each(self, function: Callable[[Any, int], T], label: str) -> Iterator[T]:
        """Yield `function(slab, first)` for each slab."""
        tasks = [([span], span[0]) for span in self.spans]
        return self.map(partial(_on_only, function), tasks, label)

    def peek(self, function: Callable[[Any, int], T]) -> T:
        """Return `function(slab, first)` for the slab in the middle."""
        span = self.spans[len(self.spans) // 2]
        (result,) = self.map(partial(_on_only, function), [([span], span[0])], "Reading")
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "memo"}


class Stored(Slabs):
    """Slabs that any process can read by itself."""

    @abstractmethod
    def read(self, first: int, stop: int) -> Any:
        """Return a slab, or any part of one, in arrays that nothing else holds."""

    def map(
        self, function: Callable[[Iterable[Any], Any], T], tasks: Sequence[Task], label: str
    ) -> Iterator[T]:
        return run(partial(_read_then, self, function), tasks, label)


class Derived(Stored):
    """`function(slab, first)` of each slab of rows: a normalized matrix, in float32.

    `same_pattern` says that each result stores the very entries that its slab does.
    """

    def __init__(
        self,
        base: Slabs,
        function: Callable[[Any, int], Any],
        n_columns: int,
        dense: bool,
        same_pattern: bool,
    ) -> None:
        self.base, self.function, self.same_pattern = base, function, same_pattern
        self.shape, self.dtype = (base.shape[0], n_columns), np.dtype(np.float32)
        self.format = "dense" if dense else "csr"
        self.offsets, self.spans = base.offsets if same_pattern else None, base.spans
        if dense and isinstance(base, Stored):
            rows = max(2 * DENSE_VALUES // n_columns, 1)
            self.spans = [part for span in base.spans for part in even_spans(*span, rows)]

    def pin(self) -> object:
        return self.base.pin()

    def read(self, first: int, stop: int) -> Any:
        assert isinstance(self.base, Stored)  # Over any other base, Dask does the reading.
        return self.function(self.base.read(first, stop), first)


def even_spans(first: int, stop: int, most: int) -> list[Span]:
    """Cut a range into equal spans of at most `most`."""
    n = max(-(-(stop - first) // most), 1)
    return list(pairwise(first + (stop - first) * i // n for i in range(n + 1)))


def spans_by_values(offsets: Array) -> list[Span]:
    """Cut a sparse matrix so that the slabs store about equally many values."""
    step = int(np.clip(offsets[-1] // _SLABS_WANTED, *SLAB_VALUES))
    cuts = np.searchsorted(offsets, np.arange(step, offsets[-1], step))
    bounds = np.unique(np.r_[0, cuts, len(offsets) - 1]).tolist()
    return [part for span in pairwise(bounds) for part in even_spans(*span, SLAB_CELLS)]


def _on_only(function: Callable[[Any, int], T], slabs: Iterable[Any], first: int) -> T:
    (slab,) = slabs
    return function(slab, first)


def _read_then(
    matrix: Stored, function: Callable[[Iterable[Any], Any], T], spans: list[Span], argument: Any
) -> T:
    return function((matrix.read(*span) for span in spans), argument)

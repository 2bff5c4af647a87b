"""Planning the writing of lazy matrices, so that counts and their results share one pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.errors import InputError
from cellnorm.core.lazy.containers import slabs_of
from cellnorm.core.lazy.graphs import Graph
from cellnorm.core.lazy.slabs import Derived, Format, Slabs

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from cellnorm.core.block import Array

CHUNK_VALUES = 2**18


@dataclass(frozen=True)
class Output:
    """A matrix to write at `path`: each slab of its family's base, or `function(slab, first)`.

    `offsets` is its `indptr`, if known beforehand. `twin` is the path of an earlier output that
    stores the same entries.
    """

    path: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    format: Format
    function: Callable[[Any, int], Any] | None
    offsets: Array | None
    twin: str | None = None

    @property
    def attributes(self) -> dict[str, Any]:
        """What tells anndata how to read the matrix."""
        if self.format == "dense":
            return {"encoding-type": "array", "encoding-version": "0.2.0"}
        kind, shape = f"{self.format}_matrix", [int(side) for side in self.shape]
        return {"encoding-type": kind, "encoding-version": "0.1.0", "shape": shape}

    @property
    def arrays(self) -> dict[str, np.dtype[Any]]:
        """The path and type of each array that grows with the slabs. A twin borrows its indices."""
        if self.format == "dense":
            return {self.path: self.dtype}
        indices = {} if self.twin else {f"{self.path}/indices": np.dtype(np.int32)}
        return {f"{self.path}/data": self.dtype, **indices}

    @property
    def least_bytes(self) -> int:
        """What the values take unpacked, as far as is known without a pass."""
        if self.format == "dense":
            return self.shape[0] * self.shape[1] * self.dtype.itemsize
        n_values = 0 if self.offsets is None else int(self.offsets[-1])
        return n_values * (self.dtype.itemsize + (0 if self.twin else 4))


@dataclass(frozen=True)
class Family:
    """The outputs that are made from one reading of `base`."""

    base: Slabs
    outputs: list[Output] = field(default_factory=list)


def plan(matrices: Mapping[str, Any]) -> list[Family]:
    """Group lazy matrices, given by their paths in the output."""
    families: dict[Slabs, Family] = {}
    patterns: dict[Slabs, str] = {}
    for path, matrix in matrices.items():
        own = slabs_of(matrix)
        if isinstance(own, Graph) and own.by_columns and own.format == "dense":
            own = Graph(own.array.rechunk({0: "auto", 1: -1}))
        own = own.recipe or own if isinstance(own, Graph) else own
        base, function, same_pattern = own, None, own.format != "dense"
        # A dense result may have smaller slabs than its counts, and then has a pass of its own.
        if isinstance(own, Derived) and own.spans == own.base.spans:
            base, function, same_pattern = own.base, own.function, own.same_pattern
        twin = patterns.get(base) if same_pattern else None
        if same_pattern and twin is None:
            patterns[base] = path
        output = Output(path, own.shape, own.dtype, own.format, function, own.offsets, twin)
        families.setdefault(base, Family(base)).outputs.append(output)
    return list(families.values())


def pieces(outputs: list[Output], slab: Any, first: int) -> Iterator[tuple[str, Array]]:
    """Yield what a slab adds to each array, by path. For `indptr` that is the rows' lengths."""
    for output in outputs:
        part = slab if output.function is None else output.function(slab, first)
        if output.format == "dense":
            values = part.toarray() if sparse.issparse(part) else part
            yield output.path, _as(values, output.dtype, output.path)
            continue
        if not sparse.issparse(part):
            part = sparse.csr_matrix(part).asformat(output.format)
        stored = slice(part.indptr[-1])
        yield f"{output.path}/data", _as(part.data[stored], output.dtype, output.path)
        if not output.twin:
            yield f"{output.path}/indices", part.indices[stored].astype(np.int32, copy=False)
        yield f"{output.path}/indptr", np.diff(part.indptr)


def offsets_from(lengths: list[Array]) -> Array:
    """Return `indptr`, in 64 bits if it needs them: SciPy widens the indices to match."""
    indptr = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
    return indptr if indptr[-1] >= 2**31 else indptr.astype(np.int32)


def _as(values: Array, dtype: np.dtype[Any], path: str) -> Array:
    """A Dask array may misstate its type. Rounding is let pass; cutting off fractions is not."""
    if not np.can_cast(values.dtype, dtype, "same_kind"):
        raise InputError(
            f"The Dask array for {path} claims {dtype} values but holds {values.dtype}. "
            "Give it the right `dtype` where it is made."
        )
    return np.ascontiguousarray(values, dtype=dtype)

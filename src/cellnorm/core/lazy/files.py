"""A matrix in an h5ad file or a zarr store, which each task opens for itself."""

from __future__ import annotations

import os
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from scipy import sparse

from cellnorm.core.errors import InputError
from cellnorm.core.lazy import slabs
from cellnorm.core.lazy.hdf5 import open_hdf5, read_rows
from cellnorm.core.lazy.slabs import Format, Span, Stored

if TYPE_CHECKING:
    from collections.abc import Iterator

    from cellnorm.core.block import Array

_MATRICES_REMEMBERED = 4


@dataclass(frozen=True)
class FileMatrix(Stored):
    """The element `name` of the file or store at the absolute `path`.

    `stamp` tells whether the file has changed since. A file that is open for writing has none.
    """

    path: Path
    name: str
    stamp: tuple[int, ...] | None
    shape: tuple[int, int]
    format: Format
    dtype: np.dtype[Any]
    spans: list[Span] = field(compare=False, repr=False)
    offsets: Array | None = field(compare=False, repr=False)

    @classmethod
    def of(cls, element: Any) -> FileMatrix:
        """Describe an open HDF5 or zarr element: an array, or a sparse matrix's group."""
        kind, shape = layout_of(element)
        if isinstance(element, h5py.HLObject):
            path, name = _path_of(element.file), element.name
            if writable := element.file.mode != "r":
                element.file.flush()
        else:
            path, name, writable = Path(element.store.root).resolve(), element.path, False
        stamp = None if writable else _stamp(path, name)
        values = element if kind == "dense" else element["data"]
        dtype = values.dtype.newbyteorder("=")
        if kind == "dense":
            return cls(path, name, stamp, shape, kind, dtype, _dense_spans(element), None)
        indptr = element["indptr"][...].astype(np.int64)
        if (
            len(indptr) != shape[kind == "csc"] + 1
            or indptr[0]
            or (np.diff(indptr) < 0).any()
            or indptr[-1] > min(values.shape[0], element["indices"].shape[0])
        ):
            raise InputError(f"{path} is damaged: the offsets of {name} don't fit its values.")
        return cls(path, name, stamp, shape, kind, dtype, slabs.spans_by_values(indptr), indptr)

    @property
    def memo(self) -> dict[str, Any]:
        self._check()
        return {} if self.stamp is None else _memo(self)

    def pin(self) -> object:
        return _Pin(self.path if self.stamp is not None and self.path.is_file() else None)

    def read(self, first: int, stop: int) -> Any:
        with self._element() as element:
            if self.offsets is None:
                return self._rows(element, first, stop)
            indptr = self.offsets[first : stop + 1]
            data, indices = (
                self._rows(element[part], int(indptr[0]), int(indptr[-1]))
                for part in ("data", "indices")
            )
        arrays = data, indices, indptr - indptr[0]
        if self.by_columns:
            return sparse.csc_matrix(arrays, shape=(self.shape[0], stop - first))
        return sparse.csr_matrix(arrays, shape=(stop - first, self.shape[1]))

    def _rows(self, array: Any, first: int, stop: int) -> Array:
        in_hdf5 = isinstance(array, h5py.Dataset)
        rows = read_rows(array, first, stop) if in_hdf5 else array[first:stop]
        return rows.astype(rows.dtype.newbyteorder("="), copy=False)

    @contextmanager
    def _element(self) -> Iterator[Any]:
        self._check()
        try:
            if self.path.is_dir():
                import zarr

                yield zarr.open(self.path / self.name, mode="r")
            else:
                with open_hdf5(self.path) as file:
                    yield file[self.name]
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(f"{self.path} is damaged ({error}). Copy it again.") from error

    def _check(self) -> None:
        if not self.path.exists():
            raise InputError(
                f"{self.path} can't be found. It must stay in place while it is used lazily, and "
                "every worker of a cluster must see it under that name."
            )
        if self.stamp is not None and self.stamp != _stamp(self.path, self.name):
            raise InputError(f"{self.path} has changed since it was opened. Read it again.")


class _Pin:
    """Holds an HDF5 file open, so that HDF5 refuses to empty it for whoever would write there."""

    def __init__(self, path: Path | None = None) -> None:
        self.file = None if path is None else h5py.File(path, "r")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pin, ()


def layout_of(element: Any) -> tuple[Format, tuple[int, int]]:
    """Return the format and shape of a matrix that `is_matrix` accepts."""
    if hasattr(element, "shape"):
        return "dense", element.shape
    attributes = element.attrs
    kind = attributes.get("encoding-type", attributes.get("h5sparse_format"))
    n_rows, n_columns = attributes.get("shape", attributes.get("h5sparse_shape"))
    return "csr" if "csr" in str(kind) else "csc", (int(n_rows), int(n_columns))


def is_matrix(element: Any) -> bool:
    """Whether an HDF5 or zarr element is a matrix of numbers with at least one entry."""
    if hasattr(element, "shape"):
        found = len(element.shape) == 2 and element.dtype.kind in "biuf"
    else:
        kind = element.attrs.get("encoding-type")
        found = kind in ("csr_matrix", "csc_matrix") or "h5sparse_format" in element.attrs
    return found and 0 not in layout_of(element)[1]


def _dense_spans(array: Any) -> list[Span]:
    (n_rows, n_columns), chunk_rows = array.shape, (array.chunks or (1,))[0]
    rows = int(np.clip(slabs.DENSE_VALUES // n_columns, 1, slabs.SLAB_CELLS))
    if chunk_rows <= 8 * rows:  # Then no chunk is decompressed twice.
        rows = max(rows - rows % chunk_rows, chunk_rows)
    return [(first, min(first + rows, n_rows)) for first in range(0, n_rows, rows)]


def _path_of(file: h5py.File) -> Path:
    """Find an open file, whose name may be relative to a folder that the process has left."""
    path = Path(file.filename).resolve()
    opened = os.fstat(file.id.get_vfd_handle())
    if not (path.exists() and os.path.samestat(path.stat(), opened)):
        raise InputError(
            f"{file.filename} was moved or replaced since it was opened, or the working folder "
            "changed. Read it again."
        )
    return path


def _stamp(path: Path, name: str) -> tuple[int, ...]:
    if path.is_file():
        return path.stat().st_mtime_ns, path.stat().st_size
    element = path / name  # zarr renames each new chunk into place, which dates its folder.
    folders = [element / part for part in ("", "c", "c/0", "data", "data/c")]
    return tuple(folder.stat().st_mtime_ns for folder in folders if folder.exists())


@lru_cache(maxsize=_MATRICES_REMEMBERED)
def _memo(_: FileMatrix) -> dict[str, Any]:
    return {}

"""Streaming matrices into an h5ad file. HDF5 takes one writer, so the slabs come here in order."""

from __future__ import annotations

import os
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from cellnorm.core.parallel import thread_map
from cellnorm.io.lazy_plan import CHUNK_VALUES, Family, Output, offsets_from, pieces

if TYPE_CHECKING:
    from collections.abc import Iterable

    from cellnorm.core.block import Array

_GZIP_LEVEL = 2  # Of ISA-L's 0 to 3. Any level is read alike.


def write_family(file: h5py.File, family: Family, gzip: bool) -> None:
    """Make one pass over a family's base, and write each of its outputs."""
    parts = family.base.each(partial(_listed, family.outputs), "Writing")
    _write_outputs(file, family.outputs, parts, gzip)


def write_held(file: h5py.File, path: str, matrix: Any) -> None:
    """Write a matrix in memory with gzip, which h5py would apply on one thread."""
    kind: Any = getattr(matrix, "format", "dense")
    outputs = [Output(path, matrix.shape, matrix.dtype, kind, None, None)]
    _write_outputs(file, outputs, [pieces(outputs, matrix, 0)], gzip=True)


def _write_outputs(
    file: h5py.File, outputs: list[Output], parts: Iterable[Iterable[tuple[str, Array]]], gzip: bool
) -> None:
    """Append the pieces of slab after slab. Twins link to one copy of their indices."""
    appenders: dict[str, _Appender] = {}
    lengths: dict[str, list[Array]] = defaultdict(list)
    growing = {path for output in outputs for path in output.arrays}
    for output in outputs:
        del file[output.path]
    for part in parts:
        for path, values in part:
            if path in growing:
                if path not in appenders:
                    appenders[path] = _Appender(file, path, values, gzip)
                appenders[path].append(values)
            else:
                lengths[path].append(values)
        _send_to_disk(file)
    for appender in appenders.values():
        appender.finish()
    for output in outputs:
        element = file[output.path]
        element.attrs.update(output.attributes)
        if output.twin:
            element["indices"] = file[output.twin]["indices"]
        if output.format != "dense":
            indptr = offsets_from(lengths[f"{output.path}/indptr"])
            element.create_dataset("indptr", data=indptr, maxshape=(None,))


class _Appender:
    """Grows a dataset by whole chunks, which are compressed on the worker threads."""

    def __init__(self, file: h5py.File, path: str, first: Array, gzip: bool) -> None:
        row = first.shape[1:]
        # The last chunk is stored whole, so a small matrix gets small ones.
        rows = min(CHUNK_VALUES // int(np.prod(row)), len(first) if row else max(len(first), 2**14))
        self._rows = max(rows, 1)
        self._dataset = file.create_dataset(
            path,
            shape=(0, *row),
            maxshape=(None, *row),
            chunks=(self._rows, *row),
            dtype=first.dtype,
            compression="gzip" if gzip else None,
        )
        self._gzip, self._n_chunks, self._n_held = gzip, 0, 0
        self._held = np.zeros((self._rows, *row), first.dtype)

    def append(self, values: Array) -> None:
        taken = min(self._rows - self._n_held, len(values))
        self._held[self._n_held : self._n_held + taken] = values[:taken]
        self._n_held += taken
        if self._n_held < self._rows:
            return
        firsts = range(taken, len(values) - self._rows + 1, self._rows)
        self._write([self._held, *(values[first : first + self._rows] for first in firsts)])
        rest = values[taken + len(firsts) * self._rows :]
        self._held[: len(rest)], self._n_held = rest, len(rest)

    def finish(self) -> None:
        length = self._n_chunks * self._rows + self._n_held
        if self._n_held:
            self._held[self._n_held :] = 0
            self._write([self._held])
        self._dataset.resize(length, axis=0)

    def _write(self, chunks: list[Array]) -> None:
        self._dataset.resize((self._n_chunks + len(chunks)) * self._rows, axis=0)
        for chunk in thread_map(_deflate, chunks) if self._gzip else chunks:
            corner = (self._n_chunks * self._rows, 0)[: self._held.ndim]
            self._dataset.id.write_direct_chunk(corner, chunk)
            self._n_chunks += 1


def _send_to_disk(file: h5py.File) -> None:
    """Have the disk write while we compute, and keep the output from evicting the cached input."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.id.get_vfd_handle(), 0, 0, os.POSIX_FADV_DONTNEED)


def _deflate(chunk: Any) -> bytes:
    from isal import isal_zlib

    return isal_zlib.compress(chunk, _GZIP_LEVEL)


def _listed(outputs: list[Output], slab: Any, first: int) -> list[tuple[str, Array]]:
    return list(pieces(outputs, slab, first))

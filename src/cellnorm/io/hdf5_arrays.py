"""Reading whole arrays from HDF5, on all threads."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from cellnorm.core.lazy.hdf5 import read_rows
from cellnorm.core.parallel import thread_map
from cellnorm.io import limits
from cellnorm.io.files import damaged
from cellnorm.io.hdf5_checks import check_hdf5

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.io.files import File

_PIECE_VALUES = 2**19
_RUNS = 16


def opened(file: File) -> h5py.File:
    """Open an HDF5 file, once it is known that the library can read it safely."""
    source = file.seekable()
    check_hdf5(source, file)
    return h5py.File(source, "r", rdcc_nbytes=0)


def array(dataset: Any, dtype: Any = None) -> Array:
    """Read a whole array, with bytes as text."""
    if dataset.nbytes > 2**26:
        limits.check_room(dataset.nbytes, dataset.file.filename)
    if h5py.check_string_dtype(dataset.dtype):
        return np.array([name.decode() for name in dataset[()].tolist()], dtype=object)
    if dataset.ndim != 1 or dataset.compression is None:
        if pieces := _stored_pieces(dataset):
            return np.asarray(_read_pieces(dataset, pieces), dtype=dtype)
        return np.asarray(dataset[()], dtype=dtype)
    out = np.empty(len(dataset), dtype or dataset.dtype)
    step = dataset.chunks[0] * (_PIECE_VALUES // dataset.chunks[0] + 1)

    def fill(first: int) -> None:
        out[first : first + step] = read_rows(dataset, first, min(first + step, len(out)))

    list(thread_map(fill, range(0, len(out), step)))
    return out


def _stored_pieces(dataset: Any) -> list[tuple[int, int]]:
    """Return the first value and the byte offset of each chunk of a long, unfiltered vector."""
    if dataset.ndim != 1 or dataset.size < _PIECE_VALUES or dataset.dtype.kind not in "iuf":
        return []
    file = dataset.file
    if file.driver != "sec2" or file.userblock_size or dataset.id.get_create_plist().get_nfilters():
        return []
    if dataset.chunks is None:
        start, firsts = dataset.id.get_offset(), range(0, dataset.size, _PIECE_VALUES)
        return (
            [(first, start + first * dataset.dtype.itemsize) for first in firsts] if start else []
        )
    pieces: list[tuple[int, int]] = []
    dataset.id.chunk_iter(lambda chunk: pieces.append((chunk.chunk_offset[0], chunk.byte_offset)))
    complete = [first for first, _ in pieces] == list(range(0, dataset.size, dataset.chunks[0]))
    return pieces if complete else []


def _read_pieces(dataset: Any, pieces: list[tuple[int, int]]) -> Array:
    """Read past the library, whose lock would let only one thread copy at a time."""
    out, path = np.empty(dataset.size, dataset.dtype), Path(dataset.file.filename)
    step = dataset.chunks[0] if dataset.chunks else _PIECE_VALUES

    def fill(run: list[tuple[int, int]]) -> None:
        with path.open("rb", buffering=0) as stream:
            for first, offset in run:
                stream.seek(offset)
                if stream.readinto(target := out[first : first + step].data) != target.nbytes:
                    raise damaged(path, "an array runs past the end")

    size = len(pieces) // _RUNS + 1
    list(thread_map(fill, [pieces[at : at + size] for at in range(0, len(pieces), size)]))
    return out

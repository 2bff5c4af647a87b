"""Reading HDF5 so that threads decompress side by side. h5py's own reads hold one lock."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

if TYPE_CHECKING:
    from pathlib import Path

    from cellnorm.core.block import Array

_GZIP = [h5py.h5z.FILTER_DEFLATE]
_SHUFFLED_GZIP = [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]


def open_hdf5(path: Path) -> h5py.File:
    """Open a file to read, also if the process that sent the task has it open to write."""
    try:
        return h5py.File(path, "r", rdcc_nbytes=0)
    except BlockingIOError:
        return h5py.File(path, "r", rdcc_nbytes=0, locking=False)


def read_rows(dataset: h5py.Dataset, first: int, stop: int) -> Array:
    """Return `dataset[first:stop]`, of one or two dimensions."""
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    out = np.empty((stop - first, *dataset.shape[1:]), dataset.dtype)
    if not out.size:
        return out
    if filters not in (_GZIP, _SHUFFLED_GZIP) or not _inflate(dataset, first, filters, out):
        dataset.read_direct(out, np.s_[first:stop])
    return out


def _inflate(dataset: h5py.Dataset, first: int, filters: list[Any], out: Array) -> bool:
    """Fill `out` chunk by chunk. Give up at a chunk that was never written or skipped a filter."""
    from isal import isal_zlib

    height, width = (*dataset.chunks, 1)[:2]
    table, stop = out.reshape(len(out), -1), first + len(out)
    for top in range(first - first % height, stop, height):
        low, high = max(top, first), min(top + height, stop)
        for left in range(0, table.shape[1], width):
            try:
                skipped, packed = dataset.id.read_direct_chunk((top, left)[: out.ndim])
                if skipped:
                    return False
                raw = isal_zlib.decompress(packed, bufsize=height * width * out.itemsize)
            except (RuntimeError, OSError, MemoryError, isal_zlib.error):  # type: ignore[misc]
                return False
            octets = np.frombuffer(raw, np.uint8)
            if filters == _SHUFFLED_GZIP:
                octets = np.stack(list(octets.reshape(out.itemsize, -1)), axis=1).ravel()
            chunk = octets.view(out.dtype).reshape(height, width)
            target = table[low - first : high - first, left : left + width]
            target[:] = chunk[low - top : high - top, : target.shape[1]]
    return True

"""Finding the two kinds of damage on which the HDF5 library hangs or crashes.

Both concern text of variable length, which has no checksum: a heap whose entries don't add up is
walked for ever, and a text type with flipped flags is followed as a pointer.
"""

from __future__ import annotations

import io
from typing import IO, TYPE_CHECKING, Any

import h5py
import numpy as np

from cellnorm.io.files import blamed, damaged

if TYPE_CHECKING:
    from pathlib import Path


def check_hdf5(source: Path | io.BytesIO, file: object, *, arrays: bool = True) -> None:
    """Read each attribute and, with `arrays`, each array of text, checking the heaps on the way."""
    stream = io.BytesIO(source.getvalue()) if isinstance(source, io.BytesIO) else source.open("rb")
    with blamed(file), stream, h5py.File(_Checked(stream), "r") as root:

        def visit(name: bytes) -> None:
            item = h5py.h5o.open(root.id, name)
            for index in range(h5py.h5a.get_num_attrs(item)):
                attribute = h5py.h5a.open(item, index=index)
                if _is_text(attribute, file) and attribute.shape is not None:
                    attribute.read(np.zeros(attribute.shape, attribute.dtype))
            if arrays and isinstance(item, h5py.h5d.DatasetID) and _is_text(item, file):
                h5py.Dataset(item)[()]

        visit(b".")
        h5py.h5o.visit(root.id, visit)


def _is_text(item: Any, file: object) -> bool:
    kind = item.get_type()
    if kind.get_class() == h5py.h5t.VLEN and kind.encode()[3] & 0x0F:  # 0 marks a true sequence.
        raise damaged(file, "a type of text is unknown")
    return bool(item.dtype.hasobject)


class _Checked(io.RawIOBase):
    """A file that looks through each heap as the library asks for it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self.stream.tell()
        content = self.stream.read(len(buffer))
        memoryview(buffer).cast("B")[: len(content)] = content
        if content[:5] == b"GCOL\x01":
            size = int.from_bytes(content[8:16], "little")
            if start + size > self.stream.seek(0, io.SEEK_END):
                raise ValueError("a heap of text runs past the end")
            self.stream.seek(start)
            _check_heap(memoryview(self.stream.read(size - size % 8)).cast("Q"))
            self.stream.seek(start + len(content))
        return len(content)


def _check_heap(words: memoryview) -> None:
    """Walk the entries: a word with a number, a word with a size, then the text, padded."""
    at, end = 2, len(words)
    while at + 1 < end and words[at] & 0xFFFF:
        at += (words[at + 1] + 23) >> 3
    if at > end or (at + 1 < end and at + (words[at + 1] >> 3) != end):  # Entry 0 is the rest.
        raise ValueError("the entries of a heap of text don't add up")

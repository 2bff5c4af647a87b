"""The largest inputs that are read. Each limit lies far above any real atlas."""

from __future__ import annotations

from cellnorm.core.config import require_memory
from cellnorm.core.errors import InputError

MAX_DIMENSION = 1_000_000_000
MAX_UNPACKED_BYTES = 2_000_000_000_000
MAX_LINE_BYTES = 2**28
MAX_MEMBERS = 100_000
MAX_NESTING = 2

CURE = "Use a larger machine, or store the cells as h5ad, which cellnorm can stream."


def check_shape(shape: tuple[int, ...], name: object) -> None:
    """Refuse a matrix by the size that its file declares, before anything is allocated."""
    if len(shape) != 2 or not all(0 <= size <= MAX_DIMENSION for size in shape):
        raise InputError(
            f"{name} declares a matrix of {' x '.join(f'{size:,}' for size in shape)}, and the "
            f"limit is {MAX_DIMENSION:,} a side. The file is probably damaged: copy it again."
        )


def check_room(n_bytes: float, name: object) -> None:
    """Refuse what a file is about to put in memory, if it can't fit."""
    require_memory(n_bytes, f"Reading {name}", CURE)


def check_unpacked(n_bytes: int, name: object) -> None:
    """Refuse an archive or a compressed stream that unpacks to more than the limit."""
    if n_bytes > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to more than {MAX_UNPACKED_BYTES / 1e9:,g} GB, which is the limit. "
            "Check that it is the file that you meant."
        )

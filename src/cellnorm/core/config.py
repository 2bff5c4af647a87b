"""Process-wide settings, and the memory check that depends on them."""

from __future__ import annotations

import os
from dataclasses import dataclass

from cellnorm.core.errors import InputError


@dataclass(slots=True)
class Settings:
    """The type of `cellnorm.settings`. No setting changes a result.

    Attributes
    ----------
    threads
        Worker threads. `None` uses every core that the process may run on.
    memory
        The largest result, in bytes, that may be allocated. `None` allows what is free.
    progress
        Whether work that lasts over a second shows a bar on a terminal.
    """

    threads: int | None = None
    memory: int | None = None
    progress: bool = True


settings = Settings()


def thread_count() -> int:
    """Return the number of worker threads in force."""
    if settings.threads is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if settings.threads < 1:
        raise InputError(f"`threads` must be 1 or more, not {settings.threads}.")
    return settings.threads


def require_memory(n_bytes: float, what: str, cure: str) -> None:
    """Refuse `what` before it is allocated, if it can't fit."""
    import psutil

    limit = settings.memory or psutil.virtual_memory().available
    if n_bytes > limit:
        raise InputError(
            f"{what} would take {n_bytes / 1e9:.3g} GB of memory, and {limit / 1e9:.3g} GB "
            f"is available. {cure}"
        )

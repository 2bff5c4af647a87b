"""Process-wide settings, and the memory check that depends on them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal, TypeAlias

from cellnorm.core.errors import InputError

Compression: TypeAlias = Literal["none", "gzip"]

# What a process holds before any work, and what each thread adds with its blocks and results.
_BASE_BYTES = 500e6
_THREAD_BYTES = 250e6


@dataclass(slots=True)
class Settings:
    """The type of `cellnorm.settings`. No setting changes a result.

    Attributes
    ----------
    threads
        Worker threads. `None` uses every core that the process may run on, as far as `memory`
        allows.
    memory
        The bytes to plan for: a larger result is refused. `None` allows what is free.
    progress
        Whether work that lasts over a second shows a bar on a terminal.
    compression
        Of the matrices that `cn.write` writes: "none" or "gzip". `None` leaves h5ad plain and
        gives zarr a fast codec.
    scheduler
        The address of a Dask cluster for lazy matrices. `None` uses Dask's current client, or
        this machine's threads if there is none.
    scratch
        The folder for temporary files, which the workers of a cluster must see too. `None` is
        the system's.
    """

    threads: int | None = None
    memory: int | None = None
    progress: bool = True
    compression: Compression | None = None
    scheduler: str | None = None
    scratch: str | os.PathLike[str] | None = None


settings = Settings()


def thread_count() -> int:
    """Return the number of worker threads in force."""
    if settings.threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        affordable = (settings.memory - _BASE_BYTES) // _THREAD_BYTES if settings.memory else cores
        return int(max(min(cores or 1, affordable or 1), 1))
    if settings.threads < 1:
        raise InputError(f"`threads` must be 1 or more, not {settings.threads}.")
    return settings.threads


def memory_limit() -> int:
    """Return the bytes that may be allocated."""
    import psutil

    return settings.memory or psutil.virtual_memory().available


def require_memory(n_bytes: float, what: str, cure: str) -> None:
    """Refuse `what` before it is allocated, if it can't fit."""
    if n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{what} would take {n_bytes / 1e9:.3g} GB of memory, and {limit / 1e9:.3g} GB "
            f"is available. {cure}"
        )

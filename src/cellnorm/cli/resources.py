"""The flags with which every command limits its use of the machine."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Group, Parameter

from cellnorm.core.config import Compression, settings, thread_count
from cellnorm.core.errors import InputError


@Parameter(name="*", group=Group("Resources", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class Resources:
    """What the command may use.

    Parameters
    ----------
    threads
        Worker threads. By default, one per core.
    memory
        The memory to plan for, such as 8GB. By default, what is free.
    compression
        Of the output's matrices. By default none for h5ad, and a fast one for zarr.
    scheduler
        The address of a running Dask cluster, which then reads an h5ad or zarr input.
    scratch
        The folder for temporary files. A cluster's workers must see it too.
    """

    threads: int | None = None
    memory: str | None = None
    compression: Compression | None = None
    scheduler: str | None = None
    scratch: Path | None = None

    def apply(self) -> None:
        """Put the limits in force."""
        settings.threads = self.threads
        settings.memory = None if self.memory is None else _bytes(self.memory)
        settings.compression, settings.scheduler = self.compression, self.scheduler
        settings.scratch = self.scratch
        thread_count()
        if self.scratch is not None and not self.scratch.is_dir():
            raise InputError(f"The scratch folder {self.scratch} does not exist. Create it first.")
        if self.scheduler is not None:
            from cellnorm.core.lazy.engine import active_client

            active_client()


def _bytes(size: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt])(i?)b?", size.strip().lower())
    if not found or not float(found[1]):
        raise InputError(
            f"--memory must be a size with a unit, such as 8GB or 500MB, not {size!r}."
        )
    return max(int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2])), 1)

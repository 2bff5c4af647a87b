"""The flags with which every command limits its use of the machine."""

from __future__ import annotations

from dataclasses import dataclass

from cyclopts import Group, Parameter

from cellnorm.core.config import settings, thread_count


@Parameter(name="*", group=Group("Resources", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class Resources:
    """What the command may use.

    Parameters
    ----------
    threads
        Worker threads. By default, one per core.
    """

    threads: int | None = None

    def apply(self) -> None:
        """Put the limits in force."""
        settings.threads = self.threads
        thread_count()

"""A progress bar that appears only once work has turned out to be long."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, TypeVar

from cellnorm.core.config import settings

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0
_screen = threading.Lock()  # The outermost loop owns the bar.


def track(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Yield `items`, with a bar on a terminal or in a notebook after the first second."""
    items = iter(items)
    if not settings.progress or not _screen.acquire(blocking=False):
        yield from items
        return
    try:
        started = time.monotonic()
        for done, item in enumerate(items, start=1):
            yield item
            if time.monotonic() - started > _PATIENCE_SECONDS and done < total:
                yield from _with_bar(items, done, total, description)
    finally:
        _screen.release()


def _with_bar(items: Iterator[T], done: int, total: int, description: str) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter)
    with Progress(console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task(description, total=total, completed=done)
        for item in items:
            bar.advance(task)
            yield item

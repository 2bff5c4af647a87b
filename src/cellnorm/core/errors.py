"""The errors and warnings that users are meant to read."""

from __future__ import annotations

import inspect
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

_PACKAGE = str(Path(__file__).parents[1])


class InputError(ValueError):
    """The data or options can't be used. The message names the cause and the cure."""


class CellnormWarning(UserWarning):
    """Something about the data that may change how the result should be read."""


def warn(message: str) -> None:
    """Issue a `CellnormWarning` that points at the caller's code."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CellnormWarning, stacklevel=level)


def listing(names: Iterable[object], limit: int = 5) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in names[:limit]) or "none"
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def plural(count: int, noun: str) -> str:
    """Return "1 cell" or "2,700 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

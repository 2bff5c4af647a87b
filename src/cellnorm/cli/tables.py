"""Writing a table that a spreadsheet will open."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cellnorm.core.storage import atomic

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

_FORMULA = r"^([=+\-@\t\r])"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write it whole or not at all. Text that would run as a formula gets a leading apostrophe."""
    with atomic(path) as draft:
        inert = table.reset_index().replace(_FORMULA, r"'\1", regex=True)
        inert.to_csv(draft, index=False, float_format="%.8g")

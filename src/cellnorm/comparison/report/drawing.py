"""Shorthands with which the sections draw and word a comparison."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from cellnorm.comparison.plots.looks import FAINT, largest
from cellnorm.comparison.report.parts import TILE, WIDE, Figure, Image
from cellnorm.figures.style import PALETTE, colour

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    import pandas as pd

    from cellnorm.comparison.result import Comparison


def single(
    plot: Callable[..., Any],
    found: Comparison,
    title: str,
    caption: str,
    size: tuple[float, float] = WIDE,
    **options: Any,
) -> Figure:
    """Draw a figure of one panel."""
    return Figure([Image.of(title, size, partial(plot, found, **options))], caption, title)


def rows(n_rows: int) -> tuple[float, float]:
    """Return the size of a chart with a row for each of `n_rows` things."""
    return WIDE[0], 0.8 + 0.24 * max(n_rows, 2)


def tiles(
    plot: Callable[..., Any],
    found: Comparison,
    methods: Iterable[str],
    size: tuple[float, float] = TILE,
    **options: Any,
) -> list[Image]:
    """Draw a small panel for each method."""
    return [
        Image.of(found.title(method), size, partial(plot, found, method=method, **options))
        for method in methods
    ]


def colour_key(groups: pd.Series[str], limit: int = len(PALETTE)) -> dict[str, str]:
    """Return the colour of each group that a figure shows."""
    shown = largest(groups, limit)
    key = {name: colour(place) for place, name in enumerate(shown.categories)}
    return {**key, "(all others)": FAINT} if shown.isna().any() and limit == len(PALETTE) else key


def spread(found: Comparison, column: str, form: str) -> str:
    """Return a sentence that sets the best method's value among those of the others."""
    values = found.table.loc[found.ranked, column].dropna()
    if values.nunique() < 2:
        return ""
    low, high = values.idxmin(), values.idxmax()
    return (
        f" The methods range from {form.format(values[low])} ({found.title(low)}) to "
        f"{form.format(values[high])} ({found.title(high)})."
    )


def groups_word(found: Comparison) -> str:
    """Return what the common groups of cells are."""
    return "labels" if "label_key" in found.params else "clusters"

"""Plain charts of a few named series: bars, curves, a matrix, and clouds of cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnorm.figures.style import GREY, axes, literal

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import pandas as pd
    from matplotlib.axes import Axes

    from cellnorm.core.block import Array

_LONGEST = 32


@dataclass(frozen=True)
class Look:
    """How a series is drawn wherever it appears. The marker tells it apart without colour."""

    title: str
    colour: str
    marker: str = "o"
    dashed: bool = False


def short(text: object) -> str:
    """Return a user's label as matplotlib can draw it: literal, and of bounded length."""
    shown = str(text)
    return literal(shown if len(shown) <= _LONGEST else f"{shown[:20]}…{shown[-11:]}")


def bars(
    values: pd.Series[float], looks: Mapping[str, Look], label: str, form: str, ax: Axes | None
) -> Axes:
    """Draw one horizontal bar for each series, with its value written as `form`."""
    ax = _rows(values.index, looks, label, ax)
    colours = [looks[name].colour for name in values.index]
    drawn = ax.barh(range(len(values)), values.fillna(0), 0.68, color=colours)
    texts = ["" if np.isnan(value) else form.format(value) for value in values]
    ax.bar_label(drawn, texts, padding=3, fontsize="small")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.margins(x=0.16)
    return ax


def intervals(
    middle: pd.Series[float],
    low: pd.Series[float],
    high: pd.Series[float],
    looks: Mapping[str, Look],
    label: str,
    ax: Axes | None,
) -> Axes:
    """Draw a point and a horizontal range for each series."""
    ax = _rows(middle.index, looks, label, ax)
    for row, name in enumerate(middle.index):
        look = looks[name]
        ax.plot([low[name], high[name]], [row, row], color=look.colour, linewidth=2)
        ax.plot(middle[name], row, look.marker, color=look.colour, markersize=7)
    return ax


def curves(table: pd.DataFrame, looks: Mapping[str, Look], ax: Axes | None) -> Axes:
    """Draw each column against the index, with a legend underneath."""
    ax = axes(ax, (5.5, 4.6))
    lines = []
    for name in table.columns:
        look = looks[name]
        style = "--" if look.dashed else "-"
        lines += ax.plot(
            table.index, table[name], color=look.colour, linestyle=style, linewidth=1.4
        )
        lines[-1].set(marker=look.marker, markersize=4.5)
    legend_below(ax, lines, [looks[name].title for name in table.columns])
    return ax


def legend_below(ax: Axes, handles: Sequence[Any], titles: Sequence[str]) -> None:
    """Put a legend under the label of the horizontal axis."""
    ax.legend(
        handles,
        [short(title) for title in titles],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.5,
        ncols=3 if max(map(len, titles), default=0) < 20 else 2,
        frameon=False,
        fontsize="small",
        columnspacing=1.0,
    )


def matrix(table: pd.DataFrame, titles: Sequence[str], ax: Axes | None) -> Axes:
    """Draw a square table of values up to 1, darker where higher, with each value written in."""
    ax = axes(ax, (5.0, 4.4))
    values, places = table.to_numpy(), np.arange(len(table))
    ax.pcolormesh(places, places, values, cmap="Blues", vmin=0, vmax=1.15, edgecolor="white")
    for (row, column), value in np.ndenumerate(values):
        text, ink = "-" if np.isnan(value) else f"{value:.2f}", "white" if value > 0.7 else "black"
        ax.text(
            column, row, text, ha="center", va="center", color=ink, size="small", in_layout=False
        )
    names = [short(title) for title in titles]
    ax.set_xticks(places, names, rotation=35, ha="right", rotation_mode="anchor")
    ax.set_yticks(places, names)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def cloud(ax: Axes, x: Array, y: Array, **style: Any) -> Any:
    """Scatter cells or genes, smaller where there are more."""
    size = float(np.clip(9000 / max(len(x), 1), 3, 14))
    return ax.scatter(x, y, **{"s": size, "linewidths": 0, "rasterized": True, **style})


def guide(ax: Axes, level: float) -> None:
    """Mark the level that a perfect result would have."""
    ax.axhline(level, color=GREY, linewidth=0.8, linestyle=":", zorder=0)


def log_axis(ax: Axes, *names: str) -> None:
    """Make the axes "x" or "y" logarithmic, with a few ticks in plain numbers."""
    from matplotlib import ticker

    for name in names:
        ax.set(**{f"{name}scale": "log"})
        axis = getattr(ax, f"{name}axis")
        low, high = axis.get_view_interval()
        steps = (1,) if high > 200 * low else (1, 3) if high > 15 * low else (1, 2, 5)
        wide = high > 5 * low
        axis.set_major_locator(ticker.LogLocator(subs=steps) if wide else ticker.MaxNLocator(3))
        axis.set_major_formatter(
            lambda value, _: f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        )
        axis.set_minor_locator(ticker.NullLocator())


def _rows(names: pd.Index[str], looks: Mapping[str, Look], label: str, ax: Axes | None) -> Axes:
    ax = axes(ax, (5.5, 1.0 + 0.3 * len(names)))
    ax.set_yticks(range(len(names)), [short(looks[name].title) for name in names])
    ax.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    return ax

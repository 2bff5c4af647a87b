"""The count-depth plot: a density of gene slopes for each bin of expression."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.figures.style import GREY, axes, literal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_LIMITS = (-2.0, 2.0)
_FINEST = 0.03  # Slopes that tie would otherwise give a spike that flattens the other curves.


def draw_count_depth(
    slopes: pd.DataFrame,
    *,
    normalized: bool,
    title: str | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a table of `median`, `bin` and `slope`, with a line at 0 if `normalized`, else at 1."""
    from matplotlib import colormaps

    ax = axes(ax)
    low, high = slopes["slope"].quantile([0.02, 0.98])
    points = np.linspace(min(low, _LIMITS[0]), max(high, _LIMITS[1]), 400)
    bins = slopes.groupby("bin")
    shades = colormaps["viridis"](np.linspace(0.9, 0.0, len(bins)))
    for (_, genes), shade in zip(bins, shades, strict=True):
        values = genes["slope"].to_numpy()
        spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34)
        width = max(0.9 * spread * len(values) ** -0.2, _FINEST)
        bells = np.exp(-0.5 * ((points[:, None] - values) / width) ** 2)
        label = f"{genes['median'].median():,.4g} ({len(values):,})"
        ax.plot(points, bells.mean(axis=1) / (width * np.sqrt(2 * np.pi)), c=shade, label=label)
    ax.axvline(0 if normalized else 1, color=GREY, linestyle="--", linewidth=1, zorder=0)
    ax.set(xlim=points[[0, -1]], ylim=(0, None), xlabel="Slope on log depth", ylabel="Density")
    if title is not None:
        ax.set_title(literal(title))
    if legend:
        ax.legend(
            title="Median count (genes)",
            loc="upper right" if normalized else "upper left",
            frameon=False,
            fontsize="x-small",
            title_fontsize="x-small",
            alignment="left",
        )
    return ax

"""Cell fractions of bulk samples, and the bulk itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.figures.style import (
    GREY,
    PALETTE,
    axes,
    colour,
    literal,
    name_ticks,
    panels,
    side_legend,
)

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import pandas as pd
    from matplotlib.axes import Axes

_NAMED = 60  # More samples or genes than this go unlabelled.


def stacked(fractions: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw one stacked bar for each row. The columns' name labels the axis."""
    ax = axes(ax, stacked_size(len(fractions)))
    tops, places = fractions.to_numpy().cumsum(axis=1).T, np.arange(len(fractions))
    half = 0.42 if len(fractions) <= _NAMED else 0.5
    # One polygon per type: a rectangle per bar takes seconds for a large cohort.
    edges = (places[:, None] + [-half, -half, half, half]).ravel()
    solid, bands = np.tile([0, 1, 1, 0], len(places)), []
    for i, (low, high) in enumerate(zip([0 * tops[0], *tops], tops, strict=False)):
        style = {"facecolor": colour(i), "edgecolor": "white", "hatch": "//" * (i // len(PALETTE))}
        bounds = low.repeat(4) * solid, high.repeat(4) * solid
        bands.append(ax.fill_between(edges, *bounds, linewidth=0, **style))  # type: ignore[arg-type]
    _name_samples(ax, fractions.index)
    ax.set(ylim=(0, 1), xlim=(-0.6, len(places) - 0.4), ylabel=_label(fractions))
    side_legend(ax, bands[::-1], fractions.columns[::-1])
    return ax


def stacked_size(n_samples: int) -> tuple[float, float]:
    """Return the inches that `stacked` needs."""
    return 3.5 + 0.2 * min(n_samples, _NAMED), 4.2


def against_truth(estimated: pd.DataFrame, known: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw estimated against known fractions, which have the same rows and columns."""
    ax = axes(ax, (5.5, 4.2))
    points = [
        ax.scatter(known[name], estimated[name], s=18, color=colour(i))
        for i, name in enumerate(known)
    ]
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
    error = np.sqrt(np.nanmean((estimated - known).to_numpy() ** 2))
    ax.set(xlabel="Known fraction", ylabel=_label(estimated), title=f"RMSE {error:.3f}")
    side_legend(ax, points, known.columns)
    return ax


def heat_maps(tables: Mapping[str, pd.DataFrame], ax: Sequence[Axes] | None = None) -> list[Axes]:
    """Draw each table of genes x samples as log ratios to each gene's geometric mean."""
    first = next(iter(tables.values()))
    width = 2.5 + 0.1 * min(first.shape[1], _NAMED)
    drawn = panels(ax, len(tables), (width, 2.0 + 0.11 * min(len(first), _NAMED)))
    ratios = []
    for table in tables.values():
        logs = np.log2(table.to_numpy() + 0.01 * table.to_numpy().mean(axis=1, keepdims=True))
        ratios.append(logs - logs.mean(axis=1, keepdims=True))
    limit = np.quantile(np.abs(ratios), 0.98) or 1.0
    for panel, title, values in zip(drawn, tables, ratios, strict=True):
        image = panel.imshow(
            values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
        )
        panel.set(title=title, yticks=[])
        _name_samples(panel, first.columns)
    if len(first) <= _NAMED:
        drawn[0].set_yticks(range(len(first)), map(literal, first.index), fontsize="x-small")
    drawn[-1].figure.colorbar(image, ax=drawn[-1], label="log2 ratio to the gene's mean")
    return drawn


def _name_samples(ax: Axes, samples: pd.Index) -> None:
    if len(samples) <= _NAMED:
        name_ticks(ax, samples)
    else:
        ax.set_xlabel("Sample")


def _label(fractions: pd.DataFrame) -> str:
    text = str(fractions.columns.name)
    return text[0].upper() + text[1:].replace(" (", "\n(")

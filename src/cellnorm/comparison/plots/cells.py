"""Figures of the cells under one method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from cellnorm.comparison.plots.looks import FAINT, NEUTRAL, chosen, largest, looks
from cellnorm.core.errors import InputError
from cellnorm.figures import charts
from cellnorm.figures.sizes import gene_by_type
from cellnorm.figures.style import GREY, axes, colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cellnorm.comparison.result import Comparison

DEPTH_COLOURS = "viridis"
MOST_SAMPLES = 8
_MOST_ROWS = 30


def method_embedding(
    comparison: Comparison,
    method: str | None = None,
    color: Literal["depth", "label", "sample"] = "depth",
    *,
    components: tuple[int, int] = (1, 2),
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw two principal components of a method, by default the best.

    Without labels, `color="label"` shows the best method's clusters.
    """
    method = chosen(comparison, method)
    scores = comparison.embeddings[method]
    if not all(1 <= component <= scores.shape[1] for component in components):
        raise InputError(f"`components` must be from 1 to {scores.shape[1]}, not {components}.")
    order = np.random.default_rng(0).permutation(len(scores))  # So that no group hides another.
    x, y = (scores[order, component - 1] for component in components)
    groups = None if color == "depth" else largest(_groups(comparison, color))
    ax = axes(ax, (5.0, 4.4))
    if groups is None:
        low, high = depth_range(comparison)
        depths = comparison.cells.totals[order]
        points = charts.cloud(
            ax, x, y, c=depths, cmap=DEPTH_COLOURS, norm="log", vmin=low, vmax=high
        )
        if legend:
            ax.figure.colorbar(points, ax=ax, label="Total count", shrink=0.7)
    else:
        from matplotlib.colors import to_rgba_array

        colours = [*map(colour, range(len(groups.categories))), FAINT]
        charts.cloud(ax, x, y, c=to_rgba_array(colours)[groups.codes[order]])
        if legend:
            handles = [ax.scatter([], [], color=shade) for shade in colours[:-1]]
            charts.legend_below(ax, handles, list(groups.categories))
    ax.set(xticks=[], yticks=[], xlabel=f"PC{components[0]}", ylabel=f"PC{components[1]}")
    ax.set_title(charts.short(comparison.title(method)))
    return ax


def cell_totals(
    comparison: Comparison, method: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the cells' totals before (grey) and after a method, each over its median."""
    method = chosen(comparison, method)
    before, after = comparison.cells.totals, comparison.by_cell.loc[method, "total"].to_numpy()
    if np.isnan(after).all():
        raise InputError(f"{method} gives residuals, which have no total. Choose another method.")
    ax = axes(ax, (4.0, 3.0))
    folds = [
        np.log(totals[totals > 0] / np.median(totals[totals > 0])) for totals in (before, after)
    ]
    reach = max(np.quantile(np.abs(folds[0]), 0.995), np.log(2.5))
    edges = np.linspace(-reach, reach, 42)
    for fold, shade in zip(folds, [FAINT, looks(comparison)[method].colour], strict=True):
        heights = np.histogram(np.clip(fold, -reach, reach), edges)[0]
        ax.stairs(heights / heights.max(), np.exp(edges), fill=True, color=shade, alpha=0.8)
    ax.set(yticks=[], xlabel="Total, over the median", title=charts.short(comparison.title(method)))
    ax.spines["left"].set_visible(False)
    charts.log_axis(ax, "x")
    return ax


def depth_by_group(
    comparison: Comparison, by: Literal["label", "sample"] = "label", *, ax: Axes | None = None
) -> Axes:
    """Draw the median and the middle 80% of the totals in each label or sample."""
    groups = largest(_groups(comparison, by), _MOST_ROWS)
    totals = pd.Series(comparison.cells.totals).groupby(groups, observed=True)
    low, middle, high = (totals.quantile(share) for share in (0.1, 0.5, 0.9))
    plain = {name: charts.Look(name, NEUTRAL) for name in middle.index}
    ax = charts.intervals(middle.sort_values(ascending=False), low, high, plain, "Total count", ax)
    ax.axvline(np.median(comparison.cells.totals), color=GREY, linewidth=0.8, linestyle=":")
    charts.log_axis(ax, "x")
    return ax


def gene_under_method(
    comparison: Comparison,
    gene: str,
    method: str | None = None,
    *,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a gene's mean by label and sample. The method "no_normalization" shows its counts."""
    method = chosen(comparison, method)
    values = {comparison.title(method): comparison.gene(gene)[method].to_numpy()}
    types = largest(comparison.groups)
    samples = pd.Categorical(np.full(len(types), ""))
    if comparison.samples is not None:
        samples = largest(comparison.samples, MOST_SAMPLES)
    (ax,) = gene_by_type(gene, values, types, samples, [axes(ax)])
    if len(samples.categories) == 1:
        for bar in ax.patches:
            bar.set_facecolor(looks(comparison)[method].colour)
    ax.tick_params(
        axis="x", labelsize="small", labelrotation=45 if len(types.categories) < 9 else 60
    )
    if not legend and (drawn := ax.get_legend()):
        drawn.remove()
    return ax


def depth_range(comparison: Comparison) -> tuple[float, float]:
    """Return the totals at the two ends of the colour scale."""
    low, high = np.quantile(comparison.cells.totals, [0.02, 0.98])
    return low, max(high, 1.01 * low)


def _groups(comparison: Comparison, kind: str) -> pd.Series[str]:
    if kind not in ("label", "sample"):
        raise InputError(f"Cells are grouped by 'label' or 'sample', not by {kind!r}.")
    groups = comparison.groups if kind == "label" else comparison.samples
    if groups is None:
        raise InputError("This figure needs a comparison that was given `sample_key`.")
    return groups

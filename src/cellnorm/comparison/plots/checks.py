"""Figures of the checks that look inside particular fits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.comparison.plots.looks import FAINT, NEUTRAL, chosen, looks, made, method_colour
from cellnorm.comparison.regression import SLOPE_RANGE
from cellnorm.core.errors import InputError, listing
from cellnorm.figures import charts
from cellnorm.figures.count_depth import draw_count_depth
from cellnorm.figures.sizes import marker_flips
from cellnorm.figures.style import GREY, axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from cellnorm.comparison.result import Comparison


def size_factors(
    comparison: Comparison, method: str, against: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a method's size factors against another's or, by default, against the cells' totals."""
    factors = made(comparison, "size_factors", comparison.checks.size_factors)
    if absent := [name for name in (method, against) if name and name not in factors]:
        raise InputError(
            f"{listing(absent)} has no size factors here. These have: {listing(factors, 30)}."
        )
    totals = comparison.cells.totals
    x = factors[against].to_numpy() if against else totals / np.exp(np.log(totals).mean())
    y = factors[method].to_numpy()
    ax = axes(ax, (4.0, 4.0))
    charts.cloud(ax, x, y, color=looks(comparison)[method].colour, alpha=0.7)
    ends = min(x.min(), y.min()) / 1.1, max(x.max(), y.max()) * 1.1
    ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlim=ends, ylim=ends, ylabel="Size factor", title=charts.short(comparison.title(method)))
    ax.set_xlabel(charts.short(comparison.title(against)) if against else "Total count, centred")
    charts.log_axis(ax, "x", "y")
    return ax


def dominant_genes(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each dominant gene's share of a cell's total, from its mean (point) to its largest."""
    genes = comparison.checks.dominance.genes
    table = genes.reset_index(drop=True)  # Names may repeat.
    plain = {
        row: charts.Look(name, NEUTRAL) for row, name in zip(table.index, genes.index, strict=True)
    }
    mean, label = table["mean_share"], "Share of a cell's total"
    ax = charts.intervals(mean, mean, table["largest_share"], plain, label, ax)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(_percent)
    return ax


def dominant_gene_effect(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw how far the factors move without the dominant genes: median and middle 90% of cells."""
    made(comparison, "size_factors", comparison.checks.size_factors)
    return _changes(comparison.checks.dominance.changes, looks(comparison), ax)


def pool_stability(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw how far scran's factors move under other settings: median and middle 90% of cells."""
    pools = made(comparison, "pools", comparison.checks.pools)
    shade = looks(comparison)[pools.method].colour
    return _changes(pools.changes, {name: charts.Look(name, shade) for name in pools.changes}, ax)


def free_slopes(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each gene's own slope on depth against its mean count, and the regularized slope."""
    genes = made(comparison, "slopes", comparison.checks.slopes).genes.sort_values("mean_count")
    ax = axes(ax, (5.5, 4.6))
    x, y = genes["mean_count"].to_numpy(), genes["slope"].clip(-2, 4).to_numpy()
    kinds = {"Gene": (~genes["extreme"], FAINT), "Extreme": (genes["extreme"], NEUTRAL)}
    handles = [charts.cloud(ax, x[own], y[own], color=shade, s=7) for own, shade in kinds.values()]
    handles += ax.plot(x, genes["regularized_slope"], color=method_colour("sctransform"), lw=2)
    for level in (1, *SLOPE_RANGE):
        charts.guide(ax, level)
    ax.set(xlabel="Mean count of the gene", ylabel="Slope on log depth")
    charts.legend_below(ax, handles, [*kinds, "Regularized"])
    charts.log_axis(ax, "x")
    return ax


def residuals_by_depth(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the mean residual of the free-slope fit against depth. Flat at 0 is a good fit."""
    table = made(comparison, "slopes", comparison.checks.slopes).residuals
    shades = zip(table.columns, ("#88B5DD", "#3A74B0", "#14305C"), "os^", strict=False)
    ax = charts.curves(
        table, {name: charts.Look(name, shade, mark) for name, shade, mark in shades}, ax
    )
    reach = max(0.5, 1.1 * np.nanmax(table.abs()))
    ax.set(xlabel="Total count of the cell", ylabel="Mean residual", ylim=(-reach, reach))
    charts.log_axis(ax, "x")
    charts.guide(ax, 0)
    return ax


def method_count_depth(
    comparison: Comparison,
    method: str | None = None,
    *,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the count-depth plot under a method. "no_normalization" shows that of the counts."""
    slopes = made(comparison, "count_depth", comparison.checks.count_depth)
    method = chosen(comparison, method)
    if method not in slopes:
        raise InputError(f"There is a count-depth plot for {listing(slopes, 30)}, not {method!r}.")
    normalized = not comparison.candidates[method].is_control
    title = comparison.title(method)
    return draw_count_depth(
        slopes[method], normalized=normalized, title=title, legend=legend, ax=ax
    )


def scaling_dependent_markers(
    comparison: Comparison, n_genes: int = 12, *, ax: Axes | None = None
) -> Axes:
    """Draw the genes that order two groups oppositely under CP10K and CLTS, clearest first."""
    flips = made(comparison, "marker_flips", comparison.checks.marker_flips)
    return marker_flips(flips, n_genes, ax, colours=[*map(method_colour, ("shifted_log", "clts"))])


def _changes(changes: pd.DataFrame, shown: dict[str, charts.Look], ax: Axes | None) -> Axes:
    low, middle, high = (changes.quantile(share) - 1 for share in (0.05, 0.5, 0.95))
    ax = charts.intervals(middle, low, high, shown, "Change in a cell's factor", ax)
    reach = 1.1 * max(0.1, *low.abs(), *high.abs(), 0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlim(-reach, reach)
    ax.locator_params(axis="x", nbins=5)
    ax.xaxis.set_major_formatter(_percent)
    return ax


def _percent(share: float, _: float) -> str:
    return f"{100 * share:.3g}%"

"""Figures that set all the methods side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from cellnorm.comparison.plots.looks import looks, made
from cellnorm.core.errors import InputError, listing
from cellnorm.figures import charts
from cellnorm.figures.style import GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cellnorm.comparison.result import Comparison

Agreement = Literal["clusters", "neighbours", "variable_genes", "markers", "size_factors"]


def method_scores(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out score of each method and control. Higher is better."""
    return _column(comparison, "score", "Held-out score", "{:.3f}", ax)


def score_gaps(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each method's gap to the best. A method whose line reaches 0 is tied with it."""
    rows = comparison.table.loc[comparison.ranked]
    gap, margin, label = -rows["gap"], rows["margin"], "Score, less that of the best method"
    ax = charts.intervals(gap, gap - margin, gap + margin, looks(comparison), label, ax)
    ax.locator_params(axis="x", nbins=5)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    return ax


def consistency(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the share of neighbours found in both halves of the molecules. Depth raises it too."""
    return _column(comparison, "consistency", "Neighbours found in both halves", "{:.0%}", ax)


def depth_in_embedding(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the share of log depth that the components explain within groups. Lower is better."""
    label = "Variance of log depth explained"
    return _column(comparison, "depth_in_embedding", label, "{:.0%}", ax)


def false_differences(
    comparison: Comparison, test: Literal["wilcoxon", "t"] = "wilcoxon", *, ax: Axes | None = None
) -> Axes:
    """Draw how many genes a test calls between halves of the cells that differ only in depth."""
    if test not in ("wilcoxon", "t"):
        raise InputError(f"`test` must be 'wilcoxon' or 't', not {test!r}.")
    column, name = (
        ("false_differences_t", "t-test") if test == "t" else ("false_differences", "Wilcoxon test")
    )
    return _column(comparison, column, f"Genes falsely called, {name}", "{:,.0f}", ax)


def label_purity(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the share of a cell's neighbours that carry its label. Higher is better."""
    _require(comparison, "label_key")
    return _column(comparison, "label_purity", "Neighbours with the same label", "{:.1%}", ax)


def sample_mixing(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw how well the samples mix among neighbours, from 0 (apart) to 1 (as by chance)."""
    _require(comparison, "sample_key")
    return _column(comparison, "sample_mixing", "Mixing of the samples", "{:.2f}", ax)


def gene_depth_correlation(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the genes' median correlation with log depth within groups, by abundance."""
    ax = charts.curves(comparison.gene_depth, looks(comparison), ax)
    ax.set(xlabel="Mean count of the gene", ylabel="Correlation with log depth")
    charts.log_axis(ax, "x")
    charts.guide(ax, 0)
    return ax


def variance_by_depth(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the share of the abundant genes' variance in each fifth of the cells. Flat is ideal."""
    shares = comparison.variance_by_depth
    ax = charts.curves(shares, looks(comparison), ax)
    ax.set(xlabel="Fifths of the cells, by depth", ylabel="Share of the variance")
    ax.set_xticks(shares.index, ["Shallowest", *map(str, shares.index[1:-1]), "Deepest"])
    ax.yaxis.set_major_formatter("{x:.0%}")
    charts.guide(ax, 1 / len(shares))
    return ax


def mean_variance(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the genes' variance against their mean count. A flat line is a stable variance."""
    ax = charts.curves(comparison.mean_variance, looks(comparison), ax)
    ax.set(xlabel="Mean count of the gene", ylabel="Variance, over the median gene's")
    charts.log_axis(ax, "x", "y")
    charts.guide(ax, 1)
    return ax


def method_agreement(
    comparison: Comparison, on: Agreement = "clusters", *, ax: Axes | None = None
) -> Axes:
    """Draw how far each pair of methods agrees, from 0 (not at all) to 1."""
    if on == "size_factors":
        table = made(comparison, on, comparison.checks.factor_correlation)
    elif on in comparison.agreement:
        table = comparison.agreement[on].loc[comparison.ranked, comparison.ranked]
    else:
        choices = listing([*comparison.agreement, "size_factors"])
        raise InputError(f"`on` must be one of {choices}, not {on!r}.")
    return charts.matrix(table, [comparison.title(name) for name in table.index], ax)


def _column(comparison: Comparison, column: str, label: str, form: str, ax: Axes | None) -> Axes:
    values = comparison.table.loc[list(comparison.models), column]
    ax = charts.bars(values, looks(comparison), label, form, ax)
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)
    return ax


def _require(comparison: Comparison, key: str) -> None:
    if key not in comparison.params:
        raise InputError(f"This figure needs a comparison that was given `{key}`.")

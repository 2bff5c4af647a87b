"""The figures of BASiCS, from plain tables and draws."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cellnorm.figures.style import GREY, axes, colour, literal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from cellnorm.core.block import Array

_PALE = "#D4D4D4"
_MANY = 2000  # Points, beyond which they are smaller, and a bitmap in vector files.


def draw_trend(genes: pd.DataFrame, trend: pd.DataFrame | None, ax: Axes | None = None) -> Axes:
    """Draw `delta` against `mu`, with the trend's `delta`, `lower` and `upper` at its `mu`."""
    ax = axes(ax)
    _points(ax, genes["mu"], genes["delta"], len(genes), GREY, "Genes")
    if trend is not None:
        ax.plot(trend["mu"], trend["delta"], color=colour(0), label="Trend")
        band = trend["mu"], trend["lower"], trend["upper"]
        ax.fill_between(*band, color=colour(0), alpha=0.25, linewidth=0, label="95% interval")
        _legend(ax)
    ax.set(xscale="log", yscale="log", xlabel="Mean expression", ylabel="Over-dispersion")
    return ax


def draw_variable_genes(
    table: pd.DataFrame, cuts: list[float], n_labels: int, ax: Axes | None = None
) -> Axes:
    """Draw the quantity that was cut against `mu`, coloured by call."""
    ax = axes(ax)
    column = "epsilon" if "epsilon" in table else "biological_share"
    high, low = table["highly_variable"], table["lowly_variable"]
    kinds = (
        ("Neither", ~high & ~low & table[column].notna(), GREY),
        ("Highly variable", high, colour(1)),
        ("Lowly variable", low, colour(0)),
    )
    _classes(ax, table["mu"], table[column], kinds)
    for cut in cuts:
        ax.axhline(cut, color=GREY, linestyle="--", linewidth=1)
    title = "Residual over-dispersion" if column == "epsilon" else "Biological share of variance"
    ax.set(xscale="log", xlabel="Mean expression", ylabel=title)
    top = table[high.to_numpy()].nlargest(n_labels, column)
    _names(ax, top["mu"], top[column])
    return ax


def draw_volcano(
    table: pd.DataFrame, test: str, limits: dict[str, float] | None, ax: Axes | None = None
) -> Axes:
    """Draw one pair's probabilities against the changes. `limits` is the test's calibration."""
    ax = axes(ax)
    first, second = table["group_1"].iloc[0], table["group_2"].iloc[0]
    result, probability = table[f"{test}_result"], table[f"{test}_probability"]
    change = table["residual_difference" if test == "residual" else f"{test}_log2_fold_change"]
    kinds = (
        ("Excluded", ~result.isin(["NoDiff", f"{first}+", f"{second}+"]), _PALE),
        ("No difference", result == "NoDiff", GREY),
        (f"Higher in {literal(first)}", result == f"{first}+", colour(1)),
        (f"Higher in {literal(second)}", result == f"{second}+", colour(0)),
    )
    _classes(ax, change, probability, kinds)
    if limits is not None:
        ax.axhline(limits["threshold"], color=GREY, linestyle="--", linewidth=1)
        for side in (-1, 1):
            ax.axvline(side * limits["tolerance"], color=GREY, linestyle=":", linewidth=1)
    measure = {
        "mean": "log2 fold change in mean",
        "dispersion": "log2 fold change in over-dispersion",
        "residual": "Difference in residual over-dispersion",
    }[test]
    ax.set(ylabel="Posterior probability", ylim=(-0.03, 1.03))
    ax.set_xlabel(f"{measure}, {literal(first)} against {literal(second)}")
    return ax


def draw_traces(draws: Array, labels: list[str], parameter: str, ax: Axes | None = None) -> Axes:
    """Draw each column of `draws` against the sweep."""
    ax = axes(ax, (6.5, 4.0))
    sweeps = np.arange(1, len(draws) + 1)
    lines = [ax.plot(sweeps, d, color=colour(i), linewidth=0.6)[0] for i, d in enumerate(draws.T)]
    scale = "linear" if parameter in ("epsilon", "beta") else "log"
    ax.set(xlabel="Sweep after the warm-up", ylabel=parameter, yscale=scale, xlim=sweeps[[0, -1]])
    _legend(ax, lines, [literal(label) for label in labels])
    return ax


def _points(ax: Axes, x: pd.Series, y: pd.Series, n_all: int, shade: str, label: str) -> None:
    many = n_all > _MANY
    ax.scatter(x, y, s=4 if many else 10, c=shade, linewidths=0, label=label, rasterized=many)


def _classes(
    ax: Axes, x: pd.Series, y: pd.Series, kinds: tuple[tuple[str, pd.Series, str], ...]
) -> None:
    for label, mask, shade in kinds:
        kept = mask.to_numpy()
        _points(ax, x[kept], y[kept], len(x), shade, f"{label} ({kept.sum():,})")
    _legend(ax)


def _names(ax: Axes, x: pd.Series, y: pd.Series) -> None:
    """Name points in order, skipping those whose name would cover an earlier one."""
    ax.autoscale_view()
    taken: list[Any] = []
    for name, point in zip(x.index, zip(x, y, strict=True), strict=True):
        text = ax.annotate(
            literal(name), point, (3, 2), textcoords="offset points", fontsize="x-small"
        )
        if (box := text.get_window_extent()).count_overlaps(taken):
            text.remove()
        else:
            taken.append(box)


def _legend(ax: Axes, *entries: list[Any]) -> None:
    ax.legend(
        *entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small"
    )

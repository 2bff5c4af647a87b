"""Cell sizes by type and sample, and what keeping them does to genes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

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

    from matplotlib.axes import Axes

    from cellnorm.core.block import Array


def gene_by_type(
    gene: str,
    values: Mapping[str, Array],
    types: pd.Categorical,
    samples: pd.Categorical,
    ax: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw a gene's mean and standard error by type and sample, one panel for each of `values`."""
    drawn = panels(ax, len(values), (_width(types), 3.8))
    for panel, (title, column) in zip(drawn, values.items(), strict=True):
        grouped = pd.Series(column).groupby([samples, types], observed=False)
        means, errors = grouped.mean().unstack(), grouped.sem().unstack()
        places, width = _dodged(*means.shape)
        bars = [
            panel.bar(at, means.iloc[i], width, yerr=errors.iloc[i], color=colour(i), ecolor=GREY)
            for i, at in enumerate(places)
        ]
        panel.set_title(literal(title))
        name_ticks(panel, types.categories)
    drawn[0].set_ylabel(f"Mean of {literal(gene)}")
    side_legend(drawn[-1], bars, samples.categories)
    return drawn


def cell_sizes(
    totals: Mapping[str, Array],
    types: pd.Categorical,
    samples: pd.Categorical,
    ax: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw the median, quartiles and middle 90% of the cells' totals by type and sample."""
    drawn = panels(ax, len(totals), (_width(types), 3.8))
    places, width = _dodged(len(samples.categories), len(types.categories))
    for panel, (title, column) in zip(drawn, totals.items(), strict=True):
        grouped = pd.Series(column).where(column > 0).groupby([samples, types], observed=False)
        levels = grouped.quantile([0.05, 0.25, 0.5, 0.75, 0.95]).to_numpy()
        boxes = []
        for i, (at, own) in enumerate(zip(places, levels.reshape(*places.shape, 5), strict=True)):
            low, first, median, third, high = own.T
            panel.vlines(at, low, high, color=colour(i), linewidth=0.8)
            boxes.append(panel.bar(at, third - first, 0.9 * width, first, color=colour(i)))
            panel.hlines(median, at - width / 2, at + width / 2, color="white", linewidth=1.2)
        panel.set(title=title, yscale="log")
        name_ticks(panel, types.categories)
    _same_height(drawn)
    drawn[0].set_ylabel("Total of a cell")
    side_legend(drawn[-1], boxes, samples.categories)
    return drawn


def type_sizes(
    tables: Mapping[str, pd.DataFrame], baseline: str, ax: Sequence[Axes] | None = None
) -> list[Axes]:
    """Draw each type's mean total in each sample against the baseline's (samples x types)."""
    drawn = panels(ax, len(tables), (3.8, 3.8))
    for panel, (title, table) in zip(drawn, tables.items(), strict=True):
        points = [
            panel.scatter(table.loc[baseline], row, s=22, color=colour(i))
            for i, (_, row) in enumerate(table.iterrows())
        ]
        panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
        panel.set(title=title, xlabel=f"Mean total of a type in {literal(baseline)}")
    _same_height(drawn)
    drawn[0].set_ylabel("Mean total in each sample")
    side_legend(drawn[-1], points, table.index)
    return drawn


def marker_flips(
    table: pd.DataFrame,
    n_genes: int = 20,
    ax: Axes | None = None,
    colours: Sequence[str] = PALETTE[:2],
) -> Axes:
    """Draw the first genes of a table of flips: each one's fold change under both scalings."""
    table = table.head(n_genes)
    ax = axes(ax, (7.0, 1.5 + 0.25 * len(table)))
    rows, folds = np.arange(len(table)), table[["log2_fold_cp10k", "log2_fold_clts"]].to_numpy().T
    ax.hlines(rows, *folds, color=GREY, linewidth=0.8, zorder=0)
    points = [ax.scatter(fold, rows, color=c) for fold, c in zip(folds, colours, strict=True)]
    pairs = zip(table.index, table["higher_cp10k"], table["higher_clts"], strict=True)
    ax.set_yticks(rows, [literal(f"{gene}: {a} / {b}") for gene, a, b in pairs])
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(xlabel="log2 ratio of the two types' means", ylim=(max(len(table), 1), -1))
    ax.set_title("Genes that change direction" if len(table) else "No gene changes direction")
    side_legend(ax, points, ["CP10K", "CLTS"])
    return ax


def _width(types: pd.Categorical) -> float:
    return max(3.0, 0.36 * len(types.categories))


def _dodged(n_samples: int, n_types: int) -> tuple[Array, float]:
    """Return samples x types positions, and the width of each."""
    width = 0.8 / n_samples
    return np.arange(n_types) + width * (np.arange(n_samples)[:, None] - (n_samples - 1) / 2), width


def _same_height(drawn: Sequence[Axes]) -> None:
    low, high = np.array([ax.get_ylim() for ax in drawn]).T
    for ax in drawn:
        ax.set_ylim(low.min(), high.max())

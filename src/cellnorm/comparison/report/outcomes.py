"""The sections on what each method does to the cells and genes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.comparison.candidates import UNNORMALIZED
from cellnorm.comparison.genes import N_ABUNDANT, N_MARKERS
from cellnorm.comparison.plots import cells as cell_plots
from cellnorm.comparison.plots import checks as check_plots
from cellnorm.comparison.plots import methods as plots
from cellnorm.comparison.report.drawing import colour_key, groups_word, rows, single, spread, tiles
from cellnorm.comparison.report.parts import WIDE, Figure, Section, Table, written
from cellnorm.core.errors import plural

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.comparison.result import Comparison

CURVES, MATRIX = (WIDE[0], 4.2), (WIDE[0], 3.9)


def cells(found: Comparison) -> Section:
    """Show the embeddings, and the totals before and after."""
    from matplotlib import colormaps, colors

    shades = [colors.to_hex(c) for c in colormaps[cell_plots.DEPTH_COLOURS](np.linspace(0, 1, 7))]
    low, high = cell_plots.depth_range(found)
    totals = found.by_cell["total"].groupby(level="method", sort=False)
    scaled = [name for name in found.ranked if totals.count()[name]]
    embedding, word = cell_plots.method_embedding, groups_word(found)
    parts = [
        Figure(
            tiles(embedding, found, found.models, color="label", legend=False),
            "Each point is a cell on the first two components, where groups of one colour should "
            "stand together; those that overlap may still part on later components.",
            "Embeddings by label"
            if word == "labels"
            else "Embeddings by the best method's clusters",
            key=colour_key(found.groups),
        ),
        Figure(
            tiles(embedding, found, found.models, color="depth", legend=False),
            "A smooth run of colour inside one group of cells means that depth still shapes it.",
            "Embeddings by depth",
            scale=(f"{low:,.0f} counts", f"{high:,.0f}", shades),
        ),
        Figure(
            tiles(cell_plots.cell_totals, found, scaled, (2.35, 1.8)),
            "Grey is before and colour is after, each drawn to the same height: narrower is not "
            "better, since cells do differ in size.",
            "Totals before and after (residuals have none)",
        ),
    ]
    low, high = np.quantile(found.cells.totals, [0.05, 0.95])
    answer = f"Before normalization, nine in ten cells have from {low:,.0f} to {high:,.0f} counts."
    return Section("cells", "Cells", "What did it do to my cells?", answer, parts)


def labels(found: Comparison) -> Section:
    """Show neighbour purity, overall and by label, and the mixing of samples."""
    table, size = found.table, rows(len(found.models))
    answer, parts = "", list[Figure | Table]()
    if found.by_label is not None:
        answer = (
            f"Under {found.title(found.best)}, {table['label_purity'].iloc[0]:.1%} of a cell's "
            f"neighbours carry its label.{spread(found, 'label_purity', '{:.1%}')} "
        )
        if told := [name for name in found.ranked if table["used_labels"][name]]:
            answer += (
                f"{found.titles(told)} had the labels when fitting, which may flatter it here. "
            )
        caption = "Higher is better, but labels that were made with one method favour that method."
        parts.append(single(plots.label_purity, found, "Labels kept", caption, size))
    if found.samples is not None and table["sample_mixing"].notna().any():
        answer += (
            f"The samples' mixing under {found.title(found.best)} is "
            f"{table['sample_mixing'].iloc[0]:.2f}, where 0 is apart and 1 is fully mixed."
        )
        scope = "within each label" if found.by_label is not None else "over all cells"
        caption = (
            f"1 means that samples mix as by chance {scope}; low is right where they truly differ, "
            "and shuffling mixes them best of all."
        )
        parts.append(single(plots.sample_mixing, found, "Samples mixed", caption, size))
    elif found.samples is not None:
        answer += "Mixing can't be measured, as no group of cells spans two samples."
    if found.by_label is not None:
        parts.append(_per_label(found))
    answer = answer or "Not checked: give `label_key` or `sample_key` (--label-key, --sample-key)."
    return Section("labels", "Labels", "Are my labels kept, and my samples mixed?", answer, parts)


def depth(found: Comparison) -> Section:
    """Show how much depth the components hold."""
    shares = found.table["depth_in_embedding"]
    answer = "Not measured: the cells have equal totals, or the groups are too small."
    if shares.notna().any():
        answer = (
            f"Within the {groups_word(found)}, the components of {found.title(found.best)} explain "
            f"{shares.iloc[0]:.0%} of the variance in log depth, against "
            f"{shares[UNNORMALIZED]:.0%} for raw counts."
            f"{spread(found, 'depth_in_embedding', '{:.0%}')}"
        )
    size = rows(len(found.models))
    parts = [
        single(
            plots.depth_in_embedding,
            found,
            "Depth in the components",
            "Lower is better up to a point: cell size is partly biology, and shuffling reaches "
            "zero by erasing everything.",
            size,
        ),
        single(
            plots.consistency,
            found,
            "Neighbours that repeat",
            "This is how often two halves of the molecules give the same neighbours; it plays no "
            "part in the ranking, because leaving depth in raises it too.",
            size,
        ),
    ]
    return Section("depth", "Depth", "Is depth still in my embedding?", answer, parts)


def genes(found: Comparison) -> Section:
    """Show what ties genes to depth."""
    correlations = found.table["gene_depth_correlation"]
    answer = (
        f"Within the {groups_word(found)}, the median correlation of the {N_ABUNDANT} most "
        "abundant genes with log depth is "
        f"{written(correlations.iloc[0], '{:.2f}')} under {found.title(found.best)}, and "
        f"{written(correlations[UNNORMALIZED], '{:.2f}')} in raw counts."
        f"{spread(found, 'gene_depth_correlation', '{:.2f}')}"
    )
    parts = [
        single(
            plots.gene_depth_correlation,
            found,
            "Correlation with depth",
            "A line near zero means that genes of that abundance no longer follow depth.",
            CURVES,
        ),
        single(
            plots.variance_by_depth,
            found,
            "Variance by depth",
            "A flat line means that shallow and deep cells weigh equally in the abundant genes.",
            CURVES,
        ),
    ]
    if slopes := found.checks.count_depth:
        order = sorted(slopes, key=lambda name: name != UNNORMALIZED)
        caption = (
            "Each curve is the slopes of genes of like abundance, zeros aside: they should sit "
            "together at 1 in raw counts, and at 0 afterwards."
        )
        images = tiles(check_plots.method_count_depth, found, order, legend=False)
        scale = ("rare genes", "abundant", ["#bddf26", "#35b779", "#26828e", "#3e4989", "#440154"])
        parts.append(Figure(images, caption, "Count-depth slopes", scale=scale))
    return Section("genes", "Genes", "Are abundant genes still tied to depth?", answer, parts)


def variance(found: Comparison) -> Section:
    """Show variance against mean."""
    folds = [
        written(10 ** found.table["variance_slope"][name], "{:.1f}")
        for name in (found.best, UNNORMALIZED)
    ]
    answer = (
        f"A gene with ten times the counts has {folds[0]} times the variance under "
        f"{found.title(found.best)}, and {folds[1]} times in raw counts. A stable variance gives 1."
    )
    caption = "The flatter the line, the less abundant genes outweigh rare ones in an embedding."
    figure = single(plots.mean_variance, found, "Variance against mean", caption, CURVES)
    return Section("variance", "Variance", "Is the variance stable?", answer, [figure])


def false_differences(found: Comparison) -> Section:
    """Show the genes that are called after thinning."""
    top, size = found.table.iloc[0], rows(len(found.models))
    answer = (
        "A random half of the cells lost half of their molecules, so every gene called between the "
        f"halves is false. Of {plural(len(found.by_gene.loc[found.best]), 'gene')} tested under "
        f"{found.title(found.best)}, Wilcoxon's test calls {top['false_differences']:,.0f} and the "
        f"t-test {top['false_differences_t']:,.0f}, at a false discovery rate of 5%."
    )
    captions = {
        "wilcoxon": "Fewer is better; ranks mislead most on residuals, where every zero takes a "
        "value that depends on depth.",
        "t": "Fewer is better, but a method that erases real differences also finds no false ones.",
    }
    parts = [
        single(plots.false_differences, found, title, captions[test], size, test=test)
        for test, title in (("wilcoxon", "Wilcoxon test"), ("t", "t-test"))
    ]
    return Section("false", "False calls", "Will I find false differences?", answer, parts)


def agreement(found: Comparison) -> Section:
    """Show the pairwise agreement of the methods."""
    question = "Do the methods agree?"
    if len(found.ranked) < 2:
        return Section("agreement", "Agreement", question, "Only one method was compared.")
    own = {on: table.loc[found.best, found.ranked[1:]] for on, table in found.agreement.items()}
    answer = (
        f"The median other method shares {own['variable_genes'].median():.0%} of its variable "
        f"genes and {written(own['markers'].dropna().median(), '{:.0%}')} of its top markers with "
        f"{found.title(found.best)}, and their clusters agree at {own['clusters'].median():.2f}, "
        "where 1 is identical. Trust most the findings that hold under several methods."
    )
    captions = {
        "clusters": "The adjusted Rand index of Leiden clusters is 1 if they are the same, and 0 "
        "by chance.",
        "neighbours": "Each number is the share of a cell's neighbours that both methods find.",
        "variable_genes": "Each number is the share of variable genes that both methods choose.",
        "markers": f"Each number is the share of the top {N_MARKERS} markers of the "
        f"{groups_word(found)} that both methods list.",
    }
    parts = [
        single(
            plots.method_agreement, found, on.replace("_", " ").capitalize(), text, MATRIX, on=on
        )
        for on, text in captions.items()
    ]
    return Section("agreement", "Agreement", question, answer, parts)


def chosen_genes(found: Comparison, names: Sequence[str]) -> Section:
    """Show genes by label and sample under each method."""
    answer = "Each gene is shown as raw counts, and then under each method."
    if not names:
        flips = found.checks.marker_flips
        flipped = [] if flips is None else flips.index[flips["top_flips"]]
        markers = found.markers["gene"][found.markers["method"] == found.best]
        names = [*flipped, *markers, *found.checks.dominance.genes.index][:1]
        answer = (
            f"{names[0]} is shown as an example. Choose your own with `genes` in `to_html` "
            "(--genes)."
        )
    methods = [UNNORMALIZED, *found.ranked]
    several = found.samples is not None and found.samples.nunique() > 1
    key = colour_key(found.samples, cell_plots.MOST_SAMPLES) if several else {}
    caption = (
        f"Bars are means with their standard errors; if the {groups_word(found)} change order "
        "between panels, a claim about this gene depends on the method."
    )
    plot = cell_plots.gene_under_method
    parts = [
        Figure(tiles(plot, found, methods, (3.4, 3.0), gene=gene, legend=False), caption, gene, key)
        for gene in names
    ]
    return Section("gene", "One gene", "What happened to this gene?", answer, parts)


def _per_label(found: Comparison) -> Table:
    assert found.by_label is not None
    purity = found.by_label["label_purity"].unstack("method")[[*found.ranked, UNNORMALIZED]]
    sizes = found.by_label.loc[found.best, "n_cells"].sort_values(ascending=False, kind="stable")
    purity = purity.loc[sizes.index].round(2)
    table = purity.rename(columns=found.title)
    table.insert(0, "Cells", sizes.to_numpy(), allow_duplicates=True)
    caption = (
        "For each label, the share of its cells' neighbours that carry it, with the highest in "
        "bold; a label with fewer cells than a cell has neighbours can't reach 100%."
    )
    highest = np.argwhere(purity.eq(purity.max(axis=1), axis=0).to_numpy())
    strong = frozenset((row, column + 2) for row, column in highest.tolist())
    return replace(Table.of(table, "Label", ["{:,}", "{:.0%}"], caption), strong=strong)

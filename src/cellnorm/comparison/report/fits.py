"""The sections on the fits themselves, and on problems that no fit solves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.comparison.factors import EXTREME_FOLD, typical_change
from cellnorm.comparison.plots import checks as plots
from cellnorm.comparison.plots.cells import depth_by_group
from cellnorm.comparison.plots.methods import method_agreement
from cellnorm.comparison.regression import SLOPE_RANGE
from cellnorm.comparison.report.drawing import groups_word, rows, single, tiles
from cellnorm.comparison.report.outcomes import CURVES, MATRIX
from cellnorm.comparison.report.parts import Figure, Section, Table
from cellnorm.core.errors import plural

if TYPE_CHECKING:
    from cellnorm.comparison.result import Comparison

Evidence = tuple[str, list[Figure | Table]]
_N_LISTED = 10


def sections(found: Comparison) -> list[Section]:
    """Return a section for each check, or the reason why it was not made."""
    questions = [
        ("size_factors", "Size factors", "Do the size factors agree?", _size_factors),
        ("dominance", "Dominant genes", "Do a few genes dominate the totals?", _dominance),
        ("pools", "Pools", "Are pooled factors stable?", _pools),
        ("slopes", "Regression", "Did the regression fit?", _slopes),
        ("marker_flips", "Markers", "Which markers depend on the scaling?", _flips),
        ("design", "Design", "Are some cells, or the design, a problem for every method?", _design),
    ]
    skipped = {check: f"Not checked. {why}" for check, why in found.checks.skipped.items()}
    return [
        Section(
            check, topic, question, *((skipped[check], []) if check in skipped else show(found))
        )
        for check, topic, question, show in questions
    ]


def _size_factors(found: Comparison) -> Evidence:
    factors, disputed = found.checks.size_factors, found.checks.disputed_cells
    assert factors is not None and disputed is not None  # noqa: PT018
    caption = "Cells on the diagonal have a factor in proportion to their total count."
    parts: list[Figure | Table] = [
        Figure(tiles(plots.size_factors, found, factors), caption, "Factors against totals")
    ]
    if factors.shape[1] < 2:
        return "Only one method has a factor for each cell.", parts
    answer = "".join(
        f"{found.title(name)} has one factor per sample. " for name in found.checks.per_sample
    )
    folds, compared = found.checks.disagreement, list(disputed.columns[:-1])
    if len(compared) > 1:
        answer += (
            f"Across {found.titles(compared)}, each centred to a geometric mean of 1, the typical "
            f"cell's largest factor is {folds.median():.2f} times its smallest, and the most "
            f"disputed cell's {folds.max():.1f} times."
        )
    caption = (
        "Near 1, two methods put the cells in the same order, though their factors may differ."
    )
    titles = [*map(found.title, compared), "Largest / smallest"]
    parts.append(
        single(method_agreement, found, "Rank correlation", caption, MATRIX, on="size_factors")
    )
    if len(compared) > 1:
        caption = (
            "These are the cells on which the factors differ most: check their quality and type."
        )
        parts.append(Table.of(disputed.set_axis(titles, axis=1), "Cell", ["{:.2f}"], caption))
    return answer, parts


def _dominance(found: Comparison) -> Evidence:
    dominance = found.checks.dominance
    answer = (
        f"{len(dominance.genes)} genes hold {dominance.shares.median():.0%} of the typical cell's "
        f"counts, and up to {dominance.shares.max():.0%}."
    )
    caption = "The point is a gene's mean share, and the line runs to the cell that it fills most."
    size = rows(len(dominance.genes))
    parts: list[Figure | Table] = [
        single(plots.dominant_genes, found, "Their share", caption, size)
    ]
    if len(moves := typical_change(dominance.changes)):
        answer += (
            f" Without them, the typical cell's factor moves by at most {moves.max():.1%} "
            f"({found.title(moves.idxmax())})."
        )
        caption = (
            "A short line (the middle 90% of cells) means that these genes hardly sway a method."
        )
        title, size = "Factors without them", rows(len(moves))
        parts.append(single(plots.dominant_gene_effect, found, title, caption, size))
    return answer, parts


def _pools(found: Comparison) -> Evidence:
    pools = found.checks.pools
    assert pools is not None
    moves, flagged = typical_change(pools.changes), pools.flagged
    answer = (
        "Under other pool sizes and gene filters, the typical cell's scran factor moves by at most "
        f"{moves.max():.1%}. Factors of zero or less: {_count(flagged['repaired'].sum())}. Factors "
        f"over {EXTREME_FOLD:g} times from the typical: {_count(flagged['extreme'].sum())}."
    )
    caption = "Short lines (the middle 90% of cells) mean that the settings hardly matter."
    parts: list[Figure | Table] = [
        single(plots.pool_stability, found, "Other settings", caption, rows(len(moves) + 1))
    ]
    if len(flagged):
        listed = flagged.nsmallest(_N_LISTED, "size_factor")
        kinds = listed.drop(columns="size_factor").idxmax(axis=1).to_numpy()
        table = listed[["size_factor"]].set_axis(["Factor"], axis=1).assign(Finding=kinds)
        caption = "Such cells are usually of poor quality: consider filtering them."
        parts.append(Table.of(table, "Cell", ["{:.3g}", "{}"], caption))
    return answer, parts


def _slopes(found: Comparison) -> Evidence:
    slopes = found.checks.slopes
    assert slopes is not None
    genes = slopes.genes
    answer = (
        f"With its slope on depth left free, the median of {plural(len(genes), 'fitted gene')} has "
        f"{genes['slope'].median():.2f}, where 1 means counts in proportion to depth. "
        f"Of these, {_count(genes['extreme'].sum())} lie "
        f"outside {SLOPE_RANGE[0]:g} to {SLOPE_RANGE[1]:g}, "
        f"and {_count((~genes['converged']).sum())} failed to converge."
    )
    captions = (
        "Extreme slopes are noise in rare genes, and in others mark unusually large or small "
        "cells; the fit uses the smooth line, not the points.",
        "A flat line means that the fit leaves no trend with depth in genes of that abundance.",
    )
    return answer, [
        single(plots.free_slopes, found, "Slopes", captions[0], CURVES),
        single(plots.residuals_by_depth, found, "Residuals", captions[1], CURVES),
    ]


def _flips(found: Comparison) -> Evidence:
    flips = found.checks.marker_flips
    assert flips is not None
    word = groups_word(found)
    answer = (
        "Between equal totals (CP10K) and keeping the cells' sizes (CLTS), two of the "
        f"{word} change places in {plural(len(flips), 'gene')}. In "
        f"{flips['top_flips'].sum():,} of them, it is the highest that changes."
    )
    if found.samples is None:
        answer += " Without `sample_key`, the cells were taken to be from one sample."
    caption = (
        "Each gene is higher in the first group as a share of the cell's RNA (right), but in the "
        "second in molecules per cell (left)."
    )
    size = (6.2, 1.4 + 0.24 * min(len(flips), 12))
    figure = (
        [single(plots.scaling_dependent_markers, found, "", caption, size)] if len(flips) else []
    )
    return answer, [*figure]


def _design(found: Comparison) -> Evidence:
    design = found.design
    totals, extreme = design.cells["total_counts"], design.cells["extreme"]
    n_low = int((extreme & (totals < totals.median())).sum())
    answer = (
        f"Cells with an extremely low total: {_count(n_low)}; with an extremely high one: "
        f"{_count(extreme.sum() - n_low)} (over twofold from the median, and over three robust "
        "standard deviations in log depth). "
    )
    if design.confounding.empty:
        answer += "Give `label_key` or `sample_key` to see whether depth follows the design."
    else:
        kinds = " or ".join(f"{kind}s" for kind in design.confounding.index)
        answer += " ".join(design.warnings()) or f"Depth is not confounded with the {kinds}."
    caption = (
        "Points are medians and lines the middle 80%: groups far apart differ in depth or size."
    )
    shown = {"label": found.groups, "sample": found.samples}
    titles = {"label": groups_word(found), "sample": "samples"}
    parts: list[Figure | Table] = [
        single(
            depth_by_group,
            found,
            f"Depth of the {titles[by]}",
            caption,
            rows(min(own.nunique(), 30)),
            by=by,
        )
        for by, own in shown.items()
        if own is not None
    ]
    if extreme.any():
        folds = totals[extreme] / totals.median()
        order = np.argsort(-np.abs(np.log(folds.clip(lower=1e-9).to_numpy())), kind="stable")
        table = (
            totals[extreme].to_frame("Total").assign(Fold=folds.to_numpy()).iloc[order[:_N_LISTED]]
        )
        caption = (
            "The most extreme cells, with their total over the median, may be debris or doublets."
        )
        parts.append(Table.of(table, "Cell", ["{:,.0f}", "{:.2f}"], caption))
    return answer, parts


def _count(count: int) -> str:
    return f"{count:,}" if count else "none"

"""The fit of one condition: slopes, groups, and the search for their number."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError
from cellnorm.core.progress import track
from cellnorm.methods.scnorm.curves import Curve, basis, fit_curve
from cellnorm.methods.scnorm.groups import MIN_GENES, Medoids, group_spans, nearest, target_slope
from cellnorm.numerics.density import density_mode
from cellnorm.numerics.gene_slopes import expression_bins

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.scnorm import Scnorm
    from cellnorm.numerics.gene_slopes import GeneValues

MAX_GROUPS = 25
_BINS = 10
_ZERO = 1e-9  # The slope of a line through tied counts.


@dataclass(frozen=True)
class ConditionFit:
    """What was fitted to one condition.

    Attributes
    ----------
    slopes, groups
        For every gene: NaN if it was filtered; its curve from 1, or 0 if it is scaled by depth.
    curves
        In order of rising slope.
    k, modes
        The number of clusters chosen; and for each that was tried, the modes of the check.
    unusable
        The share of the non-zero counts that lie in genes that are filtered or have slope 0.
    """

    slopes: Array
    groups: Array
    curves: list[Curve]
    k: int
    modes: dict[int, Array]
    unusable: float


def fit_condition(data: GeneValues, options: Scnorm, k: int | None, subject: str) -> ConditionFit:
    """Fit `k` clusters, or search. `subject` is what messages call the condition."""
    medians = data.medians()
    all_slopes, unusable = _gene_slopes(data, medians, options, subject)
    genes = np.argsort(all_slopes)[: np.isfinite(all_slopes).sum()]
    slopes = all_slopes[genes]
    # A line through tied counts says nothing about depth, before scaling or after.
    checked = np.abs(slopes) >= _ZERO
    bins = expression_bins(medians[genes[checked]], _BINS)
    medoids, at_cells = Medoids(slopes), basis(data.depths, *data.depths[[0, -1]])

    @cache  # A group often recurs from one number of clusters to the next.
    def fit_group(first: int, stop: int) -> tuple[Curve | None, Array]:
        members, own = genes[first:stop], slopes[first:stop]
        curve = _usable_curve(data, members, own, options)
        if curve is None and options.quantile == 0.5:  # It is checked unscaled, at the median.
            return None, own
        shift = None if curve is None else at_cells @ curve.coefficients
        return curve, data.slopes(members, shift=shift)

    modes = {}
    tries = [k] if k else range(1, min(len(genes) // MIN_GENES, MAX_GROUPS) + 1)
    for trial in track(tries, len(tries), "Searching for groups"):
        spans = group_spans(slopes, medoids.of(min(trial, len(genes))))
        left = np.concatenate([fit_group(*span)[1] for span in spans])
        modes[trial] = check(left[checked], bins)
        if np.abs(modes[trial]).max() <= options.threshold:
            break
    best = min(modes, key=lambda trial: np.abs(modes[trial]).max())

    groups, curves = np.zeros(len(all_slopes), dtype=np.int16), []
    for first, stop in group_spans(slopes, medoids.of(min(best, len(genes)))):
        if (curve := fit_group(first, stop)[0]) is not None:
            curves.append(curve)
            groups[genes[first:stop]] = len(curves)
    return ConditionFit(all_slopes, groups, curves, best, modes, unusable)


def check(slopes: Array, bins: Array) -> Array:
    """Return the commonest slope in each bin."""
    return np.array([density_mode(slopes[bins == i]) for i in np.unique(bins)])


def _usable_curve(data: GeneValues, genes: Array, slopes: Array, options: Scnorm) -> Curve | None:
    target = target_slope(slopes)
    modal = nearest(slopes, target, options.share)
    if np.mean(np.abs(slopes[modal]) < _ZERO) > 0.5:
        return None
    curve = fit_curve(data, genes[modal], target, options.quantile)
    return None if curve is None or curve.flat else curve


def _gene_slopes(
    data: GeneValues, medians: Array, options: Scnorm, subject: str
) -> tuple[Array, float]:
    n = data.n_detected
    passing = np.flatnonzero((n >= options.min_cells) & (medians >= options.min_expression))
    slopes = np.full(len(n), np.nan)
    slopes[passing] = data.slopes(passing, options.quantile)
    if (n_genes := int(np.isfinite(slopes).sum())) < MIN_GENES:
        raise InputError(
            f"{subject} has {len(data.depths):,} cells, in which {n_genes} of {len(n):,} genes "
            f"pass min_cells={options.min_cells} and min_expression={options.min_expression:g}. "
            f"SCnorm needs {MIN_GENES}. Pass all genes, merge small conditions, or use scran."
        )
    unusable = float(n[~(np.abs(slopes) >= _ZERO)].sum() / n.sum())
    if unusable > 0.5:
        raise InputError(
            f"{subject} is too sparse for SCnorm, which is made for deep read counts: in its "
            f"{len(data.depths):,} fitted cells, {unusable:.0%} of the non-zero counts lie in "
            "genes that fail `min_cells` or `min_expression`, or whose slope is 0 because most of "
            "their counts are 1. Use scran (`cn.pp.scran`, or `cellnorm normalize scran`)."
        )
    return slopes, unusable

"""Smoothing the raw fits across genes of similar abundance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError, plural
from cellnorm.methods.sctransform.regression import Parameters
from cellnorm.numerics.gaussian_window import window_means
from cellnorm.numerics.sheather_jones import sheather_jones

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.sctransform.summary import Summary

_FEWEST_GENES = 10
_OUTLIER_SCORE = 10
_MAD_TO_SD = 1.4826
_BANDWIDTH_TO_SD = 0.3706506  # R's `ksmooth` puts the quartiles a quarter bandwidth out.
_EPS = np.finfo(float).eps


def require_genes(n_genes: int, kind: str) -> None:
    """Refuse to go on with too few genes of a kind."""
    if n_genes < _FEWEST_GENES:
        raise _too_few(f"found {plural(n_genes, 'gene')} {kind}, and needs {_FEWEST_GENES}")


def find_outliers(raw: Parameters, summary: Summary) -> Array:
    """Flag the genes with a parameter far from those of similar genes, in two staggered bins."""
    x = summary.abundance
    bins = (x - (x.min() - 10 * _EPS)) / (np.ptp(x) * _bandwidth(x) / 2)
    columns = np.vstack([_log_factors(raw, summary), *raw.coefficients])
    columns = columns[np.ptp(columns, axis=1) > 0]
    scores = np.minimum(_scores(columns, np.ceil(bins)), _scores(columns, np.ceil(bins + 0.5)))
    return np.any(scores > _OUTLIER_SCORE, axis=0)


def smooth(
    raw: Parameters, support: Summary, drawn: Summary, genes: Summary, bw_adjust: float
) -> Parameters:
    """Return the parameters of `genes`, from the raw fits of the supporting genes.

    `support` sums those over all cells, and `drawn` over the drawn ones.
    """
    x = support.abundance
    sigma = _BANDWIDTH_TO_SD * bw_adjust * _bandwidth(x)
    batches = range(len(raw.coefficients)) if len(raw.coefficients) > 1 else ()
    shared = np.vstack([_log_factors(raw, support), *(() if batches else raw.coefficients)])
    factors, *coefficients = window_means(x, shared, genes.abundance, sigma)
    for batch in batches:
        within = drawn.group(batch).abundance
        within = np.maximum(within, within[np.isfinite(within)].min())
        at = genes.group(batch).abundance
        coefficients.extend(window_means(within, raw.coefficients[batch], at, sigma))
    with np.errstate(divide="ignore"):
        thetas = genes.gmeans / np.expm1(factors)
    return Parameters(thetas, np.reshape(coefficients, (*raw.coefficients.shape[:2], -1)))


def _log_factors(raw: Parameters, summary: Summary) -> Array:
    """Theta is smoothed as the log of the factor by which it inflates the variance."""
    return np.log1p(summary.gmeans / raw.thetas)


def _bandwidth(abundance: Array) -> float:
    require_genes(len(abundance), "with a usable fit")
    if np.isnan(bandwidth := sheather_jones(abundance)):
        raise _too_few(f"most of its {len(abundance):,} usable genes are equally abundant")
    return bandwidth


def _too_few(reason: str) -> InputError:
    return InputError(
        f"SCTransform has too few genes to regularize: {reason}. Pass all genes and more cells, "
        "or use `pearson_residuals`, which needs no smoothing."
    )


def _scores(columns: Array, bins: Array) -> Array:
    """Return each value's distance from the median of its bin, in robust standard deviations."""
    _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    firsts = np.cumsum(sizes) - sizes
    middle = np.array([firsts + (sizes - 1) // 2, firsts + sizes // 2])

    def medians(values: Array) -> Array:
        return values[np.lexsort((values, bins))[middle]].mean(axis=0)[bins]

    scores = np.empty_like(columns)
    for values, out in zip(columns, scores, strict=True):
        distances = np.abs(values - medians(values))
        out[:] = distances / (_MAD_TO_SD * medians(distances) + _EPS)
    return scores

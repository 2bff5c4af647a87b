"""Finding the stable genes: those whose spread and skewness are usual for their mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError, plural, warn
from cellnorm.numerics.lowess import lowess, weighted_lowess

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.linnorm.shares import Moments, Shares

MIN_STABLE = 100
_MIN_SEEN = 3
_MIN_SPIKE_INS = 3
_MIN_CANDIDATES = 10
_SPAN = 0.3


def line(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the least-squares intercept and slope along the last axis."""
    centre = x.mean(axis=-1)
    dx = x - centre[..., None]
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = np.vecdot(dx, y) / np.vecdot(dx, dx)
    return y.mean(axis=-1) - slope * centre, slope


def detected_genes(n: Array, n_cells: int, share: float, needed: int) -> tuple[Array, float]:
    """Return the genes seen in over `share` of the cells, and that share, lowered if need be."""
    for trial in (share, *(np.arange(np.floor(100 * share + 1e-9) - 2, -1, -1) / 100), 0.0):
        passing = ((n > n_cells * trial) | (n == n_cells)) & (n >= _MIN_SEEN)
        if passing.sum() >= needed:
            return np.flatnonzero(passing), float(trial)
    raise InputError(
        f"Linnorm needs {needed} genes that are seen in {_MIN_SEEN} cells or more, and there are "
        f"{passing.sum()}. Pass all genes, or use scran for a small panel."
    )


def automatic_low_cut(shares: Shares, scale: float) -> float:
    """Return the share of the genes above which the SD falls as the mean rises; 1 if none."""
    mean, squares, _ = shares.log1p_moments(scale)
    order = np.argsort(mean)
    mean, sd = mean[order], np.sqrt(squares / (shares.n - 1))[order]
    falling = 0
    for k, cut in enumerate(np.cumsum(np.full(98, 0.01)), start=1):
        first = int(len(mean) * cut + 1) - 1
        window = slice(first, first + int((len(mean) - first) * (1 / 3) + 1))
        falling = falling + 1 if line(mean[window], sd[window])[1] < 0 else 0
        if falling == 3:
            return (k - 2) / 100
    return 1.0


def candidates(moments: Moments, low_cut: float, high_cut: float) -> Array:
    """Return the genes between the cuts, in order of their mean."""
    varying = np.flatnonzero(moments.squares > 0)
    order, n = varying[np.argsort(moments.mean[varying], kind="stable")], len(varying)
    kept = order[int(n * low_cut + 1) - 1 : n - int(n * high_cut)]
    if len(kept) < _MIN_CANDIDATES:
        raise InputError(
            f"Linnorm has {plural(len(kept), 'candidate')} for stable genes, of {n:,} detected "
            f"genes that vary, and needs {_MIN_CANDIDATES}. Lower `low_cut`, or pass cells that "
            "differ."
        )
    return kept


def stability(moments: Moments, n_cells: int, spike_ins: Array | None) -> Array:
    """Return a p-value for each candidate, given in order of their mean. NaN never passes."""
    from scipy.special import chdtrc

    sd = np.sqrt(moments.squares / (n_cells - 1))
    skew = np.sqrt(n_cells) * moments.cubes / moments.squares**1.5
    trend = weighted_lowess(moments.mean, sd, 1 / sd**2, _SPAN)
    kept = trend > 0
    mean, sd, skew = moments.mean[kept], sd[kept], skew[kept]
    null = None if spike_ins is None else spike_ins[kept]
    if null is not None and null.sum() < _MIN_SPIKE_INS:
        warn(
            f"Only {null.sum()} of `spike_ins` lie between `low_cut` and `high_cut`, and "
            f"{_MIN_SPIKE_INS} are needed, so they were not used. Lower `low_cut`."
        )
        null = None

    excess = np.log(sd / trend[kept])
    level, slope = line(mean, excess)
    level, slope = line(mean, np.abs(excess - level - slope * mean))
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = excess * (level + slope * mean[0]) / (level + slope * mean)
        logs = np.log(_p_values(spread, null)) + np.log(
            _p_values(skew - lowess(mean, skew, _SPAN), null)
        )
    # The empirical Brown method: Fisher's, with the degrees of freedom cut for dependence.
    ranks = [np.searchsorted(np.sort(values), values, "right") for values in (sd, skew)]
    dependence = max(1.0, 1 + np.cov(np.log(ranks))[0, 1])
    p = np.full(len(kept), np.nan)
    p[kept] = chdtrc(4 / dependence, -2 * logs / dependence)
    return p


def most_stable(p: Array, threshold: float) -> Array:
    """Mark the p-values above the threshold or, if they are too few, the largest."""
    if np.sum(p > threshold) >= MIN_STABLE:
        return p > threshold
    chosen = np.zeros(len(p), dtype=bool)
    chosen[np.argsort(-p, kind="stable")[:MIN_STABLE]] = True
    return chosen


def _p_values(scores: Array, null: Array | None) -> Array:
    """Test each score against the spike-ins' or, without any, against all but the outliers."""
    from scipy.special import stdtr

    if null is None:
        n = len(scores)
        rank = (n + 3) // 2 / 2
        lower, upper = np.interp([rank - 1, n - rank], np.arange(n), np.sort(scores))
        reach = 1.5 * (upper - lower)
        null = (lower - reach <= scores) & (scores <= upper + reach)
    usual = scores[null]
    if len(usual) < 3:
        return np.full(len(scores), np.nan)
    return 2 * stdtr(len(usual) - 2, -np.abs(scores - usual.mean()) / usual.std(ddof=2))

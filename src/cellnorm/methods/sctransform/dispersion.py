"""Overdispersion for fixed means, as each flavour estimates it. `alpha` is `1 / theta`.

`means` holds, for each batch, genes x points expected counts; `genes` are their places in `tally`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.sctransform.likelihood import Points, Tally

_THETA_STEPS = 9
_THETA_TOLERANCE = np.finfo(float).eps ** 0.25
_COX_REID = 0.495
_POISSON_ALPHA = 1e-8
_LOG_ALPHA_LIMIT = np.log(1e16)
_LONGEST_MOVE = 1.5
_ROOT_STEPS = 200
_TREND_BLOCK = 500
_TREND_WINDOW = 100


def early_thetas(
    points: list[Points], means: list[Array], tally: Tally, genes: Array, starts: Array
) -> Array:
    """Take nine Newton steps towards the most likely theta.

    Most genes have not arrived by then. v1 is defined by where they stop.
    """
    thetas, active = starts.copy(), np.arange(len(genes))
    for _ in range(_THETA_STEPS):
        theta = np.abs(thetas[active])
        score, information = tally.gamma_sums(genes[active], theta)
        for part, all_means in zip(points, means, strict=True):
            mu, counts = all_means[active], part.counts[active]
            inverse = 1 / (mu + theta[:, None])
            share = mu * inverse
            score += (share - np.log1p(mu / theta[:, None])) @ part.weights
            score -= np.vecdot(counts, inverse)
            information -= share**2 @ part.weights / theta + np.vecdot(counts, inverse**2)
        steps = score / information
        thetas[active] = theta + steps
        active = active[np.abs(steps) > _THETA_TOLERANCE]
    return thetas


def cox_reid_alphas(
    points: list[Points], means: list[Array], tally: Tally, genes: Array, starts: Array
) -> Array:
    """Climb from `starts` to a maximum of the Cox-Reid adjusted likelihood."""
    totals = np.sum([part.counts.sum(axis=1) for part in points], axis=0)

    def slope(active: Array, alpha: Array) -> Array:
        """Return the derivative in log alpha."""
        result = totals[active] - tally.gamma_sums(genes[active], 1 / alpha)[0] / alpha
        for part, all_means in zip(points, means, strict=True):
            z = all_means[active] * alpha[:, None]
            share = z / (1 + z)
            result += (np.log1p(z) - share) @ part.weights / alpha
            result -= np.vecdot(part.counts[active], share)
            weighted = share * part.weights
            ratio = part.solve(weighted, part.information(weighted * share))
            result += _COX_REID * np.einsum("gii->g", ratio)
        return result

    at_poisson = slope(np.arange(len(genes)), np.full(len(genes), _POISSON_ALPHA))
    alphas = np.where(at_poisson < 0, 0.0, np.nan)
    active = np.flatnonzero(at_poisson >= 0)
    x = np.log(starts[active])
    low, high = np.full_like(x, np.log(_POISSON_ALPHA)), np.full_like(x, _LOG_ALPHA_LIMIT)
    x, last_x, last_f = np.clip(x, low, high), np.full_like(x, np.nan), np.full_like(x, np.nan)
    for _ in range(_ROOT_STEPS):  # Secants, with bisection where they leave the bracket.
        if not len(active):
            break
        f = slope(active, np.exp(x))
        low, high = np.where(f > 0, x, low), np.where(f > 0, high, x)
        secant = x - f * (x - last_x) / (f - last_f)
        target = np.where((secant >= low) & (secant <= high), secant, (low + high) / 2)
        last_x, last_f, x = x, f, np.clip(target, x - _LONGEST_MOVE, x + _LONGEST_MOVE)
        alphas[active] = np.exp(x)
        moving = np.abs(x - last_x) > 1e-7
        active, x, low, high = active[moving], x[moving], low[moving], high[moving]
        last_x, last_f = last_x[moving], last_f[moving]
    return alphas


def trend(alphas: Array, means: Array) -> Array:
    """Return the weighted median alpha among genes of similar mean, in blocks of 500 genes."""
    typical = np.empty_like(alphas)
    for first in range(0, len(alphas), _TREND_BLOCK):
        block = slice(first, first + _TREND_BLOCK)
        typical[block] = _running_median(alphas[block], means[block])
    return typical


def _running_median(alphas: Array, means: Array) -> Array:
    n, half = len(alphas), min(len(alphas), _TREND_WINDOW) // 2
    weights = np.exp(-(np.linspace(-3, 3, min(2 * half + 1, n)) ** 2) / 2)
    if 2 * half == n:  # No window has a middle gene.
        order = np.argsort(alphas, kind="stable")
        centres = np.cumsum(weights[order]) - weights[order] / 2
        return np.full(n, np.interp(weights.sum() / 2, centres, alphas[order]))
    by_mean = np.argsort(means, kind="stable")
    windows = np.lib.stride_tricks.sliding_window_view(alphas[by_mean], len(weights))
    order, rows = np.argsort(windows, axis=1), np.arange(len(windows))
    middle = (np.cumsum(weights[order], axis=1) >= weights.sum() / 2).argmax(axis=1)
    typical = np.empty(n)
    typical[by_mean] = np.pad(windows[rows, order[rows, middle]], half, mode="edge")
    return typical

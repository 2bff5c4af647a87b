"""Replacing factors that came out zero or negative."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_ROBUST_ROUNDS = 4


def repair(factors: Array, n_detected: Array) -> Array:
    """Read the missing factors off a curve of detected genes against factor.

    At least one factor must be positive. Where the curve gives no answer, the smallest positive
    factor stands in.
    """
    good = factors > 0
    usable = good & (n_detected > 0)
    curve = _fit_curve(factors[usable], n_detected[usable])
    fallback = factors[good].min()
    if curve is None:
        return np.where(good, factors, fallback)
    with np.errstate(divide="ignore"):
        read = n_detected / (curve[0] - curve[1] * n_detected)
    read[(read < 0) | np.isinf(read)] = factors.max()
    read[read == 0] = fallback
    return np.where(good, factors, read)


def _fit_curve(factors: Array, n_detected: Array) -> Array | None:
    """Fit `detected = A f / (1 + B f)` on the log scale with tricube weights; return A and B."""
    from scipy.optimize import least_squares

    if len(factors) < 3 or not (shallow := factors < np.median(factors)).any():
        return None
    slope = (factors * n_detected)[shallow].sum() / (factors**2)[shallow].sum()
    under = np.flatnonzero(n_detected < slope * factors)
    if not len(under):
        return None
    anchor = under[n_detected[under].argmax()]
    bend = slope / n_detected[anchor] - 1 / factors[anchor]
    if bend <= 0:
        return None

    def residuals(logs: Array, scale: Array) -> Array:
        return scale * (
            np.log(n_detected / factors) - logs[0] + np.log1p(np.exp(logs[1]) * factors)
        )

    logs, weights = np.log([slope, bend]), np.ones(len(factors))
    for _ in range(_ROBUST_ROUNDS):
        fit = least_squares(residuals, logs, args=(np.sqrt(weights),), ftol=1e-14, xtol=1e-14)
        if not fit.success:
            return None
        logs = fit.x
        errors = np.abs(residuals(logs, np.ones(1)))
        weights = (1 - np.minimum(errors / max(1e-8, 3 * np.median(errors)), 1) ** 3) ** 3
    return np.exp(logs)

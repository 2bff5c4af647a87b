"""The Sheather-Jones bandwidth (1991, JRSS B 53:683), with the binning and tolerance of R."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.block import Array

_BINS = 1000
_WIDENINGS = 99
_EPS = float(np.finfo(float).eps)
_HERMITE = {4: (1, -6, 3), 6: (1, -15, 45, -15)}  # In the squared distance.


def sheather_jones(values: Array) -> float:
    """Return the bandwidth, or NaN if the values are too few or too alike to have one."""
    n = len(values)
    if n < 2 or not (spread := robust_spread(values, 1.349)) > 0:
        return np.nan
    width = 1.01 * np.ptp(values) / _BINS
    bins = np.trunc(values / width).astype(np.int64)
    tally = np.bincount(bins - bins.min()).astype(float)
    pairs = np.correlate(tally, tally, "full")[len(tally) - 1 :]
    pairs[1:] *= 2
    distances = width * np.arange(len(pairs))

    def roughness(order: int, h: float) -> float:
        q = (distances / h) ** 2
        q = q[q < 1000]
        total = np.sum(pairs[: len(q)] * np.exp(-q / 2) * np.polyval(_HERMITE[order], q))
        return total / (n * (n - 1) * h ** (order + 1) * np.sqrt(2 * np.pi))

    def gap(h: float) -> float:
        return (2 * np.sqrt(np.pi) * n * roughness(4, pilot * h ** (5 / 7))) ** -0.2 - h

    with np.errstate(all="ignore"):
        fourth = roughness(4, 1.24 * spread * n ** (-1 / 7))
        pilot = 1.357 * (fourth / -roughness(6, 1.23 * spread * n ** (-1 / 9))) ** (1 / 7)
        high = 1.144 * spread * n**-0.2
        low = high / 10
        for turn in range(_WIDENINGS + 1):
            if gap(low) * gap(high) <= 0:
                return _brent(gap, low, high, low / 10)
            low, high = (low / 1.2, high) if turn % 2 else (low, high * 1.2)
    return np.nan


def robust_spread(values: Array, quartiles_apart: float) -> float:
    """Return the standard deviation, or its estimate from the quartiles if that is smaller."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(min(values.std(ddof=1), (upper - lower) / quartiles_apart))


def _brent(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    """Find a root by Brent's method of 1973.

    At this loose a tolerance the answer depends on the path, and SciPy's variant takes another.
    """
    best, previous = (high, function(high)), (low, function(low))
    opposite = previous
    while True:
        last = best[0] - previous[0]
        if abs(opposite[1]) < abs(best[1]):
            previous, best, opposite = best, opposite, best
        least = 2 * _EPS * abs(best[0]) + tolerance / 2
        span = opposite[0] - best[0]
        step = span / 2
        if abs(step) <= least or best[1] == 0:
            return float(best[0])
        if abs(last) >= least and abs(previous[1]) > abs(best[1]):
            known = [best, previous] if previous == opposite else [best, previous, opposite]
            move = _inverse_interpolation(known) - best[0]
            if move * span > 0 and abs(move) < min(0.75 * abs(span) - least / 2, abs(last) / 2):
                step = move
        position = best[0] + np.copysign(max(abs(step), least), step)
        previous, best = best, (position, function(position))
        if best[1] * opposite[1] > 0:
            opposite = previous


def _inverse_interpolation(points: list[tuple[float, float]]) -> float:
    """Return where the polynomial through the points, x as a function of f, has f = 0."""
    return sum(
        x * np.prod([other / (other - f) for j, (_, other) in enumerate(points) if j != i])
        for i, (x, f) in enumerate(points)
    )

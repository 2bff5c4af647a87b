"""Sums and means under a Gaussian weight that is cut off at four standard deviations."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import vector_kernel

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_REACH = 4.0


def window_sums(x: Array, values: Array, at: Array, sigma: float) -> Array:
    """Sum each row of `values`, which lie at `x`, around each point of `at`."""
    order = np.argsort(x, kind="stable")
    x, values = x[order], np.ascontiguousarray(values[:, order], dtype=np.float64)
    firsts = np.searchsorted(x, at - _REACH * sigma, side="left")
    stops = np.searchsorted(x, at + _REACH * sigma, side="right")
    return _sums(x / sigma, values, at / sigma, firsts, stops)


def window_means(x: Array, values: Array, at: Array, sigma: float) -> Array:
    """Smooth each row of `values`, holding it level beyond both ends of `x`.

    A point with nothing in reach gets the smoothed value at the nearest `x`.
    """
    points, which = np.unique(np.clip(at, x.min(), x.max()), return_inverse=True)
    with_ones = np.vstack([np.ones(len(x)), values])
    sums = window_sums(x, with_ones, points, sigma)
    if (stranded := sums[0] == 0).any():
        nearest = x[np.abs(points[stranded, None] - x).argmin(axis=1)]
        sums[:, stranded] = window_sums(x, with_ones, nearest, sigma)
    return (sums[1:] / sums[0])[:, which]


@vector_kernel
def _sums(x: Array, values: Array, at: Array, firsts: Array, stops: Array) -> Array:
    sums, weights = np.empty((len(values), len(at))), np.empty(len(x))
    for i in range(len(at)):
        near, centre = x[firsts[i] : stops[i]], at[i]
        for j in range(len(near)):
            # exp(-d^2 / 2) as a short series to the 64th power, which runs in SIMD registers.
            t = (near[j] - centre) ** 2 * (-1 / 128)
            tail = 1 / 120 + t * (1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t / 362880)))
            weights[j] = (1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * tail))))) ** 64
        for row in range(len(values)):
            own, total = values[row, firsts[i] : stops[i]], 0.0
            for j in range(len(own)):
                total += weights[j] * own[j]
            sums[row, i] = total
    return sums

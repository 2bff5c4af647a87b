"""Robust local lines, as R's `lowess` and limma's `weightedLowess` define them.

Both fit a line at up to about 200 anchors and interpolate between them. `x` must be sorted.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import vector_kernel

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.block import Array

_PASSES = 4
_ANCHORS = 200
_TINY = 1e-7
_CUT = 0.001  # R rounds a weight to 1 or 0 within this share of either end of its range.


def lowess(x: Array, y: Array, span: float) -> Array:
    """Return the smooth of `y` at each `x`."""
    extent, anchors = x[-1] - x[0], [0]
    while x[anchors[-1]] < x[-1]:
        distinct, beyond = np.searchsorted(x, x[anchors[-1]] + np.array([0, extent / 100]), "right")
        anchors.append(max(distinct, beyond - 1))
    ones = np.ones(len(x))
    radii = _radii(x, ones, anchors, min(max(2, int(span * len(x) + _TINY)), len(x)))
    return _smooth(x, y, ones, anchors, radii, _CUT, lambda total: total * (_CUT * extent) ** 2)


def weighted_lowess(x: Array, y: Array, weights: Array, span: float) -> Array:
    """Return the smooth of `y` at each `x`, where a window holds `span` of the weight."""
    weights, spacing = np.clip(weights, 1e-5, 1e5), 0.0
    if len(x) > _ANCHORS:
        without_largest = np.cumsum(np.sort(np.diff(x)))[-_ANCHORS:]
        spacing = np.min(without_largest / np.arange(1, _ANCHORS + 1))
    anchors = [0]
    while x[anchors[-1]] < x[-1]:
        anchors.append(min(int(np.searchsorted(x - x[anchors[-1]], spacing, "right")), len(x) - 1))
    radii = _radii(x, weights, anchors, span * weights.sum())
    return _smooth(x, y, weights, anchors, radii, 0.0, lambda _: _TINY)


def _radii(x: Array, weights: Array, anchors: list[int], needed: float) -> Array:
    """Return the distance from each anchor within which the weights first reach `needed`."""
    reached = np.cumsum(weights)
    last = np.searchsorted(reached, reached - weights + needed)
    left, right = x[last < len(x)], x[last[last < len(x)]]
    after = np.searchsorted((left + right) / 2, x[anchors])
    windows = np.clip([after - 1, after], 0, len(left) - 1)
    return np.maximum(x[anchors] - left[windows], right[windows] - x[anchors]).min(axis=0)


def _smooth(
    x: Array,
    y: Array,
    weights: Array,
    anchors: list[int],
    radii: Array,
    cut: float,
    least_squares: Callable[[Array], Array | float],
) -> Array:
    """Fit the anchors. Where x varies by no more than `least_squares(weight)`, take a mean."""
    at, radii, robust = x[anchors], np.maximum(radii, _TINY), weights
    first, stop = np.searchsorted(x, at - radii), np.searchsorted(x, at + radii, "right")
    for _ in range(_PASSES):
        total, sx, sy, sxx, sxy = _local_sums(x, y, robust, at, radii, first, stop, cut)
        with np.errstate(divide="ignore", invalid="ignore"):
            squares = sxx - sx * sx / total
            slope = np.where(squares > least_squares(total), (sxy - sx * sy / total) / squares, 0)
            fit = np.interp(x, at, np.where(total > 0, (sy - slope * sx) / total, y[anchors]))
        errors = np.abs(y - fit)
        scale = 6 * _weighted_median(errors, weights)
        if scale <= _TINY * errors.mean():
            break
        ratios = errors / scale
        robust = weights * np.where(ratios <= cut, 1, (1 - ratios**2) ** 2) * (ratios <= 1 - cut)
    return fit


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    half = reached[-1] / 2
    return values[order[[reached.searchsorted(half), reached.searchsorted(half, "right")]]].mean()


@vector_kernel
def _local_sums(
    x: Array,
    y: Array,
    weights: Array,
    at: Array,
    radii: Array,
    first: Array,
    stop: Array,
    cut: float,
) -> Array:
    """Return the tricube-weighted sums of 1, x, y, x^2 and xy, with x measured from each anchor."""
    sums = np.empty((5, len(at)))
    for k in range(len(at)):
        total = sx = sy = sxx = sxy = 0.0
        anchor, inverse = at[k], 1 / radii[k]
        for i in range(np.uint64(first[k]), np.uint64(stop[k])):
            dx = x[i] - anchor
            d = abs(dx) * inverse
            near = 1.0 if d <= cut else 1 - d * d * d
            w = weights[i] * near * near * near if d <= 1 - cut else 0.0
            total, sx, sy = total + w, sx + w * dx, sy + w * y[i]
            sxx, sxy = sxx + w * dx * dx, sxy + w * dx * y[i]
        sums[0, k], sums[1, k], sums[2, k], sums[3, k], sums[4, k] = total, sx, sy, sxx, sxy
    return sums

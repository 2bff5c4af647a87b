"""Gaussian kernel densities, binned as in R 4.2's `density`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_POINTS = 512


def bandwidth(values: Array) -> float:
    """Return Silverman's rule of thumb, which is positive even for equal values."""
    ordered = np.sort(values)
    n = len(ordered)
    sd = ordered.std(ddof=1) if ordered[0] < ordered[-1] else 0.0
    lower, upper = np.interp([0.25 * (n - 1), 0.75 * (n - 1)], np.arange(n), ordered)
    spread = min(sd, (upper - lower) / 1.34) or sd or abs(ordered[0]) or 1.0
    return float(0.9 * spread * n**-0.2)


def density(values: Array, limits: tuple[float, float] | None = None) -> tuple[Array, Array]:
    """Return 512 even points and the density there.

    By default the points reach three bandwidths beyond the values.
    """
    values = np.sort(values)
    width = bandwidth(values)
    low, high = limits or (values[0] - 3 * width, values[-1] + 3 * width)
    knots, step = np.linspace(low - 4 * width, high + 4 * width, _POINTS, retstep=True)
    place = (values[(knots[0] <= values) & (values < knots[-1])] - knots[0]) / step
    left = np.minimum(place.astype(int), _POINTS - 2)
    masses = np.bincount(left, 1 - (place - left), _POINTS)
    masses += np.bincount(left + 1, place - left, _POINTS)
    # R spaces the lags 0.1% closer than the knots, which can decide between neighbouring modes.
    lags = np.arange(1 - _POINTS, _POINTS) * step * (2 * _POINTS - 2) / (2 * _POINTS - 1)
    bell = np.exp(-0.5 * np.minimum((lags / width) ** 2, 1000)) / (width * np.sqrt(2 * np.pi))
    points = np.linspace(low, high, _POINTS)
    return points, np.interp(points, knots, np.convolve(masses, bell, "valid") / len(values))


def density_mode(values: Array, limits: tuple[float, float] | None = None) -> float:
    """Return the point of `density` where it is highest."""
    points, heights = density(values, limits)
    return float(points[np.argmax(heights)])

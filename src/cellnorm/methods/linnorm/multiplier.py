"""The search for lambda: the multiplier that leaves stable genes homoscedastic and unskewed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.methods.linnorm.stable import line

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.linnorm.shares import Shares

_PER_DECADE = 8
_ENLARGEMENTS = 4
_ZOOM = 9
_ROUNDING = 1e-10


def upper_scale(n: Array, sums: Array) -> float:
    """Return 1 over the mean non-zero share of the least expressed 5% of the genes."""
    n, sums = n[n > 0], sums[n > 0]
    lowest = np.lexsort((n, sums / n))[: int(0.05 * len(n)) + 1]
    return float(n[lowest].sum() / sums[lowest].sum())


def objective(shares: Shares, multipliers: Array) -> Array:
    """Return F for each multiplier. The genes are in order of their mean log share."""
    mean, squares, cubes = shares.log1p_moments(multipliers)
    with np.errstate(divide="ignore", invalid="ignore"):
        trend = np.abs(line(mean, np.sqrt(squares / (shares.n - 1)))[1])
        level, slope = line(mean, np.sqrt(shares.n / squares) * cubes / squares)
        low, high = level + slope * mean[:, 0], level + slope * mean[:, -1]
        crosses = (low * high < 0) & (mean[:, 0] < mean[:, -1])
        skew = np.where(crosses, (low**2 + high**2) / np.abs(high - low), np.abs(low + high)) / 2
    values = (1 + np.log1p(trend)) ** 2 + (1 + np.log1p(skew)) ** 2
    return np.where(np.isnan(values), np.inf, values)


def best_multiplier(shares: Shares, scale: float) -> int | None:
    """Return the whole number that minimizes F up to `scale`, or up to 10,000 times as much.

    `None` means that F is always least at an end of the range.
    """
    for top in scale * 10.0 ** np.arange(_ENLARGEMENTS + 1):
        n_points = int(_PER_DECADE * np.log10(top)) + 2
        grid = np.unique(np.geomspace(1, round(top), n_points).round())
        values = objective(shares, grid)
        padded = np.pad(values, 1, constant_values=np.inf)
        dips = np.flatnonzero((values < padded[:-2]) & (values <= padded[2:])).tolist()
        value, best = min((_refine(shares, grid, i) for i in dips), default=(np.inf, 1))
        # Where F only levels off, rounding alone would make a minimum just short of the end.
        if 2 < best < top - 1 and value < values[-1] - _ROUNDING:
            return best
    return None


def _refine(shares: Shares, grid: Array, i: int) -> tuple[float, int]:
    while True:
        low, high = grid[max(i - 1, 0)], grid[min(i + 1, len(grid) - 1)]
        grid = np.unique(np.linspace(low, high, _ZOOM).round())
        values = objective(shares, grid)
        i = int(np.argmin(values))
        if high - low < _ZOOM:
            return float(values[i]), int(grid[i])

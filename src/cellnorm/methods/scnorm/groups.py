"""Grouping sorted slopes by exact k-medoids, and finding a group's typical genes."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel
from cellnorm.numerics.density import density_mode

if TYPE_CHECKING:
    from cellnorm.core.block import Array

MIN_GENES = 100
_SKEWED = 0.5
_TIED = 1e-12


class Medoids:
    """The best partitions of sorted values, by dynamic programming. Each extends the last."""

    def __init__(self, values: Array) -> None:
        self._values = values
        self._sums = np.concatenate([[0.0], np.cumsum(values)])
        self._costs = np.concatenate([[0.0], np.full(len(values), np.inf)])
        self._splits: list[Array] = []

    def of(self, k: int) -> Array:
        """Return up to `k` rising medoids with the least sum of distances to the values."""
        while len(self._splits) < k:
            self._costs, splits = _add_cluster(self._values, self._sums, self._costs)
            self._splits.append(splits)
        stop, medoids = len(self._values), []
        for splits in reversed(self._splits[:k]):
            if stop:
                medoids.append(self._values[(splits[stop] + stop - 1) // 2])
                stop = splits[stop]
        return np.unique(medoids)


def group_spans(slopes: Array, medoids: Array) -> list[tuple[int, int]]:
    """Return each group's run of the sorted slopes, once small groups have joined a neighbour."""
    edges = np.searchsorted(slopes, (medoids[1:] + medoids[:-1]) / 2, side="right")
    edges = np.concatenate([[0], edges, [len(slopes)]])
    while len(medoids) > 1 and np.diff(edges).min() < MIN_GENES:
        small = int(np.argmin(np.diff(edges)))
        gaps = np.diff(medoids, prepend=-np.inf, append=np.inf)
        edges = np.delete(edges, small if gaps[small] <= gaps[small + 1] else small + 1)
        medoids = np.delete(medoids, small)
    return list(pairwise(edges.tolist()))


def target_slope(slopes: Array) -> float:
    """Return the mean of a group's slopes or, if they are skewed, their mode."""
    deviations = slopes - slopes.mean()
    if np.ptp(slopes) > 0 and abs(np.mean(deviations**3)) > _SKEWED * slopes.std() ** 3:
        return density_mode(slopes, (slopes.min(), slopes.max()))
    return float(slopes.mean())


def nearest(slopes: Array, target: float, share: float) -> Array:
    """Mark the share of the slopes nearest to the target, with all that tie for the last place."""
    distances = np.abs(slopes - target)
    return distances <= np.sort(distances)[int(np.ceil(len(slopes) * share)) - 1] + _TIED


@kernel
def _add_cluster(values: Array, sums: Array, before: Array) -> tuple[Array, Array]:
    """Return the least cost of each prefix with one more cluster, and where that one starts."""
    n = len(values)
    costs, splits = np.zeros(n + 1), np.zeros(n + 1, np.int64)
    stride = 1
    while 2 * stride <= n:
        stride *= 2
    while stride:  # The start rises with the prefix, so two solved prefixes bound those between.
        for stop in range(stride, n + 1, 2 * stride):
            last = splits[stop + stride] if stop + stride <= n else n
            costs[stop] = np.inf
            for first in range(splits[stop - stride], min(last, stop - 1) + 1):
                middle = (first + stop - 1) // 2
                cost = before[first] + sums[stop] + sums[first] - 2 * sums[middle]
                cost += values[middle] * (2 * middle - first - stop)
                if cost < costs[stop]:
                    costs[stop], splits[stop] = cost, first
        stride //= 2
    return costs, splits

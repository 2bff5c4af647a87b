"""Summaries and diagnostics of draws from a Markov chain."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from cellnorm.core.parallel import kernel, thread_map

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.block import Array

T = TypeVar("T")

LEAST_ESS = 100
MOST_RHAT = 1.05
"""The usual guides to whether a chain has mixed."""

_MASS = 0.95
_CHUNK_VALUES = 2**18


def summarize(draws: Array, *, diagnose: bool = True) -> pd.DataFrame:
    """Return a row for each column of `draws`.

    It has the `median` and the shortest 95% interval, `lower` to `upper`. `diagnose` adds the
    effective sample size `ess`, Geweke's z as `geweke`, and the split, rank-normalized `rhat`.
    """

    def rows(series: Array) -> pd.DataFrame:
        columns = _location(np.sort(series))
        if diagnose:
            columns["ess"], columns["geweke"] = _effective_size(series), _geweke(series)
            columns["rhat"] = _rhat(series, columns["median"])
        return pd.DataFrame(columns)

    return pd.concat(_in_chunks(rows, draws), ignore_index=True)


def medians(draws: Array) -> Array:
    """Return each column's median. NumPy's vectorized sort is quicker than its selection."""
    return np.concatenate(_in_chunks(lambda series: _middle(np.sort(series)), draws))


def effective_size(draws: Array) -> Array:
    """Return each column's effective sample size, which is 0 for a constant."""
    return np.concatenate(_in_chunks(_effective_size, draws))


def _in_chunks(function: Callable[[Array], T], draws: Array) -> list[T]:
    """Apply a function to a few columns at a time, as rows of float64."""
    step = max(_CHUNK_VALUES // len(draws), 1)
    chunks = [draws[:, first : first + step] for first in range(0, draws.shape[1] or 1, step)]
    return list(thread_map(lambda c: function(np.array(c.T, np.float64, order="C")), chunks))


def _middle(ordered: Array) -> Array:
    return (ordered[:, (ordered.shape[1] - 1) // 2] + ordered[:, ordered.shape[1] // 2]) / 2


def _effective_size(series: Array) -> Array:
    with np.errstate(all="ignore"):
        sizes = series.shape[1] * series.var(axis=1, ddof=1) / _spectrum_at_zero(series)
    return np.where(np.ptp(series, axis=1) > 0, sizes, 0.0)


def _location(ordered: Array) -> dict[str, Array]:
    n, rows = ordered.shape[1], np.arange(len(ordered))
    gap = int(np.clip(round(_MASS * n), 1, n - 1))
    first = (ordered[:, gap:] - ordered[:, :-gap]).argmin(axis=1)
    lower, upper = ordered[rows, first], ordered[rows, first + gap]
    return {"median": _middle(ordered), "lower": lower, "upper": upper}


def _spectrum_at_zero(series: Array) -> Array:
    """Fit autoregressions by Levinson's recursion, and use the one that Akaike's rule prefers."""
    n = series.shape[1]
    centred = series - series.mean(axis=1, keepdims=True)
    lags = range(min(n - 2, int(10 * np.log10(n))) + 1)
    covariances = np.array([np.vecdot(centred[:, k:], centred[:, : n - k]) for k in lags]) / n
    variance, weights = covariances[0], np.zeros((0, len(series)))
    best, spectrum = n * np.log(variance), variance * n / (n - 1)
    for order in lags[1:]:
        explained = (weights * covariances[order - 1 : 0 : -1]).sum(axis=0)
        last = (covariances[order] - explained) / variance
        weights, variance = (
            np.vstack([weights - last * weights[::-1], last]),
            variance * (1 - last**2),
        )
        score = n * np.log(variance) + 2 * order
        estimate = variance * n / (n - order - 1) / (1 - weights.sum(axis=0)) ** 2
        best, spectrum = np.fmin(best, score), np.where(score < best, estimate, spectrum)
    return spectrum


def _geweke(series: Array) -> Array:
    """Compare the means of the first tenth and the last half."""
    n = series.shape[1]
    early, late = series[:, : int(np.ceil(1 + 0.1 * (n - 1)))], series[:, (n + 1) // 2 - 1 :]
    with np.errstate(all="ignore"):
        variance = sum(_spectrum_at_zero(part) / part.shape[1] for part in (early, late))
        return (early.mean(axis=1) - late.mean(axis=1)) / np.sqrt(variance)


def _rhat(series: Array, centres: Array) -> Array:
    if series.shape[1] % 2:
        series = np.delete(series, series.shape[1] // 2, axis=1)
    n = series.shape[1]
    scores = special.ndtri((np.arange(2 * n - 1) / 2 + 1 - 3 / 8) / (n + 1 / 4))
    return _larger_rhat(series, np.argsort(series), np.array(centres), scores)


@kernel
def _larger_rhat(series: Array, orders: Array, centres: Array, scores: Array) -> Array:
    """Take R-hat of the draws, and of their distances from the median."""
    n = series.shape[1]
    out, distances, inwards = np.empty(len(series)), np.empty(n), np.empty(n, np.int64)
    for row in range(len(series)):
        values, order = series[row], orders[row]
        for i in range(n):
            distances[i] = abs(values[i] - centres[row])
        low, high = 0, n - 1
        for i in range(n):  # The sorted draws, taken from both ends, are sorted by distance.
            lower = distances[order[low]] > distances[order[high]]
            inwards[i] = order[low if lower else high]
            low, high = low + lower, high - 1 + lower
        out[row] = max(_split_rhat(values, order, scores), _split_rhat(distances, inwards, scores))
    return out


@kernel
def _split_rhat(values: Array, order: Array, scores: Array) -> float:
    """Compare the halves' normal scores, which are given for every half rank."""
    n, first = len(values), 0
    early = total = squares = 0.0
    while first < n:
        last = first  # A rejected proposal repeats a draw, and tied draws share their mean rank.
        while last + 1 < n and values[order[last + 1]] == values[order[first]]:
            last += 1
        score = scores[first + last]
        for i in range(first, last + 1):
            early += score * (2 * order[i] < n)
            total += score
            squares += score * score
        first = last + 1
    half, late = n / 2, total - early
    between = (early - late) ** 2 / n
    within = (squares - (early**2 + late**2) / half) / (n - 2)
    return np.sqrt((between / within + half - 1) / half)

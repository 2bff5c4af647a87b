"""How well a mixture of the reference's types explains a sample, and what that leaves unsure."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cellnorm.deconvolution.profiles import FLOOR, TOTAL

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.deconvolution.profiles import Profiles, Solution

MISSING_LIMIT = 0.45
"""The `missing_rna` from which a warning is given. Platform differences alone come near it."""
CORRELATION_LIMIT = 0.4

_EXPRESSED = 30e-6
_BROAD_FOLD = 4
_SPECIFIC_FOLD = 15
_LEAST_SPECIFIC = 60
_LEAST_GENES = 10
_READS = 10  # Expected in a gene, for its log ratio to be unbiased.
_STRAY_FOLD = 5
_GENE_CAP = 10  # Times the average gene.
_DRAWS = 1000
_SHARED_SHIFT = 0.4  # The part of the markers' spread that all markers of a type have in common.


class Measures(NamedTuple):
    """One sample's columns of `Deconvolution.fit`."""

    correlation: float
    spread: float
    missing_rna: float
    missing_detectable: bool


class Judge:
    """Compares samples with their fitted mixtures."""

    def __init__(self, profiles: Profiles, weights: Array) -> None:
        ordered = np.sort(profiles.shares, axis=1)
        highest, typical = ordered[:, -1], ordered[:, (ordered.shape[1] - 1) // 2]
        folds = highest / (typical + np.median(profiles.resolution, axis=1))
        reachable = highest > _EXPRESSED
        broad = reachable & (highest < _BROAD_FOLD * ordered[:, 0])
        clearest = np.sort(folds[reachable])[-_LEAST_SPECIFIC:][0]
        specific = reachable & (folds >= np.clip(clearest, _BROAD_FOLD, _SPECIFIC_FOLD))
        self._markers, self._broad, self._specific = map(np.flatnonzero, (weights, broad, specific))
        self._means = np.ascontiguousarray((profiles.shares * profiles.sizes).T, dtype=np.float32)
        self._weights = weights[self._markers] / weights.sum()
        self._resolution = profiles.sizes * np.median(profiles.resolution, axis=0)

    def measure(self, sample: Array, count: Array, cells: Array) -> Measures:
        """Judge one sample. `count` is what one read adds to each gene, or 0 if unknown."""
        fitted = cells.astype(np.float32) @ self._means
        total = fitted.sum(dtype=float)
        offsets = np.maximum(count, FLOOR * total / TOTAL)
        logs = np.log([(v[self._markers] + offsets[self._markers]) for v in (sample, fitted)])
        logs -= (logs @ self._weights)[:, None]
        (a, both), (_, b) = logs * self._weights @ logs.T

        groups = []
        for genes in (self._broad, self._specific):
            genes = genes[fitted[genes] > np.maximum(_EXPRESSED * total, _READS * count[genes])]
            seen, own = (v[genes] + offsets[genes] for v in (sample, fitted))
            groups.append((np.log(own), np.log(seen / own)))
        judged = min(len(levels) for levels, _ in groups) >= _LEAST_GENES
        stray = _stray(sample, fitted + offsets + cells @ self._resolution)
        return Measures(
            correlation=both / np.sqrt(a * b) if a * b > 0 else 0.0,
            spread=np.sqrt(max(a + b - 2 * both, 0)),
            missing_rna=max(_diluting(*groups), stray) if judged else stray,
            missing_detectable=judged,
        )


def _diluting(broad: tuple[Array, Array], specific: tuple[Array, Array]) -> float:
    """Other cells add to the genes that all types express, and hardly to specific ones.

    Each group has log levels and log ratios. They are compared at equal level, as platforms
    differ most by that.
    """
    centred = broad[0] - broad[0].mean()
    slope = centred @ broad[1] / (centred @ centred + 1e-12)
    common, own = (np.median(ratios - slope * levels) for levels, ratios in (broad, specific))
    return 1 - np.exp(own - common)


def _stray(sample: Array, fitted: Array) -> float:
    """Return the share of RNA far above the fit. No few genes, such as globins, can decide it."""
    cap = _GENE_CAP * TOTAL / len(sample)
    return np.clip(sample - _STRAY_FOLD * fitted, 0, cap).sum() / np.minimum(sample, cap).sum()


class Intervals:
    """Draws around a solution. Every sample gets the same random numbers."""

    def __init__(self, size_errors: Array, rng: np.random.Generator) -> None:
        self._normals = rng.standard_normal((2, len(size_errors), _DRAWS))
        self._size_errors = size_errors

    def bounds(self, solution: Solution, spread: float, scales: Array) -> Array:
        """Return 95% bounds, 2 x scales x types, for the shares of `cells` times each scale."""
        assert solution.covariance is not None
        values, vectors = np.linalg.eigh(solution.covariance)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        shift = np.hypot(_SHARED_SHIFT * spread, self._size_errors)[:, None]
        draws = np.maximum(solution.cells[:, None] + root @ self._normals[0], 1e-300)
        draws = draws * np.exp(shift * self._normals[1]) * scales[:, :, None]
        draws /= draws.sum(axis=1, keepdims=True)
        draws.sort(axis=2)
        tail = _DRAWS // 40
        return np.stack([draws[:, :, tail], draws[:, :, -1 - tail]]).round(12)

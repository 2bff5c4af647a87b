"""The default method: weighted markers, and a fit on the log scale that forgives an excess."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, vector_kernel
from cellnorm.deconvolution.profiles import FLOOR, TOTAL, Profiles, Solution, sandwich

if TYPE_CHECKING:
    from cellnorm.core.block import Array

MIN_CELLS = 5
N_MARKERS = 200

UNRELIABLE = re.compile(
    r"MT-.*|RP[LS]\d+[AXYL]?\d?|RPLP\d|RPSA|HB[ABDEGMQZ]\d?(-[A-Z]+\d?)?|MALAT1|NEAT1|XIST", re.I
)
"""Mitochondrial, ribosomal-protein, globin and nuclear genes: they follow protocol, not type."""

_RANK_SCALE = 35  # A marker's weight is 1 / (1 + rank / this) squared.
_PAIR_COST = 4  # A rank against one type counts as this many against all.
_NEARLY_HIGHEST = 0.9
_SHIFT_VARIANCE = 0.25  # Of a stable gene's log ratio between the two platforms.
_EXCESS_FREEDOM = 2.0
_BACKGROUND = 0.15  # Of a gene's mean over the types: ambient RNA and doublets reach about this.
_DAMPING = 0.7
_TOLERANCE = 1e-5
_MAX_STEPS = 300


def marker_weights(profiles: Profiles, n_markers: int) -> Array:
    """Weigh genes by a pessimistic fold change: of a type over all others, or over one other."""
    shares, margin = profiles.shares.T, 2 * np.sqrt(profiles.errors.T)
    low = np.log(shares) - margin / shares
    high = np.log(shares + margin + 2 * profiles.resolution.T)
    weights = np.zeros(shares.shape[1])

    def add(genes: Array, folds: Array, cost: int) -> None:
        above = np.flatnonzero(folds > 0)
        best = above[np.argsort(-folds[above], kind="stable")][: max(n_markers // cost, 1)]
        ranks = cost * np.arange(1, len(best) + 1)
        own = (np.minimum(folds[best], 1) / (1 + ranks / _RANK_SCALE)) ** 2
        weights[genes[best]] = np.maximum(weights[genes[best]], own)

    for k, leading in enumerate(shares >= _NEARLY_HIGHEST * shares.max(axis=0)):
        genes = np.flatnonzero(leading)
        folds = low[k, genes] - np.delete(high[:, genes], k, axis=0)
        add(genes, folds.min(axis=0), 1)
        for over_one in folds:
            add(genes, over_one, _PAIR_COST)
    return weights


class Robust:
    """The fit. Its unknowns are the types' amounts of RNA, in the sample's units."""

    def __init__(self, profiles: Profiles, n_markers: int) -> None:
        self.weights = marker_weights(profiles, n_markers)
        markers = self.weights > 0
        means, quanta = profiles.means[markers], profiles.quanta[markers, None]
        extra = np.maximum(profiles.variances[markers] - quanta * means, 0)
        instability = np.log1p(extra / (means**2 + 1e-3 * quanta**2))
        shares = profiles.shares[markers]
        tables = [shares.T, (shares * instability).T, profiles.errors[markers].T]
        self._tables = np.ascontiguousarray(tables, dtype=np.float32)
        self._background = _BACKGROUND * TOTAL * shares.mean(axis=1)
        self._priors, self._sizes = self.weights[markers], profiles.sizes

    def solve(self, sample: Array, count: Array, covariance: bool) -> Solution:
        shares = self._tables[0]
        rna = np.full(len(shares), TOTAL / len(shares))
        work = np.empty((3, len(sample)), dtype=np.float32)
        offsets = np.maximum(count, FLOOR) + self._background
        converged = _iterate(self._tables, self._priors, offsets, sample, rna, work)
        spread = None
        if covariance:
            inverse, weights, residuals = work.astype(float)
            spread = sandwich(shares * inverse, weights, residuals)
            spread /= np.outer(self._sizes, self._sizes)
        return Solution(rna / self._sizes, spread, converged)


@vector_kernel
def _mix(tables: Array, rna: Array, work: Array) -> None:
    """Write each gene's fitted value, its instability times that value, and its variance."""
    for gene in range(work.shape[1]):
        work[0, gene] = work[1, gene] = work[2, gene] = 0
    for k in range(len(rna)):
        for i in range(3 if rna[k] > 0 else 0):
            amount, row, out = np.float32(rna[k] ** 2 if i == 2 else rna[k]), tables[i, k], work[i]
            for gene in range(len(out)):
                out[gene] += amount * row[gene]


@vector_kernel
def _weigh(priors: Array, offsets: Array, sample: Array, work: Array) -> None:
    """Turn what `_mix` wrote into each gene's inverse fitted value, weight and residual."""
    for gene in range(len(sample)):
        offset = offsets[gene]
        inverse = 1 / (work[0, gene] + offset)
        residual = np.log(np.float32((sample[gene] + offset) * inverse))
        variance = _SHIFT_VARIANCE + (work[1, gene] + work[2, gene] * inverse) * inverse
        work[0, gene] = inverse
        work[1, gene] = priors[gene] / (variance + max(residual, 0) ** 2 / _EXCESS_FREEDOM)
        work[2, gene] = min(max(residual, -1), 2)


@vector_kernel
def _products(shares: Array, weights: Array, out: Array) -> None:
    for k in range(len(out)):
        total, row = np.float32(0), shares[k]
        for gene in range(len(weights)):
            total += row[gene] * weights[gene]
        out[k] = total


@kernel
def _descend(curvature: Array, gradient: Array, target: Array, tolerance: float) -> None:
    """Move `target` to the non-negative optimum of a quadratic, one coordinate at a time."""
    for _ in range(500):
        largest = 0.0
        for k in range(len(target)):
            step = max(gradient[k] / curvature[k, k], -target[k])
            target[k] += step
            largest = max(largest, abs(step))
            for j in range(len(target)):
                gradient[j] -= step * curvature[k, j]
        if largest < tolerance:
            break


@kernel
def _iterate(
    tables: Array, priors: Array, offsets: Array, sample: Array, rna: Array, work: Array
) -> bool:
    """Take damped Gauss-Newton steps on `rna`.

    The curvature sets only the path, not the end, so it is renewed only when `rna` has moved.
    """
    n, shares = len(rna), tables[0]
    curvature, gradient, anchor = np.empty((n, n)), np.empty(n), np.zeros(n)
    scratch, damping, previous = np.empty(len(sample), np.float32), _DAMPING, np.zeros(n)
    for _ in range(_MAX_STEPS):
        total, stale = FLOOR, False
        for k in range(n):
            total += rna[k]
        for k in range(n):
            stale |= abs(rna[k] - anchor[k]) > 0.3 * anchor[k] + 0.1 * total / n
        _mix(tables, rna, work)
        _weigh(priors, offsets, sample, work)
        for k in range(n if stale else 0):
            for gene in range(len(sample)):
                scratch[gene] = shares[k, gene] * work[0, gene] * work[0, gene] * work[1, gene]
            _products(shares, scratch, curvature[k, : k + 1])
            anchor[k] = rna[k]
            for j in range(k):
                curvature[j, k] = curvature[k, j]
        for gene in range(len(sample)):
            scratch[gene] = work[0, gene] * work[1, gene] * work[2, gene]
        _products(shares, scratch, gradient)
        target = rna.copy()
        _descend(curvature, gradient, target, 0.1 * _TOLERANCE * total)
        moved, turn = 0.0, 0.0
        for k in range(n):
            step = target[k] - rna[k]
            moved, turn = moved + abs(step), turn + step * previous[k]
            previous[k] = step
        settled = moved < _TOLERANCE * total
        damping = 0.6 * damping if turn < 0 else min(1.2 * damping, 0.95)
        for k in range(n):
            rna[k] = target[k] if settled else rna[k] + damping * previous[k]
        if settled:
            return True
    return False

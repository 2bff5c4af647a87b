"""Size factors within one cluster: pool medians on a ring of cells, and their solution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, thread_map

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_PRIOR_WEIGHT = 1e-6  # Of the equations that tie each cell to its first guess.
_POOLS_PER_TASK = 1024
_INTERPOLATIONS = 12  # Probes for a median, before the search falls back on bisection.


@dataclass(frozen=True)
class Pooled:
    """One cluster's result, with cells in ring order.

    Attributes
    ----------
    factors
        Relative to the cluster's average cell. They may be zero or negative.
    average
        The average cell, over all genes.
    n_detected
        How many of the genes used each cell has.
    conditioning
        The smallest eigenvalue of the pool equations; infinite if no pool fits.
    failed
        Whether the cells are too shallow: no gene is abundant enough, or most pools are zero.
    """

    factors: Array
    average: Array
    n_detected: Array
    conditioning: float = np.inf
    failed: bool = False


def ring_order(guesses: Array) -> Array:
    """Lay cells round a ring, so that neighbours are alike in depth. Ties keep their order."""
    ranked = np.argsort(guesses, kind="stable")
    return np.concatenate([ranked[::2], ranked[1::2][::-1]])


def pool(block: Block, guesses: Array, sizes: Array, min_mean: float) -> Pooled:
    """Estimate the factors of the block's cells, which are in ring order."""
    n_cells = block.n_cells
    shares = block.gene_totals(1 / guesses) / n_cells
    average = shares * guesses.mean()
    kept = np.flatnonzero(average >= min_mean)
    if not len(kept):
        return Pooled(np.zeros(n_cells), average, np.zeros(n_cells), failed=True)
    block = block.select(kept)
    n_detected = np.diff(block.indptr)
    prior = 1 / average[kept].sum()
    sizes = sizes[sizes <= n_cells]
    if not len(sizes):
        return Pooled(prior * guesses, average, n_detected)

    # Ratios to the average are held as integers, so that sliding sums are exact and a pool
    # without a gene has exactly 0. Each gene's ratios add up to `n_cells` units.
    unit = 2.0 ** (60 - n_cells.bit_length())
    ratios = _integer_ratios(*block.arrays, 1 / guesses, unit / shares[kept])

    def medians_from(first: int) -> Array:
        stop = min(first + _POOLS_PER_TASK, n_cells)
        return _pool_medians(ratios, block.indices, block.indptr, len(kept), sizes, first, stop)

    medians = np.hstack(list(thread_map(medians_from, range(0, n_cells, _POOLS_PER_TASK))))
    relative, conditioning = _solve(medians / (unit * guesses.mean()), sizes, prior)
    failed = bool(np.count_nonzero(medians) < medians.size / 2)
    return Pooled(relative * guesses, average, n_detected, conditioning, failed)


def _solve(medians: Array, sizes: Array, prior: float) -> tuple[Array, float]:
    """Solve the least-squares problem, whose circulant equations are diagonal in Fourier space."""
    n_cells = medians.shape[1]
    windows = np.fft.rfft(np.arange(n_cells) < sizes[:, None])
    numerator = (windows * np.fft.rfft(medians)).sum(axis=0)
    numerator[0] += _PRIOR_WEIGHT * n_cells * prior
    eigenvalues = (np.abs(windows) ** 2).sum(axis=0)
    return np.fft.irfft(numerator / (eigenvalues + _PRIOR_WEIGHT), n_cells), eigenvalues.min()


@kernel
def _integer_ratios(
    data: Array, indices: Array, indptr: Array, per_cell: Array, per_gene: Array
) -> Array:
    out = np.empty(len(data), np.int64)
    for cell in range(len(per_cell)):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            out[j] = np.int64(data[j] * per_cell[cell] * per_gene[np.uint32(indices[j])] + 0.5)
    return out


@kernel
def _pool_medians(
    ratios: Array, indices: Array, indptr: Array, n_genes: int, sizes: Array, first: int, stop: int
) -> Array:
    """Return the median over genes for each size, and each pool that starts in `first:stop`.

    A pool is the difference of two running sums over the cells, of which the latest are kept.
    """
    n_cells, depth = len(indptr) - 1, sizes[-1] + 1
    running = np.zeros((depth, n_genes), np.int64)
    values = np.empty(n_genes, np.int64)
    medians = np.empty((len(sizes), stop - first))
    previous = np.zeros(len(sizes))
    added = 0
    for start in range(stop - first):
        while added < start + sizes[-1]:
            before, after = running[added % depth], running[(added + 1) % depth]
            for gene in range(n_genes):
                after[gene] = before[gene]
            cell = (first + added) % n_cells
            for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                after[np.uint32(indices[j])] += ratios[j]
            added += 1
        low = running[start % depth]
        for i in range(len(sizes)):
            high = running[(start + sizes[i]) % depth]
            guess = int(previous[i])
            below = guess * 0  # Not a literal, for which `_median` would be compiled again.
            for gene in range(n_genes):
                value = high[gene] - low[gene]
                values[gene] = value
                below += value <= guess
            previous[i] = medians[i, start] = _median(values, guess, below, sizes[i])
    return medians


@kernel
def _median(values: Array, probe: int, below: int, pool_size: int) -> float:
    """Return the exact median of non-negative integers, given how many are at most `probe`.

    Counting runs in SIMD registers and selection does not. So this searches, by interpolation
    from the last pool's median, for a threshold that has half of the values below it.
    """
    n, half = len(values), len(values) // 2
    low, n_low, high, n_high = -1, 0, -1, n  # Thresholds with too few and too many below.
    stride = 3.0 / (n * np.sqrt(pool_size / 21))  # Roughly the relative gap between ranks.
    n_probes = 0
    while below != half:
        if below < half:
            low, n_low = probe, below
        else:
            high, n_high = probe, below
        n_probes += 1
        if high < 0:
            step = int(min(probe * (1 + stride * (half - below)), 2.0**62))
            probe = step if step > probe else _neighbours(values, probe)[1]
            stride *= 2
        elif n_probes > _INTERPOLATIONS or high == 0:
            first, last = _neighbours(values, low)[1], _neighbours(values, high)[0]
            if first == last:  # Ties span the middle.
                return float(first)
            probe = first + (last - first) // 2
        elif low < 0:
            probe = int(max(probe * (1 + stride * (half - below)), 0.0))
            stride *= 2
        else:
            probe = low + int((high - low) * ((half - n_low) / (n_high - n_low)))
        below = 0
        for j in range(n):
            below += values[j] <= probe
    lower, upper = _neighbours(values, probe)
    return float(upper) if n % 2 else (float(lower) + float(upper)) / 2


@kernel
def _neighbours(values: Array, threshold: int) -> tuple[int, int]:
    """Return the largest value at most `threshold`, and the smallest above it."""
    lower, upper = -1, 2**63 - 1
    for j in range(len(values)):
        value = values[j]
        lower = max(lower, value if value <= threshold else -1)
        upper = min(upper, value if value > threshold else 2**63 - 1)
    return lower, upper

"""A group's curve of scale factors: the polynomial quantile fit that has the group's slope."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from cellnorm.core.parallel import thread_map
from cellnorm.numerics.gene_slopes import sorted_pairs, split_pairs
from cellnorm.numerics.quantile import line_slopes, polynomial_pins

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.numerics.gene_slopes import GeneValues

MAX_DEGREE = 6
QUANTILES = np.arange(1, 20) / 20
_TOLERANCE = 1e-6  # A curve through a count of 1 touches 0, and flat curves tie.
_LEAP = np.log(2)


@dataclass(frozen=True)
class Curve:
    """The logarithm of a scale factor, as a function of log depth.

    Attributes
    ----------
    target
        The slope that the curve was chosen to have.
    quantile, degree
        Those of the chosen fit.
    coefficients
        Of the Chebyshev polynomials, on the range of the fitted cells' log depths.
    """

    target: float
    quantile: float
    degree: int
    coefficients: Array

    @property
    def flat(self) -> bool:
        """Whether every cell gets the same factor, which normalizes nothing."""
        return bool(np.abs(self.coefficients[1:]).sum() < _TOLERANCE)


def basis(depths: Array, low: float, high: float) -> Array:
    """Return the Chebyshev polynomials at each log depth, which is held to their range."""
    return chebvander(np.clip(2 * (depths - low) / (high - low) - 1, -1, 1), MAX_DEGREE)


def fit_curve(data: GeneValues, genes: Array, target: float, quantile: float) -> Curve | None:
    """Choose among the fits to the genes' pooled counts. `None` means that none can be used."""
    at, _ = data.entries(genes)
    coefficients, scores = grid(data, at, quantile)
    if np.isnan(scores).all():
        return None
    distances = np.abs(scores - target)
    best = np.argmax(distances <= np.nanmin(distances) + _TOLERANCE)
    degree, level = np.unravel_index(best, scores.shape)
    chosen = coefficients[degree, level].copy()
    chosen[0] -= np.quantile(np.log(data.values[at], dtype=float), QUANTILES[level])
    return Curve(target, float(QUANTILES[level]), int(degree) + 1, chosen)


def grid(data: GeneValues, entries: Array, quantile: float) -> tuple[Array, Array]:
    """Fit the entries at each degree and quantile; return the coefficients and each curve's slope.

    The slope is NaN where the curve falls below a count of 1, leaps where it has no entry, or has
    too few depths to determine it.
    """
    x, starts, values, weights = _pool(data, entries)
    low, high = data.depths[[0, -1]]
    coefficients = np.full((MAX_DEGREE, len(QUANTILES), MAX_DEGREE + 1), np.nan)

    def fit(degree: int) -> Array:
        xs, ys = polynomial_pins(x, starts, values, weights, degree, QUANTILES)
        return np.linalg.solve(basis(xs, low, high)[..., : degree + 1], ys[..., None])[..., 0]

    for i, found in enumerate(thread_map(fit, range(1, min(MAX_DEGREE + 1, len(x))))):
        coefficients[i] = np.pad(found, [(0, 0), (0, MAX_DEGREE - 1 - i)])
    curves = coefficients @ basis(data.depths, low, high).T
    floor = min(values.min(), 0.0)  # Estimated counts can lie below 1.
    # Nothing holds a curve at a cell with no entry, so it is held to the next deeper cell with one.
    held = np.searchsorted(data.depths, x[np.searchsorted(x[:-1], data.depths)])
    allowed = ((curves >= floor - _TOLERANCE) & (curves <= curves[..., held] + _LEAP)).all(axis=2)
    n, ends = len(data.depths), np.arange(1, allowed.sum() + 1) * len(data.depths)
    cells = np.tile(np.arange(n, dtype=np.int32), len(ends))
    scores = np.full(allowed.shape, np.nan)
    scores[allowed] = line_slopes(
        data.depths, np.zeros(n), cells, curves[allowed].ravel(), np.c_[ends - n, ends], quantile
    )
    return coefficients, scores


def _pool(data: GeneValues, entries: Array) -> tuple[Array, Array, Array, Array]:
    """Return the distinct depths, where each starts, its distinct log counts, and their numbers."""
    depths, row_of = np.unique(data.depths, return_inverse=True)
    keys = sorted_pairs(row_of[data.cells[entries]], data.values[entries])
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    rows, counts = split_pairs(keys[firsts])
    starts = np.flatnonzero(np.diff(rows, prepend=-1, append=-1))
    weights = np.diff(firsts, append=len(keys)).astype(float)
    return depths[rows[starts[:-1]]], starts, np.log(counts, dtype=float), weights

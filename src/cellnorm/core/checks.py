"""Judging from a survey whether a matrix holds counts of cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.block import Block
from cellnorm.core.source import is_lazy, rows_of, source_of
from cellnorm.core.survey import Survey

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.core.lazy.slabs import Slabs

# Least cells for the exact signs of normalization, and least values for the sign of a logarithm.
_MIN_CELLS = 5
_MIN_VALUES = 1000
_LARGEST_LOGARITHM = 25
_CELLS_SAMPLED = 500
_VALUES_SAMPLED = 2**19

# Barcodes are unfiltered droplets if the typical one is this shallow, and this far below the cells.
_DROPLET_DEPTH = 100
_DROPLET_RATIO = 20
_MIN_BARCODES = 100


def invalid_values(survey: Survey) -> str | None:
    """Say what the matrix holds that no count can be, if anything."""
    if not np.isfinite(survey.totals).all():
        kind = "NaN (missing)" if np.isnan(survey.totals).any() else "infinite"
        return f"holds {kind} values"
    if survey.smallest < 0:
        return "holds negative values, as scaled data and residuals do"
    return None


def normalized_values(survey: Survey) -> str | None:
    """Give the sign that the values were already normalized, if there is one."""
    totals = survey.totals[survey.totals > 0]
    n_values = survey.n_detected.sum()
    if not survey.fractional or len(totals) < _MIN_CELLS:
        return None
    most = max(0.8 * survey.n_tested, _MIN_CELLS)
    if survey.largest < _LARGEST_LOGARITHM and (n_values >= _MIN_VALUES or survey.n_logged >= most):
        return f"looks log-normalized: it has fractions, and no value above {survey.largest:.3g}"
    if np.ptp(totals) <= 1e-3 * totals.max():
        return f"looks already normalized: every cell sums to {np.median(totals):,.6g}"
    if survey.n_scaled >= most:
        return "looks already normalized: each cell's values are whole multiples of a fraction"
    return None


def droplet_depths(totals: Array) -> tuple[float, float] | None:
    """Return the typical depths of a barcode and of a cell, if most barcodes are no cells."""
    totals = totals[totals > 0]
    if len(totals) < _MIN_BARCODES or (barcode := float(np.median(totals))) >= _DROPLET_DEPTH:
        return None
    totals = np.sort(totals)
    cumulative = np.cumsum(totals)
    cell = float(totals[np.searchsorted(cumulative, cumulative[-1] / 2)])
    return (barcode, cell) if cell > _DROPLET_RATIO * barcode else None


def why_not_counts(matrix: Any) -> str | None:
    """Judge a matrix from a few hundred of its cells. `None` means that it looks like counts."""
    if 0 in matrix.shape:
        return "is empty"
    if is_lazy(matrix):
        from cellnorm.core.lazy.containers import slabs_of

        return _why_not_lazy_counts(matrix, slabs_of(matrix))
    if sparse.issparse(matrix) and matrix.format == "csc" and _whole_numbers(matrix):
        return None
    return _why_not(source_of(rows_of(matrix, _CELLS_SAMPLED)).head(_CELLS_SAMPLED))


def _why_not(cells: Block) -> str | None:
    survey = Survey.of(cells)
    return invalid_values(survey) or normalized_values(survey)


def _why_not_lazy_counts(matrix: Any, slabs: Slabs) -> str | None:
    memo = slabs.memo
    if "verdict" in memo:
        return memo["verdict"]
    if not slabs.by_columns:
        verdict = _why_not(source_of(matrix).head(_CELLS_SAMPLED))
    elif slabs.peek(_whole_numbers):
        verdict = None
    else:
        verdict = _why_not(Block.of(sparse.hstack(list(slabs.each(_some_cells, "Reading")))))
    return memo.setdefault("verdict", verdict)


def _whole_numbers(matrix: Any, _: int = 0) -> bool:
    """Try a sample of the values: a matrix stored by genes gives whole cells only in a pass."""
    values = matrix.data if sparse.issparse(matrix) else matrix.ravel()
    values = values[:: len(values) // _VALUES_SAMPLED + 1]
    if values.dtype.kind not in "biuf" or not values.any():
        return False
    return bool((np.isfinite(values) & (values >= 0) & (np.floor(values) == values)).all())


def _some_cells(slab: Any, _: int) -> sparse.csr_matrix:
    return sparse.csr_matrix(rows_of(slab, _CELLS_SAMPLED))
